"""One deployment serves all the tests of a process, since a NameNode is slow to start."""

from typing import Iterator

import pytest

from harness import Cluster
from hdfs.deployment import IMPATIENT, Deployment


@pytest.fixture(scope="session")
def shared_deployment() -> Iterator[Deployment]:
    with Cluster(4, lab=True, tmpfs=True, disk_size="256M") as cluster:
        yield Deployment(cluster, IMPATIENT).start()


@pytest.fixture
def hdfs(shared_deployment: Deployment) -> Iterator[Deployment]:
    """Four nodes, all up, and an empty file system."""
    yield shared_deployment
    shared_deployment.print_logs()
    shared_deployment.revive()
    shared_deployment.client.hdfs("dfs", "-rm", "-r", "-f", "/*")

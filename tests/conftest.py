"""Fixtures for the system and lab tests."""

from contextlib import ExitStack
from typing import Any, Iterator

import pytest

from harness import Cluster, MakeCluster


@pytest.fixture
def make_cluster() -> Iterator[MakeCluster]:
    """Takes Cluster's arguments. The daemons' logs show up in the report of a failed test."""
    with ExitStack() as cleanup:
        def make(*arguments: Any, **options: Any) -> Cluster:
            cluster = cleanup.enter_context(Cluster(*arguments, **options))
            cleanup.callback(lambda: print(cluster.log_tails()))
            return cluster

        yield make


@pytest.fixture
def cluster(make_cluster: MakeCluster) -> Cluster:
    """Three healthy nodes on loopback."""
    return make_cluster(3)


@pytest.fixture
def lab_cluster(make_cluster: MakeCluster) -> Cluster:
    """Three healthy nodes in a lab of their own."""
    return make_cluster(3, lab=True)

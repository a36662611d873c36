"""Five daemons under load, with random kills, cuts and pauses. SOAK_SECONDS makes it longer."""

import os
import random

import pytest

from harness import MakeCluster
from harness.soak import Soak

DURATION_S = float(os.environ.get("SOAK_SECONDS", 8))


@pytest.mark.timeout(DURATION_S + 600)
def test_no_acknowledged_block_is_lost_and_no_deleted_one_returns(
        make_cluster: MakeCluster) -> None:
    cluster = make_cluster(5, lab=True, tmpfs=True, disk_size="256M",
                           settings={"cluster": {"rebuild_after": "2s"}})
    soak = Soak(cluster, seed=random.getrandbits(32))
    soak.run(DURATION_S, outage_max_s=min(4, DURATION_S / 6))
    soak.verify()
    print(dict(sorted(soak.tally.items())), f"{len(soak.live)} blocks left")
    assert soak.tally["writes"] > 0

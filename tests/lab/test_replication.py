"""Whole writes through the switch: what they cost on the wire, and what can be seen there."""

import os
from pathlib import Path
from typing import Sequence

import pytest

from harness import MIB, Cluster, MakeCluster, random_file, wait_for

BYTES_SENT_PER_BYTE_MAX = 1.08


def assert_copies(cluster: Cluster, block: str, data: bytes, hosts: Sequence[int]) -> None:
    for host in hosts:
        wait_for(lambda: cluster[host].holds(block), f"n{host} to hold its copy")
        assert cluster[host].get(block, "--local") == data


@pytest.mark.once
@pytest.mark.parametrize("holders", [[1, 2, 3], [2, 3, 4]])
def test_each_byte_is_sent_once(make_cluster: MakeCluster, tmp_path: Path,
                                holders: list[int]) -> None:
    cluster = make_cluster(holders[-1], lab=True, rate="200mbit")
    file = random_file(tmp_path / "in", 24 * MIB)
    blocks = []

    # A starved machine can leave a replica behind, whose healing is then rightly counted.
    def bytes_sent_per_byte() -> float:
        cluster.wait_healthy()
        before = cluster.lab.sent_bytes()
        blocks.append(cluster[1].put(file, "--nodes", ",".join(f"n{host}" for host in holders)))
        ratio = (cluster.lab.sent_bytes() - before) / file.stat().st_size
        print(f"{ratio:.3f} bytes sent for each byte written")
        return ratio

    assert any(1 < bytes_sent_per_byte() <= BYTES_SENT_PER_BYTE_MAX for _ in range(4))
    assert_copies(cluster, blocks[-1], file.read_bytes(), holders)


@pytest.mark.parametrize("faults", [[("loss", 2, 1)], [("frames",), ("loss", 2, 1)],
                                    [("nomcast", 3)]], ids=["loss", "frames-loss", "nomcast"])
def test_every_put_completes_on_a_faulty_network(lab_cluster: Cluster,
                                                 faults: list[tuple[str, ...]]) -> None:
    for fault in faults:
        lab_cluster.lab(*fault)
    for writer, size in [(1, 12 * MIB), (1, 1), (2, 70000), (3, MIB + 1), (1, 4096)]:
        data = os.urandom(size)
        assert_copies(lab_cluster, lab_cluster[writer].put(data), data, [1, 2, 3])
    assert lab_cluster[1].json("bench", "--count", 500)["errors"] == 0


@pytest.mark.once
def test_a_capture_shows_nothing_of_a_block(lab_cluster: Cluster) -> None:
    capture = lab_cluster.directory / "capture"
    tcpdump = lab_cluster.add_daemon("tcpdump")
    tcpdump.launch(*lab_cluster[1].prefix, "tcpdump", "-Z", "root", "-i", "eth0", "-B", 65536,
                   "--immediate-mode", "-U", "-w", capture)
    tcpdump.wait_for_log("listening on")

    # Random, so that compression cannot hide it; by multicast to n2, by TCP to n3, then read back.
    lab_cluster.lab("nomcast", 3)
    data, pool = os.urandom(4 * MIB), ("--pool", "a-pool-with-a-telling-name")
    block = lab_cluster[1].put(data, "--nodes", "n2,n3", "--attributes", "telling-words", *pool)
    assert lab_cluster[1].get(block, *pool) == data
    wait_for(lambda: capture.stat().st_size > 2 * len(data), "the capture to hold the traffic")
    tcpdump.stop()

    seen = capture.read_bytes()
    samples = [data[offset:offset + 16] for offset in range(0, len(data), 100003)]
    for secret in [*samples, b"telling", bytes.fromhex(block), block.encode()]:
        assert secret not in seen

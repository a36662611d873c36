"""Real file systems: power cuts, sector sizes, full disks and missing mounts."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from harness import KIB, MIB, MakeCluster, Node, wait_for
from harness.disks import MountedDisk


def put_until_refused(node: Node, stored: dict[str, bytes], seed: int, sizes: list[int]) -> str:
    generator = random.Random(seed)
    for _ in range(2000):
        data = generator.randbytes(generator.choice(sizes))
        result = node.ctl("put", "-", stdin=data, check=False)
        if result.code:
            return result.errors
        stored[result.text.strip()] = data
    raise AssertionError("no put was refused")


@pytest.mark.parametrize("kind, sector_bytes", [("ext4", 4096), ("xfs", 512)])
def test_every_acknowledged_block_survives_a_power_cut_on_all_nodes(
        make_cluster: MakeCluster, kind: str, sector_bytes: int) -> None:
    cluster = make_cluster(3, settings={"cluster": {"min_replicas": 3}}, start=False)
    disks = [MountedDisk(cluster, node.disks[0], kind, "300M", sector_bytes) for node in cluster]
    stored: dict[str, bytes] = {}
    cluster.start()
    with ThreadPoolExecutor() as pool:
        writers = [pool.submit(put_until_refused, node, stored, node.host,
                               [1, 4 * KIB, 70 * KIB, MIB]) for node in cluster]
        try:
            wait_for(lambda: len(stored) >= 20, "some puts")
        finally:
            list(pool.map(MountedDisk.cut_power, disks))
            for node in cluster:
                node.kill()
        for writer in writers:
            writer.result()

    for node, disk in zip(cluster, disks):
        disk.restore_power()
        # With a key of its own, no peer can refill it.
        node.settings["cluster"] = {"key_file": cluster.new_key(f"{node.name}.key")}
    cluster.start(wait_healthy=False)
    for node in cluster:
        assert all(node.get(block, "--local") == data for block, data in stored.items())


@pytest.mark.parametrize("kind, sector_bytes", [
    ("ext4", 512), ("xfs", 4096), ("btrfs", 512), ("btrfs", 4096), ("tmpfs", 512)])
def test_a_file_system_keeps_blocks_and_gets_their_space_back(
        make_cluster: MakeCluster, kind: str, sector_bytes: int) -> None:
    cluster = make_cluster(1, start=False)
    node = cluster[1]
    MountedDisk(cluster, node.disks[0], kind, "300M", sector_bytes)
    cluster.start()
    data = random.Random(0).randbytes(12 * MIB + 1)
    large, small = node.put(data), node.put(b"small")
    node.kill()
    node.start()
    assert node.get(large) == data
    node.ctl("rm", large)
    log = node.disks[0] / "log"
    wait_for(lambda: log.stat().st_blocks * 512 < 4 * MIB, "the space to come back")
    assert node.get(small) == b"small"


@pytest.mark.parametrize("kind, filled_by_others", [
    ("ext4", True), ("tmpfs", True), ("ext4", False)])
def test_a_full_disk_refuses_writes_but_starts_reads_and_deletes(
        make_cluster: MakeCluster, kind: str, filled_by_others: bool) -> None:
    cluster = make_cluster(1, start=False)
    node = cluster[1]
    MountedDisk(cluster, node.disks[0], kind, "24M")
    cluster.start()
    stored = {node.put(bytes([byte]) * MIB): bytes([byte]) * MIB for byte in range(6)}
    if filled_by_others:
        with suppress(OSError), (node.disks[0] / "other").open("wb", buffering=0) as other:
            for _ in range(24 * 256):
                other.write(bytes(4 * KIB))
    refusal = put_until_refused(node, stored, 0, [MIB])
    assert "full" in refusal or "space" in refusal

    node.kill()
    node.start()
    for block, data in stored.items():
        assert node.get(block) == data
        node.ctl("rm", block)
    wait_for(lambda: node.ctl("put", "-", stdin=bytes(MIB), check=False).code == 0, "room again")
    assert node.status()["store"]["disks"][0]["state"] == "working"


def test_an_unmounted_disk_is_refused(make_cluster: MakeCluster) -> None:
    cluster = make_cluster(1, start=False)
    node = cluster[1]
    disk = MountedDisk(cluster, node.disks[0], size="24M")
    node.format()
    disk.unmount()
    result = node.replicad(check=False)
    assert result.code and "not mounted" in result.errors
    assert not list(disk.path.iterdir())


def test_a_node_goes_on_and_starts_again_with_one_disk_dead(make_cluster: MakeCluster) -> None:
    cluster = make_cluster(1, disks=2, start=False)
    node = cluster[1]
    disk = MountedDisk(cluster, node.disks[0], size="64M")
    cluster.start()
    disk.cut_power()

    def has_failed() -> bool:
        node.ctl("put", "-", stdin=b"lost", check=False)
        return bool(node.status()["store"]["disks"][0]["state"] == "failed")

    wait_for(has_failed, "the disk to fail")
    block = node.put(b"kept")
    node.restart()
    assert [disk["state"] for disk in node.status()["store"]["disks"]] == ["failed", "working"]
    assert node.get(block) == b"kept"

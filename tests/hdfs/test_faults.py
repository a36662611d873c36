"""Nodes, writers and NameNodes die, disks rot and blocks move, and every byte stays."""

import shutil

import pytest

from harness import wait_for
from hdfs.deployment import BLOCK, Deployment, content
from hdfs.hadoop import HadoopError


@pytest.fixture(autouse=True)
def earlier_files_are_gone(hdfs: Deployment) -> None:
    """A fault loses the NameNode's orders to remove them, until a full report hours later."""
    wait_for(lambda: not any(disk["blocks"] for node in hdfs.cluster
                             for disk in node.status()["store"]["disks"]),
             "the blocks to go")


@pytest.mark.parametrize("position", [0, 2])
def test_a_write_outlives_a_node_of_its_pipeline(hdfs: Deployment, position: int) -> None:
    hdfs.client("create", "/file", 3, 4 * BLOCK)
    data = hdfs.write("/file", content(BLOCK + 77))
    hdfs.client("hflush", "/file")
    victim = hdfs.pipeline("/file")[position]
    data += hdfs.write("/file", content(BLOCK))
    hdfs.kill(victim)
    data += hdfs.write("/file", content(BLOCK + 1))
    hdfs.client("hsync", "/file")
    assert set(hdfs.pipeline("/file")) == {1, 2, 3, 4} - {victim}
    data += hdfs.write("/file", content(6 * BLOCK))
    hdfs.client("close", "/file")
    hdfs.expect_copies("/file", data, avoiding=[victim])

    stale = {**hdfs.client("blocks", "/file")[0], "stamp": 1}
    hdfs.revive()
    hdfs.client.hdfs("dfs", "-setrep", 4, "/file")
    hdfs.expect_copies("/file", data, 4)
    assert hdfs.stored_on(victim, stale) == data[:4 * BLOCK]
    assert "is HEALTHY" in hdfs.fsck()


def test_a_write_of_two_copies_outlives_its_second_node(hdfs: Deployment) -> None:
    hdfs.client("create", "/file", 2, BLOCK)
    data = hdfs.write("/file", content(5000))
    hdfs.client("hflush", "/file")
    _, victim = hdfs.pipeline("/file")
    hdfs.kill(victim)
    data += hdfs.write("/file", content(6000))
    hdfs.client("close", "/file")
    hdfs.expect_copies("/file", data, 2, avoiding=[victim])


def test_a_close_outlives_a_node_of_its_pipeline(hdfs: Deployment) -> None:
    hdfs.client("create", "/file", 3, BLOCK)
    data = hdfs.write("/file", content(5000))
    hdfs.client("hflush", "/file")
    victim = hdfs.pipeline("/file")[1]
    hdfs.kill(victim)
    hdfs.client("close", "/file")
    hdfs.expect_copies("/file", data, avoiding=[victim])


def test_an_open_file_stays_readable_across_a_nodes_restart(hdfs: Deployment) -> None:
    hdfs.client("create", "/file", 3, BLOCK)
    data = hdfs.write("/file", content(5000))
    hdfs.client("hsync", "/file")
    data += hdfs.write("/file", content(100))
    hdfs.client("hflush", "/file")
    hdfs.kill(1)  # the reader asks this node first
    hdfs.revive()
    assert hdfs.cat("/file") == data
    hdfs.client("close", "/file")
    hdfs.expect_copies("/file", data)


def test_a_killed_writers_flushed_bytes_are_recovered(hdfs: Deployment) -> None:
    writer = hdfs.hadoop.client(2)
    flushed, unflushed = content(BLOCK + 12345), content(200000)
    for path in ("/file", "/degraded"):
        writer("create", path, 3, BLOCK)
        hdfs.write(path, flushed, writer)
        writer("hflush", path)
        hdfs.write(path, unflushed, writer)
    writer.kill()

    cases: dict[str, list[int]] = {"/file": [], "/degraded": [2]}
    for path, victims in cases.items():
        for victim in victims:
            hdfs.kill(victim)
            hdfs.wait_until_missed(victim)
        hdfs.client("recoverLease", path)
        hdfs.wait_until_closed(path)
        data = hdfs.cat(path)
        assert len(data) >= len(flushed) and (flushed + unflushed).startswith(data)
        hdfs.expect_copies(path, data, avoiding=victims)


def test_recovery_fences_a_writer_that_is_still_alive(hdfs: Deployment) -> None:
    hdfs.client("create", "/file", 3, BLOCK)
    data = hdfs.write("/file", content(5000))
    hdfs.client("hflush", "/file")
    hdfs.client("recoverLease", "/file")
    hdfs.wait_until_closed("/file")
    hdfs.write("/file", b"too late")
    with pytest.raises(HadoopError):
        hdfs.client("hflush", "/file")
    hdfs.expect_copies("/file", data)


def test_synced_and_closed_files_outlive_every_daemon(hdfs: Deployment) -> None:
    closed = hdfs.put("/closed", content(BLOCK + 5))
    hdfs.client("create", "/synced", 3, BLOCK)
    synced = hdfs.write("/synced", content(7777))
    hdfs.client("hsync", "/synced")
    for node in hdfs.cluster:
        hdfs.kill(node.host)
    hdfs.revive()
    hdfs.client("recoverLease", "/synced")
    hdfs.wait_until_closed("/synced")
    hdfs.expect_copies("/closed", closed)
    hdfs.expect_copies("/synced", synced)


def test_a_corrupt_copy_is_mended_and_never_served(hdfs: Deployment) -> None:
    data = hdfs.put("/file", content(BLOCK, "mended"))
    hdfs.expect_copies("/file", data)
    hdfs.corrupt(1, data)
    assert hdfs.cat("/file") == data  # the client is on that node
    hdfs.expect_copies("/file", data)
    assert "is HEALTHY" in hdfs.fsck()


def test_a_corrupt_only_copy_is_reported(hdfs: Deployment) -> None:
    data = hdfs.put("/file", content(BLOCK, "lost"), "-Ddfs.replication=1")
    (holder,), = hdfs.holders("/file")
    hdfs.corrupt(holder, data)
    result = hdfs.client.hdfs("dfs", "-cat", "/file", check=False)
    assert result.code and data.startswith(result.output)
    wait_for(lambda: "is CORRUPT" in hdfs.fsck(), "fsck to know")
    hdfs.client.hdfs("dfs", "-rm", "/file")


def test_a_node_that_comes_back_empty_is_refilled(hdfs: Deployment) -> None:
    data = hdfs.put("/file", content(2 * BLOCK), "-Ddfs.replication=4")
    hdfs.expect_copies("/file", data, 4)
    node = hdfs.cluster[3]
    node.kill()  # its gateway stays, and has to find out
    shutil.rmtree(node.disks[0])
    node.disks[0].mkdir()
    hdfs.revive()
    hdfs.expect_copies("/file", data, 4)


def test_decommissioning_moves_every_block_off_a_node(hdfs: Deployment) -> None:
    data = hdfs.put("/three", content(4 * BLOCK + 1))
    only = hdfs.put("/one", content(2 * BLOCK), "-Ddfs.replication=1")
    address = hdfs.cluster[1].address
    try:
        hdfs.exclude(address)
        wait_for(lambda: str(hdfs.client("nodes")[address]["state"]) == "DECOMMISSIONED",
                 "the blocks to move")
        hdfs.kill(1)
        hdfs.expect_copies("/three", data, avoiding=[1])
        hdfs.expect_copies("/one", only, 1, avoiding=[1])
    finally:
        hdfs.exclude()


def test_the_balancer_spreads_a_full_nodes_blocks(hdfs: Deployment) -> None:
    data = hdfs.put("/file", content(32 * BLOCK), "-Ddfs.replication=1")
    assert hdfs.holders("/file") == [{1}] * 32
    address = hdfs.cluster[1].address
    wait_for(lambda: int(hdfs.client("nodes")[address]["used"]) >= len(data), "a heartbeat")
    hdfs.client.hdfs("balancer", "-threshold", 5)
    hdfs.expect_copies("/file", data, 1)
    assert hdfs.holders("/file").count({1}) <= 24


def test_a_restarted_namenode_learns_every_block_again(hdfs: Deployment) -> None:
    closed = hdfs.put("/closed", content(3 * BLOCK + 1))
    hdfs.client("create", "/open", 3, BLOCK)
    data = hdfs.write("/open", content(BLOCK + 9))
    hdfs.client("hsync", "/open")
    hdfs.hadoop.namenodes[1].kill()
    hdfs.hadoop.start_namenode()
    hdfs.wait_until_whole()
    hdfs.wait_until_writable()
    assert hdfs.cat("/open") == data
    data += hdfs.write("/open", content(BLOCK))
    hdfs.client("close", "/open")
    hdfs.expect_copies("/open", data)
    hdfs.expect_copies("/closed", closed)
    assert "is HEALTHY" in hdfs.fsck()

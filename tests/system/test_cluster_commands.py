"""replicactl's commands on the cluster, against real daemons."""

import os
from typing import Any

from harness import KIB, Cluster, MakeCluster, Node, wait_for

OWNED = ["--id", "00" * 15 + "07", "--gen", "1"]


def fill(node: Node, count: int, size: int = 4 * KIB, *options: str) -> dict[str, bytes]:
    contents = [os.urandom(size) for _ in range(count)]
    return {node.put(content, *options): content for content in contents}


def member(viewer: Node, name: str) -> Any:
    return next(node for node in viewer.json("nodes") if node["name"] == name)


def stop_and_notice(cluster: Cluster, host: int) -> None:
    cluster[host].kill()
    for node in cluster:
        if node.running:
            wait_for(lambda: not member(node, f"n{host}")["alive"], f"n{host} to be missed")


def test_an_absence_shows_in_every_command_and_blocks_a_second_stop(cluster: Cluster) -> None:
    blocks = fill(cluster[1], 3)
    block = next(iter(blocks))
    assert cluster[1].json("fsck")["whole"] == 3
    assert cluster[1].json("ok-to-stop", "n3")["ok"]
    assert not cluster[1].json("ok-to-stop", "n2", "n3", check=False)["ok"]

    stop_and_notice(cluster, 3)
    assert [row.split()[2] for row in cluster[1].ctl("nodes").text.splitlines()[1:]] == [
        "up", "up", "down"]
    assert {copy["node"]: copy["node_state"] for copy in cluster[1].json("locate", block)["copies"]
            } == {"n1": "up", "n2": "up", "n3": "down"}
    check = cluster[1].ctl("fsck", check=False)
    assert check.code == 1 and f"{block} default lacking: 2 of 3" in check.text
    refusal = cluster[1].ctl("ok-to-stop", check=False)
    assert refusal.code == 1 and "a write needs 2 nodes" in refusal.text
    assert "cannot be spared" in cluster[1].ctl("maintenance", "--for", "1h", check=False).errors

    blocks |= fill(cluster[1], 2)
    cluster[2].ctl("rm", block)
    cluster.start()
    assert sorted(cluster[3].ls("--local")) == sorted(set(blocks) - {block})
    assert cluster[3].json("fsck")["whole"] == 4


def test_a_last_copy_is_protected(cluster: Cluster) -> None:
    block = cluster[1].put(b"alone", "--nodes", "n2")
    refusal = cluster[1].ctl("ok-to-stop", "n2", check=False)
    assert refusal.code == 1 and "no copy left" in refusal.text and block in refusal.text
    assert "add a node first" in cluster[1].ctl("drain", "n2", check=False).errors

    cluster[1].ctl("maintenance", "n3", "--for", "1h")
    wait_for(lambda: member(cluster[2], "n3")["duty"] == "maintenance", "the duty to spread")
    assert cluster[2].ctl("maintenance", "n1", "--for", "1h", check=False).code == 1
    cluster[2].ctl("maintenance", "n3", "--end")
    wait_for(lambda: member(cluster[1], "n3")["duty"] == "in_service", "the duty to end")


def test_bad_arguments_are_named(cluster: Cluster) -> None:
    for arguments, cause in [
        (["drain", "n9"], "n9"),
        (["ok-to-stop", "n9"], "n9"),
        (["scrub", "n9"], "n9"),
        (["maintenance"], "--for"),
        (["maintenance", "--for", "0"], "1 second"),
        (["maintenance", "--for", "soon"], "soon"),
        (["rebalance", "--threshold", "0"], "1 to 100"),
    ]:
        result = cluster[1].ctl(*arguments, check=False)
        assert result.code == 2 and cause in result.errors, arguments


def test_a_node_is_added_filled_drained_and_removed(make_cluster: MakeCluster) -> None:
    cluster = make_cluster(3, disk_size="128M", tmpfs=True)
    blocks = fill(cluster[1], 24, 512 * KIB)
    added = cluster.add_node()
    added.format()
    added.start()
    cluster[1].reload()
    wait_for(lambda: "also lists n4" in cluster[2].ctl("status", check=False).text,
             "status to show the difference")
    cluster.reload()
    cluster.wait_healthy()

    plan = cluster[1].json("rebalance", "--dry-run", "--threshold", "1")
    assert plan["planned_bytes"] > 8 * 1024 * KIB and not added.ls("--local")
    cluster[1].ctl("rebalance", "--threshold", "1")
    assert 15 <= len(added.ls("--local")) <= 21

    owned = cluster[2].put(b"mine", *OWNED, "--nodes", "n1,n2")
    blocked = cluster[2].json("drain", "n1", check=False)
    assert (blocked["managed_left"], blocked["caller_owned_left"]) == (0, 1)
    cluster[2].ctl("rm", owned)
    assert cluster[2].json("drain", "n1")["drained"] and not cluster[1].ls("--local")

    cluster[1].stop()
    del cluster.settings["peers"]["n1"]
    cluster.reload()
    cluster.wait_healthy()
    assert cluster[2].json("fsck")["whole"] == len(blocks)
    assert all(added.get(block, "--local") == content for block, content in blocks.items())


def test_a_lost_node_is_rebuilt(make_cluster: MakeCluster) -> None:
    cluster = make_cluster(4, settings={"cluster": {"rebuild_after": "1s"}})
    blocks = fill(cluster[1], 5, 100 * KIB, "--nodes", "n1,n2,n3")
    cluster[1].kill()
    wait_for(lambda: len(cluster[4].ls("--local")) == len(blocks), "the rebuild")
    assert all(cluster[4].get(block, "--local") == content for block, content in blocks.items())


def test_a_scrub_finds_damage_and_a_peer_mends_it(make_cluster: MakeCluster) -> None:
    cluster = make_cluster(3, disk_size="128M")
    [(block, content)] = fill(cluster[1], 1, 100 * KIB).items()
    assert [report["damaged_blocks"] for report in cluster[1].json("scrub")] == [0, 0, 0]
    with (cluster[2].disks[0] / "log").open("r+b") as file:
        file.seek(file.read().index(content[50000:50016]))
        file.write(bytes([content[50000] ^ 1]))
        file.flush()
        os.fsync(file)

    reports = cluster[1].json("scrub", check=False)
    assert [report["damaged_blocks"] for report in reports] == [0, 1, 0]
    wait_for(lambda: cluster[1].json("fsck", check=False)["whole"] == 1, "the mending")
    assert cluster[2].get(block, "--local") == content

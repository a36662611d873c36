"""Procedures of replicad-operations(7)."""

import os
import shutil

from harness import MIB, Cluster, MakeCluster, wait_for


def test_a_disk_is_added_to_a_running_node(make_cluster: MakeCluster) -> None:
    node = make_cluster(1, disk_size="256M")[1]
    first = node.put(b"from before")
    added = node.add_disk(size="1G")
    printed = node.replicad("--format").text
    assert f"{node.disks[0]}: already formatted" in printed and f"{added}: formatted" in printed
    node.reload()
    wait_for(lambda: [disk["state"] for disk in node.status()["store"]["disks"]] == ["working"] * 2,
             "both disks to work")
    for _ in range(8):
        node.put(os.urandom(MIB))
    assert node.status()["store"]["disks"][1]["blocks"] and node.get(first) == b"from before"


def test_a_node_is_replaced_under_its_old_name_at_a_new_address(cluster: Cluster) -> None:
    block, node = cluster[1].put(b"outlives the machine"), cluster[3]
    node.kill()
    shutil.rmtree(node.disks[0])
    cluster.settings["peers"][node.name] = cluster.network.address(4)
    cluster.reload()
    node.format()
    node.start()
    wait_for(lambda: node.holds(block), "the new node to be refilled")
    assert node.get(block, "--local") == b"outlives the machine"

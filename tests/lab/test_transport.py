"""The transport on a real kernel's bridge, when the network misbehaves."""

import os

import pytest

from harness import MIB, Cluster, Lab, MakeCluster, Node, run, wait_for
from harness.transport import counters, interface_bytes, path_to


def write_until(node: Node, peer: Node, **expected: object) -> None:
    """Puts blocks, all of which must succeed, until the path to `peer` is as expected."""
    def reached() -> bool:
        node.put(os.urandom(2 * MIB))
        row = path_to(node, peer)
        return all(row[field] == value for field, value in expected.items())

    wait_for(reached, f"the path to {peer.name} to be {expected}")


def test_writes_go_on_by_tcp_while_multicast_is_cut(lab_cluster: Cluster) -> None:
    writer, cut = lab_cluster[1], lab_cluster[3]
    write_until(writer, cut, path="multicast")
    lab_cluster.lab("nomcast", 3)
    write_until(writer, cut, path="tcp")
    assert "IGMP querier" in path_to(writer, cut)["why"]
    assert any(word in writer.ctl("status", check=False).text for word in ("TCP", "tcp"))
    lab_cluster.lab("heal")
    write_until(writer, cut, path="multicast")
    assert counters(writer)["multicast_fallbacks"] >= 1


def set_mtu(lab: Lab, node: Node, port_mtu: int) -> None:
    lab("run", "sw", "ip", "link", "set", f"p{node.host}", "mtu", port_mtu)
    run(*node.prefix, "ip", "link", "set", "eth0", "mtu", 9000)


@pytest.mark.once
def test_one_small_port_among_jumbo_ones_is_found_by_probing(make_cluster: MakeCluster) -> None:
    cluster = make_cluster(3, lab=True, start=False)
    for node in cluster:
        set_mtu(cluster.lab, node, 1500 if node.host == 3 else 9000)
    cluster.lab("frames")
    cluster.start()
    write_until(cluster[1], cluster[2], datagram_bytes=8972)
    write_until(cluster[1], cluster[3], datagram_bytes=1472)
    before = path_to(cluster[1], cluster[3])["repair_bytes"]
    cluster[1].put(os.urandom(8 * MIB))
    assert path_to(cluster[1], cluster[3])["repair_bytes"] - before < 2 * MIB


def test_a_recreated_interface_is_rejoined_and_no_other_is_used(lab_cluster: Cluster) -> None:
    lab, node = lab_cluster.lab, lab_cluster[2]

    def ip(*words: str) -> None:
        run(*node.prefix, "ip", *words)

    # Its far end stays in the same host, so it leads nowhere.
    ip("link", "add", "other", "type", "veth", "peer", "name", "dead-end")
    ip("address", "add", "10.78.0.2/24", "dev", "other")
    ip("link", "set", "dead-end", "up")
    ip("link", "set", "other", "up", "arp", "off")
    ip("route", "add", "224.0.0.0/4", "dev", "other")
    write_until(lab_cluster[1], node, path="multicast")
    write_until(node, lab_cluster[1], path="multicast")

    ip("link", "delete", "eth0")
    node.wait_for_log("address is gone")
    lab("run", "sw", "ip", "link", "add", "p2", "type", "veth", "peer", "name", "eth0",
        "netns", f"{lab.name}-2")
    lab("run", "sw", "ip", "link", "set", "p2", "master", "br0", "up")
    lab("run", "sw", "bridge", "link", "set", "dev", "p2", "mcast_flood", "off")
    ip("address", "add", "10.77.0.2/24", "dev", "eth0")
    ip("link", "set", "eth0", "up")
    for peer in lab_cluster[1], lab_cluster[3]:
        run(*peer.prefix, "ip", "neighbour", "flush", "all")
    lab_cluster.wait_healthy()

    for writer, reader in (lab_cluster[1], node), (node, lab_cluster[1]):
        before = counters(reader)["datagrams_received"]
        wait_for(lambda: writer.put(os.urandom(MIB))
                 and counters(reader)["datagrams_received"] > before, "multicast to resume")
    assert interface_bytes(node, "other")[1] == 0


@pytest.mark.once
def test_clusters_that_share_a_group_store_nothing_of_each_other() -> None:
    settings = {"cluster": {"multicast_groups": "239.192.1.1/32"}}
    lab = Lab(4)
    try:
        with Cluster(2, lab=lab, settings=settings) as ours, \
                Cluster(2, lab=lab, first_host=3, settings=settings) as theirs:
            write_until(ours[1], ours[2], path="multicast")
            blocks, before = ours[2].ls("--local"), counters(ours[2])["datagrams_foreign"]
            write_until(theirs[3], theirs[4], path="multicast")
            theirs[3].put(os.urandom(MIB))
            assert counters(ours[2])["datagrams_foreign"] > before
            assert ours[2].ls("--local") == blocks
    finally:
        lab.close()

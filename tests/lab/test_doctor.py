"""replicactl doctor finds each fault of the network, and only where it is."""

from pathlib import Path

from harness import BUILD, Cluster, MakeCluster, Node, run, wait_for


def faults(node: Node) -> list[str]:
    """Leaves out what depends on the machine that runs the test."""
    return [finding["summary"] for finding in node.json("doctor", check=False)["findings"]
            if not finding["ok"] and finding["check"] not in ["buffers", "disk"]]


def test_doctor_tells_the_directions_of_multicast_apart(lab_cluster: Cluster) -> None:
    node = lab_cluster[1]
    text = node.ctl("doctor", check=False).text
    assert "ok multicast from n2 reaches n1, in packets of 1500 bytes" in text
    assert f"disk {node.disks[0]} syncs in" in text and "syncs in 0 " not in text
    assert node.ls() == []

    lab_cluster.lab("nomcast", 3)
    assert faults(node) == ["multicast from n1 does not reach n3"]
    assert faults(lab_cluster[3]) == ["multicast from n1 does not reach n3",
                                      "multicast from n2 does not reach n3"]
    lab_cluster[3].kill()
    wait_for(lambda: faults(node) == ["n3 is down"], "doctor to miss n3")


def test_doctor_finds_a_switch_with_a_smaller_mtu(make_cluster: MakeCluster) -> None:
    cluster = make_cluster(2, lab=True, start=False)
    for node in cluster:
        cluster.lab("run", node.host, "ip", "link", "set", "eth0", "mtu", 9000)
    cluster.start()
    assert faults(cluster[1]) == ["multicast from n1 reaches n2, in packets of 1500 bytes",
                                  "multicast from n2 reaches n1, in packets of 1500 bytes"]


def test_doctor_works_without_a_daemon(tmp_path: Path) -> None:
    result = run(BUILD / "replicactl", "doctor", "-s", tmp_path / "socket", check=False)
    assert result.code == 1
    assert "! the daemon does not answer" in result.text and "ok io_uring works" in result.text

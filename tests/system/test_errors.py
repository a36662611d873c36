"""Each fault gives an error that names its cause, and nothing hangs."""

import json
import os
import random
from pathlib import Path

from harness import BUILD, Cluster, MakeCluster, run, wait_for

UNKNOWN_ID = "0123456789abcdef" * 2


def test_an_unknown_id_is_named(cluster: Cluster) -> None:
    for command in ["get", "stat"]:
        result = cluster[1].ctl(command, UNKNOWN_ID, check=False)
        assert (result.code, result.output) == (4, b"") and UNKNOWN_ID in result.errors
    as_json = cluster[1].ctl("stat", UNKNOWN_ID, "--json", check=False)
    assert json.loads(as_json.errors)["error"] == "not_found"


def test_an_absent_daemon_is_named_by_its_socket(tmp_path: Path) -> None:
    socket = tmp_path / "absent.sock"
    for command in [["put", "-"], ["get", UNKNOWN_ID], ["rm", UNKNOWN_ID], ["stat", UNKNOWN_ID],
                    ["ls"], ["status"], ["status", "--wait", "0.1"], ["stats"], ["top"],
                    ["events"], ["bench"]]:
        result = run(BUILD / "replicactl", *command, "-s", socket, check=False)
        assert result.code == 3 and str(socket) in result.errors, command


def test_a_daemon_that_stands_still_times_out(make_cluster: MakeCluster) -> None:
    node = make_cluster(1)[1]
    node.pause()
    for command in [["put", "-"], ["get", UNKNOWN_ID], ["status"]]:
        assert node.ctl(*command, "--timeout", "200ms", stdin=b"x", check=False).code == 7


def test_unreachable_peers_are_named(cluster: Cluster) -> None:
    cluster[3].kill()
    degraded = cluster[1].ctl("put", "-", "--nodes", "n1,n2,n3", stdin=b"two copies")
    assert "n3" in degraded.errors

    cluster[2].kill()
    refused = cluster[1].ctl("put", "-", stdin=b"one copy", check=False)
    assert (refused.code, refused.output) == (7, b"") and "n2" in refused.errors
    unknown = cluster[1].ctl("put", "-", "--nodes", "n1,n9", check=False)
    assert unknown.code == 2 and "n9" in unknown.errors
    assert cluster[1].get(degraded.text.strip()) == b"two copies"


def test_a_malformed_request_is_refused_and_harms_nothing(cluster: Cluster) -> None:
    block = cluster[1].put(b"safe")
    for request in [b"GET / HTTP/1.1\r\n\r\n" * 8, bytes(200), b"\xff" * 200,
                    random.Random(0).randbytes(200)]:
        with cluster[1].connect() as client:
            client.sendall(request)
            assert any(word in client.recv(4096) for word in [b"malformed", b"limit", b"protocol"])
    assert cluster[1].get(block) == b"safe"


def test_a_node_with_another_key_gets_nowhere(make_cluster: MakeCluster) -> None:
    cluster = make_cluster(3, start=False)
    stranger = cluster[3]
    stranger.settings["cluster"] = {"key_file": cluster.new_key("other.key")}
    cluster.start(wait_healthy=False)
    for node in cluster:
        node.wait_for_log(r"(?i)n\d.*\bkey\b")

    wait_for(lambda: cluster[1].status()["cluster"]["nodes_up"] == 2, "n1 and n2 to meet")
    block = cluster[1].put(b"secret")
    assert stranger.ls() == []
    for command in [["get", block], ["put", "-"], ["rm", block]]:
        assert stranger.ctl(*command, check=False).code != 0
    assert cluster[2].get(block) == b"secret"
    wait_for(lambda: "key" in cluster[1].ctl("status", check=False).text, "status to say why")


def test_input_that_cannot_be_stored_is_refused_before_it_is_sent(tmp_path: Path) -> None:
    huge = tmp_path / "huge"
    huge.touch()
    os.truncate(huge, (4 << 30) + 1)
    for path, code, cause in [(huge, 6, "larger than a block"), (tmp_path, 1, "directory"),
                              (tmp_path / "none", 1, "No such file")]:
        result = run(BUILD / "replicactl", "-s", tmp_path / "socket", "put", path, check=False)
        assert result.code == code and cause in result.errors

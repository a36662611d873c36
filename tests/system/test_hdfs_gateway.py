"""replicad-hdfs as a program: its configuration, and its life with no NameNode in reach."""

import signal
import socket
from pathlib import Path

import pytest

from harness import BUILD, Loopback, MakeCluster, run

GATEWAY = BUILD / "replicad-hdfs"
GOOD = "[hdfs]\nlisten = 127.0.0.1\nnamenode = 127.0.0.1\n"


@pytest.mark.parametrize("text, cause", [
    ("[hdfs]\nnamenode = 127.0.0.1\n", "needs 'listen'"),
    ("[hdfs]\nlisten = 127.0.0.1\n", "needs 'namenode'"),
    ("[hdfs]\nlisten = 0.0.0.0\n", ":2: listen: name the one address"),
    ("listen = 127.0.0.1\n", ":1: "),
    (GOOD + "namenode = hdfs://127.0.0.1:8020\n", ":4: namenode: give HOST[:PORT]"),
    (GOOD + "namenode = 127.0.0.1:8020\n", "listed twice"),
    (GOOD + "listen = 127.0.0.2\n", "set twice"),
    (GOOD + "rpc_port = 9866\n", "the same port"),
    (GOOD + "heartbeat = 0\n", "not a time from"),
    (GOOD + "max_connections = -1\n", "not a number from 1"),
    (GOOD + "kerberos = yes\n", "unknown key 'kerberos'"),
    (GOOD + "[node]\n", "the only section"),
])
def test_a_bad_configuration_is_refused_with_the_cause(tmp_path: Path, text: str,
                                                       cause: str) -> None:
    path = tmp_path / "hdfs.conf"
    path.write_text(text)
    result = run(GATEWAY, "-c", path, "--check", check=False)
    assert result.code == 1 and cause in result.errors


def test_it_listens_on_its_address_only_and_waits_for_the_others(make_cluster: MakeCluster) -> None:
    cluster = make_cluster(1, start=False, settings={"cluster": {"replicas": 1, "min_replicas": 1}})
    data_port, rpc_port, closed_port = (Loopback.unused_port() for _ in range(3))
    path = cluster.directory / "hdfs.conf"
    path.write_text(f"[hdfs]\nlisten = 127.0.0.2:{data_port}\nrpc_port = {rpc_port}\n"
                    f"namenode = 127.0.0.1:{closed_port}\nsocket = {cluster[1].socket}\n"
                    "heartbeat = 100ms\n")
    gateway = cluster.add_daemon("gateway")
    gateway.launch(GATEWAY, "-c", path)
    gateway.wait_for_log("replicad is not serving")
    cluster.start()
    gateway.wait_for_log("NameNode .*: Connection refused")

    for port in (data_port, rpc_port):
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", port))
        with socket.create_connection(("127.0.0.2", port), timeout=60) as client:
            client.sendall(b"GET / HTTP/1.0\r\n\r\n")
            client.makefile("rb").read()
    gateway.send_signal(signal.SIGUSR1)
    gateway.wait_for_log("requests_refused=2")
    assert "cannot listen" in run(GATEWAY, "-c", path, check=False).errors

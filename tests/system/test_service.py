"""The daemon as a service: start, reload, stop, and what it tells its supervisor."""

import os
import signal
import socket
import stat
import subprocess
import sys
import threading
from contextlib import contextmanager
from typing import Any, Iterator

from harness import Cluster, MakeCluster, run, wait_for
from harness.node import Node
from harness.process import BUILD
from harness.waiting import PATIENCE_S


def host(node: Node) -> Any:
    return node.status()["host"]


def reload(node: Node) -> Any:
    """Returns why it was refused, or None."""
    before = host(node)["reloads"]
    node.reload()
    wait_for(lambda: host(node)["reloads"] > before, f"{node.name} to reload")
    return host(node)["reload_error"]


@contextmanager
def steady_writes(node: Node) -> Iterator[None]:
    """Every write must succeed and read back."""
    written: dict[str, bytes] = {}
    failures: list[AssertionError] = []
    enough = threading.Event()

    def write() -> None:
        try:
            while not (enough.wait(0.01) and written):
                data = os.urandom(100_000)
                written[node.put(data)] = data
        except AssertionError as failure:
            failures.append(failure)

    writer = threading.Thread(target=write)
    writer.start()
    try:
        yield
    finally:
        enough.set()
        writer.join()
    assert not failures
    assert all(node.get(block) == data for block, data in written.items())


@contextmanager
def open_write(node: Node, data: bytes) -> Iterator["subprocess.Popen[bytes]"]:
    with node.ctl_in_background("put", "-") as put:
        assert put.stdin
        put.stdin.write(data)
        put.stdin.flush()
        wait_for(lambda: node.status()["clients"]["open_blocks"], "the write to open")
        yield put


def finish(put: "subprocess.Popen[bytes]") -> str:
    output, errors = put.communicate(b"end", PATIENCE_S)
    assert put.returncode == 0, errors
    return output.decode().strip()


class Supervisor:
    """The other end of NOTIFY_SOCKET."""

    def __init__(self, node: Node) -> None:
        self.path = str(node.directory / "notify")
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.socket.bind(self.path)
        self.socket.settimeout(PATIENCE_S)

    def expect(self, start: str) -> None:
        while not self.socket.recv(4096).decode().startswith(start):
            pass


def test_the_supervisor_hears_of_each_phase(make_cluster: MakeCluster) -> None:
    node = make_cluster(1, start=False)[1]
    supervisor = Supervisor(node)
    with supervisor.socket:
        node.format()
        node.start(env={"NOTIFY_SOCKET": supervisor.path, "WATCHDOG_USEC": "1000000"})
        supervisor.expect("STATUS=Recovering")
        supervisor.expect("READY=1")
        node.put(b"one")
        supervisor.expect("STATUS=1 of 1 nodes up; 1 of 1 disks working; 1 blocks")
        supervisor.expect("WATCHDOG=1")
        supervisor.expect("WATCHDOG=1")
        node.reload()
        supervisor.expect("RELOADING=1")
        supervisor.expect("READY=1")
        node.send_signal(signal.SIGTERM)
        supervisor.expect("STOPPING=1")
    assert node.wait_for_exit() == 0


ACTIVATE = """
import os, socket, sys
listener = socket.socket(socket.AF_UNIX)
listener.bind(sys.argv[1])
listener.listen()
os.dup2(listener.fileno(), 3)
os.set_inheritable(3, True)
os.execve(sys.argv[2], sys.argv[2:], dict(os.environ, LISTEN_FDS="1", LISTEN_PID=str(os.getpid())))
"""


def test_an_inherited_socket_is_served_and_left_in_place(make_cluster: MakeCluster) -> None:
    node = make_cluster(1, start=False)[1]
    node.format()
    node.start(sys.executable, "-c", ACTIVATE, node.socket)
    assert node.get(node.put(b"activated")) == b"activated"
    node.stop()
    assert node.socket.is_socket()


def test_the_socket_is_for_the_group_and_never_taken_over(make_cluster: MakeCluster) -> None:
    node, other = make_cluster(1)[1], make_cluster(1, start=False)[1]
    assert stat.S_IMODE(node.socket.stat().st_mode) == 0o660
    other.format()
    other.settings["node"]["socket"] = node.socket
    assert "in use by another daemon" in other.replicad(check=False).errors
    other.settings["node"]["socket"] = node.config
    assert "is not a socket" in other.replicad(check=False).errors
    node.kill()
    node.start()
    assert node.get(node.put(b"back")) == b"back"
    node.stop()
    assert not node.socket.exists()


def test_a_reload_applies_without_dropping_a_write(cluster: Cluster) -> None:
    data = os.urandom(3_000_000)
    with open_write(cluster[1], data) as put, steady_writes(cluster[2]):
        cluster.settings["node"]["max_clients"] = 77
        assert [reload(node) for node in cluster] == [None] * 3
        block = finish(put)
    assert cluster[1].status()["clients"]["max_clients"] == 77
    assert cluster[3].get(block) == data + b"end"


def test_a_bad_reload_keeps_all_the_old_settings(make_cluster: MakeCluster) -> None:
    node = make_cluster(1)[1]
    good: dict[str, Any] = {**node.settings["node"], "max_clients": 77}
    for key, value, cause in [("buffer", "lots", "buffer: 'lots' is not a size"),
                              ("socket", node.directory / "moved", "socket needs a restart"),
                              ("metrics", "192.0.2.1", "no interface of this host"),
                              ("data", [*good["data"], node.directory / "absent"], "absent")]:
        node.settings["node"] = {**good, key: value}
        assert cause in reload(node) and cause in node.log()
        assert node.status()["clients"]["max_clients"] == 1024
    assert node.get(node.put(b"still here")) == b"still here"
    node.settings["node"] = good
    assert reload(node) is None


def test_a_stop_finishes_the_writes_in_flight(cluster: Cluster) -> None:
    node, data = cluster[1], os.urandom(3_000_000)
    with open_write(node, data) as put:
        node.send_signal(signal.SIGTERM)
        node.wait_for_log("stopping")
        assert node.ctl("put", "-", stdin=b"late", check=False).code != 0
        block = finish(put)
    assert node.wait_for_exit() == 0
    assert cluster[2].get(block) == data + b"end"


def test_a_second_signal_stops_at_once(make_cluster: MakeCluster) -> None:
    node = make_cluster(1)[1]
    with open_write(node, bytes(3_000_000)) as put:
        node.send_signal(signal.SIGTERM)
        node.wait_for_log("stopping")
        node.stop()
        put.communicate(b"", PATIENCE_S)
        assert put.returncode != 0 and "still open" not in node.log()


def test_the_key_rotates_with_no_link_lost(cluster: Cluster) -> None:
    old_key = cluster.key_file.read_text()
    lost = [host(node)["counters"]["links_lost"] for node in cluster]
    with steady_writes(cluster[1]):
        run(BUILD / "replicactl", "keygen", "--add", cluster.key_file)
        assert reload(cluster[1]) is None
        assert [key["missing_on"] for key in host(cluster[1])["keys"]] == [[], ["n2", "n3"]]
        assert [reload(cluster[2]), reload(cluster[3])] == [None, None]
        for node in cluster:
            wait_for(lambda: not host(node)["keys"][1]["missing_on"], "the new key to be proved")
        run(BUILD / "replicactl", "keygen", "--retire", cluster.key_file)
        assert [reload(node) for node in cluster] == [None] * 3
    assert [host(node)["counters"]["links_lost"] for node in cluster] == lost

    cluster.key_file.write_text(old_key)
    cluster[3].restart()
    cluster[3].wait_for_log("no link to n1 .*another cluster key")
    cluster[1].wait_for_log("refused n3 .*another cluster key")


def test_a_flood_of_one_message_is_limited(make_cluster: MakeCluster) -> None:
    node = make_cluster(1)[1]
    address, port = node.address.split(":")
    for _ in range(60):
        with socket.create_connection((address, int(port)), PATIENCE_S) as stranger:
            stranger.sendall(b"GET / HTTP/1.1\r\n" * 16)
            assert stranger.recv(1) == b""
    assert host(node)["counters"]["handshakes_failed"] == 60
    assert 10 <= node.log().count("does not speak replicad's protocol") < 15

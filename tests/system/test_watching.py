"""status, stats, top and events, and what a terminal gets to see."""

import json
import os
import pty
import re
import subprocess
from contextlib import contextmanager
from typing import Iterator

from harness import MIB, Cluster, MakeCluster, Node, wait_for


def test_status_names_a_lost_node_with_the_cause_and_the_next_step(cluster: Cluster) -> None:
    assert "healthy" in cluster[1].ctl("status").text
    assert cluster[1].status()["healthy"]

    cluster[3].kill()
    wait_for(lambda: not cluster[1].status()["healthy"], "n1 to miss n3")
    result = cluster[1].ctl("status", "--wait", "0.1", check=False)
    assert result.code == 1
    assert re.search(r"! n3 is down\n +cause: \S.*\n(.*\n)* +next: +start it", result.text)
    lines = result.text.splitlines()
    assert len(lines) <= 24 and max(map(len, lines)) <= 80

    with cluster[3].ctl_in_background("status", "--wait", 60) as waiting:
        cluster[3].start()
        assert waiting.wait() == 0


def test_stats_top_and_events_show_a_write(cluster: Cluster) -> None:
    block = cluster[1].put(os.urandom(4 * MIB))

    stats = cluster[1].json("stats")
    assert sorted(peer["name"] for peer in stats["peers"]) == ["n2", "n3"]
    commit, = [row for row in stats["operations"] if row["name"] == "commit"]
    assert commit["count"] == 1
    assert commit["mean_ns"] / 2 <= commit["p99_ns"] <= 2 * commit["mean_ns"]
    text = cluster[1].ctl("stats").text
    assert re.match("PEER +PATH +RATE +SHARE +DELTA +WINDOW +RTT +LOSS\n", text)
    assert str(cluster[1].disks[0]) in text and "transport.stream_bytes" in text

    frames = cluster[1].ctl("top", "--json", "--count", 2, "--interval", "20ms").text.splitlines()
    assert len(frames) == 2
    assert all(row["name"] != "commit" for row in json.loads(frames[1])["operations"])

    wait_for(lambda: re.search(f"stored +{block}", cluster[2].ctl("events").text), "the event")
    with cluster[2].ctl_in_background("events", "--follow", "--json") as follower:
        assert follower.stdout
        cluster[1].ctl("rm", block)
        deleted = next(event for event in map(json.loads, follower.stdout)
                       if event["kind"] == "deleted")
        follower.terminate()
    assert deleted["id"] == block and follower.returncode == 0


class Terminal:
    def __init__(self, screen: int, process: "subprocess.Popen[bytes]") -> None:
        self.process = process
        self._screen = screen
        self._shown = b""
        os.set_blocking(screen, False)

    def shows(self, pattern: bytes) -> bool:
        try:
            self._shown += os.read(self._screen, 1 << 16)
        except BlockingIOError:
            pass
        return bool(re.search(pattern, self._shown))


@contextmanager
def on_a_terminal(node: Node, *arguments: str) -> Iterator[Terminal]:
    screen, line = pty.openpty()
    with subprocess.Popen([str(word) for word in node.ctl_command(*arguments)],
                          stdin=subprocess.PIPE, stdout=line, stderr=line) as process:
        try:
            yield Terminal(screen, process)
        finally:
            process.kill()
            os.close(screen)
            os.close(line)


def test_a_terminal_gets_a_progress_bar_and_a_live_view(make_cluster: MakeCluster) -> None:
    node = make_cluster(1)[1]
    with on_a_terminal(node, "put", "-") as put:
        assert put.process.stdin
        put.process.stdin.write(bytes(2 * MIB))
        wait_for(lambda: put.shows(rb"\rput +2.00 MiB +\S+ .?B/s"), "the progress bar")
        put.process.stdin.close()
        wait_for(lambda: put.shows(rb"\r\x1b\[K[0-9a-f]{32}\r\n"), "the ID in the bar's place")

    with on_a_terminal(node, "top", "--interval", "50ms") as top:
        wait_for(lambda: top.shows(rb"(?s)\x1b\[H.*healthy.*DISK.*\x1b\[H"), "two frames")
        node.kill()
        wait_for(lambda: top.shows(bytes(node.socket)), "top to miss the daemon")
        node.start()
        wait_for(lambda: top.shows(rb"(?s)%s.*healthy" % bytes(node.socket)), "top to go on")


def test_users_text_cannot_drive_the_terminal(make_cluster: MakeCluster) -> None:
    cluster = make_cluster(1, disks=0, start=False)
    node = cluster[1]
    node.add_disk(node.directory / 'disk "%s\u202e\u009b')
    cluster.start()
    attributes = '\x1b]0;title\x07\n"%n\u009b'
    block = node.put(b"", "--attributes", attributes)

    assert node.json("stat", block)["attributes"] == attributes
    for command in [["stat", block], ["stats"], ["top", "--count", "1", "--interval", "10ms"]]:
        for options in [command, [*command, "--json"]]:
            assert re.fullmatch("[ -~\n]+", node.ctl(*options).text), options

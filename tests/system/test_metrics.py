"""The Prometheus page and the alert rules."""

import http.client
import re
import shutil
import socket
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from harness import Cluster, MakeCluster, run, wait_for
from harness.network import Loopback
from harness.node import Node
from harness.process import ROOT
from harness.waiting import PATIENCE_S

RULES = ROOT / "conf/replicad-alerts.yml"
needs_promtool = pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is absent")


def turn_on(node: Node) -> int:
    port = Loopback.unused_port()
    node.settings["node"]["metrics"] = f"127.0.0.1:{port}"
    node.reload()
    node.wait_for_log("reloaded")
    return port


def scrape(port: int) -> str:
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE_S)) as connection:
        connection.request("GET", "/metrics")
        response = connection.getresponse()
        assert response.status == 200
        return response.read().decode()


def samples(port: int) -> dict[str, float]:
    rows = (line.rsplit(" ", 1) for line in scrape(port).splitlines() if not line.startswith("#"))
    return {name.removeprefix("replicad_"): float(value) for name, value in rows}


def test_the_page_follows_writes_and_peers(cluster: Cluster) -> None:
    port = turn_on(cluster[1])
    for _ in range(3):
        cluster[1].ctl("stat", cluster[1].put(bytes(1000)))
    page = samples(port)
    assert page["blocks"] == 3 and page["written_bytes_total"] == 3000
    assert page['request_duration_seconds_count{operation="stat"}'] == 3
    assert page['request_duration_seconds_bucket{le="+Inf",operation="stat"}'] == 3
    assert page['request_duration_seconds_sum{operation="stat"}'] > 0
    assert page["disk_sync_duration_seconds_count"] >= 3
    assert page['peer_up{peer="n2"}'] == 1

    cluster[2].kill()
    wait_for(lambda: samples(port)['peer_up{peer="n2"}'] == 0, "n2 to show as down")
    for name in re.findall(r"\breplicad_(\w+)", RULES.read_text()):
        assert any(sample.partition("{")[0] == name for sample in page), f"no metric {name}"


def test_idle_scrapers_are_bounded_and_the_page_can_be_turned_off(
        make_cluster: MakeCluster) -> None:
    node = make_cluster(1)[1]
    port = turn_on(node)
    descriptors = Path(f"/proc/{node.pid}/fd")
    before = len(list(descriptors.iterdir()))
    with ExitStack() as idle:
        for _ in range(100):
            idle.enter_context(socket.create_connection(("127.0.0.1", port)))
        assert samples(port)["disks_working"] == 1
        wait_for(lambda: len(list(descriptors.iterdir())) <= before + 20, "the oldest to go")

    node.settings["node"]["metrics"] = "off"
    node.reload()
    node.wait_for_log("(?s)reloaded.*reloaded")
    with pytest.raises(ConnectionRefusedError):
        scrape(port)


@needs_promtool
def test_promtool_accepts_the_page_whatever_a_disk_is_called(make_cluster: MakeCluster) -> None:
    cluster = make_cluster(2, start=False)
    cluster[1].add_disk(cluster[1].directory / 'a"b\\c} é\x1b[2J')
    cluster.start()
    page = scrape(turn_on(cluster[1]))
    assert r'a\"b\\c} é\\x1b[2J"' in page
    run("promtool", "check", "metrics", stdin=page.encode())


@needs_promtool
@pytest.mark.once
def test_the_alerts_fire_when_they_should() -> None:
    run("promtool", "check", "rules", RULES)
    run("promtool", "test", "rules", Path(__file__).with_name("alerts.yml"))

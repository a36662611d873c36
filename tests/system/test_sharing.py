"""Pools, deadlines and reservations, through replicactl."""

import os
import time
from typing import Any, Optional

from harness import KIB, MIB, Cluster, MakeCluster, Node, wait_for

USAGE, NO_ROOM = 2, 6


def reserve(node: Node, *options: str) -> Any:
    return node.json("reserve", "--bytes", "1M", "--rate", "1M", "--duration", "1h", *options)


def bookings(node: Node) -> list[Any]:
    return list(node.json("reservations")["reservations"])


def refusal(node: Node, *command: str, stdin: bytes = b"", code: Optional[int] = None) -> str:
    result = node.ctl(*command, stdin=stdin, check=False)
    assert result.code == code if code else result.code != 0, result.errors
    return result.errors


def test_a_quota_is_enforced_and_shown(make_cluster: MakeCluster) -> None:
    cluster = make_cluster(3, settings={"pool logs": {"quota": "1M", "weight": 3}})
    block = cluster[1].put(os.urandom(600 * KIB), "--pool", "logs")
    more = os.urandom(600 * KIB)
    why = refusal(cluster[2], "put", "-", "--pool", "logs", stdin=more, code=NO_ROOM)
    assert "pool logs past its quota of 1.00 MiB" in why
    assert cluster[2].ls("--pool", "logs") == [block]

    logs = {pool["name"]: pool for pool in cluster[3].json("pools")["pools"]}["logs"]
    assert (logs["used_bytes"], logs["quota_bytes"], logs["weight"]) == (600 * KIB, MIB, 3)
    assert "600 KiB" in cluster[3].ctl("pools").text

    cluster[3].ctl("rm", block, "--pool", "logs")
    wait_for(lambda: not cluster.holders(block, "--pool", "logs"), "the block to go")
    cluster[2].put(more, "--pool", "logs")


def test_a_deadline_is_met_or_refused_and_explained(cluster: Cluster) -> None:
    file = cluster.directory / "file"
    file.write_bytes(os.urandom(MIB))
    block = cluster[1].put(file, "--deadline", "1m")
    assert cluster[2].get(block) == file.read_bytes()
    os.truncate(file, 1024 * MIB)
    assert "deadline" in refusal(cluster[1], "put", str(file), "--deadline", "1ms")

    assert "first copy is local" in cluster[1].ctl("locate", "--explain").text
    cluster[3].stop()
    wait_for(lambda: cluster[1].json("locate", "--explain")["unusable"], "n3 to be missed")
    plan = cluster[1].json("locate", "--explain")
    assert [node["name"] for node in plan["candidates"] if node["chosen"]] == ["n1", "n2"]
    assert "n3 is left out" in cluster[1].ctl("locate", "--explain").text


def test_a_reservation_is_booked_spent_changed_and_released(cluster: Cluster) -> None:
    booking = reserve(cluster[1], "--deadline", "+1h")["id"]
    cluster[1].put(os.urandom(MIB), "--reservation", booking)
    put = ("put", "-", "--reservation", booking)
    assert "0 B left" in refusal(cluster[1], *put, stdin=b"x", code=NO_ROOM)
    assert "writes from n1" in refusal(cluster[2], *put, stdin=b"x")

    cluster[1].ctl("reservations", "modify", booking, "--bytes", "2M")
    for node in cluster:
        node.kill()
    cluster.start()
    [kept] = bookings(cluster[3])
    assert (kept["id"], kept["state"], kept["spent_bytes"], kept["bytes"]) == (
        booking, "active", MIB, 2 * MIB)
    assert booking in cluster[2].ctl("reservations").text
    cluster[1].ctl(*put, stdin=b"x")

    cluster[1].ctl("reservations", "release", booking)
    assert bookings(cluster[2]) == []


def test_times_are_read_as_written_and_bad_terms_are_named(cluster: Cluster) -> None:
    node = cluster[1]
    start_s = (int(time.time()) // 60 + 600) * 60
    for zone, offset_s in ("Z", 0), ("+02:00", 7200):
        after = time.strftime("%Y-%m-%dT%H:%M", time.gmtime(start_s + offset_s)) + zone
        booking = reserve(node, "--after", after)
        assert (booking["start_s"], booking["state"]) == (start_s, "booked")
    assert "starts only in" in refusal(node, "put", "-", "--reservation", booking["id"])

    terms = ("reserve", "--bytes", "1M", "--rate", "1M")
    for bad in "soon", "2031-02-30T10:00", "2031-02-03T10:00 sharp", "+", "-2h":
        assert "takes a time" in refusal(node, *terms, f"--deadline={bad}", code=USAGE)
    assert "passed" in refusal(node, *terms, "--deadline", "2001-02-03T10:00", code=USAGE)
    assert "cannot end by" in refusal(node, *terms, "--duration", "2h", "--deadline", "+1h")
    assert "366 days" in refusal(node, *terms, "--deadline", "+400d")
    assert "can promise" in refusal(node, "reserve", "--bytes", "1M", "--rate", "1P")
    assert "free" in refusal(node, "reserve", "--bytes", "1P", "--rate", "1M", "--duration", "1h")
    assert "--rate" in refusal(node, "reserve", "--bytes", "1M", code=USAGE)
    assert "no reservation" in refusal(node, "reservations", "release", "1" * 16)
    assert len(bookings(node)) == 2


def test_a_caller_owned_block_goes_to_the_nodes_that_are_booked(make_cluster: MakeCluster) -> None:
    cluster = make_cluster(5)
    booking = reserve(cluster[1])
    for number in range(1, 6):
        block = cluster[1].put(b"x", "--reservation", booking["id"], "--id", f"{number:032x}",
                               "--gen", "1")
        assert {node.name for node in cluster.holders(block)} == set(booking["nodes"])


def test_bookings_and_verdicts_are_worded_as_what_they_are(make_cluster: MakeCluster) -> None:
    node = make_cluster(5)[1]
    booked = node.ctl("reserve", "--bytes", "1M", "--rate", "1M")
    assert booked.errors.startswith("replicactl: booked 1.00 MiB")
    assert "name of a pool" in refusal(node, "locate", "--explain", "--pool", "a/b", code=USAGE)

    peers = node.json("locate", "--explain", "--size", "1")["candidates"][1:]
    dearest_s = max(peer["ask_s"] for peer in peers if peer["chosen"])
    assert [peer["asks_more"] for peer in peers] == [
        peer["ask_s"] > 1.25 * dearest_s + 0.001 for peer in peers]

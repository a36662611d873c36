"""A block's way from replicactl put to three disks and back."""

import os
import re
import signal
import stat
import time
from pathlib import Path

from harness import KIB, MIB, Cluster, random_file, run, same_contents, wait_for

UNKNOWN_ID = "0123456789abcdef" * 2
EDGE_SIZES = [0, 1, 4 * KIB - 1, 4 * KIB, 4 * KIB + 1, 64 * KIB, 512 * KIB, 5 * MIB + 17]


def test_every_node_has_every_size_after_all_are_killed(cluster: Cluster, tmp_path: Path) -> None:
    contents = {}
    for size in EDGE_SIZES:
        file = random_file(tmp_path / "in", size, seed=size)
        contents[cluster[1].put(file)] = file.read_bytes()
        contents[cluster[2].put(file.read_bytes())] = file.read_bytes()
    assert all(re.fullmatch("[0-9a-f]{32}", block) for block in contents)

    for node in cluster:
        node.kill()
    # One at a time, so that no copy can have come from a peer.
    for node in cluster:
        node.start()
        assert node.ls("--local") == sorted(contents)
        for block, data in contents.items():
            assert node.get(block, "--local") == data
        node.kill()


def test_stat_ls_and_rm_follow_a_block(cluster: Cluster) -> None:
    written = cluster[1].ctl("put", "-", "--json", "--attributes", "kept", stdin=b"abc").json
    block, other = written["id"], cluster[3].put(b"other")
    assert sorted(copy["node"] for copy in written["copies"]) == ["n1", "n2", "n3"]

    found = cluster[2].json("stat", block)
    assert (found["length"], found["state"], found["attributes"]) == (3, "sealed", "kept")
    assert [copy["state"] for copy in found["copies"]] == ["sealed"] * 3
    assert cluster[2].ls() == sorted([block, other])
    assert {"id": block, "length": 3, "generation": 1, "state": "sealed",
            "copies": 3} in cluster[2].json("ls")

    assert cluster[2].ctl("rm", block, "not-an-id", check=False).code == 2
    assert cluster[2].get(block) == b"abc"
    assert cluster[2].json("rm", block) == {"removed": 1, "failed": 0}
    cluster[1].ctl("rm", "-", stdin=f"{other} 5 1 sealed 3\r\n\n".encode())
    for node in cluster:
        wait_for(lambda: node.json("ls", "--local") == [], "the copies to go")
        assert node.ctl("get", block, check=False).code == 4


def test_append_adds_to_a_caller_owned_block_on_every_node(cluster: Cluster) -> None:
    owned = ("--id", UNKNOWN_ID, "--gen")
    assert cluster[1].ctl("put", "-", *owned, 1, "--append", stdin=b"x", check=False).code == 4
    cluster[1].put(b"first", *owned, 1, "--attributes", "kept")
    cluster[2].put(b", second", *owned, 2, "--append")
    assert [node.get(UNKNOWN_ID, "--local") for node in cluster] == [b"first, second"] * 3
    assert cluster[3].json("stat", UNKNOWN_ID)["attributes"] == "kept"

    cluster[3].put(b"!", *owned, 3, "--append", "--offset", 5)
    for misuse in (("--append",), (*owned, "4", "--offset", "1"), (*owned, "3", "--append")):
        assert cluster[1].ctl("put", "-", *misuse, stdin=b"x", check=False).code
    assert [node.get(UNKNOWN_ID, "--local") for node in cluster] == [b"first!"] * 3


def test_an_interrupted_append_keeps_the_old_bytes_and_can_be_repeated(cluster: Cluster) -> None:
    owned = ("--id", UNKNOWN_ID, "--gen")
    cluster[1].put(b"first", *owned, 1)
    with cluster[1].ctl_in_background("put", "-", *owned, 2, "--append") as append:
        assert append.stdin
        append.stdin.write(bytes(4 * MIB))
        append.stdin.flush()
        append.send_signal(signal.SIGINT)
        assert append.wait(timeout=60) == 130
    assert cluster[2].get(UNKNOWN_ID, "--unsealed", "--length", 5) == b"first"
    cluster[1].put(b"!", *owned, 3, "--append", "--offset", 5)
    assert [node.get(UNKNOWN_ID, "--local") for node in cluster] == [b"first!"] * 3


def test_a_caller_owned_block_without_nodes_is_placed_or_stays_put(cluster: Cluster) -> None:
    cluster[1].put(b"new", "--id", UNKNOWN_ID, "--gen", 1)
    assert cluster.holders(UNKNOWN_ID) == list(cluster)
    cluster[1].put(b"old", "--id", "a" * 32, "--gen", 1, "--nodes", "n2,n3")
    cluster[1].put(b"newer", "--id", "a" * 32, "--gen", 2)
    assert cluster.holders("a" * 32) == [cluster[2], cluster[3]]
    assert cluster[1].get("a" * 32) == b"newer"


def test_a_caller_owned_block_goes_where_its_owner_says(cluster: Cluster) -> None:
    pool = ("--pool", "files")
    assert cluster[1].put(b"0123456789", "--id", UNKNOWN_ID, "--gen", 5, "--nodes", "n2,n3",
                          *pool) == UNKNOWN_ID
    assert cluster.holders(UNKNOWN_ID, *pool) == [cluster[2], cluster[3]]
    assert cluster[1].ls() == []
    assert cluster[1].get(UNKNOWN_ID, "--offset", 2, "--length", 3, *pool) == b"234"
    assert cluster[1].ctl("get", UNKNOWN_ID, "--local", *pool, check=False).code == 4
    assert cluster[1].ctl("get", UNKNOWN_ID, "--gen", 6, *pool, check=False).code == 1

    cluster[1].ctl("truncate", UNKNOWN_ID, 4, "--gen", 6, "--nodes", "n2,n3", *pool)
    cluster[1].ctl("copy", UNKNOWN_ID, "--nodes", "n1", *pool)
    cluster[1].ctl("drop", UNKNOWN_ID, "--nodes", "n2", *pool)
    assert cluster.holders(UNKNOWN_ID, *pool) == [cluster[1], cluster[3]]
    assert cluster[1].get(UNKNOWN_ID, "--local", *pool) == b"0123"


def test_get_replaces_a_file_only_when_it_succeeds(cluster: Cluster, tmp_path: Path) -> None:
    node, data = cluster[1], os.urandom(MIB)
    block = node.put(data)
    target, link = tmp_path / "target", tmp_path / "link"
    target.write_bytes(b"precious")
    target.chmod(0o640)
    link.symlink_to(target)

    assert node.ctl("get", UNKNOWN_ID, target, check=False).code == 4
    assert node.ctl("get", UNKNOWN_ID, tmp_path / "new", check=False).code == 4
    cut_short = run("prlimit", "--fsize=100000", *node.ctl_command("get", block, target),
                    check=False)
    assert cut_short.code == 1 and "File too large" in cut_short.errors
    assert target.read_bytes() == b"precious"
    assert sorted(tmp_path.iterdir()) == [link, target]

    assert node.json("get", block, link)["read_bytes"] == MIB
    assert link.is_symlink() and target.read_bytes() == data
    assert stat.S_IMODE(target.stat().st_mode) == 0o640
    assert node.ctl("get", block, "/dev/stdout").output == data
    full = node.ctl("get", block, "/dev/full", check=False)
    assert full.code == 1 and "No space left" in full.errors


def test_a_get_that_is_cut_off_says_so(cluster: Cluster, tmp_path: Path) -> None:
    block = cluster[1].put(random_file(tmp_path / "in", 32 * MIB))
    with cluster[1].ctl_in_background("get", block) as get:
        assert get.stdout and get.stdout.read(1)
        cluster[1].kill()
        _, errors = get.communicate()
    assert get.returncode == 3 and b"the output is incomplete" in errors

    cluster[2].ctl("get", block, tmp_path / "out")
    assert same_contents(tmp_path / "in", tmp_path / "out")


def test_slow_pipes_do_not_count_against_the_timeout(cluster: Cluster) -> None:
    data = os.urandom(4 * MIB)
    with cluster[1].ctl_in_background("put", "-", "--timeout", 3) as put, \
            cluster[1].ctl_in_background("get", cluster[1].put(data), "--timeout", 3) as get:
        time.sleep(3.5)
        assert get.communicate() == (data, b"")
        block, _ = put.communicate(data)
    assert cluster[2].get(block.decode().strip()) == data


def test_an_interrupted_put_leaves_nothing(cluster: Cluster) -> None:
    for options in [(), ("--id", UNKNOWN_ID, "--gen", "1", "--nodes", "n1,n2,n3")]:
        with cluster[1].ctl_in_background("put", "-", *options) as put:
            assert put.stdin
            put.stdin.write(os.urandom(4 * MIB))
            put.send_signal(signal.SIGINT)
            output, _ = put.communicate()
        assert (put.returncode, output) == (130, b"")
        wait_for(lambda: cluster[2].ls() == [], "the write to be forgotten")


def test_bench_counts_durable_writes_and_removes_them(cluster: Cluster) -> None:
    for options in [("--size", "4K"), ("--size", "300K", "--data", "text", "--nodes", "n2,n3"),
                    ("--size", "64M", "--read", "--range", "4K", "--nodes", "n1")]:
        result = cluster[1].json("bench", "--depth", 4, "--count", 20, *options)
        assert (result["ops"], result["errors"]) == (20, 0)
        assert 0 < result["p50_us"] <= result["p99_us"] and result["mb_per_s"] > 0
        assert round(result["ops_per_s"] * result["seconds"]) == 20
        wait_for(lambda: cluster[1].ls() == [], "bench's blocks to go")

    kept = cluster[1].json("bench", "--time", "50ms", "--keep")
    assert len(cluster[2].ls()) == kept["ops"]

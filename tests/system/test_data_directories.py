"""Which data directories a daemon accepts, and what it makes of damage in them."""

import hashlib
import json
import os
import random
import shutil
import struct
import tarfile
from pathlib import Path

import pytest

from harness import BUILD, MIB, ROOT, Cluster, MakeCluster, Node, run, wait_for

STAMP_BYTES = 4096
FORMAT_OFFSET = 8


@pytest.fixture
def node(make_cluster: MakeCluster) -> Node:
    """Neither formatted nor running."""
    return make_cluster(1, start=False)[1]


def contents(directory: Path) -> dict[str, bytes]:
    return {file.name: file.read_bytes() for file in directory.iterdir()
            if file.is_file() and file.name != "reserve"}


def refusal(node: Node, *options: str) -> str:
    before = contents(node.disks[0])
    result = node.replicad(*options, check=False)
    assert result.code and contents(node.disks[0]) == before
    assert str(node.disks[0]) in result.errors
    return result.errors


def overwrite(file: Path, offset: int, data: bytes) -> None:
    with file.open("r+b") as opened:
        opened.seek(offset)
        opened.write(data)


def test_format_takes_only_an_empty_directory_and_only_once(node: Node) -> None:
    assert "--format" in refusal(node)
    (node.disks[0] / "lost+found").mkdir()
    (node.disks[0] / "photos.zip").write_text("precious")
    assert "photos.zip" in refusal(node, "--format")
    (node.disks[0] / "photos.zip").unlink()
    node.format()
    stamped = contents(node.disks[0])
    node.format()
    assert contents(node.disks[0]) == stamped


@pytest.mark.parametrize("options", [(), ("--format",)])
def test_a_foreign_directory_is_refused_untouched(node: Node, options: tuple[str, ...]) -> None:
    node.format()
    node.settings["cluster"] = {"name": "another"}
    assert "belongs to node n1 of cluster test" in refusal(node, *options)


@pytest.mark.parametrize("options", [(), ("--format",)])
def test_a_newer_format_is_refused_untouched(node: Node, options: tuple[str, ...]) -> None:
    node.format()
    for copy in range(2):
        overwrite(node.disks[0] / "stamp", copy * STAMP_BYTES + FORMAT_OFFSET, struct.pack("<I", 9))
    assert "format version 9" in refusal(node, *options)


def test_one_sound_copy_of_the_stamp_is_enough(node: Node) -> None:
    node.format()
    overwrite(node.disks[0] / "stamp", FORMAT_OFFSET, b"\x41")
    node.start()
    node.stop()
    overwrite(node.disks[0] / "stamp", STAMP_BYTES + 14, b"?")
    overwrite(node.disks[0] / "stamp", 0, b"?")
    assert "damaged" in refusal(node)


def test_a_directory_in_use_is_refused(node: Node) -> None:
    node.format()
    node.start()
    block = node.put(b"mine")
    node.settings["node"]["socket"] = node.directory / "second"
    result = node.replicad(check=False)
    assert result.code and "in use by another replicad" in result.errors
    assert node.get(block) == b"mine"


def test_a_copy_of_a_disk_is_refused_beside_it(node: Node) -> None:
    node.format()
    shutil.copytree(node.disks[0], node.add_disk(), dirs_exist_ok=True)
    assert "is a copy of" in refusal(node)


def test_blocked_io_uring_is_named_with_its_remedy(node: Node) -> None:
    node.format()
    result = run(BUILD / "tests/system/without_io_uring", BUILD / "replicad", "-c", node.config,
                 check=False)
    assert result.code and "io_uring_disabled" in result.errors and "seccomp" in result.errors


def test_it_runs_with_little_locked_memory(node: Node) -> None:
    node.format()
    unprivileged = ["setpriv", "--bounding-set=-ipc_lock"] if os.geteuid() == 0 else []
    node.start("prlimit", f"--memlock={MIB}", *unprivileged)
    data = random.Random(0).randbytes(10 * MIB)
    assert node.get(node.put(data)) == data


def test_a_flipped_bit_is_never_served_and_a_peer_mends_it(cluster: Cluster) -> None:
    data = random.Random(0).randbytes(MIB)
    block, later = cluster[1].put(data), cluster[1].put(b"later")
    cluster[2].stop()
    log = cluster[2].disks[0] / "log"
    offset = log.read_bytes().index(data[:32]) + 100
    overwrite(log, offset, bytes([data[100] ^ 1]))
    cluster.start()
    assert cluster[2].get(block) == data
    assert cluster[2].get(later, "--local") == b"later"
    wait_for(lambda: cluster[2].ctl("get", block, "--local", check=False).output == data, "a mend")


@pytest.mark.parametrize("sample", sorted((ROOT / "tests/system/stores").glob("*.tar.xz")),
                         ids=lambda sample: str(sample.name))
def test_the_sample_store_of_every_format_still_opens(node: Node, sample: Path) -> None:
    """A sample is never made anew: each new format adds its own."""
    with tarfile.open(sample) as archive:
        archive.extractall(node.disks[0])
    expected = json.loads((node.disks[0] / "expected.json").read_text())
    node.start()
    for block in expected["blocks"]:
        name = (block["id"], "--pool", block["pool"])
        assert hashlib.sha256(node.get(*name, "--unsealed")).hexdigest() == block["sha256"]
        found = node.json("stat", *name)
        assert {field: found[field] for field in block["stat"]} == block["stat"]
    for block in expected["deleted"]:
        assert node.ctl("get", block, check=False).code
    assert node.status()["store"]["blocks"] == len(expected["blocks"])
    assert node.get(node.put(b"new")) == b"new"

"""What users do with files, through Hadoop's own tools and client."""

import base64
import random
import re

import pytest

from harness import run, wait_for
from hdfs.deployment import BLOCK, Deployment, content
from hdfs.hadoop import HadoopError

SIZES = {"empty": 0, "small": 1000, "one_block": BLOCK, "blocks": 3 * BLOCK + 777}
each_size = pytest.mark.parametrize("size", SIZES.values(), ids=SIZES.keys())


def stored_blocks(hdfs: Deployment, pool: str) -> int:
    return sum(len(node.ls("--local", "--pool", pool)) for node in hdfs.cluster)


@each_size
def test_put_get_and_cat(hdfs: Deployment, size: int) -> None:
    data = hdfs.put("/file", content(size))
    target = hdfs.cluster.directory / f"got{size}"
    hdfs.client.hdfs("dfs", "-get", "/file", target)
    assert target.read_bytes() == data
    hdfs.expect_copies("/file", data)
    assert "is HEALTHY" in hdfs.fsck()


@each_size
def test_append(hdfs: Deployment, size: int) -> None:
    data = hdfs.put("/file", content(size))
    for more in (1, 0, 600, BLOCK):
        data += hdfs.put("/file", content(more), command="-appendToFile")
    hdfs.expect_copies("/file", data)


def test_truncate_and_write_on(hdfs: Deployment) -> None:
    data = hdfs.put("/file", content(3 * BLOCK + 777))
    for length in (3 * BLOCK + 776, 2 * BLOCK, BLOCK + 513, 5, 0, 0):
        hdfs.client.hdfs("dfs", "-truncate", length, "/file")
        hdfs.wait_until_closed("/file")
        hdfs.expect_copies("/file", data[:length])
        data = data[:length] + hdfs.put("/file", content(700, length), command="-appendToFile")
    hdfs.expect_copies("/file", data)


def test_truncate_leaves_a_snapshot_whole(hdfs: Deployment) -> None:
    hdfs.client.hdfs("dfs", "-mkdir", "/folder")
    data = hdfs.put("/folder/file", content(3 * BLOCK), f"-Ddfs.blocksize={4 * BLOCK}")
    hdfs.client.hdfs("dfsadmin", "-allowSnapshot", "/folder")
    hdfs.client.hdfs("dfs", "-createSnapshot", "/folder", "before")
    hdfs.client.hdfs("dfs", "-truncate", 2 * BLOCK + 9, "/folder/file")
    hdfs.wait_until_closed("/folder/file")
    hdfs.expect_copies("/folder/file", data[:2 * BLOCK + 9])
    assert hdfs.cat("/folder/.snapshot/before/file") == data
    hdfs.client.hdfs("dfs", "-deleteSnapshot", "/folder", "before")


def test_setrep_and_rm_add_and_free_copies(hdfs: Deployment) -> None:
    files = {f"/{name}": hdfs.put(f"/{name}", content(size)) for name, size in SIZES.items()}
    blocks = [block for path in files for block in hdfs.client("blocks", path)]
    pool = blocks[0]["pool"]
    for copies in (4, 1, 2):
        hdfs.client.hdfs("dfs", "-setrep", copies, "/")
        wait_for(lambda: stored_blocks(hdfs, pool) == copies * len(blocks), f"{copies} of each")
        for path, data in files.items():
            hdfs.expect_copies(path, data, copies)
    hdfs.client.hdfs("dfs", "-rm", *files)
    wait_for(lambda: stored_blocks(hdfs, pool) == 0, "the blocks to go")


def test_the_report_gives_each_nodes_space(hdfs: Deployment) -> None:
    hdfs.put("/file", content(2 * BLOCK), "-Ddfs.replication=4")

    def figures(name: str) -> list[int]:
        report = hdfs.client.hdfs("dfsadmin", "-report").text.partition("Live datanodes (4)")[2]
        return [int(figure) for figure in re.findall(rf"^{name}: (\d+)", report, re.MULTILINE)]

    wait_for(lambda: figures("DFS Used") == [2 * BLOCK] * 4, "the space in use")
    assert figures("Num of Blocks") == [2] * 4
    members = hdfs.cluster[1].status()["members"]
    assert figures("Configured Capacity") == [member["capacity_bytes"] for member in members]
    for capacity, free in zip(figures("Configured Capacity"), figures("DFS Remaining")):
        assert capacity / 2 < free <= capacity - 2 * BLOCK


@pytest.mark.parametrize("crc, chunk", [("CRC32C", 512), ("CRC32", 4096), ("NULL", 512)])
def test_ranged_reads(hdfs: Deployment, crc: str, chunk: int) -> None:
    data = hdfs.put("/file", content(2 * BLOCK + 100), f"-Ddfs.checksum.type={crc}",
                    f"-Ddfs.bytes-per-checksum={chunk}")
    generator = random.Random(1)
    for bits in range(21):
        offset = generator.randrange(len(data))
        length = min(generator.randint(1, 2 << bits), len(data) - offset)
        got = base64.b64decode(hdfs.client("pread", "/file", offset, length))
        assert got == data[offset:offset + length]


def test_a_reader_sees_all_that_was_flushed_to_an_open_file(hdfs: Deployment) -> None:
    hdfs.client("create", "/log", 3, BLOCK)
    data = b""
    for step, size in enumerate((0, 1, 510, 1, 700, 70000, BLOCK, 3)):
        data += hdfs.write("/log", content(size))
        hdfs.client("hsync" if step % 3 == 2 else "hflush", "/log")
        assert hdfs.cat("/log") == data
    hdfs.client("close", "/log")
    hdfs.expect_copies("/log", data)


def test_a_client_that_is_not_hadoops_reads_and_writes(hdfs: Deployment) -> None:
    def other_client(*words: str, stdin: bytes = b"") -> bytes:
        return run(*hdfs.cluster[2].prefix, "hdfs", *words, stdin=stdin,
                   env={"HADOOP_CONF_DIR": str(hdfs.hadoop.configuration)}).output

    for name, size in SIZES.items():
        data = hdfs.put(f"/{name}", content(size))
        assert other_client("cat", f"/{name}") == data
        other_client("put", "-", f"/{name}.copy", stdin=data)
        hdfs.expect_copies(f"/{name}.copy", data)
    digests = other_client("checksum", "/blocks", "/blocks.copy").split()[::2]
    assert len(digests) == 2
    assert digests[0].decode() in hdfs.client.hdfs("dfs", "-checksum", "/blocks").text


def test_a_read_needs_the_blocks_own_token(hdfs: Deployment) -> None:
    hdfs.put("/file", content(2 * BLOCK))
    assert hdfs.client("readWithTokenOf", "/file", 0, 0) == "SUCCESS"
    assert hdfs.client("readWithTokenOf", "/file", 0, 1) == "ERROR_ACCESS_TOKEN"


def test_what_is_not_supported_is_refused_by_name(hdfs: Deployment) -> None:
    hdfs.client.hdfs("dfs", "-mkdir", "/striped")
    hdfs.client.hdfs("ec", "-enablePolicy", "-policy", "XOR-2-1-1024k")
    hdfs.client.hdfs("ec", "-setPolicy", "-path", "/striped", "-policy", "XOR-2-1-1024k")
    with pytest.raises((AssertionError, HadoopError)):
        hdfs.put("/striped/file", content(100))
    assert "does not support erasure coding" in hdfs.hadoop.client_log.read_text()

    address = f"{hdfs.cluster[1].address}:9867"
    assert "replicad-hdfs" in hdfs.client.hdfs("dfsadmin", "-getDatanodeInfo", address).text
    refusal = hdfs.client.hdfs("dfsadmin", "-shutdownDatanode", address, check=False)
    assert refusal.code and "does not support shutdownDatanode" in refusal.errors

"""Three gateways and a stock DataNode in service together, with the client beside the latter."""

from contextlib import closing
from typing import Iterator

import pytest

from harness import Cluster, Lab, wait_for
from hdfs.deployment import BLOCK, IMPATIENT, Deployment, content

STOCK = 4


@pytest.fixture(scope="module")
def shared_deployment() -> Iterator[Deployment]:
    with closing(Lab(STOCK)) as lab:
        with Cluster(3, lab=lab, tmpfs=True, disk_size="256M") as cluster:
            hdfs = Deployment(cluster, IMPATIENT).start(client_host=STOCK)
            hdfs.hadoop.start_datanode(STOCK)
            hdfs.wait_until_whole()
            yield hdfs


def copy_block(hdfs: Deployment, how: str, path: str, source: int, target: int) -> str:
    return str(hdfs.client("copyBlock", how, path, *map(hdfs.cluster.lab.address,
                                                        (source, target))))


def test_a_stock_datanode_copies_blocks_to_gateways_and_appends_through_them(
        hdfs: Deployment) -> None:
    data = hdfs.put("/file", content(2 * BLOCK + 777), "-Ddfs.replication=1")
    assert hdfs.holders("/file") == [{STOCK}] * 3
    hdfs.client.hdfs("dfs", "-setrep", 3, "/file")
    hdfs.expect_copies("/file", data, 2, avoiding=[STOCK])
    data += hdfs.put("/file", content(1000), command="-appendToFile")
    last = hdfs.client("blocks", "/file")[-1]
    assert [hdfs.stored_on(host, last) for host in (1, 2, 3)].count(data[2 * BLOCK:]) >= 2
    assert hdfs.cat("/file") == data


def test_copies_that_came_one_by_one_mend_each_other(hdfs: Deployment) -> None:
    data = hdfs.put("/file", content(BLOCK, "one by one"), "-Ddfs.replication=1")
    block, = hdfs.client("blocks", "/file")
    hdfs.client.hdfs("dfsadmin", "-safemode", "enter")  # or the surplus would be removed
    try:
        for host in (1, 2):
            assert copy_block(hdfs, "transfer", "/file", STOCK, host) == "SUCCESS"
            assert hdfs.stored_on(host, block) == data
        wait_for(lambda: hdfs.holders("/file") == [{1, 2, STOCK}], "the copies to be reported")
        hdfs.corrupt(2, data)
        assert hdfs.stored_on(2, block) is None
        wait_for(lambda: hdfs.stored_on(2, block) == data, "the copy to be mended")
    finally:
        hdfs.client.hdfs("dfsadmin", "-safemode", "leave")


def test_a_writer_beside_a_gateway_passes_the_stock_datanode_by(hdfs: Deployment) -> None:
    writer = hdfs.hadoop.client(1)
    writer("create", "/file", 4, BLOCK)
    data = hdfs.write("/file", content(BLOCK + 5), writer)
    writer("close", "/file")
    writer.kill()
    hdfs.expect_copies("/file", data, avoiding=[STOCK])


def test_a_balancers_move_goes_to_a_stock_datanode_but_not_from_it(hdfs: Deployment) -> None:
    data = hdfs.put("/file", content(BLOCK - 3), "-Ddfs.replication=1")
    assert copy_block(hdfs, "replace", "/file", STOCK, 1) == "ERROR"
    hdfs.gateways[1].wait_for_log("10.77.0.4 is not a gateway")

    hdfs.client("createAwayFromClient", "/away")
    hdfs.write("/away", data)
    hdfs.client("close", "/away")
    (holder,), = hdfs.holders("/away")
    assert holder != STOCK
    assert copy_block(hdfs, "replace", "/away", holder, STOCK) == "SUCCESS"
    wait_for(lambda: hdfs.holders("/away") == [{STOCK}], "the block to move")
    assert hdfs.cat("/away") == data


def test_a_pipeline_from_a_stock_datanode_outlives_a_gateway(hdfs: Deployment) -> None:
    hdfs.client("create", "/file", 3, 4 * BLOCK)
    data = hdfs.write("/file", content(BLOCK + 77))
    hdfs.client("hflush", "/file")
    head, victim, _ = hdfs.pipeline("/file")
    assert head == STOCK and hdfs.cat("/file") == data
    hdfs.kill(victim)
    data += hdfs.write("/file", content(BLOCK + 1))
    hdfs.client("hsync", "/file")
    assert set(hdfs.pipeline("/file")) == {1, 2, 3, STOCK} - {victim}
    hdfs.client("close", "/file")
    hdfs.expect_copies("/file", data, 2, avoiding=[STOCK, victim])


def test_a_stock_datanode_is_not_blamed_for_the_gateway_behind_it(hdfs: Deployment) -> None:
    hdfs.client("create", "/file", 4, BLOCK)
    for node in hdfs.cluster:
        node.kill()  # the gateways stay, and refuse
    data = hdfs.write("/file", content(5000))
    hdfs.client("hflush", "/file")
    assert hdfs.pipeline("/file") == [STOCK]
    hdfs.client("close", "/file")
    assert hdfs.cat("/file") == data

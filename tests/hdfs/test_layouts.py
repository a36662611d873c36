"""Deployments of other shapes: an HA pair, and one that starts on a stock DataNode."""

import shutil
from typing import Callable, Iterator

import pytest

from harness import Cluster, wait_for
from hdfs.deployment import BLOCK, IMPATIENT, Deployment, content
from hdfs.hadoop import NAMENODE_PORT, HadoopError, Properties

Deploy = Callable[[Properties], Deployment]


@pytest.fixture
def deploy() -> Iterator[Deploy]:
    made: list[Deployment] = []
    with Cluster(3, lab=True, tmpfs=True, disk_size="256M") as cluster:
        def make(properties: Properties) -> Deployment:
            made.append(Deployment(cluster, {**IMPATIENT, **properties}))
            return made[0]

        yield make
        made[0].print_logs()


def test_both_namenodes_of_a_pair_are_served(deploy: Deploy) -> None:
    addresses = {host: f"10.77.0.{host}:{NAMENODE_PORT}" for host in (1, 2)}
    hdfs = deploy({
        "fs.defaultFS": "hdfs://pair",
        "dfs.nameservices": "pair",
        "dfs.ha.namenodes.pair": "nn1,nn2",
        **{f"dfs.namenode.rpc-address.pair.nn{host}": at for host, at in addresses.items()},
        "dfs.namenode.shared.edits.dir": "file://${java.io.tmpdir}/edits",
        "dfs.client.failover.proxy.provider.pair":
            "org.apache.hadoop.hdfs.server.namenode.ha.ConfiguredFailoverProxyProvider",
        "dfs.client.failover.sleep.base.millis": 50,
        "dfs.client.failover.connection.retries": 0,
        "dfs.block.access.token.protobuf.enable": "true",
    })
    hdfs.settings["namenode"] = list(addresses.values())
    hdfs.hadoop.format()
    shutil.copytree(hdfs.hadoop.home(1), hdfs.hadoop.home(2))
    hdfs.client = hdfs.hadoop.client(3)
    for host in addresses:
        hdfs.hadoop.start_namenode(host)
    for node in hdfs.cluster:
        hdfs.start_gateway(node)
    for gateway in hdfs.gateways.values():
        for address in addresses.values():
            gateway.wait_for_log(f"registered with NameNode {address}", 180)

    def activate(name: str) -> bool:
        try:
            return not hdfs.client.hdfs("haadmin", "-transitionToActive", "--forceactive", name,
                                        check=False).code
        except HadoopError:
            return False

    wait_for(lambda: activate("nn1"), "the first NameNode to take over")
    hdfs.wait_until_whole()
    closed = hdfs.put("/closed", content(2 * BLOCK + 3))
    hdfs.client("create", "/open", 3, BLOCK)
    data = hdfs.write("/open", content(999))
    hdfs.client("hflush", "/open")

    hdfs.hadoop.namenodes[1].kill()
    wait_for(lambda: activate("nn2"), "the second NameNode to take over")
    data += hdfs.write("/open", content(BLOCK))
    hdfs.client("close", "/open")
    hdfs.expect_copies("/open", data)
    hdfs.client.hdfs("dfs", "-truncate", BLOCK + 7, "/closed")
    hdfs.wait_until_closed("/closed")
    hdfs.expect_copies("/closed", closed[:BLOCK + 7])


def test_a_stock_datanodes_files_move_over_and_keep_their_checksums(deploy: Deploy) -> None:
    hdfs = deploy({f"dfs.datanode.{name}": f"0.0.0.0:{port}"
                   for name, port in (("address", 19866), ("ipc.address", 19867))})
    hdfs.client = hdfs.hadoop.start_stock(1)
    files = {f"{size}-{crc}-{chunk}": (content(size), f"-Ddfs.checksum.type={crc}",
                                       f"-Ddfs.bytes-per-checksum={chunk}")
             for size in (0, 1000, 2 * BLOCK + 777)
             for crc, chunk in (("CRC32C", 512), ("CRC32", 2048))}

    def put_all(folder: str) -> None:
        hdfs.client.hdfs("dfs", "-mkdir", folder)
        for name, arguments in files.items():
            hdfs.put(f"{folder}/{name}", *arguments)

    def checksums(folder: str) -> list[str]:
        listings = [hdfs.client.hdfs("dfs", f"-Ddfs.checksum.combine.mode={mode}", "-checksum",
                                     f"{folder}/*").text for mode in ("MD5MD5CRC", "COMPOSITE_CRC")]
        partial = [hdfs.client("checksum", f"{folder}/{name}", len(data) * 2 // 3)
                   for name, (data, *_) in files.items()]
        return "".join(listings).replace(folder, "").splitlines() + partial

    put_all("/old")
    from_stock = checksums("/old")
    assert len(from_stock) == 3 * len(files)

    stock = f"{hdfs.cluster[1].address}:19866"
    hdfs.exclude(stock)
    for node in hdfs.cluster:
        hdfs.start_gateway(node)
    wait_for(lambda: "Status : Decommissioned" in hdfs.client.hdfs("dfsadmin", "-report").text,
             "the blocks to move")
    hdfs.hadoop.datanodes[1].kill()
    put_all("/new")
    for folder in ("/old", "/new"):
        assert checksums(folder) == from_stock
        for name, (data, *_) in files.items():
            hdfs.expect_copies(f"{folder}/{name}", data)

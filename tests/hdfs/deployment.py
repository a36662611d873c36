"""HDFS on replicad: a gateway beside each daemon of a lab cluster, under a stock NameNode."""

import base64
import random
from pathlib import Path
from typing import Any, Iterable, Optional

from harness import BUILD, MIB, Cluster, Daemon, Node, wait_for
from harness.node import ini_text

from .hadoop import NAMENODE_PORT, Client, Hadoop, HadoopError, Properties

BLOCK = MIB

# Hadoop's pauses are made for thousands of nodes.
IMPATIENT: Properties = {
    "dfs.blocksize": BLOCK,
    "dfs.block.access.token.enable": "true",
    "dfs.heartbeat.interval": 1,
    "dfs.namenode.heartbeat.recheck-interval": 500,
    "dfs.namenode.stale.datanode.interval": 3000,
    "dfs.namenode.redundancy.interval.seconds": 1,
    "dfs.namenode.decommission.interval": 1,
    "dfs.namenode.reconstruction.pending.timeout-sec": 5,
    "dfs.namenode.replication.max-streams": 32,
    "dfs.namenode.replication.max-streams-hard-limit": 32,
    "dfs.namenode.replication.work.multiplier.per.iteration": 32,
    "dfs.namenode.invalidate.work.pct.per.iteration": 1,
    "dfs.namenode.safemode.extension": 0,
    "dfs.namenode.fs-limits.min-block-size": 0,
    "dfs.namenode.edits.noeditlogchannelflush": "true",
    "dfs.client.block.write.locateFollowingBlock.initial.delay.ms": 10,
    "dfs.client.block.write.locateFollowingBlock.retries": 13,
    "dfs.client.write.exclude.nodes.cache.expiry.interval.millis": 1000,
    "dfs.client.retry.window.base": 100,
    "dfs.balancer.getBlocks.min-block-size": 1,
    "ipc.client.connect.retry.interval": 200,
}


def content(size: int, seed: object = 0) -> bytes:
    return random.Random(f"{size} {seed}").randbytes(size)


def host_of(address: str) -> int:
    return int(address.rpartition(".")[2])


class Deployment:
    """Nothing of Hadoop's runs until start(), or until the caller starts it piece by piece."""

    def __init__(self, cluster: Cluster, properties: Optional[Properties] = None,
                 **hadoop_options: Any) -> None:
        self.cluster = cluster
        self.excluded = cluster.directory / "excluded"
        self.excluded.touch()
        self.hadoop = Hadoop(cluster.lab, cluster.directory / "hadoop",
                             {"dfs.hosts.exclude": self.excluded, **(properties or {})},
                             **hadoop_options)
        cluster.on_close(self.hadoop.__exit__)
        self.gateways: dict[int, Daemon] = {}
        self.settings: dict[str, Any] = {"namenode": f"{cluster.lab.address(1)}:{NAMENODE_PORT}",
                                         "heartbeat": "200ms"}
        self.client: Client

    def start_gateway(self, node: Node) -> None:
        path = node.directory / "replicad-hdfs.conf"
        path.write_text(ini_text(
            {"hdfs": {"listen": node.address, "socket": node.socket, **self.settings}}))
        if node.host not in self.gateways:
            self.gateways[node.host] = self.cluster.add_daemon(f"gateway{node.host}")
        self.gateways[node.host].launch(*node.prefix, BUILD / "replicad-hdfs", "-c", path)

    def start(self, client_host: int = 1) -> "Deployment":
        self.hadoop.start_namenode()
        self.client = self.hadoop.client(client_host)
        for node in self.cluster:
            self.start_gateway(node)
        self.wait_until_whole()
        return self

    def wait_until_whole(self) -> None:
        self.hadoop.wait_for_datanodes(self.client, len(self.gateways) + len(self.hadoop.datanodes))

    def kill(self, host: int) -> None:
        self.cluster[host].kill()
        self.gateways[host].kill()

    def wait_until_missed(self, host: int) -> None:
        """Until the NameNode has heard from every other node since, and so would ask them first."""
        def is_missed() -> bool:
            heard = {host_of(at): node["heard_ms"] for at, node in self.client("nodes").items()}
            last_heard_ms = heard.pop(host, 0)
            return all(heard_ms > last_heard_ms + 500 for heard_ms in heard.values())

        wait_for(is_missed, f"the NameNode to miss node {host}")

    def revive(self) -> None:
        self.cluster.start()
        for host, gateway in self.gateways.items():
            if not gateway.running:
                registrations = gateway.log().count("registered with")
                self.start_gateway(self.cluster[host])
                wait_for(lambda: gateway.log().count("registered with") > registrations,
                         f"{gateway.name} to register")
        self.wait_until_whole()

    def exclude(self, *entries: str) -> None:
        self.excluded.write_text("\n".join(entries))
        self.client.hdfs("dfsadmin", "-refreshNodes")

    def put(self, path: str, data: bytes, *options: str, command: str = "-put") -> bytes:
        source = self.cluster.directory / "source"
        source.write_bytes(data)
        self.client.hdfs("dfs", *options, command, source, path)
        return data

    def cat(self, path: str) -> bytes:
        return self.client.hdfs("dfs", "-cat", path).output

    def write(self, path: str, data: bytes, client: Optional[Client] = None) -> bytes:
        """To a file that the client has open."""
        (client or self.client)("write", path, base64.b64encode(data).decode())
        return data

    def pipeline(self, path: str) -> list[int]:
        return [host_of(address) for address in self.client("pipeline", path)]

    def corrupt(self, host: int, data: bytes) -> None:
        """Flips a bit of `data` wherever the node's disk has it."""
        needle = data[5000:5032]
        flipped = 0
        for path in filter(Path.is_file, self.cluster[host].disks[0].rglob("*")):
            with path.open("r+b") as file:
                if (at := file.read().find(needle)) >= 0:
                    file.seek(at)
                    flipped += file.write(bytes([needle[0] ^ 1]))
        assert flipped

    def holders(self, path: str) -> list[set[int]]:
        """The hosts of each block, as the NameNode sees them."""
        return [set(map(host_of, block["nodes"])) for block in self.client("blocks", path)]

    def stored_on(self, host: int, block: dict[str, Any]) -> Optional[bytes]:
        """That node's own copy, read past HDFS."""
        result = self.cluster[host].ctl(
            "get", f"{b'HDFS'.hex()}{block['id']:024x}", "--pool", block["pool"], "--gen",
            block["stamp"], "--local", check=False)
        return None if result.code else result.output

    def expect_copies(self, path: str, data: bytes, copies: int = 3,
                      avoiding: Iterable[int] = ()) -> None:
        """Waits for that many copies of each block, then checks every byte of every copy."""
        avoided = set(avoiding)

        def are_in_place() -> bool:
            offset = 0
            for block in self.client("blocks", path):
                hosts = set(map(host_of, block["nodes"])) - avoided
                stored = [self.stored_on(host, block) for host in hosts]
                if len(hosts) != copies or None in stored:
                    return False
                assert all(copy == data[offset:offset + block["length"]] for copy in stored)
                offset += block["length"]
            assert offset == len(data)
            return True

        wait_for(are_in_place, f"{copies} copies of {path}")
        assert self.cat(path) == data

    def wait_until_closed(self, path: str) -> None:
        wait_for(lambda: bool(self.client("isFileClosed", path)), f"{path} to be closed")

    def wait_until_writable(self) -> None:
        def writable() -> bool:
            try:
                return "OFF" in self.client.hdfs("dfsadmin", "-safemode", "get", check=False).text
            except HadoopError:
                return False

        wait_for(writable, "the NameNode to leave safe mode")

    def fsck(self, path: str = "/") -> str:
        return self.client.hdfs("fsck", path, check=False).text

    def print_logs(self) -> None:
        print(self.cluster.log_tails(), self.hadoop.log_tails(), sep="\n")

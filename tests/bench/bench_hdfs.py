"""Hadoop's client on a storage host: stock DataNodes, then gateways. Needs root, `make hadoop`."""

import itertools
import statistics
import sys
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Iterator, Sequence

from harness import MIB, Cluster, Daemon, run
from hdfs.deployment import Deployment
from hdfs.hadoop import FULL_SPEED, Client

NODES = 3
BULK_MIB = 384
STREAMS = 32
RUNS = 3
HSYNC_S = 2
WARM_UP_S = 8

names = (f"/{number}" for number in itertools.count())


@dataclass
class Figures:
    mb_per_s: float
    sent_per_byte: float
    cpu_s_per_gb: float
    memory_mib: float
    hsyncs_per_s: float


# Each figure, and the range for the gateways' as a share of the stock DataNodes'.
TARGETS = [
    ("sent_per_byte", "bytes on the network per byte", 0, 0.55),
    ("cpu_s_per_gb", "storage nodes' CPU, s/GB", 0, 0.5),
    ("memory_mib", "peak memory of a node, MiB", 0, 0.25),
    ("mb_per_s", "bulk write, MB/s", 1, float("inf")),
    ("hsyncs_per_s", f"4 KiB hsyncs on {STREAMS} streams, per s", 2, float("inf")),
]


@contextmanager
def syncing_behind(directory: Path) -> Iterator[None]:
    """Stands in for dfs.datanode.sync.behind.writes, which needs Hadoop's native library."""
    over = threading.Event()

    def keep_syncing() -> None:
        while not over.wait(0.1):
            run("sync", "-f", directory)

    thread = threading.Thread(target=keep_syncing)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()


def bulk(cluster: Cluster, client: Client, servers: Sequence[Daemon]) -> list[float]:
    """The medians of MB/s, of bytes sent per byte and of CPU s/GB."""
    def counters() -> tuple[int, float]:
        return cluster.lab.sent_bytes(), sum(server.cpu_s() for server in servers)

    runs = []
    for _ in range(RUNS):
        before, seconds, after = counters(), client("bulk", next(names), BULK_MIB), counters()
        size = BULK_MIB * MIB
        runs.append((size / seconds / 1e6, (after[0] - before[0]) / size,
                     (after[1] - before[1]) / size * 1e9))
    return [statistics.median(column) for column in zip(*runs)]


def measure(stock: bool) -> Figures:
    with Cluster(NODES, lab=True, start=not stock) as cluster:
        hdfs = Deployment(cluster, java_options=FULL_SPEED)
        hdfs.settings["heartbeat"] = "3s"
        client = hdfs.hadoop.start_stock(NODES) if stock else hdfs.start().client
        servers: list[Daemon] = ([*hdfs.hadoop.datanodes.values()] if stock
                                 else [*cluster, *hdfs.gateways.values()])

        def hsyncs(seconds: float) -> float:
            return float(client("small", "append", next(names), 4096, STREAMS,
                                seconds)["ops_per_s"])

        hsyncs(WARM_UP_S)
        hsyncs_per_s = statistics.median(hsyncs(HSYNC_S) for _ in range(RUNS))
        client("bulk", next(names), BULK_MIB)
        rate, sent, cpu = bulk(cluster, client, servers)
        if stock:
            with syncing_behind(cluster.directory):
                tuned_rate, _, tuned_cpu = bulk(cluster, client, servers)
            rate, cpu = max(rate, tuned_rate), min(cpu, tuned_cpu)
        memory_mib = sum(server.memory_bytes("VmHWM") for server in servers) / NODES / MIB
        return Figures(rate, sent, cpu, memory_mib, hsyncs_per_s)


def main() -> None:
    stock, gateways = measure(stock=True), measure(stock=False)
    missed = []
    print(f"{'':36} {'stock':>9} {'replicad':>9} {'ratio':>6}")
    for field, label, least, most in TARGETS:
        theirs, ours = getattr(stock, field), getattr(gateways, field)
        print(f"{label:36} {theirs:9.2f} {ours:9.2f} {ours / theirs:6.2f}")
        if not least <= ours / theirs <= most:
            missed.append(label)
    if missed:
        sys.exit(f"short of the target for: {'; '.join(missed)}")


if __name__ == "__main__":
    main()

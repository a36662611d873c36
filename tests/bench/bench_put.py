"""replicactl put and get of one large file, timed around the whole command. Needs root."""

import os
import resource
import statistics
import sys
import time
from typing import Callable

from harness import MIB, Cluster, random_file, same_contents

FILE_BYTES = 512 * MIB
RUNS = 3
PUT_MB_PER_S_MIN = 112
BYTES_SENT_PER_BYTE_MAX = 1.08


def children_cpu_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(name: str, cluster: Cluster, command: Callable[[], object]) -> tuple[float, float]:
    """Prints the medians, and returns those of MB/s and of bytes sent per byte."""
    runs = []
    for _ in range(RUNS):
        sent_bytes, cpu_s, began_s = cluster.lab.sent_bytes(), children_cpu_s(), time.monotonic()
        command()
        seconds, cpu_s = time.monotonic() - began_s, children_cpu_s() - cpu_s
        runs.append((FILE_BYTES / seconds / 1e6, cpu_s / FILE_BYTES * 1e9,
                     (cluster.lab.sent_bytes() - sent_bytes) / FILE_BYTES))
    rate, cpu, sent = (float(statistics.median(column)) for column in zip(*runs))
    print(f"{name:28} {rate:7.1f} MB/s  {sent:.3f} bytes sent per byte  "
          f"replicactl {cpu:.2f} CPU s/GB", flush=True)
    return rate, sent


def meets_targets(hosts: int, holders: str) -> bool:
    with Cluster(hosts, lab=True) as cluster:
        file = random_file(cluster.directory / "file", FILE_BYTES)
        with file.open() as written:
            os.fsync(written)
        blocks: list[str] = []
        rate, sent = measure(f"put on n1 to {holders}", cluster,
                             lambda: blocks.append(cluster[1].put(file, "--nodes", holders)))
        measure("get on n1", cluster, lambda: cluster[1].ctl("get", blocks[0], os.devnull))
        cluster[hosts].ctl("get", blocks[0], cluster.directory / "copy", "--local")
        assert same_contents(file, cluster.directory / "copy")
    return rate >= PUT_MB_PER_S_MIN and sent <= BYTES_SENT_PER_BYTE_MAX


if __name__ == "__main__":
    if not all([meets_targets(3, "n1,n2,n3"), meets_targets(4, "n2,n3,n4")]):
        sys.exit(f"short of {PUT_MB_PER_S_MIN} MB/s, or over {BYTES_SENT_PER_BYTE_MAX} bytes sent")

"""One node's store: against fio, with many blocks, and under deletion. Needs root.

Name parts to run only those. "ten_million" runs only when it is named.
"""

import os
import statistics
import sys
import time
from pathlib import Path
from typing import Any, Callable

from bench.results import Figures, record
from harness import BUILD, KIB, MIB, Cluster, Node, run
from harness.disks import MountedDisk

SLOW_BYTES_PER_S, SLOW_OPERATIONS_PER_S = 22_000_000, 100
BLKIO = Path("/sys/fs/cgroup/blkio")

# The least and the most that a figure may be.
TARGETS = {
    "slow_disk.share_of_fio": (0.9, 9), "syncs.writes_per_sync": (8, 32),
    "bulk.write_share_of_fio": (0.9, 9), "bulk.read_share_of_fio": (0.9, 9),
    "million.ready_s": (0, 2), "million.bytes_per_block": (0, 100),
    "million.rate_share_of_empty": (0.9, 9),
    "churn.written_per_byte_1m": (0, 2.5), "churn.written_per_byte_4k": (0, 3.5),
}


def counter(node: Node, name: str) -> int:
    return int(node.status()["counters"]["store"][name])


def churn(node: Node, size: int, depth: int, count: int, kept: int) -> float:
    return float(run(BUILD / "tests/bench/churn", node.socket, size, depth, count, kept,
                     timeout_s=3600).text)


def fio(directory: Path, mode: str, *options: str, wrapper: tuple[str, ...] = ()) -> Any:
    report = run(*wrapper, "fio", "--name=fio", f"--directory={directory}", f"--rw={mode}",
                 "--direct=1", "--output-format=json", *options).json
    return report["jobs"][0][mode]


def throttle(cluster: Cluster, device: str) -> tuple[str, ...]:
    """Returns a command that runs its arguments under the limits."""
    number = f"{os.major(os.stat(device).st_rdev)}:{os.minor(os.stat(device).st_rdev)}"
    group = (BLKIO if BLKIO.exists() else BLKIO.parent) / cluster.directory.name
    group.mkdir()
    cluster.on_close(group.rmdir)
    if BLKIO.exists():
        (group / "blkio.throttle.write_bps_device").write_text(f"{number} {SLOW_BYTES_PER_S}")
        (group / "blkio.throttle.write_iops_device").write_text(f"{number} {SLOW_OPERATIONS_PER_S}")
    else:
        limits = f"wbps={SLOW_BYTES_PER_S} wiops={SLOW_OPERATIONS_PER_S}"
        (group / "io.max").write_text(f"{number} {limits}")
    return ("sh", "-c", f'echo $$ >{group}/cgroup.procs && exec "$@"', "-")


def slow_disk() -> Figures:
    with Cluster(1, start=False, tmpfs=True) as cluster:
        node, size = cluster[1], 64 * MIB
        throttled = throttle(cluster, MountedDisk(cluster, node.disks[0], size="8G").device)
        node.format()
        alone = fio(node.disks[0], "write", "--bs=1M", "--size=128M", "--end_fsync=1",
                    wrapper=throttled)["bw_bytes"]
        node.start(*throttled)
        rate = churn(node, size, 3, 3, 3) * size
        early_bytes = node.memory_bytes("VmHWM")
        rate = (rate + churn(node, size, 3, 3, 3) * size) / 2
        return {"fio_mb_per_s": alone / 1e6, "mb_per_s": rate / 1e6, "share_of_fio": rate / alone,
                "peak_mib_halfway": early_bytes / MIB, "peak_mib": node.memory_bytes("VmHWM") / MIB}


def syncs() -> Figures:
    with Cluster(1) as cluster:
        node = cluster[1]
        alone = fio(cluster.directory, "write", "--bs=4K", "--size=8M", "--overwrite=1",
                    "--sync=dsync")
        lone = node.json("bench", "--size", "4K", "--depth", 1, "--time", 2)
        before = counter(node, "syncs")
        rate = churn(node, 4 * KIB, 32, 50_000, 50_000)
        return {"fio_p50_us": alone["clat_ns"]["percentile"]["50.000000"] / 1000,
                "lone_p50_us": lone["p50_us"], "lone_p99_us": lone["p99_us"], "writes_per_s": rate,
                "writes_per_sync": 50_000 / (counter(node, "syncs") - before)}


def bulk() -> Figures:
    size, options = 1024 * MIB, ("--bs=1M", "--size=1G", "--ioengine=io_uring", "--iodepth=4")
    with Cluster(1) as cluster:
        node = cluster[1]
        fio_write = fio(cluster.directory, "write", *options, "--end_fsync=1")["bw_bytes"]
        fio_read = fio(cluster.directory, "read", *options)["bw_bytes"]
        cpu_s = node.cpu_s()
        write = churn(node, size, 1, 1, 1) * size
        cpu_s, block, began_s = node.cpu_s() - cpu_s, node.ls()[0], time.monotonic()
        node.ctl("get", block, os.devnull)
        read = size / (time.monotonic() - began_s)
        return {"write_mb_per_s": write / 1e6, "write_share_of_fio": write / fio_write,
                "write_cpu_s_per_gb": cpu_s / size * 1e9, "read_mb_per_s": read / 1e6,
                "read_share_of_fio": read / fio_read}


def small_writes_per_s(node: Node) -> float:
    return churn(node, 4 * KIB, 32, 5000, 5000)


def rate_share(node: Node, empty: Node, first: Node) -> float:
    """The two share a disk, so they take turns at going first."""
    first_per_s = small_writes_per_s(first)
    if first is node:
        return first_per_s / small_writes_per_s(empty)
    return small_writes_per_s(node) / first_per_s


def many_blocks(count: int, size: int) -> Figures:
    with Cluster(1) as cluster, Cluster(1) as other:
        node, empty = cluster[1], other[1]
        fresh_bytes = empty.memory_bytes("RssAnon")
        churn(node, size, 256, count, count)
        shares = [rate_share(node, empty, first) for first in [node, empty] * 12]
        running_bytes = node.memory_bytes("RssAnon") - fresh_bytes
        count = node.status()["store"]["blocks"]
        node.kill()
        with (node.disks[0] / "log").open() as log:
            os.posix_fadvise(log.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        began_s = time.monotonic()
        node.start()
        assert node.status()["store"]["blocks"] == count
        ready_s = time.monotonic() - began_s
        started_bytes = node.memory_bytes("RssAnon") - fresh_bytes
        return {"ready_s": ready_s, "bytes_per_block": max(running_bytes, started_bytes) / count,
                "rate_share_of_empty": statistics.median(shares)}


def written_per_byte(disk_bytes: int, size: int) -> float:
    with Cluster(1, tmpfs=True, disk_size=str(disk_bytes)) as cluster:
        node = cluster[1]
        count = 10 * disk_bytes // size
        churn(node, size, 32 if size < MIB else 4, count, disk_bytes * 7 // 10 // size)
        log_bytes = (node.disks[0] / "log").stat().st_size
        assert log_bytes <= disk_bytes, f"the log grew to {log_bytes} bytes"
        return counter(node, "disk_written_bytes") / (count * size)


PARTS: dict[str, Callable[[], Figures]] = {
    "slow_disk": slow_disk,
    "syncs": syncs,
    "bulk": bulk,
    "churn": lambda: {"written_per_byte_1m": written_per_byte(1024 * MIB, MIB),
                      "written_per_byte_4k": written_per_byte(128 * MIB, 4 * KIB)},
    "million": lambda: many_blocks(1_000_000, 4 * KIB),
    "ten_million": lambda: many_blocks(10_000_000, 100),
}

if __name__ == "__main__":
    missed = []
    for part in sys.argv[1:] or list(PARTS)[:-1]:
        figures = PARTS[part]()
        record("store", part, figures)
        for name, figure in figures.items():
            least, most = TARGETS.get(f"{part}.{name}", (figure, figure))
            missed += [] if least <= figure <= most else [f"{part}.{name}"]
    if missed:
        sys.exit(f"off target: {', '.join(missed)}")

"""Deep queues, many clients, twelve nodes, and work on a million blocks. Needs root."""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from bench import page
from bench.results import record
from bench.system import PROGRAMS
from harness import KIB, Cluster, Node, Result, run
from harness.process import Argument

LONG_S = 1800


def bench(node: Node, size: str, depth: int, *options: Argument) -> Any:
    return node.ctl("bench", "--keep", "--json", "--size", size, "--depth", depth, *options,
                    timeout_s=LONG_S).json


def queues(options: argparse.Namespace) -> None:
    with Cluster(3, lab=True) as cluster:
        for depth in (32, 4000):
            small = bench(cluster[1], "4K", depth, "--time", options.seconds)
            record("scale", f"{depth:,} in flight", {"new 4 KiB per s": small["ops_per_s"]})
        large = bench(cluster[1], "1M", 256, "--time", options.seconds)
        record("scale", "256 in flight", {"new 1 MiB, MB/s": large["mb_per_s"]})
        crowd = run(PROGRAMS / "load-replica", cluster[1].socket, "create", "crowd", 4 * KIB, 100,
                    options.seconds * 1000).json
        record("scale", "100 clients", {"new 4 KiB per s": crowd["ops_per_s"],
                                        "p99, ms": crowd["p99_us"] / 1000})
        with ThreadPoolExecutor() as pool:
            bulk = pool.submit(bench, cluster[1], "64M", 2, "--time", options.seconds + 1)
            time.sleep(0.5)
            small = bench(cluster[1], "4K", 1, "--time", options.seconds)
            record("scale", "Beside a bulk write", {
                "4 KiB p50, ms": small["p50_us"] / 1000, "4 KiB p99, ms": small["p99_us"] / 1000,
                "the bulk write, MB/s": bulk.result()["mb_per_s"]})


def twelve_nodes(options: argparse.Namespace) -> None:
    with Cluster(12, lab=True) as cluster, ThreadPoolExecutor(12) as pool:
        def together(size: str, depth: int, figure: str) -> float:
            return sum(pool.map(
                lambda node: bench(node, size, depth, "--time", options.seconds)[figure], cluster))

        record("scale", "12 nodes", {
            "one writer, MB/s": bench(cluster[1], "16M", 2, "--time", options.seconds)["mb_per_s"],
            "all writing, MB/s together": together("4M", 2, "mb_per_s"),
            "all writing, new 4 KiB per s": together("4K", 32, "ops_per_s")})


def many_blocks(options: argparse.Namespace) -> None:
    with Cluster(4, lab=True) as cluster:
        def timed(label: str, *command: Argument, stdin: bytes = b"") -> Result:
            began_s = time.monotonic()
            result = cluster[1].ctl(*command, stdin=stdin, timeout_s=LONG_S)
            record("scale", f"{options.blocks:,} blocks of 256 B",
                   {f"{label}, s": time.monotonic() - began_s})
            return result

        timed("write", "bench", "--keep", "--size", 256, "--depth", 256, "--count", options.blocks)
        listing = timed("ls", "ls").output
        assert listing.count(b"\n") == options.blocks
        timed("fsck", "fsck")
        timed("scrub", "scrub")
        if not options.no_drain:
            timed("drain one of four", "drain", "n2")
        timed("rm", "rm", "-", stdin=listing)


CASES = {"queues": queues, "nodes": twelve_nodes, "blocks": many_blocks}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--seconds", type=int, default=3)
    parser.add_argument("--blocks", type=int, default=1_000_000)
    parser.add_argument("--no-drain", action="store_true", help="leave out the longest step")
    arguments = parser.parse_args()
    for case in arguments.cases:
        CASES[case](arguments)
    print(page.scale_table())

"""Every operation from 1 byte to 1 GiB, through libreplica and through replicactl. Needs root."""

import argparse
import os
import statistics
import subprocess
import time
from pathlib import Path

from bench import page
from bench.results import Figures, record
from bench.system import PROGRAMS
from harness import KIB, MIB, Cluster, Node, random_file, run
from harness.process import Argument

HOLDERS = "n1,n2,n3"
SIZES = {"1 B": 1, "4 KiB": 4 * KIB, "100 KB": 100_000, "1 MiB": MIB, "30 MB": 30_000_000,
         "1 GiB": 1024 * MIB}


def count_for(size_bytes: int, most: int) -> int:
    return max(1, min(most, 100 * MIB // size_bytes))


def timed(node: Node, *arguments: Argument) -> tuple[float, str]:
    """Without the harness's wrapper, whose own start would be timed too."""
    command = [str(word) for word in node.ctl_command(*arguments)]
    began_s = time.monotonic()
    output = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    return time.monotonic() - began_s, output.decode().strip()


def through_replicactl(cluster: Cluster, file: Path, count: int) -> Figures:
    puts = [timed(cluster[1], "put", file, "--nodes", HOLDERS) for _ in range(count)]

    def median_s(host: int, command: str, *rest: str) -> float:
        return statistics.median(timed(cluster[host], command, block, *rest)[0]
                                 for _, block in puts)

    owned = ("--id", os.urandom(12).hex().rjust(32, "0"), "--nodes", HOLDERS, "--gen")
    cluster[1].put(b"", *owned, 1)
    appends_s = [timed(cluster[1], "put", file, "--append", *owned, 2 + i)[0] for i in range(count)]
    return {"put": statistics.median(seconds for seconds, _ in puts),
            "append": statistics.median(appends_s),
            "get_local": median_s(1, "get", os.devnull),
            "get_remote": median_s(4, "get", os.devnull),
            "stat": median_s(1, "stat"), "rm": median_s(1, "rm")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--most-mib", type=int, default=1024, help="leave out larger blocks")
    most_bytes = parser.parse_args().most_mib * MIB
    with Cluster(4, lab=True) as cluster:
        for label, size_bytes in SIZES.items():
            if size_bytes > most_bytes:
                break
            figures = run(PROGRAMS / "operations", cluster[1].socket, cluster[4].socket, HOLDERS,
                          size_bytes, count_for(size_bytes, 200), timeout_s=600).json
            record("operations", f"libreplica, {label}", {"bytes": size_bytes, **figures})
            file = random_file(cluster.directory / "file", size_bytes)
            run("sync", file)
            figures = through_replicactl(cluster, file, count_for(size_bytes, 21))
            record("operations", f"replicactl, {label}", {"bytes": size_bytes, **figures})
    print(page.operations_table())


if __name__ == "__main__":
    main()

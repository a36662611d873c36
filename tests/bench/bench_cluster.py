"""What a failure costs: a writer's stall, a rolling restart, and a rebuild. Needs root.

Names on the command line choose among stall, rolling, rebuild and loaded.
"""

import json
import subprocess
import sys
import time
from typing import Any, Callable

from harness import MIB, Cluster, Node, random_file, wait_for

LINK_MB_PER_S = 119.5
BLOCK_BYTES = 32 * MIB
STALL_S_MAX = 1.0
CLIENT_SHARE_MIN = 0.7


def bench_in_background(node: Node, seconds: float, *options: str) -> "subprocess.Popen[bytes]":
    return node.ctl_in_background("bench", "--json", "--time", seconds, *options)


def figures_of(bench: "subprocess.Popen[bytes]") -> Any:
    return json.loads(bench.communicate()[0])


def stall() -> bool:
    """The time that a 128 MiB put takes beyond the usual, when a replica goes half-way through."""
    with Cluster(3, lab=True, tmpfs=True) as cluster:
        file = random_file(cluster.directory / "file", 128 * MIB)

        def put_s(fault: Callable[[], object]) -> float:
            began_s = time.monotonic()
            with cluster[1].ctl_in_background("put", file) as put:
                time.sleep(0.5)
                fault()
                block = put.communicate()[0].decode().strip()
            seconds = time.monotonic() - began_s
            cluster[1].ctl("rm", block)
            return seconds

        usual_s = min(put_s(lambda: None) for _ in range(2))
        killed_s = put_s(cluster[3].kill) - usual_s
        cluster.start()
        cut_s = put_s(lambda: cluster.lab("cut", 3)) - usual_s
    print(f"stall: {killed_s:.2f} s when a replica is killed, {cut_s:.2f} s when it is cut off")
    return max(killed_s, cut_s) < STALL_S_MAX


def rolling() -> bool:
    """Each node restarts in turn, while each of the others writes."""
    errors = writes = 0
    with Cluster(3, lab=True, tmpfs=True) as cluster:
        for node in cluster:
            benches = [bench_in_background(other, 2, "--size", "256K", "--depth", "2")
                       for other in cluster if other is not node]
            time.sleep(0.5)
            node.restart()
            for figures in map(figures_of, benches):
                errors += figures["errors"]
                writes += 2 * figures["ops_per_s"]
            cluster.wait_healthy()
    print(f"rolling restart: {errors} of about {writes:.0f} writes failed")
    return errors == 0 and writes > 0


def cluster_with_a_full_node(held_bytes: int) -> Cluster:
    """Six nodes. n6 holds that much, and shares it evenly with the others."""
    cluster = Cluster(6, lab=True, tmpfs=True, settings={"cluster": {"rebuild_after": "2s"}})
    try:
        file = random_file(cluster.directory / "file", BLOCK_BYTES)
        for turn in range(held_bytes // BLOCK_BYTES):
            first = turn % 5
            second = (first + 1 + turn // 5 % 2) % 5
            cluster[6].put(file, "--nodes", f"n6,n{first + 1},n{second + 1}")
    except BaseException:
        cluster.close()
        raise
    return cluster


def fetched_bytes(cluster: Cluster) -> int:
    return int(cluster[1].status()["cluster"]["fetched_bytes"])


def rebuild(held_bytes: int = 2048 * MIB) -> bool:
    with cluster_with_a_full_node(held_bytes) as cluster:
        cluster[6].kill()
        began_s = time.monotonic() + 2
        for file in cluster[6].disks[0].iterdir():
            file.unlink()

        def rebuilt() -> bool:
            health = cluster[1].status()["cluster"]
            return bool(health["fetched_bytes"] >= held_bytes and not health["healing_blocks"])

        wait_for(rebuilt, "the rebuild")
        rate = held_bytes / (time.monotonic() - began_s) / 1e6
        cluster[1].ctl("fsck")
    print(f"rebuild of {held_bytes // MIB} MiB: {rate:.0f} MB/s, {rate / LINK_MB_PER_S:.1f} links")
    return rate >= 2 * LINK_MB_PER_S


def loaded() -> bool:
    """One client fills its link with 1 MiB writes, before a rebuild and during it."""
    options = ["--size", "1M", "--depth", "8", "--nodes", "n1,n2,n3"]
    with cluster_with_a_full_node(768 * MIB) as cluster:
        alone = figures_of(bench_in_background(cluster[1], 3, *options))["mb_per_s"]
        cluster[6].kill()
        time.sleep(1.7)
        bench = bench_in_background(cluster[1], 4, *options)
        time.sleep(3.8)
        healed = fetched_bytes(cluster)
        beside = figures_of(bench)["mb_per_s"]
    print(f"under load: clients {alone:.0f} MB/s alone, {beside:.0f} during a rebuild "
          f"({beside / alone:.0%}), which ran at {healed / 3.5e6:.0f} MB/s")
    return bool(beside >= CLIENT_SHARE_MIN * alone and 0 < healed < 768 * MIB)


if __name__ == "__main__":
    runs: list[Callable[[], bool]] = [stall, rolling, rebuild, loaded]
    short = [run.__name__ for run in runs
             if run.__name__ in (sys.argv[1:] or [run.__name__]) and not run()]
    if short:
        sys.exit(f"short of the target: {', '.join(short)}")

"""Placement, pools, deadlines and reservations in the lab. Needs root. Name cases to pick them."""

import json
import random
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from subprocess import TimeoutExpired
from typing import Callable, Sequence, Union

from bench.bench_transport import throttled
from harness import MIB, Cluster, Node, Settings, random_file

Load = tuple[Node, Sequence[Union[str, int]]]

RUN_S = 3
# At the full rate the cores are the limit, and single runs vary widely.
PAIRS = {"1gbit": 7, "200mbit": 3}
# n6 is the nearest neighbour of n5, and the farthest of n2.
WRITERS = [(5,), (1, 2), (4, 5), (1, 2, 3, 4, 5)]


def rates(*loads: Load, seconds: float = RUN_S, size: str = "1M") -> list[float]:
    """Runs `replicactl bench` on each node at once, and returns each one's MB/s."""
    with ExitStack() as stack:
        benches = [stack.enter_context(node.ctl_in_background(
            "bench", "--size", size, "--depth", 8, "--time", seconds, "--json", *options))
            for node, options in loads]
        results = [json.loads(bench.communicate()[0]) for bench in benches]
    assert not any(result["errors"] for result in results), results
    return [result["mb_per_s"] for result in results]


def verdict(what: str, figure: str, met: bool) -> bool:
    print(f"{what:58} {figure}{'' if met else '  SHORT'}", flush=True)
    return met


def slow_link_cluster(stack: ExitStack, rate: str, slow_rate: str) -> Cluster:
    cluster = stack.enter_context(Cluster(6, lab=True, rate=rate, start=False))
    cluster.lab("rate", 6, slow_rate)
    cluster.start()
    return cluster


def slow_disk_cluster(stack: ExitStack, rate: str, disk_bytes_per_s: int) -> Cluster:
    cluster = stack.enter_context(Cluster(6, lab=True, rate=rate))
    stack.enter_context(throttled(cluster[6], disk_bytes_per_s))
    return cluster


def total_rate(cluster: Cluster, writers: Sequence[int], size: str) -> float:
    return sum(rates(*[(cluster[host], ()) for host in writers], size=size))


def beside_slow_node(what: str, rate: str, make: Callable[[ExitStack], Cluster],
                     size: str = "1M") -> bool:
    """The very first writes of new clusters, in turn with those of clusters that have no n6."""
    met = True
    for writers in WRITERS:
        runs_without, runs_beside = [], []
        for _ in range(PAIRS[rate]):
            with Cluster(5, lab=True, rate=rate) as cluster:
                runs_without.append(total_rate(cluster, writers, size))
            with ExitStack() as stack:
                runs_beside.append(total_rate(make(stack), writers, size))
        without, beside = statistics.median(runs_without), statistics.median(runs_beside)
        met &= verdict(f"{what}; {' '.join(f'n{host}' for host in writers)} writing",
                       f"{beside:.1f} / {without:.1f} MB/s = {beside / without:.0%}",
                       beside >= 0.9 * without)
    return met


def slow_link() -> bool:
    return beside_slow_node("n6 at 100 Mbit/s", "1gbit",
                            lambda stack: slow_link_cluster(stack, "1gbit", "100mbit"))


def slow_link_scaled() -> bool:
    """At a fifth of the rates, where two cores can fill every link."""
    return beside_slow_node("n6 at 20 of 200 Mbit/s", "200mbit",
                            lambda stack: slow_link_cluster(stack, "200mbit", "20mbit"))


def slow_disk() -> bool:
    return beside_slow_node("n6's disk at 12 MB/s", "1gbit",
                            lambda stack: slow_disk_cluster(stack, "1gbit", 12_000_000))


def slow_disk_scaled() -> bool:
    """The blocks shrink too, so that finding the slow disk takes as long as at the full rates."""
    return beside_slow_node("n6's disk at 2.4 MB/s, 200 Mbit/s", "200mbit",
                            lambda stack: slow_disk_cluster(stack, "200mbit", 2_400_000), "200K")


def weights() -> bool:
    pools: Settings = {"pool gold": {"weight": 3}, "pool bronze": {"weight": 1}}
    with Cluster(3, lab=True) as cluster:
        [plain] = rates((cluster[1], ()))
    with Cluster(3, lab=True, settings=pools) as cluster:
        [alone] = rates((cluster[1], ("--pool", "bronze")))
        met = verdict("the lighter pool alone, and a cluster without pools",
                      f"{alone:.1f} / {plain:.1f} MB/s", alone >= 0.95 * plain)
        for name, host in ("one sender", 1), ("two senders", 2):
            gold, bronze = rates((cluster[1], ("--pool", "gold")),
                                 (cluster[host], ("--pool", "bronze")), seconds=2 * RUN_S)
            met &= verdict(f"pools weighted 3:1, from {name}",
                           f"{gold:.1f} : {bronze:.1f} MB/s = {gold / bronze:.2f}",
                           abs(gold / bronze / 3 - 1) <= 0.05)
    return met


def quota() -> bool:
    with Cluster(3, lab=True, settings={"pool p": {"quota": "64M"}}) as cluster:
        with ThreadPoolExecutor() as threads:
            list(threads.map(lambda node: node.ctl("bench", "--pool", "p", "--size", "1M", "--time",
                                                   2, "--keep", check=False), cluster))
        blocks = len(cluster[1].ls("--pool", "p"))
    return verdict("a quota of 64 MiB, 32 writes at a time on each of 3 nodes",
                   f"{blocks} MiB stored", blocks == 64)


def reservation() -> bool:
    with Cluster(4, lab=True) as cluster:
        booked = cluster[1].json("reserve", "--bytes", "500M", "--rate", "70M", "--duration", "1h")
        nodes = ("--nodes", ",".join(booked["nodes"]))
        [outsider] = [node for node in cluster if node.name not in booked["nodes"]]
        insider = cluster[int(booked["nodes"][1][1:])]
        reserved, *others = rates((cluster[1], ("--reservation", booked["id"])),
                                  *[(node, nodes) for node in (cluster[1], insider, outsider)])
        met = verdict("70M (73.4 MB/s) reserved, against three saturating writers",
                      f"{reserved:.1f} MB/s; they get {sum(others):.1f}",
                      reserved >= 0.95 * 70 * MIB / 1e6)
        [unused] = rates((cluster[1], nodes))
        met &= verdict("another writer while it is not in use", f"{unused:.1f} MB/s", unused > 105)
    return met


def booking() -> bool:
    """On five new clusters. The last booking of each is refused, after measuring anew."""
    def timed_ms(node: Node, rate: str, fits: bool) -> float:
        began_s = time.monotonic()
        result = node.ctl("reserve", "--bytes", "1M", "--rate", rate, "--duration", "1h",
                          check=False)
        assert (result.code == 0) == fits, result.errors
        return 1000 * (time.monotonic() - began_s)

    first_ms, later_ms, refused_ms = [], [], []
    for nodes in 3, 3, 3, 6, 6:
        with Cluster(nodes, lab=True) as cluster:
            first_ms.append(timed_ms(cluster[1], "70M", True))
            later_ms += [timed_ms(cluster[1], "70M", True) for _ in range(20)]
            time.sleep(1.5)
            refused_ms.append(timed_ms(cluster[1], "115M", False))
    return all([verdict(f"{which}, the whole command",
                        f"median {statistics.median(times_ms):.1f} ms, worst {max(times_ms):.1f}",
                        max(times_ms) < 50)
                for which, times_ms in [("the first booking", first_ms), ("later ones", later_ms),
                                        ("one past the link's rate", refused_ms)]])


def deadlines() -> bool:
    """The simulator's nodes and jobs at a fifth of their rates and sizes."""
    links_mbit = [200, 200, 100, 200, 100, 50]
    draw = random.Random(1)
    jobs, start_s = [], 0.0
    for _ in range(150):
        start_s += draw.expovariate(13)
        jobs.append((start_s, draw.choices(range(1, 7), links_mbit)[0], draw.randrange(8),
                     draw.choice([0.5, 1, 2, 4])))

    with Cluster(6, lab=True, rate="200mbit") as cluster:
        files = [random_file(cluster.directory / f"job{i}", 2_000_000 + i * 2_000_000 // 7)
                 for i in range(8)]
        for host, mbit in enumerate(links_mbit, 1):
            cluster.lab("rate", host, f"{mbit}mbit")
        rates(*[(node, ()) for node in cluster], seconds=1)

        def missed(options: Callable[[int, float], list[str]]) -> int:
            def misses(job: tuple[float, int, int, float]) -> bool:
                at_s, host, size, deadline_s = job
                time.sleep(max(0, began_s + at_s - time.monotonic()))
                with cluster[host].ctl_in_background("put", files[size],
                                                     *options(host, deadline_s)) as put:
                    # A late write goes on taking its share until the last deadline has passed.
                    with suppress(TimeoutExpired):
                        put.wait(began_s + start_s + 4 - time.monotonic())
                    put.kill()
                return put.returncode != 0 or time.monotonic() > began_s + at_s + deadline_s

            began_s = time.monotonic()
            with ThreadPoolExecutor(len(jobs)) as threads:
                return sum(threads.map(misses, jobs))

        def blindly(host: int, _: float) -> list[str]:
            hosts = [host, *draw.sample([other for other in range(1, 7) if other != host], 2)]
            return ["--nodes", ",".join(f"n{each}" for each in hosts)]

        auction = missed(lambda _, deadline_s: ["--deadline", f"{deadline_s}s"])
        aware, blind = missed(lambda *_: []), missed(blindly)
    return verdict(f"deadlines missed of {len(jobs)}: auction, no bids, random nodes",
                   f"{auction}, {aware}, {blind}", auction < aware and auction < blind)


CASES = [slow_link, slow_link_scaled, slow_disk, slow_disk_scaled, weights, quota, reservation,
         booking, deadlines]

if __name__ == "__main__":
    by_name = {case.__name__: case for case in CASES}
    if not all([by_name[name]() for name in sys.argv[1:] or by_name]):
        sys.exit("some figures fall short")

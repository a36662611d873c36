"""Delta-CC in the lab, with real daemons and durable writes. Needs root.

Arguments pick cases by name. `joining` also draws man/replicad-joining.svg.
"""

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Callable, Iterator, Sequence

from harness import ROOT, Cluster, Node, run, wait_for
from harness.plot import line_plot
from harness.transport import counters, interface_bytes, path_to, writing

SECONDS = float(os.environ.get("BENCH_SECONDS", 5))
LINK_MB_PER_S = 119.5
LOSS_MAX = 0.001
PAYLOAD_PART = 1444 / 1472  # an offloaded burst is counted without its UDP and IP headers

missed: list[str] = []


def report(case: str, figures: str, met: bool) -> None:
    print(f"{case:44} {figures}{'' if met else '  MISSED'}", flush=True)
    if not met:
        missed.append(case)


def loss_of(cluster: Cluster) -> float:
    counts = [counters(node) for node in cluster]
    return (sum(count["datagrams_repaired"] for count in counts)
            / sum(count["datagrams_received"] for count in counts))


def rates_of(*loads: tuple[Node, Sequence[int]], size: str = "1M") -> list[float]:
    with ExitStack() as stack:
        writers = [stack.enter_context(writing(node, hosts, SECONDS, size=size))
                   for node, hosts in loads]
        rates = [writer.figures()["mb_per_s"] for writer in writers]
    return rates


def all_to_all(nodes: int, least: float, rate: str = "1gbit", buffer: str = "256kb") -> None:
    with Cluster(nodes, lab=True, rate=rate, buffer=buffer) as cluster:
        rates = rates_of(*((node, range(1, nodes + 1)) for node in cluster),
                         size="1M" if rate == "1gbit" else "128K")
        loss = loss_of(cluster)
        report(f"{nodes} nodes, each to the others, {rate}, {buffer}",
               f"slowest {min(rates):.2f} MB/s, {loss:.3%} lost",
               min(rates) >= least and loss < LOSS_MAX)


def meshes() -> None:
    all_to_all(3, 55)
    all_to_all(4, 38)


def switches() -> None:
    for nodes in 3, 4:
        least = 0.9 * LINK_MB_PER_S / (nodes - 1)
        all_to_all(nodes, least, buffer="64kb")
        all_to_all(nodes, least, buffer="4mb")
        all_to_all(nodes, least / 10, rate="100mbit")


def incast() -> None:
    with Cluster(10, lab=True) as cluster:
        rates = rates_of(*((cluster[host], [1, 2]) for host in range(3, 11)))
        jain = sum(rates) ** 2 / len(rates) / sum(rate ** 2 for rate in rates)
        loss = loss_of(cluster)
        report("8 senders into the same 2",
               f"{sum(rates):.1f} MB/s in all, Jain {jain:.4f}, {loss:.3%} lost",
               sum(rates) >= 108 and jain >= 0.98 and loss < LOSS_MAX)


Series = list[tuple[float, float]]


def mean_between(sent: Series, from_s: float, to_s: float) -> float:
    (first_s, first), *_, (last_s, last) = [point for point in sent if from_s <= point[0] <= to_s]
    return (last - first) / (last_s - first_s) * PAYLOAD_PART / 1e6


def joining() -> None:
    spans = {1: (0, 10), 2: (2, 8), 3: (4, 6)}
    sent: dict[int, Series] = {host: [] for host in spans}
    with Cluster(5, lab=True) as cluster, ExitStack() as stack:
        waiting, began_s = dict(spans), time.monotonic()
        while (now_s := time.monotonic() - began_s) < 10.5:
            for host in [host for host in waiting if now_s >= spans[host][0]]:
                start_s, end_s = waiting.pop(host)
                stack.enter_context(writing(cluster[host], [4, 5], end_s - start_s, size="512K"))
            for host in spans:
                sent[host].append((time.monotonic() - began_s, interface_bytes(cluster[host])[1]))
            time.sleep(0.01)
        loss = loss_of(cluster)

    worst = 0.0
    for change_s in 2, 4, 6, 8:
        busy = [host for host, (start_s, end_s) in spans.items() if start_s <= change_s < end_s]
        for host in busy:
            rate = mean_between(sent[host], change_s + 0.1, change_s + 0.2)
            worst = max(worst, abs(rate * len(busy) / LINK_MB_PER_S - 1))
    report("senders join and leave", f"within {worst:.1%} of fair after 100 to 200 ms, "
           f"{loss:.3%} lost", worst <= 0.1 and loss < LOSS_MAX)
    steps = [step / 10 for step in range(104)]
    (ROOT / "man/replicad-joining.svg").write_text(line_plot(
        "Three senders into the same two receivers", "seconds", "MB/s",
        {f"n{host}": [(at_s + 0.05, mean_between(sent[host], at_s, at_s + 0.1)) for at_s in steps]
         for host in spans}))


def beside_slow_receiver(case: str, cluster: Cluster, slow_mb_per_s: float) -> None:
    with writing(cluster[1], [2, 3], SECONDS + 4), writing(cluster[1], [3, 4], SECONDS + 4):
        time.sleep(3)  # for the slow node's buffer to fill
        began_s, before = time.monotonic(), [interface_bytes(cluster[host])[0] for host in (2, 4)]
        time.sleep(SECONDS)
        slow, other = ((interface_bytes(cluster[host])[0] - earlier) * PAYLOAD_PART / 1e6
                       / (time.monotonic() - began_s) for host, earlier in zip((2, 4), before))
    loss = loss_of(cluster)
    report(case, f"{slow:.1f} MB/s, and {other:.1f} for another set, {loss:.3%} lost",
           slow >= 0.9 * slow_mb_per_s and other >= 0.9 * (LINK_MB_PER_S - slow_mb_per_s)
           and loss < LOSS_MAX)


def slow_link() -> None:
    with Cluster(4, lab=True) as cluster:
        cluster.lab("rate", 2, "100mbit")
        beside_slow_receiver("a receiver on a 100 Mbit link", cluster, LINK_MB_PER_S / 10)


@contextmanager
def throttled(node: Node, bytes_per_s: int) -> Iterator[None]:
    """Limits a running node's writes, with whichever version of cgroups the machine has."""
    number = node.disks[0].stat().st_dev
    device = Path(f"/sys/dev/block/{os.major(number)}:{os.minor(number)}").resolve()
    disk = ((device.parent if (device / "partition").exists() else device) / "dev").read_text()
    root = Path("/sys/fs/cgroup")
    version_1 = (root / "blkio").is_dir()
    group = (root / "blkio" if version_1 else root) / f"replicad-bench-{os.getpid()}"
    group.mkdir()
    try:
        if version_1:
            (group / "blkio.throttle.write_bps_device").write_text(f"{disk.strip()} {bytes_per_s}")
        else:
            (group / "io.max").write_text(f"{disk.strip()} wbps={bytes_per_s}")
        (group / "cgroup.procs").write_text(str(node.pid))
        yield
    finally:
        (group.parent / "cgroup.procs").write_text(str(node.pid))
        group.rmdir()


def slow_disk() -> None:
    with Cluster(4, lab=True) as cluster, throttled(cluster[2], 30_000_000):
        beside_slow_receiver("a receiver with a 30 MB/s disk", cluster, 30)


def random_loss() -> None:
    with Cluster(3, lab=True) as cluster:
        cluster.lab("frames")
        cluster.lab("loss", 2, 1)
        cluster.lab("loss", 3, 1)
        rate, = rates_of((cluster[1], [1, 2, 3]))
        report("1% loss at every receiver", f"{rate:.1f} MB/s, {loss_of(cluster):.3%} lost",
               rate >= 95)


def jumbo() -> None:
    with Cluster(3, lab=True) as cluster:
        for node in cluster:
            cluster.lab("run", "sw", "ip", "link", "set", f"p{node.host}", "mtu", 9000)
            run(*node.prefix, "ip", "link", "set", "eth0", "mtu", 9000)
        rate, = rates_of((cluster[1], [1, 2, 3]))
        datagram_bytes = path_to(cluster[1], cluster[2])["datagram_bytes"]
        report("jumbo frames", f"{rate:.1f} MB/s in datagrams of {datagram_bytes} bytes",
               datagram_bytes == 8972)


def multicast_cut() -> None:
    with Cluster(3, lab=True) as cluster:
        def await_path(path: str) -> float:
            began_s = time.monotonic()
            wait_for(lambda: path_to(cluster[1], cluster[3])["path"] == path, f"the {path} path")
            return time.monotonic() - began_s

        with writing(cluster[1], [1, 2, 3], 5, size="256K") as writer:
            await_path("multicast")
            time.sleep(1)
            cluster.lab("nomcast", 3)
            await_path("tcp")
            time.sleep(1)
            cluster.lab("heal")
            back_s = await_path("multicast")
            stall_ms = writer.figures()["max_us"] / 1000
        report("multicast cut, then restored",
               f"slowest write {stall_ms:.0f} ms, back in {back_s:.1f} s",
               stall_ms < 500 and back_s < 10)


def beside_tcp() -> None:
    for algorithm in "cubic", "bbr":
        with Cluster(4, lab=True) as cluster:
            server = cluster.add_daemon("iperf3")
            server.launch(*cluster[2].prefix, "iperf3", "--server", "--one-off", "--forceflush")
            server.wait_for_log("listening")
            with subprocess.Popen([*cluster[4].prefix, "iperf3", "--json", "--client",
                                   cluster[2].address, "--congestion", algorithm, "--time",
                                   str(round(SECONDS))], stdout=subprocess.PIPE) as client:
                ours, = rates_of((cluster[1], [1, 2, 3]))
                tcp = json.loads(client.communicate()[0])["end"]["sum_received"]["bits_per_second"]
            server.wait_for_exit()
            report(f"beside a {algorithm} flow", f"{ours:.1f} MB/s, TCP {tcp / 8e6:.1f}",
                   min(ours, tcp / 8e6) >= 0.3 * LINK_MB_PER_S)


def small_beside_bulk() -> None:
    with Cluster(3, lab=True) as cluster:
        with writing(cluster[1], [1, 2, 3], SECONDS + 1) as bulk:
            time.sleep(0.5)
            with writing(cluster[1], [1, 2, 3], SECONDS, size="4K", depth=1) as small:
                p99_ms = small.figures()["p99_us"] / 1000
            report("4 KiB writes beside a bulk write",
                   f"p99 {p99_ms:.2f} ms, bulk {bulk.figures()['mb_per_s']:.1f} MB/s", p99_ms < 6)


CASES: list[Callable[[], None]] = [meshes, switches, incast, joining, slow_link, slow_disk,
                                   random_loss, jumbo, multicast_cut, beside_tcp, small_beside_bulk]

if __name__ == "__main__":
    by_name = {case.__name__: case for case in CASES}
    if unknown := set(sys.argv[1:]) - set(by_name):
        sys.exit(f"no case is named {', '.join(unknown)}; there are {', '.join(by_name)}")
    for name in sys.argv[1:] or by_name:
        by_name[name]()
    if missed:
        sys.exit(f"missed: {'; '.join(missed)}")

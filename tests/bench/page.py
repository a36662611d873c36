"""Writes the latest figures into the performance page: each goes under its own heading."""

import re
import sys
from pathlib import Path
from typing import Callable, NamedTuple, Optional, Sequence

from bench.results import Figures, load

CHART_COLUMNS = 32
LINK_MB_PER_GBIT = 119.5
NOT_DURABLE = "MooseFS"  # in its small writes, which are therefore shown and not compared


class Row(NamedTuple):
    label: str
    key: str
    higher_is_better: bool = True
    scale: float = 1


def milliseconds(label: str, key: str) -> Row:
    return Row(f"{label}, ms", key, False, 1e-3)


PEER_ROWS = [
    Row("New 4 KiB, 32 in flight, per s", "gigabit.create_4k_x32.ops_per_s"),
    milliseconds("New 4 KiB, p50", "gigabit.create_4k_x1.p50_us"),
    milliseconds("New 4 KiB, p99", "gigabit.create_4k_x1.p99_us"),
    milliseconds("New 1 MiB, p50", "gigabit.create_1m_x1.p50_us"),
    Row("Append 4 KiB, 32 streams, per s", "gigabit.append_4k_x32.ops_per_s"),
    milliseconds("Append 4 KiB, p50", "gigabit.append_4k_x1.p50_us"),
    milliseconds("Append 4 KiB, p99", "gigabit.append_4k_x1.p99_us"),
    milliseconds("Append 1 MiB, p50", "gigabit.append_1m_x1.p50_us"),
    Row("Random 4 KiB reads, per s", "gigabit.random.ops_per_s"),
    Row("Bulk, one writer, MB/s", "gigabit.bulk.mb_per_s"),
    Row("Bulk, slowest of three, MB/s", "gigabit.all.mb_per_s"),
    Row("Bytes sent per byte", "gigabit.bulk.sent_per_byte", False),
    Row("CPU of the machine, s/GB", "gigabit.bulk.machine_cpu_s_per_gb", False),
    Row("CPU of its processes, s/GB", "gigabit.bulk.own_cpu_s_per_gb", False),
    Row("Daemon's memory, MiB", "gigabit.bulk.memory_mib", False),
    Row("Unshaped links, MB/s", "unshaped.bulk.mb_per_s"),
    Row("Unshaped, on tmpfs, MB/s", "tmpfs.bulk.mb_per_s"),
]

OWN_ROWS = [
    Row("A generated web log, MB/s", "gigabit.text.mb_per_s"),
    Row("A generated web log, bytes sent per byte", "gigabit.text.sent_per_byte"),
    Row("The machine's C headers, MB/s", "gigabit.headers.mb_per_s"),
    Row("The machine's C headers, bytes sent per byte", "gigabit.headers.sent_per_byte"),
    Row("Local read, MB/s", "gigabit.read.local_mb_per_s"),
    Row("Remote read, MB/s", "gigabit.read.remote_mb_per_s"),
    Row("The disk under fio, one reader, MB/s", "gigabit.read.fio_read_mb_per_s"),
    Row("The disk under fio, three writers together, MB/s", "gigabit.read.fio_write_mb_per_s"),
    Row("Idle daemon, % of a core", "gigabit.idle.core_percent"),
    Row("Sender at 1 Gbit/s, MB per CPU second", "gigabit.bulk.sender_mb_per_cpu_s"),
    Row("Receiver at 1 Gbit/s, MB per CPU second", "gigabit.bulk.receiver_mb_per_cpu_s"),
    Row("Sender, unshaped, MB per CPU second", "unshaped.bulk.sender_mb_per_cpu_s"),
    Row("Receiver, unshaped, MB per CPU second", "unshaped.bulk.receiver_mb_per_cpu_s"),
]

OPERATIONS = ["put", "append", "get_local", "get_remote", "stat", "rm"]


def number(value: Optional[float], scale: float = 1) -> str:
    if value is None:
        return ""
    value *= scale
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def table(head: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    rule = ["---"] + ["--:"] * (len(head) - 1)
    return "".join(f"| {' | '.join(row)} |\n" for row in (head, rule, *rows))


def lead(row: Row, results: dict[str, Figures]) -> Optional[float]:
    """How many times better than the best peer replicad is."""
    is_small_write = "create" in row.key or "append" in row.key
    ours = results.get("replicad", {}).get(row.key)
    theirs = [figures[row.key] for name, figures in results.items() if row.key in figures
              and name != "replicad" and not (name == NOT_DURABLE and is_small_write)]
    if not ours or not theirs:
        return None
    return ours / max(theirs) if row.higher_is_better else min(theirs) / ours


def verdict(times: Optional[float]) -> str:
    if times is None:
        return ""
    return "tie" if 0.95 <= times <= 1.05 else f"{times:.1f}x" + (", loses" if times < 1 else "")


def other_cores(figures: Figures) -> str:
    """What the machine did during the bulk write, outside the system's own processes."""
    if "gigabit.bulk.mb_per_s" not in figures:
        return ""
    machine, own, rate = (figures[f"gigabit.bulk.{name}"]
                          for name in ("machine_cpu_s_per_gb", "own_cpu_s_per_gb", "mb_per_s"))
    return f"{max(0, machine - own) * rate / 1000:.1f}"


def peers_table() -> str:
    results, versions = load("peers"), load("versions")
    names = sorted(results, key=lambda name: (name != "replicad", name))
    rows = [[row.label, *(number(results[name].get(row.key), row.scale) for name in names),
             verdict(lead(row, results))] for row in PEER_ROWS]
    latest = [max(versions[name], key=versions[name].__getitem__) for name in names]
    results_in_order = [results[name] for name in names]
    runs = [f"{figures['runs']:.0f}" for figures in results_in_order]
    return table(["", *names, "Lead"],
                 [["Version", *latest, ""], ["Runs behind each median", *runs, ""],
                  ["Cores busy with other work", *map(other_cores, results_in_order), ""], *rows])


def chart() -> str:
    leads = {re.sub(r", (per s|ms|MB/s|s/GB|MiB)$", "", row.label): times for row in PEER_ROWS
             if (times := lead(row, load("peers")))}
    most = max(leads.values())
    return "".join(f"    {label:28}{'#' * max(1, round(CHART_COLUMNS * times / most))} "
                   f"{times:.1f}x\n" for label, times in leads.items())


def own_table() -> str:
    figures = load("peers")["replicad"]
    rows = [[row.label, number(figures.get(row.key))] for row in OWN_ROWS]
    for side in ("sender", "receiver"):
        if mb_per_cpu_s := figures.get(f"unshaped.bulk.{side}_mb_per_cpu_s"):
            cores = [number(gbit * LINK_MB_PER_GBIT / mb_per_cpu_s) for gbit in (10, 25)]
            rows.append([f"Cores that a {side} would need at 10 and 25 Gbit/s", ", ".join(cores)])
    return table(["", "replicad"], rows)


def operations_table() -> str:
    return table(["ms", *(name.replace("_", ", ") for name in OPERATIONS)],
                 [[subject, *(number(figures.get(name), 1e3) for name in OPERATIONS)]
                  for subject, figures in sorted(load("operations").items(),
                                                 key=lambda item: (item[0].split(",")[0],
                                                                   item[1]["bytes"]))])


def scale_table() -> str:
    return table(["", "replicad"], [[f"{subject}: {name}", number(value)]
                                    for subject, figures in load("scale").items()
                                    for name, value in figures.items()])


SECTIONS: list[tuple[str, str, Callable[[], str]]] = [
    ("SIDE BY SIDE", "peers", peers_table),
    ("LEAD OVER THE BEST PEER", "peers", chart),
    ("TEXT, READS AND CPU", "peers", own_table),
    ("EACH OPERATION", "operations", operations_table),
    ("SCALE", "scale", scale_table),
]


def rewrite(path: Path) -> None:
    text = path.read_text()
    for heading, benchmark, make in SECTIONS:
        if load(benchmark):
            old = re.search(rf"(?m)^# {heading}\n\n((?:(?:\||    ).*\n)+)", text)
            assert old, f"{path} has no table under {heading}"
            text = text[:old.start(1)] + make() + text[old.end(1):]
    path.write_text(text)


if __name__ == "__main__":
    rewrite(Path(sys.argv[1]))

"""replicad beside whichever peers are installed, in a lab of three hosts. Needs root.

A run replaces only the figures that it measures; `make performance-page` reports them all.
"""

import argparse
import os
import signal
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Callable

from bench import page
from bench.results import Figures, medians, record
from bench.system import HOSTS, System
from bench.systems import SYSTEMS, Replicad
from harness import KIB, MIB, Lab, random_file, run
from harness.cluster import DISK_DIRECTORY, TMPFS_DIRECTORY

CASES = ["bulk", "all", "small", "random", "text", "read", "idle"]

# The links' rate, where the data goes, and the cases that are run so.
SETUPS = {
    "gigabit": ("1gbit", DISK_DIRECTORY, CASES),
    "unshaped": ("none", DISK_DIRECTORY, ["bulk"]),
    "tmpfs": ("none", TMPFS_DIRECTORY, ["bulk"]),
}

SMALL_WRITES = [("4k_x32", 4 * KIB, 32), ("4k_x1", 4 * KIB, 1), ("1m_x1", MIB, 1)]


def machine_cpu_s() -> float:
    user, nice, system, _, _, irq, softirq = map(int, Path("/proc/stat").read_text().split()[1:8])
    return (user + nice + system + irq + softirq) / os.sysconf("SC_CLK_TCK")


def resident_mib(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmRSS:")[2].split()[0]) / 1024


def process_cpu_s(pid: int) -> float:
    """To the nanosecond, which an idle daemon's few ticks need."""
    return sum(int(path.read_text().split()[0])
               for path in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9


class Trial:
    def __init__(self, system: System, options: argparse.Namespace) -> None:
        self.system, self.options = system, options
        self.size_bytes = options.mib * MIB

    def repeat(self, prefix: str, measure: Callable[[], Figures]) -> Figures:
        def once() -> Figures:
            self.system.sync_disk()
            return measure()

        return medians(prefix, self.options.runs, once)

    def touch_free_memory(self) -> None:
        """A virtual machine pays its host for each page's first use, whoever happens to get it."""
        with tempfile.TemporaryFile(dir=TMPFS_DIRECTORY) as scratch:
            for _ in range((len(HOSTS) + 1) * self.options.mib):
                scratch.write(bytes(MIB))

    def one_writer(self) -> Figures:
        self.touch_free_memory()
        system, name, gb = self.system, self.system.new_name(), self.size_bytes / 1e9
        pids = system.storage_pids()
        sent_bytes, own_cpu_s = system.lab.sent_bytes(), system.cpu_s()
        daemons_cpu_s = [process_cpu_s(pid) for pid in pids]
        cpu_s, began_s = machine_cpu_s(), time.monotonic()
        with ThreadPoolExecutor() as pool:
            writing, memory_mib = pool.submit(self.timed_bulk, 1, name, began_s), 0.0
            while not writing.done():
                memory_mib = max(memory_mib, *map(resident_mib, pids))
                time.sleep(0.05)
        figures = {
            "machine_cpu_s_per_gb": (machine_cpu_s() - cpu_s) / gb,
            "mb_per_s": writing.result(),
            "sender_mb_per_cpu_s": 1000 * gb / (process_cpu_s(pids[0]) - daemons_cpu_s[0]),
            "receiver_mb_per_cpu_s": 1000 * gb / (process_cpu_s(pids[1]) - daemons_cpu_s[1]),
            "own_cpu_s_per_gb": (system.cpu_s() - own_cpu_s) / gb,
            "sent_per_byte": (system.lab.sent_bytes() - sent_bytes) / self.size_bytes,
            "memory_mib": memory_mib,
        }
        system.discard(name, self.options.mib)
        return {name: value for name, value in figures.items()
                if isinstance(system, Replicad) or not name.endswith("per_cpu_s")}

    def timed_bulk(self, host: int, name: str, began_s: float) -> float:
        self.system.bulk(host, name, self.options.mib)
        return self.size_bytes / (time.monotonic() - began_s) / 1e6

    def all_writers(self) -> Figures:
        names, began_s = [self.system.new_name() for _ in HOSTS], time.monotonic()
        with ThreadPoolExecutor() as pool:
            rates = list(pool.map(self.timed_bulk, HOSTS, names, [began_s] * len(HOSTS)))
        for name in names:
            self.system.discard(name, self.options.mib)
        # The mean would reward unfairness: whoever is left alone at the end speeds up.
        return {"mb_per_s": min(rates)}

    def bulk(self) -> Figures:
        return self.repeat("bulk", self.one_writer)

    def all(self) -> Figures:
        return self.repeat("all", self.all_writers)

    def small(self) -> Figures:
        figures: Figures = {}
        for operation in ("create", "append"):
            for label, size_bytes, streams in SMALL_WRITES:
                def measure() -> Figures:
                    report = self.system.small(operation, size_bytes, streams, self.options.seconds)
                    return {name: report[name] for name in ("ops_per_s", "p50_us", "p99_us")}

                figures |= self.repeat(f"{operation}_{label}", measure)
        return figures

    def random(self) -> Figures:
        if type(self.system).random_reads_per_s is System.random_reads_per_s:
            return {}
        return self.repeat("random", lambda: {
            "ops_per_s": self.system.random_reads_per_s(self.options.seconds) or 0})


class ReplicadTrial(Trial):
    """The cases that only replicad is put through, and the disk's own figures."""

    system: Replicad

    def text(self) -> Figures:
        def measure() -> Figures:
            sent_bytes = self.system.lab.sent_bytes()
            report = self.system.bench("--data", "text", "--size", "64M", "--depth", 2,
                                       "--count", max(2, self.options.mib // 32))
            sent_bytes = self.system.lab.sent_bytes() - sent_bytes
            return {"mb_per_s": report["mb_per_s"],
                    "sent_per_byte": sent_bytes / (report["ops"] * 64 * MIB)}

        def put_headers() -> Figures:
            sent_bytes, began_s = self.system.lab.sent_bytes(), time.monotonic()
            self.system.cluster[1].put(headers)
            return {"mb_per_s": self.size_bytes / (time.monotonic() - began_s) / 1e6,
                    "sent_per_byte": (self.system.lab.sent_bytes() - sent_bytes) / self.size_bytes}

        text = b"".join(path.read_bytes() for path in sorted(Path("/usr/include").rglob("*.h")))
        headers = self.system.directory / "headers"
        headers.write_bytes((text * (self.size_bytes // len(text) + 1))[:self.size_bytes])
        return self.repeat("text", measure) | self.repeat("headers", put_headers)

    def fio(self, direction: str, jobs: int, depth: int) -> float:
        report = run("fio", "--name=disk", f"--directory={self.system.directory}", "--direct=1",
                     f"--rw={direction}", "--bs=1M", f"--size={self.size_bytes}",
                     "--ioengine=io_uring", f"--iodepth={depth}", f"--numjobs={jobs}",
                     "--end_fsync=1", "--unlink=1", "--group_reporting",
                     "--output-format=json").json
        return report["jobs"][0][direction]["bw_bytes"] / 1e6

    def read(self) -> Figures:
        cluster = self.system.cluster
        source = random_file(self.system.directory / "source", self.size_bytes)
        block = cluster[2].put(source, "--nodes", "n2,n3")

        def rate(host: int) -> float:
            began_s = time.monotonic()
            cluster[host].ctl("get", block, os.devnull)
            return self.size_bytes / (time.monotonic() - began_s) / 1e6

        return self.repeat("read", lambda: {
            "local_mb_per_s": rate(2), "remote_mb_per_s": rate(1),
            "fio_write_mb_per_s": self.fio("write", len(HOSTS), 4),
            "fio_read_mb_per_s": self.fio("read", 1, 4)})

    def idle(self) -> Figures:
        pids, seconds = self.system.storage_pids(), 2 * self.options.seconds
        before = [process_cpu_s(pid) for pid in pids]
        time.sleep(seconds)
        return {"idle.core_percent": max(100 * (process_cpu_s(pid) - cpu_s) / seconds
                                         for pid, cpu_s in zip(pids, before))}


def run_setup(kind: type[System], setup: str, options: argparse.Namespace) -> None:
    rate, place, cases = SETUPS[setup]
    trial_kind = ReplicadTrial if kind is Replicad else Trial
    cases = [case for case in cases if case in options.cases and hasattr(trial_kind, case)]
    if not cases:
        return
    with ExitStack() as cleanup:
        directory = Path(cleanup.enter_context(tempfile.TemporaryDirectory(dir=place)))
        lab = Lab(len(HOSTS), rate)
        cleanup.callback(lab.close)
        system = kind(lab, directory, cleanup)
        system.start()
        record("versions", kind.name, {system.version(): time.time()}, quietly=True)
        record("peers", kind.name, {"runs": options.runs}, quietly=True)
        for case in cases:
            figures = getattr(trial_kind(system, options), case)()
            record("peers", kind.name, {f"{setup}.{name}": figures[name] for name in figures})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--systems", nargs="+", choices=SYSTEMS, default=list(SYSTEMS))
    parser.add_argument("--setups", nargs="+", choices=SETUPS, default=list(SETUPS))
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--runs", type=int, default=3, help="each figure is their median")
    parser.add_argument("--mib", type=int, default=512, help="the size of a bulk write")
    parser.add_argument("--seconds", type=int, default=3, help="of a run of small operations")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the lab is taken down
    for setup in options.setups:
        for kind in (SYSTEMS[name] for name in options.systems):
            if kind.is_installed():
                run_setup(kind, setup, options)
            else:
                print(f"{kind.name} is not installed")
    print(page.peers_table())


if __name__ == "__main__":
    main()

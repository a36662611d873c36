"""What the side-by-side benchmark asks of a storage system on hosts 1 to 3 of a lab."""

import itertools
import os
from abc import ABC, abstractmethod
from contextlib import ExitStack
from pathlib import Path
from typing import Optional

from bench.results import Figures
from harness import BUILD, Daemon, Lab, run
from harness.process import Argument
from hdfs.hadoop import Server

HOSTS = (1, 2, 3)
PROGRAMS = BUILD / "tests/bench"


class System(ABC):
    """Its files go in `directory`, and whatever must be undone on `cleanup`."""

    name: str

    def __init__(self, lab: Lab, directory: Path, cleanup: ExitStack) -> None:
        self.lab, self.directory, self.cleanup = lab, directory, cleanup
        self._numbers = itertools.count()

    @staticmethod
    @abstractmethod
    def is_installed() -> bool: ...

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def version(self) -> str: ...

    @abstractmethod
    def storage_pids(self) -> list[int]:
        """The processes that store blocks, whose memory is reported."""

    @abstractmethod
    def load(self, host: int, *arguments: Argument) -> Figures:
        """Runs load.c, or its like, on that host."""

    def bulk(self, host: int, name: str, mib: int) -> None:
        self.load(host, "bulk", name, mib)

    @abstractmethod
    def discard(self, name: str, mib: int) -> None:
        """Deletes what bulk() wrote."""

    def small(self, operation: str, size_bytes: int, streams: int, seconds: float) -> Figures:
        return self.load(1, operation, self.new_name(), size_bytes, streams, int(seconds * 1000))

    def random_reads_per_s(self, seconds: float) -> Optional[float]:
        """Of 4 KiB, 32 in flight; None for a system that is not measured so."""
        return None

    def new_name(self) -> str:
        return f"bench{next(self._numbers)}"

    def daemon(self, host: int, name: str, *command: Argument) -> Daemon:
        server = Server(name, self.directory / f"{name}.log")
        self.cleanup.callback(server.close)
        server.launch(*self.lab.prefix(host), *command)
        return server

    def sync_disk(self) -> None:
        run("sync", "-f", self.directory)

    def cpu_s(self) -> float:
        """Of every process on the hosts, and of the clients that have ended."""
        ticks = 0
        for host in HOSTS:
            for pid in run("ip", "netns", "pids", f"{self.lab.name}-{host}").text.split():
                try:
                    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
                except OSError:
                    continue
                ticks += int(fields[11]) + int(fields[12])
        times = os.times()
        return ticks / os.sysconf("SC_CLK_TCK") + times.children_user + times.children_system

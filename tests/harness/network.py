"""Where a cluster's hosts live. Neither kind lets a packet reach the machine's real network."""

import ctypes
import functools
import itertools
import os
import secrets
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from .process import ROOT, Argument, Result, run

CLONE_NEWUSER = 0x10000000
CLONE_NEWNET = 0x40000000


class Network(Protocol):
    def address(self, host: int) -> str:
        """The host's entry under [peers]."""

    def prefix(self, host: int) -> list[str]:
        """What to put before a command to run it on the host."""


@functools.cache
def enter_private_network() -> None:
    """`unshare -rn` for this process. Real root stays root, for tests that change user."""
    user, group = os.geteuid(), os.getegid()
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.unshare(CLONE_NEWNET | (CLONE_NEWUSER if user else 0)):
        raise OSError(ctypes.get_errno(), "cannot make a network namespace")
    if user:
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"0 {user} 1")
        Path("/proc/self/gid_map").write_text(f"0 {group} 1")
    run("ip", "link", "set", "lo", "up")


class Loopback:
    """Hosts are ports of 127.0.0.1, in a network namespace that this process moves into."""

    _ports = itertools.count(10000)

    def __init__(self) -> None:
        enter_private_network()
        self._addresses: dict[int, str] = {}

    @classmethod
    def unused_port(cls) -> int:
        return next(cls._ports)

    def address(self, host: int) -> str:
        if host not in self._addresses:
            self._addresses[host] = f"127.0.0.1:{self.unused_port()}"
        return self._addresses[host]

    def prefix(self, host: int) -> list[str]:
        return []


@dataclass
class Traffic:
    sent_bytes: int
    received_bytes: int
    switch_drops: int


class Lab:
    """scripts/lab under a name of its own. Hosts count from 1. Needs root."""

    def __init__(self, hosts: int, rate: str = "1gbit", buffer: str = "256kb") -> None:
        assert os.geteuid() == 0, "the lab needs root"
        self.name = f"test{secrets.token_hex(4)}"
        try:
            self("up", hosts, rate, buffer)
        except BaseException:
            self.close()
            raise

    def __call__(self, *arguments: Argument) -> Result:
        """Any command of scripts/lab: lab("loss", 2, 1), lab("cut", 3), lab("heal")."""
        return run(ROOT / "scripts/lab", *arguments, env={"LAB": self.name})

    def address(self, host: int) -> str:
        return f"10.77.0.{host}"

    def prefix(self, host: int) -> list[str]:
        return ["ip", "netns", "exec", f"{self.name}-{host}"]

    def traffic(self) -> dict[int, Traffic]:
        rows = [line.split() for line in self("stats").text.splitlines()]
        return {int(row[0]): Traffic(int(row[2]), int(row[4]), int(row[6]) if row[6:] else 0)
                for row in rows}

    def sent_bytes(self) -> int:
        """By all hosts together, since the lab came up."""
        return sum(host.sent_bytes for host in self.traffic().values())

    def close(self) -> None:
        self("down")

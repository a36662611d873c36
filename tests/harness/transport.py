"""What a node's transport is doing, and load to make it do something."""

import json
import subprocess
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Iterator, Optional, Sequence

from .node import Node
from .process import Argument
from .waiting import PATIENCE_S


def counters(node: Node) -> dict[str, int]:
    return dict(node.status()["counters"]["transport"])


def path_to(node: Node, peer: Node) -> Any:
    """The peer's row of `replicactl stats`."""
    return next(row for row in node.status()["transport"]["peers"] if row["name"] == peer.name)


def interface_bytes(node: Node, interface: str = "eth0") -> tuple[int, int]:
    """Received and sent. It starts no process, so it can be sampled often."""
    fields = Path(f"/proc/{node.pid}/net/dev").read_text().partition(f"{interface}:")[2].split()
    return int(fields[0]), int(fields[8])


class Writer:
    """`replicactl bench` in the background."""

    def __init__(self, process: "subprocess.Popen[bytes]") -> None:
        self._process = process
        self._figures: Optional[dict[str, float]] = None

    def figures(self) -> dict[str, float]:
        """Waits for its end. No write may have failed."""
        if self._figures is None:
            output, errors = self._process.communicate(timeout=2 * PATIENCE_S)
            assert self._process.returncode == 0, errors.decode()
            self._figures = dict(json.loads(output))
            assert self._figures["errors"] == 0
        return self._figures


@contextmanager
def writing(node: Node, hosts: Sequence[int], seconds: float, *options: Argument,
            size: str = "2M", depth: int = 4) -> Iterator[Writer]:
    with node.ctl_in_background("bench", "--json", "--size", size, "--depth", depth, "--time",
                                seconds, "--nodes", ",".join(f"n{host}" for host in hosts),
                                *options) as process:
        try:
            yield Writer(process)
        finally:
            process.kill()

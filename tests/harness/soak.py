"""Writers, readers and deleters on a cluster in trouble, with a record of what they were told."""

import hashlib
import os
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import Callable

from .cluster import Cluster
from .node import Node
from .waiting import wait_for

LIVE_BLOCKS_MAX = 150
BLOCK_BITS_MAX = 21


def digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()


class Soak:
    """Each client does at most `rate` operations a second."""

    def __init__(self, cluster: Cluster, seed: int, rate: float = 5) -> None:
        self.cluster, self.rate = cluster, rate
        self.random = random.Random(seed)
        self.live: dict[str, bytes] = {}
        self.deleted: set[str] = set()
        self.tally: Counter[str] = Counter()
        self._lock = threading.Lock()
        self._over = threading.Event()

    def _write(self, node: Node) -> bool:
        content = os.urandom(self.random.getrandbits(self.random.randint(8, BLOCK_BITS_MAX)))
        result = node.ctl("put", "-", stdin=content, check=False)
        if not result.code:
            self.live[result.text.strip()] = digest(content)
        return not result.code

    def _read(self, node: Node) -> bool:
        block, expected = self.random.choice(list(self.live.items()))
        result = node.ctl("get", block, check=False)
        assert result.code or digest(result.output) == expected, f"{block} was altered"
        return not result.code

    def _delete(self, node: Node) -> bool:
        with self._lock:
            block = self.random.choice(list(self.live))
            del self.live[block]
        if node.ctl("rm", block, check=False).code:
            return False
        self.deleted.add(block)
        return True

    def _client(self) -> None:
        while not self._over.wait(1 / self.rate):
            choices = [self._write] * 2 * (len(self.live) < LIVE_BLOCKS_MAX)
            choices += [self._read, self._delete] * (len(self.live) > 10)
            operation = self.random.choice(choices)
            worked = operation(self.random.choice(self.cluster.nodes))
            self.tally[operation.__name__[1:] + ("s" if worked else "s refused")] += 1

    def _kill(self, node: Node) -> Callable[[], object]:
        node.kill()
        return node.start

    def _cut(self, node: Node) -> Callable[[], object]:
        self.cluster.lab("cut", node.host)
        return lambda: self.cluster.lab("heal")

    def _pause(self, node: Node) -> Callable[[], object]:
        node.pause()
        return node.resume

    def _trouble(self, outage_max_s: float) -> None:
        """One or two nodes at once."""
        remedies = []
        for node in self.random.sample(self.cluster.nodes, self.random.randint(1, 2)):
            fault = self.random.choice([self._kill, self._kill, self._cut, self._cut, self._pause])
            self.tally[fault.__name__[1:] + "s"] += 1
            remedies.append(fault(node))
        for remedy in remedies:
            time.sleep(self.random.uniform(0, outage_max_s))
            remedy()
        time.sleep(self.random.uniform(0, outage_max_s))

    def run(self, duration_s: float, outage_max_s: float, clients: int = 3) -> None:
        with ThreadPoolExecutor(clients) as pool:
            running = [pool.submit(self._client) for _ in range(clients)]
            try:
                deadline = time.monotonic() + duration_s
                while time.monotonic() < deadline and not any(one.done() for one in running):
                    self._trouble(outage_max_s)
            finally:
                self._over.set()
            for one in running:
                one.result()

    def verify(self) -> None:
        """Every acknowledged block has three true copies, and no deleted one has any."""
        def copies() -> dict[str, list[Node]]:
            listed = {node: set(node.ls("--local")) for node in self.cluster}
            back = self.deleted.intersection(set().union(*listed.values()))
            assert not back, f"deleted blocks are back: {back}"
            return {block: [node for node in listed if block in listed[node]]
                    for block in self.live}

        self.cluster.wait_healthy()
        wait_for(lambda: all(len(nodes) == 3 for nodes in copies().values()), "three copies each")
        for block, nodes in copies().items():
            for node in nodes:
                assert digest(node.get(block, "--local")) == self.live[block], f"{block} differs"

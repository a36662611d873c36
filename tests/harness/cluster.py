"""A cluster of real daemons, and the cleaning up after it."""

import os
import shutil
import signal
import sys
import tempfile
import threading
from contextlib import ExitStack
from pathlib import Path
from typing import Callable, Iterator, Optional, Union

from .network import Lab, Loopback, Network
from .node import Node, Settings, merged
from .process import BUILD, Daemon, run
from .waiting import PATIENCE_S

DISK_DIRECTORY = os.environ.get("REPLICAD_TEST_DIR", "/var/tmp")
TMPFS_DIRECTORY = "/dev/shm"


class Cluster:
    """Nodes n1, n2, ... as cluster[1], cluster[2], ...; a context manager.

    lab:      True puts the nodes in a lab of their own, shaped by `rate` and `buffer`. A Lab puts
              them in that one, from `first_host` on. By default they share a private loopback.
    settings: laid over every node's configuration, as in {"cluster": {"replicas": 2}}.
    start:    False leaves the nodes unformatted and stopped, for the test to adjust and start().
    """

    def __init__(self, nodes: int = 3, *, lab: Union[bool, Lab] = False, rate: str = "1gbit",
                 buffer: str = "256kb", first_host: int = 1, tmpfs: bool = False, disks: int = 1,
                 disk_size: Optional[str] = None, settings: Optional[Settings] = None,
                 start: bool = True) -> None:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, signal.default_int_handler)
        self.nodes: list[Node] = []
        self._daemons: list[Daemon] = []
        self._disks, self._disk_size, self._first_host = disks, disk_size, first_host
        self._cleanup = ExitStack()
        try:
            self.directory = Path(tempfile.mkdtemp(
                prefix="replicad-", dir=TMPFS_DIRECTORY if tmpfs else DISK_DIRECTORY))
            self.on_close(lambda: shutil.rmtree(self.directory))
            self.directory.chmod(0o755)
            if lab is True:
                lab = Lab(first_host + nodes - 1, rate, buffer)
                self.on_close(lab.close)
            self.network: Network = lab or Loopback()
            self.key_file = self.new_key("cluster.key")
            self.settings = merged({"cluster": {"name": "test", "key_file": self.key_file},
                                    "node": {}, "peers": {}}, settings or {})
            for _ in range(nodes):
                self.add_node()
            if start:
                self.start()
        except BaseException:
            self.__exit__(*sys.exc_info())
            raise

    def __enter__(self) -> "Cluster":
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if failure:
            print(self.log_tails(), file=sys.stderr)
        self.close()

    def __getitem__(self, host: int) -> Node:
        return {node.host: node for node in self.nodes}[host]

    def __iter__(self) -> Iterator[Node]:
        return iter(self.nodes)

    @property
    def lab(self) -> Lab:
        assert isinstance(self.network, Lab), "this cluster is on loopback"
        return self.network

    def on_close(self, action: Callable[[], object]) -> None:
        """Runs after the daemons have stopped, latest first: the place to unmount a disk."""
        self._cleanup.callback(action)

    def new_key(self, name: str) -> Path:
        run(BUILD / "replicactl", "keygen", self.directory / name)
        return self.directory / name

    def add_node(self) -> Node:
        """Lists a new node under [peers]. It is left to the caller to format, start and reload."""
        host = self._first_host + len(self.nodes)
        node = Node(host, self.network, self.directory / f"n{host}", self.settings)
        for _ in range(self._disks):
            node.add_disk(size=self._disk_size)
        self.settings["peers"].setdefault(node.name, node.address)
        self.nodes.append(node)
        self._daemons.append(node)
        return node

    def add_daemon(self, name: str) -> Daemon:
        """Any other background program, to be launched by the caller and stopped with the rest."""
        daemon = Daemon(name, self.directory / f"{name}.log")
        self._daemons.append(daemon)
        return daemon

    def start(self, wait_healthy: bool = True) -> None:
        """Formats what is blank, and starts each node that is not running."""
        stopped = [node for node in self if not node.running]
        for node in stopped:
            if any(set(os.listdir(disk)) <= {"lost+found"} for disk in node.disks):
                node.format()
            node.start(wait=False)
        for node in stopped:
            node.wait_until_listening()
        if wait_healthy:
            self.wait_healthy()

    def wait_healthy(self, timeout_s: float = PATIENCE_S) -> None:
        """Until every running node sees every node up, and no block short of a replica."""
        for node in self:
            if node.running:
                node.ctl("status", "--wait", timeout_s, timeout_s=timeout_s + PATIENCE_S)

    def reload(self) -> None:
        for node in self:
            if node.running:
                node.reload()

    def holders(self, block: str, *options: str) -> list[Node]:
        return [node for node in self if node.running and node.holds(block, *options)]

    def log_tails(self) -> str:
        return "\n".join(daemon.log_tail() for daemon in self._daemons)

    def close(self) -> None:
        """Fails if a daemon crashed or does not stop cleanly, but removes everything even then."""
        while self._daemons:
            self._cleanup.callback(self._daemons.pop(0).close)
        self._cleanup.close()


MakeCluster = Callable[..., Cluster]

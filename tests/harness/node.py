"""One replicad, its files, and replicactl pointed at it."""

import copy
import signal
import socket as sockets
import subprocess
from pathlib import Path
from typing import Any, Mapping, Optional, Union

from .network import Network
from .process import BUILD, Argument, Daemon, Result, command_line, run
from .waiting import PATIENCE_S, wait_for

# Section, key, value. A list repeats its key.
Settings = dict[str, dict[str, Any]]


def merged(*layers: Settings) -> Settings:
    result: Settings = {}
    for layer in layers:
        for section, values in layer.items():
            result.setdefault(section, {}).update(values)
    return result


def ini_text(settings: Settings) -> str:
    lines = []
    for section, values in settings.items():
        lines.append(f"[{section}]")
        for key, value in values.items():
            lines += [f"{key} = {one}" for one in (value if isinstance(value, list) else [value])]
    return "\n".join(lines) + "\n"


class Node(Daemon):
    """`settings` lies over the cluster's, and both are written out at each start and reload."""

    def __init__(self, host: int, network: Network, directory: Path, shared: Settings) -> None:
        directory.mkdir()
        super().__init__(f"n{host}", directory / "log")
        self.host = host
        self.address = network.address(host)
        self.prefix = network.prefix(host)
        self.directory = directory
        self.config = directory / "replicad.conf"
        self.socket = directory / "socket"
        self.disks: list[Path] = []
        self.settings: Settings = {"node": {"name": self.name, "socket": self.socket, "data": []}}
        self._shared = shared

    def add_disk(self, path: Optional[Path] = None, size: Optional[str] = None) -> Path:
        path = path or self.directory / f"disk{len(self.disks) + 1}"
        path.mkdir(exist_ok=True)
        self.disks.append(path)
        self.settings["node"]["data"].append(f"{path} size={size}" if size else str(path))
        return path

    def freeze_settings(self) -> None:
        """From now on this node does not see changes to the cluster's settings."""
        self._shared = copy.deepcopy(self._shared)

    def write_config(self) -> None:
        self.config.write_text(ini_text(merged(self._shared, self.settings)))

    def replicad(self, *options: Argument, check: bool = True) -> Result:
        """Runs the daemon to its end: for --format, --check, and starts that must be refused."""
        self.write_config()
        return run(*self.prefix, BUILD / "replicad", "-c", self.config, *options, check=check)

    def format(self) -> None:
        self.replicad("--format")

    def start(self, *wrapper: Argument, wait: bool = True,
              env: Optional[Mapping[str, str]] = None) -> None:
        self.write_config()
        self.launch(*self.prefix, *wrapper, BUILD / "replicad", "-c", self.config, env=env)
        if wait:
            self.wait_until_listening()

    def connect(self) -> sockets.socket:
        client = sockets.socket(sockets.AF_UNIX)
        client.settimeout(PATIENCE_S)
        try:
            client.connect(str(self.socket))
        except OSError:
            client.close()
            raise
        return client

    def wait_until_listening(self) -> None:
        def listening() -> bool:
            self.require_running()
            try:
                self.connect().close()
            except (FileNotFoundError, ConnectionRefusedError):
                return False
            return True

        wait_for(listening, f"{self.name} to listen")

    def restart(self) -> None:
        self.stop()
        self.start()

    def reload(self) -> None:
        self.write_config()
        self.send_signal(signal.SIGHUP)

    def ctl_command(self, *arguments: Argument) -> list[Argument]:
        return [BUILD / "replicactl", "-s", self.socket, *arguments]

    def ctl(self, *arguments: Argument, stdin: bytes = b"", check: bool = True,
            timeout_s: float = 2 * PATIENCE_S) -> Result:
        return run(*self.ctl_command(*arguments), stdin=stdin, check=check, timeout_s=timeout_s)

    def ctl_in_background(self, *arguments: Argument) -> "subprocess.Popen[bytes]":
        """With pipes on all three streams. Use it in a `with` statement."""
        return subprocess.Popen(command_line(self.ctl_command(*arguments)), stdin=subprocess.PIPE,
                                stdout=subprocess.PIPE, stderr=subprocess.PIPE)

    def json(self, *arguments: Argument, check: bool = True) -> Any:
        return self.ctl(*arguments, "--json", check=check).json

    def status(self) -> Any:
        return self.json("status", check=False)

    def put(self, data: Union[bytes, Path], *options: Argument) -> str:
        """Returns the block's ID."""
        if isinstance(data, Path):
            return self.ctl("put", data, *options).text.strip()
        return self.ctl("put", "-", *options, stdin=data).text.strip()

    def get(self, block: str, *options: Argument) -> bytes:
        return self.ctl("get", block, *options).output

    def ls(self, *options: Argument) -> list[str]:
        return [line.split()[0] for line in self.ctl("ls", *options).text.splitlines()]

    def holds(self, block: str, *options: Argument) -> bool:
        return block in self.ls("--local", *options)

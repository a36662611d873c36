"""Running the project's programs, so that no crash goes unseen and no process outlives a test."""

import json
import os
import re
import shlex
import signal
import subprocess
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Mapping, Optional, Sequence, Union

from .waiting import PATIENCE_S, wait_for

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / os.environ.get("BUILD", "build")

Argument = Union[str, int, float, Path]

CRASH_REPORT = re.compile(r"ERROR: \w+Sanitizer|: runtime error: |Assertion .* failed")


def command_line(command: Sequence[Argument]) -> list[str]:
    """The kernel kills the command if the harness dies. It watches the starting thread."""
    on_main_thread = threading.current_thread() is threading.main_thread()
    tether = ["setpriv", "--pdeathsig", "KILL"] if on_main_thread else []
    return tether + [str(word) for word in command]


@dataclass
class Result:
    code: int
    output: bytes
    errors: str

    @property
    def text(self) -> str:
        return self.output.decode()

    @property
    def json(self) -> Any:
        return json.loads(self.output)


def run(*command: Argument, stdin: bytes = b"", check: bool = True,
        timeout_s: float = 2 * PATIENCE_S, env: Optional[Mapping[str, str]] = None) -> Result:
    """Runs to the end. A crash always fails; with `check`, so does any exit code but 0."""
    done = subprocess.run(command_line(command), input=stdin, capture_output=True,
                          timeout=timeout_s, env={**os.environ, **(env or {})})
    result = Result(done.returncode, done.stdout, done.stderr.decode(errors="replace"))
    if result.code < 0 or CRASH_REPORT.search(result.errors) or (check and result.code):
        raise AssertionError(f"{shlex.join(map(str, command))} ended with {result.code}:\n"
                             f"{result.errors}{result.output[-2000:].decode(errors='replace')}")
    return result


class Daemon:
    """A program in the background. Its output collects in one log across restarts."""

    def __init__(self, name: str, log_path: Path) -> None:
        self.name = name
        self.log_path = log_path
        self._process: Optional[subprocess.Popen[bytes]] = None
        log_path.touch()

    def launch(self, *command: Argument, env: Optional[Mapping[str, str]] = None) -> None:
        assert self._process is None, f"{self.name} was started twice"
        with self.log_path.open("ab") as log:
            self._process = subprocess.Popen(
                command_line(command), stdin=subprocess.DEVNULL, stdout=log, stderr=log,
                env={**os.environ, **(env or {})}, start_new_session=True)

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    @property
    def pid(self) -> int:
        assert self._process, f"{self.name} is not running"
        return self._process.pid

    def log(self) -> str:
        return self.log_path.read_text(errors="replace")

    def log_tail(self, lines: int = 60) -> str:
        return "\n".join([f"--- log of {self.name}", *self.log().splitlines()[-lines:]])

    def wait_for_log(self, pattern: str, timeout_s: float = PATIENCE_S) -> re.Match[str]:
        return wait_for(lambda: re.search(pattern, self.log()),
                        f"{self.name} to log {pattern!r}", timeout_s)

    def require_running(self) -> None:
        assert self.running, f"{self.name} is not running\n{self.log_tail()}"

    def send_signal(self, number: int) -> None:
        self.require_running()
        os.kill(self.pid, number)

    def pause(self) -> None:
        self.send_signal(signal.SIGSTOP)

    def resume(self) -> None:
        self.send_signal(signal.SIGCONT)

    def wait_for_exit(self, timeout_s: float = PATIENCE_S) -> int:
        """For an exit that the test expects; any other fails it."""
        assert self._process, f"{self.name} was not started"
        try:
            return self._process.wait(timeout_s)
        except subprocess.TimeoutExpired:
            raise AssertionError(f"{self.name} did not exit\n{self.log_tail()}") from None
        finally:
            self._reap()

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)
        self.wait_for_exit()

    def stop(self) -> None:
        self.resume()
        self.send_signal(signal.SIGTERM)
        code = self.wait_for_exit()
        assert code == 0, f"{self.name} stopped with {code}\n{self.log_tail()}"

    def close(self) -> None:
        """Stops it, and fails if it ever crashed, leaked or left unasked."""
        try:
            if self._process:
                self.stop()
        finally:
            self._reap()
        log = self.log()
        if report := CRASH_REPORT.search(log):
            raise AssertionError(f"{self.name} crashed:\n{log[report.start():][:6000]}")

    def _reap(self) -> None:
        if self._process:
            if self.running:
                os.killpg(self.pid, signal.SIGKILL)
            self._process.wait()
        self._process = None

    def cpu_s(self) -> float:
        fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def memory_bytes(self, field: str = "VmRSS") -> int:
        """A size from /proc/PID/status; VmHWM is the peak."""
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.partition(f"{field}:")[2].split()[0]) * 1024

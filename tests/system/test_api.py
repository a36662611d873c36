"""libreplica against real daemons: runs the programs in tests/api, and checks what they cover."""

import os
import re
import socket
import subprocess
from pathlib import Path

import pytest

from harness import BUILD, ROOT, Cluster, MakeCluster, run
from harness.process import command_line

SOURCES = sorted((ROOT / "tests/api").glob("test_*.c"))


def obey(cluster: Cluster, action: str, host: int) -> None:
    if action == "start":
        cluster.start()
    elif action == "await":
        cluster.wait_healthy()
    else:
        {"kill": cluster[host].kill, "pause": cluster[host].pause,
         "resume": cluster[host].resume}[action]()


@pytest.mark.parametrize("program", [source.stem for source in SOURCES])
def test_program_passes(make_cluster: MakeCluster, program: str) -> None:
    cluster = make_cluster(4, tmpfs=True)
    ours, theirs = socket.socketpair()
    settings = {f"SOCKET_{node.host}": str(node.socket) for node in cluster}
    settings["CONTROL_FD"] = str(theirs.fileno())
    with ours, subprocess.Popen(command_line([BUILD / "tests/api" / program]),
                                env={**os.environ, **settings},
                                pass_fds=[theirs.fileno()]) as process:
        theirs.close()
        try:
            for line in ours.makefile():
                action, host = line.split()
                obey(cluster, action, int(host))
                ours.sendall(b".")
            assert process.wait() == 0
        finally:
            process.kill()


def functions_in(*paths: Path) -> set[str]:
    text = "".join(path.read_text() for path in paths)
    text = re.sub(r"^typedef [^;]*;", "", text, flags=re.M)
    return set(re.findall(r"\b(replica_\w+)\(", text))


def exported(*arguments: str) -> set[str]:
    lines = run("nm", "--defined-only", "--extern-only", "-j", *arguments).text.split()
    return {line for line in lines if not line.startswith("_")}


@pytest.mark.once
def test_header_symbols_tests_and_manual_agree() -> None:
    declared = functions_in(ROOT / "common/libreplica/replica.h")
    assert len(declared) > 40
    assert exported("-D", str(BUILD / "libreplica.so")) == declared
    assert exported(str(BUILD / "libreplica.a")) == declared
    assert functions_in(*(ROOT / "tests/api").glob("*.[ch]")) == declared
    documented = set(re.findall(r"replica_\w+", (ROOT / "man/libreplica.3.md").read_text()))
    assert {name.removesuffix("_async") for name in declared} <= documented


@pytest.mark.once
def test_library_starts_no_thread_and_never_exits() -> None:
    imported = run("nm", "-D", "--undefined-only", "-j", BUILD / "libreplica.so").text
    assert not re.findall(r"^(pthread_create|fork|exit|_exit|abort|signal|sigaction)@", imported,
                          re.M)

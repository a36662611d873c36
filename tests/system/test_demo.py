"""scripts/demo, which is the first thing that a new user runs."""

import os
import re
import shutil
import signal
from pathlib import Path

import pytest

from harness import BUILD, ROOT, run, wait_for

pytestmark = pytest.mark.once


def demo(*options: str) -> str:
    # Its make only pretends, since other tests are running the programs that it might relink.
    return run(ROOT / "scripts/demo", *options, env={"MAKEFLAGS": "n"}).text


def home_of(output: str) -> Path:
    return Path(re.findall(r"three nodes in (\S+)", output)[0])


def test_the_demo_survives_a_lost_node_and_cleans_up() -> None:
    output = demo()
    assert len(re.findall(r"^n\d +sealed", output, re.MULTILINE)) == 3
    assert "multicast saved" in output and "came back the same" in output
    assert not home_of(output).exists()


def test_the_demo_can_leave_its_cluster_up() -> None:
    output = demo("--keep")
    home = home_of(output)
    try:
        run(BUILD / "replicactl", "status", "--wait", 60,
            env={"REPLICAD_SOCKET": re.findall(r"REPLICAD_SOCKET=(\S+)", output)[0]})
    finally:
        for pid in re.findall(r"kill ([\d ]+);", output)[0].split():
            os.kill(int(pid), signal.SIGTERM)
        wait_for(lambda: not list(home.glob("*.sock")), "the daemons to stop")
        shutil.rmtree(home)

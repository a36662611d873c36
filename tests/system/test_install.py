"""`make install`, as the author of a file server meets it."""

import os
import re
from pathlib import Path

import pytest

from harness import ROOT, MakeCluster, run

pytestmark = pytest.mark.once


def install(prefix: Path) -> None:
    run("make", "-s", "-C", ROOT, "install", f"BUILD={os.environ.get('BUILD', 'build')}",
        f"PREFIX={prefix}", timeout_s=600)


def test_the_manuals_example_builds_against_an_installation(make_cluster: MakeCluster,
                                                            tmp_path: Path) -> None:
    install(tmp_path)
    source = re.findall(r"(?s)```c\n(.*?)```", (ROOT / "man/libreplica.3.md").read_text())[0]
    (tmp_path / "example.c").write_text(source)
    flags = run("pkg-config", "--cflags", "--libs", "libreplica",
                env={"PKG_CONFIG_PATH": f"{tmp_path}/lib/pkgconfig"}).text.split()
    run("cc", "-Wall", "-Werror", "-o", tmp_path / "example", tmp_path / "example.c", *flags)

    node = make_cluster(1)[1]
    printed = run(tmp_path / "example", node.socket, env={"LD_LIBRARY_PATH": f"{tmp_path}/lib"})
    block, text = printed.text.strip().split(" holds: ")
    assert node.get(block) == text.encode()


def test_an_installation_uses_its_prefix_and_keeps_the_configuration(tmp_path: Path) -> None:
    config = tmp_path / "etc/replicad/replicad.conf"
    config.parent.mkdir(parents=True)
    config.write_text("; mine\n")
    install(tmp_path)
    assert config.read_text() == "; mine\n"
    unit = (tmp_path / "lib/systemd/system/replicad.service").read_text()
    assert f"ExecStart={tmp_path}/sbin/replicad -c {config}\n" in unit

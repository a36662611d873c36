"""replicad --check: the configuration as people save it, and what is refused."""

import re
import socket
from pathlib import Path
from typing import Callable, Union

import pytest

from harness import BUILD, ROOT, Result, run

CLEAN = """\
[cluster]
name = example
key_file = cluster.key
rebuild_after = 90m
[node]
name = n1
data = /srv/disk one
data = /srv/disk2 size=1G
[peers]
n1 = 127.0.0.1
n2 = 127.0.0.2:7500
n3 = 127.0.0.3 rack=b
"""

Check = Callable[[Union[str, bytes]], Result]


@pytest.fixture
def check(tmp_path: Path) -> Check:
    key = tmp_path / "cluster.key"
    key.write_text("# a comment\r\n" + "5a" * 32 + "\r\n")
    key.chmod(0o600)

    def run_check(text: Union[str, bytes]) -> Result:
        (tmp_path / "r.conf").write_bytes(text.encode() if isinstance(text, str) else text)
        return run(BUILD / "replicad", "-c", tmp_path / "r.conf", "--check", check=False)

    return run_check


def test_defaults_fill_in_the_rest(check: Check, tmp_path: Path) -> None:
    lines = check(CLEAN).text.splitlines()
    assert {f"key_file = {tmp_path}/cluster.key", "replicas = 3", "min_replicas = 2",
            "multicast_port = 7401", "rebuild_after = 90m", "buffer = 16M", "scrub_period = 14d",
            "max_clients = 1024", "max_open_blocks = 4096", "metrics = off",
            "data = /srv/disk one", "data = /srv/disk2 size=1G", "n1 = 127.0.0.1:7400",
            "n2 = 127.0.0.2:7500", "n3 = 127.0.0.3:7400 rack=b"} <= set(lines)


SAVED_AS: dict[str, Callable[[str], str]] = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "byte order mark": lambda text: "\ufeff" + text,
    "no last newline": str.rstrip,
    "indented": lambda text: re.sub(r"(?m)^", " \t", text),
    "upper case": lambda text: re.sub(r"(?m)^\S+|rack=|size=", lambda m: m[0].upper(), text),
    "semicolon comments": lambda text: text.replace("\n", " ; a = [note]\n"),
    "hash comments": lambda text: text.replace("\n", "\t# note\n\n# " + "long " * 200 + "\n"),
    "no-break spaces": lambda text: text.replace(" = ", "\u00a0=\u00a0"),
    "tight": lambda text: text.replace(" = ", "="),
    "loose": lambda text: text.replace("=", " = ").replace("[", "[ ").replace("]", " ]"),
    "quoted": lambda text: re.sub(r"= (.*)", r'= "\1"', text),
    "quoted path": lambda text: text.replace("/srv/disk2", '"/srv/disk2/"'),
    "host name": lambda text: text.replace("127.0.0.1", "localhost"),
    "other units": lambda text: text.replace("90m", "1.5 hours").replace("1G", "1024 MiB"),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_the_way_a_file_is_saved_changes_nothing(check: Check, form: str) -> None:
    result = check(SAVED_AS[form](CLEAN))
    assert (result.errors, result.text) == ("", check(CLEAN).text)


def test_the_printed_settings_are_a_configuration(check: Check) -> None:
    pool = "p" * 63
    printed = check(f"{CLEAN}[pool a]\n[Pool {pool}]\nparent = a\nweight = 3\nquota = 2T\n"
                    "urgent_rate = 8M/s\nusers = root, 1000\ngroups = root\n").text
    assert printed.endswith(f"[pool {pool}]\nparent = a\nweight = 3\nquota = 2T\n"
                            "urgent_rate = 8M/s\nusers = 0\nusers = 1000\ngroups = 0\n")
    assert check(printed).text == printed


def test_a_long_path_stays_whole(check: Check) -> None:
    path = "/folder;#" * 400
    assert f"data = {path}\n" in check(CLEAN.replace("/srv/disk one", path)).text


def test_the_name_defaults_to_the_host_name(check: Check) -> None:
    host = socket.gethostname().split(".")[0].lower()
    nameless = CLEAN.replace("name = n1\n", "")
    assert f"[node]\nname = {host}\n" in check(nameless.replace("n2 =", f"{host} =")).text
    assert f"this host, {host}, is not listed" in check(nameless).errors


@pytest.mark.parametrize("last_peer, copies", [("n2", 1), ("n3", 2)])
def test_small_clusters_need_all_their_nodes(check: Check, last_peer: str, copies: int) -> None:
    printed = check(CLEAN.partition(f"{last_peer} =")[0]).text
    assert f"\nreplicas = {copies}\nmin_replicas = {copies}\n" in printed


def test_the_shipped_file_shows_the_real_defaults(check: Check) -> None:
    shipped = (ROOT / "conf/replicad.conf").read_text().replace("/etc/replicad/", "")
    filled_in = re.sub(r"(?m)^;(n\d|name) ", r"\1 ", shipped)
    printed = check(filled_in).text
    assert printed and check(re.sub(r"(?m)^;(?=\w)", "", shipped)).text == printed


@pytest.mark.parametrize("line, text, cause", [
    (1, "name = x", "comes before any [section]"),
    (1, "[clusters]", "unknown section [clusters]"),
    (1, "[cluster", "lacks its ']'"),
    (4, "replica = 3", "unknown key 'replica'; [cluster] takes name, key_file, replicas,"),
    (4, "buffer = 1M", "buffer belongs in [node]"),
    (4, "name = other", "name is already set on line 2"),
    (4, "replicas", "expected KEY = VALUE"),
    (4, "replicas =", "replicas has no value"),
    (4, "replicas = three", "not a whole number from 1 to 16"),
    (4, "replicas = 4", "[peers] lists only 3"),
    (4, "min_replicas = 4", "replicas is only 3"),
    (4, "rebuild_after = 10", "needs a unit"),
    (4, "multicast_port = 7500", "n2 has port 7500"),
    (4, "multicast_groups = 239.128.0.0/16", "switches flood"),
    (4, "multicast_groups = 10.1.0.0/16", "not a multicast address"),
    (4, "\x1b[2J = 1", r"unknown key '\x1b[2j'"),
    (6, "name = n9", "n9, is not listed in [peers]"),
    (7, "buffer = 1,5M", "not a size from 1M to 64G"),
    (7, "socket = /" + "s" * 107, "the system allows 107"),
    (7, "data = /" + "d" * 9000, "longer than 8189 bytes"),
    (8, "data = /srv/disk one/", "listed twice"),
    (8, "data = /srv/d size=big", "'big' is not a size"),
    (8, "data = /srv/d sise=1G", "unknown option"),
    (12, "n2 = 127.0.0.9", "listed twice"),
    (12, "n3 = 127.0.0.1", "n1 already has 127.0.0.1:7400"),
    (12, "n3 = 127.0.3", "not an IPv4 address"),
    (12, "n3 = 127.0.0.3:0", "not a port"),
    (12, "n3 = fd00::3", "IPv6 is not supported"),
    (12, "n3 = 192.0.2.3", "n1 has the loopback address"),
    (12, "n3 = 127.0.0.3 zone=b", "is not ADDRESS[:PORT] [rack=NAME]"),
    (13, "[pool]", "a pool needs a name"),
    (13, "[pool a]\nparent = b", "has no [pool] section"),
    (13, "[pool a]\nparent = b\n[pool b]\nparent = a", "its own ancestor"),
], ids=lambda value: str(value)[:24])
def test_a_fault_is_named_with_its_line(check: Check, line: int, text: str, cause: str) -> None:
    lines = CLEAN.splitlines()
    lines[line - 1:line] = [text]
    result = check("\r\n".join(lines))
    assert result.code == 1 and f"r.conf:{line}: " in result.errors and cause in result.errors


def test_utf16_is_refused_by_name(check: Check) -> None:
    assert "save it as UTF-8" in check(CLEAN.encode("utf-16")).errors


@pytest.mark.parametrize("mode, text, cause", [
    (0o644, "5a" * 32, "chmod 600"),
    (0o640, "5a" * 32, "chmod 600"),
    (0o600, "", "holds no key"),
    (0o600, "\n" + "5a" * 31, "cluster.key:2: a key is 64 hex digits"),
])
def test_a_bad_key_file_is_refused(check: Check, tmp_path: Path, mode: int, text: str,
                                   cause: str) -> None:
    (tmp_path / "cluster.key").write_text(text)
    (tmp_path / "cluster.key").chmod(mode)
    result = check(CLEAN)
    assert result.code == 1 and cause in result.errors and "5a5a" not in result.errors

"""What replicactl does with no daemon: options, help, completion and keys."""

import re
import stat
from pathlib import Path

import pytest

from harness import BUILD, ROOT, Result, run

ID = "0123456789abcdef" * 2


def ctl(*arguments: object) -> Result:
    return run(BUILD / "replicactl", *map(str, arguments), check=False,
               env={"REPLICAD_SOCKET": "/nonexistent/replicad.sock"})


def commands() -> list[str]:
    return re.findall(r"^  ([a-z][a-z-]*) ", ctl("--help").text, re.MULTILINE)


@pytest.mark.parametrize("arguments, cause", [
    ([], "no command"),
    (["putt"], "unknown command putt"),
    (["ls", "--lokal"], "unknown option --lokal"),
    (["ls", "-xy"], "unknown option -x"),
    (["ls", "--pool"], "a value must follow --pool"),
    (["ls", "--pool", ""], "--pool is empty"),
    (["ls", "extra"], "unexpected argument extra"),
    (["get"], "expected ID [FILE]"),
    (["get", ID[1:]], "not a block ID"),
    (["get", ID, "--gen", "-1"], "--gen takes a whole number"),
    (["rm", ID, "--gen", "0"], "generations start at 1"),
    (["put", "-", "--id", ID], "--id and --gen go together"),
    (["drop", ID], "drop needs --nodes"),
    (["bench", "--size", "4X"], "--size takes a size"),
    (["bench", "--depth", "0"], "--depth is from 1"),
    (["status", "--wait", "soon"], "--wait takes seconds"),
    (["stat", "\x1b[2J\n"], r"\x1b[2J\x0a"),
])
def test_a_bad_command_line_is_refused_with_its_cause(arguments: list[str], cause: str) -> None:
    result = ctl(*arguments)
    assert (result.code, result.output) == (2, b"") and cause in result.errors


@pytest.mark.once
def test_every_command_has_help_and_every_option_is_in_the_manual() -> None:
    page = (ROOT / "man/replicactl.1.md").read_text()
    manual = "".join(path.read_text() for path in (ROOT / "man").glob("*.md"))
    assert {"keygen", "put", "get", "rm", "stat", "ls", "status", "bench"} <= set(commands())
    for command in commands():
        text = ctl(command, "--help").text
        assert text.startswith(f"usage: replicactl {command} ")
        assert text == ctl("help", command).text
        assert f"**{command}**" in page
        for option in re.findall(r"^  (--[a-z-]+)", text, re.MULTILINE):
            assert option in manual, f"{command} {option}"


def complete(*words: str) -> list[str]:
    script = '''. "$1"; COMP_WORDS=("${@:2}"); COMP_CWORD=$(($# - 2))
                _replicactl "$2" "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}"'''
    return run("bash", "-c", script, "bash", ROOT / "conf/replicactl.bash", BUILD / "replicactl",
               *words).text.split()


def test_bash_completes_commands_and_their_options() -> None:
    assert complete("") == commands()
    assert complete("-s", "/some/socket", "sta") == ["stat", "stats", "status"]
    assert complete("get", ID, "--l") == ["--local", "--length"]
    assert complete("bench", "--data", "t") == ["text"]
    assert complete("put", "") == []


def test_keygen_makes_a_private_key_and_never_overwrites_one(tmp_path: Path) -> None:
    first, second = tmp_path / "first", tmp_path / "second"
    assert ctl("keygen", first).code == ctl("keygen", second).code == 0
    key = first.read_text()
    assert re.fullmatch("[0-9a-f]{64}\n", key) and key != second.read_text()
    assert stat.S_IMODE(first.stat().st_mode) == 0o600

    again = ctl("keygen", first)
    assert again.code == 1 and "exists" in again.errors and first.read_text() == key


def test_keygen_rotates_a_key(tmp_path: Path) -> None:
    file = tmp_path / "key"
    ctl("keygen", file)
    old = file.read_text().strip()
    file.write_text(f"# the first key\r\n\r\n  {old.upper()}\r\n")

    assert ctl("keygen", "--add", file, "--json").json["keys"] == 2
    kept, new = file.read_text().split()
    assert kept == old != new
    assert ctl("keygen", "--retire", file).code == 0
    assert file.read_text().split() == [new] and stat.S_IMODE(file.stat().st_mode) == 0o600

    file.write_text("not a key\n")
    assert f"{file}:1" in ctl("keygen", "--retire", file).errors
    assert file.read_text() == "not a key\n" and list(tmp_path.iterdir()) == [file]

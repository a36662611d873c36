"""The packages of `make deb`, from installation to purge, on three hosts with a real systemd."""

import json
import os
import re
import shutil
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Iterator

import pytest

from harness import BUILD, ROOT, Lab, run, wait_for
from hdfs.deployment import IMPATIENT, content
from hdfs.hadoop import Client, Hadoop
from package.machines import Machine, bootstrap, in_tree, overlay

PACKAGES = [path for path in (BUILD / "deb").glob("*.deb") if "dbgsym" not in path.name]
# Places that a unit's usual hardening would hide or make read-only.
DISKS = ["/var/lib/replicad", "/home/big disk", "/usr/local/blocks", "/var/tmp/blocks"]
KEY_FILE = "etc/replicad/cluster.key"
GATEWAY = "replicad-hdfs"

pytestmark = pytest.mark.timeout(1200)


def install(folder: Path) -> list[Path]:
    """Returns the layers of a tree ready for the daemon. DEBIAN_TREE names a clean one to reuse."""
    tree = Path(os.environ.get("DEBIAN_TREE", folder / "debian"))
    if not tree.exists():
        bootstrap(tree)
    with ExitStack() as mounted:
        root = overlay(mounted, [tree], folder / "installed")
        for package in PACKAGES:
            shutil.copy(package, root / "root")
        in_tree(root, "apt-get install -y --no-install-recommends /root/*.deb")
        # Its dependencies stay, since the lab reaches no mirror.
        in_tree(root, "dpkg --purge replicad-hdfs replicad; userdel replicad")
    return [folder / "installed/changes", tree]


def readme_commands(block: int, heading: str = "Set up a cluster") -> list[str]:
    section = (ROOT / "README.md").read_text().partition(f"## {heading}")[2]
    return re.findall(r"(?s)```sh\n(.*?)```", section)[block].splitlines()


def edit_configuration(machine: Machine) -> None:
    config = machine.root / "etc/replicad/replicad.conf"
    disks = "\n".join(f"data = {disk} size=256M" for disk in DISKS)
    config.write_text(re.sub(r"(?m)^data = .*", disks, config.read_text())
                      + "".join(f"n{host} = 10.77.0.{host}\n" for host in (1, 2, 3)))


def follow_readme(machine: Machine, first: Machine) -> None:
    for command in readme_commands(0):
        if command.startswith("editor "):
            assert machine.service("ActiveState") == "inactive"
            edit_configuration(machine)
        elif "keygen" in command and machine is not first:
            shutil.copy(first.root / KEY_FILE, machine.root / KEY_FILE)
        else:
            machine(f"cd /root; {command}")


@pytest.fixture(scope="module")
def lab() -> Iterator[Lab]:
    with closing(Lab(3)) as hosts:
        yield hosts


@pytest.fixture(scope="module")
def machines(lab: Lab) -> Iterator[list[Machine]]:
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp")))
        layers = install(folder)
        booted = [Machine(cleanup, overlay(cleanup, layers, folder / f"n{host}"), lab, host)
                  for host in (1, 2, 3)]
        for machine in booted:
            follow_readme(machine, booted[0])
        yield booted


@pytest.fixture
def n1(machines: list[Machine]) -> Iterator[Machine]:
    for machine in machines:
        machine("replicactl status --wait 30")
    yield machines[0]
    print(machines[0]("journalctl -n 40 -u replicad").text)


def put(machine: Machine, data: bytes) -> str:
    return machine("replicactl put -", stdin=data).text.strip()


def test_lintian_finds_no_error() -> None:
    run("lintian", "--fail-on", "error", *(BUILD / "deb").glob("*.changes"), timeout_s=600)


def test_the_readmes_first_commands_work(n1: Machine) -> None:
    printed = n1("\n".join(readme_commands(1))).text
    print(printed)
    assert printed.endswith(n1("cat /etc/os-release").text)


def test_the_service_is_confined(n1: Machine) -> None:
    assert n1(f"ps -o user= -p {n1.service('MainPID')}").text.strip() == "replicad"
    n1("systemd-analyze verify --man=no replicad.service replicad.socket")
    n1("systemd-analyze security --threshold=20 replicad")


def test_a_block_is_replicated_by_multicast(n1: Machine, machines: list[Machine]) -> None:
    data = os.urandom(20_000_000)
    before = int(n1("cat /sys/class/net/eth0/statistics/tx_bytes").text)
    block = put(n1, data)
    assert int(n1("cat /sys/class/net/eth0/statistics/tx_bytes").text) - before < 1.5 * len(data)
    for machine in machines:
        assert machine(f"replicactl get {block} --local").output == data
    wait_for(lambda: "3 of 3 nodes up; 4 of 4 disks working" in n1.service("StatusText"),
             "the status line")


def test_the_group_may_write_but_not_administer(n1: Machine) -> None:
    n1("useradd outsider; useradd -G replicad member")
    assert "denied" in n1("runuser -u outsider -- replicactl ls", check=False).errors.lower()
    n1("runuser -u member -- replicactl put -", stdin=b"mine")
    assert "root" in n1("runuser -u member -- replicactl drain n3", check=False).errors
    assert n1("runuser -u member -- cat /etc/replicad/cluster.key", check=False).code != 0


def test_a_reload_applies_a_good_file_and_fails_on_a_bad_one(n1: Machine) -> None:
    pid = n1.service("MainPID")
    n1("sed -i 's/^;max_clients.*/max_clients = many/' /etc/replicad/replicad.conf")
    assert n1("systemctl reload replicad", check=False).code != 0
    n1("sed -i 's/= many/= 77/' /etc/replicad/replicad.conf; systemctl reload replicad")
    wait_for(lambda: int(n1("replicactl status --json").json["clients"]["max_clients"]) == 77,
             "the new limit")
    assert n1.service("MainPID") == pid


def test_the_watchdog_restarts_a_frozen_daemon(n1: Machine, machines: list[Machine]) -> None:
    block = put(n1, b"before the freeze")
    n1("kill -STOP $(systemctl show --value -p MainPID replicad)")
    wait_for(lambda: n1.service("NRestarts") == "1", "the restart", 120)
    assert "Watchdog timeout" in n1("journalctl -u replicad").text
    assert n1(f"replicactl get {block} --local").output == b"before the freeze"

    entries = machines[1]("journalctl -o json -p warning REPLICAD_PEER=n1").text.splitlines()
    assert any("no link to n1" in json.loads(entry)["MESSAGE"] for entry in entries)


def test_a_stop_is_clean_and_a_client_starts_it_again(n1: Machine) -> None:
    block = put(n1, b"before the stop")
    n1("systemctl stop replicad")
    assert (n1.service("ActiveState"), n1.service("Result")) == ("inactive", "success")
    assert n1(f"replicactl get {block}").output == b"before the stop"
    assert n1.service("ActiveState") == "active"


@pytest.fixture
def hdfs(lab: Lab, machines: list[Machine], tmp_path: Path) -> Iterator[Client]:
    """The gateways as the README sets them up, and a client of their NameNode."""
    patient = {"dfs.heartbeat.interval": 3, "dfs.namenode.stale.datanode.interval": 30000}
    with Hadoop(lab, tmp_path, {**IMPATIENT, **patient}) as hadoop:
        hadoop.start_namenode()
        client = hadoop.client()
        script = "\n".join(line.removeprefix("sudo ") for line in readme_commands(0, "HDFS")
                           if not line.startswith("hdfs "))
        for host, machine in enumerate(machines, 1):
            machine(f"echo {lab.address(1)} nn1.example >>/etc/hosts")
            machine("apt install /root/replicad-hdfs_*.deb")
            assert machine.service("ActiveState", GATEWAY) == "inactive"
            machine("cd /root\n" + script.replace("10.0.0.1", lab.address(host)))
        hadoop.wait_for_datanodes(client, len(machines))
        yield client
        print(machines[0](f"journalctl -n 40 -u {GATEWAY}").text)


def test_the_gateway_serves_hadoop_under_its_unit(n1: Machine, hdfs: Client,
                                                  tmp_path: Path) -> None:
    def round_trip(name: str) -> None:
        data = content(20_000_000, name)  # enough for it to map the daemon's shared memory
        (tmp_path / name).write_bytes(data)
        hdfs.hdfs("dfs", "-put", tmp_path / name, f"/{name}")
        assert hdfs.hdfs("dfs", "-cat", f"/{name}").output == data
        assert hdfs.hdfs("dfs", "-checksum", f"/{name}").text.count("MD5")
        assert all(len(block["nodes"]) == 3 for block in hdfs("blocks", f"/{name}")[:-1])

    def registrations() -> int:
        return n1(f"journalctl -u {GATEWAY}").text.count("registered with NameNode")

    round_trip("first")
    pid = n1.service("MainPID", GATEWAY)
    assert n1(f"ps -o uid= -p {pid}").text.strip() != "0"
    assert "memfd:" in n1(f"cat /proc/{pid}/maps").text
    n1(f"systemd-analyze verify --man=no {GATEWAY}.service")
    n1(f"systemd-analyze security --threshold=20 {GATEWAY}")

    n1("systemctl restart replicad.socket replicad; replicactl status --wait 30")
    round_trip("after-the-daemon")
    assert n1.service("MainPID", GATEWAY) == pid

    for event in (f"systemctl kill -s KILL {GATEWAY}", "dpkg -i /root/replicad-hdfs_*.deb"):
        before = registrations()
        n1(event)
        wait_for(lambda: registrations() > before, "the gateway to come back")
    round_trip("after-the-gateway")

    n1(f"systemctl stop {GATEWAY}")
    assert n1.service("Result", GATEWAY) == "success"
    n1(f"systemctl start {GATEWAY}; apt-get purge -y {GATEWAY}")
    assert n1(f"pgrep -x {GATEWAY}", check=False).code == 1


def test_an_upgrade_restarts_it_and_a_purge_keeps_the_blocks(n1: Machine) -> None:
    block, pid = put(n1, b"outlives the package"), n1.service("MainPID")
    n1("dpkg -i /root/replicad_*.deb")
    assert n1.service("ActiveState") == "active" and n1.service("MainPID") != pid

    n1("cp /etc/replicad/replicad.conf /root; apt-get purge -y replicad")
    assert n1("pgrep -x replicad", check=False).code == 1
    n1("dpkg -i /root/replicad_*.deb; cp /root/replicad.conf /etc/replicad")
    n1("systemctl enable --now replicad")
    assert n1(f"replicactl get {block} --local").output == b"outlives the package"

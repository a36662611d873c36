"""Clean Debian systems on lab hosts, each booted under its own systemd."""

import os
import signal
from contextlib import ExitStack
from pathlib import Path

from harness import Daemon, Lab, Result, run, wait_for

INSTALL_TIMEOUT_S = 900
CLEAN_ENVIRONMENT = ["env", "-i", "PATH=/usr/sbin:/usr/bin:/sbin:/bin", "HOME=/root",
                     "DEBIAN_FRONTEND=noninteractive"]


def bootstrap(tree: Path) -> None:
    run("debootstrap", "--variant=minbase", "--include=systemd,systemd-sysv,dbus", "bookworm", tree,
        timeout_s=INSTALL_TIMEOUT_S)


def overlay(cleanup: ExitStack, layers: list[Path], folder: Path) -> Path:
    """A writable view of `layers`, topmost first. Its changes collect in folder/changes."""
    for name in ("changes", "work", "root"):
        (folder / name).mkdir(parents=True)
    run("mount", "-t", "overlay", "overlay", folder / "root", "-o",
        f"lowerdir={':'.join(map(str, layers))},upperdir={folder}/changes,workdir={folder}/work")
    cleanup.callback(run, "umount", folder / "root")
    return folder / "root"


def in_tree(root: Path, script: str) -> Result:
    return run("chroot", root, *CLEAN_ENVIRONMENT, "sh", "-ec", script, timeout_s=INSTALL_TIMEOUT_S)


def remove_cgroup(cgroup: Path) -> None:
    wait_for(lambda: "populated 0" in (cgroup / "cgroup.events").read_text(), "an empty cgroup")
    for folder, _, _ in os.walk(cgroup, topdown=False):
        os.rmdir(folder)


class Machine:
    def __init__(self, cleanup: ExitStack, root: Path, lab: Lab, host: int) -> None:
        self.root, self.name = root, f"n{host}"
        (root / "etc/hostname").write_text(f"{self.name}\n")
        # The kernel is the real machine's, so its settings are not the container's to change.
        (root / "etc/systemd/system/systemd-sysctl.service").symlink_to("/dev/null")
        (root / "lib/systemd/systemd-sysctl").unlink()

        hierarchy = run("findmnt", "-fno", "TARGET", "-t", "cgroup2").text.strip()
        self._cgroup = Path(hierarchy) / f"{lab.name}-{host}"
        self._cgroup.mkdir()
        cleanup.callback(remove_cgroup, self._cgroup)
        self._container = Daemon(self.name, root.with_name("log"))
        self._container.launch("unshare", "--mount", Path(__file__).with_name("boot"), root,
                               self.name, f"{lab.name}-{host}", self._cgroup)
        cleanup.callback(self._power_off)
        self._init = wait_for(self._find_init, f"{self.name} to boot")
        wait_for(lambda: self("systemctl is-active multi-user.target", check=False).code == 0,
                 f"{self.name} to finish booting")

    def _find_init(self) -> str:
        self._container.require_running()
        members = self._cgroup / "payload/init.scope/cgroup.procs"
        return members.read_text().partition("\n")[0] if members.exists() else ""

    def _power_off(self) -> None:
        if self._container.running:
            self._container.send_signal(signal.SIGTERM)
        self._container.wait_for_exit()

    def __call__(self, script: str, stdin: bytes = b"", check: bool = True) -> Result:
        """Runs a shell script there, as root."""
        return run("nsenter", "--all", "--target", self._init, *CLEAN_ENVIRONMENT, "sh", "-ec",
                   script, stdin=stdin, check=check)

    def service(self, name: str, unit: str = "replicad") -> str:
        """A property of the unit."""
        return self(f"systemctl show --value -p {name} {unit}").text.strip()

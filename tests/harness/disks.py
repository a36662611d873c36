"""File systems of their own for data directories. Needs root."""

from pathlib import Path

from .cluster import Cluster
from .process import Argument, run

MAKERS = {
    "ext4": ["mkfs.ext4", "-q", "-b", "4096", "-E", "lazy_itable_init=0,lazy_journal_init=0"],
    "xfs": ["mkfs.xfs", "-q"],
    "btrfs": ["mkfs.btrfs", "-q"],
}


class MountedDisk:
    """A new file system at `path`, on a loop device unless it is a tmpfs."""

    def __init__(self, cluster: Cluster, path: Path, kind: str = "ext4", size: str = "512M",
                 sector_bytes: int = 512) -> None:
        self.path = path
        self._cluster, self._kind, self._sector_bytes = cluster, kind, sector_bytes
        if kind == "tmpfs":
            self._mount("-t", "tmpfs", "-o", f"size={size}", "tmpfs")
        else:
            self._attach("truncate", "-s", size)
            run(*MAKERS[kind], self.device)
            self._mount(self.device)

    def _attach(self, *make_image: Argument) -> None:
        directory = self._cluster.directory
        self._image = directory / f"image{len(list(directory.glob('image*')))}"
        run(*make_image, self._image)
        device = self.device = run("losetup", "--find", "--show", "--sector-size",
                                   self._sector_bytes, self._image).text.strip()
        self._cluster.on_close(lambda: run("losetup", "--detach", device))

    def _mount(self, *arguments: Argument) -> None:
        run("mount", *arguments, self.path)
        self._cluster.on_close(lambda: run("umount", self.path, check=False))

    def unmount(self) -> None:
        run("umount", self.path)

    def cut_power(self) -> None:
        """What the file system has not yet written, its journal included, is lost."""
        run("xfs_io", "-x", "-c", "shutdown", self.path)

    def restore_power(self) -> None:
        """Mounts a copy, since another test's namespace may keep the dead file system alive."""
        self._attach("cp", "--sparse=always", self._image)
        self.unmount()
        self._mount(*(["-o", "nouuid"] if self._kind == "xfs" else []), self.device)

"""What the service does about a disk that hangs or fails. The disks are loop devices."""

import fcntl
import os
import socket
import struct
from contextlib import suppress
from pathlib import Path

from harness import Cluster, MakeCluster, run, wait_for

EXT4_IOC_SHUTDOWN = 0x8004587D
EXT4_GOING_FLAGS_NOLOGFLUSH = 2


def mount_new_disk(cluster: Cluster, path: Path, image_name: str) -> None:
    image = cluster.directory / image_name
    run("mkfs.ext4", "-q", image, "512M")
    run("mount", "-o", "loop", image, path)
    cluster.on_close(lambda: run("umount", path, check=False))


def break_disk(path: Path) -> None:
    folder = os.open(path, os.O_RDONLY)
    fcntl.ioctl(folder, EXT4_IOC_SHUTDOWN, struct.pack("I", EXT4_GOING_FLAGS_NOLOGFLUSH))
    os.close(folder)


def test_a_failed_disk_is_replaced_without_a_restart(make_cluster: MakeCluster) -> None:
    cluster = make_cluster(3, start=False)
    node, path = cluster[3], cluster[3].disks[0]
    mount_new_disk(cluster, path, "old.img")
    cluster.start()
    before = cluster[1].put(b"before")
    break_disk(path)
    during = cluster[1].put(b"during")
    wait_for(lambda: node.status()["store"]["disks"][0]["state"] == "failed", "the disk to fail")

    wait_for(lambda: run("umount", path, check=False).code == 0, "the daemon to let go of it")
    mount_new_disk(cluster, path, "new.img")
    node.format()
    node.reload()
    wait_for(lambda: node.holds(before) and node.holds(during), "the new disk to be refilled")
    assert node.get(before, "--local") == b"before"


def test_the_watchdog_goes_unfed_while_the_only_disk_hangs(make_cluster: MakeCluster) -> None:
    cluster = make_cluster(1, start=False)
    node, path = cluster[1], cluster[1].disks[0]
    mount_new_disk(cluster, path, "disk.img")
    node.format()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as supervisor:
        supervisor.bind(str(node.directory / "notify"))
        supervisor.setblocking(False)
        node.start(env={"NOTIFY_SOCKET": supervisor.getsockname(), "WATCHDOG_USEC": "1000000"})

        def heard() -> list[bytes]:
            messages = []
            with suppress(BlockingIOError):
                while True:
                    messages.append(supervisor.recv(4096))
            return messages

        def complaints() -> int:
            return node.log().count("leaving the watchdog to fire")

        node.put(b"warm")
        run("fsfreeze", "--freeze", path)
        try:
            node.ctl("put", "-", "--timeout", "0.2", stdin=b"stuck", check=False)
            wait_for(lambda: (heard(), complaints())[1], "the daemon to notice")
            heard()
            seen = complaints()
            wait_for(lambda: complaints() > seen, "the next tick")
            assert b"WATCHDOG=1" not in heard()
        finally:
            run("fsfreeze", "--unfreeze", path)
        wait_for(lambda: b"WATCHDOG=1" in heard(), "the watchdog to be fed again")
        node.stop()

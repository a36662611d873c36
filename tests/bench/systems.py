"""replicad and its peers, each set up for three synced copies."""

import itertools
import re
import shutil
import threading
import uuid
from pathlib import Path
from typing import Optional

from bench.results import Figures
from bench.system import HOSTS, PROGRAMS, System
from harness import BUILD, KIB, Cluster, Daemon, Result, run, wait_for
from harness.cluster import TMPFS_DIRECTORY
from harness.process import Argument
from hdfs.hadoop import FULL_SPEED, Hadoop


def are_installed(*programs: str) -> bool:
    return all(shutil.which(program) for program in programs)


def version_in(text: str) -> str:
    return re.findall(r"\d+\.\d+(?:\.\d+)?", text)[0]


class Replicad(System):
    name = "replicad"

    @staticmethod
    def is_installed() -> bool:
        return True

    def start(self) -> None:
        self.cluster = self.cleanup.enter_context(
            Cluster(3, lab=self.lab, tmpfs=self.directory.is_relative_to(TMPFS_DIRECTORY)))

    def version(self) -> str:
        return self.cluster[1].status()["version"]

    def storage_pids(self) -> list[int]:
        return [node.pid for node in self.cluster]

    def load(self, host: int, *arguments: Argument) -> Figures:
        return run(PROGRAMS / "load-replica", self.cluster[host].socket, *arguments).json

    def discard(self, name: str, mib: int) -> None:
        """Nothing: the deletes would set off compaction during the next measurement."""

    def bench(self, *options: Argument) -> Figures:
        return self.cluster[1].json("bench", "--keep", *options)

    def small(self, operation: str, size_bytes: int, streams: int, seconds: float) -> Figures:
        if operation == "append":
            return super().small(operation, size_bytes, streams, seconds)
        return self.bench("--size", size_bytes, "--depth", streams, "--time", seconds)

    def random_reads_per_s(self, seconds: float) -> Optional[float]:
        return self.bench("--read", "--size", "4M", "--range", "4K", "--depth", 32,
                          "--time", seconds)["ops_per_s"]


class Hdfs(System):
    name = "HDFS"

    @staticmethod
    def is_installed() -> bool:
        return (BUILD / "hadoop/classpath").exists()

    def start(self) -> None:
        self.hadoop = self.cleanup.enter_context(
            Hadoop(self.lab, self.directory, java_options=FULL_SPEED))
        self.clients = {1: self.hadoop.start_stock()}
        self.clients.update({host: self.hadoop.client(host) for host in HOSTS[1:]})
        for host in HOSTS:  # for the compilers of the Java machines
            self.bulk(host, self.new_name(), 64)
        self.small("append", 4 * KIB, 8, 2)
        self.small("create", 4 * KIB, 8, 2)

    def version(self) -> str:
        return version_in((BUILD / "hadoop/classpath").read_text().partition("hadoop-hdfs")[2])

    def storage_pids(self) -> list[int]:
        return [node.pid for node in self.hadoop.datanodes.values()]

    def load(self, host: int, *arguments: Argument) -> Figures:
        operation, name, size_bytes, streams, ms = arguments
        return self.clients[host]("small", operation, f"/{name}", size_bytes, streams,
                                  max(1, int(str(ms)) // 1000))

    def bulk(self, host: int, name: str, mib: int) -> None:
        """A sync every 100 ms stands in for sync-behind-writes, which needs the native library."""
        ended = threading.Event()

        def sync_meanwhile() -> None:
            while not ended.wait(0.1):
                self.sync_disk()

        if host == 1:
            threading.Thread(target=sync_meanwhile).start()
        try:
            self.clients[host]("bulk", f"/{name}", mib)
        finally:
            ended.set()

    def discard(self, name: str, mib: int) -> None:
        self.clients[1].hdfs("dfs", "-rm", f"/{name}")


class Ceph(System):
    """RADOS. Each BlueStore is a file written in full, so that no sync waits for an allocation."""

    name = "Ceph"
    OSD_MIB = 3072

    @staticmethod
    def is_installed() -> bool:
        return are_installed("ceph-mon", "ceph-osd", "rados", str(PROGRAMS / "load-rados"))

    def on(self, host: int, *command: Argument, stdin: bytes = b"") -> Result:
        return run(*self.lab.prefix(host), *command, stdin=stdin,
                   env={"CEPH_CONF": str(self.directory / "ceph.conf")})

    def configure(self, fsid: str) -> Path:
        home = self.directory
        quiet = ["ms", "osd", "bluestore", "bluefs", "bdev", "rocksdb", "optracker", "auth"]
        lines = [
            "[global]", f"fsid = {fsid}", f"mon_host = v2:{self.lab.address(1)}:3300",
            f"public_network = {self.lab.address(0)}/24", "ms_bind_msgr1 = false",
            *(f"auth_{part}_required = none" for part in ("cluster", "service", "client")),
            f"run_dir = {home}", f"crash_dir = {home}", f"admin_socket = {home}/$name.asok",
            f"log_file = {home}/$name.debug", f"mon_cluster_log_file = {home}/cluster.log",
            f"mon_data = {home}/mon", f"osd_data = {home}/osd$id",
            "osd_pool_default_size = 3", "osd_pool_default_min_size = 3",
            "osd_pool_default_pg_autoscale_mode = off",
            *(f"debug_{part} = 0/0" for part in quiet),
            "[osd]", "crush_location = root=default host=host$id",
            "bluestore_debug_enforce_settings = hdd",  # faster here than ssd, on small writes
        ]
        (home / "ceph.conf").write_text("\n".join(lines) + "\n")
        return home / "ceph.conf"

    def start_osd(self, host: int, configuration: Path) -> Daemon:
        identity, home = str(uuid.uuid4()), self.directory / f"osd{host}"
        self.on(1, "ceph", "--connect-timeout", 30, "osd", "new", identity, host)
        home.mkdir()
        run("dd", "if=/dev/zero", f"of={home}/block", "bs=4M", f"count={self.OSD_MIB // 4}",
            "oflag=direct")
        self.on(host, "ceph-osd", "-i", host, "--mkfs", "--osd-uuid", identity, "--no-mon-config")
        return self.daemon(host, f"osd{host}", "ceph-osd", "-c", configuration, "-f", "-i", host)

    def start(self) -> None:
        fsid, monmap = str(uuid.uuid4()), self.directory / "monmap"
        configuration = self.configure(fsid)
        self.on(1, "monmaptool", "--create", "--fsid", fsid, "--addv", "a",
                f"[v2:{self.lab.address(1)}:3300]", monmap)
        self.on(1, "ceph-mon", "-i", "a", "--mkfs", "--monmap", monmap)
        self.daemon(1, "mon", "ceph-mon", "-c", configuration, "-f", "-i", "a")
        self.osds = [self.start_osd(host, configuration) for host in HOSTS]
        wait_for(lambda: "3 up" in self.on(1, "ceph", "osd", "stat").text, "three OSDs")
        for flag in ("noscrub", "nodeep-scrub"):
            self.on(1, "ceph", "osd", "set", flag)
        self.on(1, "ceph", "osd", "pool", "create", "bench", 64, 64)
        self.small("create", 4 * KIB, 128, 1)  # returns once the placement groups serve

    def version(self) -> str:
        return version_in(run("ceph-osd", "--version").text)

    def storage_pids(self) -> list[int]:
        return [osd.pid for osd in self.osds]

    def load(self, host: int, *arguments: Argument) -> Figures:
        return self.on(host, PROGRAMS / "load-rados", "bench", *arguments).json

    def discard(self, name: str, mib: int) -> None:
        self.on(1, "rados", "-p", "bench", "rm", *(f"{name}.{i}" for i in range(mib // 4)))

    def random_reads_per_s(self, seconds: float) -> Optional[float]:
        bench: list[Argument] = ["rados", "-p", "bench", "bench"]
        self.on(1, *bench, 2, "write", "-b", 4 * KIB, "-t", 32, "--no-cleanup")
        report = self.on(1, *bench, max(1, int(seconds)), "rand", "-t", 32).text
        return float(re.findall(r"Average IOPS: *(\d+)", report)[0])


class Mounted(System):
    """A FUSE file system. Each host's mount is private to one of its daemons."""

    mounters: dict[int, Daemon]

    @property
    def mount(self) -> Path:
        return self.directory / "mount"

    def inside(self, host: int, *command: Argument, check: bool = True) -> Result:
        return run("nsenter", "-t", self.mounters[host].pid, "-m", "-n", *command, check=check)

    def until_it_works(self, host: int, *command: Argument) -> None:
        wait_for(lambda: self.inside(host, *command, check=False).code == 0, str(command))

    def load(self, host: int, *arguments: Argument) -> Figures:
        folder = self.mount / str(arguments[1])
        self.inside(host, "mkdir", folder)
        return self.inside(host, PROGRAMS / "load-files", folder, *arguments).json

    def discard(self, name: str, mib: int) -> None:
        self.inside(1, "rm", "-r", self.mount / name)


class MooseFs(Mounted):
    """It answers fsync before its chunkservers sync, so only its bulk figures are durable."""

    name = "MooseFS"

    @staticmethod
    def is_installed() -> bool:
        return are_installed("mfsmaster", "mfschunkserver", "mfsmount")

    def file(self, name: str, *lines: object) -> Path:
        (self.directory / name).write_text("".join(f"{line}\n" for line in lines))
        return self.directory / name

    def start(self) -> None:
        common = ["WORKING_USER = root", "WORKING_GROUP = root", "NICE_LEVEL = 0"]
        home, master_address = self.directory / "master", self.lab.address(1)
        home.mkdir()
        self.mount.mkdir()
        (home / "metadata.mfs").write_text("MFSM NEW")
        exports = self.file("exports", f"{self.lab.address(0)}/24 / rw,alldirs,admin,maproot=0:0")
        settings = self.file("master.cfg", *common, f"DATA_PATH = {home}",
                             f"EXPORTS_FILENAME = {exports}")
        self.daemon(1, "master", "mfsmaster", "-f", "-c", settings).wait_for_log("initialized")
        self.servers, self.mounters = [], {}
        for host in HOSTS:
            home = self.directory / f"chunks{host}"
            (home / "disk").mkdir(parents=True)
            settings = self.file(
                f"chunks{host}.cfg", *common, f"DATA_PATH = {home}",
                f"HDD_CONF_FILENAME = {self.file(f'disks{host}', home / 'disk')}",
                f"MASTER_HOST = {master_address}", "HDD_FSYNC_BEFORE_CLOSE = 1",
                "HDD_TEST_SPEED = 0")
            self.servers.append(
                self.daemon(host, f"chunks{host}", "mfschunkserver", "-f", "-c", settings))
            self.mounters[host] = self.daemon(host, f"mount{host}", "mfsmount", self.mount, "-f",
                                              "-H", master_address, "-o", "mfsnice=0")
            self.until_it_works(host, "mountpoint", self.mount)
        self.inside(1, "mfssetgoal", 3, self.mount)
        self.inside(1, "mfssettrashtime", 0, self.mount)
        wait_for(self.makes_three_copies, "three chunkservers")

    def makes_three_copies(self) -> bool:
        name = self.new_name()
        self.bulk(1, name, 4)
        return "copy 3" in self.inside(1, "mfsfileinfo", self.mount / name / f"{name}.0").text

    def version(self) -> str:
        return version_in(run("mfsmaster", "-v", check=False).text)

    def storage_pids(self) -> list[int]:
        return [server.pid for server in self.servers]

    def bulk(self, host: int, name: str, mib: int) -> None:
        super().bulk(host, name, mib)
        self.sync_disk()


class GlusterFs(Mounted):
    name = "GlusterFS"

    # `ip netns exec` gives each command mounts of its own, so each glusterd gets its own state.
    WITH_OWN_STATE = """mount --bind "$0/state" /var/lib/glusterd
        mount --bind "$0/log" /var/log/glusterfs; mount --bind "$0/run" /run; exec glusterd -N"""

    @staticmethod
    def is_installed() -> bool:
        return are_installed("glusterd", "glusterfs")

    def home(self, host: int) -> Path:
        return self.directory / f"host{host}"

    def peers_have_met(self) -> bool:
        return all(self.inside(host, "gluster", "peer", "status").text.count(
            "Peer in Cluster (Connected)") == len(HOSTS) - 1 for host in HOSTS)

    def start(self) -> None:
        self.mount.mkdir()
        for host, part in itertools.product(HOSTS, ("state", "run", "log", "brick")):
            (self.home(host) / part).mkdir(parents=True)
        self.mounters = {host: self.daemon(host, f"glusterd{host}", "sh", "-ec",
                                           self.WITH_OWN_STATE, self.home(host)) for host in HOSTS}
        for host in HOSTS:
            wait_for((self.home(host) / "run/glusterd.socket").exists, "glusterd")
        bricks = " ".join(f"{self.lab.address(host)}:{self.home(host)}/brick" for host in HOSTS)
        for host in HOSTS[1:]:
            self.until_it_works(1, "gluster", "peer", "probe", self.lab.address(host))
        wait_for(self.peers_have_met, "the peers to meet")  # or creating the volume can hang
        for command in (f"volume create bench replica 3 {bricks} force",
                        "volume set bench cluster.quorum-type fixed",
                        "volume set bench cluster.quorum-count 3", "volume start bench"):
            self.until_it_works(1, "gluster", "--mode=script", *command.split())
        for host in HOSTS:
            self.inside(host, "glusterfs", "-s", self.lab.address(host), "--volfile-id", "bench",
                        self.mount)
            self.until_it_works(host, "touch", self.mount / f"ready{host}")

    def version(self) -> str:
        return version_in(run("glusterfs", "--version").text)

    def storage_pids(self) -> list[int]:
        return [int(path.read_text())
                for path in self.directory.glob("host*/run/gluster/vols/bench/*brick.pid")]


SYSTEMS: dict[str, type[System]] = {"replicad": Replicad, "hdfs": Hdfs, "ceph": Ceph,
                                    "moosefs": MooseFs, "glusterfs": GlusterFs}

"""Stock Hadoop in a lab: NameNodes, DataNodes and clients. Needs `make hadoop`."""

import base64
import json
import subprocess
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Mapping, Optional
from xml.sax.saxutils import escape

from harness import BUILD, Daemon, Lab, Result, run, wait_for
from harness.process import Argument, command_line

Properties = Mapping[str, object]

SERVERS = "org.apache.hadoop.hdfs.server"
NAMENODE_PORT = 8020
QUICK_START = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx512m"]
FULL_SPEED = ["-Xmx1g"]

PROPERTIES: Properties = {
    "dfs.namenode.datanode.registration.ip-hostname-check": "false",
    "dfs.namenode.redundancy.considerLoad": "false",
    "dfs.namenode.handler.count": 32,
    "dfs.namenode.name.dir": "file://${hadoop.tmp.dir}/name",
    "dfs.datanode.data.dir": "file://${hadoop.tmp.dir}/data",
    "dfs.datanode.hostname": "${address}",
    "dfs.block.scanner.volume.bytes.per.second": 0,
}

LOGGING = """\
log4j.rootLogger=${level},errors
log4j.appender.errors=org.apache.log4j.ConsoleAppender
log4j.appender.errors.target=System.err
log4j.appender.errors.layout=org.apache.log4j.PatternLayout
log4j.appender.errors.layout.ConversionPattern=%d{ABSOLUTE} %p %c{1}: %m%n
log4j.logger.org.apache.hadoop.hdfs.server.namenode.FSNamesystem.audit=WARN
"""


class HadoopError(Exception):
    """An exception in the client's JVM."""


class Server(Daemon):
    def stop(self) -> None:
        """A JVM takes seconds over an orderly end, and has no clean exit code to show for it."""
        self.kill()


class Client:
    """One JVM that runs the methods of java/Client.java: client("create", "/a", 3, MIB)."""

    def __init__(self, command: list[Argument], log_path: Path) -> None:
        with log_path.open("ab") as log:
            self._process = subprocess.Popen(command_line(command), stdin=subprocess.PIPE,
                                             stdout=subprocess.PIPE, stderr=log)

    def begin(self, *words: Argument) -> None:
        assert self._process.stdin
        self._process.stdin.write(json.dumps([str(word) for word in words]).encode() + b"\n")
        self._process.stdin.flush()

    def finish(self) -> Any:
        assert self._process.stdout
        answer = json.loads(self._process.stdout.readline() or '{"error": "the JVM ended"}')
        if "error" in answer:
            raise HadoopError(answer["error"])
        return answer.get("value")

    def __call__(self, *words: Argument) -> Any:
        self.begin(*words)
        return self.finish()

    def hdfs(self, *words: Argument, check: bool = True) -> Result:
        """As the `hdfs` command: hdfs("dfs", "-put", source, "/a")."""
        code, output, errors = self("tool", *words)
        result = Result(code, base64.b64decode(output), errors)
        assert not (check and code), f"hdfs {words} ended with {code}:\n{errors}{result.text}"
        return result

    def kill(self) -> None:
        with self._process:
            self._process.kill()


class Hadoop:
    """A context manager. Its files go in `directory`, and its first NameNode on host 1."""

    def __init__(self, lab: Lab, directory: Path, properties: Optional[Properties] = None,
                 java_options: Optional[list[str]] = None, log_level: str = "WARN") -> None:
        self.lab, self.directory = lab, directory
        self.namenodes: dict[int, Server] = {}
        self.datanodes: dict[int, Server] = {}
        self._java_options = [*(java_options or QUICK_START), f"-Dlevel={log_level}"]
        self._cleanup = ExitStack()
        self.client_log = directory / "client.log"
        self.configuration = directory / "conf"
        for page in ("hdfs", "datanode", "static"):  # the jars lack them, and the servers insist
            (self.configuration / "webapps" / page).mkdir(parents=True)
        (self.configuration / "log4j.properties").write_text(LOGGING)
        self.address = f"{lab.address(1)}:{NAMENODE_PORT}"
        everything: Properties = {
            "fs.defaultFS": f"hdfs://{self.address}", "hadoop.tmp.dir": "${home}",
            **PROPERTIES, **(properties or {})}
        site = "".join(f"<property><name>{name}</name><value>{escape(str(value))}</value>"
                       "</property>\n" for name, value in everything.items())
        for name in ("core-site.xml", "hdfs-site.xml"):
            (self.configuration / name).write_text(f"<configuration>\n{site}</configuration>\n")

    def __enter__(self) -> "Hadoop":
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def java(self, host: int, *words: Argument, classes: str = "client",
             test_jars: bool = False) -> list[Argument]:
        jars = [jar for jar in (BUILD / "hadoop/classpath").read_text().split(":")
                if test_jars or not jar.endswith(("-tests.jar", "-test-sources.jar"))]
        path = [str(self.configuration), str(BUILD / "hadoop" / classes), *jars]
        return [*self.lab.prefix(host), "java", *self._java_options, "-XX:-UsePerfData",
                "-Djava.net.preferIPv4Stack=true", f"-Daddress={self.lab.address(host)}",
                f"-Dhome={self.home(host)}", f"-Djava.io.tmpdir={self.directory}",
                "-cp", ":".join(path), *words]

    def home(self, host: int) -> Path:
        return self.directory / f"host{host}"

    def _server(self, name: str) -> Server:
        server = Server(name, self.directory / f"{name}.log")
        self._cleanup.callback(server.close)
        return server

    def format(self) -> None:
        run(*self.java(1, f"{SERVERS}.namenode.NameNode", "-format", "-force"))

    def start_namenode(self, host: int = 1) -> None:
        if not self.home(1).joinpath("name").exists():
            self.format()
        if host not in self.namenodes:
            self.namenodes[host] = self._server(f"namenode{host}")
        self.namenodes[host].launch(*self.java(host, f"{SERVERS}.namenode.NameNode"))

    def start_datanode(self, host: int) -> None:
        self.datanodes[host] = self._server(f"datanode{host}")
        self.datanodes[host].launch(*self.java(host, f"{SERVERS}.datanode.DataNode"))

    def client(self, host: int = 1) -> Client:
        client = Client(self.java(host, "Client"), self.client_log)
        self._cleanup.callback(client.kill)
        return client

    def log_tails(self) -> str:
        client = Daemon("client", self.client_log)
        logs = [*self.namenodes.values(), *self.datanodes.values(), client]
        return "\n".join(log.log_tail() for log in logs)

    def wait_for_datanodes(self, client: Client, count: int) -> None:
        """Until that many are live and have reported their blocks."""
        def ready() -> bool:
            for server in (*self.namenodes.values(), *self.datanodes.values()):
                server.require_running()
            try:
                nodes = client("nodes").values()
            except HadoopError:
                return False
            return len(nodes) == count and all(node["reported_ms"] for node in nodes)

        wait_for(ready, f"{count} DataNodes", 180)

    def start_stock(self, hosts: int = 3) -> Client:
        """A NameNode, a stock DataNode on each host, and a client on host 1."""
        self.start_namenode()
        for host in range(1, hosts + 1):
            self.start_datanode(host)
        client = self.client()
        self.wait_for_datanodes(client, hosts)
        return client

"""The Unix socket, through a client written from replicad-client-protocol(7) alone."""

import json
import mmap
import os
import random
import socket
import struct
from contextlib import ExitStack
from typing import Any, Callable, Iterator

import pytest

from harness import KIB, MIB, Cluster, Node, wait_for

(HELLO, CANCEL, OPEN, APPEND, BARRIER, READ, GRANT, STAT, DELETE, COPY, DROP, LIST, USAGE,
 SUBSCRIBE, ADMIN, SHARE) = range(1, 17)
(WELCOME, GOODBYE, END, OPENED, CREDIT, REACHED, FOUND, DATA, PAGE, SPACE, SUBSCRIBED, EVENT,
 ANSWER) = range(128, 141)
OK, INVALID, DAMAGED, LIMIT = 0, 1, 8, 15
FLUSH, COMMIT = b"\0", b"\2"
HEADER = struct.Struct("<IIQB")
IN_RING = 1 << 31
MAX_CLIENTS, MAX_OPEN_BLOCKS = 12, 20


def crc32c(data: bytes) -> int:
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    return crc ^ 0xFFFFFFFF


def message(kind: int, call: int, head: bytes = b"", payload: bytes = b"") -> bytes:
    return HEADER.pack(len(head), len(payload), call, kind) + head + payload


def name(text: str) -> bytes:
    return bytes([len(text)]) + text.encode()


def block(block_id: bytes = bytes(16)) -> bytes:
    return name("default") + block_id + struct.pack("<QB", 0, 0)


def hello(version: int = 1) -> bytes:
    return message(HELLO, 0, b"REPL" + struct.pack("<H", version))


def opening(call: int) -> bytes:
    return message(OPEN, call, block() + struct.pack("<H??QQQQI", 0, True, False, 0, 0, 0, 0, 0))


def append(call: int, offset: int, piece: bytes, flipped_bits: int = 0) -> bytes:
    return message(APPEND, call, struct.pack("<QQI", 0, offset, crc32c(piece) ^ flipped_bits),
                   piece)


def read(call: int, block_id: bytes) -> bytes:
    return message(READ, call, block(block_id) + struct.pack("<QQQ??", 0, 2**64 - 1, 2**32, 0, 0))


class Connection:
    def __init__(self, connected: socket.socket) -> None:
        self.socket = connected
        self.send = connected.sendall

    def take(self, count: int) -> bytes:
        data = b""
        while len(data) < count:
            more = self.socket.recv(count - len(data))
            assert more, "the daemon closed the connection"
            data += more
        return data

    def expect(self, wanted: int) -> tuple[bytes, bytes]:
        """The head and the payload of the next reply of that type."""
        while True:
            head_bytes, payload_bytes, _, kind = HEADER.unpack(self.take(HEADER.size))
            head, payload = self.take(head_bytes), self.take(payload_bytes)
            if kind == wanted:
                return head, payload
            assert kind not in (END, GOODBYE), head

    def expect_code(self, kind: int, code: int, mention: str = "") -> bytes:
        """Returns what follows the code and the text."""
        head, _ = self.expect(kind)
        text_end = 3 + struct.unpack_from("<H", head, 1)[0]
        assert head[0] == code and mention in head[3:text_end].decode(), head
        return head[text_end:]


Connect = Callable[..., Connection]


@pytest.fixture(scope="module")
def node() -> Iterator[Node]:
    with Cluster(1, tmpfs=True, settings={
            "cluster": {"replicas": 1, "min_replicas": 1},
            "node": {"max_clients": MAX_CLIENTS, "max_open_blocks": MAX_OPEN_BLOCKS}}) as cluster:
        yield cluster[1]


@pytest.fixture
def connect(node: Node) -> Iterator[Connect]:
    """Afterwards the daemon must have let go of everything, and still serve."""
    with ExitStack() as cleanup:
        def make(greet: bool = True) -> Connection:
            connection = Connection(cleanup.enter_context(node.connect()))
            if greet:
                connection.send(hello())
                connection.expect(WELCOME)
            return connection

        yield make

    def released() -> bool:
        reply = node.ctl("status", "--json", check=False)
        clients = reply.json.get("clients", {}) if reply.output else {}
        return (clients.get("connected"), clients.get("open_blocks")) == (1, 0)

    wait_for(released, "the daemon to let go of its clients")
    assert node.get(node.put(b"still here")) == b"still here"


def counter(node: Node, which: str) -> Any:
    return node.status()["counters"]["clients"][which]


def test_a_block_is_written_and_read_a_byte_at_a_time(connect: Connect) -> None:
    client = connect()
    first, second = bytes(range(250)) * 16, b"x" * 96
    for byte in (opening(1) + append(1, 0, first) + message(BARRIER, 1, FLUSH)
                 + append(1, 4000, second) + message(BARRIER, 1, COMMIT)):
        client.send(bytes([byte]))
    block_id = client.expect_code(OPENED, OK)[:16]
    assert struct.unpack_from("<16sQQ", client.expect_code(REACHED, OK)) == (block_id, 1, 4000)
    assert struct.unpack_from("<16sQQB", client.expect_code(END, OK)) == (block_id, 1, 4096, 3)

    client.send(read(2, block_id))
    assert struct.unpack("<QQBQ", client.expect(FOUND)[0]) == (1, 4096, 3, 4096)
    assert client.expect(DATA) == (struct.pack("<QI", 0, crc32c(first + second)), first + second)
    client.expect_code(END, OK)
    client.send(message(ADMIN, 3, name("status"), b"{}"))
    assert json.loads(client.expect(ANSWER)[1])["latency"]["commit"]["count"] >= 1


@pytest.mark.parametrize("request_bytes, code, mention", [
    (b"GET / HTTP/1.1\r\nHost: example\r\n\r\n", INVALID, "hello"),
    (hello(2), INVALID, "protocol 2"),
    (hello() + hello(), INVALID, "malformed hello"),
    (hello() + message(STAT, 1, block()[:-1]), INVALID, "malformed stat"),
    (hello() + message(STAT, 1, block() + b"\0"), INVALID, "malformed stat"),
    (hello() + message(USAGE, 1, name("a/b")), INVALID, "malformed usage"),
    (hello() + opening(1) + opening(1), INVALID, "in use"),
    (hello() + opening(1) + message(BARRIER, 1, b"\7"), INVALID, "malformed barrier"),
    (hello() + opening(1) + message(GRANT, 1, bytes(8)), INVALID, "malformed grant"),
    (hello() + HEADER.pack(20, 2**32 - 1, 1, APPEND), LIMIT, "262144"),
    (hello() + HEADER.pack(20, IN_RING | 1, 1, APPEND), INVALID, "no memory is shared"),
    (hello() + HEADER.pack(2**32 - 1, 0, 1, OPEN), LIMIT, "4096"),
], ids=lambda value: value if isinstance(value, str) else "")
def test_a_malformed_request_is_named_and_ends_the_connection(
        connect: Connect, request_bytes: bytes, code: int, mention: str) -> None:
    client = connect(greet=False)
    client.send(request_bytes)
    client.expect_code(GOODBYE, code, mention)
    assert client.socket.recv(1) == b""


@pytest.mark.parametrize("request_bytes, code, mention", [
    (message(99, 1, b"from the future"), INVALID, "request 99"),
    (opening(1) + append(1, 0, b"data", flipped_bits=1), DAMAGED, "checksum"),
    (opening(1) + append(1, 5, b"a gap"), INVALID, ""),
    (opening(1) + message(APPEND, 1, bytes(16 + 4 * 17), bytes(68 * KIB)), LIMIT, "credit"),
], ids=["unknown", "checksum", "gap", "credit"])
def test_a_bad_call_fails_alone(connect: Connect, request_bytes: bytes, code: int,
                                mention: str) -> None:
    client = connect()
    client.send(request_bytes + message(BARRIER, 1, COMMIT))
    client.expect_code(END, code, mention)
    client.send(message(USAGE, 2, name("default")))
    client.expect(SPACE)


def test_shared_memory_cannot_be_shrunk_or_changed_after_the_fact(connect: Connect,
                                                                  node: Node) -> None:
    client = connect()
    client.send(message(SHARE, 1))
    _, (descriptor,), _, _ = socket.recv_fds(client.socket, 1000, 1)
    with os.fdopen(descriptor), mmap.mmap(descriptor, 0) as memory:
        with pytest.raises(PermissionError):
            os.ftruncate(descriptor, 0)
        assert struct.unpack_from("=Q", memory) == (2 * MIB,)
        client.send(opening(2))
        for start, offset, piece in ((4096, 0, b"first"), (4096 + 64, 5, b"second")):
            memory[start:start + len(piece)] = piece
            client.send(HEADER.pack(20, IN_RING | len(piece), 2, APPEND)
                        + struct.pack("<QQI", 0, offset, crc32c(piece)))
        wait_for(lambda: struct.unpack_from("=Q", memory) == (2 * MIB + 70,), "room in the ring")
        memory[:8192] = b"\xff" * 8192
        client.send(message(BARRIER, 2, COMMIT))
        assert node.get(client.expect_code(END, OK)[:16].hex()) == b"firstsecond"


def test_the_library_moves_bulk_through_shared_memory(node: Node) -> None:
    data = random.Random(2).randbytes(30 * MIB + 1)
    before = counter(node, "shared_memory_bytes")
    block_id = node.put(data)
    written = counter(node, "shared_memory_bytes")
    assert node.get(block_id) == data
    assert before < written < counter(node, "shared_memory_bytes")


def test_clients_past_the_limit_are_told_so(connect: Connect, node: Node) -> None:
    clients = [connect() for _ in range(MAX_CLIENTS)]
    connect(greet=False).expect_code(GOODBYE, LIMIT, f"max_clients of {MAX_CLIENTS}")
    assert "max_clients" in node.ctl("ls", check=False).errors
    clients[0].socket.close()
    wait_for(lambda: node.ctl("ls", check=False).code == 0, "the place to be free")


def test_open_blocks_past_the_limit_are_refused(connect: Connect) -> None:
    holder, other = connect(), connect()
    for call in range(MAX_OPEN_BLOCKS):
        holder.send(opening(call))
        holder.expect(OPENED)
    other.send(opening(1) + append(1, 0, b"ignored"))
    other.expect_code(END, LIMIT, f"max_open_blocks of {MAX_OPEN_BLOCKS}")
    holder.send(message(CANCEL, 0) + opening(99))
    holder.expect(OPENED)


def test_stuck_clients_hold_up_no_other_and_take_bounded_memory(connect: Connect,
                                                                node: Node) -> None:
    data = random.Random(1).randbytes(16 * MIB)
    block_id = node.put(data)
    for _ in range(8):
        connect().send(b"".join(read(call, bytes.fromhex(block_id)) for call in range(100)))
    connect().send(opening(1) + append(1, 0, b"half of it")[:-5])
    pauses = counter(node, "input_pauses")
    deaf = connect()
    deaf.send(b"".join(message(ADMIN, call, name("status")) for call in range(1000)))
    wait_for(lambda: counter(node, "input_pauses") > pauses, "the daemon to stop reading")

    read_before = node.status()["counters"]["replicate"]["read_bytes"]
    assert node.get(node.put(data)) == data
    assert node.status()["counters"]["replicate"]["read_bytes"] - read_before < 48 * MIB
    for _ in range(1000):
        deaf.expect(ANSWER)
        deaf.expect_code(END, OK)


def test_a_subscriber_that_is_too_far_behind_is_told(connect: Connect, node: Node) -> None:
    node.put(b"an event")
    client = connect()
    client.send(message(SUBSCRIBE, 1, struct.pack("<BQH", 3, 0, 0)))
    client.expect_code(END, OK)
    missed, number = struct.unpack_from("<BQ", client.expect(EVENT)[0])
    assert missed == 255
    assert struct.unpack_from("<BQ", client.expect(EVENT)[0])[1] == number + 1

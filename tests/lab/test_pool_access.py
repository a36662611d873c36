"""Pools keep other Unix users out. It needs root, to become them."""

import shutil

from harness import BUILD, MakeCluster, Result, run

MEMBER, STRANGER, TEAM = 61001, 61002, 61003
DENIED = 5


def test_a_user_outside_a_pool_can_neither_read_list_nor_delete(make_cluster: MakeCluster) -> None:
    cluster = make_cluster(3, settings={"pool secret": {"users": MEMBER, "groups": TEAM}})
    program = shutil.copy(BUILD / "replicactl", cluster.directory)
    node = cluster[2]
    socket_group = node.socket.stat().st_gid

    def as_user(user: int, *command: str, team: bool = False) -> Result:
        groups = f"{socket_group},{TEAM}" if team else str(socket_group)
        return run("setpriv", "--reuid", user, "--regid", user, "--groups", groups, program,
                   "-s", node.socket, *command, stdin=b"theirs", check=False)

    pool = ("--pool", "secret")
    terms = ("--bytes", "1M", "--rate", "1M", "--duration", "1h")
    block = as_user(MEMBER, "put", "-", *pool).text.strip()
    booking = as_user(MEMBER, "reserve", *terms, *pool).text.strip()
    assert as_user(STRANGER, "get", block, *pool, team=True).output == b"theirs"

    for command in (("get", block), ("get", block, "--local"), ("stat", block), ("ls",),
                    ("ls", "--local"), ("rm", block), ("put", "-"), ("locate", block),
                    ("locate", "--explain"), ("reserve", *terms)):
        result = as_user(STRANGER, *command, *pool)
        assert (result.code, result.output) == (DENIED, b""), command
    assert as_user(STRANGER, "reservations", "release", booking).code == DENIED
    assert as_user(STRANGER, "put", "-", "--reservation", booking).code != 0
    for listing in "pools", "reservations", "events":
        result = as_user(STRANGER, listing)
        assert result.code == 0 and "secret" not in result.text and block not in result.text

    assert as_user(STRANGER, "put", "-").code == 0
    assert as_user(MEMBER, "get", block, *pool).output == b"theirs"
    assert as_user(MEMBER, "reservations", "release", booking).code == 0

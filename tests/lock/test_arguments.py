"""Input as it is typed, bad input, and keys of other types."""

from itertools import permutations

import pytest

from tests.lock.helpers import acquire, info, release, request

ACQUIRE = "LOCK.ACQUIRE k EX 5"
BAD = [
    ("LOCK.ACQUIRE", "wrong number"),
    ("LOCK.ACQUIRE k OWNER ann", "EX"),
    ("LOCK.ACQUIRE k EX 0", "EX"),
    ("LOCK.ACQUIRE k PX -1", "PX"),
    ("LOCK.ACQUIRE k EX 1.5", "EX"),
    ("LOCK.ACQUIRE k EX 9223372036854775807", "EX"),
    ("LOCK.ACQUIRE k PX 9223372036854775807", "PX"),
    ("LOCK.ACQUIRE k PX 99999999999999999999", "PX"),
    (f"{ACQUIRE} PX 5", "PX"),
    (f"{ACQUIRE} OWNER", "OWNER"),
    (f"{ACQUIRE} OWNER ", "OWNER"),
    (f"{ACQUIRE} OWNER {'x' * 1025}", "OWNER"),
    (f"{ACQUIRE} OWNER a OWNER b", "OWNER"),
    (f"{ACQUIRE} WAIT -1", "WAIT"),
    (f"{ACQUIRE} WAIT soon", "WAIT"),
    (f"{ACQUIRE} WAIT 9223372036854775807", "WAIT"),
    (f"{ACQUIRE} PERMITS 0", "PERMITS"),
    (f"{ACQUIRE} PERMITS 4294967297", "PERMITS"),
    (f"{ACQUIRE} SHARED PERMITS 2", "PERMITS"),
    (f"{ACQUIRE} PERMITS 2 SHARED", "SHARED"),
    (f"{ACQUIRE} SHARED SHARED", "SHARED"),
    (f"{ACQUIRE} REENTRANT REENTRANT", "REENTRANT"),
    (f"{ACQUIRE} EPHEMERAL EPHEMERAL", "EPHEMERAL"),
    (f"{ACQUIRE} FAIR", "FAIR"),
    ("LOCK.RELEASE k", "owner"),
    ("LOCK.RELEASE k ann now", "now"),
    ("LOCK.EXTEND k ann", "ttl"),
    ("LOCK.EXTEND k ann EX 0", "EX"),
    ("LOCK.EXTEND k ann IN 5", "IN"),
    ("LOCK.INFO", "wrong number"),
    ("LOCK.INFO k more", "more"),
    ("LOCK.APPLY k nonsense", "corrupt"),
]


def test_a_bad_argument_is_named_and_changes_nothing(server):
    connection = server.connect()
    for _ in ("free", "held"):
        digest = connection.call("DEBUG", "DIGEST")
        for line, name in BAD:
            error = str(connection.send(*line.split(" ")).reply())
            assert error.startswith("ERR") and name in error, line
        assert connection.call("DEBUG", "DIGEST") == digest
        acquire(server, "ann")


def test_options_come_in_any_order_and_case(server):
    options = [("ex", 60), ("Owner", "WAIT"), ("wait", 5), ("permits", 2), ("reEntrant",)]
    for order in permutations(options):
        server.call("lock.acquire", "k", *(word for option in order for word in option))
    lock = info(server)
    assert lock["permits"] == 2
    assert [(holder["owner"], holder["count"]) for holder in lock["holders"]] == [("WAIT", 120)]
    assert release(server, "wait") == 0


@pytest.mark.parametrize("create", ["SET k v", "RPUSH k v", "HSET k f v"])
def test_another_type_is_refused_and_left_alone(server, create):
    connection = server.connect()
    connection.call(*create.split())
    if create != "SET k v":
        connection.call("EXPIRE", "k", 600)
    digest = connection.call("DEBUG", "DIGEST")
    for command in [
        request("ann"),
        request("ann", "WAIT", 60_000),
        ("LOCK.RELEASE", "k", "ann"),
        ("LOCK.EXTEND", "k", "ann", "EX", 5),
        ("LOCK.INFO", "k"),
    ]:
        assert str(connection.send(*command).reply()).startswith("WRONGTYPE")
    assert connection.call("DEBUG", "DIGEST") == digest


def test_info_is_a_map_in_resp3_and_flat_in_resp2(server):
    acquire(server, "ann")
    assert server.connect(protocol=3).call("LOCK.INFO", "k")[b"holders"][0][b"owner"] == b"ann"
    assert server.connect(protocol=2).call("LOCK.INFO", "k")[:2] == [b"mode", b"exclusive"]

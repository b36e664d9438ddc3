"""What each command answers, and what it refuses."""

import pytest
from redis import ResponseError

from tests.cbf.helpers import add, delete, exists, ids, info
from tests.support import as_map, text

ON_A_FILTER = [
    ("CBF.ADD", "a"),
    ("CBF.MADD", "a", "b"),
    ("CBF.EXISTS", "a"),
    ("CBF.MEXISTS", "a", "b"),
    ("CBF.DEL", "a"),
    ("CBF.MDEL", "a", "b"),
    ("CBF.COUNT", "a"),
    ("CBF.INFO",),
    ("CBF.READY",),
]


def test_an_item_stays_until_deleted_as_often_as_added(server):
    call = server.connect().call
    assert call("CBF.RESERVE", "f", 1e-9, 100) == b"OK"
    assert [call("CBF.ADD", "f", "a") for _ in range(3)] == [1, 0, 0]
    for left in (3, 2, 1):
        assert (call("CBF.EXISTS", "f", "a"), call("CBF.COUNT", "f", "a")) == (1, left)
        assert call("CBF.DEL", "f", "a") == 1
    assert [call(name, "f", "a") for name in ("CBF.EXISTS", "CBF.COUNT", "CBF.DEL")] == [0, 0, 0]
    assert call("EXISTS", "f") == 1


def test_a_batch_is_answered_item_by_item(server):
    server.call("CBF.RESERVE", "f", 1e-9, 100)
    assert add(server, "f", ["a", "b", "a"]) == [1, 1, 0]
    assert exists(server, "f", ["b", "c", "a"]) == [1, 0, 1]
    assert exists(server, "f", ["c"]) == [0]
    assert delete(server, "f", ["b", "b", "c", "a"]) == [1, 0, 0, 1]
    assert exists(server, "f", ["a", "b"]) == [1, 0]


def test_keys_and_items_may_hold_any_bytes(server):
    key = b"\0\r\n\xff"
    items = [b"", b"\0", b"\0\0", b"a\0b", b"a\0c", b"\r\n", b"1", b"01", b"x" * 1_000_000]
    server.call("CBF.RESERVE", key, 1e-9, 100)
    for count, item in enumerate(items, 1):
        assert server.call("CBF.ADD", key, item) == 1
        assert sum(exists(server, key, items)) == count


def test_info_follows_the_filter(server):
    server.call("CBF.RESERVE", "f", "0.01", 1000, "expansion", 4)
    empty = info(server, "f")
    assert empty == {
        "capacity": 1000,
        "items": 0,
        "bytes": empty["bytes"],
        "layers": 1,
        "expansion": 4,
        "guard": 0,
        "error_rate": 0,
        "target_error_rate": 0.01,
        "state": "ready",
    }
    add(server, "f", ids(0, 3000))
    delete(server, "f", ids(0, 10))
    grown = info(server, "f")
    assert (grown["capacity"], grown["items"], grown["layers"]) == (5000, 2990, 2)
    assert 0.005 < grown["error_rate"] <= 0.01
    assert 0 < server.call("MEMORY USAGE", "f") - grown["bytes"] < 100
    typed = server.connect(protocol=3).call("CBF.INFO", "f")
    assert typed[b"error_rate"] == grown["error_rate"]


def test_options_come_in_any_order_and_case(server):
    server.call("cbf.reserve", "a", ".001", 10, "guard", "NonScaling")
    server.call("CBF.RESERVE", "b", "1E-3", 10, "NONSCALING", "GUARD")
    assert info(server, "a") == info(server, "b")
    assert (info(server, "a")["expansion"], info(server, "a")["guard"]) == (0, 1)


def test_a_missing_filter_or_another_type_is_an_error_for_every_command(server):
    call = server.connect().call
    call("SET", "string", "v")
    call("SADD", "set", "v")
    for name, *rest in ON_A_FILTER:
        with pytest.raises(ResponseError, match=r"^ERR no such filter"):
            call(name, "missing", *rest)
    for name, *rest in [*ON_A_FILTER, ("CBF.RESERVE", 0.01, 10)]:
        for key in ("string", "set"):
            with pytest.raises(ResponseError, match=r"^WRONGTYPE"):
                call(name, key, *rest)
    assert call("DBSIZE") == 2


def test_a_bad_argument_is_named_and_changes_nothing(server):
    server.call("CBF.RESERVE", "f", 0.01, 100)
    before = server.connect().call("DEBUG", "DIGEST")
    rates = ["0", "1", "0.51", "1e-10", "-0.1", "nan", "inf", "1%", "", b"\xff\r\n"]
    refusals = [
        *((("CBF.RESERVE", "new", rate, 10), "error-rate must be") for rate in rates),
        *((("CBF.RESERVE", "new", 0.01, n), "capacity must be") for n in (0, -1, 1.5, "9" * 20)),
        (("CBF.RESERVE", "new"), "missing error-rate"),
        (("CBF.RESERVE", "new", 0.01), "missing capacity"),
        (("CBF.RESERVE", "new", 0.01, 10, "EXPANSION"), "missing value for EXPANSION"),
        (("CBF.RESERVE", "new", 0.01, 10, "EXPANSION", 0), "EXPANSION must be"),
        (("CBF.RESERVE", "new", 0.01, 10, "EXPANSION", 32769), "EXPANSION must be"),
        (("CBF.RESERVE", "new", 0.01, 10, "NONSCALING", "EXPANSION", 2), "EXPANSION and NONSC"),
        (("CBF.RESERVE", "new", 0.01, 10, "GUARD", "guard"), "GUARD is given twice"),
        (("CBF.RESERVE", "new", 0.01, 10, "GAURD"), "'GAURD'"),
        (("CBF.RESERVE", "f", 0.01, 10), "already exists"),
        (("CBF.READY", "f"), "not a guard"),
        *(((name, "f"), "missing item") for name, *rest in ON_A_FILTER if rest),
        *(((name, "f", *rest, "more"), "'more'") for name, *rest in ON_A_FILTER if len(rest) < 2),
        (("CBF.APPLY", "f", "nonsense"), "corrupt"),
        (("CBF.APPLY", "f", b"\x03", b"\0" * 96), "corrupt"),
        (("CBF.DISTRUST",), "only from"),
    ]
    for command, message in refusals:
        with pytest.raises(ResponseError, match=message):
            server.call(*command)
    assert server.connect().call("DEBUG", "DIGEST") == before


def test_only_changes_reach_watchers_and_subscribers(server):
    server.call("CONFIG", "SET", "notify-keyspace-events", "Kd")
    subscriber, watcher = server.connect(), server.connect()
    subscriber.call("SUBSCRIBE", "__keyspace@0__:g")
    steps = [
        (("CBF.RESERVE", "g", 1e-9, 10, "GUARD"), "cbf.reserve"),
        (("CBF.ADD", "g", "a"), "cbf.add"),
        (("CBF.DEL", "g", "a"), None),
        (("CBF.READY", "g"), "cbf.ready"),
        (("CBF.READY", "g"), None),
        (("CBF.MADD", "g", "a", "b"), "cbf.add"),
        (("CBF.MDEL", "g", "x", "y"), None),
        (("CBF.MEXISTS", "g", "a", "x"), None),
        (("CBF.COUNT", "g", "a"), None),
        (("CBF.MDEL", "g", "x", "a"), "cbf.del"),
    ]
    for command, event in steps:
        watcher.call("WATCH", "g")
        server.call(*command)
        watcher.call("MULTI")
        assert (watcher.call("EXEC") is None) == bool(event), command
        if event:
            assert text(subscriber.read()[2]) == event
    assert not subscriber.has_reply()


def test_a_tracked_lookup_is_invalidated_by_an_add(server):
    server.call("CBF.RESERVE", "f", 0.01, 10)
    client = server.connect(protocol=3)
    client.call("CLIENT", "TRACKING", "ON")
    client.call("CBF.EXISTS", "f", "a")
    server.call("CBF.ADD", "f", "a")
    assert list(client.read()) == [b"invalidate", [b"f"]]


def test_each_command_describes_itself(server):
    call = server.connect().call
    for name, *rest in [*ON_A_FILTER, ("CBF.RESERVE", 0.01, 10)]:
        assert call("COMMAND", "GETKEYS", name, "f", *rest) == [b"f"]
        docs = as_map(as_map(call("COMMAND", "DOCS", name))[name.lower()])
        assert docs["summary"]
        assert len(docs["arguments"]) >= 1 + bool(rest)

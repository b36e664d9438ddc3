"""GETORLOAD's FILTER."""

from collections import Counter

import pytest
from redis import ResponseError

from tests.cbf.helpers import guarded_read, ids, info, ready_guard, state
from tests.support import text, wait_until


def placements(guard, item="made-up"):
    """FILTER among the other options, some of whose values are spelled like it."""
    option = ("FILTER", guard, item)
    return [
        (*option, "EX", 60),
        ("EX", 60, *option),
        ("EX", 60, "JITTER", 5, "filter", guard, item, "WAIT", 0),
        ("EX", 60, "ORIGIN", "filter", *option),
        ("EX", 60, "ORIGIN", "filter\0", "STALE", 0, *option),
        ("ORIGIN", "FILTER", "MAXLOADS", 9, *option, "EX", 60),
        ("EX", 60, "FILTER", guard, "FILTER", "STALE", 5),
    ]


def test_a_refusal_is_absent_and_stores_nothing(server, replica):
    ready_guard(server, "g")
    changes = server.info("persistence")["rdb_changes_since_last_save"]
    for options in placements("g"):
        assert text(server.call("CACHE.GETORLOAD", "k", *options)) == ["absent", None, None]
    assert server.call("KEYS", "*") == [b"g"]
    assert server.info("persistence")["rdb_changes_since_last_save"] == changes
    server.call("CBF.ADD", "g", "made-up")
    assert guarded_read(server, "g", "made-up", key="k") == "load"


def test_only_a_miss_asks_the_guard(server):
    ready_guard(server, "g")
    server.call("SET", "cached", "v")
    assert guarded_read(server, "g", "made-up", key="cached") == "hit"
    assert server.info("cacheguard")["cacheguard_guard_refused"] == 0


def test_a_missing_or_loading_guard_lets_the_load_go_on(server):
    assert guarded_read(server, "g", "a") == "load"
    server.call("CBF.RESERVE", "g", 1e-9, 10, "GUARD")
    assert guarded_read(server, "g", "b") == "load"
    server.call("CBF.ADD", "g", "c")
    server.call("CBF.READY", "g")
    assert guarded_read(server, "g", "c") == "load"
    assert guarded_read(server, "g", "d") == "absent"
    report = server.info("cacheguard")
    counters = ("guard_not_ready", "guard_passed", "guard_refused", "guards")
    assert [report[f"cacheguard_{name}"] for name in counters] == [2, 1, 1, 1]


def test_a_key_that_is_no_guard_is_an_error(server):
    server.call("CBF.RESERVE", "plain", 0.01, 10)
    server.call("SET", "string", "v")
    for key in ("plain", "string"):
        with pytest.raises(ResponseError, match=f"'{key}' is not a guard"):
            guarded_read(server, key, "item")
    assert server.call("EXISTS", "item") == 0


@pytest.mark.once
def test_a_million_made_up_ids_cause_no_more_loads_than_the_error_rate(server):
    connection, statuses = server.connect(), Counter()
    ready_guard(connection, "g", ids(0, 100_000), error_rate=0.01)
    options = ("EX", "60", "LEASE", "600000", "FILTER", "g")
    for start in range(100_000, 1_100_000, 5000):
        items = ids(start, start + 5000)
        connection.send_all(("CACHE.GETORLOAD", item, *options, item) for item in items)
        statuses.update(connection.read()[0] for _ in items)
    assert statuses.keys() == {b"absent", b"load"}
    assert statuses[b"load"] <= 10_000
    assert server.call("DBSIZE") == 1 + statuses[b"load"]


def test_the_guards_key_needs_read_permission_wherever_it_stands(server):
    for key in ("secret", "shared"):
        ready_guard(server, key)
    server.call(
        "ACL", "SETUSER", "app", "on", ">pw", "+@all", "~k", "~filter", "~FILTER", "%R~shared"
    )
    app = server.connect()
    app.call("AUTH", "app", "pw")
    for options in placements("secret"):
        with pytest.raises(ResponseError, match=r"^NOPERM"):
            app.call("CACHE.GETORLOAD", "k", *options)
    for options in placements("shared"):
        assert app.call("CACHE.GETORLOAD", "k", *options)[0] == b"absent"
    assert app.call("CBF.EXISTS", "shared", "known") == 1
    for command in (
        ("CBF.ADD", "shared", "a"),
        ("CBF.DEL", "shared", "known"),
        ("CBF.READY", "shared"),
    ):
        with pytest.raises(ResponseError, match=r"^NOPERM"):
            app.call(*command)


def test_in_a_cluster_the_guard_must_share_the_keys_slot(cluster):
    node = cluster.owner("{a}")
    ready_guard(node, "{a}g")
    connection = node.connect()
    for options in placements("{b}g"):
        with pytest.raises(ResponseError, match=r"^CROSSSLOT"):
            connection.call("CACHE.GETORLOAD", "{a}k", *options)
    for options in placements("{a}g"):
        reply = connection.send("CACHE.GETORLOAD", "{a}k", *options).reply()
        # Redis 8 checks slots before the module can quote an origin that is named like the option.
        if "ORIGIN" in options and node.version >= (8,) and not node.is_valkey:
            assert str(reply).startswith("CROSSSLOT")
        else:
            assert reply[0] == b"absent"


def test_a_slot_move_keeps_a_guard_ready_and_a_failover_does_not(cluster):
    source = cluster.owner("{m}")
    ready_guard(source, "{m}g", ids(0, 20_000))
    before = info(source, "{m}g")
    target = cluster.move_slot("{m}")
    cluster.settle()
    assert info(target, "{m}g") == before
    assert guarded_read(target, "{m}g", "made-up", key="{m}k") == "absent"

    promoted = cluster.failover(target)
    cluster.settle()
    assert info(promoted, "{m}g") == before | {"state": "loading"}
    assert guarded_read(promoted, "{m}g", "made-up", key="{m}k") == "load"
    demoted = target.connect()
    demoted.call("READONLY")
    wait_until(lambda: state(demoted, "{m}g") == "loading", "the old primary to hear of it")

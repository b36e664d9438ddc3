"""A guard says "no" only while the application has vouched for it."""

import pytest

from tests.cbf.helpers import add, delete, exists, guarded_read, ids, info, ready_guard, state
from tests.support import assert_same_data, wait_until


def assert_loading(server):
    assert state(server, "g") == "loading"
    assert server.call("CBF.EXISTS", "g", "made-up") == 1
    assert exists(server, "g", ["known", "made-up"]) == [1, 1]
    assert server.call("CBF.COUNT", "g", "made-up") == 1


def assert_ready(server):
    assert state(server, "g") == "ready"
    assert exists(server, "g", ["known", "made-up"]) == [1, 0]


def test_a_loading_guard_takes_adds_says_maybe_and_ignores_deletes(server):
    server.call("CBF.RESERVE", "g", 1e-9, 100, "GUARD")
    assert server.call("CBF.ADD", "g", "known") == 1
    assert server.call("CBF.DEL", "g", "known") == 0
    assert delete(server, "g", ["known", "other"]) == [0, 0]
    assert_loading(server)
    server.call("CBF.READY", "g")
    assert_ready(server)
    assert server.call("CBF.DEL", "g", "known") == 1


@pytest.mark.parametrize("source", ["RDB", "appended AOF", "AOF with preamble", "AOF of commands"])
def test_a_restart_puts_a_guard_back_to_loading_with_its_contents(start_server, source):
    server = start_server(appendonly="no" if source == "RDB" else "yes")
    ready_guard(server, "g", ["known", "deleted"])
    server.call("CBF.RESERVE", "plain", 0.01, 10)
    if source.startswith("AOF"):
        server.rewrite_aof(preamble="preamble" in source)
    server.call("CBF.DEL", "g", "deleted")
    server.call("SAVE")
    for _ in range(2):
        server.restart()
        assert_loading(server)
        assert server.call("CBF.EXISTS", "plain", "made-up") == 0
        assert guarded_read(server, "g", "made-up") == "load"
        server.call("DEL", "made-up")
        server.call("CBF.READY", "g")
        assert_ready(server)
        assert server.call("CBF.EXISTS", "g", "deleted") == 0


def test_a_replica_has_its_primarys_state(server):
    ready_guard(server, "g")
    server.call("CBF.RESERVE", "later", 0.01, 10, "GUARD")
    replica = server.replica()
    assert_ready(replica)
    assert state(replica, "later") == "loading"
    server.call("CBF.READY", "later")
    replica.catch_up(server)
    assert state(replica, "later") == "ready"


def test_a_promotion_reaches_the_replicas_that_continue(server):
    ready_guard(server, "g")
    promoted, sibling = server.replica(), server.replica()
    promoted.catch_up(server)
    promoted.call("REPLICAOF", "NO", "ONE")
    assert_loading(promoted)
    assert guarded_read(promoted, "g", "made-up") == "load"

    server.kill()
    sibling.call("REPLICAOF", promoted.host, promoted.port)
    wait_until(lambda: state(sibling, "g") == "loading", "the sibling to hear of it")
    promoted.call("CBF.READY", "g")
    sibling.catch_up(promoted)
    assert_ready(sibling)


def test_a_primarys_restart_reaches_a_replica_that_continues(start_server):
    server = start_server(save="3600 1", repl_ping_replica_period=3600)
    replica = server.replica()
    ready_guard(server, "g")
    replica.catch_up(server)
    server.restart()
    wait_until(lambda: state(replica, "g") == "loading", "the replica to hear of it")
    stats = server.info("stats")
    assert (stats["sync_partial_ok"], stats["sync_full"]) == (1, 0)


def test_a_ready_straight_after_a_reload_stands_on_the_replica(server, replica):
    ready_guard(server, "g", ["known", "deleted"])
    ready_guard(server, "other")
    connection = server.connect()
    commands = [("DEBUG", "RELOAD"), ("CBF.READY", "g"), ("CBF.DEL", "g", "deleted")]
    connection.send_all(commands)
    assert [connection.read() for _ in commands] == [b"OK", b"OK", 1]
    replica.catch_up(server)
    assert state(replica, "other") == "loading"
    assert_ready(replica)
    assert_same_data(server, replica)


def test_a_reload_during_a_write_pause_is_announced_after_it(server, replica):
    ready_guard(server, "g")
    replica.catch_up(server)
    server.call("CLIENT", "PAUSE", 500, "WRITE")
    server.connect().call("DEBUG", "RELOAD")
    assert_loading(server)
    wait_until(lambda: state(replica, "g") == "loading", "the replica to hear of it")


def test_a_node_without_guards_announces_nothing(server, replica):
    ready_guard(server, "g")
    server.call("DEL", "g")
    replica.catch_up(server)
    assert replica.info("cacheguard")["cacheguard_guards"] == 0
    follower = replica.replica(module=None)
    replica.call("REPLICAOF", "NO", "ONE")
    follower.catch_up(replica)
    replica.call("SET", "after", 1)
    wait_until(lambda: follower.call("GET", "after"), "the write")
    assert "unknown command" not in follower.log


def test_a_guard_is_rebuilt_under_another_name_without_a_gap(server):
    ready_guard(server, "g", ["known", *ids(0, 50)])
    server.call("CBF.RESERVE", "next", 1e-9, 100, "GUARD")
    add(server, "next", ["known"])
    assert_ready(server)
    server.call("CBF.READY", "next")
    server.call("RENAME", "next", "g")
    assert_ready(server)
    assert info(server, "g")["items"] == 1

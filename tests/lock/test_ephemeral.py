"""Locks that end with their connection."""

import pytest
from redis import ResponseError

from tests.lock.helpers import acquire, enqueue, granted, owners, release, request
from tests.support import wait_until


def hang_up(server, connection):
    """Close the connection, and wait until the server has done what follows from that."""
    acquire(connection, "marker", "EPHEMERAL", key="marker")
    connection.close()
    wait_until(lambda: not server.call("EXISTS", "marker"))


def test_closing_releases_only_the_ephemeral_holds_of_that_connection(server):
    holder = server.connect()
    acquire(holder, "ann", key="plain")
    acquire(holder, "ann", "EPHEMERAL", "REENTRANT")
    acquire(holder, "ann", "EPHEMERAL", "REENTRANT")
    acquire(holder, "ann", "EPHEMERAL", "SHARED", key="shared")
    acquire(server, "bob", "EPHEMERAL", "SHARED", key="shared")
    holder.call("SELECT", 2)
    acquire(holder, "ann", "EPHEMERAL", key="plain")
    waiter = enqueue(server, "bob", "EPHEMERAL")
    holder.close()
    assert granted(waiter) == "bob"
    waiter.close()
    wait_until(lambda: sorted(server.call("KEYS", "*")) == [b"plain", b"shared"])
    assert (owners(server, "plain"), owners(server, "shared")) == (["ann"], ["bob"])
    assert list(server.info("keyspace")) == ["db0"]


@pytest.mark.parametrize("closed_first", [True, False])
def test_the_tie_follows_its_lock_through_swapdb(server, closed_first):
    holder = server.connect()
    server.call("SWAPDB", 0, 2)
    # More than are given up in one step.
    for key in range(300):
        acquire(holder, "ann", "EPHEMERAL", key=key)
    swaps = [("SWAPDB", 1, 2), ("SWAPDB", 0, 1), ("SWAPDB", 1, 2), ("SWAPDB", 0, 3)]
    steps = [("CLIENT", "KILL", "ID", holder.call("CLIENT", "ID")), *swaps]
    control = server.connect().send_all(steps if closed_first else reversed(steps))
    assert all(control.read() for _ in steps)
    wait_until(lambda: not server.info("keyspace"), "the lock to be released")


@pytest.mark.parametrize("again", [("EPHEMERAL",), ()])
def test_the_hold_follows_the_connection_that_last_acquired_it(server, again):
    old, new = server.connect(), server.connect()
    assert acquire(old, "ann", "EPHEMERAL") == acquire(new, "ann", *again)
    hang_up(server, old)
    assert owners(server) == ["ann"]
    hang_up(server, new)
    assert server.call("DBSIZE") == 0


@pytest.mark.parametrize("end", [("LOCK.RELEASE", "k", "ann"), ("DEL", "k"), ("FLUSHALL",)])
def test_closing_leaves_a_later_hold_alone(server, end):
    old = server.connect()
    acquire(old, "ann", "EPHEMERAL")
    server.call(*end)
    acquire(server, "ann")
    hang_up(server, old)
    assert owners(server) == ["ann"]


def test_a_script_has_no_connection_to_tie_a_lock_to(server, r):
    with pytest.raises(ResponseError, match="EPHEMERAL"):
        r.eval("return redis.call(unpack(ARGV))", 0, *request("ann", "EPHEMERAL"))
    assert server.call("DBSIZE") == 0


def test_the_limit_counts_the_holds_that_a_connection_has_now(server):
    server.call("CONFIG", "SET", "cacheguard.lock-max-ephemeral", 2)
    connection = server.connect()
    for key in range(100):
        acquire(connection, "ann", "EPHEMERAL", key=key)
        release(server, "ann", key)
    for key in "abab":
        assert acquire(connection, "ann", "EPHEMERAL", key=key)
    with pytest.raises(ResponseError, match=r"cacheguard\.lock-max-ephemeral"):
        acquire(connection, "ann", "EPHEMERAL", key="c")
    connection.close()
    wait_until(lambda: server.call("DBSIZE") == 0)


def test_after_a_failover_only_the_ttl_applies(server, replica):
    holder = server.connect()
    acquire(holder, "ann", "EPHEMERAL")
    replica.catch_up(server)
    for old, new in ((server, replica), (replica, server)):
        new.call("REPLICAOF", "NO", "ONE")
        old.call("REPLICAOF", new.host, new.port)
        old.catch_up(new)
    hang_up(server, holder)
    assert owners(server) == ["ann"]


def test_acquiring_again_in_a_script_leaves_the_lock_with_its_connection(server):
    holder = server.connect()
    acquire(holder, "ann", "EPHEMERAL")
    again = "return redis.call('LOCK.ACQUIRE', KEYS[1], 'EX', 600, 'OWNER', 'ann')"
    assert holder.call("EVAL", again, 1, "k")[0] == b"ann"
    waiter = enqueue(server, "bob")
    holder.close()
    assert granted(waiter) == "bob"

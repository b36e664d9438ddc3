import random

import pytest
from redis import ReadOnlyError, RedisError

from tests.hot.helpers import fan_out, promote, set_lease, sync, wait_for_copies
from tests.support import wait_until

SHORT_LEASE = ("--cacheguard.hot-lease", "300")


def application(client, key):
    """The read recipe, through a change and a delete."""
    copies = promote(client, key)

    def read():
        value = client.get(random.choice(copies))
        return client.get(key) if value is None else value

    for value in b"one", b"two":
        client.set(key, value)
        assert sync(client, key) == 1
        assert read() == value
        wait_for_copies(client, copies, value)
    client.delete(key)
    assert sync(client, key) == 1
    assert read() is None


def test_the_same_code_works_standalone_and_in_a_cluster(start_server, start_cluster):
    application(start_server(*SHORT_LEASE).redis, "k")
    application(start_cluster(2, 0, *SHORT_LEASE).client(), "k")


def test_the_same_code_works_under_sentinel_through_a_failover(start_sentinel):
    group = start_sentinel(1, 1, *SHORT_LEASE)
    client = group.client()
    application(client, "k")
    old = group.primary
    group.failover()
    assert old.call("HOT.LIST") == []
    with pytest.raises(ReadOnlyError):
        promote(old.redis, "k")
    wait_until(lambda: client.set("other", 1), "the client to follow", ignore=(RedisError,))
    application(client, "k")


def test_replicas_get_the_copy_with_its_deadline(server, r, replica):
    set_lease([server], 60_000)
    (copy,) = fan_out(r, "k", b"v")
    replica.catch_up(server)
    assert replica.redis.get(copy) == b"v"
    assert replica.redis.pexpiretime(copy) == r.pexpiretime(copy)


def test_sync_outwaits_the_copies_left_by_a_restart(start_server):
    server = start_server("--cacheguard.hot-lease", "1500", appendonly="yes")
    r = server.redis
    (copy,) = fan_out(r, "k", b"old")
    server.restart()
    r.set("k", "new")
    assert r.execute_command("HOT.LIST") == []
    assert sync(r, "k") == 1
    assert r.get(copy) is None


def test_sync_waits_only_when_asked_and_allowed(start_server):
    # A server that has just started cannot vouch for anything for one lease.
    server = start_server("--cacheguard.hot-lease", "60000")
    r = server.redis
    assert r.execute_command("HOT.SYNC", "k") == 0
    assert sync(r, "k", 20) == 0
    assert r.pipeline().execute_command("HOT.SYNC", "k", "WAIT", 60_000).execute() == [0]
    assert r.eval("return redis.call('HOT.SYNC', KEYS[1], 'WAIT', 60000)", 1, "k") == 0

    leaver, stayer = (server.connect().send("HOT.SYNC", "k", "WAIT", 60_000) for _ in range(2))
    server.wait_blocked(2)
    leaver.close()
    server.wait_blocked(1)
    other = start_server()
    server.call("REPLICAOF", other.host, other.port)
    assert str(stayer.reply()).startswith(("UNBLOCKED", "READONLY"))


def test_copies_lapse_during_a_write_pause_and_come_back(start_server):
    server = start_server(*SHORT_LEASE)
    r, replica = server.redis, server.replica()
    copies = fan_out(r, "k", b"v")
    r.execute_command("CLIENT", "PAUSE", 20_000, "WRITE")
    wait_for_copies(r, copies, None)
    r.execute_command("CLIENT", "UNPAUSE")
    wait_until(lambda: replica.redis.get(copies[0]) == b"v")

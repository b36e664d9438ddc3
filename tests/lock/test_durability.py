"""Locks through restarts, replication, write pauses and copies."""

import random
import struct
import time

import pytest
from redis import ResponseError

from tests.lock.helpers import LONG, acquire, enqueue, granted, info, owners, release, request
from tests.support import assert_persists, assert_same_data, wait_until


def hold(server):
    """All that must survive of the lock's one holder."""
    [holder] = info(server)["holders"]
    return holder["owner"], holder["fence"], holder["count"], server.call("PEXPIRETIME", "k")


def test_every_copy_of_a_random_workload_is_the_same():
    def workload(server):
        rng = random.Random(3)
        connection = server.connect()
        for _ in range(3000):
            key, owner = rng.randrange(30), f"owner{rng.randrange(4)}" * rng.choice([1, 20])
            mode = [(), ("SHARED",), ("PERMITS", 3)][key % 3]
            ttl = rng.choice([1, 3, LONG])
            extra = rng.choice([(), (), ("REENTRANT",), ("EPHEMERAL",)])
            action = rng.random()
            if action < 0.5:
                acquire(
                    connection,
                    owner,
                    *mode,
                    *extra,
                    "WAIT",
                    4 if action < 0.02 else 0,
                    key=key,
                    ttl=ttl,
                )
            elif action < 0.85:
                release(connection, owner, key)
            elif action < 0.99:
                connection.call("LOCK.EXTEND", key, owner, "PX", ttl)
            else:
                connection.close()
                connection = server.connect()
        for key in range(30):
            acquire(connection, "last", "WAIT", 5, key=key)
        assert server.call("DBSIZE") == 30

    assert_persists(workload)


@pytest.mark.parametrize("settings", [{"appendonly": "yes"}, {"save": "3600 1"}])
def test_a_restart_keeps_the_owner_fence_and_deadline(start_server, settings):
    server = start_server(**settings)
    acquire(server, "ann", "REENTRANT")
    fence = acquire(server, "ann", "REENTRANT")
    before = hold(server)
    server.restart()
    assert hold(server) == before
    assert acquire(server, "bob") is None
    assert [release(server, "ann") for _ in range(3)] == [1, 1, 0]
    assert acquire(server, "bob") > fence


def test_a_late_replay_of_the_aof_gives_the_same_holders(start_server):
    server = start_server(appendonly="yes")
    connection = server.connect().send_all(
        [
            *[request("ann", "REENTRANT", ttl=100)] * 2,
            ("LOCK.RELEASE", "k", "ann"),
            ("LOCK.EXTEND", "k", "ann", "PX", LONG),
            request("bob", "SHARED", key="j", ttl=100),
            request("cy", "SHARED", key="j", ttl=100),
            ("LOCK.RELEASE", "j", "bob"),
            ("LOCK.EXTEND", "j", "cy", "PX", LONG),
        ]
    )
    assert all(connection.read() for _ in range(8))
    acquire(server, "clock", key="clock", ttl=100)
    wait_until(lambda: info(server, "clock") is None)
    assert_same_data(server, start_server(data=server.dir, appendonly="yes"))


def test_a_failover_keeps_the_lock_and_ends_the_waits(server, replica):
    fence = acquire(server, "ann")
    waiter = enqueue(server, "bob")
    before = hold(server)
    server.call("FAILOVER")
    wait_until(lambda: replica.info("replication")["role"] == "master")
    assert isinstance(waiter.reply(), ResponseError)
    assert hold(replica) == before
    assert acquire(replica, "bob") is None
    assert release(replica, "ann") == 1
    assert acquire(replica, "bob") > fence


def test_fences_rise_past_one_from_a_clock_that_is_ahead(server, replica, start_server):
    ahead = (time.time_ns() + 3600 * 10**9) // 1000
    change = struct.pack("<BBqqII", 1, 1, ahead // 1000, ahead, 1, 0) + b"ann"
    server.call("LOCK.APPLY", "k", change)
    restored = start_server()
    restored.call("RESTORE", "k", LONG, server.call("DUMP", "k"))
    release(server, "ann")
    replica.catch_up(server)
    replica.call("REPLICAOF", "NO", "ONE")
    for node in (server, replica, restored):
        assert acquire(node, "bob", key="other") == ahead + 1


def test_a_hand_over_by_the_timer_reaches_the_replica_and_the_aof(start_server):
    server = start_server(appendonly="yes")
    replica = server.replica()
    acquire(server, "ann", ttl=100)
    assert acquire(server, "bob", "WAIT", 5000)
    replica.catch_up(server)
    before = hold(server)
    server.kill()
    server.start()
    assert hold(replica) == hold(server) == before


def test_the_wait_command_covers_a_grant_that_was_handed_over(server, replica):
    acquire(server, "ann")
    waiter = enqueue(server, "bob")
    replica.catch_up(server)
    assert server.call("WAIT", 1, 5000) == 1
    with replica.stalled():
        release(server, "ann")
        assert granted(waiter) == "bob"
        assert waiter.call("WAIT", 1, 50) == 0
    assert waiter.call("WAIT", 1, 5000) == 1
    assert owners(replica) == ["bob"]


@pytest.mark.parametrize("cause", ["expiry", "disconnection"])
def test_no_hand_over_is_made_during_a_write_pause(server, replica, cause):
    holder = server.connect()
    acquire(holder, "ann", "EPHEMERAL")
    waiter = enqueue(server, "bob")
    ttl = 100 if cause == "expiry" else LONG
    holder.send_all([("LOCK.EXTEND", "k", "ann", "PX", ttl), ("CLIENT", "PAUSE", LONG, "WRITE")])
    assert [holder.read(), holder.read()] == [1, b"OK"]
    if cause == "disconnection":
        holder.close()
    assert not waiter.has_reply(0.3)
    resumed = time.time()
    server.call("CLIENT", "UNPAUSE")
    assert waiter.read()[1] / 1e6 >= resumed
    replica.catch_up(server)
    assert hold(replica) == hold(server)


def test_a_replica_shows_a_lock_but_does_not_grant_one(server, replica):
    acquire(server, "ann")
    replica.catch_up(server)
    assert owners(replica) == ["ann"]
    assert str(replica.connect().send(*request("bob", key="j")).reply()).startswith("READONLY")


def test_a_lock_can_be_copied_dumped_and_measured(server, r):
    for n in range(1000):
        acquire(server, n, "SHARED")
    r.copy("k", "copied")
    r.restore("restored", LONG, r.dump("k"))
    assert len(set(server.connect().call("DEBUG", "DIGEST-VALUE", "k", "copied", "restored"))) == 1
    assert release(server, 0, "copied") == 1
    assert [len(owners(server, key)) for key in ("k", "copied")] == [1000, 999]
    acquire(server, "ann", key="small")
    assert r.memory_usage("small") < 300 < 100_000 < r.memory_usage("k")
    r.unlink("k")
    wait_until(lambda: server.info("memory")["lazyfreed_objects"] == 1)


def test_a_corrupt_payload_is_an_error(server, r):
    acquire(server, "ann", "PERMITS", 2)
    acquire(server, "bob", "PERMITS", 2)
    payload = r.dump("k")
    server.call("DEBUG", "SET-SKIP-CHECKSUM-VALIDATION", 1)
    with pytest.raises(ResponseError, match="Bad data format"):
        r.restore("twice", 0, payload.replace(b"bob", b"ann"))
    for length in range(12, len(payload) - 20):
        with pytest.raises(ResponseError, match="Bad data format"):
            r.restore("cut", 0, payload[:length] + payload[-10:])


def test_no_lock_is_handed_over_while_the_server_refuses_writes(server):
    acquire(server, "ann")
    waiter = enqueue(server, "bob")
    refuse_writes = ("CONFIG", "SET", "min-replicas-to-write", 1)
    server.connect().send_all([("LOCK.EXTEND", "k", "ann", "PX", 100), refuse_writes])
    assert not waiter.has_reply(0.6)
    server.call("CONFIG", "SET", "min-replicas-to-write", 0)
    assert granted(waiter) == "bob"

"""One holder: owners, release, extension, retries and fences."""

import time
import uuid

import pytest
from redis import ResponseError, WatchError

from tests.lock.helpers import (
    LONG,
    acquire,
    counter,
    enqueue,
    granted,
    info,
    owners,
    release,
    request,
)
from tests.support import assert_persists, wait_until


def test_an_owner_is_drawn_as_a_version_4_uuid(server):
    drawn = [server.call("LOCK.ACQUIRE", f"k{n}", "EX", 60)[0].decode() for n in range(200)]
    assert len(set(drawn)) == 200
    for owner in drawn:
        parsed = uuid.UUID(owner)
        assert (str(parsed), parsed.version, parsed.variant) == (owner, 4, uuid.RFC_4122)
    assert release(server, drawn[0], "k0") == 1


def test_only_the_owner_releases_or_extends(server):
    fence = acquire(server, "ann", ttl=60_000)
    assert acquire(server, "bob") is None
    assert release(server, "bob") == 0
    assert server.call("LOCK.EXTEND", "k", "bob", "EX", 900) == 0
    lock = info(server)
    assert 50_000 < lock["holders"][0].pop("ttl") <= 60_000
    holder = {"owner": "ann", "fence": fence, "count": 1}
    assert lock == {"mode": "exclusive", "permits": None, "holders": [holder], "waiters": 0}

    assert server.call("LOCK.EXTEND", "k", "ann", "EX", 900) == 1
    assert 890_000 < info(server)["holders"][0]["ttl"] <= 900_000
    assert 890_000 < server.call("PTTL", "k") <= 900_000
    assert [release(server, "ann"), release(server, "ann")] == [1, 0]
    assert server.call("LOCK.EXTEND", "k", "ann", "EX", 900) == 0
    assert (info(server), server.call("DBSIZE")) == (None, 0)


def test_keys_and_owners_hold_any_bytes(server):
    key, owner = b"\x00\r\n\xff{", bytes(range(256)) * 4
    assert server.call(*request(owner, key=key))[0] == owner
    assert release(server, owner[:-1], key) == 0
    assert release(server, owner, key) == 1


def test_released_names_leave_no_key_and_their_fences_still_rise(server):
    connection = server.connect()
    last = 0
    for _ in range(2):
        for start in range(0, 100_000, 5000):
            names = range(start, start + 5000)
            connection.send_all(
                command
                for name in names
                for command in (request("o", key=name), ("LOCK.RELEASE", name, "o"))
            )
            for _ in names:
                fence = connection.read()[1]
                assert connection.read() == 1
                assert last < fence < 2**53
                last = fence
        assert server.call("DBSIZE") == 0


def test_a_fence_is_the_clock_in_microseconds(server):
    before = time.time_ns() // 1000
    assert before <= acquire(server, "ann") <= time.time_ns() // 1000


def test_a_lock_that_runs_out_leaves_no_key(server):
    acquire(server, "ann", ttl=20)
    wait_until(lambda: server.call("DBSIZE") == 0)
    assert counter(server, "expired") == 1


def test_a_request_sent_again_after_a_lost_reply_gets_the_same_hold(server):
    with server.connect() as lost:
        lost.send(*request("ann"))
        wait_until(lambda: info(server))
    fence = info(server)["holders"][0]["fence"]
    deadline = server.call("PEXPIRETIME", "k")
    assert acquire(server, "ann", ttl=1) == fence
    assert server.call("PEXPIRETIME", "k") == deadline
    assert acquire(server, "ann", ttl=2 * LONG) == fence
    assert server.call("PEXPIRETIME", "k") >= deadline + LONG
    assert release(server, "ann") == 1
    assert info(server) is None


def test_reentrant_counts_holds(server):
    assert len({acquire(server, "ann", "REENTRANT") for _ in range(3)}) == 1
    waiter = enqueue(server, "bob")
    for count in (3, 2, 1):
        assert [(h["owner"], h["count"]) for h in info(server)["holders"]] == [("ann", count)]
        assert release(server, "ann") == 1
    assert granted(waiter) == "bob"


@pytest.mark.parametrize("mode", [(), ("REENTRANT",), ("SHARED",)])
def test_acquiring_again_does_not_undo_an_expire(server, mode):
    acquire(server, "ann", *mode)
    server.call("PEXPIRE", "k", LONG // 2)
    end = server.call("PEXPIRETIME", "k")
    assert acquire(server, "ann", *mode, ttl=1)
    assert server.call("PEXPIRETIME", "k") == end


def test_expire_shortens_a_lock_and_nothing_lengthens_it(server):
    acquire(server, "ann")
    waiter = enqueue(server, "bob")
    server.call("PEXPIRE", "k", 10)
    assert granted(waiter) == "bob"

    for key, lengthen in {"p": ["PERSIST", "p"], "e": ["EXPIRE", "e", 900]}.items():
        connection = server.connect().send_all([request("ann", key=key, ttl=100), lengthen])
        connection.read()
        assert connection.read() == 1
        wait_until(lambda key=key: info(server, key) is None)
        assert release(server, "ann", key) == 0
        assert server.call("EXISTS", key) == 0


@pytest.mark.parametrize("options", [("SHARED",), ("REENTRANT",)])
def test_a_later_change_does_not_undo_an_expire(options):
    def workload(server):
        second = "bob" if options == ("SHARED",) else "ann"
        for owner in "ann", second:
            acquire(server, owner, *options)
        server.call("PEXPIRE", "k", LONG // 3)
        end = server.call("PEXPIRETIME", "k")
        assert all(holder["ttl"] <= LONG // 3 for holder in info(server)["holders"])
        assert release(server, second) == 1
        assert (owners(server), server.call("PEXPIRETIME", "k")) == (["ann"], end)

    assert_persists(workload)


def test_a_release_in_a_reloaded_aof_serves_no_waiter(start_server):
    server = start_server(appendonly="yes")
    acquire(server, "ann")
    release(server, "ann")
    acquire(server, "ann")
    waiter = enqueue(server, "bob")
    server.call("DEBUG", "LOADAOF")
    assert not waiter.has_reply(0.05)
    assert owners(server) == ["ann"]
    release(server, "ann")
    assert granted(waiter) == "bob"


def test_databases_have_locks_and_queues_of_their_own(server):
    acquire(server, "ann")
    waiter = enqueue(server, "bob")
    other = server.connect()
    other.call("SELECT", 3)
    assert acquire(other, "cy")
    assert info(other)["waiters"] == 0
    assert release(other, "cy") == 1
    assert owners(server) == ["ann"]
    release(server, "ann")
    assert granted(waiter) == "bob"


def test_changes_fire_events(start_server):
    server = start_server(notify_keyspace_events="KA")
    events = server.connect()
    events.call("SUBSCRIBE", "__keyspace@0__:k")
    acquire(server, "ann")
    acquire(server, "bob")
    release(server, "bob")
    info(server)
    server.call("LOCK.EXTEND", "k", "ann", "PX", 10)
    acquire(server, "bob", "SHARED", "WAIT", LONG)
    release(server, "bob")
    seen = [events.read()[2].decode()]
    while seen[-1] != "lock.release":
        seen.append(events.read()[2].decode())
    # At the deadline, either the server or the hand-over finds the lock run out.
    assert seen.pop(2) in ("expired", "lock.expire")
    assert seen == ["lock.acquire", "lock.extend", "lock.acquire", "lock.release"]
    assert events.read()[2] == b"del"


@pytest.mark.parametrize(
    ("command", "changes"),
    [
        (request("bob", "SHARED"), True),
        (("LOCK.EXTEND", "k", "ann", "EX", 5), True),
        (("LOCK.RELEASE", "k", "ann"), True),
        (request("bob"), False),
        (request("bob", "WAIT", 5), False),
        (("LOCK.EXTEND", "k", "bob", "EX", 5), False),
        (("LOCK.RELEASE", "k", "bob"), False),
        (("LOCK.INFO", "k"), False),
    ],
)
def test_only_a_change_reaches_watch_and_tracking(server, r, command, changes):
    acquire(server, "ann", "SHARED")
    tracker = server.connect(protocol=3)
    tracker.call("CLIENT", "TRACKING", "ON")
    tracker.call("LOCK.INFO", "k")
    with r.pipeline() as transaction:
        transaction.watch("k")
        server.call(*command)
        transaction.multi()
        transaction.ping()
        if changes:
            with pytest.raises(WatchError):
                transaction.execute()
        else:
            transaction.execute()
    assert tracker.call("PING") == ([b"invalidate", [b"k"]] if changes else b"PONG")


def test_a_full_server_refuses_new_locks_but_releases_extends_and_hands_over(server):
    acquire(server, "ann")
    waiter = enqueue(server, "bob")
    server.call("CONFIG", "SET", "maxmemory", 1)
    with pytest.raises(ResponseError, match=r"^OOM"):
        acquire(server.connect(), "cy", key="new")
    assert server.call("LOCK.EXTEND", "k", "ann", "EX", 60) == 1
    assert release(server, "ann") == 1
    assert granted(waiter) == "bob"
    assert owners(server) == ["bob"]


def test_info_counts_what_happens_to_locks(server):
    acquire(server, "ann")
    acquire(server, "ann")
    acquire(server, "bob")
    acquire(server, "bob", "WAIT", 5)
    release(server, "bob")
    waiter = enqueue(server, "bob")
    assert counter(server, "waiters") == 1
    release(server, "ann")
    granted(waiter)
    expected = {
        "granted": 3,
        "handed_over": 1,
        "busy": 1,
        "waits_abandoned": 1,
        "released": 1,
        "not_holder": 1,
        "waiters": 0,
    }
    assert {name: counter(server, name) for name in expected} == expected

"""Shared locks and semaphores."""

import pytest
from redis import ResponseError

from tests.lock.helpers import LONG, acquire, enqueue, granted, info, owners, release, request
from tests.support import readable, wait_until


def test_readers_share_and_exclude_a_writer(server):
    assert acquire(server, "r2", "SHARED") < acquire(server, "r1", "SHARED")
    assert (info(server)["mode"], owners(server)) == ("shared", ["r2", "r1"])
    for reader in ("r1", "r2"):
        assert acquire(server, "writer") is None
        assert release(server, reader) == 1
    assert acquire(server, "writer")
    assert acquire(server, "r1", "SHARED") is None


def test_a_waiting_writer_holds_back_new_readers(server):
    fence = acquire(server, "r1", "SHARED")
    writer = enqueue(server, "w1")
    assert acquire(server, "r2", "SHARED") is None
    assert acquire(server, "r1", "SHARED") == fence
    readers = [enqueue(server, name, "SHARED") for name in ("r2", "r3")]
    enqueue(server, "w2"), enqueue(server, "r4", "SHARED")
    release(server, "r1")
    assert granted(writer) == "w1"
    release(server, "w1")
    assert [granted(reader) for reader in readers] == owners(server) == ["r2", "r3"]


def test_readers_come_in_when_the_writer_ahead_of_them_leaves(server):
    acquire(server, "r1", "SHARED")
    writer, reader = enqueue(server, "w"), enqueue(server, "r2", "SHARED")
    writer.close()
    assert granted(reader) == "r2"


def test_a_crowd_of_readers_is_let_in_by_one_release(server):
    acquire(server, "writer")
    readers = [server.connect().send(*request(n, "SHARED", "WAIT", LONG)) for n in range(300)]
    server.wait_blocked(300)
    release(server, "writer")
    assert len({reader.read()[1] for reader in readers}) == len(owners(server)) == 300


def test_permits_admit_that_many(server):
    assert [bool(acquire(server, n, "PERMITS", 3)) for n in range(4)] == [True] * 3 + [False]
    assert (info(server)["mode"], info(server)["permits"]) == ("permits", 3)
    waiters = [enqueue(server, name, "PERMITS", 3) for name in "ab"]
    release(server, 1)
    assert readable(waiters, 5) == waiters[:1]
    assert owners(server) == ["0", "2", "a"]


def test_each_holder_has_its_own_deadline(server):
    acquire(server, "long", "PERMITS", 2)
    first = acquire(server, "short", "PERMITS", 2, ttl=100)
    assert acquire(server, "next", "PERMITS", 2, "WAIT", LONG, ttl=60_000) >= first + 100_000
    assert owners(server) == ["long", "next"]
    assert release(server, "short") == 0
    release(server, "long")
    assert 0 < server.call("PTTL", "k") <= 60_000


def test_a_holder_that_ran_out_beside_another_is_no_holder(server):
    acquire(server, "long", "SHARED")
    for verb, *ttl in (["LOCK.RELEASE"], ["LOCK.EXTEND", "EX", 60]):
        acquire(server, "short", "SHARED", ttl=10)
        wait_until(lambda: owners(server) == ["long"])
        assert server.call(verb, "k", "short", *ttl) == 0


@pytest.mark.parametrize(
    ("held", "asked", "name"),
    [
        ((), ("SHARED",), "exclusive"),
        (("SHARED",), (), "SHARED"),
        (("PERMITS", 2), ("PERMITS", 3), "PERMITS 2"),
        (("PERMITS", 2), ("SHARED",), "PERMITS 2"),
    ],
)
def test_another_mode_is_an_error_for_a_holder_and_a_wait_for_others(server, held, asked, name):
    acquire(server, "ann", *held)
    with pytest.raises(ResponseError, match=f"holds the lock as {name}"):
        acquire(server, "ann", *asked, "WAIT", LONG)
    assert acquire(server, "bob", *asked) is None
    waiter = enqueue(server, "bob", *asked)
    release(server, "ann")
    assert granted(waiter) == "bob"


def test_holders_past_the_limit_are_refused_or_stay_in_the_queue(server):
    server.call("CONFIG", "SET", "cacheguard.lock-max-holders", 2)
    with pytest.raises(ResponseError, match="PERMITS"):
        acquire(server, "ann", "PERMITS", 3)
    acquire(server, "writer")
    waiters = [enqueue(server, name, "SHARED") for name in "abc"]
    release(server, "writer")
    assert owners(server) == ["a", "b"]
    release(server, "a")
    assert granted(waiters[2]) == "c"
    with pytest.raises(ResponseError, match=r"cacheguard\.lock-max-holders"):
        acquire(server, "d", "SHARED")

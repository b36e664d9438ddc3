"""A delete or an overwrite beats every load that began before it."""

import pytest

from tests.cache.helpers import ABSENT, BUSY, granted, hit, told

DELETES = {
    "DEL": ["DEL k"],
    "UNLINK": ["UNLINK k"],
    "INVALIDATE": ["CACHE.INVALIDATE k"],
    "AGAIN": ["CACHE.INVALIDATE k AGAIN 60000"],
    "VERSION": ["CACHE.INVALIDATE k VERSION 1"],
    "FLUSHDB": ["FLUSHDB"],
    "FLUSHALL": ["FLUSHALL"],
    "FLUSHALL ASYNC": ["FLUSHALL ASYNC"],
    "SWAPDB": ["SWAPDB 0 1"],
    "MOVE": ["MOVE k 1"],
    "RENAME": ["RENAME k elsewhere"],
    "EXPIRE": ["PEXPIRE k 0"],
    "MULTI": ["MULTI", "DEL k", "EXEC"],
    "script": [("EVAL", b"redis.call('DEL', unpack(redis.call('SCAN', 0)[2]))", 0)],
    "SET then DEL": ["SET k new", "DEL k"],
    "eviction": [
        "CONFIG SET maxmemory-policy allkeys-lru maxmemory 1",
        "PING",
        "CONFIG SET maxmemory 0",
    ],
}
OVERWRITES = {
    "SET": ["SET k new"],
    "SET KEEPTTL": ["SET k new KEEPTTL"],
    "SETEX": ["SETEX k 100 new"],
    "MSET": ["MSET a 1 k new"],
    "CACHE.SET": ["CACHE.SET k new EX 100"],
    "CACHE.SET STALE": ["CACHE.SET k new EX 100 STALE 1000"],
    "CACHE.SET VERSION": ["CACHE.SET k new EX 100 VERSION 1"],
    "RENAME": ["SET other new", "RENAME other k"],
    "COPY": ["CACHE.SET other new EX 100 STALE 1000", "COPY other k REPLACE"],
}


def run(cache, commands):
    for reply in cache.pipeline(commands):
        assert not isinstance(reply, Exception)


def loads_in_flight(cache):
    """Tokens of each kind of load: a first one, a refresh, and one whose lease has run out."""
    yield cache.lease("k")
    cache("FLUSHALL")
    cache.store_stale("k", "older")
    yield cache.refresh("k")
    cache("FLUSHALL")
    token = cache.lease("k", "LEASE 1")
    cache.let_pass(1)
    yield token


@pytest.mark.parametrize("delete", DELETES)
def test_a_fill_after_a_delete_is_not_stored(cache, delete):
    for token in loads_in_flight(cache):
        run(cache, DELETES[delete])
        assert cache("CACHE.FILL k", token, "old") == 0
        assert cache("CACHE.GET k STALE") is None
        cache.load("k", "new")


@pytest.mark.parametrize("overwrite", OVERWRITES)
def test_a_fill_after_an_overwrite_is_not_stored(cache, overwrite):
    for token in loads_in_flight(cache):
        run(cache, OVERWRITES[overwrite])
        assert cache("CACHE.FILL k", token, "old") == 0
        assert cache.read("k") == hit(b"new")


def test_a_null_after_an_insert_is_not_stored(cache):
    for token in loads_in_flight(cache):
        cache("DEL k")
        assert cache("CACHE.ABSENT k", token) == 0
        cache.load("k", "inserted")


def test_a_fill_leaves_a_key_of_another_type_alone(cache):
    token = cache.lease("k")
    run(cache, ["DEL k", "RPUSH k a"])
    assert cache("CACHE.FILL k", token, "old") == 0
    assert cache("LRANGE k 0 -1") == [b"a"]


def test_invalidate_alone_is_del(cache):
    run(cache, ["SET a v", "RPUSH b v", "CACHE.SET c v EX 100 STALE 100 VERSION 3"])
    cache.lease("d")
    assert [cache("CACHE.INVALIDATE", key) for key in "abcde"] == [1, 1, 1, 1, 0]
    assert cache("DBSIZE") == 0


@pytest.mark.parametrize("delete", ["DEL", "FLUSHALL", "SWAPDB", "RENAME", "VERSION", "eviction"])
def test_a_cancelled_fill_answers_earlier_waiters_and_no_later_one(cache, delete):
    old = cache.lease("k")
    early = cache.waiter("k")
    run(cache, DELETES[delete])
    new = cache.lease("k")
    late = cache.waiter("k")
    assert cache("CACHE.FILL k", old, "old") == 0
    assert told(early) == hit(b"old")
    assert not cache.answered([late])
    assert cache.read("k") == BUSY
    assert cache("CACHE.FILL k", new, "new") == 1
    assert told(late) == hit(b"new")


def test_a_cancelled_null_answers_earlier_waiters(cache):
    token, waiter = cache.lease("k"), cache.waiter("k")
    cache("DEL k")
    assert cache("CACHE.ABSENT k", token) == 0
    assert told(waiter) == ABSENT


def test_a_cancelled_fill_answers_a_waiter_that_has_passed_to_a_later_lease(cache):
    slow = cache.lease("k", "LEASE 300")
    successor, waiter = cache.waiter("k"), cache.waiter("k")
    granted(successor)
    cache("DEL k")
    assert cache("CACHE.FILL k", slow, "old") == 0
    assert told(waiter) == hit(b"old")


def test_a_newer_load_that_ends_first_answers_everyone(cache):
    old, early = cache.lease("k"), cache.waiter("k")
    cache("DEL k")
    cache.load("k", "new")
    assert told(early) == hit(b"new")
    assert cache("CACHE.FILL k", old, "old") == 0
    assert cache.read("k") == hit(b"new")


def test_a_waiter_gets_an_overwritten_value_if_the_loader_never_comes_back(cache):
    cache.lease("k", "LEASE 300")
    waiter = cache.waiter("k")
    cache("SET k new")
    assert told(waiter) == hit(b"new")


@pytest.mark.parametrize("ending", ["FILL k {} old", "ABSENT k {}", "CANCEL k {}", "FAIL k {}"])
def test_with_two_leases_out_callers_wait_and_then_share_one_load(cache, ending):
    tokens = []
    for _ in range(2):
        tokens.append(cache.lease("k"))
        cache("DEL k")
    assert cache.read("k") == BUSY
    first, others = cache.waiter("k"), cache.waiters(10, "k")
    cache("CACHE." + ending.format(tokens[0].decode()))
    third = granted(first)
    assert cache("CACHE.FILL k", tokens[1], "old") == 0
    assert not cache.answered(others)
    assert cache("CACHE.FILL k", third, "new") == 1
    assert {told(waiter) for waiter in others} == {hit(b"new")}


def test_a_key_that_is_deleted_during_every_load_starves_nobody(cache):
    out = []
    for version in range(2):
        out.append((cache.lease("k"), version))
        cache("DEL k")
    for version in range(2, 12):
        loader, readers = cache.waiter("k"), cache.waiters(3, "k")
        cache("DEL k")
        token, loaded = out.pop(0)
        assert cache("CACHE.FILL k", token, loaded) == 0
        token = granted(loader)
        cache("DEL k")
        assert cache("CACHE.FILL k", token, version) == 0
        assert {told(reader) for reader in readers} == {hit(b"%d" % version)}
        out.append((cache.lease("k"), version))
        cache("DEL k")


def test_two_cancelled_leases_hold_callers_back_only_until_one_runs_out(cache):
    for _ in range(2):
        cache.lease("k", "LEASE 300")
        cache("DEL k")
    assert cache.read("k", "WAIT 5000").status == "load"

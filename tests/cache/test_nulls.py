"""A row that does not exist is cached too, for a time and in a number of its own."""

import pytest

from tests.cache.helpers import ABSENT, hit, told


def store_null(cache, key, *ttl):
    return cache("CACHE.ABSENT", key, cache.lease(key), *ttl)


def test_a_null_has_its_own_ttl_and_the_empty_string_is_a_value(cache):
    cache.load("empty", b"", "EX 3600")
    token, waiters = cache.lease("none", "EX 3600 STALE 60000"), cache.waiters(3, "none")
    assert cache("CACHE.ABSENT none", token, "PX 500") == 1
    stored = cache.now()
    assert cache.read("none") == ABSENT
    assert {told(waiter) for waiter in waiters} == {ABSENT}
    cache.let_pass(550, since=stored)
    cache.lease("none")
    assert cache.read("empty") == hit(b"")


@pytest.mark.parametrize("options", ["", "STALE 1000"])
def test_the_empty_string_reaches_waiters_and_old_readers_as_a_value(cache, options):
    token, waiter = cache.lease("k", options), cache.waiter("k")
    assert cache("CACHE.FILL k", token, b"") == 1
    assert told(waiter) == hit(b"")
    assert cache("GET k") == cache("CACHE.GET k") == b""


def test_a_null_lasts_a_minute_by_default(cache):
    cache("CACHE.ABSENT k", cache.lease("k", "EX 3600 JITTER 0"))
    assert 50 < cache("TTL k") <= 60


def test_a_null_replaces_a_stale_value(cache):
    cache.store_stale("k", "deleted-row")
    assert cache("CACHE.ABSENT k", cache.refresh("k")) == 1
    assert cache.read("k") == ABSENT
    assert cache("CACHE.GET k STALE") is None


def test_past_the_limit_absent_answers_its_waiters_and_stores_nothing(cache):
    cache("CONFIG SET cacheguard.max-nulls 3")
    assert [store_null(cache, f"id:{n}") for n in range(100)] == [1] * 3 + [0] * 97
    token, waiter = cache.lease("k"), cache.waiter("k")
    assert cache("CACHE.ABSENT k", token) == 0
    assert told(waiter) == ABSENT
    assert cache("DBSIZE") == cache.stat("nulls") == 3
    cache.load("k", "v")


def test_past_the_limit_a_deleted_row_is_not_served_stale(cache):
    cache("CONFIG SET cacheguard.max-nulls 1")
    store_null(cache, "other")
    cache.store_stale("k", "deleted-row")
    assert cache("CACHE.ABSENT k", cache.refresh("k")) == 0
    assert cache("CACHE.GET k STALE") is None


@pytest.mark.parametrize(
    "removal",
    [
        "DEL k",
        "UNLINK k",
        "SET k v",
        "CACHE.SET k v EX 100 STALE 100",
        "CACHE.INVALIDATE k VERSION 1",
        "PEXPIRE k 1",
        "FLUSHALL",
        "FLUSHALL ASYNC",
    ],
)
def test_a_null_that_goes_makes_room_for_another(cache, removal):
    cache("CONFIG SET cacheguard.max-nulls 1")
    assert store_null(cache, "k") == 1
    cache(removal)
    cache.wait_stat("nulls", 0)
    assert store_null(cache, "next") == 1


def test_nulls_are_counted_through_copies_and_reloads(cache):
    store_null(cache, "a")
    cache.pipeline(["COPY a b", "RENAME a c", "MOVE b 1"])
    assert cache.stat("nulls") == 2
    cache("CONFIG SET cacheguard.max-nulls 1")
    cache("DEBUG RELOAD")
    assert cache.stat("nulls") == 2
    assert cache.read("c") == ABSENT

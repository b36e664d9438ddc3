"""INVALIDATE GRACE keeps the old value, as stale, while one caller loads the new one."""

import pytest

from tests.cache.helpers import BUSY, hit, stale


@pytest.mark.parametrize("write", ["SET k old", "CACHE.SET k old EX 600 STALE 1000"])
def test_the_next_caller_refreshes_and_the_others_get_the_old_value(cache, write):
    cache(write)
    assert cache("CACHE.INVALIDATE k GRACE 60000") == 1
    assert cache("GET k") is None
    status, value, token = cache.read("k")
    assert (status, value) == ("refresh", b"old")
    assert cache.read("k") == stale(b"old")
    assert cache("CACHE.FILL k", token, "new") == 1
    assert cache.read("k") == hit(b"new")


@pytest.mark.parametrize(
    "then", ["PING", "CACHE.INVALIDATE k GRACE 60000", "CACHE.GETORLOAD k EX 9 STALE 60000"]
)
def test_the_old_value_is_kept_no_longer_than_asked(cache, then):
    cache.atomically("CACHE.SET k old EX 600 STALE 600000", "CACHE.INVALIDATE k GRACE 50", then)
    cache.let_pass(50)
    assert cache("CACHE.GET k STALE") is None
    assert cache.read("k").value is None


def test_an_invalidated_value_cannot_be_made_fresh_again(cache):
    cache.pipeline(["SET k old", "CACHE.INVALIDATE k GRACE 60000", "CACHE.EXPIRE k EX 600"])
    assert cache.read("k")[:2] == ("refresh", b"old")


def test_it_cancels_a_refresh_in_flight(cache):
    cache.store_stale("k", "oldest")
    token = cache.refresh("k")
    cache("CACHE.INVALIDATE k GRACE 60000")
    second = cache.refresh("k")
    assert cache("CACHE.FILL k", token, "old") == 0
    assert cache.read("k") == stale(b"oldest")
    assert cache("CACHE.FILL k", second, "new") == 1


def test_a_storm_of_them_keeps_two_refreshes_out_at_most(cache):
    cache("SET k old")
    statuses = []
    for _ in range(10):
        cache("CACHE.INVALIDATE k GRACE 60000")
        statuses.append(cache.read("k").status)
    assert statuses == ["refresh"] * 2 + ["stale"] * 8


def test_with_no_value_there_is_nothing_to_keep(cache):
    assert cache("CACHE.INVALIDATE missing GRACE 60000") == 0
    assert cache("DBSIZE") == 0
    token = cache.lease("loading")
    cache("CACHE.ABSENT null", cache.lease("null"))
    for key in ("loading", "null"):
        assert cache("CACHE.INVALIDATE", key, "GRACE 60000") == 1
        cache.lease(key)
    assert cache("CACHE.FILL loading", token, "old") == 0
    assert cache.read("loading") == BUSY

"""A read from a database replica that lags does not stay cached, given AGAIN or VERSION."""

import pytest

from tests.cache.helpers import ABSENT, hit

AGAIN = 300


@pytest.mark.parametrize(
    ("invalidation", "cached"),
    [
        ("DEL k", b"price-1"),
        (f"CACHE.INVALIDATE k AGAIN {AGAIN}", b"price-2"),
        ("CACHE.INVALIDATE k VERSION 2", b"price-2"),
    ],
)
def test_what_is_cached_once_the_replica_has_caught_up(cache, invalidation, cached):
    def read_through(version):
        _, value, token = cache.read("k")
        if token:
            value = b"price-%d" % version
            cache("CACHE.FILL k", token, value, "VERSION", version)
        return value

    read_through(version=1)
    cache(invalidation)
    assert read_through(version=1) == b"price-1"
    cache.let_pass(AGAIN)
    read_through(version=2)
    assert cache.read("k") == hit(cached)


def test_whatever_is_loaded_until_then_is_dropped_then(cache):
    keys = ["plain", "windowed", "null", "slow", "renewed", "reloaded", "graced"]
    cache("SET graced older")
    assert [cache("CACHE.INVALIDATE", key, "AGAIN 400") for key in keys[:-1]] == [0] * 6
    cache("CACHE.INVALIDATE graced AGAIN 400 GRACE 60000")
    invalidated = cache.now()
    cache.load("plain", "old")
    cache.load("windowed", "old", "STALE 600000")
    cache("CACHE.ABSENT null", cache.lease("null"))
    slow = cache.lease("slow")
    cache.load("renewed", "old")
    cache("CACHE.EXPIRE renewed EX 600")
    cache.load("reloaded", "old", "PX 1")
    cache.let_pass(2)
    cache.load("reloaded", "old")
    cache("CACHE.FILL graced", cache.refresh("graced"), "old")
    assert (cache("GET plain"), cache.read("null")) == (b"old", ABSENT)
    cache.let_pass(400, since=invalidated)
    assert cache("CACHE.FILL slow", slow, "old") == 0
    for key in keys:
        assert cache("CACHE.GET", key, "STALE") is None, key
        cache.load(key, "new", "EX 100")
        assert cache("TTL", key) > 90


def test_a_caller_after_the_deadline_does_not_share_a_load_from_before_it(cache):
    cache("CACHE.INVALIDATE k AGAIN", AGAIN)
    slow = cache.lease("k")
    cache.let_pass(AGAIN)
    new, waiter = cache.lease("k"), cache.waiter("k")
    assert cache("CACHE.FILL k", slow, "old") == 0
    assert not cache.answered([waiter])
    assert cache("CACHE.FILL k", new, "new") == 1


@pytest.mark.parametrize("later", ["AGAIN 1", "GRACE 1", "VERSION 1"])
def test_a_later_invalidation_does_not_call_it_off(cache, later):
    cache("CACHE.INVALIDATE k AGAIN", AGAIN)
    cache("CACHE.INVALIDATE k", later)
    cache.let_pass(2)
    cache.load("k", "old")
    cache.let_pass(AGAIN)
    cache.lease("k")

"""The cache when memory is full, with and without eviction."""

import pytest
from redis import ResponseError

from tests.cache.helpers import ABSENT, UNAVAILABLE, Cache, granted, hit, stale, told
from tests.support import assert_same_data

VALUE = b"x" * 2000


def fill_memory(cache):
    cache("CONFIG SET maxmemory 1")
    with pytest.raises(ResponseError, match=r"^OOM"):
        cache("SET more v")


def test_hits_renewals_and_invalidations_work_when_memory_is_full(cache):
    cache.pipeline(["SET plain v", *(f"CACHE.SET {key} v EX 600 STALE 1000" for key in "abcd")])
    fill_memory(cache)
    assert cache.read("plain") == cache.read("a") == hit(b"v")
    assert cache("GET a") == cache("CACHE.GET a") == b"v"
    assert cache("CACHE.EXPIRE a EX 900") == cache("CACHE.EXPIRE plain EX 900") == 1
    for key, option in zip("abcd", ["", "GRACE 900", "AGAIN 900", "VERSION 1"], strict=True):
        assert cache("CACHE.INVALIDATE", key, option) == 1
        assert cache("CACHE.GET", key) is None


def test_a_miss_is_still_loaded_once_and_shared_but_not_stored(cache):
    fill_memory(cache)
    for ending, outcome in [("FILL", hit(b"v")), ("ABSENT", ABSENT)]:
        token, waiters = cache.lease("k"), cache.waiters(5, "k")
        assert cache(f"CACHE.{ending} k", token, "v" if ending == "FILL" else "") == 0
        assert {told(waiter) for waiter in waiters} == {outcome}
        assert cache("DBSIZE") == 0


def test_cancel_and_fail_work_when_memory_is_full(cache):
    fill_memory(cache)
    token, first, second = cache.lease("k"), cache.waiter("k"), cache.waiter("k")
    assert cache("CACHE.CANCEL k", token) == 1
    assert cache("CACHE.FAIL k", granted(first)) == 1
    assert told(second) == UNAVAILABLE


def test_a_stale_value_is_still_served_and_refreshed_when_memory_is_full(cache):
    cache.store_stale("k", "old")
    fill_memory(cache)
    token = cache.refresh("k")
    assert cache.read("k") == stale(b"old")
    assert cache("CACHE.FILL k", token, VALUE) == 0


@pytest.mark.parametrize("options", ["", "STALE 1000", "VERSION 1"])
def test_set_is_refused_when_memory_is_full(cache, options):
    fill_memory(cache)
    with pytest.raises(ResponseError, match=r"^OOM"):
        cache("CACHE.SET k v EX 100", options)
    assert cache("DBSIZE") == 0


def test_fills_stop_at_the_limit_when_the_policy_finds_nothing_to_evict(cache):
    cache("CONFIG SET maxmemory-policy volatile-lru")
    cache("DEBUG POPULATE 100")
    token, waiter = cache.lease("k"), cache.waiter("k")
    fill_memory(cache)
    assert cache("CACHE.FILL k", token, "v") == 0
    assert told(waiter) == hit(b"v")


@pytest.mark.parametrize("policy", ["allkeys-lru", "allkeys-lfu", "volatile-lru", "volatile-ttl"])
@pytest.mark.parametrize("inside", ["MULTI", "script"])
def test_under_eviction_a_batch_of_fills_is_stored_as_sets_would_be(cache, server, policy, inside):
    keys = [f"k{n}" for n in range(500)]
    tokens = [cache.lease(key, "STALE", n % 2, "LEASE 600000") for n, key in enumerate(keys)]
    cache.pipeline(("SET", f"old{n}", VALUE, "EX 100") for n in range(1000))
    limit = server.info("memory")["used_memory"] + 1_000_000
    cache("CONFIG SET maxmemory-policy", policy, "maxmemory", limit)
    # The first write takes the server past its limit, and nothing is evicted before the last.
    if inside == "MULTI":
        fills = [("CACHE.FILL", *lease, "v") for lease in zip(keys, tokens, strict=True)]
        replies = cache.atomically("SETRANGE pad 1500000 x", *fills)[1:]
    else:
        script = b"""redis.call('SETRANGE', 'pad', 1500000, 'x')
            local replies = {}
            for i = 1, #KEYS do replies[i] = redis.call('CACHE.FILL', KEYS[i], ARGV[i], 'v') end
            return replies"""
        replies = cache("EVAL", script, len(keys), *keys, *tokens)
    assert replies == [1] * 500


def test_a_replica_takes_everything_whatever_its_own_limits(cache, server):
    replica = server.replica("--cacheguard.max-nulls", "1", "--cacheguard.max-leases", "1")
    replica.call("CONFIG", "SET", "maxmemory", 1)
    for n in range(10):
        cache.load(f"value{n}", VALUE, "STALE", n % 2)
        cache("CACHE.ABSENT", f"null{n}", cache.lease(f"null{n}"))
        cache.lease(f"loading{n}", "LEASE 600000")
    replica.catch_up(server)
    assert_same_data(server, replica)


@pytest.mark.parametrize("before", ["", "STALE 600000"])
@pytest.mark.parametrize("after", ["", "STALE 600000"])
@pytest.mark.parametrize("how", ["set", "refresh"])
def test_a_hot_key_keeps_its_lfu_counter_when_it_is_rewritten(start_server, before, after, how):
    server = start_server(maxmemory_policy="allkeys-lfu", lfu_log_factor=0, lfu_decay_time=0)
    cache = Cache(server)
    cache("CACHE.SET k old EX 600", before)
    cache.pipeline(["CACHE.GETORLOAD k EX 600"] * 100)
    assert cache("OBJECT FREQ k") >= 100
    if how == "set":
        cache("CACHE.SET k new EX 600", after)
    else:
        cache("CACHE.INVALIDATE k GRACE 60000")
        cache("CACHE.FILL k", cache.refresh("k", after), "new")
    assert cache("OBJECT FREQ k") >= 100

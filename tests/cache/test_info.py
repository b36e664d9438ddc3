"""INFO shows a hit ratio fall, and why."""

from tests.cache.helpers import granted, told

STATUSES = ["hit", "stale", "refresh", "load", "absent", "busy", "unavailable"]


def statuses(cache):
    counts = {status: cache.stat(f"cache_{status}") for status in STATUSES}
    return {status: count for status, count in counts.items() if count}


def test_each_status_has_a_counter(cache):
    assert statuses(cache) == {}
    cache.store_stale("stale", "v")
    cache.refresh("stale")
    cache.load("hit", "v")
    cache.lease("busy")
    cache("CACHE.ABSENT absent", cache.lease("absent"))
    cache("CACHE.FAIL unavailable", cache.lease("unavailable"), "BACKOFF 60000")
    reads = {"stale": 2, "hit": 3, "busy": 5, "absent": 6, "unavailable": 7}
    for status, count in reads.items():
        assert [cache.read(status).status for _ in range(count)] == [status] * count
    assert statuses(cache) == reads | {"refresh": 1, "load": 4}


def test_values_served_by_cache_get_are_counted(cache):
    cache.pipeline(["SET k v", "CACHE.GET k", "CACHE.GET k", "CACHE.GET missing"])
    assert cache.stat("cache_get_hit") == 2


def test_a_waiter_counts_once_by_the_status_it_ends_with(cache):
    token, heir, waiters = cache.lease("k"), cache.waiter("k"), cache.waiters(3, "k")
    assert cache.stat("waiters") == 4
    cache.read("k", "WAIT 1")
    cache("CACHE.CANCEL k", token)
    cache("CACHE.FILL k", granted(heir), "v")
    assert {told(waiter).status for waiter in waiters} == {"hit"}
    assert statuses(cache) == {"load": 2, "busy": 1, "hit": 3}
    assert cache.stat("waiters") == 0


def test_leases_are_counted_by_how_they_end(cache):
    tokens = [cache.lease(key) for key in "abcd"]
    assert cache.stat("leases_out") == cache.stat("entries") == 4
    cache("CACHE.FILL a", tokens[0], "v")
    cache("CACHE.CANCEL b", tokens[1])
    assert cache.stat("leases_cancelled") == 1
    cache("DEL c")
    cache("CACHE.FILL c", tokens[2], "v")
    for key in "ef":
        cache.lease(key, "LEASE 1")
    cache.wait_stat("leases_timed_out", 2)
    counted = [cache.stat(name) for name in ("leases_granted", "fills_refused", "leases_out")]
    assert counted == [6, 1, 1]

"""A failed load is reported to everyone at once, and retried by one caller after a pause."""

from tests.cache.helpers import UNAVAILABLE, getorload, hit, stale, told


def test_100_callers_of_a_failing_load_cause_one_attempt_for_each_back_off(cache, server):
    token = cache.lease("k")
    callers = cache.waiters(100, "k")
    for _ in range(2):
        failed = cache.now()
        assert cache("CACHE.FAIL k", token, "BACKOFF 1000") == 1
        assert {told(caller) for caller in callers} == {UNAVAILABLE}
        while (reply := cache.read("k", "WAIT 20000")) == UNAVAILABLE:
            cache.let_pass(20)
        assert reply.status == "load"
        assert cache.now() - failed >= 1000
        token = reply.token
        for caller in callers:
            caller.send(*getorload("k", "WAIT 20000"))
        server.wait_blocked(100)
    assert cache.stat("leases_granted") == 3


def test_a_failure_is_not_a_null_and_not_a_value(cache):
    cache("CACHE.FAIL k", cache.lease("k"), "BACKOFF 60000")
    assert cache.read("k", "WAIT 60000") == UNAVAILABLE
    assert cache("GET k") is cache("CACHE.GET k STALE") is None
    assert cache.stat("nulls") == 0


def test_a_failed_refresh_keeps_serving_the_stale_value(cache):
    cache.store_stale("k", "old")
    assert cache("CACHE.FAIL k", cache.refresh("k"), "BACKOFF 300") == 1
    assert cache.read("k") == stale(b"old")
    cache.let_pass(300)
    assert cache.read("k")[:2] == ("refresh", b"old")


def test_a_back_off_of_zero_tells_the_waiters_and_lets_the_next_caller_load(cache):
    token, waiter = cache.lease("k"), cache.waiter("k")
    assert cache("CACHE.FAIL k", token, "BACKOFF 0") == 1
    assert told(waiter) == UNAVAILABLE
    cache.lease("k")


def test_a_write_or_a_delete_ends_the_back_off(cache):
    for key in "ab":
        cache("CACHE.FAIL", key, cache.lease(key), "BACKOFF 60000")
    cache("CACHE.SET a v EX 100")
    cache("DEL b")
    assert cache.read("a") == hit(b"v")
    cache.lease("b")


def test_the_failure_of_a_cancelled_load_does_not_fail_the_next_one(cache):
    old = cache.lease("k")
    cache("DEL k")
    new, waiter = cache.lease("k"), cache.waiter("k")
    cache("CACHE.FAIL k", old, "BACKOFF 60000")
    assert cache("CACHE.FILL k", new, "v") == 1
    assert told(waiter) == hit(b"v")


def test_the_failure_of_a_cancelled_load_leaves_no_waiter_hanging(cache):
    token, waiter = cache.lease("k", "LEASE 60000"), cache.waiter("k")
    cache("DEL k")
    cache("CACHE.FAIL k", token)
    assert told(waiter).status in {"unavailable", "load"}

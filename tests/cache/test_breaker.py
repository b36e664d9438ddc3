"""A dead origin is left alone, tried again now and then, and taken back when it answers."""

import pytest

from tests.cache.helpers import UNAVAILABLE, hit, stale, told

DB = "ORIGIN db TRIP 3"
PAUSE = 250


def fail(cache, *keys):
    for key in keys:
        assert cache("CACHE.FAIL", key, cache.lease(key, DB), "BACKOFF 0") == 1


def trip(cache, pause):
    cache("CONFIG SET cacheguard.breaker-pause", pause)
    fail(cache, "a", "b")
    assert cache.origin("state") == b"closed"
    fail(cache, "c")


def test_an_open_breaker_serves_what_is_cached_and_refuses_the_rest_at_once(cache):
    cache.store_stale("stale", "old")
    cache("SET fresh v")
    trip(cache, 60_000)
    assert cache.origin("state") == b"open"
    assert cache.read("fresh", DB) == hit(b"v")
    assert cache.read("stale", DB) == stale(b"old")
    assert cache.read("k", DB, "WAIT 60000") == cache.read("k", "ORIGIN db") == UNAVAILABLE
    assert cache("EXISTS k") == 0
    cache.lease("k", "ORIGIN other TRIP 3")


def test_one_trial_goes_out_after_each_pause_until_one_succeeds(cache):
    opened = cache.now()
    trip(cache, PAUSE)
    for attempt, ending in enumerate(["FAIL", "FAIL", "FILL"]):
        key = f"trial{attempt}"
        while (reply := cache.read(key, DB)) == UNAVAILABLE:
            cache.let_pass(10)
        assert cache.now() - opened >= PAUSE
        assert cache.origin("state") == b"trial"
        assert cache.read("other", DB, "WAIT 60000") == UNAVAILABLE
        opened = cache.now()
        assert cache(f"CACHE.{ending}", key, reply.token, "v" if ending == "FILL" else "") == 1
    assert cache.origin("state") == b"closed"
    fail(cache, "x", "y")
    cache.lease("z", DB)


@pytest.mark.parametrize("ending", ["runs out", "cancelled"])
def test_a_trial_that_gives_no_verdict_is_followed_by_another(cache, ending):
    trip(cache, 20)
    cache.let_pass(20)
    token = cache.lease("first", DB, "LEASE", 1 if ending == "runs out" else 60_000)
    if ending == "cancelled":
        cache("CACHE.CANCEL first", token)
    cache.let_pass(5)
    cache.answered([])
    cache.let_pass(20)
    cache.lease("second", DB)
    assert cache.read("third", DB) == UNAVAILABLE


@pytest.mark.parametrize("outcome", ["null", "refresh", "cancelled fill"])
def test_any_answer_from_the_origin_closes_it(cache, outcome):
    if outcome == "refresh":
        cache.store_stale("k", "old")
    trip(cache, 20)
    cache.let_pass(20)
    token = cache.read("k", DB).token
    if outcome == "cancelled fill":
        cache("DEL k")
    cache("CACHE.ABSENT k", token) if outcome == "null" else cache("CACHE.FILL k", token, "v")
    assert cache.origin("state") == b"closed"


def test_keys_that_keep_failing_count_once_each(cache):
    fail(cache, *"ab" * 10)
    assert cache.origin("state") == b"closed"
    fail(cache, "c")
    assert cache.origin("state") == b"open"


def test_only_failures_in_a_row_count(cache):
    for n in range(5):
        fail(cache, f"a{n}", f"b{n}")
        cache.load(f"good{n}", "v", DB)
        cache("CACHE.CANCEL k", cache.lease("k", DB))
    assert cache.origin("state") == b"closed"


def test_leases_that_run_out_count_as_failures(cache):
    cache("CONFIG SET cacheguard.breaker-pause 60000")
    for key in "abc":
        cache.lease(key, DB, "LEASE 1")
    cache.wait_stat("leases_timed_out", 3)
    assert cache.read("k", DB) == UNAVAILABLE


def test_without_trip_it_never_opens(cache):
    for key in range(50):
        cache("CACHE.FAIL", key, cache.lease(key, "ORIGIN db"))
    assert (cache.origin("state"), cache.origin("failures")) == (b"closed", 50)


@pytest.mark.parametrize("cause", ["failure", "SHED"])
def test_queued_callers_are_told_when_it_opens(cache, cause):
    options = "ORIGIN db MAXLOADS 1 TRIP 1"
    token = cache.lease("slot", options)
    waiters = [cache.waiter(key, options) for key in "aab"]
    cache("CACHE.FAIL slot", token) if cause == "failure" else cache("CACHE.SHED db 60000")
    assert {told(waiter) for waiter in waiters} == {UNAVAILABLE}


def test_shed_opens_it_by_hand_and_zero_closes_it(cache):
    assert cache("CACHE.SHED db 60000") == b"OK"
    assert cache.read("k", "ORIGIN db") == UNAVAILABLE
    assert cache("CACHE.SHED db 0") == b"OK"
    trip(cache, 60_000)
    cache("CACHE.SHED db 0")
    fail(cache, "d")
    cache.lease("k", DB)
    cache.lease("other", DB)


def test_a_load_from_before_shed_is_stored_and_does_not_end_it(cache):
    token, waiter = cache.lease("k", DB), cache.waiter("k", DB)
    cache("CACHE.SHED db 60000")
    assert cache("CACHE.FILL k", token, "v") == 1
    assert told(waiter) in {hit(b"v"), UNAVAILABLE}
    assert cache.read("other", DB) == UNAVAILABLE


def test_shed_ends_by_itself(cache):
    cache("CACHE.SHED db 30")
    cache.let_pass(30)
    cache.load("k", "v", "ORIGIN db")
    assert cache.origin("state") == b"closed"

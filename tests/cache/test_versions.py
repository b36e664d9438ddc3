"""With VERSION the newest write wins, in whatever order writes arrive."""

import random

import pytest

from tests.cache.helpers import UNAVAILABLE, hit, stale, told


def test_change_events_that_come_late_twice_and_out_of_order_leave_the_newest(cache):
    for seed in range(30):
        draw = random.Random(seed)
        is_delete = {version: draw.random() < 0.3 for version in range(1, 11)}
        events, newest = draw.sample([*is_delete] * 2, 20), 0
        for version in events:
            if is_delete[version]:
                cache("CACHE.INVALIDATE", seed, "VERSION", version)
            else:
                stored = cache("CACHE.SET", seed, version, "EX 600 VERSION", version)
                assert stored == (b"OK" if version >= newest else None)
            newest = max(newest, version)
            assert cache("GET", seed) == (None if is_delete[newest] else b"%d" % newest)


@pytest.mark.parametrize("version", [1, 2**32, 2**53 + 1, 2**63 - 1])
def test_versions_compare_exactly(cache, version):
    cache("CACHE.FILL k", cache.lease("k"), "new VERSION", version)
    assert cache("CACHE.SET k old EX 600 VERSION", version - 1) is None
    assert cache("CACHE.INVALIDATE k VERSION", version - 1) == 0
    assert cache.read("k") == hit(b"new")


def test_a_refused_write_does_not_cancel_a_load(cache):
    cache("CACHE.INVALIDATE k VERSION 5")
    token = cache.lease("k")
    cache.pipeline(["CACHE.INVALIDATE k VERSION 4", "CACHE.SET k old EX 600 XX VERSION 4"])
    assert cache("CACHE.FILL k", token, "new VERSION 5") == 1


def test_a_fill_with_a_lower_version_acts_as_fail_but_spares_the_origin(cache):
    cache("CONFIG SET cacheguard.backoff 60000")
    cache("CACHE.INVALIDATE k VERSION 5")
    token, waiter = cache.lease("k", "ORIGIN db TRIP 1"), cache.waiter("k")
    assert cache("CACHE.FILL k", token, "old VERSION 4") == 0
    assert told(waiter) == cache.read("k") == UNAVAILABLE
    report = cache.origins()[b"db"]
    assert (report["state"], report["failures"], report["loads_out"]) == (b"closed", 0, 0)


def test_a_refresh_with_a_lower_version_leaves_the_stale_value(cache):
    cache("CONFIG SET cacheguard.backoff 60000")
    cache("CACHE.SET k four EX 600 VERSION 4")
    cache("CACHE.INVALIDATE k VERSION 5 GRACE 60000")
    assert cache("CACHE.FILL k", cache.refresh("k"), "three VERSION 3") == 0
    assert cache.read("k") == stale(b"four")


EVENTS = {
    "nothing": lambda cache: None,
    "a fill without one": lambda cache: cache.load("k", "v", "PX 1"),
    "a null": lambda cache: cache("CACHE.ABSENT k", cache.lease("k"), "PX 1"),
    "a failure": lambda cache: cache("CACHE.FAIL k", cache.lease("k"), "BACKOFF 1"),
    "a cancel": lambda cache: cache("CACHE.CANCEL k", cache.lease("k")),
    "a set without one": lambda cache: cache("CACHE.SET k v PX 1"),
    "a set XX": lambda cache: cache("CACHE.SET k v PX 1 XX VERSION 5"),
    "GRACE": lambda cache: cache("CACHE.INVALIDATE k GRACE 1"),
    "AGAIN": lambda cache: cache("CACHE.INVALIDATE k AGAIN 1"),
}


@pytest.mark.parametrize("event", EVENTS)
def test_a_version_is_remembered_for_a_minute_after_its_value_has_gone(cache, event):
    cache("CACHE.SET k v PX 1 VERSION 5")
    cache.let_pass(2)
    EVENTS[event](cache)
    cache.let_pass(3)
    assert cache("GET k") is None
    assert cache("CACHE.SET k old EX 600 VERSION 4") is None
    assert 50 < cache("TTL k") <= 75


@pytest.mark.parametrize("condition", ["NX", "XX"])
def test_a_newer_write_that_its_condition_stops_lets_no_older_value_in(cache, condition):
    if condition == "NX":
        cache("CACHE.SET k five EX 600 VERSION 5")
    else:
        cache("CACHE.INVALIDATE k VERSION 5")
    assert cache("CACHE.SET k six EX 600 VERSION 6", condition) is None
    assert cache("CACHE.SET k four EX 600 VERSION 4") is None


def test_a_write_that_xx_stops_on_a_missing_key_is_remembered(cache):
    assert cache("CACHE.SET k six EX 600 XX VERSION 6") is None
    assert cache("CACHE.FILL k", cache.lease("k"), "five VERSION 5") == 0


def test_a_null_soon_after_a_version_is_brief_since_it_may_come_from_a_lagging_replica(cache):
    cache("CACHE.INVALIDATE k VERSION 1")
    assert cache("CACHE.ABSENT k", cache.lease("k", "JITTER 0"), "EX 600") == 1
    cache.let_pass(1000)
    cache.lease("k")

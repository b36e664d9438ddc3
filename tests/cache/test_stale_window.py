"""Past its ttl a value is served stale while one caller reloads it."""

import pytest

from tests.cache.helpers import BUSY, granted, hit, stale
from tests.support import wait_until


@pytest.mark.parametrize("writer", ["FILL", "SET"])
def test_a_value_is_fresh_then_stale_then_gone_whatever_later_callers_pass(cache, writer):
    options = "PX 300 JITTER 0 STALE 400"
    cache.load("k", "v", options) if writer == "FILL" else cache("CACHE.SET k v", options)
    stored = cache.now()
    assert cache.read("k", "PX 1") == hit(b"v")
    cache.let_pass(300, since=stored)
    assert cache.read("k", "STALE 600000")[:2] == ("refresh", b"v")
    assert cache.read("k", "STALE 0") == stale(b"v")
    cache.let_pass(700, since=stored)
    assert cache.read("k", "STALE 600000") == BUSY
    assert cache("CACHE.GET k STALE") is None


def test_a_value_stored_without_a_window_has_none(cache):
    cache.load("k", "v", "PX 1")
    cache.let_pass(2)
    cache.lease("k", "STALE 600000")


def test_a_value_nobody_reads_leaves_no_key_after_its_window(cache):
    cache("CACHE.SET k v PX 1 STALE 20")
    wait_until(lambda: cache("DBSIZE") == 0)


def test_one_caller_refreshes_and_the_others_do_not_wait(cache):
    cache.store_stale("k", "old")
    token = cache.refresh("k", "STALE 1000")
    assert {cache.read("k", "WAIT 60000") for _ in range(20)} == {stale(b"old")}
    assert cache("CACHE.FILL k", token, "new") == 1
    assert cache.read("k") == hit(b"new")


def test_a_key_in_steady_use_never_misses(cache):
    options = "PX 5 STALE 60000"
    cache.load("k", 0, options)
    for version in range(1, 10):
        reply = wait_until(lambda: (r := cache.read("k", options)).status != "hit" and r)
        assert reply[:2] == ("refresh", b"%d" % (version - 1))
        assert cache("CACHE.FILL k", reply.token, version) == 1


def test_a_refresh_without_a_window_leaves_a_plain_string(cache):
    cache.store_stale("k", "old")
    cache("CACHE.FILL k", cache.refresh("k"), "new")
    assert cache("TYPE k") == b"string"


def test_a_refresh_that_is_cancelled_or_runs_out_passes_to_the_next_caller(cache):
    cache.store_stale("k", "old")
    assert cache("CACHE.CANCEL k", cache.refresh("k")) == 1
    cache.refresh("k", "LEASE 1")
    cache.let_pass(1)
    assert cache.read("k")[:2] == ("refresh", b"old")


@pytest.mark.parametrize("ending", ["FILL", "CANCEL"])
def test_a_refresh_outlives_the_window(cache, ending):
    cache("CACHE.SET k old PX 1 STALE 300")
    cache.let_pass(2)
    token = cache.refresh("k")
    cache.let_pass(300)
    waiter = cache.waiter("k")
    if ending == "CANCEL":
        cache("CACHE.CANCEL k", token)
        token = granted(waiter)
    assert cache("CACHE.FILL k", token, "new") == 1


def test_cache_get_gives_a_stale_value_only_if_asked_and_takes_no_lease(cache):
    cache.store_stale("k", "old")
    assert cache("CACHE.GET k") is None
    assert cache("CACHE.GET k STALE") == b"old"
    assert cache("CACHE.GET missing STALE") is None
    assert cache("DBSIZE") == 1
    cache.refresh("k")

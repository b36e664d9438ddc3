"""An origin has a cap on its loads, a rate, and an ordered queue for the callers past them."""

import random
from collections import deque

import pytest
from redis import ResponseError

from tests.cache.helpers import BUSY, answer, getorload, granted, hit, stale, told
from tests.support import readable, wait_until

ONE = "ORIGIN db MAXLOADS 1"


@pytest.fixture
def flushed(cache, server):
    """500 clients that were reading 100,000 keys, and those keys in random order, now flushed."""
    cache("DEBUG POPULATE 100000")
    keys = iter([f"key:{n}" for n in random.Random(1).sample(range(100_000), 5000)])
    clients = [server.connect().send(*getorload(next(keys), "ORIGIN db")) for _ in range(500)]
    assert {told(client).status for client in clients} == {"hit"}
    cache("FLUSHALL")
    return clients, keys


def test_after_a_flush_the_cap_is_kept_full_and_callers_are_served_in_order(cache, flushed):
    (clients, keys), loading, queued = flushed, deque(), deque()

    def ask(client):
        key = next(keys)
        client.send(*getorload(key, "WAIT 60000 LEASE 60000 ORIGIN db MAXLOADS 20"))
        if len(loading) < 20:
            loading.append((client, key, granted(client)))
        else:
            queued.append((client, key))
            wait_until(lambda: cache.origin("queue_length") == len(queued))

    for client in clients:
        ask(client)
    for _ in range(1000):
        client, key, token = loading.popleft()
        assert client.call("CACHE.FILL", key, token, "v") == 1
        first, key = queued.popleft()
        loading.append((first, key, granted(first)))
        assert cache.origin("loads_out") == 20
        ask(client)
    assert not cache.answered(client for client, _ in queued)
    assert cache.stat("leases_granted") == 1020


def test_after_a_flush_the_queue_drains_at_the_rate(cache, flushed):
    clients, keys = flushed
    start, waiting, loads = cache.now(), {client: next(keys) for client in clients}, 0
    for client, key in waiting.items():
        client.send(*getorload(key, "WAIT 20000 ORIGIN db MAXLOADS 20 MAXRATE 400"))
    while waiting:
        ready = readable(waiting, 20)
        loads += len(ready)
        assert 0 < len(ready) <= 20
        assert loads <= 400 * (1 + (cache.now() - start) // 1000)
        cache.pipeline([("CACHE.FILL", waiting.pop(c), granted(c), "v") for c in ready])
    assert cache("DBSIZE") == 500


def test_no_second_holds_more_than_the_rate(cache):
    """One early load and then a rush, which a fixed window or a full bucket lets through twice."""
    grants, options = [], "ORIGIN db MAXRATE 20"
    cache.lease("early", options)
    cache.let_pass(500)
    end = cache.now() + 1300
    while (before := cache.now()) < end:
        if cache.read(f"k{len(grants)}", options).token:
            grants.append((before, cache.now()))
        else:
            cache.let_pass(5)
    assert len(grants) > 10
    for (earliest, _), (_, latest) in zip(grants, grants[20:], strict=False):
        assert latest - earliest >= 999


def test_past_the_cap_callers_get_stale_or_busy_and_hits_go_on(cache):
    cache.store_stale("stale", "old")
    cache("SET fresh v")
    cache.lease("slot", ONE)
    assert cache.read("fresh", ONE) == hit(b"v")
    assert cache.read("stale", ONE, "WAIT 60000") == stale(b"old")
    assert cache.read("k", ONE) == cache.read("k", ONE, "WAIT 10") == BUSY
    assert (cache("EXISTS k"), cache.origin("queue_length")) == (0, 0)
    cache.lease("k", "ORIGIN other MAXLOADS 1")
    cache.lease("without-origin")


def test_a_refresh_takes_a_slot_and_databases_share_the_origin(cache):
    cache.store_stale("stale", "old")
    cache.refresh("stale", ONE)
    cache("SELECT 1")
    assert cache.read("k", ONE) == BUSY


@pytest.mark.parametrize("removal", ["PING", "DEL slot", "SET slot v", "FLUSHALL"])
@pytest.mark.parametrize("ending", ["FILL v", "ABSENT", "FAIL", "CANCEL"])
def test_a_slot_is_held_until_its_token_ends_even_if_the_key_is_deleted(cache, removal, ending):
    token, waiter = cache.lease("slot", ONE), cache.waiter("k", ONE)
    cache(removal)
    assert cache.read("other", ONE) == BUSY
    command, *value = ending.split()
    for _ in range(2):
        cache(f"CACHE.{command} slot", token, *value)
        assert cache.read("other", ONE) == BUSY
    cache("CACHE.FILL k", granted(waiter), "v")
    assert cache.origin("loads_out") == 0


@pytest.mark.parametrize("removal", ["PING", "FLUSHALL"])
def test_a_dead_loaders_slot_is_freed_once_when_its_lease_runs_out(cache, removal):
    token, waiter = cache.lease("slot", ONE, "LEASE 300"), cache.waiter("k", ONE)
    cache(removal)
    granted(waiter)
    cache("CACHE.FILL slot", token, "late")
    assert cache.origin("loads_out") == 1
    assert cache.read("other", ONE) == BUSY


def test_callers_queued_for_one_key_share_one_load(cache):
    token = cache.lease("slot", ONE)
    first, other, *same = (cache.waiter(key, ONE) for key in ["k", "other", "k", "k"])
    cache("CACHE.FILL slot", token, "v")
    cache("CACHE.FILL k", granted(first), "shared")
    assert {told(waiter) for waiter in same} == {hit(b"shared")}
    granted(other)
    assert cache.stat("leases_granted") == 3


def test_a_take_over_respects_the_cap(cache):
    token = cache.lease("k", ONE)
    waiters = [cache.waiter("other", ONE), cache.waiter("k", ONE)]
    cache("CACHE.CANCEL k", token)
    assert cache.answered(waiters) == waiters[:1]
    cache("CACHE.FILL other", granted(waiters[0]), "v")
    granted(waiters[1])


def test_queued_callers_that_left_or_no_longer_miss_take_no_slot(cache, server):
    token = cache.lease("slot", ONE)
    gone, written, wrong, last = (cache.waiter(key, ONE) for key in "abcd")
    gone.close()
    server.wait_blocked(3)
    cache.pipeline(["SET b v", "RPUSH c v", ("CACHE.FILL slot", token, "v")])
    granted(last)
    assert told(written) == hit(b"v")
    assert str(wrong.reply()).startswith("WRONGTYPE")
    assert (cache.origin("loads_out"), cache.origin("queue_length")) == (1, 0)


def test_a_newcomer_does_not_overtake_the_queue(cache):
    token, waiter = cache.lease("slot", ONE), cache.waiter("k", ONE)
    _, newcomer = cache.atomically(("CACHE.FILL slot", token, "v"), getorload("new", ONE))
    assert answer(newcomer) == BUSY
    granted(waiter)


def test_origins_reports_on_each_origin(cache):
    token = cache.lease("k", "ORIGIN db")
    cache.let_pass(30)
    cache("CACHE.FILL k", token, "v")
    for _ in range(6):
        cache.read("k", "ORIGIN db")
    cache("CACHE.FAIL bad", cache.lease("bad", "ORIGIN db"))
    report = cache.origins()[b"db"]
    assert (report["state"], report["failures"]) == (b"closed", 1)
    assert (report["loads_out"], report["queue_length"]) == (0, 0)
    assert float(report["hit_ratio"]) == pytest.approx(0.75, abs=0.02)
    assert 10 < float(report["load_time_ms"]) < 10_000


def test_a_name_holds_any_bytes_up_to_its_limit(cache):
    names = [b"db", b"DB", b"db\0", b"\r\n# Evil\r\nx:\xff\xc4\x80", bytes(range(128, 256))]
    for key, name in enumerate(names):
        cache.lease(key, "MAXLOADS 1 ORIGIN", name)
    assert cache.origins().keys() == set(names)
    assert cache.stat("origins") == len(names)
    assert b"Evil" not in cache("INFO everything")
    for command in [getorload("k", "ORIGIN", b"n" * 129), ["CACHE.SHED", b"n" * 129, 5]]:
        with pytest.raises(ResponseError, match=r"^ERR.*128"):
            cache(*command)


def test_origins_past_the_limit_are_refused(cache):
    cache("CONFIG SET cacheguard.max-origins 2")
    for name in "ab":
        cache.lease(name, "ORIGIN", name)
    for command in [getorload("k", "ORIGIN c"), ["CACHE.SHED c 1000"]]:
        with pytest.raises(ResponseError, match="max-origins"):
            cache(*command)
    assert cache("EXISTS k") == 0
    cache.lease("k", "ORIGIN a")


def test_a_full_table_of_origins_refuses_no_hit(cache):
    cache("CONFIG SET cacheguard.max-origins 1")
    cache.lease("a", "ORIGIN a")
    cache("SET k v")
    assert cache.read("k", "ORIGIN b") == hit(b"v")


def test_an_origin_is_forgotten_only_when_idle(cache):
    cache("CONFIG SET cacheguard.origin-idle 1000")
    cache.lease("a", "ORIGIN loading LEASE 600000")
    cache("CACHE.SHED shed 600000")
    cache.load("b", "v", "ORIGIN idle")
    wait_until(lambda: b"idle" not in cache.origins())
    assert cache.origins().keys() == {b"loading", b"shed"}


def test_a_queue_past_the_limit_is_refused(cache):
    cache("CONFIG SET cacheguard.max-origin-queue 2")
    cache.lease("slot", ONE)
    for key in "ab":
        cache.waiter(key, ONE)
    with pytest.raises(ResponseError, match="max-origin-queue"):
        cache.read("c", ONE, "WAIT 60000")
    assert cache.origin("queue_length") == 2

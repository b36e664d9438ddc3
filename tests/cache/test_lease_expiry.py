"""A loader that dies or dawdles holds nobody up past its lease."""

import pytest

from tests.cache.helpers import ABSENT, BUSY, answer, getorload, granted, hit, told


def test_exactly_one_of_100_waiters_takes_over_from_a_dead_loader(cache, server):
    first, *others = waiters = [server.connect() for _ in range(100)]
    command = getorload("k", "WAIT 20000")
    start = cache.now()
    with server.connect() as loader:
        assert answer(loader.call(*getorload("k", "LEASE 500"))).status == "load"
    leased = cache.now()
    first.send(*command)
    server.wait_blocked(1)
    for waiter in others:
        waiter.send(*command)
    assert not first.has_reply(0.3) or cache.now() - start >= 500
    cache.let_pass(590, since=leased)
    assert cache.answered(waiters) == [first]
    cache("CACHE.FILL k", granted(first), "v")
    assert {told(waiter) for waiter in others} == {hit(b"v")}


def test_the_lease_passes_down_the_line_with_no_further_traffic(cache):
    start = cache.now()
    cache.lease("k", "LEASE 300")
    waiters = [cache.waiter("k", "LEASE 50") for _ in range(4)]
    tokens = {granted(waiter) for waiter in waiters}
    assert len(tokens) == 4
    assert cache.now() - start >= 300 + 3 * 50


def test_waiters_that_have_left_are_passed_over(cache, server):
    cache.lease("k", "LEASE 400")
    gone, waiter = cache.waiter("k"), cache.waiter("k")
    gone.close()
    server.wait_blocked(1)
    granted(waiter)
    assert cache.stat("leases_granted") == 2


def test_a_waiter_takes_over_when_the_entry_was_deleted_and_its_loader_died(cache):
    cache.lease("k", "LEASE 300")
    waiter = cache.waiter("k")
    cache("FLUSHALL")
    assert cache("CACHE.FILL k", granted(waiter), "v") == 1


def test_a_take_over_happens_in_the_waiters_database(cache, server):
    cache("SELECT 5")
    cache.lease("k", "LEASE 100")
    waiter = server.connect()
    waiter.call("SELECT", 5)
    token = granted(waiter.send(*getorload("k", "WAIT 20000")))
    assert list(server.info("keyspace")) == ["db5"]
    assert cache("CACHE.FILL k", token, "v") == 1


def test_a_lease_starts_at_its_grant_late_in_a_transaction(cache):
    began = cache.now()
    cache.atomically("DEBUG SLEEP 0.1", getorload("k", "LEASE 5000"))
    # The entry stands for a minute after its lease.
    assert cache("PEXPIRETIME k") >= began + 99 + 5000 + 60_000


def test_a_waiters_lease_starts_at_its_grant_late_in_a_transaction(cache):
    token, waiter = cache.lease("k"), cache.waiter("k", "LEASE 5000")
    began = cache.now()
    cache.atomically("DEBUG SLEEP 0.1", ["CACHE.CANCEL", "k", token])
    granted(waiter)
    assert cache("PEXPIRETIME k") >= began + 99 + 5000 + 60_000


def test_many_leases_that_nobody_waits_for_all_run_out(cache):
    cache.pipeline(getorload(f"k{n}", "LEASE", 1 + n % 300) for n in range(20_000))
    cache.lease("lasting", "LEASE 600000")
    cache.wait_stat("leases_timed_out", 20_000)
    assert cache.stat("leases_out") == 1


def test_copies_of_one_entry_each_give_their_slot_back(cache):
    cache.lease("k", "LEASE 1")
    cache.let_pass(1)
    dump, keys = cache("DUMP k"), ["a", "b", "c"]
    cache.pipeline(["RESTORE", key, 0, dump] for key in keys)
    cache.atomically(*(getorload(key, "LEASE 50 ORIGIN db") for key in keys))
    cache.wait_stat("leases_timed_out", 4)
    assert (cache.origin("loads_out"), cache.origin("failures")) == (0, 3)


@pytest.fixture
def late(cache):
    """A token whose lease has run out."""
    token = cache.lease("k", "EX 100 JITTER 0 LEASE 1")
    cache.let_pass(20)
    return token


def test_a_late_fill_is_stored_with_its_ttl(cache, late):
    assert cache("CACHE.FILL k", late, "v") == 1
    assert cache.read("k") == hit(b"v")
    assert 90 < cache("TTL k") <= 100


def test_a_late_null_is_stored(cache, late):
    assert cache("CACHE.ABSENT k", late) == 1
    assert cache.read("k") == ABSENT


def test_an_abandoned_entry_stands_for_a_minute_and_no_longer(cache, late):
    assert 50_000 < cache("PTTL k") <= 60_001


@pytest.mark.parametrize("winner", ["late", "current"])
@pytest.mark.parametrize("options", ["", "STALE 1000"])
def test_the_first_fill_wins(cache, winner, options):
    tokens = {"late": cache.lease("k", "LEASE 1", options)}
    cache.let_pass(1)
    tokens["current"] = cache.lease("k", options)
    waiter = cache.waiter("k")
    assert cache("CACHE.FILL k", tokens.pop(winner), "first") == 1
    assert told(waiter) == hit(b"first")
    assert cache("CACHE.FILL k", *tokens.values(), "second") == 0
    assert cache.read("k") == hit(b"first")


def test_an_origin_slower_than_many_leases_still_gets_cached(cache, late):
    for _ in range(20):
        cache.lease("k", "LEASE 1")
        cache.let_pass(1)
    assert cache("CACHE.FILL k", late, "v") == 1


@pytest.mark.parametrize("ending", ["CACHE.FAIL", "CACHE.CANCEL"])
def test_a_late_fail_or_cancel_disturbs_nothing(cache, late, ending):
    current, waiter = cache.lease("k"), cache.waiter("k")
    assert cache(ending, "k", late) == 0
    assert not cache.answered([waiter])
    assert cache.read("k") == BUSY
    assert cache("CACHE.FILL k", current, "v") == 1


def test_a_late_fail_starts_no_back_off(cache, late):
    assert cache("CACHE.FAIL k", late, "BACKOFF 60000") == 0
    cache.lease("k")

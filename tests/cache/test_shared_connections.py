"""On a connection that many callers share, a wait cannot hold up that connection's own FILL."""

import time

import pytest

from tests.cache.helpers import BUSY, Cache, getorload, hit, told
from tests.support import wait_until


@pytest.fixture
def shared(server):
    return Cache(server)


@pytest.mark.parametrize("awaited", ["own", "other"])
def test_a_wait_gives_way_to_the_fill_behind_it(cache, server, shared, awaited):
    cache.lease("other", "LEASE 600000")
    token = shared.lease("own", "LEASE 600000")
    shared.connection.send(*getorload(awaited, "WAIT 60000"))
    server.wait_blocked(1)
    shared.connection.send("CACHE.FILL", "own", token, "v")
    cache.let_pass(10)
    assert cache.answered([shared.connection])
    assert told(shared.connection) == BUSY
    assert shared.connection.read() == 1


def test_a_row_of_waits_gives_way_to_the_fill_behind_them(server, shared):
    wait = getorload("k", "WAIT 60000")
    token = shared.lease("k", "LEASE 600000")
    shared.connection.send(*wait)
    server.wait_blocked(1)
    shared.connection.send_all([wait] * 5 + [("CACHE.FILL", "k", token, "v")])
    assert [told(shared.connection) for _ in range(6)] == [BUSY] * 6
    assert shared.connection.read() == 1


@pytest.mark.parametrize("seen_before", [True, False])
def test_a_wait_gives_way_to_a_fill_in_the_same_packet(server, shared, request, seen_before):
    if seen_before:
        test_a_row_of_waits_gives_way_to_the_fill_behind_them(server, shared)
        shared("DEL k")
    elif server.is_valkey:
        reason = "Valkey does not show commands that came in the packet of a blocked one"
        request.applymarker(pytest.mark.xfail(reason=reason, strict=True))
    token = shared.lease("k", "LEASE 600000")
    shared.connection.send_all([getorload("k", "WAIT 60000"), ("CACHE.FILL", "k", token, "v")])
    assert shared.connection.has_reply(1)
    assert (told(shared.connection), shared.connection.read()) == (BUSY, 1)


def test_a_lease_that_was_handed_over_counts_as_held(cache, server):
    token, shared = cache.lease("k"), cache.waiter("k", "LEASE 600000")
    cache("CACHE.CANCEL k", token)
    token = told(shared).token
    shared.send(*getorload("k", "WAIT 60000"))
    server.wait_blocked(1)
    shared.send("CACHE.FILL", "k", token, "v")
    assert (told(shared), shared.read()) == (BUSY, 1)


def test_many_waiting_holders_share_the_calls_that_watch_them(cache, server):
    """Each call costs Valkey a walk over all its connections."""
    cache.lease("awaited", "LEASE 600000")
    holders = [Cache(server) for _ in range(300)]
    for number, holder in enumerate(holders):
        holder.lease(f"own:{number}", "LEASE 600000")
        holder.connection.send(*getorload("awaited", "WAIT 60000"))
    server.wait_blocked(len(holders))

    def calls():
        return server.info("commandstats").get("cmdstat_client|list", {"calls": 0})["calls"]

    began, before = time.monotonic(), calls()
    wait_until(lambda: calls() > before + 50, "the watch to go round")
    made, rounds = calls() - before, (time.monotonic() - began) / 0.004 + 2
    assert made <= 10 * rounds

    for holder in holders:
        holder.connection.send("PING")
    assert [told(holder.connection) for holder in holders] == [BUSY] * len(holders)


@pytest.mark.parametrize("case", ["nothing queued", "no lease", "lease ended"])
def test_any_other_connection_waits_as_asked(cache, server, shared, case):
    token = cache.lease("k")
    if case == "nothing queued":
        shared.lease("own")
    if case == "lease ended":
        cache("CACHE.FILL own", shared.lease("own"), "v")
    shared.connection.send(*getorload("k", "WAIT 60000"))
    server.wait_blocked(1)
    if case != "nothing queued":
        shared.connection.send("PING")
    assert not shared.connection.has_reply(0.1)
    cache("CACHE.FILL k", token, "v")
    assert told(shared.connection) == hit(b"v")

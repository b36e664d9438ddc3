"""While a node may not write, its timers write nothing and its waits still end."""

import pytest

from tests.cache.helpers import BUSY, RETRYABLE, Cache, getorload, granted, told
from tests.support import assert_same_data, wait_until

ORIGIN = "ORIGIN db MAXLOADS 1"


def leases_about_to_run_out(cache):
    """Waiters whose turn comes in 400 ms: on an entry, on an expired one and on an origin."""
    cache.lease("a", "LEASE 400")
    cache.lease("b", "LEASE 400")
    cache.lease("slot", "LEASE 400", ORIGIN)
    waiters = [cache.waiter("a"), cache.waiter("b"), cache.waiter("c", ORIGIN)]
    cache("PEXPIRE b 200")
    return waiters


def changes(server):
    return server.info("persistence")["rdb_changes_since_last_save"], server.call("DBSIZE")


def test_leases_that_run_out_in_a_pause_are_handed_over_after_it(cache, server, replica):
    waiters = leases_about_to_run_out(cache)
    cache("CLIENT PAUSE 60000 WRITE")
    before = changes(server)
    cache.let_pass(450)
    assert not cache.answered(waiters)
    assert changes(server) == before
    cache("CLIENT UNPAUSE")
    tokens = [granted(waiter) for waiter in waiters]
    replica.catch_up(server)
    assert_same_data(server, replica)
    assert [cache("CACHE.FILL", k, t, "v") for k, t in zip("abc", tokens, strict=True)] == [1] * 3


def test_in_a_pause_waits_time_out_and_get_still_reads(cache, server):
    cache("CACHE.SET fresh v EX 600 STALE 1000")
    cache.lease("k", "LEASE 600000")
    waiter, leaving = cache.waiter("k", "WAIT 300"), cache.waiter("k")
    cache.atomically("PEXPIRE k 1", "CLIENT PAUSE 60000 WRITE")
    leaving.close()
    assert told(waiter) == BUSY
    assert cache.pipeline(["GET fresh", "CACHE.GET fresh", "GET k"]) == [b"v", b"v", None]
    assert not server.connect().send(*getorload("fresh")).has_reply(0.05)


def test_a_hand_over_in_the_instant_before_a_pause_does_no_harm(cache, replica):
    token, waiter = cache.lease("k"), cache.waiter("k")
    cache.atomically(("CACHE.CANCEL k", token), "CLIENT PAUSE 100 WRITE")
    assert cache("CACHE.FILL k", granted(waiter), "v") == 1


def test_leases_run_out_while_a_shutdown_waits_for_a_replica(cache, server, replica):
    cache("CONFIG SET shutdown-timeout 60")
    with replica.stalled():
        waiters = leases_about_to_run_out(cache)
        server.connect().send("SHUTDOWN")
        cache.let_pass(450)
        assert not cache.answered(waiters)
        cache("SHUTDOWN ABORT")
    assert len({granted(waiter) for waiter in waiters}) == 3


@pytest.mark.parametrize("how", ["REPLICAOF", "FAILOVER"])
def test_a_demotion_ends_every_wait_and_the_leases_run_out_harmlessly(cache, server, replica, how):
    cache.lease("long", "LEASE 600000")
    waiters = cache.waiters(10, "long") + leases_about_to_run_out(cache)
    if how == "FAILOVER":
        cache("FAILOVER")
    else:
        replica.call("REPLICAOF", "NO", "ONE")
        cache("REPLICAOF", replica.host, replica.port)
    wait_until(lambda: server.info("replication")["role"] == "slave")
    for waiter in waiters:
        assert str(waiter.reply(1)).startswith(RETRYABLE)
    cache.let_pass(450)
    replica.call("DEL", "b")
    server.catch_up(replica)
    assert_same_data(replica, server)
    assert cache.stat("waiters") == 0


def test_a_node_that_is_promoted_again_starts_with_idle_origins(cache, replica):
    cache.lease("slot", "LEASE 600000", ORIGIN)
    replica.call("REPLICAOF", "NO", "ONE")
    cache("REPLICAOF", replica.host, replica.port)
    cache("REPLICAOF NO ONE")
    cache.lease("k", ORIGIN)


def test_a_promoted_replica_takes_over_a_load_whose_loader_is_gone(cache, server, replica):
    cache.lease("k", "LEASE 300")
    replica.catch_up(server)
    server.kill()
    promoted = Cache(replica)
    promoted("REPLICAOF NO ONE")
    token = promoted.lease("k", "WAIT 5000")
    assert promoted("CACHE.FILL k", token, "v") == 1


def test_a_token_from_before_a_failover_cannot_undo_a_later_delete(cache, server, replica):
    token = cache.lease("k")
    replica.catch_up(server)
    promoted = Cache(replica)
    promoted.pipeline(["REPLICAOF NO ONE", "DEL k"])
    promoted.lease("k")
    waiter = promoted.waiter("k")
    assert promoted("CACHE.FILL k", token, "old") == 0
    assert not promoted.answered([waiter])

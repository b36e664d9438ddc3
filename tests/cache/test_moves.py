"""What waits and invalidations go through when a key's home changes."""

import pytest

from tests.cache.helpers import RETRYABLE, Cache, hit
from tests.support import Cluster

ORIGIN = "ORIGIN db MAXLOADS 1"


@pytest.fixture(scope="module")
def cluster():
    with Cluster(2, 1) as cluster:
        yield cluster


@pytest.fixture
def cache(cluster):
    """The primary that serves the keys tagged {t}, emptied."""
    cluster.settle()
    cache = Cache(cluster.owner("{t}"))
    cache("FLUSHALL")
    return cache


def move(cluster, how):
    if how == "slot move":
        return cluster.move_slot("{t}")
    old = cluster.owner("{t}")
    cluster.replicas_of(old)[0].catch_up(old)
    return cluster.failover(old)


@pytest.mark.parametrize("how", ["slot move", "failover"])
def test_every_waiter_is_sent_on_within_a_second(cluster, cache, how):
    tokens = {key: cache.lease(key, "LEASE 60000") for key in ("{t}loading", "{t}deleted")}
    tokens["{t}slot"] = cache.lease("{t}slot", ORIGIN, "LEASE 60000")
    waiters = cache.waiters(10, "{t}loading") + cache.waiters(2, "{t}deleted")
    waiters += cache.waiters(2, "{t}queued", ORIGIN)
    cache("DEL {t}deleted")
    new = Cache(move(cluster, how))
    for waiter in waiters:
        assert str(waiter.reply(1)).startswith(RETRYABLE)
    assert cache.stat("waiters") == 0
    assert new("CACHE.FILL {t}deleted", tokens["{t}deleted"], "old") == 0
    assert new("CACHE.FILL {t}loading", tokens["{t}loading"], "v") == 1
    assert new.read("{t}loading") == hit(b"v")


def test_a_lease_that_runs_out_in_mid_migration_is_not_granted_on_the_source(cluster, cache):
    target = Cache(next(node for node in cluster.primaries if node is not cache.server))
    slot = cluster.slot("{t}")
    cache.lease("{t}k", "LEASE 300")
    waiter = cache.waiter("{t}k")
    target("CLUSTER SETSLOT", slot, "IMPORTING", cache("CLUSTER MYID"))
    cache("CLUSTER SETSLOT", slot, "MIGRATING", target("CLUSTER MYID"))
    cache("MIGRATE", target.server.host, target.server.port, "{t}k 0 5000")
    try:
        assert str(waiter.reply(1.3)).startswith(RETRYABLE)
        assert cache("DBSIZE") == 0
    finally:
        cluster.move_slot("{t}", target.server)


def test_a_turn_at_the_origin_is_not_granted_for_a_slot_that_has_gone(cluster, cache):
    staying = next(key for key in map(str, range(100)) if cluster.owner(key) is cache.server)
    token = cache.lease(staying, "ORIGIN other MAXLOADS 1")
    waiter = cache.waiter("{t}k", "ORIGIN other")
    cluster.move_slot("{t}")
    cache("CACHE.CANCEL", staying, token)
    assert str(waiter.reply(1)).startswith(RETRYABLE)
    assert cache("DBSIZE") == cache.origin("loads_out", b"other") == 0


def invalidate_with_each_option(cache, again):
    cache("SET {t}grace old")
    cache("CACHE.INVALIDATE {t}grace GRACE 600000")
    cache("CACHE.INVALIDATE {t}version VERSION 5")
    cache("CACHE.INVALIDATE {t}again AGAIN", again)
    return cache.now()


def assert_options_hold(cache, again, since):
    cache.load("{t}again", "old")
    assert cache.read("{t}grace")[:2] == ("refresh", b"old")
    assert cache("CACHE.FILL {t}version", cache.lease("{t}version"), "old VERSION 4") == 0
    cache.let_pass(again, since)
    cache.lease("{t}again")


@pytest.mark.parametrize("how", ["slot move", "failover"])
def test_grace_again_and_version_go_with_the_key(cluster, cache, how):
    since = invalidate_with_each_option(cache, 1000)
    assert_options_hold(Cache(move(cluster, how)), 1000, since)


def test_grace_again_and_version_survive_a_crash(start_server):
    server = start_server(appendonly="yes")
    since = invalidate_with_each_option(Cache(server), 1000)
    server.kill()
    server.start()
    assert_options_hold(Cache(server), 1000, since)

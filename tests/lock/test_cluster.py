"""Locks and their waiters when slots and roles move."""

import pytest

from tests.lock.helpers import EVICT_ALL, LONG, acquire, enqueue, granted, info, owners, release
from tests.support import Cluster, wait_until

REDIRECTS = ("MOVED", "ASK", "TRYAGAIN", "UNBLOCKED")


@pytest.fixture(scope="module")
def cluster():
    with Cluster(2, 1) as cluster:
        yield cluster


def hold(node, key):
    """The digest covers the hold's deadline. The key's own TTL is relative in a MIGRATE."""
    [holder] = info(node, key)["holders"]
    return holder["owner"], holder["fence"], node.connect().call("DEBUG", "DIGEST-VALUE", key)


def assert_redirected(waiters):
    for waiter in waiters:
        assert str(waiter.reply(timeout=2)).startswith(REDIRECTS)


def test_a_stock_cluster_client_finds_each_lock(cluster):
    client = cluster.client()
    for n in range(10):
        owner, _ = client.execute_command("LOCK.ACQUIRE", f"stock:{n}", "EX", 60)
        assert client.execute_command("LOCK.RELEASE", f"stock:{n}", owner) == 1


def test_a_lock_moves_with_its_slot_and_its_waiters_are_redirected(cluster):
    source = cluster.owner("moved")
    fence = acquire(source, "ann", key="moved")
    before = hold(source, "moved")
    waiters = [enqueue(source, n, key="moved") for n in range(10)]
    target = cluster.move_slot("moved")
    assert_redirected(waiters)
    assert source.call("CLUSTER", "COUNTKEYSINSLOT", cluster.slot("moved")) == 0
    assert hold(target, "moved") == before
    waiter = enqueue(target, "bob", key="moved")
    assert release(target, "ann", "moved") == 1
    assert waiter.read()[1] > fence


def test_a_lock_that_has_left_a_migrating_slot_is_not_granted_again(cluster):
    source, slot = cluster.owner("half"), cluster.slot("half")
    [target] = [node for node in cluster.primaries if node is not source]
    acquire(source, "ann", key="half")
    acquire(source, "ann", key="{half}stays")
    left, stayed = enqueue(source, "bob", key="half"), enqueue(source, "bob", key="{half}stays")
    for node, state, other in ((target, "IMPORTING", source), (source, "MIGRATING", target)):
        node.connect().call(
            "CLUSTER", "SETSLOT", slot, state, other.connect().call("CLUSTER", "MYID")
        )
    source.call("MIGRATE", target.host, target.port, "half", 0, 5000)
    assert_redirected([left])
    assert release(source, "ann", "{half}stays") == 1
    assert granted(stayed) == "bob"
    cluster.move_slot("half", target)
    assert (owners(target, "half"), owners(target, "{half}stays")) == (["ann"], ["bob"])


def test_a_lock_evicted_from_a_migrating_slot_is_written_back_and_moves(cluster):
    source, slot = cluster.owner("evicted"), cluster.slot("evicted")
    [target] = [node for node in cluster.primaries if node is not source]
    fence = acquire(source, "ann", key="evicted")
    admin = source.connect()
    admin.call("CLUSTER", "SETSLOT", slot, "MIGRATING", target.connect().call("CLUSTER", "MYID"))
    admin.call("CONFIG", "SET", "maxmemory-policy", "allkeys-lru")
    admin.send_all([*EVICT_ALL, ("DBSIZE",)])
    assert [admin.read() for _ in range(4)][-1] == 0
    wait_until(lambda: admin.call("CLUSTER", "COUNTKEYSINSLOT", slot) == 1)
    before = hold(source, "evicted")
    assert before[:2] == ("ann", fence)
    assert hold(cluster.move_slot("evicted", target), "evicted") == before


def test_a_failover_keeps_the_lock_and_ends_the_waits(cluster):
    cluster.settle()
    old = cluster.owner("failed")
    acquire(old, "ann", key="failed", ttl=LONG)
    before = hold(old, "failed")
    waiters = [enqueue(old, n, key="failed") for n in range(10)]
    new = cluster.failover(old)
    wait_until(lambda: old.info("replication")["role"] == "slave")
    assert_redirected(waiters)
    assert hold(new, "failed") == before
    assert acquire(new, "bob", key="failed") is None

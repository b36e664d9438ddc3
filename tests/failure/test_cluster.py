"""A cluster under a mixed load, through resharding and failovers."""

from contextlib import contextmanager

import pytest

from tests.failure.helpers import assert_at_rest, assert_sent_on, park_waiters
from tests.failure.load import TAG, Load
from tests.support import wait_until


@contextmanager
def running(cluster):
    cluster.settle()
    for primary in cluster.primaries:
        primary.call("FLUSHALL")
    with Load(cluster.nodes) as load:
        load.progress()
        yield load
        load.progress(20)
    load.check()
    cluster.settle()
    for primary in cluster.primaries:
        assert_at_rest(primary, *cluster.replicas_of(primary))


def move_atomically(cluster, key):
    slot, source = cluster.slot(key), cluster.owner(key)
    target = next(node for node in cluster.primaries if node is not source)
    if source.is_valkey:
        target_id = target.connect().call("CLUSTER", "MYID")
        source.connect().call(
            "CLUSTER", "MIGRATESLOTS", "SLOTSRANGE", slot, slot, "NODE", target_id
        )
    else:
        target.connect().call("CLUSTER", "MIGRATION", "IMPORT", slot, slot)
    wait_until(lambda: cluster.owner(key) is target, "the migration")


@pytest.mark.parametrize("how", ["key by key", "atomically"])
def test_resharding(cluster, how):
    if how == "atomically" and cluster.nodes[0].version < (8, 4):
        pytest.skip("atomic slot migration came with Redis 8.4 and Valkey 9")
    move = move_atomically if how == "atomically" else type(cluster).move_slot
    with running(cluster) as load:
        for _ in range(2):
            waiters = park_waiters(cluster.owner(TAG))
            move(cluster, TAG)
            assert_sent_on(waiters)
            cluster.settle()
            load.progress()
        move(cluster, load.copies[-1])


def test_an_ordered_failover_loses_nothing(cluster):
    with running(cluster) as load:
        old = cluster.owner(TAG)
        waiters = park_waiters(old)
        load.doubt(old, only_reads=True)
        cluster.failover(old)
        assert_sent_on(waiters)


def test_kill_9_of_a_primary_that_its_replica_lags_behind(cluster):
    with running(cluster) as load:
        old = cluster.owner(TAG)
        (new,) = cluster.replicas_of(old)
        load.doubt(old)
        new.catch_up(old)
        with new.stalled():
            old.call("CLIENT", "KILL", "TYPE", "replica")
            load.progress(3)
            old.kill()
        wait_until(lambda: cluster.owner(TAG) is new, "the failover")
        load.progress()
        old.start()

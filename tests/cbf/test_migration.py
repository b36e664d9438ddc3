"""Atomic slot migration sends a filter as commands, and then the writes that it takes meanwhile."""

from itertools import count

import pytest

from tests.cbf.helpers import exists, ids, info, ready_guard
from tests.support import wait_until


def test_a_guard_of_many_pages_moves_whole_under_writes(start_server, start_cluster):
    if start_server().version < (8, 4):
        pytest.skip("atomic slot migration came with Redis 8.4 and Valkey 9")
    cluster = start_cluster(2, 1)
    source, slot = cluster.owner("g"), cluster.slot("g")
    (target,) = (node for node in cluster.primaries if node is not source)
    ready_guard(source.connect(), "g", ids(0, 100_000), error_rate=0.001)
    source.call("CONFIG", "SET", "rdb-key-save-delay", 200_000)
    if source.is_valkey:
        node = target.connect().call("CLUSTER", "MYID")
        source.connect().call("CLUSTER", "MIGRATESLOTS", "SLOTSRANGE", slot, slot, "NODE", node)
    else:
        target.connect().call("CLUSTER", "MIGRATION", "IMPORT", slot, slot)

    connection, added = source.connect(), []
    starts = count(100_000, 1000)

    def moved():
        items = ids(start := next(starts), start + 1000)
        reply = connection.send("CBF.MADD", "g", *items).reply()
        added.extend(items if isinstance(reply, list) else [])
        return str(reply).startswith("MOVED")

    wait_until(moved, "the migration")
    cluster.settle()
    assert all(exists(target.connect(), "g", ids(0, 100_000) + added))
    assert (info(target, "g")["items"], info(target, "g")["state"]) == (
        100_000 + len(added),
        "ready",
    )
    (replica,) = cluster.replicas_of(target)
    replica.catch_up(target)
    assert replica.connect().call("DEBUG", "DIGEST") == target.connect().call("DEBUG", "DIGEST")

"""With a lease of a minute, no renewal comes in time to hide a missed change."""

import random
from collections import Counter

import pytest

from tests.hot.helpers import (
    counter,
    fan_out,
    promote,
    read_all,
    set_lease,
    sync,
    wait_for_copies,
)
from tests.support import wait_until


@pytest.fixture(scope="module")
def client(cluster):
    client = cluster.client()
    for primary in cluster.primaries:
        key = next(n for n in range(100) if cluster.owner(str(n)) is primary)
        assert sync(client, key) == 1
    set_lease(cluster.nodes, 60_000)
    return client


@pytest.fixture
def key(request):
    return f"{{{request.node.name}}}"


def test_each_primary_and_its_replica_has_a_copy_in_the_right_slot(cluster, client, key):
    copies = fan_out(client, key, b"v")
    assert sorted(cluster.owner(copy).port for copy in copies) == [
        *sorted(primary.port for primary in cluster.primaries)
    ]
    for copy in copies:
        primary = cluster.owner(copy)
        (replica,) = cluster.replicas_of(primary)
        replica.catch_up(primary)
        for node in primary, replica:
            connection = node.connect()
            connection.call("READONLY")
            assert copy in connection.call("CLUSTER", "GETKEYSINSLOT", cluster.slot(copy), 100)
            assert connection.call("GET", copy) == b"v"


def test_no_node_takes_over_two_fifths_of_the_reads_of_a_tagged_key(cluster, client):
    copies, rng = fan_out(client, "sale:{today}:price", b"v"), random.Random(1)
    for primary in cluster.primaries:
        primary.redis.config_resetstat()
    reads = client.pipeline()
    for _ in range(1500):
        reads.get(rng.choice(copies))
    assert Counter(reads.execute()) == {b"v": 1500}
    served = [primary.info("commandstats")["cmdstat_get"]["calls"] for primary in cluster.primaries]
    assert sum(served) == 1500
    assert max(served) <= 600


@pytest.mark.parametrize(
    ("command", "value"),
    [
        ("SET @ new", b"new"),
        ("DEL @a @b @", None),
        ("unlink @", None),
        ("MSET @a 1 @b 2 @ new", b"new"),
        ("INCR @", b"2"),
        ("GETDEL @", None),
        ("RENAME @ @a", None),
        ("PEXPIRE @ 50", None),
        ("CACHE.SET @ new EX 60 STALE 1000", b"new"),
        ("CACHE.INVALIDATE @ GRACE 60000", None),
        ("EVAL redis.call('SET',KEYS[1]..'','new') 1 @", b"new"),
    ],
    ids=lambda case: case.split()[0] if isinstance(case, str) else "",
)
def test_copies_follow_a_write(cluster, client, key, command, value):
    copies = fan_out(client, key, b"1")
    cluster.owner(key).connect().call(*command.replace("@", key).split())
    wait_for_copies(client, copies, value, timeout=5)


def test_copies_follow_a_transaction_typed_line_by_line(cluster, client, key):
    copies = fan_out(client, key, b"old")
    connection = cluster.owner(key).connect()
    for command in ("MULTI",), ("SET", key, "new"), ("PING",):
        connection.call(*command)
    assert read_all(client, copies) == [b"old"] * 3
    connection.call("EXEC")
    wait_for_copies(client, copies, b"new", timeout=5)


def test_sync_in_a_script_copies_no_value_that_the_script_takes_back(server, r):
    (copy,) = fan_out(r, "k", b"good")
    assert sync(r, "k") == 1
    script = """redis.call('SET', 'k', 'half')
        local synced = redis.call('HOT.SYNC', 'k')
        redis.call('SET', 'k', 'good')
        return {synced, redis.call('HOT.SYNC', 'k')}"""
    writes = server.info("commandstats")["cmdstat_set"]["calls"]
    for _ in range(20):
        r.set("k", "good")
        assert sync(r, "k") == 1
        assert r.eval(script, 1, "k") == [0, 1]
        assert (sync(r, "k"), r.get(copy)) == (1, b"good")
    assert server.info("commandstats")["cmdstat_set"]["calls"] == writes + 20 * 3


def test_copies_follow_a_fill_and_never_outlive_its_freshness(cluster, client, key):
    copies = promote(client, key)
    *_, token = client.execute_command("CACHE.GETORLOAD", key, "PX", 700, "STALE", 60_000)
    client.execute_command("CACHE.FILL", key, token, "loaded")
    wait_for_copies(client, copies, b"loaded")
    wait_until(lambda: client.execute_command("CACHE.GET", key) is None, "the value to go stale")
    assert read_all(client, copies) == [None] * 3
    assert client.execute_command("CACHE.GET", key, "STALE") == b"loaded"


def test_copies_expire_no_later_than_their_source(client, key):
    copies = fan_out(client, key, b"v")
    client.pexpire(key, 30_000)
    assert sync(client, key) == 1
    assert all(0 < client.pexpiretime(copy) <= client.pexpiretime(key) for copy in copies)


def test_copies_follow_a_flush_of_the_sources_node(cluster, client, key):
    copies = fan_out(client, key, b"v")
    cluster.owner(key).call("FLUSHALL")
    wait_for_copies(client, copies, None, timeout=5)


def test_after_sync_every_copy_has_the_value_just_written(client, key):
    copies = fan_out(client, key, b"first")
    for n in range(200):
        value = b"%d" % n * (100_000 if n % 50 == 0 else 1)
        client.set(key, value)
        assert sync(client, key, 5000) == 1
        assert read_all(client, copies) == [value] * 3


def test_fewer_copies_and_a_demotion_are_covered_by_sync(client, key):
    copies = fan_out(client, key, b"v", "COPIES", 50)
    assert promote(client, key, "COPIES", 2) == promote(client, key) == copies[:2]
    assert sync(client, key, 5000) == 1
    assert read_all(client, copies) == [b"v", b"v", None]
    assert client.execute_command("HOT.DEMOTE", key) == 1
    assert sync(client, key, 5000) == 1
    assert read_all(client, copies) == [None] * 3


def test_a_renewal_does_not_resend_the_value(cluster, client, key):
    copies, source = fan_out(client, key, b"x" * 2**20), cluster.owner(key)
    deadlines, sent = [client.pexpiretime(copy) for copy in copies], counter(source, "bytes_sent")

    def renewed():
        promote(client, key)
        return all(client.pexpiretime(c) > old for c, old in zip(copies, deadlines, strict=True))

    wait_until(renewed)
    assert counter(source, "bytes_sent") - sent < 100_000

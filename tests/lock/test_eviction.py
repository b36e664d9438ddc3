"""Held locks under memory pressure."""

import pytest
from redis import ResponseError

from tests.lock.helpers import (
    EVICT_ALL,
    acquire,
    counter,
    enqueue,
    granted,
    info,
    owners,
    release,
    request,
)
from tests.support import assert_persists, assert_same_data, wait_until

POLICIES = [
    *(f"{keys}-{order}" for keys in ("allkeys", "volatile") for order in ("lru", "lfu", "random")),
    "volatile-ttl",
    "noeviction",
]


def after_eviction(server, *commands):
    """The replies to commands that run before anything evicted has been written back."""
    before = counter(server, "rescued")
    connection = server.connect().send_all([*EVICT_ALL, ("DBSIZE",), *commands])
    *_, keys = [connection.read() for _ in range(len(EVICT_ALL) + 1)]
    assert keys == 0
    assert counter(server, "rescued") > before
    return [connection.reply() for _ in commands]


def now(server):
    seconds, micros = server.call("TIME")
    return int(seconds) * 1000 + int(micros) // 1000


def keep_over_the_limit(server, tag=""):
    """From here on each command tries to evict, and locks are all that the policy may take."""
    server.call("SET", f"{tag}ballast", b"x" * 4_000_000)
    server.call("CONFIG", "SET", "maxmemory", server.info("memory")["used_memory"] - 2_000_000)
    wait_until(lambda: counter(server, "rescued") > 0 and counter(server, "set_aside") == 0)


@pytest.fixture
def server(start_server):
    return start_server(maxmemory_policy="allkeys-lru", maxmemory_eviction_tenacity=100)


@pytest.mark.parametrize("policy", POLICIES)
def test_overfilling_the_cache_frees_no_lock(start_server, policy):
    server = start_server(maxmemory_policy=policy)
    replica = server.replica()
    keys = [f"lock:{n}" for n in range(50)]
    fences = [acquire(server, "ann", key=key) for key in keys]
    deadlines = [server.call("PEXPIRETIME", key) for key in keys]
    waiter = enqueue(server, "bob", key=keys[0])
    server.call("CONFIG", "SET", "maxmemory", server.info("memory")["used_memory"] + 1_000_000)

    filler = server.connect()
    for batch in range(100):
        # Each value is read, so that it counts as more used than the locks.
        filler.send_all(
            command
            for n in range(10)
            for command in (
                ("SET", f"{batch}:{n}", b"x" * 5000, "EX", 3600),
                ("TOUCH", f"{batch}:{n}"),
                request("thief", key=keys[(batch * 10 + n) % 25]),
            )
        )
        for reply in [filler.reply() for _ in range(30)][2::3]:
            assert reply is None or (isinstance(reply, ResponseError) and "OOM" in str(reply))

    server.call("CONFIG", "SET", "maxmemory", 0)
    assert (counter(server, "rescued") > 0) == (policy != "noeviction")
    wait_until(lambda: server.call("EXISTS", *keys) == 50, "the locks to be written back")
    assert [info(server, key)["holders"][0]["fence"] for key in keys] == fences
    for key, deadline in zip(keys, deadlines, strict=True):
        before, left, after = now(server), info(server, key)["holders"][0]["ttl"], now(server)
        assert before + left <= deadline <= after + left
    replica.catch_up(server)
    assert_same_data(server, replica)
    assert not waiter.has_reply()
    assert release(server, "ann", keys[0]) == 1
    assert granted(waiter) == "bob"


def test_commands_see_a_lock_before_it_is_written_back(server, replica):
    fence = acquire(server, "ann", "SHARED")
    acquire(server, "bob", "SHARED")
    [report] = after_eviction(server, ("LOCK.INFO", "k"))
    assert report is not None
    assert after_eviction(server, request("cy")) == [None]
    assert after_eviction(server, request("ann", "SHARED")) == [[b"ann", fence]]
    assert after_eviction(server, ("LOCK.EXTEND", "k", "ann", "EX", 900)) == [1]
    assert after_eviction(server, ("LOCK.RELEASE", "k", "bob")) == [1]
    replica.catch_up(server)
    assert owners(replica) == ["ann"]
    assert_same_data(server, replica)


def test_a_flush_also_takes_an_evicted_lock(server):
    acquire(server, "ann")
    _, (owner, _) = after_eviction(server, ("FLUSHALL",), request("bob"))
    assert owner == b"bob"


def test_swapping_databases_takes_an_evicted_lock_along(server):
    acquire(server, "ann")
    *_, reply = after_eviction(server, ("SWAPDB", 0, 1), ("SELECT", 1), request("bob"))
    assert reply is None
    assert acquire(server, "bob")


def test_a_lock_that_was_written_back_is_cleared_away_in_its_new_database(server):
    acquire(server, "ann")
    after_eviction(server, ("LOCK.EXTEND", "k", "ann", "PX", 300), ("SWAPDB", 0, 1))
    wait_until(lambda: not server.info("keyspace"), "the key to go")


def test_an_evicted_lock_displaces_a_set_nx_lock_but_no_data(server):
    acquire(server, "ann")
    acquire(server, "ann", key="data")
    after_eviction(server, ("SET", "k", "old", "NX", "PX", 60_000), ("SET", "data", "kept"))
    wait_until(lambda: server.call("TYPE", "k") != b"string")
    assert owners(server) == ["ann"]
    assert server.call("GET", "data") == b"kept"


def test_an_ephemeral_lock_stays_so(server):
    holder = server.connect()
    acquire(holder, "ann", "EPHEMERAL")
    waiter = enqueue(server, "bob")
    after_eviction(server)
    holder.close()
    assert granted(waiter) == "bob"


def test_a_deleted_lock_does_not_come_back_with_the_next_eviction_at_its_key(server):
    acquire(server, "ann")
    acquire(server, "ann", key="other")
    server.call("DEL", "k")
    server.call("SET", "k", "value")
    [(owner, _)] = after_eviction(server, request("bob"))
    assert owner == b"bob"


def test_a_volatile_policy_takes_a_lock_only_once(start_server):
    server = start_server(maxmemory_policy="volatile-lru")
    acquire(server, "ann")
    keep_over_the_limit(server)
    assert server.call("LOCK.EXTEND", "k", "ann", "EX", 900) == 1
    for _ in range(50):
        assert server.call("EXISTS", "k") == 1
    assert counter(server, "rescued") == 1
    assert server.call("DEL", "k") == 1
    assert info(server) is None


@pytest.mark.parametrize("then", ["nothing", "a reload", "a promotion"])
def test_a_lock_that_was_evicted_leaves_no_key_when_it_runs_out(server, then):
    replica = server.replica()
    acquire(server, "ann")
    after_eviction(server)
    wait_until(lambda: server.call("PTTL", "k") == -1, "the lock to be written back")
    server.call("LOCK.EXTEND", "k", "ann", "PX", 800)
    if then == "a reload":
        server.call("DEBUG", "RELOAD")
    if then == "a promotion":
        replica.catch_up(server)
        replica.call("REPLICAOF", "NO", "ONE")
        server = replica
    wait_until(lambda: server.call("DBSIZE") == 0, "the key to go")


def test_a_replica_that_takes_over_before_the_write_back_has_the_lock(server):
    replica = server.replica()
    fence = acquire(server, "ann")
    after_eviction(server, ("CLIENT", "PAUSE", 60_000, "WRITE"))
    wait_until(lambda: counter(replica, "set_aside") == 1 and not replica.call("EXISTS", "k"))
    replica.call("REPLICAOF", "NO", "ONE")
    assert acquire(replica, "bob") is None
    assert info(replica)["holders"][0]["fence"] == fence
    assert counter(replica, "set_aside") == 0
    server.call("CLIENT", "UNPAUSE")


def test_a_restart_before_the_write_back_has_the_lock(start_server):
    server = start_server(
        maxmemory_policy="allkeys-lru", maxmemory_eviction_tenacity=100, appendonly="yes"
    )
    acquire(server, "ann")
    after_eviction(server, ("CLIENT", "PAUSE", 60_000, "WRITE"))
    server.kill()
    server.start()
    wait_until(lambda: server.call("EXISTS", "k"), "the lock to be written back")
    assert owners(server) == ["ann"]


def test_a_replica_lets_go_of_a_lock_that_is_not_written_back(server):
    replica = server.replica()
    acquire(server, "ann")
    after_eviction(server, ("SET", "k", "data"))
    wait_until(lambda: counter(server, "set_aside") == 0)
    replica.catch_up(server)
    assert counter(replica, "set_aside") == 0


def test_locks_move_with_their_slot_from_a_node_that_stays_full(start_cluster):
    cluster = start_cluster(2, 0, maxmemory_policy="volatile-lru", maxmemory_eviction_tenacity=100)
    source, keys = cluster.owner("{t}"), [f"{{t}}{n}" for n in range(20)]
    other = next(f"{{u{n}}}" for n in range(99) if cluster.owner(f"{{u{n}}}") is source)
    for key in keys:
        acquire(source, "ann", key=key)
    keep_over_the_limit(source, other)
    target = cluster.move_slot("{t}")
    assert [acquire(target, "bob", key=key) for key in keys] == [None] * 20


def test_a_lock_that_was_evicted_is_the_same_everywhere():
    def workload(server):
        server.call("CONFIG", "SET", "maxmemory-policy", "allkeys-lru")
        acquire(server, "ann", "SHARED")
        after_eviction(server, request("bob", "SHARED"))

    assert_persists(workload)

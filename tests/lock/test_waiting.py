"""The queue: order, hand-over, and the ways in which a wait ends."""

import itertools
import time

import pytest

from tests.lock.helpers import (
    LONG,
    acquire,
    counter,
    enqueue,
    granted,
    info,
    owners,
    release,
    request,
)
from tests.support import readable, wait_until


def test_a_waiters_ttl_starts_at_its_grant_late_in_a_transaction(server):
    acquire(server, "ann")
    waiter = enqueue(server, "bob")
    steps = [("TIME",), ("DEBUG", "SLEEP", 0.1), ("LOCK.RELEASE", "k", "ann")]
    control = server.connect().send_all([("MULTI",), *steps, ("EXEC",)])
    (seconds, micros), *_ = [control.read() for _ in range(len(steps) + 2)][-1]
    assert granted(waiter) == "bob"
    began = int(seconds) * 1000 + int(micros) // 1000
    assert server.call("PEXPIRETIME", "k") >= began + 99 + LONG


def test_waiters_are_served_in_order_with_no_barging(server):
    fences = [acquire(server, "0")]
    waiters = [enqueue(server, str(n)) for n in range(1, 21)]
    barger = server.connect()
    for n, waiter in enumerate(waiters):
        barger.send_all([("LOCK.RELEASE", "k", n), request(n)])
        assert [barger.read(), barger.read()] == [1, None]
        assert readable(waiters, 5) == [waiter]
        fences.append(waiter.read()[1])
    assert fences == sorted(set(fences))


def test_a_lock_that_is_never_released_is_handed_over_at_its_deadline(server):
    first = acquire(server, "ann", ttl=500)
    second = acquire(server, "bob", "WAIT", 5000)
    # Fences are the server's clock, so they time the hand-over without the client's delays.
    assert 500_000 <= second - first <= 600_000
    assert server.call("LOCK.EXTEND", "k", "ann", "EX", 60) == 0
    assert release(server, "ann") == 0
    assert owners(server) == ["bob"]


def test_each_ttl_starts_at_its_grant_and_hand_overs_need_no_traffic(server):
    acquire(server, "ann")
    waiters = [enqueue(server, f"w{n}", ttl=50) for n in range(4)]
    release(server, "ann")
    fences = [waiter.read()[1] for waiter in waiters]
    assert all(later - earlier >= 50_000 for earlier, later in itertools.pairwise(fences))


def test_a_hand_over_follows_an_extended_deadline(server):
    acquire(server, "ann")
    waiter = enqueue(server, "bob")
    start = time.time()
    server.connect().send_all(("LOCK.EXTEND", "k", "ann", "PX", ttl) for ttl in (100, 300))
    assert waiter.read()[1] / 1e6 >= start + 0.3


def test_a_wait_times_out_as_nil(server):
    acquire(server, "ann")
    start = time.monotonic()
    assert acquire(server, "bob", "WAIT", 100) is None
    assert time.monotonic() - start >= 0.099
    release(server, "ann")
    assert server.call("DBSIZE") == 0


def test_waiters_that_have_gone_are_skipped(server):
    acquire(server, "ann")
    closed, late, last = enqueue(server, "a"), enqueue(server, "b", wait=300), enqueue(server, "c")
    closed.close()
    assert late.read() is None
    release(server, "ann")
    assert granted(last) == "c"


@pytest.mark.parametrize("options", [(), ("REENTRANT",)])
def test_a_grant_to_a_waiter_killed_in_the_same_instant_goes_to_the_next(server, options):
    acquire(server, "ann")
    doomed = server.connect()
    its_id = doomed.call("CLIENT", "ID")
    doomed.send(*request("bob", "WAIT", LONG, *options))
    server.wait_blocked(1)
    survivor = enqueue(server, "cy")
    server.connect().send_all([("LOCK.RELEASE", "k", "ann"), ("CLIENT", "KILL", "ID", its_id)])
    assert granted(survivor) == "cy"
    assert counter(server, "forfeited") == 1


def test_a_lost_grant_stands_if_a_retry_was_told_of_it(server):
    acquire(server, "ann")
    doomed = server.connect()
    its_id = doomed.call("CLIENT", "ID")
    doomed.send(*request("bob", "WAIT", LONG))
    server.wait_blocked(1)
    retry = enqueue(server, "bob")
    enqueue(server, "cy")
    server.connect().send_all([("LOCK.RELEASE", "k", "ann"), ("CLIENT", "KILL", "ID", its_id)])
    assert granted(retry) == "bob"
    assert server.call("LOCK.EXTEND", "k", "bob", "EX", 60) == 1


def test_no_grant_is_lost_to_a_timeout_at_the_same_instant(server):
    connection = server.connect()
    for n in range(100):
        connection.send_all([request("ann", ttl=3, key=n)]).read()
        fence = acquire(server, "bob", "WAIT", 2 + n % 4, key=n)
        assert release(server, "bob", n) == (fence is not None)


def test_a_grant_answers_all_of_its_owners_requests(server):
    acquire(server, "ann")
    first, other = enqueue(server, "bob"), enqueue(server, "cy")
    again, shared = enqueue(server, "bob"), enqueue(server, "bob", "SHARED")
    release(server, "ann")
    assert first.read() == again.read()
    assert "holds the lock as exclusive" in str(shared.reply())
    assert release(server, "bob") == 1
    assert granted(other) == "cy"


@pytest.mark.parametrize(
    "breaker",
    [
        ("DEL", "k"),
        ("UNLINK", "k"),
        ("RENAME", "k", "j"),
        ("MOVE", "k", 1),
        ("FLUSHDB",),
        ("FLUSHALL", "ASYNC"),
        ("SWAPDB", 0, 1),
    ],
)
@pytest.mark.parametrize("bargers", [[], [request("barger")]], ids=["quiet", "barging"])
def test_the_next_waiter_gets_a_broken_lock(server, breaker, bargers):
    broken = acquire(server, "ann")
    first, _ = enqueue(server, "bob"), enqueue(server, "cy")
    barger = server.connect().send_all([breaker, *bargers])
    barger.read()
    assert [barger.read() for _ in bargers] == [None] * len(bargers)
    assert first.read(timeout=0.7)[1] > broken
    assert release(server, "ann") == 0
    assert owners(server) == ["bob"]


def test_waiters_are_told_when_the_key_changes_type(server):
    acquire(server, "ann")
    waiters = [enqueue(server, f"w{n}") for n in range(3)]
    server.call("SET", "k", "data")
    assert all(str(waiter.reply()).startswith("WRONGTYPE") for waiter in waiters)
    assert server.call("GET", "k") == b"data"
    assert counter(server, "waiters") == 0


def test_wait_counts_as_zero_in_a_transaction_or_a_script(server, r):
    acquire(server, "ann")
    waiting = request("bob", "WAIT", LONG)
    assert r.pipeline().execute_command(*waiting).execute() == [None]
    assert r.eval("return redis.call(unpack(ARGV))", 0, *waiting) is None
    waiter = enqueue(server, "cy")
    assert r.eval("return redis.call('LOCK.RELEASE', KEYS[1], 'ann')", 1, "k") == 1
    assert granted(waiter) == "cy"


def test_no_lock_runs_out_behind_a_wait_on_a_shared_connection(server):
    shared = server.connect()
    buyers = ["ann", "bob", "cy"]
    while buyers:
        holder = buyers.pop(0)
        assert acquire(shared, holder, "WAIT", LONG, ttl=3000)
        for buyer in buyers:
            shared.send(*request(buyer, "WAIT", LONG))
            if buyer == "bob":
                server.wait_blocked(1)
        shared.send("LOCK.RELEASE", "k", holder)
        assert [shared.read() for _ in buyers] == [None] * len(buyers)
        assert shared.read() == 1


def test_a_connection_that_holds_a_lock_may_wait_for_another(server):
    acquire(server, "ann")
    pooled = server.connect()
    acquire(pooled, "bob", key="other")
    assert not pooled.send(*request("bob", "WAIT", LONG)).has_reply(0.1)
    release(server, "ann")
    assert granted(pooled) == "bob"


@pytest.mark.parametrize("end", [("LOCK.RELEASE", "other", "bob"), ("DEL", "other")])
def test_a_connection_whose_lock_has_ended_may_queue_commands_behind_a_wait(server, end):
    acquire(server, "ann")
    pipelined = server.connect()
    acquire(pipelined, "bob", key="other")
    server.call(*end)
    pipelined.send(*request("bob", "WAIT", LONG))
    server.wait_blocked(1)
    assert not pipelined.send("PING").has_reply(0.1)
    release(server, "ann")
    assert granted(pipelined) == "bob"


def test_waits_that_end_leave_no_memory_behind(server):
    connections = [server.connect() for _ in range(200)]

    def wait_on_new_locks(prefix):
        for n, connection in enumerate(connections):
            key = f"{prefix}:{n}" + "x" * 1000
            connection.send_all(
                [request("ann", key=key, ttl=50), request("b", "WAIT", 5, key=key, ttl=1)]
            )
        for connection in connections:
            connection.read(), connection.read()

    def used():
        memory = server.info("memory")
        return memory["used_memory"] - memory["mem_clients_normal"]

    wait_on_new_locks("warm")
    before = used()
    for round in range(20):
        wait_on_new_locks(round)
    wait_until(lambda: used() < before + 500_000, "4,000 queues to be freed")


def test_waiters_past_the_limit_are_refused(server):
    server.call("CONFIG", "SET", "cacheguard.lock-max-waiters", 2)
    acquire(server, "ann")
    enqueue(server, "a"), enqueue(server, "b")
    refusal = server.connect().send(*request("c", "WAIT", LONG)).reply()
    assert "cacheguard.lock-max-waiters" in str(refusal)
    assert info(server)["waiters"] == 2

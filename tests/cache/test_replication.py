"""Replicas, the RDB and the AOF hold exactly what the primary holds."""

import random

import pytest
from redis import ResponseError

from tests.cache.helpers import Cache, answer, appended, getorload, granted, hit
from tests.support import assert_persists, assert_same_data
from tests.support.persistence import snapshot

LONG = 600_000


def random_workload(cache, seed, steps):
    """Every command with every option, and the server's own writes, on a few keys."""
    draw, tokens = random.Random(seed), []

    def some(*options):
        return " ".join(option for option in options if draw.random() < 0.3)

    for _ in range(steps):
        key, other = (f"k{n}" for n in draw.sample(range(60), 2))
        value = draw.randbytes(draw.choice([0, 1, 20, 300]))
        ttl, version = f"EX {draw.randrange(600, 6000)}", f"VERSION {draw.randrange(20)}"
        shape = some(f"JITTER {draw.randrange(101)}", f"STALE {LONG}")
        kind = draw.random()
        if kind < 0.35:
            command = getorload(key, ttl, shape, f"LEASE {LONG}", some("ORIGIN db"))
        elif kind < 0.6 and tokens:
            lease = tokens.pop(draw.randrange(len(tokens)))
            command = draw.choice(
                [
                    *[("CACHE.FILL", *lease, value, some(ttl, version))] * 3,
                    ("CACHE.ABSENT", *lease, ttl),
                    ("CACHE.FAIL", *lease),
                    ("CACHE.CANCEL", *lease),
                ]
            )
        else:
            command = draw.choice(
                [
                    ("CACHE.SET", key, value, ttl, shape, some(version, draw.choice(["NX", "XX"]))),
                    ("CACHE.EXPIRE", key, ttl),
                    ("CACHE.INVALIDATE", key, some(f"GRACE {LONG}", f"AGAIN {LONG}", version)),
                    ("DEL", key),
                    draw.choice([("SET", key, value), ("PERSIST", key), ("EXPIRE", key, 500)]),
                    draw.choice([("COPY", key, other, "REPLACE"), ("MOVE", key, 1)]),
                ]
            )
        reply = cache.atomically(command)[0] if draw.random() < 0.1 else cache(*command)
        assert not isinstance(reply, Exception), command
        if command[0] == "CACHE.GETORLOAD" and answer(reply).token:
            tokens.append((key, answer(reply).token))


@pytest.mark.parametrize("seed", range(2))
def test_every_copy_has_the_same_digest_after_a_random_workload(seed):
    def workload(server):
        cache = Cache(server)
        random_workload(cache, seed, 2000)
        assert cache.stat("entries") > 20

    assert_persists(workload, "--cacheguard.backoff", str(LONG))


def test_a_hand_over_by_a_timer_reaches_every_copy():
    def workload(server):
        cache = Cache(server)
        for key in ("kept", "deleted"):
            cache.lease(key, "LEASE 300")
        waiters = [cache.waiter(key, "LEASE", LONG) for key in ("kept", "deleted")]
        cache("DEL deleted")
        assert len({granted(waiter) for waiter in waiters}) == cache("DBSIZE") == 2

    assert_persists(workload)


def test_the_aof_holds_results_and_nothing_relative_or_random(start_server):
    server = start_server(appendonly="yes")
    random_workload(Cache(server), 7, 500)
    commands = [[word.upper() for word in command] for command in appended(server)]
    assert {name for name, *_ in commands if name.startswith(b"CACHE.")} == {b"CACHE.APPLY"}
    assert not {name for name, *_ in commands} & {b"EXPIRE", b"PEXPIRE", b"SETEX", b"PSETEX"}
    assert not any({b"EX", b"PX"} & set(c[3:]) for c in commands if c[0] == b"SET")


def test_reads_that_change_nothing_are_not_replicated(start_server):
    server = start_server(appendonly="yes")
    cache = Cache(server)
    cache.load("fresh", "v", "STALE 1000")
    cache.lease("loading")
    before = appended(server)
    for key in ("fresh", "loading"):
        cache.read(key, "ORIGIN db")
        cache("GET", key)
    assert appended(server) == before


def test_a_replica_that_applies_late_ends_up_the_same(cache, server, replica):
    with replica.stalled():
        cache("CACHE.SET k old PX 1 STALE 200")
        cache("CACHE.EXPIRE k EX 600")
        token = cache.lease("slow", "LEASE 1 STALE 1000")
        cache("CACHE.FILL slow", token, "v")
        cache.let_pass(220)
    replica.catch_up(server)
    assert_same_data(server, replica)


def test_an_aof_replayed_after_its_first_deadlines_keeps_what_was_renewed(start_server):
    server = start_server(appendonly="yes")
    cache = Cache(server)
    cache.atomically("CACHE.SET k v PX 50 STALE 50", "CACHE.EXPIRE k EX 600")
    cache("CACHE.SET gone v PX 1 STALE 50")
    cache.let_pass(110)
    server.restart()
    cache = Cache(server)
    assert cache.read("k") == hit(b"v")
    cache.lease("gone")


def test_the_internal_command_checks_its_input(start_server):
    server = start_server(appendonly="yes")
    cache = Cache(server)
    cache("CACHE.SET k v EX 600 STALE 1000 VERSION 3")
    _, key, state, *value = next(c for c in appended(server) if c[0].upper() == b"CACHE.APPLY")
    before = snapshot(server)
    for bad in [*(state[:n] for n in range(len(state))), state + b"\0", b"\xff" * len(state)]:
        with pytest.raises(ResponseError, match=r"^ERR"):
            cache("CACHE.APPLY", key, bad, *value)
    assert snapshot(server) == before

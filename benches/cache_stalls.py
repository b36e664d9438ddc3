"""The longest time for which one of the cache's timers or commands holds the server.

A turn of the event loop includes the server's own work for each client that it answers.
"""

import time
from collections.abc import Callable

from .cache_forms import STALE, TTL, key_name
from .harness import (
    DEPTH,
    Bench,
    Command,
    Figure,
    Step,
    WrongReply,
    at_most,
    cpu_ns,
    job,
    let_acks_go,
    longest_turn,
    one_core,
)

CROWD = 5000
VALUE = b"v" * 100
READ = ("CACHE.GETORLOAD", "product", *TTL)


class Instant:
    """A moment a little way ahead, for many deadlines to share."""

    def __init__(self) -> None:
        self._at = time.monotonic() + 1.5

    def ms_left(self) -> int:
        left = round(1000 * (self._at - time.monotonic()))
        if left < 20:
            raise TimeoutError("the machine is too busy to set the scene in time")
        return left


class Crowd:
    def __init__(self, bench: Bench) -> None:
        self.server = bench.quiet_server()
        self.control, *self.wires = bench.wires(self.server, 1 + CROWD)

    def block(self, command: Callable[[int], Command]) -> None:
        for number, wire in enumerate(self.wires):
            wire.send(command(number))
        self.server.wait_blocked(CROWD)
        let_acks_go()

    def release(self, status: bytes | None, start: Callable[[], object] = lambda: None) -> float:
        """The longest turn until all are answered, each with `status`."""
        longest = longest_turn(self.server, start, lambda: self.control.blocked_clients() == 0)
        for wire in self.wires:
            [reply] = wire.read()
            if (reply and reply[0]) != status:
                raise WrongReply(f"a waiter got {reply!r}")
        return longest


@job
def timeouts(bench: Bench) -> None:
    """Waits that end in the same millisecond."""
    crowd, instant = Crowd(bench), Instant()
    crowd.control.call(*READ)
    crowd.block(lambda _: (*READ, "WAIT", instant.ms_left()))
    instant.ms_left()
    ours = Figure("longest turn", crowd.release(b"busy"), "ms")
    bench.report(f"{CROWD:,} waits time out at once", ours, target=at_most(1))


@job
def leases(bench: Bench) -> None:
    """Leases that run out in the same millisecond, each with a waiter to take it over."""
    crowd, instant = Crowd(bench), Instant()
    for number in range(CROWD):
        crowd.control.call("CACHE.GETORLOAD", key_name(number), *TTL, "LEASE", instant.ms_left())
    crowd.block(lambda number: ("CACHE.GETORLOAD", key_name(number), *TTL, "WAIT", 60_000))
    instant.ms_left()
    ours = Figure("longest turn", crowd.release(b"load"), "ms")
    bench.report(f"{CROWD:,} leases pass to waiters at once", ours, target=at_most(1))


@job
def breaker(bench: Bench) -> None:
    """A lease that runs out and opens the breaker, so that the timer answers a crowd."""
    crowd, instant = Crowd(bench), Instant()
    read = (*READ, "ORIGIN", "catalog", "TRIP", 1)
    crowd.control.call(*read, "LEASE", instant.ms_left())
    crowd.block(lambda _: (*read, "WAIT", 60_000))
    instant.ms_left()
    ours = Figure("longest turn", crowd.release(b"unavailable"), "ms")
    bench.report(f"A breaker turns {CROWD:,} waiters away", ours, target=at_most(1))


@job
def fill(bench: Bench) -> None:
    """One command that answers a crowd."""
    crowd = Crowd(bench)
    loader = bench.wire(crowd.server)
    token = loader.call(*READ, "LEASE", 60_000)[2]
    crowd.block(lambda _: (*READ, "WAIT", 60_000))
    ours = crowd.release(b"hit", lambda: loader.send(("CACHE.FILL", "product", token, VALUE)))
    crowd.block(lambda _: ("BLPOP", "list", 0))
    push = crowd.release(b"list", lambda: loader.send(("RPUSH", "list", *[VALUE] * CROWD)))
    bench.report(
        f"One command answers {CROWD:,} waiters",
        Figure("CACHE.FILL", ours, "ms"),
        Figure("RPUSH to BLPOP", push, "ms"),
    )


def grow(bench: Bench, name: str, options: Command) -> tuple[Figure, Figure]:
    """The costliest pipeline on the way to a million keys, and the time to flush them."""
    server = bench.quiet_server()
    wire, longest = bench.wire(server), 0
    with one_core([server]):
        for first in range(0, 1_000_000, DEPTH):
            writes = [(name, key_name(n), VALUE, *options) for n in range(first, first + DEPTH)]
            _, spent = Step(writes, b"OK").run(wire, [], DEPTH, lambda: cpu_ns(server))
            longest = max(longest, spent)
    began = time.perf_counter()
    wire.call("FLUSHALL", "ASYNC")
    wire.call("PING")
    flush = time.perf_counter() - began
    return Figure(name, longest / 1e6, "ms"), Figure(name, flush * 1000, "ms")


@job
def growth(bench: Bench) -> None:
    """Tables that grow, and then are dropped."""
    ours, plain = grow(bench, "CACHE.SET", (*TTL, *STALE)), grow(bench, "SET", TTL)
    bench.report(f"Longest {DEPTH} writes on the way to a million entries", ours[0], plain[0])
    bench.report("FLUSHALL ASYNC of those, by the wall clock", ours[1], plain[1])

"""The cost of waiting: a crowd on one key, and a queue of keys at a full origin.

Nothing is pipelined here, since each waiter has a connection of its own. The Lua form polls, and is
granted the luck of finding the value at its first retry.
"""

from collections import deque
from collections.abc import Callable
from functools import partial
from itertools import count, islice

from .cache_forms import (
    FILL,
    GET_OR_LEASE,
    LUA_TOKEN,
    TTL,
    TTL_MS,
    key_name,
)
from .harness import (
    Bench,
    Clock,
    Command,
    Wire,
    WrongReply,
    at_most,
    cpu_ns,
    encode,
    job,
    take_in_turn,
)

VALUE = b"v" * 100
WAIT = ("WAIT", 600_000)


def ask(wires: list[Wire], request: bytes) -> None:
    for wire in wires:
        wire.socket.sendall(request)


class Crowd:
    """One loader, and readers who come while it loads."""

    def __init__(self, bench: Bench) -> None:
        self.server = bench.server()
        self.loader, *self.readers = bench.wires(self.server, 5001)
        self.lease = bench.lua(self.server, GET_OR_LEASE)
        self.fill = bench.lua(self.server, FILL)
        self.keys = map(key_name, count())

    def wait(self, key: str, readers: list[Wire]) -> None:
        read = ("CACHE.GETORLOAD", key, *TTL, *WAIT)
        token = self.loader.call(*read)[2]
        ask(readers, encode([read]))
        self.loader.call("PING")  # Or the fill could overtake the readers.
        self.loader.send(("CACHE.FILL", key, token, VALUE))
        self.loader.expect(1)
        for reader in readers:
            reader.expect([b"hit", VALUE, None])

    def poll(self, key: str, readers: list[Wire]) -> None:
        """Polling at its luckiest: each reader's second look finds the value."""
        read = ("FCALL", self.lease, 1, key, LUA_TOKEN)
        fill = ("FCALL", self.fill, 1, key, TTL_MS, VALUE, LUA_TOKEN)
        self.loader.call("PING")  # As in `wait`.
        for command, found in (read, LUA_TOKEN), (fill, VALUE):
            self.loader.call(*command)
            ask(readers, encode([read]))
            for reader in readers:
                reader.expect(found)

    def cost(self, way: Callable[[str, list[Wire]], None], size: int) -> float:
        loads = 1 + 200 // size
        before = cpu_ns(self.server)
        for key in islice(self.keys, loads):
            way(key, self.readers[:size])
        return (cpu_ns(self.server) - before) / (loads * size)


@job
def crowd(bench: Bench) -> None:
    """The cost for each waiter, from 1 to 5,000 of them."""
    crowd = Crowd(bench)
    for size in 1, 50, 500, 5000:
        turns = [
            ("WAIT", partial(crowd.cost, crowd.wait, size)),
            ("Lua, one retry", partial(crowd.cost, crowd.poll, size)),
        ]
        ours, lua = take_in_turn(turns, [crowd.server], 1 + bench.rounds // 3)
        bench.report(f"Each waiter, with {size:,} on one key", ours, lua)


class Queue:
    """An origin with one load out and `length` keys waiting, each on its own connection."""

    def __init__(self, bench: Bench, length: int) -> None:
        self.server = bench.server(maxclients=11_000)
        self.keys = map(key_name, count())
        # A short queue goes through thousands of connections too, as its callers would.
        self.idle = deque(bench.wires(self.server, max(length + 2, 4000)))
        self.waiting: deque[tuple[Wire, str]] = deque()
        self.control = bench.wire(self.server)
        for _ in range(length + 1):
            self.join()
            self.control.call("PING")

    def request(self, key: str) -> Command:
        origin = ("ORIGIN", "catalog", "MAXLOADS", 1)
        return ("CACHE.GETORLOAD", key, *TTL, *WAIT, "LEASE", 600_000, *origin)

    def take_turn(self, wire: Wire, key: str) -> None:
        [(status, _, token)] = wire.read()
        if status != b"load":
            raise WrongReply(f"a queued caller got {status!r}")
        wire.send(("CACHE.FILL", key, token, VALUE))
        wire.expect(1)

    def join(self) -> None:
        wire, key = self.idle.popleft(), next(self.keys)
        wire.send(self.request(key))
        self.waiting.append((wire, key))

    def play(self, clock: Clock) -> tuple[int, int]:
        """In each operation a caller joins the queue, and one is woken and passes the turn on."""
        before = clock()
        for _ in range(200):
            wire, key = self.waiting.popleft()
            self.take_turn(wire, key)
            self.idle.append(wire)
            self.join()
        return clock() - before, 200


class ListQueue(Queue):
    """The same traffic through BLPOP, to show what a long queue costs the server and the kernel."""

    def __init__(self, bench: Bench, length: int) -> None:
        super().__init__(bench, length)
        self.control.call("RPUSH", "turn", VALUE)

    def request(self, key: str) -> Command:
        return ("BLPOP", "turn", 0)

    def take_turn(self, wire: Wire, key: str) -> None:
        wire.expect([b"turn", VALUE])
        wire.send(("RPUSH", "turn", VALUE))
        wire.expect(1)


@job
def queue(bench: Bench) -> None:
    """Queueing and granting at an origin, with 10,000 keys waiting and with 10."""
    for label, kind, target in (
        ("Queue, grant and fill at a full origin", Queue, at_most(1.1)),
        ("The same with BLPOP and RPUSH", ListQueue, None),
    ):
        with Bench() as scope:
            long, short = kind(scope, 10_000), kind(scope, 10)
            costs = bench.played_costs(
                ("10,000 waiting", long.server, long.play), ("10 waiting", short.server, short.play)
            )
            bench.report(label, costs[0], costs[1], target)

"""Locks, against SET NX and its Lua forms.

Each round takes 3,000 locks with 36-byte owners. The Lua pair gives a fence from one shared counter
and checks the owner. The 64 contenders each hold the lock for 1 ms, and then work for up to 10 ms
without it; they run in one Python process, whose speed also limits the rate of grants.
"""

import asyncio
import random
import time
from collections import deque
from collections.abc import Awaitable, Callable
from functools import partial
from itertools import cycle

from tests.support import Server

from .harness import (
    Bench,
    Clock,
    Command,
    Contender,
    Figure,
    Link,
    Play,
    Reply,
    Step,
    Wire,
    WrongReply,
    at_most,
    cheapest,
    idle_load,
    job,
    let_acks_go,
    longest_turn,
    percentile,
)

KEYS = [f"lock:order:{n:07}" for n in range(3000)]
OWNER = b"0b0e7c0e-8f6d-4c55-9d0f-3a1c5b7e9f21"
LONG = 600_000

# One counter gives the fences of all locks. That is the cheapest form, though no cluster allows it.
TAKE = """return redis.call('SET', KEYS[1], ARGV[1], 'NX', 'EX', ARGV[2])
    and redis.call('INCR', 'fence')"""
IF_OWNER = "if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end "
FREE = IF_OWNER + "return redis.call('DEL', KEYS[1])"


def acquire(key: str, owner: str | bytes, *options: str | int, ttl: int = LONG) -> Command:
    return ("LOCK.ACQUIRE", key, "PX", ttl, "OWNER", owner, *options)


def is_grant(reply: Reply) -> bool:
    return bool(reply and reply[1] > 0)


def pairs(bench: Bench, server: Server, keys: list[str]) -> list[Contender]:
    take, free = bench.lua(server, TAKE), bench.lua(server, FREE)
    return [
        Contender(
            "ACQUIRE + RELEASE",
            server,
            Step([("LOCK.ACQUIRE", key, "EX", 30) for key in keys], is_grant),
            Step(
                lambda grants: [
                    ("LOCK.RELEASE", key, owner)
                    for key, (owner, _) in zip(keys, grants, strict=True)
                ],
                1,
            ),
        ),
        Contender(
            "ACQUIRE with OWNER + RELEASE",
            server,
            Step([("LOCK.ACQUIRE", key, "EX", 30, "OWNER", OWNER) for key in keys], is_grant),
            Step([("LOCK.RELEASE", key, OWNER) for key in keys], 1),
        ),
        Contender(
            "SET NX EX + DEL",
            server,
            Step([("SET", key, OWNER, "NX", "EX", 30) for key in keys], b"OK"),
            Step([("DEL", key) for key in keys], 1),
        ),
        Contender(
            "Lua pair",
            server,
            Step([("FCALL", take, 1, key, OWNER, 30) for key in keys], bool),
            Step([("FCALL", free, 1, key, OWNER) for key in keys], 1),
        ),
    ]


@job
def pair(bench: Bench) -> None:
    """Acquiring and releasing a free lock."""
    server = bench.server()
    drawn, given, bare, lua = bench.costs(*pairs(bench, server, KEYS))
    for ours in (drawn, given):
        bench.report("Acquire and release", ours, bare, at_most(1.4))
        bench.report("Acquire and release", ours, lua, at_most(0.4))

    drawn, _, bare, lua = bench.costs(*pairs(bench, server, KEYS[:200]), depth=1)
    for baseline in (bare, lua):
        bench.report("Acquire and release, one at a time", drawn, baseline)

    server = bench.server(appendonly="yes")
    server.replica()
    drawn, _, bare, lua = bench.costs(*pairs(bench, server, KEYS[:1000]))
    for baseline in (bare, lua):
        bench.report("Acquire and release, with a replica and the AOF", drawn, baseline)


@job
def held(bench: Bench) -> None:
    """Extending and inspecting a held lock, and its memory."""
    server = bench.server()
    strings = [f"s{key}" for key in KEYS]
    bench.prepare(server, Step([acquire(key, OWNER) for key in KEYS], is_grant))
    bench.prepare(server, Step([("SET", key, OWNER, "PX", LONG) for key in strings], b"OK"))
    extend = bench.lua(server, IF_OWNER + "return redis.call('PEXPIRE', KEYS[1], ARGV[2])")
    show = bench.lua(
        server,
        """return {'mode', 'exclusive', 'permits', false, 'holders', {{'owner',
        redis.call('GET', KEYS[1]), 'fence', 1, 'ttl', redis.call('PTTL', KEYS[1]), 'count', 1}},
        'waiters', 0}""",
    )
    extended, lua_extended, shown, lua_shown = bench.costs(
        Contender("EXTEND", server, Step([("LOCK.EXTEND", k, OWNER, "PX", LONG) for k in KEYS], 1)),
        Contender("Lua", server, Step([("FCALL", extend, 1, k, OWNER, LONG) for k in strings], 1)),
        Contender("INFO", server, Step([("LOCK.INFO", k) for k in KEYS], bool)),
        Contender("Lua", server, Step([("FCALL", show, 1, k) for k in strings], bool)),
    )
    bench.report("Extend", extended, lua_extended, at_most(0.5))
    bench.report("Inspect", shown, lua_shown, at_most(0.5))

    def bytes_each(name: str, command: Callable[[str], Command]) -> Figure:
        server, count = bench.server(), 50_000
        before = server.info("memory")["used_memory"]
        bench.prepare(server, Step([command(f"lock:order:{n:07}") for n in range(count)], bool))
        return Figure(name, (server.info("memory")["used_memory"] - before) / count, "bytes")

    bench.report(
        "Memory for a held lock",
        bytes_each("ACQUIRE", lambda key: acquire(key, OWNER)),
        bytes_each("SET NX PX", lambda key: ("SET", key, OWNER, "NX", "PX", LONG)),
    )


class Queue:
    """A lock with `length` waiters. Each one that is served queues again."""

    def __init__(self, bench: Bench, server: Server, control: Wire, key: str, length: int) -> None:
        self.control, self.key = control, key
        [self.holder, _] = control.call("LOCK.ACQUIRE", key, "PX", LONG)
        self.waiters: deque[Wire] = deque()
        for _ in range(length):
            self.join(bench.wire(server))

    def join(self, waiter: Wire) -> None:
        waiter.send(("LOCK.ACQUIRE", self.key, "PX", LONG, "WAIT", LONG))
        self.waiters.append(waiter)
        while self.control.call("LOCK.INFO", self.key)[-1] < len(self.waiters):
            pass

    def hand_over(self, clock: Clock) -> int:
        """How far `clock` moves in one release and its two replies."""
        waiter, start = self.waiters.popleft(), clock()
        self.control.call("LOCK.RELEASE", self.key, self.holder)
        [(self.holder, _)] = waiter.read()
        spent = clock() - start
        self.join(waiter)
        return spent


@job
def long_queue(bench: Bench) -> None:
    """A release that hands over, with 10,000 waiters and with 10."""
    server = bench.server(maxclients=12_000)

    def turn(locks: int, length: int) -> Play:
        control = bench.wire(server)
        queues = cycle(
            [Queue(bench, server, control, f"{locks}:{length}:{n}", length) for n in range(locks)]
        )
        return lambda clock: (sum(next(queues).hand_over(clock) for _ in range(10)), 10)

    # Waking a connection that has long been idle costs more, whatever it waited for. With 100
    # short queues taken in turn, the connections of both sides are out of the processor's caches.
    long, short, warm = bench.played_costs(
        ("10,000 waiters", server, turn(1, 10_000)),
        ("10 waiters on each of 100 locks", server, turn(100, 10)),
        ("10 waiters on one lock", server, turn(1, 10)),
        rounds=4 * bench.rounds,
    )
    bench.report("Release and hand over", long, short, at_most(1))
    bench.report("Release and hand over", long, warm)


@job
def waiting_holders(bench: Bench) -> None:
    """The watch for commands behind a wait, among 10,000 connections."""
    server = bench.server(maxclients=11_000)
    control, *wires = bench.wires(server, 10_000)
    control.call(*acquire("awaited", OWNER))
    waiting = 0
    for count in 0, 10, 1000:
        for number in range(waiting, count):
            wires[number].call(*acquire(KEYS[number], OWNER))
            wires[number].send(acquire("awaited", str(number), "WAIT", LONG))
        server.wait_blocked(waiting := count)
        bench.report(f"{count:,} holders wait, among 10,000 connections", idle_load(server))


@job
def timers(bench: Bench) -> None:
    """The longest turn of the server when 2,000 hand-overs fall due at once."""
    count = 2000
    for label, keys in {"locks": KEYS[:count], "readers of one lock": KEYS[:1] * count}.items():
        server = bench.quiet_server()
        control, names = bench.wire(server), sorted(set(keys))
        bench.prepare(server, Step([acquire(key, OWNER) for key in names], is_grant))
        for number, key in enumerate(keys):
            bench.wire(server).send(acquire(key, str(number), "SHARED", "WAIT", LONG))
        server.wait_blocked(count)
        let_acks_go()
        due = time.time() + 0.3
        for key in names:
            control.call("LOCK.EXTEND", key, OWNER, "PX", max(1, int((due - time.time()) * 1000)))

        def served(control: Wire = control) -> bool:
            return control.blocked_clients() == 0

        longest = Figure("Longest turn", longest_turn(server, lambda: None, served), "ms")
        bench.report(f"Handing over to {count:,} {label}", longest, target=at_most(1))


# Takes a connection, a subscribed connection and an owner, and returns once it has the lock.
Take = Callable[[Link, Link, str], Awaitable[None]]


async def contend(server: Server, name: str, take: Take, free: Command) -> list[Figure]:
    """The p99 time to the lock, the rate of grants, and the commands for each."""
    waits: list[float] = []
    links = await Link.open(server, 128)
    for listener in links[64:]:
        await listener.call("SUBSCRIBE", name)

    async def client(number: int) -> None:
        link, owner, draw = links[number], f"owner:{number}", random.Random(number)
        while len(waits) < 700:
            await asyncio.sleep(draw.random() / 100)
            asked = time.perf_counter()
            await take(link, links[64 + number], owner)
            waits.append(time.perf_counter() - asked)
            await asyncio.sleep(0.001)
            if await link.call(*free, owner) != 1:
                raise WrongReply("the lock was lost")

    start = time.perf_counter()
    await asyncio.gather(*map(client, range(64)))
    elapsed = time.perf_counter() - start
    for link in links:
        link.writer.close()
    return [
        Figure(name, percentile(waits, 99) * 1000, "ms"),
        Figure(name, len(waits) / elapsed, "a second"),
        Figure(name, sum(link.commands for link in links[:64]) / len(waits), "commands"),
    ]


@job
def contention(bench: Bench) -> None:
    """64 contenders for one lock: the queue against polling and against a Pub/Sub wake-up."""
    server = bench.server()
    lua_take, lua_free = bench.lua(server, TAKE), bench.lua(server, FREE)
    publish = "redis.call('DEL', KEYS[1]) redis.call('PUBLISH', 'Pub/Sub', '') return 1"
    lua_publish = bench.lua(server, IF_OWNER + publish)

    async def queue(link: Link, _: Link, owner: str) -> None:
        await link.call("LOCK.ACQUIRE", "sale", "EX", 30, "OWNER", owner, "WAIT", LONG)

    async def poll(pause: float, link: Link, _: Link, owner: str) -> None:
        while not await link.call("FCALL", lua_take, 1, "sale", owner, 30):
            await asyncio.sleep(random.uniform(0.5, 1.5) * pause)

    async def listen(link: Link, listener: Link, owner: str) -> None:
        while not await link.call("FCALL", lua_take, 1, "sale", owner, 30):
            await listener.read()
            # One more try answers all the messages that have come.
            while listener.parser.gets():
                pass

    def run(name: str, take: Take, *free: str | int) -> list[Figure]:
        return asyncio.run(contend(server, name, take, (*free, "sale")))

    ours = run("ACQUIRE with WAIT", queue, "LOCK.RELEASE")
    rivals = [
        run("Polling every 2 ms", partial(poll, 0.002), "FCALL", lua_free, 1),
        run("Polling every 20 ms", partial(poll, 0.02), "FCALL", lua_free, 1),
        run("Pub/Sub", listen, "FCALL", lua_publish, 1),
    ]
    best = Figure("the best of the others", cheapest(*(p99 for p99, *_ in rivals)).value, "ms")
    bench.report("64 contenders: p99 time to the lock", ours[0], best, at_most(0.5))
    for p99, *_ in rivals:
        bench.report("64 contenders: p99 time to the lock", p99)
    for _, rate, _ in (ours, *rivals):
        bench.report("64 contenders: grants", rate)
    bench.report("64 contenders: commands for each grant", ours[2], target=at_most(2))
    for *_, commands in rivals:
        bench.report("64 contenders: commands for each grant", commands)

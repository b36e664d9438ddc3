"""A whole application, end to end: 64 clients, in 4 groups that stand for processes.

They read 10,000 keys in a Zipf distribution (exponent 0.99); 1 % of requests write the row and DEL
its key. Values last 5 s. The database is a model, with 32 connections and 10 ms for each query. The
Lua form polls every 5 ms. One Python process plays all the clients, so it bounds the throughput,
and its queue is in the latencies.
"""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate
from statistics import median

from tests.support import Server

from .cache_forms import FILL, GET_OR_LEASE, STALE, key_name
from .harness import (
    Bench,
    Command,
    Figure,
    Link,
    Step,
    at_most,
    job,
    percentile,
)

KEYS = [key_name(n) for n in range(10_000)]
POPULARITY = list(accumulate(rank**-0.99 for rank in range(1, len(KEYS) + 1)))
WRITE_SHARE = 0.01
TTL_MS = 5000
CLIENTS, PROCESSES = 64, 4
CONNECTIONS, QUERY_SECONDS = 32, 0.01
POLL_SECONDS = 0.005
SECONDS = 1.2


def row(version: int) -> bytes:
    return b"%0100d" % version


@dataclass
class World:
    """The database, and the record of one run."""

    pool: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(CONNECTIONS))
    versions: dict[str, int] = field(default_factory=lambda: dict.fromkeys(KEYS, 0))
    invalidated: dict[str, int] = field(default_factory=lambda: dict.fromkeys(KEYS, 0))
    flights: dict[tuple[int, str], asyncio.Task[bytes]] = field(default_factory=dict)
    refreshes: list[asyncio.Task[bytes]] = field(default_factory=list)
    latencies: list[float] = field(default_factory=list)
    queries: int = 0
    outdated: int = 0

    async def query(self, key: str) -> bytes:
        async with self.pool:
            self.queries += 1
            snapshot = row(self.versions[key])
            await asyncio.sleep(QUERY_SECONDS)
            return snapshot


@dataclass
class Client:
    number: int
    world: World
    link: Link
    background: Link

    async def cache_aside(self, key: str) -> bytes:
        value: bytes | None = await self.link.call("GET", key)
        if value is None:
            value = await self.world.query(key)
            await self.link.call("SET", key, value, "PX", TTL_MS)
        return value

    async def merged(self, key: str) -> bytes:
        value: bytes | None = await self.link.call("GET", key)
        if value is not None:
            return value
        flights, name = self.world.flights, (self.number % PROCESSES, key)
        if name in flights:
            return await flights[name]
        flights[name] = asyncio.create_task(self.world.query(key))
        value = await flights[name]
        await self.link.call("SET", key, value, "PX", TTL_MS)
        del flights[name]
        return value

    async def lua_lease(self, key: str, lease: str, fill: str) -> bytes:
        token = b"lease:%d" % self.number
        value: bytes
        while (value := await self.link.call("FCALL", lease, 1, key, token)).startswith(b"lease:"):
            await asyncio.sleep(POLL_SECONDS)
        if value == b"OK":
            value = await self.world.query(key)
            await self.link.call("FCALL", fill, 1, key, TTL_MS, value, token)
        return value

    async def module(self, key: str, options: Command = ()) -> bytes:
        reply = await self.link.call("CACHE.GETORLOAD", key, "PX", TTL_MS, "WAIT", 5000, *options)
        if reply[0] == b"load":
            return await self.fill(self.link, key, reply[2])
        if reply[0] == b"refresh":
            refresh = self.fill(self.background, key, reply[2])
            self.world.refreshes.append(asyncio.create_task(refresh))
        return bytes(reply[1])

    async def fill(self, link: Link, key: str, token: bytes) -> bytes:
        value = await self.world.query(key)
        await link.call("CACHE.FILL", key, token, value)
        return value

    async def work(self, read: "Way", until: float) -> None:
        world, draw = self.world, random.Random(self.number)
        while (began := time.monotonic()) < until:
            [key] = draw.choices(KEYS, cum_weights=POPULARITY)
            if draw.random() < WRITE_SHARE:
                version = world.versions[key] = world.versions[key] + 1
                await self.link.call("DEL", key)
                world.invalidated[key] = max(world.invalidated[key], version)
            else:
                floor = world.invalidated[key]
                value = await read(self, key)
                world.outdated += int(value) < floor
                world.latencies.append(time.monotonic() - began)


Way = Callable[[Client, str], Awaitable[bytes]]


async def simulate(server: Server, read: Way) -> World:
    world = World()
    links = await Link.open(server, CLIENTS + 1)
    until = time.monotonic() + SECONDS
    await asyncio.gather(
        *(Client(n, world, links[n], links[-1]).work(read, until) for n in range(CLIENTS))
    )
    await asyncio.gather(*world.refreshes)
    for link in links:
        link.writer.close()
    return world


def play(bench: Bench, server: Server, read: Way, options: Command) -> World:
    """Starts from a warm cache, whose values are of all ages."""
    draw = random.Random(0)
    server.call("FLUSHALL")
    warm = [("CACHE.SET", key, row(0), "PX", draw.randint(1, TTL_MS), *options) for key in KEYS]
    bench.prepare(server, Step(warm, b"OK"))
    return asyncio.run(simulate(server, read))


MEASURES: list[tuple[str, str, Callable[[World], float]]] = [
    ("Database queries", "per 1,000 reads", lambda w: 1000 * w.queries / len(w.latencies)),
    ("Throughput", "reads/s", lambda w: len(w.latencies) / SECONDS),
    ("Read p50", "ms", lambda w: 1000 * percentile(w.latencies, 50)),
    ("Read p99", "ms", lambda w: 1000 * percentile(w.latencies, 99)),
]


@job
def workload(bench: Bench) -> None:
    """Plain cache-aside, in-process merging, a Lua lease with polling, and the module."""
    server = bench.server()
    lease, fill = bench.lua(server, GET_OR_LEASE), bench.lua(server, FILL)
    ways: dict[str, tuple[Way, Command]] = {
        "cache-aside": (Client.cache_aside, ()),
        "in-process merging": (Client.merged, ()),
        "Lua lease": (partial(Client.lua_lease, lease=lease, fill=fill), ()),
        "module": (Client.module, ()),
        "module with STALE": (partial(Client.module, options=STALE), STALE),
    }
    rounds = [{name: play(bench, server, *way) for name, way in ways.items()} for _ in range(3)]
    runs = {name: [worlds[name] for worlds in rounds] for name in ways}
    for label, unit, measure in MEASURES:
        samples = {name: list(map(measure, worlds)) for name, worlds in runs.items()}
        aside, *others = (Figure(name, median(s), unit, s) for name, s in samples.items())
        for figure in others:
            bench.report(label, figure, aside)
    for name, worlds in runs.items():
        share = sum(w.outdated for w in worlds) / sum(len(w.latencies) for w in worlds)
        target = at_most(0) if name.startswith("module") else None
        outdated = Figure(name, 100 * share, "%")
        bench.report("Reads older than a finished write", outdated, target=target)

"""The Python package: the time that a caller waits for a hit, against redis-py and json alone."""

import asyncio
import json
import sys
from collections.abc import Awaitable, Callable
from functools import partial
from time import perf_counter_ns

import redis.asyncio

from tests.support import ROOT

from .harness import Bench, at_most, job, take_in_turn

sys.path.insert(0, str(ROOT / "clients/python/src"))

import cacheguard.asyncio

PRODUCT = {"id": 42, "name": "Cast-iron teapot", "price": 2990, "tags": ["kitchen", "tea"]}
KEY = "product:42"
CALLS = 300


def missed(*_: object) -> Awaitable[None]:
    raise AssertionError("a miss, in a benchmark of hits")


def each(read: Callable[[], object]) -> float:
    started = perf_counter_ns()
    for _ in range(CALLS):
        value = read()
    assert value == PRODUCT
    return (perf_counter_ns() - started) / CALLS


async def each_awaited(read: Callable[[], Awaitable[object]]) -> float:
    started = perf_counter_ns()
    for _ in range(CALLS):
        value = await read()
    assert value == PRODUCT
    return (perf_counter_ns() - started) / CALLS


@job
def hit(bench: Bench) -> None:
    """A hit through the blocking API, its decorator and its in-process level."""
    server = bench.server()
    client = server.client()
    cache = cacheguard.Cache(client)
    local = bench.keep(cacheguard.Cache(client, local=cacheguard.Local("product:")))
    cache.set(KEY, PRODUCT, 600)

    @cache.cached("product:{id_}", 600, stale=30)
    def product(id_: int) -> object:
        return missed(id_)

    reads: dict[str, Callable[[], object]] = {
        "GET + json.loads": lambda: json.loads(client.get(KEY)),
        "get_or_load": lambda: cache.get_or_load(KEY, missed, 600, stale=30),
        "@cached": lambda: product(42),
        "Local": lambda: local.get_or_load(KEY, missed, 600, stale=30),
    }
    turns = [(name, partial(each, read)) for name, read in reads.items()]
    plain, ours, decorated, in_process = take_in_turn(turns, [server], bench.rounds)
    bench.report("A hit, as the caller times it", ours, plain, at_most(1.3))
    bench.report("A hit through the decorator", decorated, plain, at_most(1.3))
    bench.report("A hit in the in-process level", in_process, plain)


@job
def hit_in_asyncio(bench: Bench) -> None:
    """A hit through the asyncio API."""
    server = bench.server()
    loop = bench.keep(asyncio.Runner())
    client = redis.asyncio.Redis(host=server.host, port=server.port)
    bench.callback(lambda: loop.run(client.aclose()))
    cache = cacheguard.asyncio.Cache(client)
    loop.run(cache.set(KEY, PRODUCT, 600))

    async def get() -> object:
        return json.loads(await client.get(KEY) or "")

    def get_or_load() -> Awaitable[object]:
        return cache.get_or_load(KEY, missed, 600, stale=30)

    turns = [
        ("GET + json.loads", lambda: loop.run(each_awaited(get))),
        ("get_or_load", lambda: loop.run(each_awaited(get_or_load))),
    ]
    plain, ours = take_in_turn(turns, [server], bench.rounds)
    bench.report("A hit in asyncio", ours, plain, at_most(1.3))

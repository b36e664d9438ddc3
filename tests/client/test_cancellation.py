"""A cancelled task holds nobody up."""

import asyncio

import pytest
import redis.asyncio
from cacheguard.asyncio import Cache, lock


def cancel_midway(server, work):
    """Runs `work(client, stall)`, and cancels it once it stalls."""

    async def main():
        stalled = asyncio.Event()

        async def stall():
            stalled.set()
            await asyncio.Future()

        async with redis.asyncio.Redis(host=server.host, port=server.port) as client:
            task = asyncio.create_task(work(client, stall))
            await asyncio.wait_for(stalled.wait(), 20)
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task

    asyncio.run(main())


def test_a_cancelled_loader_passes_its_turn_on(server):
    cancel_midway(server, lambda client, stall: Cache(client).get_or_load("k", stall, backoff=30))
    assert server.call("CACHE.GETORLOAD", "k", "EX", 1)[0] == b"load"


def test_a_cancelled_holder_releases(server):
    async def work(client, stall):
        async with lock(client, "l"):
            await stall()

    cancel_midway(server, work)
    assert not server.call("EXISTS", "l")

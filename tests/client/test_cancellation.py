"""A cancelled task holds nobody up."""

import asyncio

import pytest
import redis.asyncio
from cacheguard.asyncio import Cache, Guard, lock

from tests.client.helpers import never, take_lease
from tests.support import wait_until


async def once(task):
    task.cancel()


async def at_every_await(task):
    """As anyio does, and so Starlette and FastAPI."""
    while task.cancel():
        await asyncio.sleep(0)


def cancel_midway(server, work, cancel=once, when=None):
    """Runs `work(client, stall)`, and cancels it once it stalls, or once `when` has returned."""

    async def main():
        stalled = asyncio.Event()

        async def stall():
            await client.connection_pool.disconnect()  # The next command takes several awaits.
            stalled.set()
            await asyncio.Future()

        async with redis.asyncio.Redis(host=server.host, port=server.port) as client:
            task = asyncio.create_task(work(client, stall))
            await asyncio.wait_for(asyncio.to_thread(when) if when else stalled.wait(), 20)
            await cancel(task)
            with pytest.raises(asyncio.CancelledError):
                await task
            while others := asyncio.all_tasks() - {asyncio.current_task()}:
                await asyncio.wait(others)

    asyncio.run(main())


@pytest.mark.parametrize("cancel", [once, at_every_await])
def test_a_cancelled_loader_passes_its_turn_on(server, cancel):
    def work(client, stall):
        return Cache(client).get_or_load("k", stall, backoff=30)

    cancel_midway(server, work, cancel)
    assert server.call("CACHE.GETORLOAD", "k", "EX", 1)[0] == b"load"


@pytest.mark.parametrize("cancel", [once, at_every_await])
def test_a_cancelled_holder_releases(server, cancel):
    async def work(client, stall):
        async with lock(client, "l"):
            await stall()

    cancel_midway(server, work, cancel)
    assert not server.call("EXISTS", "l")


def test_a_cancelled_commit_loses_no_id_to_a_rebuild(server):
    async def work(client, stall):
        async def commit():
            await guard.load(force=True)
            await stall()

        guard = Guard(client, "ids", list, capacity=10, longest_commit=0)
        await guard.add(1, commit)

    cancel_midway(server, work, at_every_await)
    assert server.call("CBF.EXISTS", "ids", 1)


@pytest.mark.parametrize("keys", [["a"], ["a", "b"]])
def test_leases_that_are_on_their_way_are_passed_on(server, keys):
    async def grant_and_cancel(task):
        # These calls hold up the event loop, so the task cannot read its reply.
        server.call("CLIENT", "UNPAUSE")
        wait_until(lambda: server.call("EXISTS", *keys) == len(keys))
        task.cancel()

    server.call("CLIENT", "PAUSE", 60_000, "WRITE")
    cancel_midway(
        server,
        lambda client, _: Cache(client).get_or_load_many(keys, never),
        grant_and_cancel,
        when=lambda: server.wait_blocked(1),
    )
    for key in keys:
        take_lease(server, key)


def test_a_page_passes_on_the_lease_that_it_waited_for(server):
    token, _ = (take_lease(server, key, "LEASE", 60_000) for key in "ab")

    def until_it_asks_for_the_rest():
        server.wait_blocked(1)
        grant_and_pause = ("CACHE.CANCEL", "a", token), ("CLIENT", "PAUSE", 60_000, "WRITE")
        assert server.connect().send_all(grant_and_pause).read()
        server.wait_blocked(1)

    async def cancel_and_resume(task):
        task.cancel()
        server.call("CLIENT", "UNPAUSE")

    cancel_midway(
        server,
        lambda client, _: Cache(client).get_or_load_many(["a", "b"], never),
        cancel_and_resume,
        when=until_it_asks_for_the_rest,
    )
    take_lease(server, "a")


def test_a_cancelled_waiter_leaves_the_queue(server):
    take_lease(server, "k", "LEASE", 600_000)
    cancel_midway(
        server,
        lambda client, _: Cache(client).get_or_load("k", never, wait=600),
        when=lambda: server.wait_blocked(1),
    )
    server.wait_blocked(0)

"""The API for asyncio. The errors and settings are those of `cacheguard`."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping
from contextlib import AbstractAsyncContextManager, suppress
from functools import partial, wraps
from typing import Any, ParamSpec, Self, TypeVar, Unpack, cast

from redis.asyncio import Redis, RedisCluster
from redis.asyncio.retry import Retry

from ._cache import CacheCore, namer
from ._guard import LONGEST_COMMIT, GuardCore, Items
from ._link import Job, Link, raw_connection
from ._lock import Held, LockOptions, hold
from ._options import Arg, Duration, Key, Options, Settings, policy_of

__all__ = ["Cache", "Guard", "lock"]

Client = Redis | RedisCluster
Id = TypeVar("Id")
P = ParamSpec("P")
T = TypeVar("T")

# Enough for a reply that is on its way. Any longer, and a cancelled waiter would clog the queue.
_AFTER_CANCEL = 1.0


class _AsyncLink(Link):
    def __init__(self, client: Client) -> None:
        if not isinstance(client, (Redis, RedisCluster)):
            raise TypeError("expected redis.asyncio.Redis or redis.asyncio.RedisCluster")
        super().__init__(client, clustered=isinstance(client, RedisCluster))
        self._tasks: set[asyncio.Task[object]] = set()

    async def result(self, returned: Any) -> Any:
        return await returned

    async def sleep(self, duration: float) -> None:
        await asyncio.sleep(duration)

    def event(self) -> asyncio.Event:
        return asyncio.Event()

    async def until(self, event: asyncio.Event, timeout: float) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await event.wait()
        return event.is_set()

    def start(self, job: Job) -> None:
        task = asyncio.create_task(job, name="cacheguard")
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def join(self) -> None:
        await asyncio.gather(*self._tasks)

    async def shielded(
        self, job: Coroutine[Any, Any, T], undo: Callable[[T], Job] | None = None
    ) -> T:
        task = asyncio.create_task(job, name="cacheguard")

        async def wind_up() -> None:
            with suppress(TimeoutError):
                result = await asyncio.wait_for(task, _AFTER_CANCEL)
                if undo:
                    await undo(result)

        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            self.spawn("a cancelled caller's last command", wind_up())
            raise

    def connection(self, node: Any) -> Any:
        return raw_connection(node or self.client.connection_pool, Retry)

    async def receive(self, connection: Any, timeout: float) -> Any:
        return await connection.read_response(timeout=timeout)


class Cache:
    """`cacheguard.Cache` for asyncio."""

    def __init__(self, client: Client, **settings: Unpack[Settings]) -> None:
        self._core = CacheCore(_AsyncLink(client), **settings)

    async def get_or_load(
        self,
        key: Key,
        loader: Callable[[], Awaitable[T]],
        ttl: Duration = 60,
        *,
        item: Arg | None = None,
        **options: Unpack[Options],
    ) -> T:
        return cast(T, await self._core.get(key, loader, policy_of(ttl, **options), item))

    async def get_or_load_many(
        self,
        ids: Iterable[Id],
        loader: Callable[[list[Id]], Awaitable[Mapping[Id, T]]],
        ttl: Duration = 60,
        *,
        key: Callable[[Id], Key] | None = None,
        **options: Unpack[Options],
    ) -> dict[Id, T]:
        return await self._core.get_many(ids, loader, policy_of(ttl, **options), key)

    def cached(
        self, key: str, ttl: Duration = 60, *, item: str | None = None, **options: Unpack[Options]
    ) -> Callable[[Callable[P, Awaitable[T]]], Callable[P, Coroutine[Any, Any, T]]]:
        policy = policy_of(ttl, **options)

        def decorate(function: Callable[P, Awaitable[T]]) -> Callable[P, Coroutine[Any, Any, T]]:
            names = namer(function, key, item)

            @wraps(function)
            async def read(*args: P.args, **kwargs: P.kwargs) -> T:
                name, id_ = names(*args, **kwargs)
                loader = partial(function, *args, **kwargs)
                return cast(T, await self._core.get(name, loader, policy, id_))

            return read

        return decorate

    async def set(
        self,
        key: Key,
        value: object,
        ttl: Duration = 60,
        *,
        jitter: int | None = None,
        stale: Duration | None = None,
        version: int | None = None,
    ) -> bool:
        return await self._core.set(key, value, ttl, jitter, stale, version)

    async def invalidate(
        self,
        key: Key,
        *,
        grace: Duration | None = None,
        again: Duration | None = None,
        version: int | None = None,
    ) -> bool:
        return await self._core.invalidate(key, grace, again, version)

    async def aclose(self) -> None:
        await self._core.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


def lock(
    client: Client, key: Key, ttl: Duration = 10, **options: Unpack[LockOptions]
) -> AbstractAsyncContextManager[Held]:
    """`cacheguard.lock` for asyncio."""
    return hold(_AsyncLink(client), key, ttl, **options)


class Guard(GuardCore):
    """`cacheguard.Guard` for asyncio."""

    def __init__(
        self,
        client: Client,
        key: Key,
        items: Callable[[], Items],
        *,
        capacity: int,
        error_rate: float = 0.01,
        longest_commit: Duration = LONGEST_COMMIT,
    ) -> None:
        super().__init__(_AsyncLink(client), key, items, capacity, error_rate, longest_commit)

    async def load(self, *, force: bool = False, wait: Duration = 600) -> None:
        await self._load(force, wait)

    async def might_contain(self, item: Arg) -> bool:
        return (await self._check([item]))[0]

    async def add(self, item: Arg, commit: Callable[[], Awaitable[object]]) -> None:
        await self._add(item, commit)

    async def remove(self, item: Arg, delete: Callable[[], Awaitable[object]]) -> bool:
        return await self._remove(item, delete)

    async def aclose(self) -> None:
        await self._link.join()

"""The API for threads."""

import time
from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import copy_context
from functools import partial, wraps
from threading import Event, Thread
from typing import Any, ParamSpec, Self, TypeVar, Unpack, cast

from redis import Redis, RedisCluster
from redis.retry import Retry

from ._cache import CacheCore, namer
from ._guard import LONGEST_COMMIT, GuardCore
from ._link import Job, Link, raw_connection
from ._lock import Held, LockOptions, hold
from ._options import Arg, Duration, Key, Options, Settings, policy_of

Client = Redis | RedisCluster
Id = TypeVar("Id")
P = ParamSpec("P")
T = TypeVar("T")


def _run(steps: Coroutine[Any, Any, T]) -> T:
    try:
        steps.send(None)
    except StopIteration as finished:
        return cast(T, finished.value)
    raise TypeError("this needs an event loop: use cacheguard.asyncio")


class _BlockingLink(Link):
    def __init__(self, client: Client) -> None:
        if not isinstance(client, (Redis, RedisCluster)):
            raise TypeError("expected redis.Redis or RedisCluster; see also cacheguard.asyncio")
        super().__init__(client, clustered=isinstance(client, RedisCluster))
        self._threads: set[Thread] = set()

    async def result(self, returned: Any) -> Any:
        return returned

    async def sleep(self, duration: float) -> None:
        time.sleep(duration)

    def event(self) -> Event:
        return Event()

    async def until(self, event: Event, timeout: float) -> bool:
        return event.wait(timeout)

    def start(self, job: Job) -> None:
        def work() -> None:
            _run(job)
            self._threads.discard(thread)

        thread = Thread(target=copy_context().run, args=[work], name="cacheguard", daemon=True)
        self._threads.add(thread)
        thread.start()

    async def join(self) -> None:
        for thread in list(self._threads):
            if thread.is_alive():
                thread.join()

    def connection(self, node: Any) -> Any:
        client = self.client.get_redis_connection(node) if node else self.client
        return raw_connection(client.connection_pool, Retry)

    async def receive(self, connection: Any, timeout: float) -> Any:
        return connection.read_response() if connection.can_read(timeout) else None


class Cache:
    """A cache in which one caller loads a missing key, and the others wait for its value."""

    def __init__(self, client: Client, **settings: Unpack[Settings]) -> None:
        self._core = CacheCore(_BlockingLink(client), **settings)

    def get_or_load(
        self,
        key: Key,
        loader: Callable[[], T],
        ttl: Duration = 60,
        *,
        item: Arg | None = None,
        **options: Unpack[Options],
    ) -> T:
        """The key's value, from `loader` if it is this caller's turn. None is cached as a null.

        Raises what the loader raises, `Busy`, `Unavailable` or `RedisDown`.
        """
        return cast(T, _run(self._core.get(key, loader, policy_of(ttl, **options), item)))

    def get_or_load_many(
        self,
        ids: Iterable[Id],
        loader: Callable[[list[Id]], Mapping[Id, T]],
        ttl: Duration = 60,
        *,
        key: Callable[[Id], Key] | None = None,
        **options: Unpack[Options],
    ) -> dict[Id, T]:
        """The values that exist, in the order of `ids`, with one query for the missing ones."""
        return _run(self._core.get_many(ids, loader, policy_of(ttl, **options), key))

    def cached(
        self, key: str, ttl: Duration = 60, *, item: str | None = None, **options: Unpack[Options]
    ) -> Callable[[Callable[P, T]], Callable[P, T]]:
        """Makes a function the loader of `key`, a template such as "product:{product_id}"."""
        policy = policy_of(ttl, **options)

        def decorate(function: Callable[P, T]) -> Callable[P, T]:
            names = namer(function, key, item)

            @wraps(function)
            def read(*args: P.args, **kwargs: P.kwargs) -> T:
                name, id_ = names(*args, **kwargs)
                loader = partial(function, *args, **kwargs)
                return cast(T, _run(self._core.get(name, loader, policy, id_)))

            return read

        return decorate

    def set(
        self,
        key: Key,
        value: object,
        ttl: Duration = 60,
        *,
        jitter: int | None = None,
        stale: Duration | None = None,
        version: int | None = None,
    ) -> bool:
        """Stores the value. False if the key has seen a higher version."""
        return _run(self._core.set(key, value, ttl, jitter, stale, version))

    def invalidate(
        self,
        key: Key,
        *,
        grace: Duration | None = None,
        again: Duration | None = None,
        version: int | None = None,
    ) -> bool:
        """Drops the value, and any load of it that is under way. False if there was neither."""
        return _run(self._core.invalidate(key, grace, again, version))

    def close(self) -> None:
        """Waits for refreshes and stops the first level. The Redis client stays open."""
        _run(self._core.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


@contextmanager
def lock(
    client: Client, key: Key, ttl: Duration = 10, **options: Unpack[LockOptions]
) -> Iterator[Held]:
    """Holds the lock for the block. Raises `Busy` before it, or `LockLost` after it."""
    holding = hold(_BlockingLink(client), key, ttl, **options)
    held = _run(holding.__aenter__())
    try:
        yield held
    except BaseException as error:
        _run(holding.__aexit__(type(error), error, error.__traceback__))
        raise
    _run(holding.__aexit__(None, None, None))


class Guard(GuardCore):
    """The ids of a table, to turn made-up ones away. `items` reads them all from the database."""

    def __init__(
        self,
        client: Client,
        key: Key,
        items: Callable[[], Iterable[Arg]],
        *,
        capacity: int,
        error_rate: float = 0.01,
        longest_commit: Duration = LONGEST_COMMIT,
    ) -> None:
        super().__init__(_BlockingLink(client), key, items, capacity, error_rate, longest_commit)

    def load(self, *, force: bool = False, wait: Duration = 600) -> None:
        """Returns once the guard is ready. Of all the processes that ask, one builds it."""
        _run(self._load(force, wait))

    def might_contain(self, item: Arg) -> bool:
        """False only if the table certainly has no such row."""
        return _run(self._check([item]))[0]

    def add(self, item: Arg, commit: Callable[[], object]) -> None:
        """Adds the id of a new row, around the call that commits the row."""
        _run(self._add(item, commit))

    def remove(self, item: Arg, delete: Callable[[], object]) -> bool:
        """Removes the id if `delete`, which deletes the row and commits, returns true."""
        return _run(self._remove(item, delete))

    def close(self) -> None:
        """Waits for a rebuild that is running in the background."""
        _run(self._link.join())

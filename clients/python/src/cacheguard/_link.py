"""The way to Redis that the protocol code uses.

The protocol is written once, as coroutines over a `Link`. The asyncio link awaits for real. The
blocking link's coroutines block instead and never suspend, so they need no event loop.
"""

import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Sequence
from threading import Semaphore
from time import monotonic
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from redis import exceptions
from redis.backoff import NoBackoff
from redis.client import NEVER_DECODE

from ._errors import RedisDown, log
from ._options import Arg, millis

Command = Sequence[Arg]
Job = Coroutine[Any, Any, object]
T = TypeVar("T")

POLL = 0.05
POOL_PATIENCE = 5.0
FAILOVER_PATIENCE = 3.0

_OUTAGES = (
    exceptions.ConnectionError,
    exceptions.TimeoutError,
    exceptions.ReadOnlyError,
    exceptions.TryAgainError,
    exceptions.ClusterError,
    exceptions.SlotNotCoveredError,
    exceptions.RedisClusterUnreachableError,
)
_REFUSALS = (exceptions.AuthenticationError, exceptions.AuthorizationError)

_wait_slots: WeakKeyDictionary[object, Semaphore] = WeakKeyDictionary()


def _is_outage(error: Exception) -> bool:
    if isinstance(error, _REFUSALS) or isinstance(error.__cause__, _REFUSALS):
        return False
    return isinstance(error, _OUTAGES) or getattr(error, "status_code", None) == "UNBLOCKED"


class Link(ABC):
    """One redis-py client. Replies are bytes, whatever its `decode_responses` says."""

    def __init__(self, client: Any, *, clustered: bool) -> None:
        self.client = client
        self.clustered = clustered
        self.encode: Callable[[Arg], bytes] = client.get_encoder().encode

        settings = client.get_connection_kwargs()
        timeout = settings.get("socket_timeout", 5) or 60
        self._longest_wait: float = max(timeout / 2, timeout - 1)

        # Waiters get half of the pool at most, or they would keep out the FILL they wait for.
        pool = client if clustered else client.connection_pool
        size = settings.get("max_connections", 100) if clustered else pool.max_connections
        if getattr(client, "connection", None) or getattr(client, "single_connection_client", 0):
            size = 1
        self._wait_slots = _wait_slots.setdefault(pool, Semaphore(size // 2))

    @abstractmethod
    async def result(self, returned: Any) -> Any:
        """The outcome of a call into redis-py or into the application."""

    @abstractmethod
    async def sleep(self, duration: float) -> None: ...

    @abstractmethod
    def event(self) -> Any:
        """A new event, for `until`."""

    @abstractmethod
    async def until(self, event: Any, timeout: float) -> bool:
        """Waits for the event, and says whether it is set."""

    @abstractmethod
    def start(self, job: Job) -> None:
        """Runs the job in the background."""

    @abstractmethod
    async def join(self) -> None:
        """Waits for the background jobs."""

    @abstractmethod
    def connection(self, node: Any) -> Any:
        """A new connection to the node, outside the pool, made by `raw_connection`."""

    @abstractmethod
    async def receive(self, connection: Any, timeout: float) -> Any:
        """The next message on such a connection, or None."""

    async def shielded(
        self, job: Coroutine[Any, Any, T], undo: Callable[[T], Job] | None = None
    ) -> T:
        """The job's result. It outlives a cancelled caller for a moment, and `undo` gets that."""
        return await job

    def spawn(self, what: str, job: Job) -> None:
        async def logged() -> None:
            try:
                await job
            except Exception:
                log.warning("%s failed", what, exc_info=True)

        self.start(logged())

    def node_of(self, key: Arg) -> Any:
        """The key's primary in a cluster. Otherwise, and until the slots are known, None."""
        if self.clustered and self.client.get_primaries():
            try:
                return self.client.get_node_from_key(key)
            except exceptions.SlotNotCoveredError:
                pass
        return None

    def primaries(self) -> list[Any]:
        return self.client.get_primaries() if self.clustered else [None]

    async def call(self, *command: Arg, node: Any = None) -> Any:
        return await self._send(lambda: self.client.execute_command(*command, **_options(node)))

    async def batch(self, commands: Sequence[Command], *, leasing: bool = False) -> list[Any]:
        """Pipelines the commands.

        `leasing` routes each by its first argument, as in `wait`, and returns a command's error as
        its reply: to raise it would lose the other replies, and the tokens in them.
        """

        def pipelined() -> Any:
            pipeline = self.client.pipeline(transaction=False)
            for command in commands:
                node = self.node_of(command[1]) if leasing else None
                pipeline.execute_command(*command, **_options(node))
            return pipeline.execute(raise_on_error=not leasing)

        if len(commands) == 1 and not leasing:
            return [await self.call(*commands[0])]
        return list(await self._send(pipelined)) if commands else []

    async def wait(self, command: Command, deadline: float, done: Callable[[Any], object]) -> Any:
        """Repeats the command, in WAITs under the socket timeout, until `done` or the deadline."""
        # Left to route GETORLOAD itself, redis-py asks a server for the keys of every call.
        node = self.node_of(command[1])
        give_up: float | None = None
        while True:
            left = max(0.0, deadline - monotonic())
            may_block = self._wait_slots.acquire(blocking=False)
            try:
                wait = millis("wait", min(left, self._longest_wait)) if may_block else 0
                reply = await self.call(*command, "WAIT", wait, node=node)
            except RedisDown:
                if give_up is None:
                    give_up = min(deadline, monotonic() + FAILOVER_PATIENCE)
                elif monotonic() >= give_up:
                    raise
                # A failover ends every wait. Let the client find the new primary.
                node = None
                await self.sleep(POLL)
                continue
            finally:
                if may_block:
                    self._wait_slots.release()
            if done(reply) or monotonic() >= deadline:
                return reply
            give_up = None
            if not may_block:
                await self.sleep(min(left, random.uniform(POLL / 2, POLL)))

    async def _send(self, request: Callable[[], Any]) -> Any:
        give_up = monotonic() + POOL_PATIENCE
        while True:
            try:
                return await self.result(request())
            except exceptions.MaxConnectionsError:
                # A crowd is no outage: a connection will be free in a moment.
                if monotonic() > give_up:
                    raise
                await self.sleep(random.uniform(0, POLL))
            except (exceptions.RedisError, exceptions.RedisClusterException) as error:
                if _is_outage(error):
                    raise RedisDown(str(error)) from error
                raise


def _options(node: Any) -> dict[str, Any]:
    return {NEVER_DECODE: True} if node is None else {NEVER_DECODE: True, "target_nodes": node}


def raw_connection(pool: Any, retry: Callable[[NoBackoff, int], object]) -> Any:
    """A connection like the pool's that speaks RESP2 and bytes, and never reconnects unseen."""
    settings = {name: v for name, v in pool.connection_kwargs.items() if "maint" not in name}
    settings.update(
        protocol=2, decode_responses=False, health_check_interval=0, retry=retry(NoBackoff(), 0)
    )
    return pool.connection_class(**settings)


def as_map(reply: Any) -> dict[bytes, Any]:
    """A map reply, which RESP2 sends as a flat array."""
    return reply if isinstance(reply, dict) else dict(zip(reply[::2], reply[1::2], strict=True))

"""A lock that renews itself, and knows when it can no longer be sure that it is held."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from time import monotonic
from typing import TypedDict
from uuid import uuid4

from ._errors import Busy, LockLost, RedisDown, log
from ._link import Link
from ._options import Arg, Duration, Key, lifetime, option, seconds


class LockOptions(TypedDict, total=False):
    wait: Duration
    shared: bool
    permits: int
    renew: bool
    on_lost: Callable[[], object]


class Held:
    """A granted lock. Its `fence` is larger than that of every grant before it."""

    def __init__(self, key: Key, owner: str, fence: int, sure_until: float) -> None:
        self.key = key
        self.owner = owner
        self.fence = fence
        self._sure_until = sure_until

    @property
    def lost(self) -> bool:
        """Whether a renewal was refused, or a whole ttl has passed without one."""
        return monotonic() >= self._sure_until

    def check(self) -> None:
        """Raises `LockLost` if the lock is lost."""
        if self.lost:
            raise LockLost(f"the lock {self.key!r} is no longer held")


@asynccontextmanager
async def hold(
    link: Link,
    key: Key,
    ttl: Duration,
    *,
    wait: Duration = 10,
    shared: bool = False,
    permits: int | None = None,
    renew: bool = True,
    on_lost: Callable[[], object] | None = None,
) -> AsyncIterator[Held]:
    mode = (*(["SHARED"] if shared else []), *option("PERMITS", permits))
    grant = _Grant(link, key, ttl)
    try:
        await grant.acquire(mode, seconds("wait", wait))
        if renew:
            link.spawn("a lock's renewal", grant.renew())
        if on_lost:
            link.spawn("on_lost", grant.watch(on_lost))
        yield grant.held
        # RELEASE cannot tell: it also says 0 when redis-py sends it again after a lost reply.
        with suppress(RedisDown):
            await grant.extend()
        grant.held.check()
    finally:
        await grant.release()


class _Grant:
    def __init__(self, link: Link, key: Key, ttl: Duration) -> None:
        self._link = link
        self._ttl_args = lifetime("ttl", ttl)
        self._ttl = seconds("ttl", ttl)
        self._over = link.event()
        self._to_release = True
        # An owner of our own makes it safe to send ACQUIRE again.
        self.held = Held(key, str(uuid4()), fence=0, sure_until=float("inf"))

    async def acquire(self, mode: tuple[Arg, ...], wait: float) -> None:
        held, asked = self.held, monotonic()
        command = ("LOCK.ACQUIRE", held.key, *self._ttl_args, "OWNER", held.owner, *mode)
        try:
            reply = await self._link.wait(command, asked + wait, bool)
            if not reply:
                raise Busy(f"the lock {held.key!r} was not free within {wait} s")
        except Exception:
            # Only a cancelled caller can have a grant on its way and a server to give it back to.
            self._to_release = False
            raise
        held.fence = int(reply[1])
        # The ttl began at some time since we asked. After a long wait, that says too little.
        if monotonic() - asked < self._ttl / 3:
            held._sure_until = asked + self._ttl
        else:
            await self.extend()
            held.check()

    async def extend(self) -> None:
        held, asked = self.held, monotonic()
        kept = await self._link.call("LOCK.EXTEND", held.key, held.owner, *self._ttl_args)
        held._sure_until = asked + self._ttl if kept and not held.lost else 0.0

    async def renew(self) -> None:
        pause = self._ttl / 3
        while not self.held.lost and not await self._link.until(self._over, pause):
            try:
                await self.extend()
                pause = self._ttl / 3
            except RedisDown:
                pause = self._ttl / 10
        self._over.set()

    async def watch(self, on_lost: Callable[[], object]) -> None:
        """Apart from `renew`, which can be stuck on a silent server when the time runs out."""
        while not self.held.lost and not self._over.is_set():
            await self._link.until(self._over, self.held._sure_until - monotonic())
        if self._to_release:
            on_lost()

    async def release(self) -> None:
        to_release, self._to_release = self._to_release, False
        self._over.set()
        if to_release:
            command = ("LOCK.RELEASE", self.held.key, self.held.owner)
            try:
                await self._link.shielded(self._link.call(*command))
            except RedisDown as error:
                log.warning("leaving the lock %r to run out: %s", self.held.key, error)

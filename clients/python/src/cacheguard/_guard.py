"""A counting Bloom filter of a table's ids, which never says no to a row that exists.

A rebuild races with writers: it can wipe an id whose row is not yet committed, and skip a row whose
id is not yet removed. So a key beside the filter names the current build, and a writer compares
that name before and after its commit.

A writer that dies makes no second comparison, so a rebuild also waits out the commits under way
before it reads the table. It waits by the clock: a list of them in Redis would be lost in the very
restart, failover or eviction that calls for the rebuild.
"""

import re
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable
from contextlib import suppress
from time import monotonic
from typing import Any
from uuid import uuid4

from redis import ResponseError

from ._errors import Busy, RedisDown, log
from ._link import Link, as_map
from ._lock import hold
from ._options import Arg, Duration, Key, seconds

Items = Iterable[Arg] | AsyncIterable[Arg]

BATCH = 1000
CHECK_EVERY = 1.0
LOCK_TTL = 10
LONGEST_COMMIT = 10

# KEYS are the filter and the build's name. While it loads, the name includes the replication id,
# because a failover or a restart changes that and may have lost adds.
_LOADING = """
local loading = ARGV[1] .. string.match(redis.call('INFO', 'replication'), 'master_replid:(%x+)')
"""
_BEGIN = f"""{_LOADING}
if redis.call('EXISTS', KEYS[1]) == 1 then redis.call('CBF.INFO', KEYS[1]) end -- or WRONGTYPE
redis.call('SET', KEYS[2], loading)
redis.call('UNLINK', KEYS[1])
redis.call('CBF.RESERVE', KEYS[1], ARGV[2], ARGV[3], 'GUARD')
"""
_FINISH = f"""{_LOADING}
if redis.call('GET', KEYS[2]) ~= loading then return 0 end
redis.call('SET', KEYS[2], ARGV[1])
redis.call('CBF.READY', KEYS[1])
return 1
"""
_ADD_UNLESS_IN_BUILD = """
local build = redis.call('GET', KEYS[2])
if build ~= ARGV[2] and redis.call('EXISTS', KEYS[1]) == 1 then
  redis.call('CBF.ADD', KEYS[1], ARGV[1])
end
return build
"""
# KEYS[3] marks this removal as done, because redis-py sends a command again after a lost reply.
_REMOVE_IF_IN_BUILD = """
if redis.call('GET', KEYS[2]) == ARGV[2] and redis.call('EXISTS', KEYS[1]) == 1
    and redis.call('SET', KEYS[3], '', 'NX', 'EX', 120) then
  redis.call('CBF.DEL', KEYS[1], ARGV[1])
end
"""


class GuardCore:
    def __init__(
        self,
        link: Link,
        key: Key,
        items: Callable[[], Items],
        capacity: int,
        error_rate: float,
        longest_commit: Duration,
    ) -> None:
        if not callable(items):
            raise TypeError("items must be a function that returns the ids: a rebuild calls it")
        if capacity < 1 or not 0 < error_rate < 1:
            raise ValueError("capacity must be 1 or more, and error_rate between 0 and 1")
        self._link = link
        self._key = link.encode(key)
        self._items = items
        self._size = (error_rate, capacity)
        self._longest_commit = seconds("longest_commit", longest_commit)
        tagged = re.match(rb"[^{]*\{[^}]+\}", self._key)
        self._same_slot = self._key if tagged else b"{%b}" % self._key
        self._build = self._same_slot + b":build"
        self._next_check = 0.0

    async def _check(self, items: list[Arg]) -> list[bool]:
        if monotonic() >= self._next_check:
            self._next_check = monotonic() + 60  # or until this check has ended
            self._link.spawn("a guard's rebuild", self._repair())
        answers = await self._ask("CBF.MEXISTS", *items)
        return [True] * len(items) if answers is None else [bool(answer) for answer in answers]

    async def _add(self, item: Arg, commit: Callable[[], Any]) -> None:
        covered_until = monotonic() + self._longest_commit
        build = await self._eval(_ADD_UNLESS_IN_BUILD, item, "")
        in_doubt = False
        try:
            await self._link.result(commit())
            in_doubt = monotonic() >= covered_until
        finally:
            # A commit that raised may have taken effect all the same.
            try:
                await self._link.shielded(self._eval(_ADD_UNLESS_IN_BUILD, item, build or ""))
            except RedisDown:
                if in_doubt:
                    raise

    async def _remove(self, item: Arg, delete: Callable[[], Any]) -> bool:
        build = await self._link.call("GET", self._build)
        deleted = bool(await self._link.result(delete()))
        if deleted and build:
            keys = (self._key, self._build, b"%b:%b" % (self._same_slot, uuid4().hex.encode()))
            try:
                await self._link.call("EVAL", _REMOVE_IF_IN_BUILD, 3, *keys, item, build)
            except RedisDown as error:
                log.warning("%r stays in the guard until its next rebuild: %s", item, error)
        return deleted

    async def _load(self, force: bool, wait: Duration) -> None:
        if not force and await self._ready():
            return
        async with hold(self._link, self._same_slot + b":lock", LOCK_TTL, wait=wait) as held:
            if not force and await self._ready():
                return
            await self._eval(_BEGIN, held.owner, *self._size)
            await self._link.sleep(self._longest_commit)
            async for batch in _batches(self._items()):
                held.check()
                await self._link.call("CBF.MADD", self._key, *batch)
            if not await self._eval(_FINISH, held.owner):
                raise RedisDown(f"the guard {self._key!r} may have lost ids while it was loading")

    async def _repair(self) -> None:
        started = monotonic()
        try:
            with suppress(Busy):
                await self._load(force=False, wait=0)
        finally:
            # Scans that keep failing leave the database alone for half of the time.
            self._next_check = monotonic() + max(CHECK_EVERY, monotonic() - started)

    async def _ready(self) -> bool:
        info = await self._ask("CBF.INFO")
        if info is None or as_map(info)[b"state"] != b"ready":
            return False
        return bool(await self._link.call("EXISTS", self._build))

    async def _ask(self, command: str, *args: Arg) -> Any:
        """The filter's reply, or None if it is missing."""
        try:
            return await self._link.call(command, self._key, *args)
        except ResponseError as error:
            if "no such filter" in str(error):
                return None
            raise

    async def _eval(self, script: str, *args: Arg) -> Any:
        return await self._link.call("EVAL", script, 2, self._key, self._build, *args)


async def _batches(items: Items) -> AsyncIterator[list[Arg]]:
    batch = []
    async for item in items if isinstance(items, AsyncIterable) else _each(items):
        batch.append(item)
        if len(batch) == BATCH:
            yield batch
            batch = []
    if batch:
        yield batch


async def _each(items: Iterable[Arg]) -> AsyncIterator[Arg]:
    for item in items:
        yield item

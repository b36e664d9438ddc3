"""The miss path: take leases, run the loader, and end each lease."""

from collections.abc import Awaitable, Callable, Mapping
from threading import Semaphore
from time import monotonic
from typing import Any

from ._errors import Busy, RedisDown, Unavailable, log
from ._link import Command, Link
from ._options import Codec, Policy, option

Loader = Callable[[list[bytes]], Awaitable[Mapping[bytes, Any]]]
# Encoded values, with None for a row that does not exist.
Found = dict[bytes, bytes | None]
Tokens = dict[bytes, bytes]
# What GETORLOAD said of each key: status, value and token.
Replies = dict[bytes, Any]


class Loading:
    def __init__(self, link: Link, codec: Codec, max_refreshes: int, direct_loads: int) -> None:
        self._link = link
        self._codec = codec
        self._refreshes = Semaphore(max_refreshes)
        self._direct_loads = Semaphore(direct_loads)

    async def fetch(self, keys: list[bytes], loader: Loader, policy: Policy, found: Found) -> None:
        """Puts every key into `found`.

        It never waits while it holds a lease, or two overlapping pages would wait for each other.
        """
        deadline = monotonic() + policy.wait
        replies = await self._ask(keys, policy) if len(keys) > 1 else {}
        while True:
            await self._settle(replies, loader, policy, found)
            keys = [key for key in keys if key not in found]
            if not keys:
                return
            first, *rest = keys
            replies = await self._link.shielded(self._wait(first, policy, deadline), self._cancel)
            if replies[first][0] == b"busy":
                raise Busy(f"{first!r} was not loaded within {policy.wait} s")
            try:
                replies |= await self._ask(rest, policy) if rest else {}
            except BaseException:
                await self._cancel(replies)
                raise

    async def directly(
        self, keys: list[bytes], loader: Loader, outage: RedisDown, found: Found
    ) -> None:
        """Loads the rest without Redis, if the limit allows."""
        keys = [key for key in keys if key not in found]
        if outage._from_loader or not self._direct_loads.acquire(blocking=False):
            raise outage
        try:
            rows = await loader(keys)
        finally:
            self._direct_loads.release()
        found |= {key: self._encode(rows.get(key)) for key in keys}

    async def _wait(self, key: bytes, policy: Policy, deadline: float) -> Replies:
        command = ("CACHE.GETORLOAD", key, *policy.read_args)
        return {key: await self._link.wait(command, deadline, lambda reply: reply[0] != b"busy")}

    async def _ask(self, keys: list[bytes], policy: Policy) -> Replies:
        """Leaves out a key whose command failed, for `_wait` to try again or to raise."""

        async def ask() -> Replies:
            commands = [("CACHE.GETORLOAD", key, *policy.read_args) for key in keys]
            replies = zip(keys, await self._link.batch(commands, leasing=True), strict=True)
            return {key: reply for key, reply in replies if not isinstance(reply, Exception)}

        return await self._link.shielded(ask(), self._cancel)

    async def _settle(self, replies: Replies, loader: Loader, policy: Policy, found: Found) -> None:
        tokens = _tokens(replies)
        statuses = {status: key for key, (status, _, _) in replies.items()}
        for key, (status, value, _) in replies.items():
            if status in (b"hit", b"stale", b"refresh", b"absent"):
                found[key] = value

        if b"load" in statuses:
            # The caller has to wait for a query anyway, so refreshes go along with it.
            found |= await self._load(tokens, loader, policy)
        elif tokens and self._refreshes.acquire(blocking=False):
            self._link.spawn("a refresh", self._refresh(tokens, loader, policy))
        elif tokens:
            await self._cancel(replies)

        if b"unavailable" in statuses:
            raise Unavailable(f"the origin of {statuses[b'unavailable']!r} is failing")

    async def _refresh(self, tokens: Tokens, loader: Loader, policy: Policy) -> None:
        try:
            await self._load(tokens, loader, policy)
        finally:
            self._refreshes.release()

    async def _load(self, tokens: Tokens, loader: Loader, policy: Policy) -> Found:
        found: Found = {}
        endings: list[Command] = []
        try:
            rows = await loader(list(tokens))
            for key, token in tokens.items():
                row = rows.get(key)
                data = found[key] = self._encode(row)
                if data is None:
                    endings.append(("CACHE.ABSENT", key, token, *policy.absent_args))
                else:
                    version = option("VERSION", policy.version(row) if policy.version else None)
                    endings.append(("CACHE.FILL", key, token, data, *version))
        except Exception as error:
            if isinstance(error, RedisDown):
                error._from_loader = True
            await self._end([("CACHE.FAIL", *lease, *policy.fail_args) for lease in tokens.items()])
            raise
        except BaseException:
            # A cancelled task or a signal says nothing about the origin.
            await self._end([("CACHE.CANCEL", *lease) for lease in tokens.items()])
            raise
        await self._end(endings)
        return found

    async def _cancel(self, replies: Replies) -> None:
        await self._end([("CACHE.CANCEL", *lease) for lease in _tokens(replies).items()])

    async def _end(self, endings: list[Command]) -> None:
        try:
            await self._link.shielded(self._link.batch(endings))
        except RedisDown as error:
            log.warning("leaving %d leases to run out: %s", len(endings), error)

    def _encode(self, row: Any) -> bytes | None:
        return None if row is None else self._link.encode(self._codec.dumps(row))


def _tokens(replies: Replies) -> Tokens:
    return {key: token for key, (_, _, token) in replies.items() if token is not None}

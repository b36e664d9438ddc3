"""The in-process first level, kept current by client tracking.

One connection to each primary hears of every write under the prefix. A value is kept only if that
connection was listening from before the value was read, and heard of no write meanwhile.
"""

import os
from collections import OrderedDict
from collections.abc import Iterable, Mapping
from threading import Lock
from time import monotonic
from typing import Any

from ._link import Link
from ._options import Local, seconds

HEARTBEAT = 0.5
RECONNECT_PAUSE = 1.0


class FirstLevel:
    def __init__(self, link: Link, limits: Local) -> None:
        self._link = link
        self._limits = limits
        self._prefix = link.encode(limits.prefix)
        self._max_age = seconds("max_age", limits.max_age)
        self._stopped = link.event()
        self._reset()

    def _reset(self) -> None:
        self._pid = os.getpid()
        self._mutex = Lock()
        self._values: OrderedDict[bytes, tuple[bytes, float]] = OrderedDict()
        self._bytes = 0
        self._tickets: dict[bytes, object] = {}
        self._listening: dict[str, bool] = {}

    def values(self, keys: list[bytes]) -> dict[bytes, bytes]:
        if self._pid != os.getpid():
            self._reset()  # The listeners did not come along through the fork.
        found, now = {}, monotonic()
        with self._mutex:
            for key in keys:
                if (entry := self._values.get(key)) and now < entry[1]:
                    self._values.move_to_end(key)
                    found[key] = entry[0]
        return found

    def begin(self, keys: list[bytes]) -> dict[bytes, object]:
        """A ticket for each key whose value may be kept. A write to the key voids it."""
        with self._mutex:
            return {
                key: self._tickets.setdefault(key, object()) for key in keys if self._hears(key)
            }

    def finish(
        self, tickets: dict[bytes, object], found: Mapping[bytes, bytes | None], ttl: float
    ) -> None:
        expiry = monotonic() + min(self._max_age, ttl)
        with self._mutex:
            for key, ticket in tickets.items():
                if self._tickets.get(key) is ticket:
                    self._forget(key)
                    # A redirect may have taken the read to a node that nobody listens to yet.
                    if (value := found.get(key)) is not None and self._hears(key):
                        self._keep(key, value, expiry)

    def drop(self, keys: Iterable[bytes] | None) -> None:
        """Forgets these keys, or all for None."""
        with self._mutex:
            for key in [*self._values, *self._tickets] if keys is None else keys:
                self._forget(key)

    def stop(self) -> None:
        self._stopped.set()

    def _keep(self, key: bytes, value: bytes, expiry: float) -> None:
        if len(key) + len(value) > self._limits.max_bytes:
            return
        self._values[key] = (value, expiry)
        self._bytes += len(key) + len(value)
        while len(self._values) > self._limits.max_items or self._bytes > self._limits.max_bytes:
            self._forget(next(iter(self._values)))

    def _forget(self, key: bytes) -> None:
        self._tickets.pop(key, None)
        if entry := self._values.pop(key, None):
            self._bytes -= len(key) + len(entry[0])

    def _hears(self, key: bytes) -> bool:
        """Whether a write to the key would be heard. Starts its node's listener if need be."""
        if not key.startswith(self._prefix) or self._stopped.is_set():
            return False
        node = self._link.node_of(key)
        if self._link.clustered and node is None:
            return False
        name = node.name if node else ""
        if name not in self._listening:
            self._listening[name] = False
            self._link.spawn("client tracking", self._listen(name, node))
        return self._listening[name]

    async def _listen(self, name: str, node: Any) -> None:
        connection = self._link.connection(node)
        try:
            # Only an explicit connect asks Sentinel for the address.
            await self._link.result(connection.connect())
            me = await self._ask(connection, "CLIENT", "ID")
            tracking = ("ON", "REDIRECT", me, "BCAST", "PREFIX", self._prefix)
            await self._ask(connection, "CLIENT", "TRACKING", *tracking)
            await self._ask(connection, "SUBSCRIBE", "__redis__:invalidate")
            self.drop(None)
            self._listening[name] = True
            await self._follow(connection)
        finally:
            self._listening[name] = False
            self.drop(None)
            await self._link.result(connection.disconnect())
            await self._link.until(self._stopped, RECONNECT_PAUSE)
            del self._listening[name]

    async def _ask(self, connection: Any, *command: object) -> Any:
        await self._link.result(connection.send_command(*command))
        return await self._link.result(connection.read_response())

    async def _follow(self, connection: Any) -> None:
        pinged = False
        while not self._stopped.is_set():
            message = await self._link.receive(connection, HEARTBEAT)
            if message is None:
                if pinged:
                    raise TimeoutError("the server has gone silent")
                await self._link.result(connection.send_command("PING"))
            elif message[0] == b"message":
                self.drop(message[2])
            pinged = message is None

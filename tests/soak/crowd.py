"""Connections that use every family, on names that are never used again, and leave at any point."""

import random
import time
from collections import Counter
from collections.abc import Generator
from typing import Any

from redis import ResponseError

from tests.support import Connection, Server

# A visit yields each command and is sent its reply.
Visit = Generator[list[Any], Any, None]


class Crowd:
    """`size` connections that together take `pace` steps a second."""

    def __init__(self, server: Server, size: int, pace: int) -> None:
        self.server, self.size, self.pace = server, size, pace
        self.draw = random.Random(1)
        self.counts: Counter[str] = Counter()
        self.present: list[tuple[Connection, Visit]] = []
        # Each connection has its turn once in this many milliseconds, on average.
        self.turn = 1000 * size // pace

    def run(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while (start := time.monotonic()) < end:
            for _ in range(self.pace // 20):
                if len(self.present) < self.size:
                    self.present.append(self._arrive())
                else:
                    self._step(self.draw.randrange(self.size))
            time.sleep(max(0, start + 0.05 - time.monotonic()))

    def leave(self) -> None:
        while self.present:
            self.present.pop()[0].close()

    def _arrive(self) -> tuple[Connection, Visit]:
        self.counts["connections"] += 1
        visit = self.draw.choice([self._read] * 3 + [self._lock] * 2 + [self._write, self._other])()
        return Connection(self.server.host, self.server.port).send(*next(visit)), visit

    def _step(self, index: int) -> None:
        connection, visit = self.present[index]
        if connection.has_reply():
            self.counts["replies"] += 1
            reply = connection.reply()
            if isinstance(reply, ResponseError):
                raise reply
            try:
                connection.send(*visit.send(reply))
                return
            except StopIteration:
                pass
        elif self.draw.random() < 0.7:
            return
        else:
            self.counts["left while waiting"] += 1
        connection.close()
        self.present[index] = self._arrive()

    def _name(self, kind: str, at_once: int) -> str:
        """One of a few names that are in use now, and give way to others every few turns."""
        era = int(time.monotonic() * 1000) // (3 * self.turn)
        return f"{kind}:{era}:{self.draw.randrange(at_once)}"

    def _span(self) -> int:
        return self.draw.randint(1, 3 * self.turn)

    def _read(self) -> Visit:
        for _ in range(self.draw.randint(1, 4)):
            key = self._name("row", self.size // 10)
            options: list[Any] = ["PX", self._span(), "LEASE", self._span(), "WAIT", self._span()]
            options += self.draw.choice([[], ["STALE", self._span()]])
            origin = ["ORIGIN", self._name("db", 4), "MAXLOADS", self.size // 100, "TRIP", 8]
            options += self.draw.choice([[], origin, ["ORIGIN", "slow", "MAXRATE", 20]])
            status, _, token = yield ["CACHE.GETORLOAD", key, *options]
            self.counts[status.decode()] += 1
            if token and self.draw.random() < 0.9:
                value = self.draw.randbytes(self.draw.randrange(500))
                others: list[list[Any]] = [["ABSENT", "PX", self._span()], ["FAIL"], ["CANCEL"]]
                name, *rest = self.draw.choice(others + [["FILL", value]] * 4)
                yield [f"CACHE.{name}", key, token, *rest]

    def _write(self) -> Visit:
        key, version = self._name("row", self.size // 10), self.draw.randrange(100)
        yield ["GET", key]
        yield self.draw.choice(
            [
                ["UNLINK", key],
                ["CACHE.SET", key, "v", "PX", self._span(), "VERSION", version],
                ["CACHE.INVALIDATE", key, "GRACE", self._span(), "AGAIN", self._span()],
            ]
        )

    def _lock(self) -> Visit:
        key = self._name("lock", self.size // 20)
        modes: list[list[Any]] = [[], ["SHARED"], ["PERMITS", 3], ["EPHEMERAL"], ["REENTRANT"]]
        options = ["PX", self._span(), "WAIT", self._span(), *self.draw.choice(modes)]
        grant = yield ["LOCK.ACQUIRE", key, "OWNER", self.draw.randbytes(16), *options]
        self.counts["lock granted" if grant else "lock refused"] += 1
        if grant and self.draw.random() < 0.7:
            yield ["LOCK.EXTEND", key, grant[0], "PX", self._span()]
            yield ["LOCK.RELEASE", key, grant[0]]

    def _other(self) -> Visit:
        """A filter that lives for one visit, and a hot key."""
        name, items = self.draw.randbytes(16), range(self.draw.randint(1, 100))
        script = """redis.call('CBF.RESERVE', KEYS[1], 0.01, 20)
            redis.call('CBF.MADD', KEYS[1], unpack(ARGV))
            redis.call('CBF.MDEL', KEYS[1], unpack(ARGV))
            redis.call('PEXPIRE', KEYS[1], 1000)"""
        yield ["EVAL", script, 1, name, *items]
        key = self._name("hot", 4)
        yield ["HOT.PROMOTE", key, "FOR", self._span()]
        yield ["SET", key, name, "PX", self._span()]
        yield ["HOT.SYNC", key, "WAIT", self._span()]

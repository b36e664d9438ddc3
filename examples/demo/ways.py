"""The ways to read a product through the cache."""

import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, TypeAlias

from .database import Database

TTL = 300
GUARD = "product-ids"
MAX_LOADS = 4
POLL_SECONDS = 0.01


@dataclass
class Reader:
    """One thread of an application."""

    redis: Any
    database: Database
    commands: int = 0

    def call(self, *command: str | bytes | int) -> Any:
        self.commands += 1
        return self.redis.execute_command(*command)


Way: TypeAlias = Callable[[Reader, int], bytes | None]


def key(product_id: int) -> str:
    return f"product:{product_id}"


def cache_aside(reader: Reader, product_id: int) -> bytes | None:
    """Whoever misses asks the database. An empty string stands for a missing row."""
    value: bytes | None = reader.call("GET", key(product_id))
    if value is None:
        value = reader.database.product(product_id)
        reader.call("SET", key(product_id), value or b"", "EX", TTL)
    return value or None


_in_flight: dict[int, Future[bytes | None]] = {}


def merged(reader: Reader, product_id: int) -> bytes | None:
    """Threads of one process share a read, as with Go's singleflight."""
    mine: Future[bytes | None] = Future()
    flight = _in_flight.setdefault(product_id, mine)
    if flight is mine:
        try:
            mine.set_result(cache_aside(reader, product_id))
        except Exception as error:
            mine.set_exception(error)
        del _in_flight[product_id]
    return flight.result()


def mutex(reader: Reader, product_id: int) -> bytes | None:
    """One reader takes a lock and loads. The others sleep and look again."""
    lock = f"lock:{key(product_id)}"
    value: bytes | None
    while (value := reader.call("GET", key(product_id))) is None:
        if reader.call("SET", lock, 1, "NX", "PX", 10_000):
            try:
                return cache_aside(reader, product_id)
            finally:
                reader.call("DEL", lock)
        time.sleep(POLL_SECONDS)
    return value or None


def single_flight(reader: Reader, product_id: int, *options: str | int) -> bytes | None:
    """One reader gets a lease and loads. The others wait in the server for its value."""
    reply: tuple[bytes, bytes | None, bytes | None] = reader.call(
        "CACHE.GETORLOAD", key(product_id), "EX", TTL, "WAIT", 30_000, *options
    )
    status, value, token = reply
    if status in (b"busy", b"unavailable"):
        raise RuntimeError(f"product {product_id} is {status.decode()}")
    if token is None:
        return value
    try:
        value = reader.database.product(product_id)
    except Exception:
        reader.call("CACHE.FAIL", key(product_id), token)
        raise
    if value is None:
        reader.call("CACHE.ABSENT", key(product_id), token)
    else:
        reader.call("CACHE.FILL", key(product_id), token, value)
    return value


def capped(reader: Reader, product_id: int) -> bytes | None:
    """Loads of all keys together take turns at the database."""
    return single_flight(reader, product_id, "ORIGIN", "catalog", "MAXLOADS", MAX_LOADS)


def guarded(reader: Reader, product_id: int) -> bytes | None:
    """A filter of the real ids answers for the made-up ones."""
    return single_flight(reader, product_id, "FILTER", GUARD, product_id)

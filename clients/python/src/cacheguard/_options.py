"""The settings that callers pass, and their form on the wire."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Protocol, TypedDict

if TYPE_CHECKING:
    from ._guard import GuardCore

Duration = float | timedelta
Key = str | bytes
Arg = str | bytes | int | float


def seconds(name: str, duration: Duration) -> float:
    value = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if not isinstance(value, (int, float)) or not 0 <= value < math.inf:
        raise ValueError(f"{name} must be seconds or a timedelta, 0 or more, not {duration!r}")
    return value


def millis(name: str, duration: Duration) -> int:
    """Rounds up, so that a short duration does not become none."""
    return math.ceil(round(seconds(name, duration) * 1000, 6))


def option(keyword: str, value: Arg | None) -> tuple[Arg, ...]:
    return () if value is None else (keyword, value)


def timed(keyword: str, name: str, duration: Duration | None) -> tuple[Arg, ...]:
    return () if duration is None else (keyword, millis(name, duration))


def lifetime(name: str, duration: Duration | None) -> tuple[Arg, ...]:
    args = timed("PX", name, duration)
    if args == ("PX", 0):
        raise ValueError(f"{name} must be more than 0")
    return args


class Codec(Protocol):
    """Turns values into bytes and back. The `json` and `pickle` modules are codecs."""

    def dumps(self, value: Any, /) -> bytes | str: ...
    def loads(self, data: bytes, /) -> Any: ...


@dataclass(frozen=True)
class Origin:
    """The database behind many keys, and what each Redis primary lets through to it."""

    name: str
    max_loads: int | None = None
    max_rate: int | None = None
    trip: int | None = None

    def args(self) -> tuple[Arg, ...]:
        return (
            *("ORIGIN", self.name),
            *option("MAXLOADS", self.max_loads),
            *option("MAXRATE", self.max_rate),
            *option("TRIP", self.trip),
        )


@dataclass(frozen=True)
class Local:
    """Keep the values of keys that start with `prefix` in this process too."""

    prefix: Key
    max_items: int = 10_000
    max_bytes: int = 32 * 1024 * 1024
    max_age: Duration = 5


@dataclass(frozen=True)
class HotKeys:
    """Read a key from its copies once all clients together read it `min_rate` times a second."""

    min_rate: float = 5000
    copies: int | None = None


class Settings(TypedDict, total=False):
    """What a `Cache` does for all of its keys."""

    codec: Codec
    local: Local
    hot: HotKeys
    direct_loads: int
    max_refreshes: int


class Options(TypedDict, total=False):
    """How to load a key. What is left out has the server's default."""

    jitter: int
    stale: Duration
    null_ttl: Duration
    lease: Duration
    backoff: Duration
    wait: Duration
    origin: Origin
    guard: "GuardCore"
    version: Callable[[Any], int]


class Policy:
    """A ttl and `Options`, checked before any lease is taken."""

    def __init__(
        self,
        ttl: Duration,
        *,
        jitter: int | None = None,
        stale: Duration | None = None,
        null_ttl: Duration | None = None,
        lease: Duration | None = None,
        backoff: Duration | None = None,
        # Longer than the default lease, so that a waiter takes over from a loader that died.
        wait: Duration = 15,
        origin: Origin | None = None,
        guard: "GuardCore | None" = None,
        version: Callable[[Any], int] | None = None,
    ) -> None:
        self.ttl = seconds("ttl", ttl)
        self.wait = seconds("wait", wait)
        self.guard = guard
        self.version = version
        self.absent_args = lifetime("null_ttl", null_ttl)
        self.fail_args = timed("BACKOFF", "backoff", backoff)
        self.read_args = (
            *value_args(ttl, jitter, stale),
            *timed("LEASE", "lease", lease),
            *(origin.args() if origin else ()),
        )


# Checking the same options on every hit would add to its cost.
policy_of: Callable[..., Policy] = lru_cache(maxsize=256)(Policy)


def value_args(ttl: Duration, jitter: int | None, stale: Duration | None) -> tuple[Arg, ...]:
    return (*lifetime("ttl", ttl), *option("JITTER", jitter), *timed("STALE", "stale", stale))

"""A client for the cacheguard Redis module. `cacheguard.asyncio` has the same for asyncio."""

from ._blocking import Cache, Guard, lock
from ._errors import Busy, CacheGuardError, LockLost, RedisDown, Unavailable
from ._lock import Held
from ._options import Codec, HotKeys, Local, Options, Origin

__all__ = [
    "Busy",
    "Cache",
    "CacheGuardError",
    "Codec",
    "Guard",
    "Held",
    "HotKeys",
    "Local",
    "LockLost",
    "Options",
    "Origin",
    "RedisDown",
    "Unavailable",
    "lock",
]

"""What the package raises, and the log for what goes wrong in the background."""

import logging

log = logging.getLogger("cacheguard")


class CacheGuardError(Exception):
    """The base of the errors below."""


class Busy(CacheGuardError):
    """The wait ran out: someone else has the load or the lock, or the origin is at its cap."""


class Unavailable(CacheGuardError):
    """Another caller's load has just failed, or the origin's breaker is open."""


class LockLost(CacheGuardError):
    """The lock ran out or was broken, so someone else may hold it."""


class RedisDown(CacheGuardError):
    """Redis cannot be reached, or is failing over. redis-py's error is the `__cause__`."""

    # It came out of a loader, which has therefore had its turn.
    _from_loader = False

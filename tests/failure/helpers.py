"""What every kind of failure must leave behind, or not."""

from uuid import uuid4

from tests.cache.helpers import RETRYABLE, Cache
from tests.failure.load import ANCHOR, TAG
from tests.support import wait_until


def park_waiters(node):
    """Callers that would wait a minute: for a load, for an origin and for a lock."""
    cache, key = Cache(node), f"{TAG}parked:{uuid4()}"
    origin = f"ORIGIN {key} MAXLOADS 1"
    cache.lease(key, "LEASE 60000", origin)
    commands = [
        f"CACHE.GETORLOAD {key} EX 9 WAIT 60000",
        f"CACHE.GETORLOAD {key}:queued EX 9 WAIT 60000 {origin}",
        f"LOCK.ACQUIRE {ANCHOR} EX 9 WAIT 60000",
    ]
    waiters = [node.connect().send(*command.split()) for command in commands * 4]
    assert not cache.answered(waiters)
    return waiters


def assert_sent_on(waiters):
    for waiter in waiters:
        assert str(waiter.reply(1)).startswith(RETRYABLE)


def assert_at_rest(primary, *replicas):
    """Nobody is left waiting, and the replicas come to hold what the primary holds."""
    primary.wait_blocked(0)
    for replica in replicas:
        replica.catch_up(primary)
    links = [node.connect() for node in (primary, *replicas)]
    wait_until(lambda: len({link.call("DEBUG", "DIGEST") for link in links}) == 1, "one digest", 5)

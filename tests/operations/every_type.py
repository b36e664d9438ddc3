"""A data set with every type of the module in each of its states.

`python -m tests.operations.every_type` stores it as this version's fixtures. Run that once for
each release, on the oldest supported server, and never change the fixtures of an earlier one.
"""

import shutil
from pathlib import Path

from tests.support import Server, as_map, text

FIXTURES = Path(__file__).with_name("fixtures")
YEAR = 365 * 24 * 3600
SECONDS = 50 * YEAR
MILLIS = SECONDS * 1000
BINARY = b'key \x00\xff\r\n"\\&'
ITEMS = [f"item:{n}" for n in range(300)]


def store(call):
    """Write the data set through `call`, which sends one command."""

    def lease(key):
        return call("CACHE.GETORLOAD", key, "EX", SECONDS, "JITTER", 0, "LEASE", MILLIS)[2]

    def put(key, value, *options):
        call("CACHE.SET", key, value, "EX", SECONDS, "JITTER", 0, *options)

    def acquire(key, owner, *options):
        call("LOCK.ACQUIRE", key, "EX", SECONDS, "OWNER", owner, *options)

    put("plain", "value")
    put(BINARY, BINARY, "STALE", 1000)
    put("versioned", "value", "VERSION", 7)
    put("stale", "old")
    call("CACHE.INVALIDATE", "stale", "GRACE", MILLIS)
    call("CACHE.INVALIDATE", "again", "AGAIN", MILLIS)
    lease("loading")
    call("CACHE.ABSENT", "null", lease("null"), "EX", SECONDS)
    call("CACHE.FAIL", "failed", lease("failed"), "BACKOFF", MILLIS)

    for owner in "alice", "bob":
        acquire("reentrant", "alice", "REENTRANT")
        acquire("shared", owner, "SHARED")
        acquire("semaphore", owner, "PERMITS", 3)

    call("CBF.RESERVE", "grown", 0.001, 50)
    call("CBF.MADD", "grown", *ITEMS, *["often"] * 200)
    call("CBF.MDEL", "grown", "often")
    call("CBF.RESERVE", "guard", 0.01, 1000, "NONSCALING", "GUARD")
    call("CBF.MADD", "guard", *ITEMS)
    call("CBF.READY", "guard")


def check(call):
    """Assert that a server that has just loaded the data set behaves as it should."""

    def status(key):
        return call("CACHE.GETORLOAD", key, "EX", 60)[0]

    def holders(key):
        found = map(as_map, as_map(text(call("LOCK.INFO", key)))["holders"])
        return {holder["owner"]: holder["count"] for holder in found}

    assert call("GET", "plain") == call("GET", "versioned") == b"value"
    assert call("GET", BINARY) == BINARY
    assert call("CACHE.SET", "versioned", "older", "EX", 60, "VERSION", 6) is None
    assert call("CACHE.GETORLOAD", "stale", "EX", 60)[:2] == [b"refresh", b"old"]
    assert call("EXISTS", "again") == 1
    assert [status(key) for key in ("loading", "null", "failed")] == [
        b"busy",
        b"absent",
        b"unavailable",
    ]

    assert holders("reentrant") == {"alice": 2}
    assert holders("shared") == holders("semaphore") == {"alice": 1, "bob": 1}
    assert call("LOCK.ACQUIRE", "shared", "EX", 60) is None
    assert call("LOCK.ACQUIRE", "semaphore", "EX", 60, "PERMITS", 3)
    assert call("LOCK.ACQUIRE", "semaphore", "EX", 60, "PERMITS", 3) is None

    assert as_map(call("CBF.INFO", "grown"))["layers"] > 1
    assert call("CBF.COUNT", "grown", "often") >= 199
    assert as_map(call("CBF.INFO", "guard"))["state"] == b"loading"
    call("CBF.READY", "guard")
    for key in "grown", "guard":
        assert all(call("CBF.MEXISTS", key, *ITEMS))
        assert sum(call("CBF.MEXISTS", key, *(f"no {item}" for item in ITEMS))) < 15


def main():
    with Server(appendonly="yes") as server:
        connection = server.connect()
        store(connection.call)
        version = as_map(connection.call("MODULE", "LIST")[0])["ver"]
        home = FIXTURES / str(version)
        shutil.copytree(server.dir / "appendonlydir", home / "appended/appendonlydir")
        server.rewrite_aof(preamble=False)
        server.call("SAVE")
        server.stop()
        shutil.copytree(server.dir / "appendonlydir", home / "rewritten/appendonlydir")
        (home / "rdb").mkdir()
        shutil.copy(server.dir / "dump.rdb", home / "rdb")


if __name__ == "__main__":
    main()

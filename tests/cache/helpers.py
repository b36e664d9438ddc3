"""The CACHE commands as the tests speak them."""

import time
from typing import NamedTuple

import hiredis

from tests.support import as_map, readable, wait_until

ENTRY = b"cg-entry1"
RETRYABLE = ("MOVED", "ASK", "TRYAGAIN", "CLUSTERDOWN", "READONLY", "UNBLOCKED")
WITH_VALUE = {"hit", "stale", "refresh"}
WITH_TOKEN = {"refresh", "load"}


class Answer(NamedTuple):
    status: str
    value: bytes | None = None
    token: bytes | None = None


ABSENT, BUSY, UNAVAILABLE = Answer("absent"), Answer("busy"), Answer("unavailable")


def hit(value):
    return Answer("hit", value)


def stale(value):
    return Answer("stale", value)


def answer(reply):
    """A reply of GETORLOAD, checked to carry what its status promises and nothing else."""
    status, value, token = reply
    status = status.decode()
    assert (value is not None, token is not None) == (status in WITH_VALUE, status in WITH_TOKEN)
    return Answer(status, value, token)


def told(waiter):
    """The answer that a waiter gets, well before its WAIT would run out."""
    return answer(waiter.read(5))


def granted(waiter):
    """The token that a waiter gets."""
    status, _, token = told(waiter)
    assert status == "load"
    return token


def words(*parts):
    """Split each str at its spaces. Bytes and numbers stay whole."""
    return [word for part in parts for word in (part.split() if isinstance(part, str) else [part])]


def getorload(key, *options):
    """The command, with a long ttl unless the options have one."""
    options = words(*options)
    ttl = [] if {"EX", "PX"} & set(options) else ["EX", 600]
    return ["CACHE.GETORLOAD", key, *ttl, *options]


def appended(server):
    """The commands in a server's AOF."""
    # With I/O threads a reply can leave before the AOF is written, which this round trip awaits.
    server.call("PING")
    reader = hiredis.Reader()
    (file,) = server.dir.glob("appendonlydir/*.incr.aof")
    reader.feed(file.read_bytes())
    return list(iter(reader.gets, False))


class Cache:
    """One connection to a server, and more for callers that wait."""

    def __init__(self, server):
        self.server = server
        self.connection = server.connect()

    def __call__(self, *command):
        return self.connection.call(*words(*command))

    def pipeline(self, commands):
        """The replies to commands sent together, errors among them."""
        commands = [words(*c) if isinstance(c, list | tuple) else words(c) for c in commands]
        self.connection.send_all(commands)
        return [self.connection.reply() for _ in commands]

    def atomically(self, *commands):
        return self.pipeline(["MULTI", *commands, "EXEC"])[-1]

    def read(self, key, *options):
        return answer(self(*getorload(key, *options)))

    def lease(self, key, *options, status="load"):
        reply = self.read(key, *options)
        assert reply.status == status
        return reply.token

    def refresh(self, key, *options):
        return self.lease(key, *options, status="refresh")

    def load(self, key, value, *options):
        assert self("CACHE.FILL", key, self.lease(key, *options), value) == 1

    def store_stale(self, key, value):
        self("CACHE.SET", key, value, "PX 1 JITTER 0 STALE 600000")
        self.let_pass(1)

    def waiters(self, count, key, *options):
        """Callers that are all blocked by the time this returns."""
        wait = [] if "WAIT" in words(*options) else ["WAIT", 60_000]
        blocked = self.server.info("clients")["blocked_clients"]
        command = getorload(key, *options, *wait)
        waiters = [self.server.connect().send(*command) for _ in range(count)]
        self.server.wait_blocked(blocked + count)
        return waiters

    def waiter(self, key, *options):
        return self.waiters(1, key, *options)[0]

    def answered(self, waiters):
        """Those that have a reply once the server has done all that is due by now.

        Counting turns of its event loop keeps a deadline checkable on a loaded machine.
        """
        for _ in range(4):
            self("PING")
        time.sleep(0.01)
        return readable(waiters)

    def now(self):
        """The server's clock, in milliseconds."""
        seconds, microseconds = self("TIME")
        return int(seconds) * 1000 + int(microseconds) // 1000

    def let_pass(self, ms, since=None):
        """Return once more than `ms` have passed on the server's clock."""
        end = (since or self.now()) + ms
        while (left := end - self.now()) >= 0:
            time.sleep((left + 1) / 1000)

    def stat(self, name):
        return self.server.info("cacheguard")[f"cacheguard_{name}"]

    def wait_stat(self, name, value):
        wait_until(lambda: self.stat(name) == value, f"{name} to be {value}")

    def origins(self):
        return {origin["name"]: origin for origin in map(as_map, self("CACHE.ORIGINS"))}

    def origin(self, field, name=b"db"):
        return self.origins()[name][field]

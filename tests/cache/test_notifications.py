"""Writes reach keyspace events, WATCH and client tracking. Reads that change nothing do not."""

import pytest

from tests.cache.helpers import Cache, granted

STATES = {
    "missing": lambda cache: None,
    "string": lambda cache: cache("SET k v"),
    "list": lambda cache: cache("RPUSH k v"),
    "entry": lambda cache: cache("CACHE.SET k v EX 600 STALE 1000 VERSION 5"),
    "stale": lambda cache: cache.store_stale("k", "v"),
    "loading": lambda cache: cache.lease("k"),
    "refreshing": lambda cache: (cache.store_stale("k", "v"), cache.refresh("k"))[1],
    "cancelled": lambda cache: (cache.lease("k"), cache("SET k v"))[0],
    "null": lambda cache: cache("CACHE.ABSENT k", cache.lease("k")),
    "failed": lambda cache: cache("CACHE.FAIL k", cache.lease("k"), "BACKOFF 60000"),
}
ENDINGS = ["FILL k T v", "ABSENT k T", "FAIL k T", "CANCEL k T"]
WRITES = {
    "missing": ["GETORLOAD k EX 9", "SET k v EX 9", "INVALIDATE k VERSION 1"],
    "string": ["SET k w EX 9", "SET k w EX 9 STALE 9", "EXPIRE k EX 9", "INVALIDATE k GRACE 900"],
    "list": ["EXPIRE k EX 9", "INVALIDATE k"],
    "entry": ["SET k w EX 9 STALE 9 VERSION 6", "EXPIRE k EX 9", "INVALIDATE k AGAIN 900"],
    "loading": [*ENDINGS, "SET k v EX 9 XX"],
    "refreshing": ENDINGS[:2],
}
READS = {
    "missing": ["GET k", "EXPIRE k EX 9", "INVALIDATE k", "SET k v EX 9 XX"],
    "string": ["GETORLOAD k EX 9 ORIGIN db", "GET k", "SET k w EX 9 NX"],
    "entry": ["GETORLOAD k EX 9", "GET k", "SET k w EX 9 VERSION 4", "INVALIDATE k VERSION 4"],
    "stale": ["GET k STALE"],
    "loading": ["GETORLOAD k EX 9", "GETORLOAD k EX 9 WAIT 1"],
    "refreshing": ["GETORLOAD k EX 9"],
    "cancelled": ENDINGS,
    "null": ["GETORLOAD k EX 9"],
    "failed": ["GETORLOAD k EX 9"],
}
EVERYONE = {"keyspace event", "WATCH", "tracking"}


def noticed(cache, action, read="EXISTS k"):
    """Who hears of what `action` does to the key."""
    cache("CONFIG SET notify-keyspace-events KA")
    with cache.server.connect(protocol=2) as listener, cache.server.connect() as watcher:
        watcher.call("CLIENT", "TRACKING", "ON", "REDIRECT", listener.call("CLIENT", "ID"))
        channels = {b"__keyspace@0__:k": "keyspace event", b"__redis__:invalidate": "tracking"}
        for channel in [*channels, "end"]:
            listener.call("SUBSCRIBE", channel)
        watcher.call(*read.split())
        watcher.call("WATCH", "k")
        action()
        cache("PUBLISH end now")
        heard = {channels[c] for c in iter(lambda: listener.read()[1], b"end")}
        watcher.call("MULTI")
        return heard | ({"WATCH"} if watcher.call("EXEC") is None else set())


def outcomes(cache, state, commands):
    for command in commands:
        cache("FLUSHALL")
        token = STATES[state](cache)
        words = [token if word == "T" else word for word in f"CACHE.{command}".split()]
        yield command, noticed(cache, lambda words=words: cache(*words))
        if isinstance(token, bytes) and token != b"OK":
            cache("CACHE.CANCEL k", token)


@pytest.mark.parametrize("state", WRITES)
def test_a_write_reaches_everyone(cache, state):
    assert dict(outcomes(cache, state, WRITES[state])) == dict.fromkeys(WRITES[state], EVERYONE)


@pytest.mark.parametrize("state", READS)
def test_a_command_that_changes_nothing_reaches_nobody(cache, state):
    assert dict(outcomes(cache, state, READS[state])) == {c: set() for c in READS[state]}


@pytest.mark.parametrize("read", ["GET k", "CACHE.GET k"])
def test_reading_an_entry_tracks_it(cache, read):
    token = cache.lease("k", "STALE 1000")
    assert noticed(cache, lambda: cache("CACHE.FILL k", token, "v"), read) == EVERYONE


def test_an_entry_made_by_a_timer_reaches_everyone(cache):
    cache.lease("k", "LEASE 400")
    waiter = cache.waiter("k")
    cache("DEL k")
    assert noticed(cache, lambda: granted(waiter)) == EVERYONE


def store_until_again(cache, version="VERSION 1"):
    cache("CACHE.INVALIDATE k AGAIN 1500", version)
    cache.load("k", "old")


def assert_drop_is_tracked(cache):
    def until_dropped():
        assert cache("GET k") == b"old"
        cache.let_pass(1500)
        cache("EXISTS k")
        cache.answered([])

    assert "tracking" in noticed(cache, until_dropped, "GET k")


@pytest.mark.parametrize("version", ["", "VERSION 1"])
def test_tracking_hears_of_a_value_that_again_drops(cache, version):
    store_until_again(cache, version)
    assert_drop_is_tracked(cache)


def test_tracking_hears_of_again_after_a_promotion(cache, server, replica):
    store_until_again(cache)
    replica.catch_up(server)
    replica.call("REPLICAOF", "NO", "ONE")
    assert_drop_is_tracked(Cache(replica))


def test_tracking_hears_of_again_after_a_restore(cache, start_server):
    target = Cache(start_server())
    store_until_again(cache)
    target("RESTORE k", cache("PTTL k"), cache("DUMP k"))
    assert_drop_is_tracked(target)


def test_tracking_hears_of_again_after_swapdb(cache):
    cache("SELECT 1")
    store_until_again(cache)
    cache.pipeline(["SWAPDB 0 1", "SELECT 0"])
    assert_drop_is_tracked(cache)


def test_move_and_copy_leave_the_client_in_its_database(server):
    cache = Cache(server)
    cache.pipeline(["SET here 1", "CACHE.SET k v EX 600 STALE 1000", "COPY k k DB 1", "MOVE k 2"])
    assert cache("KEYS *") == [b"here"]

"""CACHE.SET and CACHE.EXPIRE, on strings, entries and other types."""

import random

import pytest

from tests.cache.helpers import ABSENT, BUSY, ENTRY, Cache, hit
from tests.support import assert_persists

WITHOUT_VALUE = {
    "loading": lambda cache, token: None,
    "null": lambda cache, token: cache("CACHE.ABSENT k", token),
    "backing off": lambda cache, token: cache("CACHE.FAIL k", token, "BACKOFF 60000"),
}


@pytest.mark.parametrize("before", ["DEL k", "SET k a", "RPUSH k a", "CACHE.SET k a EX 9 STALE 9"])
def test_set_replaces_whatever_stood_there(cache, before):
    for options, kind in [("", b"string"), ("STALE 0", b"string"), ("STALE 1", ENTRY)]:
        cache("DEL k")
        cache(before)
        assert cache("CACHE.SET k v EX 100 JITTER 0", options) == b"OK"
        assert (cache("TYPE k"), cache.read("k")) == (kind, hit(b"v"))
        assert 90 < cache("TTL k") <= 100


def test_an_overwrite_changes_nothing_that_shared_the_old_value():
    def workload(server):
        cache = Cache(server)
        for lengths in [(1, 1), (1, 3), (20, 20), (100, 200), (200, 120), (4000, 4000)]:
            old, new = b"5" * lengths[0], b"6" * lengths[1]
            for write in [("SET k", old), ("CACHE.SET k", old, "EX 600")]:
                replies = cache.atomically(
                    "DEL k",
                    write,
                    ("SET twin", old),
                    "COPY k copy REPLACE",
                    "CACHE.GET k",
                    ("CACHE.SET k", new, "EX 600"),
                    "MGET k twin copy",
                )
                assert replies[-3:] == [old, b"OK", [new, old, old]]

    assert_persists(workload)


@pytest.mark.parametrize("options", ["EX 100", "EX 100 STALE 1000"])
def test_nx_and_xx_act_as_in_set(cache, options):
    assert cache("CACHE.SET k a XX", options) is None
    assert cache("EXISTS k") == 0
    assert cache("CACHE.SET k b NX", options) == b"OK"
    assert cache("CACHE.SET k c NX", options) is None
    assert cache("CACHE.GET k") == b"b"
    assert cache("CACHE.SET k d XX", options) == b"OK"
    assert cache("CACHE.GET k") == b"d"


def test_nx_leaves_another_type_alone(cache):
    cache("RPUSH k a")
    assert cache("CACHE.SET k v EX 100 NX") is None
    assert cache("LLEN k") == 1


@pytest.mark.parametrize("state", WITHOUT_VALUE)
def test_nx_stores_over_an_entry_with_no_value(cache, state):
    token = cache.lease("k")
    WITHOUT_VALUE[state](cache, token)
    assert cache("CACHE.SET k new EX 100 NX") == b"OK"
    assert cache("CACHE.FILL k", token, "old") == 0
    assert cache.read("k") == hit(b"new")


@pytest.mark.parametrize("state", WITHOUT_VALUE)
def test_xx_deletes_an_entry_with_no_value(cache, state):
    token = cache.lease("k")
    WITHOUT_VALUE[state](cache, token)
    assert cache("CACHE.SET k new EX 100 XX") is None
    assert cache("EXISTS k") == 0
    assert cache("CACHE.FILL k", token, "old") == 0


def test_xx_replaces_a_stale_value(cache):
    cache.store_stale("k", "old")
    assert cache("CACHE.SET k new EX 100 XX") == b"OK"
    assert cache.read("k") == hit(b"new")


@pytest.mark.parametrize("create", ["SET k v", "HSET k f v", "RPUSH k v", "SADD k v", "ZADD k 1 v"])
def test_expire_sets_the_ttl_of_any_type(cache, create):
    assert cache("CACHE.EXPIRE k EX 100") == 0
    cache(create)
    before = cache("DUMP k")
    for seconds in (100, 500, 50):
        assert cache("CACHE.EXPIRE k JITTER 0 EX", seconds) == 1
        assert seconds - 10 < cache("TTL k") <= seconds
    assert cache("DUMP k") == before


def test_expire_sets_how_long_an_entrys_value_stays_fresh(cache):
    cache("CACHE.SET k v EX 100 STALE 600000")
    assert cache("CACHE.EXPIRE k PX 1 JITTER 0") == 1
    cache.let_pass(1)
    assert (cache("CACHE.GET k"), cache("CACHE.GET k STALE")) == (None, b"v")
    assert cache("CACHE.EXPIRE k EX 5000 JITTER 0") == 1
    assert cache.read("k") == hit(b"v")
    assert cache("TTL k") > 5000


def test_expire_makes_no_value_of_a_load_or_a_null(cache):
    token = cache.lease("k")
    cache("CACHE.EXPIRE k EX 100")
    assert cache.read("k") == BUSY
    assert cache("CACHE.ABSENT k", token) == 1
    cache("CACHE.EXPIRE k EX 100")
    assert cache.read("k") == ABSENT


def test_overwriting_with_any_length_gives_the_new_value_and_spares_copies(server):
    old = b"12345"
    server.call("SET", "k", old)
    lengths = [5, 5, 100, 100, 97, 104, 64, 63, 0, 0, 1, 1024, 600, 1025, 4096, 4000, 5000, 5000, 9]
    for turn, length in enumerate(lengths):
        value = bytes([turn]) * length
        server.call("COPY", "k", "copy", "REPLACE")
        server.call("CACHE.SET", "k", value, "EX", 60)
        assert server.call("MGET", "k", "copy") == [value, old]
        old = value
    server.call("DEL", "k", "copy")
    # Redis 8 counts strings by size, and must have seen each change.
    assert not server.info("keysizes")


def test_an_overwritten_value_takes_about_the_memory_of_a_new_one(server):
    draw = random.Random(1)
    for _ in range(300):
        key = f"k{draw.getrandbits(32):08x}"
        old, new = (b"v" * draw.randrange(1300) for _ in range(2))
        server.call("CACHE.SET", key, old, "EX", 60)
        server.call("CACHE.SET", key, new, "EX", 60)
        used = server.call("MEMORY", "USAGE", key)
        server.call("SET", key, new, "EX", 60)
        # The allocator's sizes lie up to a quarter apart.
        assert used <= 1.25 * server.call("MEMORY", "USAGE", key) + 16, (len(old), len(new))

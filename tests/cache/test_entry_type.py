"""An entry is a key like any other to DUMP, COPY, MIGRATE, EXPIRE and the rest."""

import random

import pytest
from redis import ResponseError

from tests.cache.helpers import ABSENT, BUSY, UNAVAILABLE, Cache, getorload, hit, stale
from tests.support import wait_until

READS = {
    "fresh": hit(b"v"),
    "refreshing": stale(b"old"),
    "loading": BUSY,
    "null": ABSENT,
    "failed": UNAVAILABLE,
}
# A DUMP payload: a type byte, the module type's id, the value, then a version and a checksum.
HEADER, FOOTER = 10, 10


@pytest.fixture
def entries(cache):
    cache("CACHE.SET fresh v EX 600 STALE 1000 VERSION 7")
    cache.store_stale("refreshing", "old")
    cache("CACHE.FAIL refreshing", cache.refresh("refreshing"), "BACKOFF 600000")
    cache.lease("loading", "LEASE 600000")
    cache("CACHE.ABSENT null", cache.lease("null"), "EX 600")
    cache("CACHE.FAIL failed", cache.lease("failed"), "BACKOFF 600000")
    return list(READS)


def test_dump_and_restore_keep_every_kind_of_entry(cache, entries):
    digest = cache("DEBUG DIGEST")
    for key in entries:
        cache("RESTORE", key, cache("PTTL", key), cache("DUMP", key), "REPLACE")
    assert cache("DEBUG DIGEST") == digest
    assert {key: cache.read(key) for key in entries} == READS


def test_migrate_keeps_every_kind_of_entry(cache, entries, start_server):
    target, digest = Cache(start_server()), cache("DEBUG DIGEST")
    cache("MIGRATE", target.server.host, target.server.port, b"", "0 5000 KEYS", *entries)
    assert target("DEBUG DIGEST") == digest
    entries.remove("loading")
    assert all(target.read(key) == READS[key] for key in entries)
    assert (cache.stat("entries"), target.stat("entries")) == (0, len(READS))


def test_a_copy_is_independent_of_its_source(cache):
    cache("CACHE.SET k v EX 600 STALE 1000")
    assert cache("COPY k copy") == 1
    cache("CACHE.SET k changed EX 600 STALE 1000")
    cache("DEL k")
    assert cache.read("copy") == hit(b"v")


@pytest.mark.parametrize("command", ["COPY", "RENAME"])
def test_a_load_does_not_follow_its_entry_to_another_name(cache, command):
    token = cache.lease("k", "LEASE 200")
    cache(command, "k other")
    assert cache("CACHE.FILL other", token, "of-k") == 0
    cache.lease("other", "WAIT 5000")


def test_a_value_stays_whole_as_its_length_and_its_marks_change(cache, server):
    replica, draw = server.replica(), random.Random(1)
    for length in [0, 0, 1, 8, 9, 231, 232, 232, 233, 233, 255, 256, 5000, 232, 100, 100, 0]:
        value, refreshed = draw.randbytes(length), draw.randbytes(draw.choice([length, 7, 300]))
        cache("CACHE.SET k", value, "EX 600 STALE 600000")
        assert cache("GET k") == value
        cache("CACHE.INVALIDATE k GRACE 600000")
        _, old, token = cache.read("k", "STALE 600000")
        assert (old, cache.read("k"), cache("GET k")) == (value, stale(value), None)
        assert cache("CACHE.FILL k", token, refreshed) == 1
        replica.catch_up(server)
        assert cache("GET k") == replica.call("GET", "k") == refreshed
    assert cache("DEBUG DIGEST") == replica.call("DEBUG", "DIGEST")
    assert cache.stat("entries") == 1


def test_the_digest_tells_entries_apart(cache, entries):
    cache("CACHE.SET other w EX 600 STALE 1000 VERSION 7")
    assert len(set(cache("DEBUG DIGEST-VALUE other", *entries))) == len(entries) + 1


def test_memory_usage_counts_the_value(cache):
    cache("CACHE.SET k", b"x" * 100_000, "EX 600 STALE 1000")
    assert 100_000 < cache("MEMORY USAGE k") < 130_000


@pytest.mark.parametrize("removal", ["DEL", "UNLINK", "FLUSHALL ASYNC"])
def test_removing_entries_frees_their_memory(cache, server, removal):
    keys, before = [f"k{n}" for n in range(100)], server.info("memory")["used_memory"]
    for key in keys:
        cache("CACHE.SET", key, b"x" * 100_000, "EX 600 STALE 1000")
    cache(removal, *([] if "FLUSH" in removal else keys))
    cache.wait_stat("entries", 0)
    wait_until(lambda: server.info("memory")["used_memory"] < before + 1_000_000)


@pytest.mark.parametrize("extension", ["PERSIST k", "EXPIRE k 600"])
def test_persist_and_expire_extend_nothing(cache, extension):
    assert cache.atomically("CACHE.SET k v PX 20 JITTER 0 STALE 30", extension) == [b"OK", 1]
    cache.let_pass(50)
    assert cache("GET k") is cache("CACHE.GET k STALE") is None
    assert cache("CACHE.ABSENT k", cache.lease("k"), "PX 50") == 1
    cache(extension)
    cache.let_pass(55)
    cache.lease("k")


@pytest.mark.parametrize("refreshed", [False, True])
def test_expire_shortens_a_values_life(cache, refreshed):
    cache.store_stale("k", "v")
    cache.atomically("PEXPIRE k 50", getorload("k") if refreshed else "PING")
    cache.let_pass(50)
    assert cache("CACHE.GET k STALE") is None


def test_a_truncated_payload_or_a_later_format_is_an_error(cache, entries):
    cache("DEBUG SET-SKIP-CHECKSUM-VALIDATION 1")
    for payload in [cache("DUMP", key) for key in entries]:
        # The server reads on into the footer, where the version's zero byte can pass for an end.
        body, footer = payload[:-FOOTER], payload[-FOOTER:-8] + b"\xff" * 8
        later = body[: HEADER - 1] + bytes([body[HEADER - 1] + 1]) + body[HEADER:]
        for bad in [later, *(body[:n] for n in range(HEADER, len(body) - 2))]:
            with pytest.raises(ResponseError, match="Bad data format"):
                cache("RESTORE bad 0", bad + footer)
    assert cache("DBSIZE") == cache.stat("entries") == len(entries)


def test_a_corrupt_payload_is_refused_or_makes_a_usable_entry(cache, entries):
    cache("DEBUG SET-SKIP-CHECKSUM-VALIDATION 1")
    draw, refused = random.Random(1), 0
    for payload in [cache("DUMP", key) for key in entries]:
        for _ in range(150):
            bad = bytearray(payload)
            for _ in range(draw.randint(1, 3)):
                at = draw.randrange(HEADER, len(bad) - FOOTER)
                bad[at] = draw.choice([0, 1, 0x7F, 0xFD, 0xFF, draw.randrange(256)])
            restored, *uses = cache.pipeline(
                [
                    ("RESTORE bad 0", bytes(bad), "REPLACE"),
                    "GET bad",
                    getorload("bad", "LEASE 1"),
                    "CACHE.EXPIRE bad EX 100",
                    "CACHE.INVALIDATE bad GRACE 100 AGAIN 100",
                    "DEL bad",
                ]
            )
            refused += isinstance(restored, ResponseError)
            assert not any(isinstance(reply, ResponseError) for reply in uses), bytes(bad)
    assert refused > 50
    assert cache.stat("entries") == len(entries)


def test_without_its_entries_the_data_loads_on_a_server_without_the_module(
    cache, entries, start_server
):
    cache.load("plain", "v")
    cache("DEL", *entries)
    cache("SAVE")
    assert start_server(module=None, data=cache.server.dir).call("GET", "plain") == b"v"

"""However many callers miss a key, one of them loads it."""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor

import pytest
from redis import ResponseError

from tests.cache.helpers import BUSY, ENTRY, Cache, answer, getorload, granted, hit, told
from tests.support import Connection, readable, wait_until


def read_from_one_process(host, port):
    """Fifty readers. Returns the values they end with, and how many of them loaded."""
    pending = [Connection(host, port).send(*getorload("k", "WAIT 20000")) for _ in range(50)]
    values, loads = [], 0
    while pending:
        for reader in readable(pending, 20):
            _, value, token = told(reader)
            if token:
                time.sleep(0.2)
                wait_until(lambda r=reader: b"blocked_clients:199" in r.call("INFO", "clients"))
                value, loads = b"row", loads + 1
                assert reader.call("CACHE.FILL", "k", token, value) == 1
            values.append(value)
            pending.remove(reader)
            reader.close()
    return values, loads


def test_200_connections_from_4_processes_cause_one_load(server):
    with ProcessPoolExecutor(4, multiprocessing.get_context("fork")) as pool:
        results = list(pool.map(read_from_one_process, [server.host] * 4, [server.port] * 4))
    assert [value for values, _ in results for value in values] == [b"row"] * 200
    assert sum(loads for _, loads in results) == 1
    calls = {name.lower(): stats["calls"] for name, stats in server.info("commandstats").items()}
    assert (calls["cmdstat_cache.getorload"], calls["cmdstat_cache.fill"]) == (200, 1)


def test_a_filled_value_is_a_plain_string_with_the_loaders_ttl(cache):
    token = cache.lease("k", "EX 100 JITTER 0")
    assert cache("TYPE k") == ENTRY
    assert cache.read("k", "EX 9999") == BUSY
    assert cache("CACHE.FILL k", token, "v") == 1
    assert cache.read("k", "EX 9999") == hit(b"v")
    assert cache("TYPE k") == b"string"
    assert 90 < cache("TTL k") <= 100


def test_fill_can_choose_another_ttl(cache):
    cache("CACHE.FILL k", cache.lease("k", "EX 100 JITTER 0"), "v EX 500")
    assert 490 < cache("TTL k") <= 500


@pytest.mark.parametrize("value", [b"v", b"12345", b"", b"x" * 100_000], ids=len)
def test_a_string_written_by_set_is_a_hit_and_is_left_as_it_is(cache, value):
    cache("SET k", value)
    assert cache.read("k", "STALE 1000") == hit(value)
    assert (cache("GET k"), cache("TTL k")) == (value, -1)


@pytest.mark.parametrize("key", [b"", b"\0", b"a b\r\n\xff\xc4\x80", b"k" * 70_000], ids=len)
def test_keys_and_values_hold_any_bytes(cache, key):
    value = bytes(range(256)) * 4096
    token = cache.lease(key, "STALE 1000")
    waiter = cache.waiter(key)
    assert cache("CACHE.FILL", key, token, value) == 1
    assert told(waiter) == cache.read(key) == hit(value)
    assert cache("GET", key) == value
    assert cache("KEYS *") == [key]


def test_keys_load_independently(cache):
    tokens = {key: cache.lease(key) for key in "ab"}
    waiters = {key: cache.waiter(key) for key in "ab"}
    cache("CACHE.FILL b", tokens["b"], "v")
    assert cache.answered(waiters.values()) == [waiters["b"]]


def test_one_name_in_two_databases_is_two_keys(cache):
    first, waiter = cache.lease("k"), cache.waiter("k")
    cache("SELECT 3")
    second = cache.lease("k")
    assert cache("CACHE.FILL k", first, "wrong") == 0
    assert cache("CACHE.FILL k", second, "three") == 1
    cache("SELECT 0")
    assert cache("CACHE.FILL k", first, "zero") == 1
    assert told(waiter) == hit(b"zero")


def test_cancel_passes_the_load_to_one_waiter_at_a_time_in_order(cache):
    token = cache.lease("k")
    waiters = [cache.waiter("k") for _ in range(5)]
    while waiters:
        assert cache("CACHE.CANCEL k", token) == 1
        assert cache.answered(waiters) == waiters[:1]
        token = granted(waiters.pop(0))
    assert cache("CACHE.CANCEL k", token) == 1
    cache.lease("k")


def test_a_waiter_that_takes_over_loads_with_its_own_options(cache):
    token = cache.lease("k", "EX 100")
    waiter = cache.waiter("k", "EX 500 JITTER 0")
    cache("CACHE.CANCEL k", token)
    cache("CACHE.FILL k", granted(waiter), "v")
    assert 490 < cache("TTL k") <= 500


def test_any_connection_may_end_a_lease_even_after_the_loaders_has_closed(cache, server):
    with server.connect() as loader:
        token = answer(loader.call(*getorload("k"))).token
    assert cache.read("k") == BUSY
    assert cache("CACHE.FILL k", token, "v") == 1


ENDINGS = [("FILL", "v"), ("ABSENT", ""), ("FAIL", "BACKOFF 60000"), ("CANCEL", "")]


@pytest.mark.parametrize(("first", "arguments"), ENDINGS)
def test_a_token_ends_once(cache, first, arguments):
    token = cache.lease("k")
    assert cache(f"CACHE.{first} k", token, arguments) == 1
    before = cache("DUMP k")
    for again, more in ENDINGS:
        assert cache(f"CACHE.{again} k", token, more) == 0, again
    assert cache("DUMP k") == before


def test_a_token_is_bound_to_its_key(cache):
    foreign, own = cache.lease("other"), cache.lease("k")
    waiter = cache.waiter("k")
    for ending, arguments in ENDINGS:
        assert cache(f"CACHE.{ending} k", foreign, arguments) == 0
    assert not cache.answered([waiter])
    assert cache("CACHE.FILL k", own, "v") == cache("CACHE.FILL other", foreign, "v") == 1


def test_a_made_up_token_stores_nothing_and_answers_nobody(cache):
    token = cache.lease("k")
    waiter = cache.waiter("k")
    for garbage in [b"", b"0", b"\xff" * len(token), token[:10]]:
        with pytest.raises(ResponseError, match=r"^ERR.*not a token"):
            cache("CACHE.FILL k", garbage, "v")
    for at in range(len(token)):
        altered = token[:at] + (b"g" if token[at : at + 1] != b"g" else b"w") + token[at + 1 :]
        assert cache.pipeline([("CACHE.FILL k", altered, "v")]) != [1]
    assert not cache.answered([waiter])
    assert cache.read("k") == BUSY


def test_tokens_are_never_reused_even_after_a_restart_or_by_another_server(server, start_server):
    def draw(node):
        cache, tokens = Cache(node), []
        for _ in range(100):
            tokens.append(cache.lease("k"))
            cache("CACHE.CANCEL k", tokens[-1])
        return tokens

    tokens = draw(server) + draw(start_server())
    server.restart()
    assert len({*tokens, *draw(server)}) == 300


@pytest.mark.parametrize("command", ["CACHE.GETORLOAD k EX 10 WAIT 1000", "CACHE.GET k"])
@pytest.mark.parametrize("other", ["RPUSH k a", "CBF.RESERVE k 0.01 100"])
def test_reading_another_type_is_wrongtype(cache, other, command):
    cache(other)
    before = cache("DUMP k")
    with pytest.raises(ResponseError, match=r"^WRONGTYPE"):
        cache(command)
    assert cache("DUMP k") == before

"""Code that knows only GET keeps working beside the module's entries."""

import pytest
from redis import ResponseError

from tests.cache.helpers import ENTRY, Cache, getorload, hit

SEEN = {"fresh": b"v", "plain": b"v"} | dict.fromkeys(["stale", "loading", "null", "failed"])


@pytest.fixture
def cache(cache):
    cache("CACHE.SET fresh v EX 600 STALE 1000")
    cache("SET plain v")
    cache.store_stale("stale", "old")
    cache.lease("loading")
    cache("CACHE.ABSENT null", cache.lease("null"))
    cache("CACHE.FAIL failed", cache.lease("failed"), "BACKOFF 60000")
    return cache


def seen(cache):
    return dict(zip(SEEN, cache.pipeline(f"GET {key}" for key in SEEN), strict=True))


def test_get_answers_the_fresh_value_or_nil(cache):
    assert seen(cache) == SEEN
    assert cache("gEt fresh") == b"v"
    assert cache.atomically(*(f"GET {key}" for key in SEEN)) == list(SEEN.values())
    for key, value in SEEN.items():
        assert cache("EVAL_RO", b"return redis.call('GET', KEYS[1])", 1, key) == value


def test_get_answers_nil_for_each_of_very_many_loads(cache):
    keys, others = [f"k{n}" for n in range(10_000)], cache.stat("entries")
    cache.pipeline(getorload(key) for key in keys)
    assert cache.pipeline(f"GET {key}" for key in keys * 2) == [None] * 2 * len(keys)
    assert cache.stat("entries") == others + len(keys)
    cache("FLUSHALL ASYNC")
    cache.wait_stat("entries", 0)


def test_mget_answers_nil(cache):
    assert cache("MGET fresh plain loading") == [None, b"v", None]


def test_get_works_after_a_reload_and_a_restart(cache, server):
    cache("DEBUG RELOAD")
    assert seen(cache) == SEEN
    server.restart()
    assert seen(Cache(server)) == SEEN


def test_get_works_on_a_replica(cache, server):
    replica = server.replica()
    cache("CACHE.SET streamed v EX 600 STALE 1000")
    replica.catch_up(server)
    reader = Cache(replica)
    assert seen(reader) == SEEN
    assert reader("GET streamed") == reader("CACHE.GET streamed") == b"v"
    with pytest.raises(ResponseError, match=r"^READONLY"):
        reader.read("fresh")


def test_get_works_after_restore_move_and_swapdb(cache):
    cache("RESTORE restored 0", cache("DUMP fresh"))
    assert cache("GET restored") == b"v"
    cache("MOVE restored 1")
    cache("SWAPDB 1 2")
    cache("SELECT 2")
    assert cache("GET restored") == b"v"


def test_one_name_may_be_an_entry_in_one_database_and_anything_in_another(cache):
    cache("SELECT 1")
    assert cache("GET fresh") is None
    cache("SET fresh other")
    assert cache("GET fresh") == b"other"
    cache.pipeline(["DEL fresh", "RPUSH fresh a"])
    with pytest.raises(ResponseError, match=r"^WRONGTYPE"):
        cache("GET fresh")
    cache.pipeline(["CACHE.SET fresh v EX 9 STALE 9", "FLUSHDB", "SELECT 0"])
    assert cache("GET fresh") == b"v"


def test_a_lazy_flush_does_not_hide_the_entry_that_comes_next(cache):
    cache.pipeline(f"CACHE.SET k{n} old EX 600 STALE 1000" for n in range(2000))
    cache.pipeline(["FLUSHALL ASYNC", *(f"CACHE.SET k{n} v EX 600 STALE 1000" for n in range(50))])
    cache.wait_stat("entries", 50)
    assert cache.pipeline(f"GET k{n}" for n in range(50)) == [b"v"] * 50


def test_a_get_queued_in_multi_reads_what_stands_there_at_exec(cache, server):
    reader = Cache(server)
    reader.pipeline(["MULTI", "GET fresh"])
    cache("SET fresh plain-now")
    assert reader("EXEC") == [b"plain-now"]


def test_get_keeps_its_own_errors(cache, server):
    for command in ["GET", "GET fresh STALE"]:
        with pytest.raises(ResponseError, match="wrong number of arguments for 'get'"):
            cache(command)
    cache("CONFIG SET requirepass secret")
    with pytest.raises(ResponseError, match=r"^NOAUTH"):
        server.connect(protocol=2).call("GET", "fresh")


def test_the_switch_turns_it_off_and_on_again(cache):
    cache("CONFIG SET cacheguard.get-filter no")
    cache("CACHE.SET meanwhile v EX 600 STALE 1000")
    with pytest.raises(ResponseError, match=r"^WRONGTYPE"):
        cache("GET fresh")
    assert cache.read("fresh") == hit(b"v")
    cache("CONFIG SET cacheguard.get-filter yes")
    assert cache("GET fresh") == cache("GET meanwhile") == b"v"


def test_other_commands_see_the_entry(cache):
    assert (cache("EXISTS loading"), cache("TYPE loading")) == (1, ENTRY)
    assert cache("SET loading v NX") is None
    for command in ["STRLEN fresh", "APPEND fresh x", "INCR null", "GETDEL fresh"]:
        with pytest.raises(ResponseError, match=r"^WRONGTYPE"):
            cache(command)


def test_a_user_who_may_only_get_still_reads_a_key_that_is_no_longer_an_entry(cache, server):
    cache("ACL SETUSER old on nopass ~* +get")
    reader = Cache(server)
    reader("AUTH old any")
    cache("SET fresh plain-now")
    cache("DEL null")
    cache.load("loaded", "v")
    assert reader.pipeline(["GET fresh", "GET null", "GET loaded"]) == [b"plain-now", None, b"v"]

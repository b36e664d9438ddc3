"""get_or_load, on every kind of deployment."""

import pickle
import time
from datetime import timedelta
from operator import itemgetter

import pytest
import redis
from cacheguard import Busy, Origin, Unavailable

from tests.client.helpers import Loader, calls, never, owner, take_lease
from tests.support import wait_until


def test_a_crowd_larger_than_the_pool_makes_one_load(api, target, submit):
    cache, loader = api.cache(api.client(target, max_connections=8)), Loader([1], gated=True)
    readers = [submit(cache.get_or_load, "k", loader) for _ in range(40)]
    wait_until(lambda: calls(target, "cache.get") == 40)
    owner(target, "k").wait_blocked(4)
    loader.gate.set()
    assert [reader.result() for reader in readers] == [[1]] * 40
    assert len(loader.calls) == 1


def test_a_value_is_plain_json_until_invalidated(api, target):
    cache, node = api.cache(api.client(target)), owner(target, "k")
    assert cache.get_or_load("k", lambda: {"a": (1, 2)}, timedelta(minutes=2), jitter=0) == {
        "a": [1, 2]
    }
    assert node.call("GET", "k") == b'{"a": [1, 2]}'
    assert 100 < node.call("TTL", "k") <= 120
    assert cache.get_or_load("k", never) == {"a": [1, 2]}
    assert cache.invalidate("k")
    assert not cache.invalidate("k")
    assert cache.get_or_load("k", lambda: 2) == 2
    assert calls(target, "command|getkeys") == 0


def test_none_is_cached_as_a_null(api, target):
    cache = api.cache(api.client(target))
    assert cache.get_or_load("k", lambda: None) is None
    assert cache.get_or_load("k", never) is None
    assert owner(target, "k").call("CACHE.GETORLOAD", "k", "EX", 1)[0] == b"absent"


def test_a_failure_is_raised_and_the_waiters_are_told(api, target, submit):
    cache, loader = api.cache(api.client(target)), Loader(KeyError("boom"), gated=True)
    first = submit(cache.get_or_load, "k", loader, backoff=30)
    assert loader.started.wait(20)
    waiter = submit(cache.get_or_load, "k", never)
    owner(target, "k").wait_blocked(1)
    loader.gate.set()
    assert first.exception() is loader.outcome
    assert isinstance(waiter.exception(), Unavailable)
    with pytest.raises(Unavailable):
        cache.get_or_load("k", never)


def test_a_refresh_runs_in_the_background(api, target):
    cache, loader = api.cache(api.client(target)), Loader("new", gated=True)
    cache.set("k", "old", 0.01, stale=60)
    wait_until(lambda: owner(target, "k").call("CACHE.GET", "k") is None)
    assert [cache.get_or_load("k", loader) for _ in range(3)] == ["old"] * 3
    loader.gate.set()
    cache.close()
    assert cache.get_or_load("k", never) == "new"
    assert len(loader.calls) == 1


def test_refreshes_are_bounded_and_a_failed_one_is_logged(api, server, caplog):
    cache, loader = api.cache(api.client(server), max_refreshes=1), Loader(OSError(), gated=True)
    for key in "ab":
        cache.set(key, "old")
        cache.invalidate(key, grace=60)
    assert [cache.get_or_load(key, loader, backoff=30) for key in "ab"] == ["old", "old"]
    loader.gate.set()
    cache.close()
    assert len(loader.calls) == 1
    assert "a refresh failed" in caplog.text
    assert server.call("CACHE.GETORLOAD", "a", "EX", 1)[0] == b"stale"
    assert server.call("CACHE.GETORLOAD", "b", "EX", 1)[0] == b"refresh"


def test_an_invalidation_during_the_load_wins(api, server):
    cache = api.cache(api.client(server))
    assert cache.get_or_load("k", lambda: cache.invalidate("k") and "old") == "old"
    assert cache.get_or_load("k", lambda: "new") == "new"


def test_a_wait_may_outlast_the_socket_timeout(api, server):
    cache = api.cache(api.client(server, socket_timeout=0.6))
    take_lease(server, "k")
    started = time.monotonic()
    with pytest.raises(Busy):
        cache.get_or_load("k", never, wait=0.9)
    assert time.monotonic() - started >= 0.9
    assert calls(server, "cache.getorload") >= 3


def test_a_waiter_takes_over_from_a_dead_loader(api, server):
    take_lease(server, "k", "LEASE", 100)
    assert api.cache(api.client(server)).get_or_load("k", lambda: 1) == 1


@pytest.mark.parametrize("protocol", [2, 3])
def test_a_binary_codec_works_on_a_client_that_decodes(api, target, protocol):
    client = api.client(target, decode_responses=True, protocol=protocol)
    cache, value = api.cache(client, codec=pickle), {b"\xff\0"}
    assert cache.get_or_load(b"\xfe", lambda: value) == value
    assert cache.get_or_load_many([b"\xfe", "é"], lambda _: {"é": 1}) == {b"\xfe": value, "é": 1}


def test_false_values_are_values(api, server):
    cache = api.cache(api.client(server))
    for value in 0, "", [], False:
        assert cache.get_or_load(repr(value), Loader(value)) == value
        assert cache.get_or_load(repr(value), never) == value


def test_a_value_that_cannot_be_encoded_ends_the_lease(api, server):
    with pytest.raises(TypeError):
        api.cache(api.client(server)).get_or_load("k", object, backoff=30)
    assert server.call("CACHE.GETORLOAD", "k", "EX", 1)[0] == b"unavailable"


def test_a_null_has_its_own_ttl(api, server):
    cache = api.cache(api.client(server))
    cache.get_or_load("k", lambda: None, null_ttl=0.05)
    wait_until(lambda: cache.get_or_load("k", lambda: 1))


def test_an_older_version_is_not_stored(api, server):
    cache = api.cache(api.client(server))
    cache.invalidate("k", version=5)
    assert not cache.set("k", {"v": 4}, version=4)
    cache.get_or_load("k", lambda: {"v": 4}, version=itemgetter("v"))
    assert server.call("CACHE.GET", "k") is None
    assert cache.set("k", {"v": 5}, version=5)


def test_again_drops_what_a_lagging_replica_gave(api, server):
    cache = api.cache(api.client(server))
    cache.invalidate("k", again=0.5)
    assert cache.get_or_load("k", lambda: "old") == "old"
    wait_until(lambda: cache.get_or_load("k", lambda: "new") == "new")


def test_an_origin_caps_the_loads(api, server):
    cache = api.cache(api.client(server))
    take_lease(server, "other", "ORIGIN", "db", "MAXLOADS", 1)
    with pytest.raises(Busy):
        cache.get_or_load("k", never, wait=0, origin=Origin("db", 1, max_rate=100, trip=3))


def test_hits_go_on_during_a_write_pause(api, server):
    cache = api.cache(api.client(server))
    cache.set("k", 1)
    server.call("CLIENT", "PAUSE", 30_000, "WRITE")
    assert cache.get_or_load("k", never) == 1


def test_bad_arguments_are_named_and_take_no_lease(api, server):
    cache = api.cache(api.client(server))
    for name, value in [("ttl", 0), ("ttl", "60"), ("null_ttl", -1), ("wait", float("nan"))]:
        with pytest.raises(ValueError, match=name):
            cache.get_or_load("k", never, **{name: value})
    with pytest.raises(TypeError, match="stael"):
        cache.get_or_load("k", never, stael=1)
    with pytest.raises(redis.ResponseError, match="JITTER"):
        cache.get_or_load("k", never, jitter=101)
    assert server.call("DBSIZE") == 0

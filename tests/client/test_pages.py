"""get_or_load_many."""

import random

import pytest
import redis
from cacheguard import Busy, Origin, Unavailable

from tests.client.helpers import Loader, never, owner, primaries, take_lease
from tests.support import SentinelGroup

KEY = "p:{}".format


def squares(ids):
    return {n: n * n for n in ids}


def test_one_query_loads_what_is_missing(api, target):
    cache, loader = api.cache(api.client(target)), Loader({1: "one", 4: "four"})
    cache.set("p:2", "two")
    for _ in range(2):
        page = cache.get_or_load_many([4, 3, 2, 1, 4], loader, key=KEY)
        assert list(page.items()) == [(4, "four"), (2, "two"), (1, "one")]
    assert loader.calls == [([4, 3, 1],)]
    assert cache.get_or_load_many([], never) == {}


def test_a_stored_none_is_left_out_as_a_loaded_one_is(api, server):
    cache = api.cache(api.client(server))
    cache.set("p:1", None)
    cache.set("p:2", 0)
    assert cache.get_or_load_many([1, 2], never, key=KEY) == {2: 0}


def test_it_fills_its_own_keys_before_it_waits(api, target, submit):
    cache, node = api.cache(api.client(target)), owner(target, "p:1")
    token = take_lease(node, "p:1")
    page = submit(cache.get_or_load_many, [1, 2, 3], squares, key=KEY)
    node.wait_blocked(1)
    assert owner(target, "p:3").call("GET", "p:3") == b"9"
    node.call("CACHE.FILL", "p:1", token, '"theirs"')
    assert page.result() == {1: "theirs", 2: 4, 3: 9}


def test_overlapping_pages_load_each_key_once(api, target, submit):
    cache, loader, draw = api.cache(api.client(target)), Loader(squares), random.Random(1)
    pages = [draw.sample(range(100), 50) for _ in range(8)]
    readers = [submit(cache.get_or_load_many, ids, loader, key=KEY, lease=60) for ids in pages]
    assert [reader.result() for reader in readers] == [squares(ids) for ids in pages]
    assert sorted(n for (ids,) in loader.calls for n in ids) == sorted(set().union(*pages))


def test_the_keys_of_a_dead_loader_are_taken_over_together(api, server):
    for n in 3, 2, 1:
        take_lease(server, KEY(n), "LEASE", 300)
    cache, loader = api.cache(api.client(server)), Loader(squares)
    assert cache.get_or_load_many([1, 2, 3], loader, key=KEY) == squares([1, 2, 3])
    assert loader.calls == [([1, 2, 3],)]


def test_a_page_larger_than_the_origins_cap_goes_in_parts(api, server):
    cache, loader = api.cache(api.client(server)), Loader(squares)
    page = cache.get_or_load_many(range(10), loader, key=KEY, origin=Origin("db", max_loads=4))
    assert page == squares(range(10))
    assert [len(ids) for (ids,) in loader.calls] == [4, 4, 2]


def test_an_error_leaves_no_lease_behind(api, server):
    cache = api.cache(api.client(server))
    with pytest.raises(OSError, match="down"):
        cache.get_or_load_many([1, 2], Loader(OSError("down")), key=KEY, backoff=30)
    with pytest.raises(Unavailable):
        cache.get_or_load_many([2, 3], squares, key=KEY)
    take_lease(server, "p:4")
    with pytest.raises(Busy):
        cache.get_or_load_many([4, 5], squares, key=KEY, wait=0)
    assert server.call("MGET", "p:3", "p:5") == [b"9", b"25"]


def test_one_refused_key_leaves_no_lease_on_the_others(api, target):
    for node in primaries(target):
        node.call("ACL", "SETUSER", "reader", "reset", "on", ">word", "+@all", "%R~*", "~p:[13]")
    if isinstance(target, SentinelGroup):
        target = target.primary
    client = api.client(target, username="reader", password="word")
    with pytest.raises(redis.exceptions.NoPermissionError):
        api.cache(client).get_or_load_many([1, 2, 3], squares, key=KEY)
    assert [owner(target, key).call("GET", key) for key in ("p:1", "p:3")] == [b"1", b"9"]


def test_rows_under_other_ids_are_an_error_and_not_nulls(api, server):
    cache = api.cache(api.client(server))
    with pytest.raises(ValueError, match="returned 1"):
        cache.get_or_load_many(["1"], lambda _: {1: "row"}, key=KEY, backoff=30)
    assert server.call("CACHE.GETORLOAD", "p:1", "EX", 1)[0] == b"unavailable"
    with pytest.raises(TypeError, match="one string"):
        cache.get_or_load_many("abc", never)

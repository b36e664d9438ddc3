"""The size limit, `maxmemory` and eviction."""

import hiredis
import pytest
from redis import OutOfMemoryError, ResponseError

from tests.cbf.helpers import (
    add,
    delete,
    exists,
    guarded_read,
    ids,
    info,
    ready_guard,
    used_memory,
)
from tests.support import assert_same_data, wait_until

MB = 1 << 20


def test_a_reserve_past_the_size_limit_is_refused(server):
    before = used_memory(server)
    for rate, capacity in ((0.01, 240_000_000), (1e-9, 2**40)):
        with pytest.raises(ResponseError, match=r"cacheguard\.max-filter-size is 536870912"):
            server.call("CBF.RESERVE", "f", rate, capacity)
    assert server.call("DBSIZE") == 0
    assert server.info("memory")["used_memory_peak"] < before + 5 * MB


@pytest.mark.parametrize("policy", ["noeviction", "allkeys-lru"])
def test_a_reserve_past_maxmemory_is_refused_and_evicts_nothing(start_server, policy):
    server = start_server(maxmemory="20mb", maxmemory_policy=policy)
    server.call("SET", "other", "v")
    with pytest.raises(OutOfMemoryError, match="more than are available"):
        server.call("CBF.RESERVE", "f", 0.01, 10_000_000)
    assert server.call("KEYS", "*") == [b"other"]


def test_a_reserve_may_count_on_eviction_only_where_there_is_some(start_server):
    server = start_server(maxmemory="20mb")
    server.connect().call("DEBUG", "POPULATE", 1400, "key", 10_000)
    with pytest.raises(OutOfMemoryError):
        server.call("CBF.RESERVE", "f", 0.01, 4_000_000)
    server.call("CONFIG", "SET", "maxmemory-policy", "allkeys-lru")
    server.call("CBF.RESERVE", "f", 0.01, 4_000_000)


@pytest.mark.native
def test_a_reserve_that_the_system_would_not_grant_is_refused(start_server):
    server = start_server(
        "--cacheguard.max-filter-size", "8gb", wrapper=["prlimit", "--as=2000000000"]
    )
    with pytest.raises(OutOfMemoryError):
        server.call("CBF.RESERVE", "f", 0.01, 1_000_000_000)
    server.call("CBF.RESERVE", "f", 0.01, 1_000_000)


def test_at_the_size_limit_a_filter_stops_growing_and_drops_nothing(start_server):
    server = start_server("--cacheguard.max-filter-size", "20000")
    server.call("CBF.RESERVE", "f", 0.01, 1000)
    add(server, "f", ids(0, 30_000))
    delete(server, "f", ids(0, 30_000)[::2])
    assert all(exists(server, "f", ids(0, 30_000)[1::2]))
    assert server.call("CBF.COUNT", "f", "id:29999") >= 1
    assert 15_000 < info(server, "f")["bytes"] <= 20_000
    assert info(server, "f")["error_rate"] > 0.01
    assert server.info("cacheguard")["cacheguard_filter_growth_refused"] > 0


def test_a_layer_waits_until_there_is_memory_for_it(server):
    replica = server.replica()
    server.call("CBF.RESERVE", "f", 0.01, 1000, "EXPANSION", 10_000)
    server.call("CONFIG", "SET", "maxmemory", used_memory(server) + 10 * MB)
    add(server, "f", ids(0, 2000))
    assert info(server, "f")["layers"] == 1
    assert all(exists(server, "f", ids(0, 2000)))

    server.call("CONFIG", "SET", "maxmemory", 0)
    fresh = iter(ids(2000, 20_000))

    def grown():
        server.call("CBF.ADD", "f", next(fresh))
        return info(server, "f")["layers"] == 2

    wait_until(grown, "the layer")
    replica.catch_up(server)
    assert_same_data(server, replica)


def test_a_client_gains_nothing_by_sending_the_internal_command(start_server):
    source = start_server(appendonly="yes")
    source.call("CBF.RESERVE", "big", 0.01, 1_000_000)
    source.call("CBF.RESERVE", "f", 0.01, 100)
    add(source, "f", ids(0, 5000))
    source.stop()
    reader = hiredis.Reader()
    reader.feed(next(source.dir.glob("appendonlydir/*.incr.aof")).read_bytes())
    _, reserve_big, reserve, grow = iter(reader.gets, False)

    server = start_server("--cacheguard.max-filter-size", "4000")
    replica = server.replica()
    with pytest.raises(ResponseError, match="max-filter-size"):
        server.call(*reserve_big)
    server.call(*reserve)
    server.call(*grow)
    assert all(exists(server, "f", ids(0, 5000)))
    assert info(server, "f")["bytes"] <= 4000
    replica.catch_up(server)
    assert_same_data(server, replica)


def test_with_memory_full_only_adds_are_refused(server):
    ready_guard(server, "g", ["a", "b"])
    server.call("CONFIG", "SET", "maxmemory", 1)
    for command in (("CBF.ADD", "g", "c"), ("CBF.MADD", "g", "c"), ("CBF.RESERVE", "f", 0.1, 1)):
        with pytest.raises(OutOfMemoryError):
            server.call(*command)
    assert server.call("CBF.DEL", "g", "a") == 1
    assert exists(server, "g", ["a", "b", "c"]) == [0, 1, 0]
    server.call("CBF.READY", "g")
    assert guarded_read(server, "g", "c") == "absent"


def test_an_evicted_guard_never_comes_back_empty(start_server):
    server = start_server(maxmemory_policy="allkeys-random")
    ready_guard(server, "g")
    server.call("CONFIG", "SET", "maxmemory", 1)
    wait_until(lambda: server.info("stats")["evicted_keys"] == 1, "the eviction")
    server.call("CONFIG", "SET", "maxmemory", 0)
    for name in ("CBF.ADD", "CBF.EXISTS"):
        with pytest.raises(ResponseError, match="no such filter"):
            server.call(name, "g", "new")
    assert guarded_read(server, "g", "known") == "load"
    assert guarded_read(server, "g", "made-up") == "load"


def test_unlink_frees_a_large_filter_in_the_background(server):
    before = used_memory(server)
    server.call("CBF.RESERVE", "f", 0.01, 10_000_000)
    assert used_memory(server) > before + 20 * MB
    server.call("UNLINK", "f")
    wait_until(lambda: server.info("memory")["lazyfreed_objects"] == 1, "the background thread")
    assert used_memory(server) < before + MB

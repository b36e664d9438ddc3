"""Redis down, failing over, or moving slots."""

import pytest
import redis
from cacheguard import RedisDown

from tests.client.helpers import Loader, never, owner, take_lease
from tests.support import Cluster, wait_until


def test_the_default_is_an_error_and_no_load(api, server):
    client = api.client(server)
    cache = api.cache(client)
    server.kill()
    with pytest.raises(RedisDown) as raised:
        cache.get_or_load("k", never)
    assert isinstance(raised.value.__cause__, redis.ConnectionError)
    with pytest.raises(RedisDown), api.lock(client, "l", wait=0.2):
        pytest.fail("a lock without a server")


def test_direct_loads_are_bounded(api, server, submit):
    cache, loader = api.cache(api.client(server), direct_loads=2), Loader((1,), gated=True)
    server.kill()
    allowed = [submit(cache.get_or_load, key, loader) for key in "ab"]
    wait_until(lambda: len(loader.calls) == 2)
    with pytest.raises(RedisDown):
        cache.get_or_load("c", never)
    loader.gate.set()
    assert [reader.result() for reader in allowed] == [[1], [1]]
    assert cache.get_or_load_many(["a", "b"], lambda _: {"a": 1}) == {"a": 1}
    with pytest.raises(RedisDown):
        cache.invalidate("a")
    server.start()
    assert cache.get_or_load("a", lambda: 2) == cache.get_or_load("a", never) == 2


def test_a_loader_that_meets_an_outage_of_its_own_runs_once(api, server):
    cache, calls = api.cache(api.client(server), direct_loads=1), []

    def loader(*_):
        calls.append(1)
        raise RedisDown("another Redis")

    with pytest.raises(RedisDown, match="another Redis"):
        cache.get_or_load("a", loader)
    with pytest.raises(RedisDown, match="another Redis"):
        cache.get_or_load_many(["b"], loader)
    assert len(calls) == 2


def test_a_loaded_value_is_returned_though_it_cannot_be_stored(api, server):
    assert api.cache(api.client(server)).get_or_load("k", lambda: server.kill() or 1) == 1


def test_a_wrong_password_is_no_outage(api, server):
    cache = api.cache(api.client(server, username="nobody", password="wrong"), direct_loads=1)
    with pytest.raises(redis.AuthenticationError):
        cache.get_or_load("k", never)


def test_a_whole_cluster_down_is_an_outage(api, start_cluster):
    cluster = start_cluster(1)
    client = api.client(cluster, retry=api.library.retry.Retry(redis.backoff.NoBackoff(), 1))
    cache = api.cache(client, direct_loads=1)
    cache.set("a", "cached")
    cluster.nodes[0].kill()
    assert cache.get_or_load("a", lambda: 1) == 1
    assert cache.get_or_load_many(["a", "b"], lambda _: {"b": 2}) == {"b": 2}


@pytest.fixture(params=["sentinel", "cluster"])
def replicated(request, start_sentinel, cluster):
    return cluster if request.param == "cluster" else start_sentinel()


def test_a_waiter_and_a_lock_come_through_a_failover(api, replicated, submit):
    key = f"{{k}}{type(api).__name__}"
    client, old = api.client(replicated), owner(replicated, key)
    cache = api.cache(client)
    with api.lock(client, f"{key}:lock", ttl=60):
        token = take_lease(old, key, "LEASE", 60_000)
        waiter = submit(cache.get_or_load, key, lambda: "taken over", wait=60)
        old.wait_blocked(1)
        assert old.call("WAIT", 1, 20_000) >= 1
        if isinstance(replicated, Cluster):
            new = replicated.failover(old)
            replicated.settle()
        else:
            new = replicated.failover()
        new.call("CACHE.CANCEL", key, token)
        assert waiter.result() == "taken over"
    assert new.call("GET", key) == b'"taken over"'
    assert not new.call("EXISTS", f"{key}:lock")


def test_a_page_follows_its_slot(api, cluster, submit):
    key = type(api).__name__
    cache, old = api.cache(api.client(cluster)), cluster.owner(key)
    token = take_lease(old, key, "LEASE", 60_000)
    page = submit(cache.get_or_load_many, [key, f"{key}2"], lambda ids: dict.fromkeys(ids, 1))
    old.wait_blocked(1)
    cluster.move_slot(key).call("CACHE.CANCEL", key, token)
    assert page.result() == {key: 1, f"{key}2": 1}

"""The in-process level."""

import os
import subprocess
import sys

import pytest
from cacheguard import Cache, Local

from tests.client.helpers import calls, never, owner
from tests.support import ROOT, wait_until

LOCAL = Local("p:", max_age=60)


def is_local(cache, target, key):
    before = calls(target, "cache.get")
    cache.get_or_load(key, lambda: "loaded")
    return calls(target, "cache.get") == before


def warm(cache, target, *keys):
    wait_until(lambda: all([is_local(cache, target, key) for key in keys]))  # noqa: C419


@pytest.mark.parametrize("protocol", [2, 3])
def test_it_answers_without_redis_until_anyone_writes(api, target, protocol):
    cache = api.cache(api.client(target, protocol=protocol), local=LOCAL)
    keys = [f"p:{n}" for n in range(4)]
    warm(cache, target, *keys)
    for key in keys:
        owner(target, key).call("SET", key, 1)
    wait_until(lambda: cache.get_or_load_many(keys, never) == dict.fromkeys(keys, 1))
    owner(target, "p:0").call("FLUSHALL")
    wait_until(lambda: cache.get_or_load("p:0", lambda: 2) == 2)


def test_a_process_reads_its_own_writes_and_cannot_spoil_a_value(api, server):
    cache = api.cache(api.client(server), local=LOCAL)
    warm(cache, server, "p:1")
    for n in range(50):
        cache.set("p:1", [n])
        cache.get_or_load("p:1", never).append("spoiled")
        assert cache.get_or_load("p:1", never) == [n]


def test_a_value_overtaken_by_its_invalidation_is_not_kept(server):
    client = server.client()
    with Cache(client, local=LOCAL) as cache:
        warm(cache, server, "p:marker")
        server.call("SET", "p:1", 1)

        def overtake(reply, **_):
            del client.response_callbacks["CACHE.GET"]
            server.call("SET", "p:1", 2)
            server.call("SET", "p:marker", 2)
            wait_until(lambda: cache.get_or_load("p:marker", never) == 2)
            return reply

        client.set_response_callback("CACHE.GET", overtake)
        assert [cache.get_or_load("p:1", never) for _ in range(2)] == [1, 2]


@pytest.mark.parametrize("limit", [{"max_items": 2}, {"max_bytes": 25}])
def test_the_least_recently_used_value_goes(server, limit):
    with Cache(server.client(), local=Local("p:", max_age=60, **limit)) as cache:
        warm(cache, server, "p:2", "p:1")
        warm(cache, server, "p:3")
        assert is_local(cache, server, "p:1")
        assert not is_local(cache, server, "p:2")


def test_a_value_ages_out_and_other_prefixes_are_never_kept(server):
    with Cache(server.client(), local=Local("p:", max_age=0.2)) as cache:
        warm(cache, server, "p:1")
        wait_until(lambda: not is_local(cache, server, "p:1"))
        assert not any(is_local(cache, server, "q:1") for _ in range(5))


def test_losing_the_listener_empties_it_and_it_comes_back(api, server):
    cache = api.cache(api.client(server), local=LOCAL)
    warm(cache, server, "p:1")
    assert server.call("CLIENT", "KILL", "TYPE", "pubsub") == 1
    server.call("SET", "p:1", 2)
    wait_until(lambda: cache.get_or_load("p:1", never) == 2)
    warm(cache, server, "p:1")
    cache.close()
    wait_until(lambda: server.info("clients")["tracking_clients"] == 0)


def test_a_silent_server_empties_it(api, server):
    cache = api.cache(api.client(server, socket_timeout=0.3), local=LOCAL, direct_loads=1)
    warm(cache, server, "p:1")
    with server.stalled():
        wait_until(lambda: cache.get_or_load("p:1", lambda: "direct") == "direct")


FORKING = """
import os, sys, redis
from cacheguard import Cache, Local
from tests.support import wait_until

client = redis.Redis("127.0.0.1", int(sys.argv[1]))
cache = Cache(client, local=Local("p:", max_age=60))
wait_until(lambda: cache.get_or_load("p:1", lambda: 1) and client.pubsub_channels())
for _ in range(100):
    cache.get_or_load("p:1", lambda: 1)
if os.fork() == 0:
    client.set("p:1", 2)
    print(cache.get_or_load("p:1", lambda: 3), flush=True)
    os._exit(0)
os.wait()
"""


def test_a_forked_child_does_not_trust_its_parents_values(server):
    environment = os.environ | {"PYTHONPATH": f"{ROOT}:{ROOT}/clients/python/src"}
    command = [sys.executable, "-c", FORKING, str(server.port)]
    assert subprocess.check_output(command, env=environment, timeout=60) == b"2\n"

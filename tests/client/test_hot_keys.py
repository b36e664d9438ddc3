from cacheguard import HotKeys

from tests.client.helpers import calls, never, owner, primaries
from tests.support import wait_until


def heat(node, key):
    with node.redis.pipeline(transaction=False) as reads:
        for _ in range(1000):
            reads.execute_command("CACHE.GET", key)
        reads.execute()


def test_a_hot_key_is_promoted_read_from_copies_and_stays_current(api, target):
    cache, key = api.cache(api.client(target), hot=HotKeys(min_rate=100)), f"hot:{id(api)}"
    source = owner(target, key)
    cache.set(key, 0)

    def read_from_every_primary():
        heat(source, key)
        heat(source, "theirs{" + key + "}")
        source.call("CONFIG", "RESETSTAT")
        assert [cache.get_or_load(key, never) for _ in range(40)] == [0] * 40
        direct = calls(source, "cache.get")
        return not direct and all(calls(node, "get") for node in primaries(target))

    wait_until(read_from_every_primary)
    assert "theirs" not in str(source.call("HOT.LIST"))
    for n in range(1, 10):
        cache.set(key, n)
        assert {cache.get_or_load(key, never) for _ in range(6)} == {n}
    cache.invalidate(key)
    assert cache.get_or_load(key, lambda: "reloaded") == "reloaded"
    assert source.call("HOT.DEMOTE", key)
    assert cache.get_or_load(key, never) == "reloaded"


def test_a_cool_key_is_left_alone(api, server):
    cache = api.cache(api.client(server), hot=HotKeys(min_rate=1e9))
    heat(server, "k")
    wait_until(lambda: cache.get_or_load("k", lambda: 1) and calls(server, "hot.top") >= 2)
    assert calls(server, "hot.promote") == 0


def test_reads_go_on_when_promotion_is_refused(api, server, caplog):
    server.call("ACL", "SETUSER", "default", "-hot.promote")
    cache = api.cache(api.client(server), hot=HotKeys(min_rate=100))

    def refused():
        heat(server, "k")
        assert cache.get_or_load("k", lambda: 1) == 1
        return "was not promoted" in caplog.text

    wait_until(refused)

import asyncio
from time import monotonic

import cacheguard
import pytest
import redis
from cacheguard import Guard, RedisDown

from tests.client.helpers import Loader, losing_one_reply, never, owner, primaries
from tests.support import as_map, wait_until


def state(node, key="ids"):
    return node.call("EXISTS", key) and as_map(node.call("CBF.INFO", key))["state"]


@pytest.mark.parametrize("key", ["ids", "app:{ids}:guard"])
def test_made_up_ids_reach_no_loader_and_store_nothing(api, target, key):
    client, loader = api.client(target), Loader(lambda ids: dict.fromkeys(ids, "row"))
    cache = api.cache(client)
    guard = api.guard(client, key, lambda: range(2500), capacity=1_000_000)
    guard.load()
    assert all(owner(target, key).call("CBF.MEXISTS", key, *range(2500)))
    assert cache.get_or_load("p:-1", never, guard=guard, item=-1) is None
    page = cache.get_or_load_many(range(2498, 2520), loader, key="p:{}".format, guard=guard)
    assert page == {2498: "row", 2499: "row"}
    assert sum(node.call("DBSIZE") for node in primaries(target)) == 4


def test_it_follows_inserts_and_deletes(api, target):
    guard = api.guard(api.client(target), "ids", lambda: [1])
    guard.load()
    seen_at_commit = []
    guard.add(2, lambda: seen_at_commit.append(guard.might_contain(2)))
    assert seen_at_commit == [True]
    assert not guard.remove(1, lambda: 0)
    assert guard.remove(2, lambda: 1)
    assert (guard.might_contain(1), guard.might_contain(2)) == (True, False)


def test_a_missing_guard_lets_loads_through_and_builds_itself(api, target):
    client, items = api.client(target), Loader([1], gated=True)
    guard = api.guard(client, "ids", items if api.package is cacheguard else slowly(items))
    guard.add(3, lambda: None)
    assert api.cache(client).get_or_load("p:2", lambda: "row", guard=guard, item=2) == "row"
    items.gate.set()
    wait_until(lambda: not guard.might_contain(2))
    assert guard.might_contain(1)


def slowly(items):
    async def each():
        for item in await asyncio.to_thread(items):
            yield item

    return each


def test_it_rebuilds_after_a_restart(api, start_server):
    server, rows = start_server(appendonly="yes"), [1]
    guard = api.guard(api.client(server), "ids", lambda: rows)
    guard.load()
    rows.append(2)
    server.restart()
    assert state(server) == b"loading"
    wait_until(lambda: not guard.might_contain(3), ignore=(RedisDown,))
    assert [server.call("CBF.COUNT", "ids", n) for n in rows] == [1, 1]


def test_of_many_processes_one_scans_the_table(server, submit):
    items = Loader([1], gated=True)
    guards = [Guard(server.client(), "ids", items, capacity=10, longest_commit=0) for _ in range(4)]
    loads = [submit(guard.load) for guard in guards]
    server.wait_blocked(3)
    items.gate.set()
    assert [load.result() for load in loads] == [None] * 4
    assert len(items.calls) == 1


def test_a_rebuild_between_the_add_and_the_commit_loses_no_id(api, server):
    guard = api.guard(api.client(server), "ids", lambda: [])
    guard.load()
    guard.add(1, lambda: guard.load(force=True))
    assert guard.might_contain(1)


@pytest.mark.parametrize("loss", ["nothing", "everything"])
def test_a_rebuild_finds_the_row_of_a_writer_that_never_comes_back(api, server, submit, loss):
    def table():
        return [1] if monotonic() >= visible_at else []

    guard = api.guard(api.client(server), "ids", table, longest_commit=1)
    commit = Loader(None, gated=True)
    submit(guard.add, 1, commit)
    assert commit.started.wait(20)
    if loss == "everything":
        server.restart()
    visible_at = monotonic() + 1
    wait_until(lambda: guard.load(force=True) is None, ignore=(RedisDown,))
    answers = guard.might_contain(1), guard.might_contain(2)
    commit.gate.set()
    assert answers == (True, False)


def test_a_commit_that_raises_after_a_rebuild_loses_no_id(api, server):
    def commit():
        guard.load(force=True)
        raise OSError("committed, but the reply was lost")

    guard = api.guard(api.client(server), "ids", lambda: [])
    with pytest.raises(OSError, match="committed"):
        guard.add(1, commit)
    assert guard.might_contain(1)


def test_an_outage_after_the_commit_is_an_error_only_if_the_id_is_in_doubt(api, server):
    api.guard(api.client(server), "ids", lambda: [], longest_commit=600).add(1, server.kill)
    server.start()
    with pytest.raises(RedisDown):
        api.guard(api.client(server), "ids", lambda: []).add(1, server.kill)


def test_a_rebuild_after_the_delete_is_not_deleted_from(api, server):
    # The new build holds the id for another row, as it might seem to by a false positive.
    guard = api.guard(api.client(server), "ids", lambda: [1])
    guard.load()
    assert guard.remove(1, lambda: guard.load(force=True) or True)
    assert guard.might_contain(1)


def test_a_removal_sent_twice_counts_once(server):
    client, lost = losing_one_reply(server, "CBF.DEL")
    with client:
        guard = Guard(client, "ids", lambda: [1, 1], capacity=10, longest_commit=0)
        guard.load()
        guard.remove(1, lambda: True)
    assert lost
    assert server.call("CBF.COUNT", "ids", 1) == 1


def test_a_load_that_fails_or_spans_a_promotion_is_not_vouched_for(server):
    def failing():
        yield 1
        raise OSError

    def promoted():
        yield 1
        server.call("DEBUG", "CHANGE-REPL-ID")

    for items, error in (failing, OSError), (promoted, RedisDown):
        with pytest.raises(error):
            Guard(server.client(), "ids", items, capacity=10, longest_commit=0).load()
        assert state(server) == b"loading"


def test_bad_arguments_are_refused(api, server):
    client = api.client(server)
    with pytest.raises(TypeError, match="function"):
        api.guard(client, "ids", iter([1]))
    with pytest.raises(ValueError, match="longest_commit"):
        api.guard(client, "ids", lambda: [1], longest_commit=-1)
    guard = api.guard(client, "ids", lambda: [1])
    with pytest.raises(ValueError, match="item"):
        api.cache(client).get_or_load("k", never, guard=guard)
    server.call("SET", "ids", "precious")
    with pytest.raises(redis.ResponseError, match="WRONGTYPE"):
        guard.load(force=True)
    assert server.call("GET", "ids") == b"precious"

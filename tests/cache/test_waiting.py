"""When a caller waits, how the wait ends, and what it leaves behind."""

import re

import pytest
from redis import ResponseError

from tests.cache.helpers import BUSY, Cache, answer, getorload, granted, hit, told
from tests.support import wait_until


def test_without_wait_nobody_blocks(cache):
    cache.lease("k", "LEASE 600000")
    assert cache.read("k") == cache.read("k", "WAIT 0") == BUSY


def test_wait_counts_as_zero_inside_multi_and_scripts(cache):
    cache.lease("k", "LEASE 600000")
    command = getorload("k", "WAIT 600000")
    assert answer(*cache.atomically(command)) == BUSY
    assert answer(cache("EVAL", b"return redis.call(unpack(ARGV))", 0, *command)) == BUSY


def test_a_fill_inside_multi_or_a_script_answers_the_waiters(cache):
    tokens = {key: cache.lease(key) for key in "ab"}
    waiters = [cache.waiter(key) for key in "ab"]
    assert cache.atomically(("CACHE.FILL a", tokens["a"], "v"), "DEL a") == [1, 1]
    cache("EVAL", b"return redis.call(unpack(ARGV))", 0, "CACHE.FILL b", tokens["b"], "v")
    assert [told(waiter) for waiter in waiters] == [hit(b"v")] * 2


def test_each_wait_ends_at_its_own_timeout(cache):
    token, patient = cache.lease("k", "LEASE 600000"), cache.waiter("k")
    start = cache.now()
    assert Cache(cache.server).read("k", "WAIT 100") == BUSY
    assert cache.now() - start >= 100
    cache("CACHE.FILL k", token, "v")
    assert told(patient) == hit(b"v")


def test_a_fill_in_the_instant_of_the_timeout_gives_exactly_one_reply(cache, server):
    waiter = server.connect()
    for key in range(100):
        token = cache.lease(key)
        waiter.send(*getorload(key, "WAIT 2"))
        cache.pipeline([("DEBUG SLEEP", key % 5 / 1000), ("CACHE.FILL", key, token, "v")])
        assert told(waiter) in {BUSY, hit(b"v")}
        assert waiter.call("ECHO", key) == b"%d" % key


def test_a_crowd_is_answered_over_several_turns_and_not_overtaken_by_its_deadlines(cache, server):
    token = cache.lease("k", "LEASE 600000")
    cache.lease("other", "LEASE 600000")
    other = cache.waiter("other", "WAIT 3000").send("INFO", "cacheguard")
    crowd = cache.waiters(300, "k", "WAIT 3000")
    last = server.connect()
    last_id = last.call("CLIENT", "ID")
    last.send(*getorload("k", "WAIT 60000"))
    server.wait_blocked(len(crowd) + 2)
    _, info, killed, _ = cache.atomically(
        ["CACHE.FILL k", token, "v"],
        "INFO cacheguard",
        ["CLIENT KILL ID", last_id],
        "DEBUG SLEEP 3",
    )
    # Neither the FILL nor another key's timeout has to wait for the whole crowd.
    assert told(other) == BUSY
    for report in info, other.read():
        assert int(re.search(rb"cacheguard_waiters:(\d+)", report)[1]) > 150
    assert killed == 1
    assert [told(waiter) for waiter in crowd] == [hit(b"v")] * len(crowd)
    assert [waiter.call("ECHO", "next") for waiter in crowd] == [b"next"] * len(crowd)
    assert cache.stat("waiters") == 0


def test_a_lease_for_a_waiter_that_is_killed_in_the_same_instant_passes_on(cache, server):
    token, doomed = cache.lease("k"), server.connect()
    doomed_id = doomed.call("CLIENT", "ID")
    doomed.send(*getorload("k", "WAIT 60000 LEASE 600000"))
    server.wait_blocked(1)
    waiter = cache.waiter("k")
    assert cache.atomically(("CACHE.CANCEL k", token), ("CLIENT KILL ID", doomed_id)) == [1, 1]
    assert cache("CACHE.FILL k", granted(waiter), "v") == 1


def test_client_unblock_ends_a_wait_from_redis_7_4(cache, server):
    token, waiter = cache.lease("k"), server.connect()
    waiter_id = waiter.call("CLIENT", "ID")
    waiter.send(*getorload("k", "WAIT 60000"))
    server.wait_blocked(1)
    if server.version < (7, 4):
        # Redis 7.0 and 7.2 could lose the reply of a waiter that has just been answered.
        assert cache("CLIENT UNBLOCK", waiter_id) == 0
        cache("CACHE.FILL k", token, "v")
        assert told(waiter) == hit(b"v")
        return
    assert cache("CLIENT UNBLOCK", waiter_id) == 1
    assert told(waiter) == BUSY
    cache("CACHE.CANCEL k", token)
    cache.lease("k")


def test_client_unblock_right_after_the_answer_leaves_one_reply(cache, server):
    token, waiter = cache.lease("k"), server.connect()
    waiter_id = waiter.call("CLIENT", "ID")
    waiter.send(*getorload("k", "WAIT 60000"))
    server.wait_blocked(1)
    cache.pipeline([("CACHE.FILL k", token, "v"), ("CLIENT UNBLOCK", waiter_id)])
    assert told(waiter) in {hit(b"v"), BUSY}
    assert waiter.call("PING") == b"PONG"


def test_resp2_and_resp3_waiters_get_the_same_answer(cache, server):
    token = cache.lease("k")
    waiters = [server.connect(protocol).send(*getorload("k", "WAIT 60000")) for protocol in (2, 3)]
    server.wait_blocked(2)
    cache("CACHE.FILL k", token, "v")
    assert [waiter.read() for waiter in waiters] == [[b"hit", b"v", None]] * 2


def test_waiters_past_the_limit_are_refused_until_there_is_room(cache):
    cache("CONFIG SET cacheguard.max-waiters 3")
    cache.lease("k")
    waiters = cache.waiters(3, "k")
    with pytest.raises(ResponseError, match="max-waiters"):
        cache.read("k", "WAIT 60000")
    assert cache.read("k") == BUSY
    waiters[0].close()
    cache.wait_stat("waiters", 2)
    cache.waiter("k")


def test_leases_past_the_limit_are_refused_until_there_is_room(cache):
    cache("CONFIG SET cacheguard.max-leases 3")
    cache("SET cached v")
    tokens = [cache.lease(key) for key in "abc"]
    with pytest.raises(ResponseError, match="max-leases"):
        cache.read("d")
    assert (cache.read("cached"), cache("EXISTS d")) == (hit(b"v"), 0)
    cache("CACHE.FILL a", tokens[0], "v")
    cache.lease("d")


def test_dead_loaders_do_not_use_up_the_limit_of_leases(cache):
    cache("CONFIG SET cacheguard.max-leases 3")
    for key in range(10):
        cache.lease(key, "LEASE 1")
        cache.let_pass(5)


@pytest.mark.parametrize("ending", ["timeout", "disconnect", "kill", "answer"])
def test_waiters_leave_no_memory_behind(cache, server, ending):
    def come_and_go(batch):
        key = b"%d" % batch * 100
        token = cache.lease(key)
        waiters = [server.connect() for _ in range(150)]
        for waiter in waiters:
            waiter.send(*getorload(key, "WAIT", 1 if ending == "timeout" else 600_000))
        if ending == "timeout":
            assert {told(waiter) for waiter in waiters} == {BUSY}
        else:
            cache.wait_stat("waiters", 150)
        if ending == "kill":
            cache("CLIENT KILL TYPE normal")
            server.redis.connection_pool.disconnect()
        if ending == "answer":
            cache("CACHE.FILL", key, token, b"v" * 1000)
        for waiter in waiters:
            waiter.close()
        cache.wait_stat("waiters", 0)
        cache.pipeline([("CACHE.CANCEL", key, token), ("DEL", key)])
        wait_until(lambda: server.info("clients")["connected_clients"] == 2)
        return server.info("memory")["used_memory"]

    warm = max(come_and_go(batch) for batch in range(2))
    for batch in range(2, 8):
        come_and_go(batch)
    wait_until(lambda: server.info("memory")["used_memory"] < warm + 50_000, "memory to fall", 5)

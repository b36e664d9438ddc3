"""Side by side with locks that are taken with SET NX PX."""

import time

from tests.lock.helpers import LONG, acquire, enqueue, granted, info, release


def test_a_string_with_a_ttl_is_a_held_lock(server, r):
    r.set("k", "old", nx=True, px=LONG)
    assert acquire(server, "ann") is None
    assert release(server, "old") == 0
    assert server.call("LOCK.EXTEND", "k", "old", "EX", 1) == 0
    assert info(server) == {"mode": "external", "permits": None, "holders": [], "waiters": 0}
    assert r.get("k") == b"old"
    assert r.ttl("k") > 1


def test_waiters_get_the_lock_in_order_once_the_string_is_deleted(server, r):
    r.set("k", "old", nx=True, px=LONG)
    first, second = enqueue(server, "ann"), enqueue(server, "bob")
    r.delete("k")
    assert granted(first) == "ann"
    assert not r.set("k", "old", nx=True, px=LONG)
    release(server, "ann")
    assert granted(second) == "bob"
    release(server, "bob")
    assert r.set("k", "old", nx=True, px=LONG)


def test_a_waiter_gets_the_lock_once_the_string_expires(server, r):
    start = time.time()
    r.set("k", "old", nx=True, px=200)
    assert acquire(server, "ann", "WAIT", 5000) / 1e6 >= start + 0.199


def test_waiters_go_on_waiting_when_a_string_replaces_the_lock(server, r):
    acquire(server, "ann")
    waiter = enqueue(server, "bob")
    r.set("k", "old", px=LONG)
    assert not waiter.has_reply(0.05)
    r.delete("k")
    assert granted(waiter) == "bob"

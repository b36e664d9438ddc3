"""The checker can fail: each rule on a history made to break it, and several on a real server."""

import pytest
from redis import ResponseError

from tests.failure.checker import MAXLOADS, PERMITS, RULES, violations
from tests.failure.history import Op
from tests.failure.load import Load

pytestmark = pytest.mark.once


def op(kind, at, reply, key="k", **facts):
    return Op(kind, key, at, at + 0.01, reply, facts=facts)


def lease(at, token, key="k"):
    return op("read", at, [b"load", None, token], key, ttl=1)


def grant(at, fence, mode=""):
    return op("acquire", at, [b"owner", fence], mode=mode, ttl=1)


def publish(at, version):
    return op("publish", at, b"OK", version=version)


# Each history is sound without its last operation.
BROKEN = [
    ("every_command_is_answered", [op("end", 1, ConnectionError()), op("end", 2, TimeoutError())]),
    (
        "errors_are_retryable",
        [op("end", 1, ResponseError("TRYAGAIN")), op("end", 2, ResponseError("ERR internal"))],
    ),
    (
        "invalidation_wins",
        [
            op("write", 1, 1, version=2, grace=False),
            op("read", 1.005, [b"hit", b"1", None]),
            op("read", 2, [b"stale", b"1", None]),
        ],
    ),
    (
        "invalidation_wins",
        [
            op("write", 1, 1, version=2, grace=True),
            op("read", 2, [b"stale", b"1", None]),
            op("read", 3, [b"hit", b"1", None]),
        ],
    ),
    ("a_key_has_two_leases_at_most", [lease(at, at) for at in (1, 2.1, 2.2, 2.3)]),
    ("an_origin_stays_under_its_cap", [lease(1, n + 1, key=n) for n in range(MAXLOADS + 1)]),
    ("tokens_are_never_reused", [lease(1, b"a"), lease(3, b"b"), lease(5, b"a")]),
    ("locks_exclude", [grant(1, 1), grant(2.1, 2), grant(2.2, 3)]),
    ("locks_exclude", [grant(1, 1, "SHARED"), grant(1.1, 2, "SHARED"), grant(1.2, 3)]),
    ("locks_exclude", [grant(1, n, f"PERMITS {PERMITS}") for n in range(PERMITS + 1)]),
    ("fences_rise", [grant(1, 1), grant(3, 2), grant(5, 2)]),
    (
        "a_held_lock_is_kept",
        [op("release", 3, 0, grant=grant(1, 1)), op("release", 5.5, 0, grant=grant(5, 2))],
    ),
    (
        "filters_have_no_false_negatives",
        [op("lookup", 2, reply, add=op("add", 1, 1)) for reply in (1, 0)],
    ),
    (
        "a_guard_refuses_no_row",
        [op("guarded read", 1, [s, None, None]) for s in (b"busy", b"absent")],
    ),
    (
        "sync_covers_every_copy",
        [
            op("copy read", 1.1, b"1"),
            op("sync", 1.2, 1, write=publish(1, 2)),
            op("copy read", 1.3, b"1"),
        ],
    ),
    (
        "copies_lag_one_lease_at_most",
        [publish(1, 2), op("copy read", 1.9, b"1"), op("copy read", 2.1, b"1")],
    ),
    (
        "copies_never_go_back",
        [publish(1, 2), op("copy read", 1.1, b"2"), op("copy read", 1.2, b"1")],
    ),
]


@pytest.mark.parametrize(("rule", "history"), BROKEN, ids=[rule for rule, _ in BROKEN])
def test_a_rule_finds_its_own_violation_and_nothing_before_it(rule, history):
    assert violations(history[:-1]) == {}
    assert violations(history).keys() == {rule}


def test_no_rule_is_untried():
    assert {rule for rule, _ in BROKEN} == {rule.__name__ for rule in RULES}


def test_a_server_that_goes_back_to_an_old_snapshot_is_caught(server):
    with Load([server]) as load:
        load.progress()
        server.call("SAVE")
        for _ in range(15):
            load.progress(3)
            server.call("DEBUG", "RELOAD", "NOSAVE")
        server.call("DEL", load.anchor.key)
        load.progress()
    assert load.violations().keys() >= {
        "invalidation_wins",
        "locks_exclude",
        "a_held_lock_is_kept",
        "filters_have_no_false_negatives",
    }

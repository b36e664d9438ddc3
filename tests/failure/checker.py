"""The module's guarantees, as rules over a recorded history.

A rule yields a violation only where the clients' own clocks prove one. Doubtful operations bind
nobody and are bound by nothing, which is the loss of unreplicated writes that the manual states.
"""

from bisect import bisect_left
from collections import defaultdict
from itertools import accumulate, pairwise

from redis import ResponseError

from tests.cache.helpers import RETRYABLE

MAXLOADS, PERMITS = 3, 2
COPY_LEASE = 1.0
# The servers count whole milliseconds, on another clock.
TICK = 0.003


def certain(history, *kinds):
    return [op for op in history if op.kind in kinds and op.certain]


def grouped(ops, by):
    groups = defaultdict(list)
    for op in ops:
        groups[by(op)].append(op)
    return groups.values()


def floor(marks):
    """From (time, version) marks, a function that gives the highest version before a time."""
    marks = sorted(marks)
    times, highest = [at for at, _ in marks], [0, *accumulate((v for _, v in marks), max)]
    return lambda at: highest[bisect_left(times, at)]


def held(op):
    """The time in which a lease or a lock was surely its holder's."""
    return op.end, min(op.facts.get("given_up", float("inf")), op.start + op.facts["ttl"] - TICK)


def together(ops):
    """At each grant, all that were surely held at that moment."""
    holding = []
    for op in sorted(ops, key=held):
        if held(op)[0] < held(op)[1]:
            holding = [other for other in holding if held(other)[1] > op.end] + [op]
            yield holding


def every_command_is_answered(history):
    return (op for op in history if isinstance(op.reply, TimeoutError))


def errors_are_retryable(history):
    for op in history:
        expected = (*RETRYABLE, "LOADING", *op.facts.get("may_fail", ()))
        if isinstance(op.reply, ResponseError) and not str(op.reply).startswith(expected):
            yield op


def invalidation_wins(history):
    for ops in grouped(certain(history, "write", "read"), lambda op: op.key):
        writes = [op for op in ops if op.kind == "write"]
        fresh = floor((op.end, op.facts["version"]) for op in writes)
        stale = floor((op.end, op.facts["version"]) for op in writes if not op.facts["grace"])
        for op in ops:
            if op.kind == "read" and op.reply[1] is not None:
                least = fresh if op.reply[0] == b"hit" else stale
                if int(op.reply[1]) < least(op.start):
                    yield op


def leases(history):
    return [op for op in certain(history, "read") if op.reply[2]]


def a_key_has_two_leases_at_most(history):
    for ops in grouped(leases(history), lambda op: (op.run_id, op.key)):
        yield from (out for out in together(ops) if len(out) > 2)


def an_origin_stays_under_its_cap(history):
    for ops in grouped(leases(history), lambda op: op.run_id):
        yield from (out for out in together(ops) if len(out) > MAXLOADS)


def tokens_are_never_reused(history):
    return (ops for ops in grouped(leases(history), lambda op: op.reply[2]) if len(ops) > 1)


def grants_by_lock(history):
    return grouped([op for op in certain(history, "acquire") if op.reply], lambda op: op.key)


def locks_exclude(history):
    room = {"": 1, "SHARED": float("inf"), f"PERMITS {PERMITS}": PERMITS}
    for grants in grants_by_lock(history):
        for holders in together(grants):
            if len(holders) > min(room[op.facts["mode"]] for op in holders):
                yield holders


def fences_rise(history):
    for grants in grants_by_lock(history):
        in_order = [holders[-1] for holders in together(grants) if not holders[-1].facts["mode"]]
        yield from (pair for pair in pairwise(in_order) if pair[0].reply[1] >= pair[1].reply[1])


def a_held_lock_is_kept(history):
    for op in certain(history, "release"):
        grant = op.facts["grant"]
        if op.reply == 0 and grant.certain and op.end < grant.start + grant.facts["ttl"] - TICK:
            yield op


def filters_have_no_false_negatives(history):
    for op in certain(history, "lookup"):
        if op.reply == 0 and op.facts["add"].certain:
            yield op


def a_guard_refuses_no_row(history):
    """Even one whose add was lost: a promotion puts the guard back to loading."""
    return (op for op in certain(history, "guarded read") if op.reply[0] == b"absent")


def copy_reads(history):
    return [op for op in certain(history, "copy read") if op.reply is not None]


def sync_covers_every_copy(history):
    writes = [(op.end, op.facts["write"]) for op in certain(history, "sync") if op.reply == 1]
    least = floor((at, write.facts["version"]) for at, write in writes if write.certain)
    return (op for op in copy_reads(history) if int(op.reply) < least(op.start))


def copies_lag_one_lease_at_most(history):
    """Counted from when the last replaced primary stopped taking itself for one."""
    deposed = max(
        (op.end for op in history if op.kind == "publish" and op.answered and op.doubtful),
        default=0,
    )
    writes = certain(history, "publish")
    least = floor((max(op.end, deposed) + COPY_LEASE + TICK, op.facts["version"]) for op in writes)
    return (op for op in copy_reads(history) if int(op.reply) < least(op.start))


def copies_never_go_back(history):
    kept = {op.facts["version"] for op in certain(history, "publish")}
    for reads in grouped(copy_reads(history), lambda op: (op.node, op.key)):
        least = floor((op.end, int(op.reply)) for op in reads if int(op.reply) in kept)
        yield from (op for op in reads if int(op.reply) < least(op.start))


RULES = [
    every_command_is_answered,
    errors_are_retryable,
    invalidation_wins,
    a_key_has_two_leases_at_most,
    an_origin_stays_under_its_cap,
    tokens_are_never_reused,
    locks_exclude,
    fences_rise,
    a_held_lock_is_kept,
    filters_have_no_false_negatives,
    a_guard_refuses_no_row,
    sync_covers_every_copy,
    copies_lag_one_lease_at_most,
    copies_never_go_back,
]


def violations(history):
    """The first violation of each rule that has one."""
    return {rule.__name__: found for rule in RULES if (found := next(iter(rule(history)), None))}

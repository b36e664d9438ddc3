"""The benchmark harness measures real work, and judges it rightly."""

from functools import partial

import pytest

from benches.harness import (
    Bench,
    Contender,
    Figure,
    Step,
    WrongReply,
    at_least,
    at_most,
    longest_turn,
)
from benches.harness.report import Run, summary, tables

pytestmark = [pytest.mark.once, pytest.mark.native]


@pytest.fixture
def bench():
    with Bench(rounds=3) as bench:
        yield bench


@pytest.fixture
def server(bench):
    return bench.server(module=None)


@pytest.mark.parametrize(
    "step",
    [
        Step([("NO.SUCH.COMMAND",)], lambda reply: True),
        Step([("ECHO", "right")] * 150 + [("ECHO", "wrong")], b"right"),
        Step([("GET", "missing")], lambda reply: reply is not None, timed=False),
    ],
)
def test_an_error_or_a_wrong_reply_never_passes_for_speed(bench, server, step):
    with pytest.raises(WrongReply):
        bench.costs(Contender("wrong", server, step, Step([("PING",)], b"PONG")))


def test_only_timed_cpu_work_is_charged(bench, server):
    spin = [("FCALL", bench.lua(server, "for i = 1, 3e6 do end return 1"), 0)]
    sleep = Step([("DEBUG", "SLEEP", 0.03)], b"OK")
    working, sleeping = bench.costs(
        Contender("working", server, Step(spin, 1)),
        Contender("sleeping", server, Step(spin, 1, timed=False), sleep),
    )
    assert working.over(sleeping) > 3


def test_the_longest_turn_is_that_of_the_longest_command(bench, server):
    wire = bench.wire(server)
    spin = bench.lua(server, "for i = 1, ARGV[1] + 0 do end return redis.call('INCR', 'done')")

    def longest(loops):
        server.call("DEL", "done")
        start = partial(wire.send, ("FCALL", spin, 0, loops))
        return longest_turn(server, start, lambda: server.call("EXISTS", "done"))

    assert longest(30_000_000) > 3 * longest(1)


def test_a_step_gets_the_replies_of_the_one_before(bench, server):
    draw = Step([("INCR", "counter")] * 2, lambda count: count > 0)
    store = Step(lambda counts: [("SADD", "seen", count) for count in counts], 1)
    bench.costs(Contender("pair", server, draw, store))
    assert server.call("SCARD", "seen") == server.redis.incrby("counter", 0) == 8


def test_only_a_missed_cost_is_profiled(bench):
    ours, theirs = Figure("ours", 30, "ns", in_module=lambda: 4.2), Figure("theirs", 20, "ns")
    bench.report("missed", ours, theirs, at_most(1))
    bench.report("met", ours, theirs, at_most(2))
    results = [row.result for row in bench.outcome.rows]
    assert results == ["1.5x (30 / 20 ns; module 4)", "1.5x (30 / 20 ns)"]


def test_the_table_tells_met_from_missed(bench):
    ours, theirs = Figure("ours", 30, "ns"), Figure("theirs", 20, "ns")
    bench.report("ratio", ours, theirs, at_most(1.4))
    bench.report("alone", ours, target=at_least(30))
    run = Run("Redis", "a machine", {"suite.job": bench.outcome})
    page = tables([run])["suite"]
    assert "| ratio | ours / theirs | ≤ 1.4x | 1.5x (30 / 20 ns) **missed** |" in page
    assert "| alone | ours | ≥ 30 ns | 30 ns met |" in page
    assert "1 of 2 targets met" in summary(run)

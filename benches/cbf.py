"""Filters are full, at an error rate of 1 %, and items are 14 bytes. A batch is 500 items, and its
cost is given for each item. The protocol's floor is SMISMEMBER on a missing key. RedisBloom's Bloom
(BF) and cuckoo (CF) filters take part when CACHEGUARD_REDISBLOOM names its library.
"""

import os
import random
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import count

from tests.support import Server, wait_until

from .harness import (
    Bench,
    Command,
    Contender,
    Figure,
    Reply,
    Step,
    WrongReply,
    at_most,
    encode,
    job,
    main_thread_ns,
)

BATCH = 500
ROUND = 20 * BATCH
KEY = "filter"

# Item n is "item:" and n in nine digits. Members count up from 0.
_unused = count(500_000_000)


def item(number: int) -> bytes:
    return b"item:%09d" % number


def strangers(amount: int) -> list[bytes]:
    return [item(next(_unused)) for _ in range(amount)]


def members(amount: int, among: int) -> list[bytes]:
    return [item(number) for number in random.sample(range(among), amount)]


@dataclass(frozen=True)
class Kind:
    """One filter's commands."""

    prefix: str
    add_many: tuple[str, ...]
    error_rate: float | None = 0.01

    def reserve(self, capacity: int) -> Command:
        rate = [self.error_rate] if self.error_rate else []
        return (f"{self.prefix}.RESERVE", KEY, *rate, capacity)


CBF = Kind("CBF", ("CBF.MADD", KEY))
BF = Kind("BF", ("BF.MADD", KEY))
CF = Kind("CF", ("CF.INSERT", KEY, "ITEMS"), error_rate=None)


def answers(*allowed: int) -> Callable[[Reply], bool]:
    return lambda reply: set(reply if isinstance(reply, list) else [reply]) <= set(allowed)


class Filter:
    """A filter on a server of its own, filled with `size` of its `capacity` items."""

    def __init__(self, bench: Bench, kind: Kind, server: Server, capacity: int, size: int) -> None:
        self.kind, self.server, self.size = kind, server, size
        self.wire = bench.wire(server)
        self.wire.call(*kind.reserve(capacity))
        # Python cannot encode items as fast as the server takes them, so each block of 10,000 is
        # the first with other leading digits.
        block = encode(batches(kind.add_many, [item(number) for number in range(ROUND)]))
        self.wire.send(("CLIENT", "REPLY", "OFF"))
        for number in range(size // ROUND):
            self.wire.socket.sendall(block.replace(b"item:00000", b"item:%05d" % number))
        self.wire.call("CLIENT", "REPLY", "ON")

    def bits_an_item(self) -> Figure:
        bits = 8 * self.wire.call("MEMORY", "USAGE", KEY) / self.size
        return Figure(self.kind.prefix, bits, "bits")

    def lookups(self, present: bool, many: bool) -> Contender:
        name = self.kind.prefix + (".MEXISTS" if many else ".EXISTS")

        def commands(_: list[Reply]) -> Iterator[Command]:
            amount = ROUND if many else ROUND // 4
            items = members(amount, self.size) if present else strangers(amount)
            return batches((name, KEY), items, BATCH if many else 1)

        step = Step(commands, answers(1) if present else answers(0, 1))
        return Contender(name, self.server, step, items=BATCH if many else 1)

    def adds(self, many: bool, reset: bool) -> Contender:
        """Adds new items. With `reset`, each round starts from the filter as it is now."""
        head = self.kind.add_many if many else (f"{self.kind.prefix}.ADD", KEY)
        amount, size = (ROUND, BATCH) if many else (ROUND // 4, 1)
        steps = [Step(lambda _: batches(head, strangers(amount), size), answers(0, 1))]
        if reset:
            restore = ("RESTORE", KEY, 0, self.wire.call("DUMP", KEY), "REPLACE")
            steps.insert(0, Step([restore], b"OK", timed=False))
        return Contender(head[0], self.server, *steps, items=size)

    def repeats(self, timed: str) -> Contender:
        """Adds members a second time and deletes them again, and times one of the two."""
        items: list[bytes] = []

        def add(_: list[Reply]) -> Iterator[Command]:
            items[:] = members(ROUND, self.size)
            return batches(("CBF.MADD", KEY), items)

        steps = (
            Step(add, answers(0), timed=timed == "CBF.MADD"),
            Step(
                lambda _: batches(("CBF.MDEL", KEY), items), answers(1), timed=timed != "CBF.MADD"
            ),
        )
        return Contender(timed, self.server, *steps, items=BATCH)


def batches(head: tuple[str, ...], items: list[bytes], size: int = BATCH) -> Iterator[Command]:
    return ((*head, *items[at : at + size]) for at in range(0, len(items), size))


def rivals(bench: Bench, capacity: int, size: int) -> list[Filter]:
    """This module's filter, then RedisBloom's Bloom and cuckoo filters if they are at hand."""
    filters = [Filter(bench, CBF, bench.server(), capacity, size)]
    if library := os.environ.get("CACHEGUARD_REDISBLOOM"):
        for kind in (BF, CF):
            filters.append(Filter(bench, kind, bench.server(module=library), capacity, size))
    else:
        bench.note("RedisBloom was not measured: set CACHEGUARD_REDISBLOOM to its library.")
    return filters


def lookup_jobs(filters: list[Filter]) -> dict[str, list[Contender]]:
    """The protocol's floor, and then each filter."""
    step = Step(lambda _: batches(("SMISMEMBER", "none"), strangers(ROUND)), answers(0))
    floor = Contender("SMISMEMBER", filters[0].server, step, items=BATCH)
    return {
        f"Batched lookup of {what}": [floor, *(f.lookups(present, many=True) for f in filters)]
        for present, what in ((True, "members"), (False, "strangers"))
    }


def report_batches(
    bench: Bench, costs: dict[str, list[Figure]], label: str, lookups: float, adds: float
) -> None:
    """`lookups` and `adds` are the most that each may cost, as a share of RedisBloom's."""
    added = costs.pop("Batched add")
    for row, (floor, ours, *theirs) in costs.items():
        bench.report(f"{row}, {label}", ours, floor, at_most(1.7))
        against_each(bench, f"{row}, {label}", [ours, *theirs], lookups)
    # Reported last, since profiling a miss adds items past the capacity.
    against_each(bench, f"Batched add, {label}", added, adds)


def against_each(bench: Bench, row: str, costs: list[Figure], share: float) -> None:
    ours, *theirs = costs
    for rival in theirs:
        bench.report(row, ours, rival, at_most(share))
    if not theirs:
        bench.report(row, ours)


def compare_repeats(bench: Bench, ours: Filter, label: str) -> None:
    again, delete = bench.costs(ours.repeats("CBF.MADD"), ours.repeats("CBF.MDEL"))
    bench.report(f"Batched add of duplicates, {label}", again)
    bench.report(f"Batched delete, {label}", delete)


@job
def small(bench: Bench) -> None:
    """Batches of 500 in a filter of 100,000."""
    label, size = "100,000 items", 100_000

    def jobs(scope: Bench) -> dict[str, list[Contender]]:
        adds = [each.adds(many=True, reset=True) for each in rivals(scope, size, 90_000)[:2]]
        return {"Batched add": adds, **lookup_jobs(rivals(scope, size, size))}

    report_batches(bench, bench.pooled_costs(jobs, takes=4), label, lookups=1, adds=1)
    compare_repeats(bench, Filter(bench, CBF, bench.server(), size, size), label)


@job
def single(bench: Bench) -> None:
    """One item to a command, in a filter of 100,000."""

    def jobs(scope: Bench) -> dict[str, list[Contender]]:
        full, open_ = rivals(scope, 100_000, 100_000), rivals(scope, 100_000, 90_000)[:2]
        return {
            "Single lookup": [each.lookups(True, many=False) for each in full],
            "Single add": [each.adds(many=False, reset=True) for each in open_],
        }

    for depth, how in (100, "pipelined"), (1, "one at a time"):
        for row, costs in bench.pooled_costs(jobs, depth=depth).items():
            against_each(bench, f"{row}, {how}", costs, 1)


@job
def large(bench: Bench) -> None:
    """Batches of 500 in a filter of 10 million."""
    label, size = "10 million items", 10_000_000

    def jobs(scope: Bench) -> dict[str, list[Contender]]:
        # The rounds of adds bring each filter to its capacity.
        filters = rivals(scope, size, size - (bench.rounds_a_take + 1) * ROUND)
        adds = [each.adds(many=True, reset=False) for each in filters]
        return {"Batched add": adds, **lookup_jobs(filters)}

    report_batches(bench, bench.pooled_costs(jobs, takes=4), label, lookups=1 / 3, adds=0.5)
    compare_repeats(bench, Filter(bench, CBF, bench.server(), size, size), label)


@job
def memory(bench: Bench) -> None:
    """Bits an item and the measured error rate, in a full filter of a million."""
    size = 1_000_000
    for rate, most in ((0.01, 19), (0.001, 29)):
        full = Filter(bench, replace(CBF, error_rate=rate), bench.server(), size, size)
        bench.report(f"Bits an item at {rate:.1%}", full.bits_an_item(), target=at_most(most))
        lookups = batches(("CBF.MEXISTS", KEY), strangers(size // 2), ROUND)
        passed = sum(sum(full.wire.call(*lookup)) for lookup in lookups)
        measured = Figure("CBF", 200 * passed / size, "%")
        bench.report(f"Error rate at {rate:.1%}", measured, target=at_most(100 * rate))


# The textbook filter at 1 %: seven 4-bit counters, found by double hashing, in one BITFIELD.
LUA_PROBES = """
local hash = redis.sha1hex(ARGV[1])
local a, b = tonumber(hash:sub(1, 8), 16), tonumber(hash:sub(9, 16), 16)
local c = redis.call(%s)
"""


def lua_form(operation: str, result: str) -> str:
    probes = ", ".join(operation.format(f"(a + {n} * b) % 958506 * 4") for n in range(7))
    command = (
        "'BITFIELD_RO', KEYS[1]" if "GET" in operation else "'BITFIELD', KEYS[1], 'OVERFLOW', 'SAT'"
    )
    return LUA_PROBES % f"{command}, {probes}" + f"return {result}"


@job
def commands(bench: Bench) -> None:
    """Each single-item command against a counting filter in Lua, and the other commands."""
    server = Filter(bench, CBF, bench.server(), 100_000, 90_000).server
    items = strangers(1000)
    least = "math.min(unpack(c))"
    forms = {
        "CBF.ADD": lua_form("'INCRBY', 'u4', {}, '1'", f"{least} == 1 and 1 or 0"),
        "CBF.EXISTS": lua_form("'GET', 'u4', {}", f"{least} > 0 and 1 or 0"),
        "CBF.COUNT": lua_form("'GET', 'u4', {}", least),
        "CBF.DEL": lua_form("'INCRBY', 'u4', {}, '-1'", "1"),
    }
    ours = {name: (name, KEY) for name in forms}
    lua = {name: ("FCALL", bench.lua(server, forms[name]), "1", "lua") for name in forms}

    def contender(name: str, heads: Mapping[str, tuple[str, ...]], timed: str) -> Contender:
        steps = (
            Step(batches(head, items, 1), lambda reply: reply >= 0, timed=command == timed)
            for command, head in heads.items()
            if command in ("CBF.ADD", timed, "CBF.DEL")
        )
        return Contender(name, server, *steps)

    for name in forms:
        module, script = bench.costs(contender(name, ours, name), contender("Lua", lua, name))
        bench.report(f"{name} against Lua", module, script, at_most(0.5))

    keys = [f"guard:{number}" for number in range(500)]
    steps: dict[str, tuple[Command, Callable[[Reply], bool]]] = {
        "CBF.RESERVE": ((0.01, 1000, "GUARD"), b"OK".__eq__),
        "CBF.READY": ((), b"OK".__eq__),
        "CBF.INFO": ((), lambda reply: b"state" in reply),
    }
    for timed in steps:
        life = [
            Step([(name, key, *rest) for key in keys], expect, timed=name == timed)
            for name, (rest, expect) in steps.items()
        ]
        end = Step([("DEL", *keys)], len(keys), timed=False)
        (cost,) = bench.costs(Contender(timed, server, *life, end))
        bench.report(f"{timed}, 1,000 items", cost)


def fingerprint(server: Server) -> Reply:
    """The filter's own figures and a sample of its answers, in which no member may be missing."""
    sample = [item(number) for number in range(0, 200_000_000, 10_000)]
    found = server.call("CBF.MEXISTS", KEY, *sample)
    if not all(found[: len(found) // 2]):
        raise WrongReply("a member is missing")
    return server.call("CBF.INFO", KEY), found


@job
def huge(bench: Bench) -> None:
    """A filter of 100 million items is copied in each way, and freed."""
    size = 100_000_000
    primary = bench.server(appendonly="no", auto_aof_rewrite_percentage=0)
    wire = Filter(bench, CBF, primary, size, size).wire
    expected = fingerprint(primary)

    def copied(label: str, copy: Callable[[], Server]) -> None:
        start = time.monotonic()
        with copy() as server:
            took = Figure("CBF", time.monotonic() - start, "s")
            if fingerprint(server) != expected:
                raise WrongReply(f"the filter differs after: {label}")
        bench.report(f"100 million items: {label}", took)

    def held(command: Command, done: Callable[[], bool]) -> None:
        before = main_thread_ns(primary)
        wire.call(*command)
        # The kernel updates the figure when the thread sleeps, which it may not have done yet.
        wire.call("DEBUG", "SLEEP", 0.001)
        took = Figure("CBF", (main_thread_ns(primary) - before) / 1e6, "ms")
        wait_until(done, f"the end of {command[0]!r}", timeout=120)
        bench.report(f"100 million items: {command[0]!s} holds the server for", took)

    def rewritten() -> bool:
        info = primary.info("persistence")
        return bool(info["aof_rewrites"] and not info["aof_rewrite_in_progress"])

    def freed() -> bool:
        return bool(primary.info("memory")["used_memory"] < 50 << 20)

    copied("full sync of a replica", primary.replica)
    wait_until(lambda: primary.info("persistence")["rdb_bgsave_in_progress"] == 0, "the snapshot")
    primary.call("SAVE")
    copied("start from the RDB", lambda: Server(data=primary.dir))
    primary.call("CONFIG", "SET", "aof-use-rdb-preamble", "no")
    held(("BGREWRITEAOF",), rewritten)
    copied("start from the rewritten AOF", lambda: Server(data=primary.dir, appendonly="yes"))
    primary.call("COPY", KEY, "copy")
    primary.call("CONFIG", "SET", "lazyfree-lazy-user-del", "no")
    held(("DEL", "copy"), lambda: True)
    held(("UNLINK", KEY), freed)
    held(CBF.reserve(size), lambda: True)

"""The cache's main paths, with one condition changed at a time.

One command at a time has no target: it costs little but its system calls, whatever the command.
"""

import random
import time
from dataclasses import replace

from tests.support import Server

from .cache_forms import STALE, STORE, TTL, Forms, key_name, key_names
from .harness import DEPTH, Bench, Command, Commands, Target, Wire, at_most, cheapest, job

HALF = at_most(0.5)
MANY_KEYS = 5_000_000


class Trial:
    """Plain values on one server, entries with a stale window on another."""

    def __init__(self, label: str, plain: Forms, entries: Forms, depth: int = DEPTH) -> None:
        self.label, self.plain, self.entries, self.depth = label, plain, entries, depth
        self.bench = plain.bench
        self.rounds = 1 + self.bench.rounds // 2
        self.target: Target | None = None if depth == 1 and len(plain.value) < 1000 else HALF

    def writes(self) -> None:
        entry, plain, set_ex, *lua = self.bench.costs(
            *self.entries.resizing(Forms.entry_writes),
            *self.plain.resizing(Forms.writes),
            depth=self.depth,
            rounds=self.rounds,
        )
        self.bench.report(f"{self.label}: write", plain, set_ex)
        self.bench.report(f"{self.label}: write", plain, cheapest(*lua), self.target)
        self.bench.report(f"{self.label}: write with STALE", entry, cheapest(*lua), self.target)

    def hits(self) -> None:
        plain, entry, get, lua, lua_stale = self.bench.costs(
            self.plain.hit(),
            self.entries.hit(*STALE),
            self.plain.get(),
            *self.plain.lua_hit(),
            *self.plain.lua_stale_window_hit(),
            depth=self.depth,
            rounds=self.rounds,
        )
        self.bench.report(f"{self.label}: hit", plain, get)
        self.bench.report(f"{self.label}: hit", plain, lua, self.target)
        self.bench.report(f"{self.label}: hit with STALE", entry, lua_stale, self.target)

    def loads(self) -> None:
        forms = replace(self.plain, keys=self.plain.keys[:1000])
        ours, aside, *lua = self.bench.costs(
            forms.load("CACHE.FILL", forms.value),
            forms.cache_aside(),
            *forms.lua_load(STORE, forms.value),
            depth=self.depth,
            rounds=self.rounds,
        )
        self.bench.report(f"{self.label}: miss and fill", ours, aside)
        self.bench.report(f"{self.label}: miss and fill", ours, cheapest(*lua), self.target)


def all_paths(bench: Bench, label: str, count: int, size: int, depth: int) -> None:
    plain, entries = (Forms(bench, bench.server(), key_names(count), b"v" * size) for _ in range(2))
    trial = Trial(label, plain, entries, depth)
    trial.writes()
    trial.hits()
    trial.loads()


@job
def pipelining(bench: Bench) -> None:
    """One command at a time, and short pipelines."""
    all_paths(bench, "One at a time", count=300, size=100, depth=1)
    all_paths(bench, "Pipelines of 16", count=2000, size=100, depth=16)


@job
def sizes(bench: Bench) -> None:
    """Values from 16 bytes to 1 MB, with at most 1 MB of them to a pipeline."""
    for label, size in ("16 B", 16), ("1 KB", 1 << 10), ("64 KB", 1 << 16), ("1 MB", 1 << 20):
        count, depth = min(3000, (8 << 20) // size), min(DEPTH, (1 << 20) // size)
        all_paths(bench, f"{label} values", count, size, depth)


@job
def durability(bench: Bench) -> None:
    """The cost to a primary that has a replica, or an AOF."""
    aof = {"appendonly": "yes", "appendfsync": "everysec", "auto_aof_rewrite_percentage": 0}
    for label, settings in ("With a replica", {}), ("With the AOF", aof):
        plain, entries = (Forms(bench, bench.server(**settings), key_names(3000)) for _ in range(2))
        if not settings:
            plain.server.replica()
            entries.server.replica()
        trial = Trial(label, plain, entries)
        trial.writes()
        trial.loads()


class Scattered(Forms):
    """Draws new keys for each round, so that the processor's caches do not hold them."""

    def commands(self, head: Command, tail: Command) -> Commands:
        return lambda _: [
            (*head, key_name(n), *tail) for n in random.sample(range(MANY_KEYS), 3000)
        ]


POPULATE = """
for n = ARGV[1], ARGV[1] + 9999 do
  redis.call('CACHE.SET', string.format('product:%07d', n), unpack(ARGV, 2))
end
return 1
"""


def finish_rehashing(wire: Wire) -> None:
    wire.call("CONFIG", "SET", "hz", 500)
    while b"rehashing target" in wire.call("DEBUG", "HTSTATS", 0):
        time.sleep(1)
    wire.call("CONFIG", "SET", "hz", 10)


def populate(bench: Bench, *wanted: tuple[Server, Command]) -> list[Forms]:
    """Gives each server five million values, written with its options."""
    starts, all_forms, wires = range(0, MANY_KEYS, 10_000), list[Forms](), []
    for server, options in wanted:
        forms = Scattered(bench, server, paddings=(b"more", b"and more"))
        function, wire = bench.lua(server, POPULATE), bench.wire(server)
        for start in starts:
            wire.send(("FCALL", function, 0, start, forms.value, *TTL, *options))
        all_forms.append(forms)
        wires.append(wire)
    for wire in wires:
        wire.read(len(starts))
        finish_rehashing(wire)
    return all_forms


@job
def many_keys(bench: Bench) -> None:
    """Five million keys."""
    plain, entries = populate(bench, (bench.server(), ()), (bench.server(), STALE))
    trial = Trial("5 million keys", plain, entries)
    trial.hits()
    trial.writes()
    trial.plain = Forms(bench, plain.server, key_names(1000, among=MANY_KEYS))
    trial.loads()

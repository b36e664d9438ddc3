"""Jobs at their usual size and at ten times that. A cost is for each item, so a ratio near 1 means
that the job grows as its input does, and one near 10 that it grows with the square.
"""

import time
from collections.abc import Callable
from dataclasses import replace

from tests.support import Server

from . import cbf, hot, lock
from .cache_forms import TTL, Forms, is_load, key_name, key_names
from .harness import Bench, Contender, Figure, Step, at_most, idle_load, job, longest_turn

TABLE_LIMITS = "--cacheguard.max-origins", "16384", "--cacheguard.hot-max-keys", "4096"


def tenfold(bench: Bench, label: str, usual: int, work: Callable[[Server, int], Contender]) -> None:
    contenders = [work(bench.server(*TABLE_LIMITS), size) for size in (10 * usual, usual)]
    large, small = bench.costs(*contenders, rounds=1 + bench.rounds // 3)
    bench.report(label, replace(large, name=f"{10 * usual:,}"), replace(small, name=f"{usual:,}"))


@job
def tables(bench: Bench) -> None:
    """Filling and emptying the module's tables."""

    def loads(server: Server, count: int) -> Contender:
        forms = Forms(bench, server, key_names(count))
        return forms.load("CACHE.FILL", forms.value)

    def origins(server: Server, count: int) -> Contender:
        forms = Forms(bench, server)
        reads = [
            ("CACHE.GETORLOAD", key, *TTL, "ORIGIN", f"database-{number % count}")
            for number, key in enumerate(forms.keys)
        ]
        return Contender("", server, forms.stored(), Step(reads, [b"hit", forms.value, None]))

    def holders(server: Server, count: int) -> Contender:
        owners = key_names(count)
        return Contender(
            "",
            server,
            Step([lock.acquire("lock", owner, "SHARED") for owner in owners], lock.is_grant),
            Step([("LOCK.RELEASE", "lock", owner) for owner in reversed(owners)], 1),
        )

    def batch(server: Server, count: int) -> Contender:
        cbf.Filter(bench, cbf.CBF, server, 200_000, 100_000)
        items = cbf.strangers(50_000)
        steps = (
            Step(cbf.batches((name, cbf.KEY), items, count), cbf.answers(0, 1))
            for name in ("CBF.MADD", "CBF.MEXISTS", "CBF.MDEL")
        )
        return Contender("", server, *steps, items=count)

    tenfold(bench, "Loads out at once: miss and fill", 10_000, loads)
    tenfold(bench, "Origins: a hit", 1000, origins)
    tenfold(bench, "Holders of one lock: acquire and release", 1000, holders)
    tenfold(bench, "Items in a batch: add, look up and delete", 500, batch)


@job
def timers(bench: Bench) -> None:
    """The timers with ten times their usual work."""
    server, count = bench.quiet_server(), 100_000
    misses = [("CACHE.GETORLOAD", key_name(n), *TTL, "LEASE", 3000) for n in range(count)]
    bench.prepare(server, Step(misses, is_load))
    wire = bench.wire(server)

    def ran_out() -> bool:
        return b"cacheguard_leases_out:0" in wire.call("INFO", "cacheguard")

    if b"cacheguard_leases_timed_out:0" not in wire.call("INFO", "cacheguard"):
        raise TimeoutError("the machine is too busy to set the scene in time")
    longest = Figure("longest turn", longest_turn(server, lambda: None, ran_out), "ms")
    bench.report(f"{count:,} leases run out", longest, target=at_most(1))

    loads = []
    for count in 128, 1280:
        server = bench.server(*TABLE_LIMITS)
        hot.promote_many(bench, server, keys=key_names(count))
        time.sleep(0.3)
        loads.append(Figure(f"{count:,}", idle_load(server).value * 1e4 / count, "µs a second"))
    bench.report("Promoted keys: renewal", loads[1], loads[0])
    longest = Figure("longest turn", hot.longest_turn_within(server, 0.6), "ms")
    bench.report(f"Renewing {count:,} keys", longest, target=at_most(1))

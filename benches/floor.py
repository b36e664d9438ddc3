"""How much of a cost is the server's own.

The stub is a small module in C (`benches/floor.c`). It takes the same requests and gives the same
replies, and makes only the calls into the server that the job's guarantees need. Its command filter
does nothing. Where it misses a target, so must any module that gives those guarantees.
"""

import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

from tests.support import MODULE, Server

from . import lock
from .cache_forms import ORIGIN, STALE, STORE, Forms, key_name
from .cache_scale import populate
from .harness import Bench, Contender, cheapest, job


def build(bench: Bench) -> Path:
    library = Path(bench.keep(tempfile.TemporaryDirectory()), "floor.so")
    source = Path(__file__).with_suffix(".c")
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", "-o", library, source], check=True)
    return library


def forms(bench: Bench, server: Server) -> dict[str, list[Contender]]:
    """Each job in the module's form, then as the bare commands, then in Lua."""
    reads = Forms(bench, server)
    writes = Forms(bench, server, [key_name(20_000 + n) for n in range(5000)])
    loads = Forms(bench, server, [key_name(10_000 + n) for n in range(1000)])
    bench.prepare(server, reads.stored())
    pair, _, bare_pair, lua_pair = lock.pairs(bench, server, lock.KEYS)
    return {
        "Hit": [reads.hit(), reads.get(), *reads.lua_hit()],
        "Hit, with ORIGIN": [reads.hit(*ORIGIN), reads.get(), *reads.lua_hit()],
        "Jittered write": writes.resizing(Forms.writes),
        "Miss and fill": [
            loads.load("CACHE.FILL", loads.value),
            loads.cache_aside(),
            *loads.lua_load(STORE, loads.value),
        ],
        "Acquire and release": [pair, bare_pair, lua_pair],
    }


@job
def stub(bench: Bench) -> None:
    """The stub against each baseline on its own server, and the module against the stub."""
    library = build(bench)

    def jobs(scope: Bench) -> dict[str, list[Contender]]:
        ours, least = (forms(scope, scope.server(module=each)) for each in (MODULE, library))
        return {label: [*ours[label], *least[label]] for label in ours}

    for label, costs in bench.pooled_costs(jobs, takes=4).items():
        # The module's server runs the baselines too, so that both are equally warm.
        module, (floor, bare, *lua) = costs[0], costs[len(costs) // 2 :]
        floor = replace(floor, name="stub")
        bench.report(label, floor, bare)
        bench.report(label, floor, replace(cheapest(*lua), name="Lua"))
        bench.report(label, replace(module, name="module"), floor)


@job
def many_entries(bench: Bench) -> None:
    """Entries that are out of the processor's caches, where the profile charges each miss to the
    code that first touches the value."""
    servers = (bench.server(module=each) for each in (MODULE, build(bench)))
    both = populate(bench, *((server, STALE) for server in servers))
    for label, contenders in (
        ("hit", [forms.hit(*STALE) for forms in both]),
        ("write", [forms.resizing(Forms.entry_writes)[0] for forms in both]),
    ):
        module, floor = bench.costs(*contenders)
        named = replace(module, name="module"), replace(floor, name="stub")
        bench.report(f"5 million keys: {label} with STALE", *named)


@job
def empty_filter(bench: Bench) -> None:
    """What a command filter that does nothing costs plain SET and GET."""
    library = build(bench)

    def jobs(scope: Bench) -> dict[str, list[Contender]]:
        return Forms(scope, scope.server(module=library)).beside_no_module()

    for name, (loaded, plain) in bench.pooled_costs(jobs).items():
        bench.report(f"Plain {name}", replace(loaded, name="stub"), plain)

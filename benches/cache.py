"""The cache's main paths: a hit, a write, a load, and the cost to other keys."""

from dataclasses import replace
from functools import partial

from .cache_forms import ORIGIN, STALE, STORE, TTL, Forms, key_name, key_names
from .harness import Bench, Command, Contender, at_most, cheapest, job


@job
def hit(bench: Bench) -> None:
    """A hit on a plain string."""
    forms = Forms(bench, bench.server())
    bench.prepare(forms.server, forms.stored())
    plain, waiting, origin, get, lua = bench.costs(
        forms.hit(), forms.hit("WAIT", 1000), forms.hit(*ORIGIN), forms.get(), *forms.lua_hit()
    )
    bench.report("Hit", plain, get, at_most(1.35))
    bench.report("Hit", plain, lua, at_most(1 / 3))
    bench.report("Hit, with WAIT", waiting, get)
    bench.report("Hit, with WAIT", waiting, lua, at_most(0.5))
    bench.report("Hit, with ORIGIN, MAXLOADS and TRIP", origin, get, at_most(1.8))
    bench.report("Hit, with ORIGIN, MAXLOADS and TRIP", origin, lua, at_most(0.5))


@job
def write(bench: Bench) -> None:
    """A jittered write, over a value and to a new key."""
    forms = Forms(bench, bench.server(), key_names(5000))
    fresh = [Contender(c.name, c.server, forms.deleted(), *c.steps) for c in forms.writes()]
    uneven = replace(forms, value=b"v" * 70, paddings=(b"v" * 60, b""))
    for label, contenders in (
        ("Jittered write, over a value of another length", forms.resizing(Forms.writes)),
        ("Jittered write, of 70 and 130 bytes in turn", uneven.resizing(Forms.writes)),
        ("Jittered write, over a value of the same length", forms.writes()),
        ("Jittered write, to a new key", fresh),
    ):
        ours, set_ex, *lua = bench.costs(*contenders)
        bench.report(label, ours, set_ex, at_most(1.5))
        bench.report(label, ours, cheapest(*lua), at_most(0.5))


@job
def load(bench: Bench) -> None:
    """A miss and its fill."""
    forms = Forms(bench, bench.server(), key_names(1000))
    ours, entry, aside, *lua = bench.costs(
        forms.load("CACHE.FILL", forms.value),
        forms.load("CACHE.FILL", forms.value, options=STALE),
        forms.cache_aside(),
        *forms.lua_load(STORE, forms.value),
        rounds=3 * bench.rounds,
    )
    bench.report("Miss and fill", ours, aside)
    bench.report("Miss and fill", ours, cheapest(*lua), at_most(0.5))
    bench.report("Miss and fill, with STALE", entry, cheapest(*lua), at_most(0.5))


@job
def entries(bench: Bench) -> None:
    """Reads and writes of values that have a stale window."""
    ours, theirs = Forms(bench, bench.server()), Forms(bench, bench.server())
    bench.prepare(ours.server, ours.stored(*STALE))
    bench.prepare(theirs.server, theirs.stored())
    hit, cache_get, filtered, get, lua, lua_get = bench.costs(
        ours.hit(*STALE),
        ours.command("CACHE.GET", expect=ours.value),
        ours.get(),
        theirs.get(),
        *theirs.lua_stale_window_hit(),
        *theirs.lua(
            "return redis.call('PTTL', KEYS[1]) > ARGV[1] + 0 and redis.call('GET', KEYS[1])",
            STALE[1],
            expect=theirs.value,
        ),
    )
    bench.report("Hit, with STALE", hit, get)
    bench.report("Hit, with STALE", hit, lua, at_most(0.5))
    bench.report("Read-only hit, with STALE", cache_get, lua_get, at_most(0.5))
    bench.report("Old reader", replace(filtered, name="GET of an entry"), get)
    _, *baselines = theirs.resizing(Forms.writes)
    write, set_ex, *luas = bench.costs(*ours.resizing(Forms.entry_writes), *baselines)
    bench.report("Jittered write, with STALE", write, set_ex)
    bench.report("Jittered write, with STALE", write, cheapest(*luas), at_most(0.5))


@job
def bystanders(bench: Bench) -> None:
    """Plain GET and SET of other keys, against a server without the module."""
    others = [key_name(10_000 + n) for n in range(10_000)]

    def jobs(options: Command, scope: Bench) -> dict[str, list[Contender]]:
        forms = Forms(scope, scope.server())
        scope.prepare(forms.server, replace(forms, keys=others).stored(*options))
        return forms.beside_no_module(*(("SET", key, forms.value, *TTL) for key in others))

    for neighbours, options in ("plain values", ()), ("entries", STALE):
        for loaded, plain in bench.pooled_costs(partial(jobs, options)).values():
            bench.report(f"Other keys, beside 10,000 {neighbours}", loaded, plain, at_most(1.05))

"""The cache's other commands and options, each against its Lua form where there is one."""

import random
from dataclasses import replace

from .cache_forms import (
    GET_OR_REFRESH,
    LUA_TOKEN,
    ORIGIN,
    STALE,
    STORE,
    TTL,
    TTL_MS,
    Forms,
    if_leased,
    key_name,
    key_names,
)
from .harness import DEPTH, Bench, Command, Contender, Step, at_most, cheapest, job

# The client puts the version, padded to ten digits, in front of the value.
VERSION = b"0000000007"
IF_NEWER = "if redis.call('GETRANGE', KEYS[1], '0', '9') > ARGV[3] then return 0 end"

# A sorted set holds the leases by their deadline, so that a dead loader frees its place.
# The client supplies the time and the deadline. There is no queue, rate or breaker.
CAPPED_LEASE = """
local value = redis.call('SET', KEYS[1], ARGV[1], 'NX', 'GET', 'PX', '10000')
if value then return value end
if redis.call('ZCARD', 'loads') >= 1000 and redis.call('ZREMRANGEBYSCORE', 'loads', 0, ARGV[2]) == 0
then return redis.call('DEL', KEYS[1]) end
redis.call('ZADD', 'loads', ARGV[3], KEYS[1])
"""

REFILL = f"""
if redis.call('GETDEL', KEYS[1] .. ':lease') ~= ARGV[3] then return 0 end
{STORE} return 1
"""

# A plain Bloom filter in a bitmap, for which the client computes the seven offsets.
GUARDED_LEASE = """
local value = redis.call('GET', KEYS[1])
if value then return value end
for i = 2, 8 do if redis.call('GETBIT', KEYS[2], ARGV[i]) == 0 then return 0 end end
return redis.call('SET', KEYS[1], ARGV[1], 'PX', '10000')
"""


def against_lua(bench: Bench, label: str, ours: Contender, lua: list[Contender]) -> None:
    cost, *lua_costs = bench.costs(ours, *lua, rounds=2 * bench.rounds)
    bench.report(label, cost, cheapest(*lua_costs), at_most(0.5))


@job
def endings(bench: Bench) -> None:
    """A miss that ends in ABSENT, FAIL or CANCEL, and one that is filled under a cap."""
    forms = Forms(bench, bench.server(), key_names(1000))
    for label, end, action in (
        ("Miss, no such row", "CACHE.ABSENT", STORE),
        ("Miss, load fails", "CACHE.FAIL", "redis.call('PSETEX', KEYS[1], '250', 'failed')"),
        ("Miss, load cancelled", "CACHE.CANCEL", "redis.call('DEL', KEYS[1])"),
    ):
        against_lua(bench, label, forms.load(end), forms.lua_load(action, b""))

    lease = forms.each_lua(CAPPED_LEASE, LUA_TOKEN, 0, 10_000, expect=None)
    release = f"redis.call('ZREM', 'loads', KEYS[1]) {if_leased(STORE)}"
    fills = forms.lua(release, TTL_MS, forms.value, LUA_TOKEN, expect=1)
    against_lua(
        bench,
        "Miss and fill, with ORIGIN",
        forms.load("CACHE.FILL", forms.value, options=ORIGIN),
        [Contender("Lua", forms.server, forms.deleted(), lease, *fill.steps) for fill in fills],
    )


@job
def nulls(bench: Bench) -> None:
    """A read of a cached null."""
    ours, theirs = (Forms(bench, bench.server(), key_names(3000), value=b"") for _ in range(2))
    ours.load("CACHE.ABSENT", *TTL).run(bench.wire(ours.server), DEPTH, int)
    bench.prepare(theirs.server, theirs.stored())
    read = ours.command("CACHE.GETORLOAD", *TTL, expect=[b"absent", None, None])
    against_lua(bench, "Cached null", read, theirs.lua_hit())


@job
def stale_values(bench: Bench) -> None:
    """Refreshing a stale value, and reading it meanwhile."""
    ours, theirs = (Forms(bench, bench.server(), key_names(1000)) for _ in range(2))
    value, always_stale = ours.value, 2 * TTL_MS
    written = ours.each("CACHE.SET", value, "PX", 1, *STALE, expect=b"OK", timed=False)
    aged = Step([("DEBUG", "SLEEP", 0.003)], b"OK", timed=False)
    refresh = ours.each("CACHE.GETORLOAD", *TTL, *STALE, expect=lambda r: r[0] == b"refresh")
    steps = ours.deleted(), written, aged, refresh
    lease = theirs.each_lua(GET_OR_REFRESH, LUA_TOKEN, always_stale, expect=[value, b"OK"])
    fills = theirs.lua(REFILL, TTL_MS, value, LUA_TOKEN, expect=1)
    against_lua(
        bench,
        "Refresh and fill",
        Contender("CACHE.GETORLOAD + FILL", ours.server, *steps, ours.ending("CACHE.FILL", value)),
        [Contender("Lua", theirs.server, theirs.stored(), aged, lease, *f.steps) for f in fills],
    )
    for step in steps:
        bench.prepare(ours.server, step)
    bench.prepare(theirs.server, lease)
    against_lua(
        bench,
        "Stale value, while another refreshes it",
        ours.command("CACHE.GETORLOAD", *TTL, *STALE, expect=[b"stale", value, None]),
        theirs.lua(GET_OR_REFRESH, LUA_TOKEN, always_stale, expect=[value, None]),
    )


@job
def guard(bench: Bench) -> None:
    """A made-up id that the filter refuses."""
    server = bench.server()
    wire, draw, bits = bench.wire(server), random.Random(0), 960_000
    wire.call("CBF.RESERVE", "ids", 0.01, 100_000, "GUARD")
    wire.call("CBF.MADD", "ids", *range(100_000))
    wire.call("CBF.READY", "ids")
    made_up = range(100_000, 102_000)
    maybe = wire.call("CBF.MEXISTS", "ids", *made_up)
    refused = [n for n, passes in zip(made_up, maybe, strict=True) if not passes]
    reads = [("CACHE.GETORLOAD", key_name(n), *TTL, "FILTER", "ids", n) for n in refused]

    # At its capacity, half of a Bloom filter's bits are set.
    bitmap = draw.randbytes(bits // 8)
    wire.call("SET", "bitmap", bitmap)
    function = bench.lua(server, GUARDED_LEASE)
    calls: list[Command] = [
        ("FCALL", function, 2, key_name(n), "bitmap", LUA_TOKEN, *offsets)
        for n in made_up
        for offsets in [draw.sample(range(bits), 7)]
        if not all(bitmap[offset // 8] & 128 >> offset % 8 for offset in offsets)
    ]
    ours = Contender("CACHE.GETORLOAD", server, Step(reads, [b"absent", None, None]))
    against_lua(bench, "Miss refused by FILTER", ours, [Contender("Lua", server, Step(calls, 0))])


@job
def consistency(bench: Bench) -> None:
    """Invalidation, and writes that carry a version."""
    forms = Forms(bench, bench.server(), key_names(1000))
    stored = forms.each("SET", VERSION + forms.value, *TTL, expect=b"OK", timed=False)
    for option in (), ("GRACE", 1000), ("AGAIN", 1000):
        label = f"Invalidation, with {option[0]}" if option else "Invalidation"
        ours = forms.command("CACHE.INVALIDATE", *option, expect=1, after=stored)
        cost, delete = bench.costs(ours, forms.command("DEL", expect=1, after=stored))
        bench.report(label, cost, delete)

    tombstone = f"{IF_NEWER} redis.call('PSETEX', KEYS[1], ARGV[1], ARGV[2]) return 1"
    against_lua(
        bench,
        "Invalidation, with VERSION",
        forms.command("CACHE.INVALIDATE", "VERSION", 7, expect=1, after=stored),
        forms.lua(tombstone, 60_000, VERSION, VERSION, expect=1, after=stored),
    )
    theirs = replace(forms, keys=[key_name(1000 + n) for n in range(1000)])
    write = f"{IF_NEWER} {STORE} return 1"
    against_lua(
        bench,
        "Jittered write, with VERSION",
        forms.resizing(lambda f: [f.cache_set("VERSION", 7)])[0],
        theirs.resizing(lambda f: f.lua(write, TTL_MS, VERSION + f.value, VERSION, expect=1)),
    )


@job
def plain_values(bench: Bench) -> None:
    """CACHE.GET and CACHE.EXPIRE."""
    forms = Forms(bench, bench.server(), key_names(5000))
    bench.prepare(forms.server, forms.stored())
    ours, get = bench.costs(forms.command("CACHE.GET", expect=forms.value), forms.get())
    bench.report("Read-only hit", ours, get)
    jittered, expire, *lua = bench.costs(
        forms.command("CACHE.EXPIRE", *TTL, expect=1),
        forms.command("EXPIRE", TTL[1], expect=1),
        *forms.lua("return redis.call('PEXPIRE', KEYS[1], JITTERED)", TTL_MS, expect=1),
    )
    bench.report("Jittered expiry", jittered, expire)
    bench.report("Jittered expiry", jittered, cheapest(*lua), at_most(0.5))


@job
def origins(bench: Bench) -> None:
    """The operator's commands."""
    server = bench.server()
    names = [f"database-{n}" for n in range(10)]
    shed, listing = bench.costs(
        Contender(
            "CACHE.SHED", server, Step([("CACHE.SHED", n, 60_000) for n in names] * 50, b"OK")
        ),
        Contender(
            "CACHE.ORIGINS", server, Step([("CACHE.ORIGINS",)] * 100, lambda r: len(r) == 10)
        ),
    )
    bench.report("Opening a breaker", shed)
    bench.report("Listing 10 origins", listing)

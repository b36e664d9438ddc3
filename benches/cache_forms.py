"""Each job of a cache in three forms: the module's, the bare command's, and Lua's.

The Lua forms do the least that gives the job's main guarantee, and leave all else to the client:
it draws the token, and tells a lease from a value by a prefix. As with the module, the lease stands
at the key itself, so that DEL cancels it. They keep no counters and wake no waiters.
"""

import random
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from tests.support import Server

from .harness import Argument, Bench, Command, Commands, Contender, Reply, Step

TTL = ("EX", 300)
TTL_MS = 300_000
STALE = ("STALE", 60_000)
ORIGIN = ("ORIGIN", "catalog", "MAXLOADS", 1000, "TRIP", 5)
LUA_TOKEN = b"lease:5f1d36c2a9b4e870"

# The first is the cheaper on a hit, the second on a miss.
GET_OR_LEASE = (
    "return redis.call('GET', KEYS[1]) or redis.call('SET', KEYS[1], ARGV[1], 'PX', '10000')"
)
LEASE_OR_GET = "return redis.call('SET', KEYS[1], ARGV[1], 'NX', 'GET', 'PX', '10000')"

# A value is stale in the last ARGV[2] milliseconds of its life.
GET_OR_REFRESH = """
local value = redis.call('GET', KEYS[1])
if value and redis.call('PTTL', KEYS[1]) > ARGV[2] + 0 then return value end
return {value, redis.call('SET', KEYS[1] .. ':lease', ARGV[1], 'NX', 'PX', '10000')}
"""

# ARGV[1] and up to 10 % more. Redis 7.0 is slow to format a number, so there the first wins.
JITTERED = (
    "string.format('%d', ARGV[1] * (1 + math.random() / 10))",
    "math.random(ARGV[1], ARGV[1] * 1.1)",
)
STORE = "redis.call('PSETEX', KEYS[1], JITTERED, ARGV[2])"


def if_leased(action: str) -> str:
    """Does `action` if ARGV[3] is the key's lease."""
    return f"if redis.call('GET', KEYS[1]) ~= ARGV[3] then return 0 end {action} return 1"


FILL = if_leased(STORE.replace("JITTERED", JITTERED[0]))


def key_name(number: int) -> str:
    return f"product:{number:07}"


def key_names(count: int, among: int = 0) -> list[str]:
    """`count` of the first `among` keys, in an order that no prefetcher can guess."""
    return [key_name(n) for n in random.Random(0).sample(range(among or count), count)]


def is_load(reply: Reply) -> bool:
    return bool(reply[:2] == [b"load", None] and reply[2])


@dataclass
class Forms:
    """Contenders that each go once through `keys` in a round."""

    bench: Bench
    server: Server
    keys: list[str] = field(default_factory=lambda: key_names(10_000))
    value: bytes = b"v" * 100
    paddings: tuple[bytes, bytes] = (b"more", b"")

    def commands(self, head: Command, tail: Command) -> Commands:
        return [(*head, key, *tail) for key in self.keys]

    def each(self, name: str, *arguments: Argument, expect: Reply, timed: bool = True) -> Step:
        return Step(self.commands((name,), arguments), expect, timed=timed)

    def each_lua(self, body: str, *arguments: Argument, expect: Reply) -> Step:
        function = self.bench.lua(self.server, body)
        return Step(self.commands(("FCALL", function, 1), arguments), expect)

    def command(
        self, name: str, *arguments: Argument, expect: Reply, after: Step | None = None
    ) -> Contender:
        step = self.each(name, *arguments, expect=expect)
        return Contender(name, self.server, *filter(None, [after]), step)

    def lua(
        self, body: str, *arguments: Argument, expect: Reply, after: Step | None = None
    ) -> list[Contender]:
        """One contender, or one for each way to draw the jitter if `body` says JITTERED."""
        bodies = dict.fromkeys(body.replace("JITTERED", jittered) for jittered in JITTERED)
        steps = [self.each_lua(body, *arguments, expect=expect) for body in bodies]
        return [Contender("Lua", self.server, *filter(None, [after]), step) for step in steps]

    def stored(self, *options: Argument) -> Step:
        """An untimed step that gives each key its value."""
        return self.each("CACHE.SET", self.value, *TTL, *options, expect=b"OK", timed=False)

    def deleted(self) -> Step:
        """An untimed step that leaves each key missing."""
        return Step([("DEL", *self.keys)], lambda count: count >= 0, timed=False)

    def hit(self, *options: Argument) -> Contender:
        return self.command("CACHE.GETORLOAD", *TTL, *options, expect=[b"hit", self.value, None])

    def get(self) -> Contender:
        return self.command("GET", expect=self.value)

    def lua_hit(self) -> list[Contender]:
        return self.lua(GET_OR_LEASE, LUA_TOKEN, expect=self.value)

    def lua_stale_window_hit(self) -> list[Contender]:
        return self.lua(GET_OR_REFRESH, LUA_TOKEN, STALE[1], expect=self.value)

    def cache_set(self, *options: Argument) -> Contender:
        return self.command("CACHE.SET", self.value, *TTL, *options, expect=b"OK")

    def set_ex(self) -> Contender:
        return self.command("SET", self.value, *TTL, expect=b"OK")

    def lua_set(self) -> list[Contender]:
        return self.lua(f"{STORE} return 1", TTL_MS, self.value, expect=1)

    def writes(self) -> list[Contender]:
        """The module's write, SET EX, and the Lua forms."""
        return [self.cache_set(), self.set_ex(), *self.lua_set()]

    def entry_writes(self) -> list[Contender]:
        return [self.cache_set(*STALE)]

    def resizing(self, writes: Callable[["Forms"], list[Contender]]) -> list[Contender]:
        """The same writes with two lengths in turn, so that none can reuse the old value's room."""
        first, second = (writes(replace(self, value=self.value + more)) for more in self.paddings)
        pairs = zip(first, second, strict=True)
        return [Contender(a.name, a.server, *a.steps, *b.steps, items=2) for a, b in pairs]

    def beside_no_module(self, *same_keys: Command) -> dict[str, list[Contender]]:
        """Plain SET and GET, here and on a new server that has `same_keys` and no module."""
        bare = replace(self, server=self.bench.server(module=None))
        self.bench.prepare(bare.server, Step(same_keys, b"OK"))
        jobs = {"SET": [self.set_ex(), bare.set_ex()], "GET": [self.get(), bare.get()]}
        for _, baseline in jobs.values():
            baseline.name = "no module"
        return jobs

    def ending(self, name: str, *arguments: Argument) -> Step:
        """The command `name`, with each token that the step before was given."""

        def commands(leases: list[Reply]) -> list[Command]:
            tokens = (lease[2] for lease in leases)
            return [(name, *pair, *arguments) for pair in zip(self.keys, tokens, strict=True)]

        return Step(commands, 1)

    def load(self, end: str, *arguments: Argument, options: Command = ()) -> Contender:
        """A miss, then the command `end` with the token that the miss gave."""

        miss = self.each("CACHE.GETORLOAD", *TTL, *options, expect=is_load)
        name = f"CACHE.GETORLOAD + {end.removeprefix('CACHE.')}"
        return Contender(name, self.server, self.deleted(), miss, self.ending(end, *arguments))

    def cache_aside(self) -> Contender:
        miss, fill = self.each("GET", expect=None), self.set_ex().steps[0]
        return Contender("GET + SET", self.server, self.deleted(), miss, fill)

    def lua_load(self, action: str, value: bytes, lease: str = LEASE_OR_GET) -> list[Contender]:
        """The script `lease`, then `action` if the lease still stands."""
        miss = self.each_lua(lease, LUA_TOKEN, expect=None)
        endings = self.lua(if_leased(action), TTL_MS, value, LUA_TOKEN, expect=1)
        return [Contender("Lua", self.server, self.deleted(), miss, *e.steps) for e in endings]

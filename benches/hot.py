"""Hot keys: how fast copies follow, how well reads spread, and what detection costs and finds.

Values have 100 bytes unless a row says otherwise. The cluster is three primaries on loopback. A
write's delay is the round trip of SET and HOT.SYNC together, so it includes the holders' answers;
500 writes are sent 6 ms apart. The Zipf workload is 300,000 reads with exponent 1.
"""

import random
import time
from itertools import accumulate

from tests.support import Cluster, Server, wait_until

from .cache_forms import Forms, key_name, key_names
from .harness import (
    Bench,
    Contender,
    Figure,
    Step,
    Wire,
    WrongReply,
    at_least,
    at_most,
    cpu_ns,
    idle_load,
    job,
    longest_turn,
    percentile,
)

KEY = "sale:{today}:price"
VALUE = b"x" * 100
PROMOTED = [key_name(1_000_000 + n) for n in range(128)]


def promote_many(
    bench: Bench, server: Server, value: bytes = VALUE, keys: list[str] = PROMOTED
) -> None:
    bench.prepare(server, Step([("SET", key, value) for key in keys], b"OK"))
    bench.prepare(server, Step([("HOT.PROMOTE", key, "FOR", 600_000) for key in keys], bool))
    wire = bench.wire(server)
    wait_until(lambda: wire.call("DBSIZE") >= 2 * len(keys), "the copies")


def follow(source: Wire, copies: dict[bytes, Wire], value: bytes) -> float:
    """Milliseconds from sending a SET until every holder is known to have the value."""
    start = time.perf_counter()
    source.send(("SET", KEY, value), ("HOT.SYNC", KEY, "WAIT", 5000))
    source.read(2)
    spent = time.perf_counter() - start
    if any(holder.call("GET", copy) != value for copy, holder in copies.items()):
        raise WrongReply("a copy has not followed")
    return spent * 1000


@job
def fan_out(bench: Bench) -> None:
    """One key with copies on three primaries: the delay of a write, and the spread of reads."""
    cluster = bench.keep(Cluster(3))
    wires = {node: bench.wire(node) for node in cluster.nodes}
    source = wires[cluster.owner(KEY)]
    source.call("SET", KEY, VALUE)
    holders = {copy: cluster.owner(copy) for copy in source.call("HOT.PROMOTE", KEY)}
    copies = {copy: wires[node] for copy, node in holders.items()}
    wait_until(lambda: all(wire.call("GET", copy) for copy, wire in copies.items()), "the copies")
    source.call("HOT.SYNC", KEY, "WAIT", 5000)

    delays = []
    for number in range(500):
        delays.append(follow(source, copies, b"%0100d" % number))
        # Spaced out, so that the run takes in several of the cluster's own PINGs.
        time.sleep(0.006)
    for label, percent, bound in ("median", 50, 1), ("p99", 99, 5):
        delay = Figure("SET + HOT.SYNC", percentile(delays, percent), "ms")
        bench.report(f"A write reaches three copies, {label}", delay, target=at_most(bound))
    large = [follow(source, copies, bytes([number]) * 2**20) for number in range(20)]
    bench.report(
        "A write of 1 MB reaches three copies, median",
        Figure("SET + HOT.SYNC", percentile(large, 50), "ms"),
    )

    follow(source, copies, VALUE)
    reads = {copy: Step([("GET", copy)] * 100, VALUE) for copy in copies}
    before = [cpu_ns(node) for node in cluster.nodes]
    for copy in random.Random(0).choices(list(copies), k=6000):
        reads[copy].run(copies[copy], [], 100, int)
    spent = [cpu_ns(node) - start for node, start in zip(cluster.nodes, before, strict=True)]
    share = Figure("GET of a random copy", 100 * max(spent) / sum(spent), "%")
    bench.report("The busiest primary's share of CPU time", share, target=at_most(40))


@job
def bystanders(bench: Bench) -> None:
    """Plain GET and SET beside 128 promoted keys, against a server without the module."""
    same_keys = [("SET", key + end, VALUE) for key in PROMOTED for end in ("", ":copy")]

    def jobs(scope: Bench) -> dict[str, list[Contender]]:
        forms = Forms(scope, scope.server())
        promote_many(scope, forms.server)
        return forms.beside_no_module(*same_keys)

    for loaded, plain in bench.pooled_costs(jobs, takes=20).values():
        bench.report("Other keys, beside 128 promoted ones", loaded, plain, at_most(1.05))


@job
def detection(bench: Bench) -> None:
    """HOT.TOP on Zipf reads of a million keys."""
    server, keys = bench.server(), range(1_000_000)
    ranks = random.Random(0).choices(
        keys, cum_weights=list(accumulate(1 / (rank + 1) for rank in keys)), k=300_000
    )
    wire, reads = bench.wire(server), Step([("GET", key_name(rank)) for rank in ranks], None)
    reads.run(wire, [], 1000, int)
    top = {name.decode() for name, _ in wire.call("HOT.TOP")}
    found = Figure("HOT.TOP", len(top & {key_name(rank) for rank in range(10)}), "keys")
    bench.report("Found of the top 10 of a Zipf million", found, target=at_least(9))
    memory = server.info("cacheguard")["cacheguard_hot_detector_bytes"]
    bench.report(
        "The detector's memory", Figure("HOT.TOP", memory / 1000, "kB"), target=at_most(1000)
    )


@job
def commands(bench: Bench) -> None:
    """Each command, with 128 keys promoted, and a counted read against Lua's."""
    server = bench.server("--cacheguard.hot-max-keys", "256")
    promote_many(bench, server)
    bench.wire(server).call("HOT.SYNC", KEY, "WAIT", 5000)
    keys = key_names(2000)
    bench.prepare(server, Step([("SET", key, VALUE) for key in keys], b"OK"))

    count = bench.lua(
        server, "redis.call('ZINCRBY', KEYS[2], '1', KEYS[1]) return redis.call('GET', KEYS[1])"
    )
    get = Contender("GET", server, Step([("GET", key) for key in keys], VALUE))
    lua = Contender("Lua", server, Step([("FCALL", count, 2, key, "reads") for key in keys], VALUE))
    plain, counted = bench.costs(get, lua)
    bench.report("A read that is counted", plain, counted, at_most(0.5))
    plain, counted = bench.costs(get, lua, depth=1, rounds=3)
    bench.report("A read that is counted, one at a time", plain, counted)

    contenders = {
        "Renew a promotion": Contender(
            "HOT.PROMOTE", server, Step([("HOT.PROMOTE", key) for key in PROMOTED * 8], bool)
        ),
        "Check the copies": Contender(
            "HOT.SYNC", server, Step([("HOT.SYNC", key) for key in PROMOTED * 8], 1)
        ),
        "Demote": Contender(
            "HOT.DEMOTE",
            server,
            Step([("HOT.PROMOTE", key) for key in keys[:100]], bool, timed=False),
            Step([("HOT.DEMOTE", key) for key in keys[:100]], 1),
        ),
        "List 128 promotions": Contender("HOT.LIST", server, Step([("HOT.LIST",)] * 100, bool)),
        "List the hottest keys": Contender(
            "HOT.TOP",
            server,
            Step([("GET", key) for key in keys[:20] * 200], VALUE, timed=False),
            Step([("HOT.TOP",)] * 100, bool),
        ),
    }
    for label, cost in zip(contenders, bench.costs(*contenders.values()), strict=True):
        bench.report(label, cost)


@job
def renewals(bench: Bench) -> None:
    """What keeping 128 copies alive costs a server."""
    for size, value in ("100 bytes", VALUE), ("1 MB", b"x" * 2**20):
        server = bench.server()
        promote_many(bench, server, value)
        bench.report(f"Renewing 128 keys of {size}", idle_load(server))
        turn = Figure("timer", longest_turn_within(server, 0.6), "ms")
        bench.report(f"Longest turn, renewing 128 keys of {size}", turn, target=at_most(1))
        server.kill()


def longest_turn_within(server: Server, seconds: float) -> float:
    end = time.monotonic() + seconds
    return longest_turn(server, lambda: None, lambda: time.monotonic() > end)

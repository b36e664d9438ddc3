"""Memory for each key, by the server's used_memory, so that the module's own tables count."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace

from tests.support import Server

from .cache_forms import STALE, Forms, key_names
from .harness import DEPTH, Bench, Contender, Figure, Wire, at_most, job


def bytes_per_key(
    bench: Bench, keys: list[str], size: int, form: Callable[[Forms], Contender]
) -> Figure:
    with Server() as server, closing(Wire(server.port)) as wire:
        forms = Forms(bench, server, keys, b"v" * size)
        contender = form(forms)
        before = server.info("memory")["used_memory"]
        contender.run(wire, DEPTH, int)
        # Lookups finish any rehashing, during which a table is there twice.
        forms.command("EXISTS", expect=1).run(wire, DEPTH, int)
        used = server.info("memory")["used_memory"] - before
    return Figure(contender.name, used / len(keys), "bytes")


@job
def per_key(bench: Bench) -> None:
    """Plain values, entries and nulls, against SET EX."""
    short = key_names(50_000)
    long = [f"shop:eu-west:catalog:v12:locale:en-GB:detail:{key}" for key in key_names(60_000)]
    for label, keys, size in (
        ("50,000 values of 16 B, 15-byte names", short, 16),
        ("50,000 values of 100 B, 15-byte names", short, 100),
        ("50,000 values of 1,000 B, 15-byte names", short, 1000),
        ("60,000 values of 100 B, 60-byte names", long, 100),
    ):
        string = bytes_per_key(bench, keys, size, Forms.set_ex)
        entry = bytes_per_key(bench, keys, size, lambda forms: forms.cache_set(*STALE))
        extra = Figure("extra with STALE", entry.value - string.value, "bytes")
        bench.report(label, bytes_per_key(bench, keys, size, Forms.cache_set), string)
        bench.report(label, extra, target=at_most(80))
    null = bytes_per_key(bench, short, 0, lambda forms: forms.load("CACHE.ABSENT"))
    empty = bytes_per_key(bench, short, 0, Forms.set_ex)
    bench.report("50,000 nulls", null, replace(empty, name="SET of an empty string"))

"""What a suite needs.

A suite is a module in `benches`. Each function in it that is marked `@job` gets a Bench, starts
its servers there, and reports its figures:

    @job
    def hit(bench: Bench) -> None:
        server = bench.server()
        ours, get = bench.costs(
            Contender("CACHE.GET", server, Step([("CACHE.GET", key) for key in keys], value)),
            Contender("GET", server, Step([("GET", key) for key in keys], value)),
        )
        bench.report("a hit", ours, get, at_most(1.35))
"""

from .bench import DEPTH, Bench, job
from .costs import (
    Clock,
    Commands,
    Contender,
    Play,
    Step,
    cpu_ns,
    idle_load,
    main_thread_ns,
    one_core,
    take_in_turn,
)
from .figures import Figure, Target, at_least, at_most, cheapest, percentile
from .link import Link
from .turns import let_acks_go, longest_turn
from .wire import Argument, Command, Reply, Wire, WrongReply, encode

__all__ = [
    "DEPTH",
    "Argument",
    "Bench",
    "Clock",
    "Command",
    "Commands",
    "Contender",
    "Figure",
    "Link",
    "Play",
    "Reply",
    "Step",
    "Target",
    "Wire",
    "WrongReply",
    "at_least",
    "at_most",
    "cheapest",
    "cpu_ns",
    "encode",
    "idle_load",
    "job",
    "let_acks_go",
    "longest_turn",
    "main_thread_ns",
    "one_core",
    "percentile",
    "take_in_turn",
]

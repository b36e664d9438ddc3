"""A job, and the bench that it works on."""

import sys
from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from subprocess import CalledProcessError
from typing import Any, TypeVar

from tests.support import Server

from .costs import Contender, Play, Step, cpu_ns, take_in_turn
from .figures import Figure, Target, pooled
from .profile import module_ns
from .report import Outcome, Row, number
from .wire import Wire

DEPTH = 100
ROUNDS = 15

T = TypeVar("T")


class Bench(ExitStack):
    """Holds one job's servers until it ends, and collects what it reports."""

    def __init__(self, rounds: int = ROUNDS) -> None:
        super().__init__()
        self.rounds = rounds
        self.rounds_a_take = 1 + rounds // 3
        self.outcome = Outcome()
        self.timed_commands: set[str] = set()
        self._functions = count()

    def keep(self, resource: AbstractContextManager[T]) -> T:
        """Closes `resource`, such as a Cluster, when the job ends."""
        return self.enter_context(resource)

    def server(self, *args: str, **settings: Any) -> Server:
        """A new server. `module=None` leaves the module out."""
        return self.keep(Server(*args, **settings))

    def quiet_server(self) -> Server:
        """A new server without its own periodic work, which takes up to 25 ms at a time."""
        server = self.server()
        server.call("DEBUG", "SET-ACTIVE-EXPIRE", 0)
        server.call("DEBUG", "PAUSE-CRON", 1)
        return server

    def wire(self, server: Server) -> Wire:
        """A connection that the server has accepted."""
        wire = self.keep(closing(Wire(server.port)))
        wire.call("PING")
        return wire

    def wires(self, server: Server, number: int) -> list[Wire]:
        return [self.wire(server) for _ in range(number)]

    def lua(self, server: Server, body: str) -> str:
        """Loads `body`, which sees KEYS and ARGV, and returns its name for FCALL.

        A function costs the server less than the same script under EVALSHA.
        """
        name = f"f{next(self._functions)}"
        source = f"redis.register_function('{name}', function(KEYS, ARGV) {body}\nend)"
        server.call("FUNCTION", "LOAD", f"#!lua name={name}\n{source}")
        return name

    def prepare(self, server: Server, step: Step) -> None:
        """Runs and checks `step` once, outside any measurement."""
        step.run(self.wire(server), [], 1000, lambda: 0)

    def costs(self, *contenders: Contender, depth: int = DEPTH, rounds: int = 0) -> list[Figure]:
        """Server CPU time for each operation of each contender, `depth` commands to a pipeline."""
        turns = [(c.name, c.server, partial(c.run, self.wire(c.server), depth)) for c in contenders]
        figures = self.played_costs(*turns, rounds=rounds)
        for contender in contenders:
            self.timed_commands.update(*(step.names for step in contender.steps if step.timed))
        return figures

    def played_costs(self, *turns: tuple[str, Server, Play], rounds: int = 0) -> list[Figure]:
        """As `costs`, for named rounds that are more than a list of commands."""

        def cost(server: Server, play: Play) -> float:
            spent, operations = play(partial(cpu_ns, server))
            return spent / operations

        measures = [(name, partial(cost, server, play)) for name, server, play in turns]
        figures = take_in_turn(measures, (turn[1] for turn in turns), rounds or self.rounds)
        return [
            replace(figure, in_module=partial(module_ns, server, play))
            for figure, (_, server, play) in zip(figures, turns, strict=True)
        ]

    def pooled_costs(
        self,
        jobs: Callable[["Bench"], dict[str, list[Contender]]],
        takes: int = 10,
        depth: int = DEPTH,
    ) -> dict[str, list[Figure]]:
        """As `costs` for each labelled list, over several takes that each start their own servers.

        Two equal server processes can differ by several percent, by where their memory lies.
        """
        taken: dict[str, list[list[Figure]]] = defaultdict(list)
        for take in range(takes):
            # The first take's servers stay, to be profiled.
            with Bench() as scope:
                bench = scope if take else self
                for label, contenders in jobs(bench).items():
                    costs = bench.costs(*contenders, depth=depth, rounds=self.rounds_a_take)
                    taken[label].append(costs)
        return {label: list(map(pooled, zip(*all_, strict=True))) for label, all_ in taken.items()}

    def report(
        self,
        label: str,
        figure: Figure,
        baseline: Figure | None = None,
        target: Target | None = None,
    ) -> None:
        """Adds a row. `target` bounds the ratio to `baseline`, or else the figure itself.

        A cost that misses its target is profiled, so its contender must still be able to run.
        """
        row = Row.of(label, figure, baseline, target)
        if row.missed and figure.in_module:
            try:
                own = number(round(figure.in_module()))
                row = replace(row, result=f"{row.result[:-1]}; module {own})")
            except (FileNotFoundError, CalledProcessError):
                self.note("Misses were not profiled: `perf` is missing, or may not record here.")
        self.outcome.rows.append(row)
        print(f"    {row}", file=sys.stderr)

    def note(self, text: str) -> None:
        """Adds a line under the table, such as what was left unmeasured and why."""
        self.outcome.notes.append(text)


@dataclass(frozen=True)
class Job:
    run: Callable[[Bench], None]


def job(function: Callable[[Bench], None]) -> Job:
    return Job(function)

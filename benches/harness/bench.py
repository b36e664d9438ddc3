"""A job, and the bench that it works on."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import dataclass
from functools import partial
from itertools import count
from subprocess import CalledProcessError
from typing import Any, TypeVar

from tests.support import Server

from .costs import Contender, Step, take_in_turn
from .figures import Figure, Target
from .profile import module_share
from .report import Outcome, Row
from .wire import Wire

DEPTH = 100
ROUNDS = 15

T = TypeVar("T")


class Bench(ExitStack):
    """Holds one job's servers until it ends, and collects what it reports."""

    def __init__(self, rounds: int = ROUNDS) -> None:
        super().__init__()
        self.rounds = rounds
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
        turns = [(c.name, partial(c.round, self.wire(c.server), depth)) for c in contenders]
        figures = take_in_turn(turns, (c.server for c in contenders), rounds or self.rounds)
        for contender in contenders:
            self.timed_commands.update(*(step.names for step in contender.steps if step.timed))
        return figures

    def report(
        self,
        label: str,
        figure: Figure,
        baseline: Figure | None = None,
        target: Target | None = None,
    ) -> None:
        """Adds a row. `target` bounds the ratio to `baseline`, or else the figure itself."""
        row = Row.of(label, figure, baseline, target)
        self.outcome.rows.append(row)
        print(f"    {row}", file=sys.stderr)

    def report_share(self, label: str, contender: Contender) -> None:
        """Adds a row for the share of the contender's CPU time that is in the module's own code."""
        try:
            share = module_share(contender, self.wire(contender.server), DEPTH)
        except (FileNotFoundError, CalledProcessError):
            self.note("The profile was not taken: `perf` is missing, or may not record here.")
        else:
            self.report(label, Figure("CPU samples in the module", share, "%"))

    def note(self, text: str) -> None:
        """Adds a line under the table, such as what was left unmeasured and why."""
        self.outcome.notes.append(text)


@dataclass(frozen=True)
class Job:
    run: Callable[[Bench], None]


def job(function: Callable[[Bench], None]) -> Job:
    return Job(function)

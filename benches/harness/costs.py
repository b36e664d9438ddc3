"""Server CPU time for each operation, with the contenders taken in turn."""

import gc
import os
import statistics
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path
from typing import TypeAlias

from tests.support import Server

from .figures import Figure
from .wire import Command, Reply, Wire, WrongReply, encode

Commands: TypeAlias = Iterable[Command] | Callable[[list[Reply]], Iterable[Command]]
Clock: TypeAlias = Callable[[], int]
# Plays a round, and reads the clock before and after each timed part. Returns how far it moved in
# them, and the round's operations.
Play: TypeAlias = Callable[[Clock], tuple[int, int]]


def cpu_ns(server: Server) -> int:
    """The CPU time of all the server's threads, user and kernel: clock_getcpuclockid(3)."""
    return time.clock_gettime_ns(~server.pid << 3 | 2)


def main_thread_ns(server: Server) -> int:
    """The CPU time of the thread that serves clients, without those that free memory."""
    return int(Path(f"/proc/{server.pid}/schedstat").read_text().split()[0])


def idle_load(server: Server) -> Figure:
    """The share of a core that the server takes in a second without commands."""
    before = cpu_ns(server)
    time.sleep(1)
    return Figure("an idle server", (cpu_ns(server) - before) / 1e7, "% of a core")


@contextmanager
def one_core(servers: Iterable[Server]) -> Iterator[None]:
    """Puts this process and the servers on one core.

    Waking a process on another core has a large and unsteady cost, which would be charged to the
    server. A server that is not running also has an exact CPU clock.
    """
    cores = os.sched_getaffinity(0)
    pids = [0, *(server.pid for server in servers)]
    for pid in pids:
        os.sched_setaffinity(pid, {max(cores)})
    try:
        yield
    finally:
        for pid in pids:
            os.sched_setaffinity(pid, cores)


class Step:
    """Commands to send, and the reply that each must get: a value, or a predicate.

    `commands` may be a function of the previous step's replies, called anew in each round.
    A step that only sets the stage has `timed=False`.
    """

    def __init__(
        self,
        commands: Commands,
        expect: Reply | Callable[[Reply], bool],
        *,
        timed: bool = True,
    ) -> None:
        self._commands = commands if callable(commands) else list(commands)
        self._expect = expect
        self._batches: dict[int, list[tuple[bytes, int]]] = {}
        self.timed = timed
        self.names: set[str] = set()

    def batches(self, previous: list[Reply], depth: int) -> list[tuple[bytes, int]]:
        """The encoded pipelines, each with its number of commands."""
        if callable(self._commands):
            self._batches[depth] = list(self._encode(self._commands(previous), depth))
        elif depth not in self._batches:
            self._batches[depth] = list(self._encode(self._commands, depth))
        return self._batches[depth]

    def _encode(self, commands: Iterable[Command], depth: int) -> Iterator[tuple[bytes, int]]:
        rest = iter(commands)
        while batch := list(islice(rest, depth)):
            self.names.add(str(batch[0][0]).upper())
            yield encode(batch), len(batch)

    def run(
        self, wire: Wire, previous: list[Reply], depth: int, clock: Clock
    ) -> tuple[list[Reply], int]:
        """Returns the checked replies, and how far `clock` moved while the commands ran."""
        batches = self.batches(previous, depth)
        replies: list[Reply] = []
        start = clock()
        for payload, count in batches:
            wire.socket.sendall(payload)
            replies += wire.read(count)
        spent = clock() - start
        expect = self._expect
        for reply in replies:
            if not (expect(reply) if callable(expect) else reply == expect):
                raise WrongReply(f"{'/'.join(self.names)} answered {reply!r:.200}")
        return replies, spent


class Contender:
    """One way to do a job: the steps of one round.

    The round's operations are the commands of its first timed step, times `items` if each command
    carries that many.
    """

    def __init__(self, name: str, server: Server, *steps: Step, items: int = 1) -> None:
        self.name = name
        self.server = server
        self.steps = steps
        self.items = items

    def run(self, wire: Wire, depth: int, clock: Clock) -> tuple[int, int]:
        """Given a wire and a depth, a `Play`."""
        replies: list[Reply] = []
        total = operations = 0
        for step in self.steps:
            replies, spent = step.run(wire, replies, depth, clock if step.timed else int)
            total += spent
            if step.timed and not operations:
                operations = len(replies) * self.items
        return total, operations


def take_in_turn(
    turns: Sequence[tuple[str, Callable[[], float]]], servers: Iterable[Server], rounds: int
) -> list[Figure]:
    """The median of each named measurement, in nanoseconds, after one round to warm up."""
    samples: list[list[float]] = [[] for _ in turns]
    with one_core(servers), ExitStack() as stack:
        # A collection in the middle of a round would empty the caches that the server shares.
        gc.disable()
        stack.callback(gc.enable)
        for first in range(1 + rounds):
            for offset in range(len(turns)):
                index = (first + offset) % len(turns)
                samples[index].append(turns[index][1]())
    return [
        Figure(name, statistics.median(taken[1:]), "ns", taken[1:])
        for (name, _), taken in zip(turns, samples, strict=True)
    ]

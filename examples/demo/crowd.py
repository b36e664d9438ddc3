"""Readers in several processes, all let go at the same instant."""

import multiprocessing
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import partial, reduce
from itertools import accumulate, pairwise
from operator import add
from pathlib import Path

import redis

from .database import PRODUCTS, Database
from .ways import Reader, Way

PROCESSES = 4
READERS = 200


@dataclass
class Trace:
    """What some readers did. Times are seconds of the monotonic clock."""

    began: float
    queries: list[tuple[float, float]]
    latencies: list[float]
    commands: int

    def __add__(self, other: "Trace") -> "Trace":
        return Trace(
            min(self.began, other.began),
            self.queries + other.queries,
            self.latencies + other.latencies,
            self.commands + other.commands,
        )

    def load(self) -> tuple[list[float], list[int]]:
        """When the number of running queries changed, in seconds from the start, and to what."""
        starts = [(began - self.began, 1) for began, _ in self.queries]
        ends = [(ended - self.began, -1) for _, ended in self.queries]
        times, changes = zip((0.0, 0), *sorted(starts + ends), strict=True)
        return list(times), list(accumulate(changes))


def run_reader(way: Way, port: int, path: Path, go: threading.Barrier, ids: list[int]) -> Trace:
    client = redis.Redis("127.0.0.1", port, socket_timeout=60, single_connection_client=True)
    with client, closing(Database(path)) as database:
        reader = Reader(client, database)
        go.wait(60)
        times = [time.monotonic()]
        for product_id in ids:
            value = way(reader, product_id)
            times.append(time.monotonic())
            is_right = f'"Product {product_id}"'.encode() in value if value else False
            if is_right != (product_id in PRODUCTS):
                raise RuntimeError(f"product {product_id} was read as {value!r}")
    latencies = [after - before for before, after in pairwise(times)]
    return Trace(times[0], database.queries, latencies, reader.commands)


def run_process(
    way: Way, port: int, path: Path, processes: threading.Barrier, plans: list[list[int]]
) -> Trace:
    def wait_for_other_processes() -> None:
        processes.wait(60)

    go = threading.Barrier(len(plans), action=wait_for_other_processes)
    with ThreadPoolExecutor(len(plans)) as pool:
        return reduce(add, pool.map(partial(run_reader, way, port, path, go), plans))


def run(way: Way, port: int, path: Path, plans: list[list[int]]) -> Trace:
    """Each plan is the product ids that one reader asks for, in order."""
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(PROCESSES, context) as pool:
        process = partial(run_process, way, port, path, manager.Barrier(PROCESSES))
        return reduce(add, pool.map(process, (plans[n::PROCESSES] for n in range(PROCESSES))))

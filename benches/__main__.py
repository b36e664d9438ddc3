"""Runs the benchmarks, and prints their results as Markdown.

CACHEGUARD_SERVER picks the server binary. docs/benchmarks.md explains the method.
"""

import argparse
import importlib
import pkgutil
import resource
import sys
import time
import traceback

import benches
from tests.support import Server, as_map

from .harness import record
from .harness.bench import ROUNDS, Bench, Job
from .harness.report import Run, summary, tables


def all_jobs() -> dict[str, Job]:
    jobs: dict[str, Job] = {}
    for suite in pkgutil.iter_modules(benches.__path__):
        if not suite.ispkg and suite.name != "__main__":
            members = vars(importlib.import_module(f"benches.{suite.name}")).items()
            jobs |= {f"{suite.name}.{n}": job for n, job in members if isinstance(job, Job)}
    return jobs


def select(jobs: dict[str, Job], names: list[str]) -> dict[str, Job]:
    chosen: dict[str, Job] = {}
    for name in names:
        matching = {n: job for n, job in jobs.items() if name in (n, n.partition(".")[0])}
        if not matching:
            raise SystemExit(f"no suite or job is named {name!r}: see scripts/bench --list")
        chosen |= matching
    return chosen or jobs


def public_commands(server: Server) -> set[str]:
    wire = server.connect(protocol=2)
    names = wire.call("COMMAND", "LIST", "FILTERBY", "MODULE", "cacheguard")
    docs = as_map(wire.call("COMMAND", "DOCS", *names))
    summaries = {name.upper(): as_map(doc)["summary"] for name, doc in docs.items()}
    return {name for name, summary in summaries.items() if not summary.startswith(b"Internal")}


def measure(jobs: dict[str, Job], rounds: int, run: Run, required: set[str]) -> list[str]:
    """Adds each job's outcome to `run`. Returns the faults, such as a command left untimed."""
    faults = []
    start = time.monotonic()
    for done, (name, job) in enumerate(jobs.items()):
        print(f"[{done + 1}/{len(jobs)}, {time.monotonic() - start:.0f} s] {name}", file=sys.stderr)
        bench = Bench(rounds)
        try:
            with bench:
                job.run(bench)
        except Exception:
            traceback.print_exc()
            bench.note(f"**`{name}` failed on {run.server}.**")
            faults.append(f"{name} failed")
        run.jobs[name] = bench.outcome
        required = required - bench.timed_commands
    print(f"done in {time.monotonic() - start:.0f} s\n", file=sys.stderr)
    return faults + [f"no job times {name}" for name in sorted(required)]


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="SUITE[.JOB]", help="default: all of them")
    parser.add_argument(
        "--rounds",
        type=int,
        default=ROUNDS,
        help="default: %(default)s; a run with fewer is not kept for --publish",
    )
    parser.add_argument("--list", action="store_true", help="list the jobs")
    parser.add_argument(
        "--publish",
        action="store_true",
        help="run nothing, and write each server's latest results into docs/benchmarks.md",
    )
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if options.publish:
        return record.publish()
    jobs = all_jobs()
    chosen = select(jobs, options.names)
    if options.list:
        for name, job in chosen.items():
            print(f"{name:28}", *(job.run.__doc__ or "").splitlines()[:1])
        return None

    # Some jobs open ten thousand connections.
    _, files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (files, files))
    with Server() as server:
        run = record.describe(server)
        required = set() if options.names else public_commands(server)
    faults = measure(chosen, options.rounds, run, required)
    if options.rounds >= ROUNDS:
        record.save(run, list(jobs))
    for suite, table in tables([run]).items():
        print(f"### {suite}\n\n{table}\n")
    print(summary(run))
    if faults:
        raise SystemExit("\n".join(faults))


if __name__ == "__main__":
    main()

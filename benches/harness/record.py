"""The latest results for each server, and their way into docs/benchmarks.md."""

import json
import os
import platform
import re
from dataclasses import asdict
from importlib import import_module
from pathlib import Path

from tests.support import ROOT, Server

from .report import Outcome, Row, Run, summary, tables

RESULTS = ROOT / "target/bench"
PAGE = ROOT / "docs/benchmarks.md"
MARKER = "<!-- `scripts/bench --publish` writes the rest of this page. -->"


def describe(server: Server) -> Run:
    """An empty run that names the server and this machine."""
    name = f"{'Valkey' if server.is_valkey else 'Redis'} {'.'.join(map(str, server.version))}"
    cpu = r"cpu family\s*: (\d+)\nmodel\s*: (\d+)\nmodel name\s*: (.*)"
    model = re.search(cpu, Path("/proc/cpuinfo").read_text())
    gib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    # A virtual machine gives processors of many generations one name.
    processor = model.expand(r"\3 (family \1, model \2)") if model else platform.machine()
    return Run(name, f"{os.cpu_count()} cores of {processor}, {gib:.0f} GiB, {platform.system()}")


def load(path: Path) -> Run:
    stored = json.loads(path.read_text())
    jobs = {
        name: Outcome([Row(**row) for row in outcome["rows"]], outcome["notes"])
        for name, outcome in stored["jobs"].items()
    }
    return Run(stored["server"], stored["machine"], jobs)


def save(run: Run, known_jobs: list[str]) -> None:
    """Stores the run's jobs, and keeps the earlier results of those that it left out."""
    path = RESULTS / f"{run.server.lower().replace(' ', '-')}.json"
    jobs = (load(path).jobs if path.exists() else {}) | run.jobs
    merged = Run(run.server, run.machine, {name: jobs[name] for name in known_jobs if name in jobs})
    RESULTS.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(asdict(merged), indent=1))


def publish() -> None:
    """Rewrites the page's results. Each suite's docstring introduces its table."""
    runs = [load(path) for path in sorted(RESULTS.glob("*.json"))]
    if not runs:
        raise SystemExit(f"no results in {RESULTS}: run scripts/bench first")
    parts = [PAGE.read_text().partition(MARKER)[0] + MARKER]
    parts.append("\n".join(f"- {summary(run)}" for run in runs))
    for suite, table in tables(runs).items():
        about = str(import_module(f"benches.{suite}").__doc__).strip()
        parts += [f"### {suite}", about, f"Command: `scripts/bench {suite}`", table]
    PAGE.write_text("\n\n".join(parts) + "\n")

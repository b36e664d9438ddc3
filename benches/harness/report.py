"""Results as Markdown: a table for each suite, with a column for each server."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from .figures import Figure, Target


def number(value: float) -> str:
    """Three significant digits, or the whole number."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


@dataclass(frozen=True)
class Row:
    label: str
    contenders: str
    target: str
    result: str
    missed: bool

    @staticmethod
    def of(label: str, figure: Figure, baseline: Figure | None, target: Target | None) -> "Row":
        if baseline:
            judged, unit = figure.over(baseline), "x"
            contenders = f"{figure.name} / {baseline.name}"
            values = f"{number(figure.value)} / {number(baseline.value)} {figure.unit}"
            result = f"{number(judged)}x ({values})"
        else:
            judged, unit = figure.value, f" {figure.unit}"
            contenders = figure.name
            result = f"{number(judged)}{unit}"
        if target is None:
            return Row(label, contenders, "", result, missed=False)
        bound = f"{'≤' if target.is_ceiling else '≥'} {number(target.bound)}{unit}"
        return Row(label, contenders, bound, result, missed=not target.met_by(judged))

    @property
    def cell(self) -> str:
        verdict = " **missed**" if self.missed else " met"
        return self.result + (verdict if self.target else "")

    def __str__(self) -> str:
        return f"{self.label}: {self.contenders} {self.target} {self.cell}"


@dataclass
class Outcome:
    """All that one job reported."""

    rows: list[Row] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass
class Run:
    """The outcomes on one server, by the name of the job: `suite.job`."""

    server: str
    machine: str
    jobs: dict[str, Outcome] = field(default_factory=dict)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def suite_table(suite: str, runs: Sequence[Run]) -> str:
    cells: dict[tuple[str, str, str], dict[str, str]] = {}
    notes: dict[str, None] = {}
    for run in runs:
        for name, outcome in run.jobs.items():
            if name.startswith(f"{suite}."):
                for row in outcome.rows:
                    key = (row.label, row.contenders, row.target)
                    cells.setdefault(key, {})[run.server] = row.cell
                notes |= dict.fromkeys(outcome.notes)
    servers = [run.server for run in runs]
    rows = ([*key, *(found.get(s, "not run") for s in servers)] for key, found in cells.items())
    return "\n\n".join([table(["Job", "Measured / baseline", "Target", *servers], rows), *notes])


def tables(runs: Sequence[Run]) -> dict[str, str]:
    """Each suite's table, by its name."""
    suites = dict.fromkeys(name.partition(".")[0] for run in runs for name in run.jobs)
    return {suite: suite_table(suite, runs) for suite in suites}


def summary(run: Run) -> str:
    rows = [row for outcome in run.jobs.values() for row in outcome.rows if row.target]
    met = sum(not row.missed for row in rows)
    return f"{run.server} on {run.machine}: {met} of {len(rows)} targets met."

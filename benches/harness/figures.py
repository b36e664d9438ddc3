"""Measured figures, their targets, and the statistics between them."""

import math
import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Figure:
    """One measurement, with its samples in `rounds` if it was taken in turn with others."""

    name: str
    value: float
    unit: str
    rounds: Sequence[float] = ()
    # Profiles the same work, and gives the part of `value` that is in the module's own code.
    in_module: Callable[[], float] | None = None

    def over(self, baseline: "Figure") -> float:
        """The ratio to `baseline`, round by round if it can be, so that drift cancels out."""
        if self.rounds and len(self.rounds) == len(baseline.rounds):
            return statistics.median(
                a / b for a, b in zip(self.rounds, baseline.rounds, strict=True)
            )
        return self.value / baseline.value


@dataclass(frozen=True)
class Target:
    bound: float
    is_ceiling: bool

    def met_by(self, value: float) -> bool:
        return value <= self.bound if self.is_ceiling else value >= self.bound


def at_most(bound: float) -> Target:
    return Target(bound, is_ceiling=True)


def at_least(bound: float) -> Target:
    return Target(bound, is_ceiling=False)


def cheapest(*figures: Figure) -> Figure:
    """The best of several forms of one baseline: which one wins depends on the server."""
    return min(figures, key=lambda figure: figure.value)


def pooled(figures: Sequence[Figure]) -> Figure:
    """One figure from several takes."""
    rounds = [sample for figure in figures for sample in figure.rounds]
    return replace(figures[0], value=statistics.median(rounds), rounds=rounds)


def percentile(samples: Iterable[float], percent: float) -> float:
    """The nearest-rank percentile, which is always one of the samples."""
    ordered = sorted(samples)
    return ordered[max(0, math.ceil(len(ordered) * percent / 100) - 1)]

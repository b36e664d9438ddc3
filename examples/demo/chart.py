"""Database load over time, a panel for each scene."""

from pathlib import Path

from matplotlib.figure import Figure

from .crowd import Trace
from .scenes import Scene

RED, BLUE = "#c8432b", "#1560bd"


def draw(played: list[tuple[Scene, dict[str, Trace]]], path: Path) -> None:
    """Compares each scene's first way, the plain one, with its last, the module's."""
    figure = Figure(figsize=(3.7 * len(played), 3.4), layout="constrained")
    panels = figure.subplots(1, len(played), sharey=True, squeeze=False)[0]
    panels[0].set_ylabel("database queries running")
    for panel, (scene, traces) in zip(panels, played, strict=True):
        plain, *_, module = traces
        for name, colour in (plain, RED), (module, BLUE):
            times, running = traces[name].load()
            count = len(traces[name].queries)
            label = f"{name}: {count} {'query' if count == 1 else 'queries'}"
            panel.step(times, running, where="post", color=colour, label=label, clip_on=False)
            panel.fill_between(times, running, step="post", color=colour, alpha=0.15, linewidth=0)
        panel.set_title(f"{scene.name.capitalize()}\n{scene.story}", fontsize=10, loc="left")
        panel.set_xlabel("seconds")
        panel.margins(0)
        panel.spines[["top", "right"]].set_visible(False)
        panel.spines[["bottom", "left"]].set_position(("outward", 5))
        panel.legend(loc="upper left", bbox_to_anchor=(0, -0.22), frameon=False, fontsize=9)
    figure.savefig(path, dpi=150)

"""Sends crowds of readers at a slow SQLite table, with and without the module."""

import argparse
import tempfile
from pathlib import Path

from benches.harness import percentile

from . import database
from .crowd import Trace
from .scenes import SCENES, Scene

LINE = "  {:<24}{:>11}{:>13}{:>16}{:>12}{:>12}"


def show(scene: Scene, path: Path) -> dict[str, Trace]:
    print(f"\n{scene.name.capitalize()}: {scene.story}")
    print(LINE.format("", "DB queries", "most at once", "Redis commands", "read p50", "read p99"))
    traces = {}
    for name, way in scene.ways.items():
        trace = traces[name] = scene.play(way, path)
        latencies = (f"{1000 * percentile(trace.latencies, p):,.0f} ms" for p in (50, 99))
        counts = len(trace.queries), max(trace.load()[1]), trace.commands
        print(LINE.format(name, *counts, *latencies), flush=True)
    return traces


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/demo", description=__doc__)
    parser.add_argument("scene", nargs="?", choices=SCENES, help="default: all of them")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the load as .svg or .png")
    options = parser.parse_args()
    scenes = [SCENES[options.scene]] if options.scene else SCENES.values()
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "shop.sqlite")
        database.create(path)
        played = [(scene, show(scene, path)) for scene in scenes]
    if options.chart:
        from .chart import draw  # matplotlib is slow to load.

        draw(played, options.chart)


if __name__ == "__main__":
    main()

"""Three ways in which a cache lets a crowd through to the database."""

import random
from dataclasses import dataclass
from pathlib import Path

from tests.support import Server

from . import crowd, ways
from .crowd import PROCESSES, READERS, Trace
from .database import PRODUCTS
from .ways import Way


@dataclass
class Scene:
    name: str
    story: str
    plans: list[list[int]]
    ways: dict[str, Way]

    def play(self, way: Way, database: Path) -> Trace:
        """Sends the crowd at a new server, whose cache is empty."""
        with Server() as server:
            if way is ways.guarded:
                server.call("CBF.RESERVE", ways.GUARD, 0.01, len(PRODUCTS), "GUARD")
                server.call("CBF.MADD", ways.GUARD, *PRODUCTS)
                server.call("CBF.READY", ways.GUARD)
            return crowd.run(way, server.port, database, self.plans)


def random_plans(ids: range, reads: int) -> list[list[int]]:
    return [random.Random(reader).sample(ids, reads) for reader in range(READERS)]


STAMPEDE = Scene(
    "stampede",
    f"{READERS} readers in {PROCESSES} processes miss one key",
    [[42]] * READERS,
    {
        "plain cache-aside": ways.cache_aside,
        "in-process merging": ways.merged,
        "SET NX mutex, polling": ways.mutex,
        "cacheguard": ways.single_flight,
    },
)
AVALANCHE = Scene(
    "avalanche",
    f"{READERS} readers find 100 keys cold",
    random_plans(PRODUCTS[:100], reads=5),
    {"plain cache-aside": ways.cache_aside, f"cacheguard, MAXLOADS {ways.MAX_LOADS}": ways.capped},
)
PENETRATION = Scene(
    "penetration",
    f"{READERS} readers ask for {2 * READERS} made-up ids",
    random_plans(range(10**6, 10**9), reads=2),
    {"plain cache-aside": ways.cache_aside, "cacheguard, FILTER": ways.guarded},
)
SCENES = {scene.name: scene for scene in (STAMPEDE, AVALANCHE, PENETRATION)}

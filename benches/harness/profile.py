"""How much of a cost is in the module's own code, by `perf`."""

import subprocess
import time
from bisect import bisect

from tests.support import MODULE, Server

from .costs import Play, one_core

PERIOD_NS = 200_000


def module_ns(server: Server, play: Play) -> float:
    """The time for each operation that the timed parts spend in the module's own code.

    Sampling slows the server a little, so this errs on the high side.
    """
    data = str(server.dir / "perf.data")
    record = ["perf", "record", "-qNB", "-k", "monotonic", "-e", "cpu-clock", "-c", str(PERIOD_NS)]
    record += ["-o", data, "-p", str(server.pid), "sh", "-c", "echo; sleep 1"]
    # Each timed part adds its start and its end.
    edges: list[int] = []

    def clock() -> int:
        edges.append(time.monotonic_ns())
        return edges[-1]

    operations = 0
    with subprocess.Popen(record, stdout=subprocess.PIPE) as perf, one_core([server]):
        assert perf.stdout
        perf.stdout.readline()
        end = time.monotonic() + 0.6
        while time.monotonic() < end:
            operations += play(clock)[1]
    script = ["perf", "script", "-F", "time,ip,dso", "-i", data]
    samples = subprocess.check_output(script, text=True).splitlines()
    times = [float(s.partition(":")[0]) * 1e9 for s in samples if MODULE.resolve().name in s]
    return sum(bisect(edges, at) % 2 for at in times) * PERIOD_NS / operations

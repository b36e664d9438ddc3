"""Where the server's CPU time goes, by `perf`."""

import subprocess

from tests.support import MODULE

from .costs import Contender, one_core
from .wire import Wire


def module_share(contender: Contender, wire: Wire, depth: int) -> float:
    """The percentage of the server's CPU samples that fall in the module's own code.

    The contender runs for half a second, its untimed steps included.
    """
    server = contender.server
    data = server.dir / "perf.data"
    record = ["perf", "record", "-qNB", "-e", "cpu-clock", "-F", "10000", "-o", str(data)]
    record += ["-p", str(server.pid), "sleep", "0.5"]
    with subprocess.Popen(record) as perf, one_core([server]):
        while perf.poll() is None:
            contender.round(wire, depth)
    script = ["perf", "script", "-F", "ip,dso", "-i", str(data)]
    samples = subprocess.check_output(script, text=True).splitlines()
    return 100 * sum(MODULE.resolve().name in sample for sample in samples) / len(samples)

"""How much of a cost is the server's own.

The stub is a module of a few lines of C (`benches/floor.c`). It takes the same requests and gives
the same replies, but only reads or writes the string, and its command filter does nothing. What it
costs goes to the longer request and reply, and to the server's module interface.

The profile counts the samples in the module's own code. The rest are in the server, libc and the
kernel, and include the calls that the module makes.
"""

import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

from .cache_forms import ORIGIN, Forms, key_names
from .harness import Bench, Figure, job, pooled


@job
def stub(bench: Bench) -> None:
    """The stub against the bare commands, and the module against the stub."""
    library = Path(bench.keep(tempfile.TemporaryDirectory()), "floor.so")
    source = Path(__file__).with_suffix(".c")
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", "-o", library, source], check=True)

    takes: dict[str, list[list[Figure]]] = {}
    for _ in range(4):
        ours, least = Forms(bench, bench.server()), Forms(bench, bench.server(module=library))
        bare = Forms(bench, bench.server(module=None))
        for label, contenders in {
            "Jittered write": (
                *ours.resizing(lambda forms: [forms.cache_set()]),
                *least.resizing(lambda forms: [forms.cache_set()]),
                *bare.resizing(lambda forms: [forms.set_ex()]),
            ),
            "Hit": (ours.hit(), least.hit(), bare.get()),
            "Hit, with ORIGIN": (ours.hit(*ORIGIN), least.hit(*ORIGIN), bare.get()),
            "Plain GET": (ours.get(), least.get(), bare.get()),
        }.items():
            costs = bench.costs(*contenders, rounds=1 + bench.rounds // 4)
            takes.setdefault(label, []).append(costs)
    for label, triples in takes.items():
        module, floor, plain = map(pooled, zip(*triples, strict=True))
        floor = replace(floor, name="stub")
        bench.report(label, floor, replace(plain, name=f"{plain.name} with no module"))
        bench.report(label, replace(module, name="module"), floor)


@job
def profile(bench: Bench) -> None:
    """The share of the server's CPU time that is spent in the module's own code."""
    forms = Forms(bench, bench.server())
    bench.report_share("Jittered write", forms.resizing(Forms.writes)[0])
    bench.report_share("Hit", forms.hit())
    bench.report_share("Hit, with ORIGIN", forms.hit(*ORIGIN))
    loads = replace(forms, keys=key_names(1000))
    bench.report_share("DEL, miss and fill", loads.load("CACHE.FILL", forms.value))

"""The soak test: see scripts/soak."""

import argparse
import re
import resource
import sys
import time
from pathlib import Path
from statistics import median
from typing import Any

from tests.failure.load import TAG, Load
from tests.soak.crowd import Crowd
from tests.support import Cluster, Server, wait_until

MINUTES = 10
# Entries outlive their use by a minute, so memory has settled only after two.
SETTLED = 2
GROWTH_UNDER_LOAD = 0.03
GROWTH_AT_REST = 500_000
VALGRIND = ["valgrind", "--leak-check=full", "--show-leak-kinds=definite", "--num-callers=30"]
VALGRIND += ["--errors-for-leak-kinds=definite", "--child-silent-after-fork=yes"]
VALGRIND += [f"--suppressions={Path(__file__).with_name('server.supp')}"]
# The server's own compressor reads uninitialised memory by design.
WATCHED: dict[str, Any] = {"wrapper": VALGRIND, "rdbcompression": "no"}


def used(server: Server) -> int:
    return int(server.info("memory")["used_memory"])


def dismiss(crowd: Crowd) -> None:
    crowd.leave()
    wait_until(lambda: crowd.server.info("clients")["connected_clients"] <= 1, timeout=60)
    assert crowd.server.info("cacheguard")["cacheguard_waiters"] == 0


def memory_stays_flat() -> bool:
    """Under load, buffers of connections hide a small leak. So also compare with all gone."""
    with Server() as server:
        replica, crowd = server.replica(), Crowd(server, size=5000, pace=2000)
        loaded, resting = [], []
        for minute in range(1, MINUTES + 1):
            samples = []
            for _ in range(30):
                crowd.run(2)
                samples.append(used(server))
            loaded.append(median(samples))
            clients = server.info("clients")
            print(
                f"minute {minute}: {loaded[-1] / 1e6:.2f} MB,",
                f"{clients['connected_clients']} connected, {clients['blocked_clients']} waiting",
                flush=True,
            )
            if minute in (SETTLED, MINUTES):
                dismiss(crowd)
                # The server frees its pool of clients for blocked commands a few at a time.
                time.sleep(15)
                resting.append((used(server), used(replica)))
                print(
                    "  at rest, primary and replica:", *(f"{n / 1e6:.2f} MB" for n in resting[-1])
                )
        print(dict(crowd.counts))
    # A busy machine slows the crowd, which then needs less. So any early minute may be the norm.
    return loaded[-1] <= max(loaded[: MINUTES // 2]) * (1 + GROWTH_UNDER_LOAD) and all(
        last - first <= GROWTH_AT_REST for first, last in zip(*resting, strict=True)
    )


def valgrind_finds_nothing() -> bool:
    with Server(**WATCHED) as control:
        control.call("DEBUG", "LEAK", "on purpose")
        if is_clean(valgrind_report(control)):
            sys.exit("valgrind cannot see this server's allocator: use Debian's, or MALLOC=libc.")
    reports = [*watch_a_crowd(), *watch_a_cluster()]
    print(*reports, sep="\n\n")
    return all(map(is_clean, reports))


def watch_a_crowd() -> list[str]:
    with Server(appendonly="yes", **WATCHED) as server:
        replica, crowd = server.replica(**WATCHED), Crowd(server, size=300, pace=200)
        for command in ("DEBUG RELOAD", "FLUSHALL ASYNC", "BGREWRITEAOF"):
            crowd.run(30)
            server.call(*command.split())
        dismiss(crowd)
        print(dict(crowd.counts))
        return [valgrind_report(node) for node in (server, replica)]


def watch_a_cluster() -> list[str]:
    """For the bus, and for keys and waiters whose slot moves."""
    with Cluster(2, 0, **WATCHED) as cluster:
        with Load(cluster.nodes) as load:
            for _ in range(4):
                load.progress(50)
                cluster.move_slot(TAG)
        load.check()
        return [valgrind_report(node) for node in cluster.nodes]


def valgrind_report(server: Server) -> str:
    server.stop()
    return "\n".join(re.findall(rf"^=={server.pid}==.*", server.log, re.MULTILINE))


def is_clean(report: str) -> bool:
    return "ERROR SUMMARY: 0 errors" in report


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/soak")
    parser.add_argument("--valgrind", action="store_true", help="a shorter run under valgrind")
    test = valgrind_finds_nothing if parser.parse_args().valgrind else memory_stays_flat
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65536), most))
    if not test():
        sys.exit("The soak test failed.")
    print("The soak test passed.")


main()

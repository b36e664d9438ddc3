"""The longest time for which a server attends to nobody else."""

import os
import time
from collections.abc import Callable
from contextlib import closing
from itertools import pairwise

from tests.support import Server

from .costs import main_thread_ns, one_core
from .wire import Wire


def let_acks_go() -> None:
    """Waits out the kernel's delayed ACKs of a crowd's requests.

    It sends them by the thousand from its timer, and charges whichever process is running.
    """
    time.sleep(0.25)


def longest_turn(server: Server, start: Callable[[], object], done: Callable[[], bool]) -> float:
    """The main thread's most CPU time, in ms, between two answers to a client that keeps pinging.

    `start` sets the work off without waiting for it, and the pings go on until `done`, which may
    send one cheap command. The server stays at the lowest priority afterwards.
    """
    # On a shared core, each answer then stops the server until the next ping is in its socket.
    os.sched_setscheduler(server.pid, os.SCHED_IDLE, os.sched_param(0))
    with closing(Wire(server.port)) as probe, one_core([server]):
        probe.call("PING")
        readings = [main_thread_ns(server)]
        start()
        deadline = time.monotonic() + 120
        finished = False
        while not finished:
            if time.monotonic() > deadline:
                raise TimeoutError("the work did not end")
            finished = done()
            readings.append(main_thread_ns(server))
            probe.call("PING")
            readings.append(main_thread_ns(server))
    return max(after - before for before, after in pairwise(readings)) / 1e6

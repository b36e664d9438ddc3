"""Runs the whole shop until Ctrl-C, and then removes its data."""

import argparse
import os
import signal
import sys
from contextlib import suppress

from tests.support import Server

from .launch import mariadb, part

parser = argparse.ArgumentParser(prog="examples/shop/run", description=__doc__)
parser.add_argument("--port", type=int, default=8000, help="for HTTP; 0 takes a free one")
port = parser.parse_args().port

for ending in signal.SIGTERM, signal.SIGHUP:
    signal.signal(ending, signal.default_int_handler)
with (
    suppress(KeyboardInterrupt),
    mariadb() as socket,
    # A session of its own keeps Ctrl-C from reaching it before the shop has stopped.
    Server(appendonly="yes", wrapper=["setsid"]) as redis,
    part("binlog", socket=socket, redis=redis, start_new_session=True),
    part("write_behind", socket=socket, redis=redis, start_new_session=True),
    part("web", str(port), socket=socket, redis=redis, start_new_session=True),
):
    print(f"Redis:   redis-cli -p {redis.port}")
    print(f"MariaDB: mariadb --no-defaults -u root -S {socket} shop", flush=True)
    os.wait()
    sys.exit("A part of the shop has stopped.")

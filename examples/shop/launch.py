"""Starts a throw-away MariaDB, and the shop's processes."""

import getpass
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tests.support import ROOT, Server, wait_until


@contextmanager
def process(*command: str, **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen(command, **options) as child:
        try:
            yield child
        finally:
            child.kill()


@contextmanager
def mariadb() -> Iterator[str]:
    """Gives the socket, which is the only way in and is in a private directory."""
    with tempfile.TemporaryDirectory(prefix="shop-") as directory:
        socket = f"{directory}/socket"
        common = ["--no-defaults", f"--datadir={directory}/data", "--innodb-log-file-size=8M"]
        install = ["--auth-root-authentication-method=normal", "--skip-test-db"]
        subprocess.run(
            ["mariadb-install-db", *common, *install], check=True, stdout=subprocess.PIPE
        )
        with process(
            "/usr/sbin/mariadbd",
            *common,
            f"--user={getpass.getuser()}",
            f"--socket={socket}",
            "--skip-networking",
            "--log-warnings=0",
            "--server-id=1",
            "--log-bin=binlog",
            "--binlog-format=ROW",
            "--binlog-row-metadata=FULL",
            f"--log-error={directory}/log",
        ):
            wait_until(Path(socket).exists, "MariaDB to start", timeout=60)
            schema = Path(__file__).with_name("schema.sql").read_bytes()
            client = ["mariadb", "--no-defaults", "--wait", "--user=root", f"--socket={socket}"]
            subprocess.run(client, input=schema, check=True)
            yield socket


@contextmanager
def part(
    name: str, *args: str, socket: str, redis: Server, **options: Any
) -> Iterator[subprocess.Popen[bytes]]:
    """Runs `web`, `binlog` or `write_behind`."""
    environment = os.environ | {
        "SHOP_MARIADB_SOCKET": socket,
        "SHOP_REDIS_URL": f"redis://{redis.host}:{redis.port}",
        "PYTHONPATH": f"{ROOT}:{ROOT}/clients/python/src",
    }
    command = [sys.executable, "-u", "-m", f"{__package__}.{name}", *args]
    with process(*command, env=environment, **options) as child:
        yield child

"""One server process, with its own port and directory.

The environment chooses what runs:

    CACHEGUARD_SERVER       the server binary (redis-server)
    CACHEGUARD_MODULE       the library (target/release/libcacheguard.so)
    CACHEGUARD_PROTOCOL     2 or 3 (2)
    CACHEGUARD_SERVER_ARGS  more server arguments, such as "--io-threads 2"
    CACHEGUARD_CONTAINER    a container to run servers in, as `scripts/test --docker` starts it
"""

import os
import random
import re
import shlex
import shutil
import signal
import socket
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from .connection import Argument, Connection
from .waiting import wait_until

ROOT = Path(__file__).resolve().parents[2]
BINARY = os.environ.get("CACHEGUARD_SERVER", "redis-server")
MODULE = Path(os.environ.get("CACHEGUARD_MODULE", ROOT / "target/release/libcacheguard.so"))
PROTOCOL = int(os.environ.get("CACHEGUARD_PROTOCOL", "2"))
EXTRA_ARGS = shlex.split(os.environ.get("CACHEGUARD_SERVER_ARGS", ""))
CONTAINER = os.environ.get("CACHEGUARD_CONTAINER")
HOST = "127.0.0.1"

DEFAULTS = {
    "bind": HOST,
    "save": '""',
    "appendfsync": "no",
    "enable-debug-command": "yes",
    "enable-module-command": "yes",
    # After a diskless sync, the stream can take another second to start.
    "repl-diskless-sync": "no",
    "repl-diskless-sync-delay": "0",
    "shutdown-timeout": "0",
}
TROUBLE = re.compile(r"cacheguard: panic|BUG REPORT START|== CRITICAL ==")


@contextmanager
def free_port() -> Iterator[int]:
    """Reserve a TCP port, even while its server restarts.

    Holding the UDP port of the same number keeps parallel runs off it, and it lies below the
    range that outgoing connections draw from.
    """
    for port in random.SystemRandom().sample(range(10_000, 32_000), 100):
        with socket.socket(type=socket.SOCK_DGRAM) as reservation:
            try:
                reservation.bind((HOST, port))
                socket.create_server((HOST, port)).close()
            except OSError:
                continue
            yield port
            return
    raise OSError("no free port")


class Server:
    """A running server. Leaving its `with` block ends it, and raises if it crashed or panicked.

    Keywords are settings, with `_` for `-`: `Server(maxmemory_policy="allkeys-lru")`. Positional
    arguments go on the command line: `Server("--cacheguard.jitter", "0")`.
    """

    host = HOST

    def __init__(
        self,
        *args: str,
        module: Path | str | None = MODULE,
        binary: str = BINARY,
        wrapper: Sequence[str] = (),
        data: Path | None = None,
        sentinel: str | None = None,
        **settings: Any,
    ) -> None:
        """`wrapper` is a command to run the server under, `data` a directory whose files it
        starts with, and `sentinel` the configuration that makes it a Sentinel."""
        with ExitStack() as self._cleanup:
            self.port = self._cleanup.enter_context(free_port())
            self.dir = Path(
                self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="cacheguard-"))
            )
            if data:
                shutil.copytree(data, self.dir, dirs_exist_ok=True)
            config: dict[str, Any] = {"bind": HOST} if sentinel else dict(DEFAULTS)
            config |= {"port": self.port, "dir": f'"{self.dir}"'}
            config |= {name.replace("_", "-"): value for name, value in settings.items()}
            if config.get("cluster-enabled") == "yes":
                config["cluster-port"] = self.bus_port = self._cleanup.enter_context(free_port())
            if module and not sentinel:
                config["loadmodule"] = f'"{Path(module).resolve()}"'
            file = self.dir / "server.conf"
            lines = [f"{name} {value}\n" for name, value in config.items()]
            file.write_text("".join(lines) + (sentinel or ""))
            (self.dir / "server.log").write_text("")
            self._command = ["docker", "exec", CONTAINER] if CONTAINER else []
            self._command += [*wrapper, binary, str(file), *args]
            self._command += ["--sentinel"] if sentinel else EXTRA_ARGS
            self._process: subprocess.Popen[bytes] | None = None
            self._cleanup.callback(self._finish)
            self.start()
            self._cleanup = self._cleanup.pop_all()

    # Talking to it

    def client(self, **options: Any) -> Any:
        """A new redis-py client that never retries. It is closed with the server."""
        defaults = {"protocol": PROTOCOL, "socket_timeout": 30, "retry": Retry(NoBackoff(), 0)}
        options = {**defaults, **options}
        return self._cleanup.enter_context(redis.Redis(self.host, self.port, **options))

    def connect(self, protocol: int = PROTOCOL) -> Connection:
        """A new bare connection. It is closed with the server."""
        return self._cleanup.enter_context(Connection(self.host, self.port, protocol))

    @cached_property
    def redis(self) -> Any:
        """The redis-py client behind `call` and `info`."""
        return self.client()

    def call(self, *command: Argument) -> Any:
        return self.redis.execute_command(*command)

    def info(self, section: str = "everything") -> dict[str, Any]:
        return dict(self.redis.info(section))

    def wait_blocked(self, count: int) -> None:
        """Wait until exactly `count` clients are blocked."""
        wait_until(lambda: self.info("clients")["blocked_clients"] == count, f"{count} blocked")

    @cached_property
    def version(self) -> tuple[int, ...]:
        """The Redis or Valkey version, such as (7, 0, 15)."""
        info = self.info("server")
        return tuple(map(int, info.get("valkey_version", info["redis_version"]).split(".")))

    @cached_property
    def is_valkey(self) -> bool:
        return "valkey_version" in self.info("server")

    @property
    def log(self) -> str:
        return (self.dir / "server.log").read_text(errors="replace")

    # Its process

    def start(self, *args: str) -> None:
        """Start it again after `stop` or `kill`, with the same port and files."""
        with (self.dir / "server.log").open("ab") as log:
            process = self._process = subprocess.Popen(
                [*self._command, *args], stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

        def loaded() -> bool:
            if process.poll() is not None:
                self._process = None
                raise RuntimeError(f"the server did not start:\n{self.log[-4000:]}")
            with Connection(self.host, self.port) as connection:
                info = connection.call("INFO", "server", "persistence")
            self.pid = int(re.findall(rb"process_id:(\d+)", info)[0])
            return b"\nloading:1" not in info

        self.pid = process.pid
        wait_until(loaded, "the server to start", timeout=120, ignore=(OSError,))
        if "redis" in vars(self):
            self.redis.connection_pool.disconnect()

    def stop(self) -> None:
        """Shut it down in order. This flushes the AOF, and saves no RDB unless `save` is set."""
        self._end(signal.SIGTERM)

    def kill(self) -> None:
        """kill -9."""
        self._end(signal.SIGKILL)

    def restart(self, *args: str) -> None:
        self.stop()
        self.start(*args)

    @property
    def running(self) -> bool:
        return self._process is not None

    @contextmanager
    def stalled(self) -> Iterator[None]:
        """Freeze it with SIGSTOP for the length of the block."""
        os.kill(self.pid, signal.SIGSTOP)
        try:
            yield
        finally:
            if self.running:
                os.kill(self.pid, signal.SIGCONT)

    def _end(self, how: signal.Signals) -> None:
        process = self._process
        if process is None:
            return
        alive = process.poll() is None
        if alive:
            os.kill(self.pid, how)
        status = process.wait(60)
        self._process = None
        if status != 0 and not (alive and status in (-how, 128 + how)):
            raise AssertionError(f"the server ended with status {status}:\n{self._trouble()}")

    def _trouble(self) -> str:
        log = self.log
        found = TROUBLE.search(log)
        return log[max(0, found.start() - 1000) :][:6000] if found else log[-4000:]

    def _finish(self) -> None:
        self.kill()
        if TROUBLE.search(self.log):
            raise AssertionError(f"the server's log shows a failure:\n{self._trouble()}")

    def close(self) -> None:
        self._cleanup.close()

    def __enter__(self) -> "Server":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    # Replication and persistence

    def replica(self, *args: str, **settings: Any) -> "Server":
        """A new, synced replica. It is closed with this server."""
        replica = Server(*args, replicaof=f"{self.host} {self.port}", **settings)
        self._cleanup.enter_context(replica)
        replica.catch_up(self)
        return replica

    def catch_up(self, primary: "Server") -> None:
        """Wait until this replica has applied all that `primary` has written so far."""
        wait_until(
            lambda: self.info("replication").get("master_link_status") == "up", "the first sync"
        )
        offset = primary.info("replication")["master_repl_offset"]
        wait_until(
            lambda: self.info("replication")["slave_repl_offset"] >= offset, "the replica's offset"
        )

    def rewrite_aof(self, preamble: bool) -> None:
        """Rewrite the AOF, with or without the RDB preamble, and wait for the end."""

        def idle() -> bool:
            info = self.info("persistence")
            return not (info["aof_rewrite_in_progress"] or info["aof_rewrite_scheduled"])

        wait_until(idle, "an earlier rewrite", timeout=120)
        self.redis.config_set("aof-use-rdb-preamble", "yes" if preamble else "no")
        self.redis.bgrewriteaof()
        wait_until(idle, "the rewrite", timeout=120)
        assert self.info("persistence")["aof_last_bgrewrite_status"] == "ok", self._trouble()

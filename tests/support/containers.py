"""Containers of the image that `scripts/test --docker` builds and names in CACHEGUARD_IMAGE."""

import json
import os
import secrets
import subprocess
from contextlib import ExitStack
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from .server import PROTOCOL, TROUBLE
from .waiting import wait_until

IMAGE = os.environ.get("CACHEGUARD_IMAGE", "cacheguard")
PASSWORD = secrets.token_hex(16)


def docker(*args: object) -> str:
    """Run docker, and return all that it printed."""
    command = ["docker", *map(str, args)]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        raise RuntimeError(f"{command} failed:\n{done.stdout}")
    return done.stdout.strip()


def inspect(name: str) -> Any:
    return json.loads(docker("inspect", name))[0]


class Container:
    """A server in a container, reached from this machine at its own address."""

    port = 6379

    def __init__(self, name: str) -> None:
        self.name = name
        (network,) = inspect(name)["NetworkSettings"]["Networks"].values()
        self.host: str = network["IPAddress"]
        self.redis = self.client()

    def client(self, **options: Any) -> Any:
        """A new redis-py client that is logged in and never retries."""
        defaults = {"password": PASSWORD, "protocol": PROTOCOL, "retry": Retry(NoBackoff(), 0)}
        options = {"port": self.port, "socket_timeout": 10, **defaults, **options}
        return redis.Redis(self.host, **options)

    def wait_ready(self) -> None:
        wait_until(self.redis.ping, f"{self.name} to start", 60, ignore=(redis.RedisError,))

    @property
    def log(self) -> str:
        return docker("logs", self.name)


class Network:
    """A private network. Leaving its `with` block removes it and its containers, and raises if
    a server crashed or panicked."""

    def __init__(self) -> None:
        self.name = f"cacheguard-{secrets.token_hex(4)}"
        self._cleanup = ExitStack()
        docker("network", "create", self.name)
        self._cleanup.callback(docker, "network", "rm", self.name)

    def run(
        self, *args: object, options: tuple[str, ...] = (), password: str = PASSWORD
    ) -> Container:
        """Start the image without waiting. `args` go to its entry point, `options` to docker."""
        name = f"{self.name}-{secrets.token_hex(4)}"
        options += ("--name", name, "--network", self.name, "--env", f"REDIS_PASSWORD={password}")
        docker("create", *options, IMAGE, *args)
        self._cleanup.callback(self._remove, name)
        docker("start", name)
        return Container(name)

    @staticmethod
    def _remove(name: str) -> None:
        log = docker("logs", name)
        docker("rm", "--force", "--volumes", name)
        assert not TROUBLE.search(log), f"the server's log shows a failure:\n{log[-6000:]}"

    def __enter__(self) -> "Network":
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

"""A primary and its replicas, watched by Sentinels."""

from contextlib import ExitStack
from typing import Any

from redis import ResponseError
from redis.sentinel import Sentinel

from .replies import as_map
from .server import PROTOCOL, Server
from .waiting import wait_until


class SentinelGroup:
    """Arguments after `replicas` and `sentinels` are those of Server."""

    name = "cacheguard"

    def __init__(self, replicas: int = 1, sentinels: int = 1, *args: str, **settings: Any) -> None:
        with ExitStack() as self._cleanup:
            primary = self._cleanup.enter_context(Server(*args, **settings))
            self.nodes = [primary, *(primary.replica(*args, **settings) for _ in range(replicas))]
            config = (
                f"sentinel monitor {self.name} {primary.host} {primary.port} {sentinels // 2 + 1}\n"
                f"sentinel down-after-milliseconds {self.name} 2000\n"
                f"sentinel failover-timeout {self.name} 5000\n"
            )
            self.sentinels = [
                self._cleanup.enter_context(Server(sentinel=config)) for _ in range(sentinels)
            ]
            self._links = [sentinel.connect() for sentinel in self.sentinels]
            for link in self._links:
                link.call("SENTINEL", "DEBUG", "INFO-PERIOD", 300, "PUBLISH-PERIOD", 300)

            def acquainted() -> bool:
                views = [as_map(link.call("SENTINEL", "MASTER", self.name)) for link in self._links]
                return all(
                    int(view["num-slaves"]) == replicas
                    and int(view["num-other-sentinels"]) == sentinels - 1
                    for view in views
                )

            wait_until(acquainted, "the Sentinels to find every node")
            self._cleanup = self._cleanup.pop_all()

    @property
    def primary(self) -> Server:
        """The primary, in the view of the first Sentinel."""
        _, port = self._links[0].call("SENTINEL", "GET-MASTER-ADDR-BY-NAME", self.name)
        return next(node for node in self.nodes if node.port == int(port))

    @property
    def addresses(self) -> list[tuple[str, int]]:
        return [(sentinel.host, sentinel.port) for sentinel in self.sentinels]

    def client(self, **options: Any) -> Any:
        """A new stock client that follows the primary. It is closed with the group."""
        options = {"protocol": PROTOCOL, "socket_timeout": 30} | options
        sentinel: Any = Sentinel(self.addresses, **options)
        return self._cleanup.enter_context(sentinel.master_for(self.name))

    def failover(self) -> Server:
        """Have Sentinel promote a replica, and return it once the old primary follows it."""
        old = self.primary
        wait_until(
            lambda: self._links[0].call("SENTINEL", "FAILOVER", self.name),
            "a replica fit for promotion",
            ignore=(ResponseError,),
        )
        wait_until(lambda: self.primary is not old, "the promotion")
        new = self.primary
        # Sentinel would do this itself, but only seconds later.
        old.call("REPLICAOF", new.host, new.port)
        return new

    def close(self) -> None:
        self._cleanup.close()

    def __enter__(self) -> "SentinelGroup":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

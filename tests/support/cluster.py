"""A Redis Cluster on loopback."""

from contextlib import ExitStack
from itertools import combinations
from typing import Any

from redis.cluster import RedisCluster
from redis.crc import REDIS_CLUSTER_HASH_SLOTS as SLOTS
from redis.crc import key_slot

from .connection import Connection
from .server import PROTOCOL, Server
from .waiting import wait_until


def _call(node: Server, *command: Any) -> Any:
    """Send a command without redis-py's parsing, which differs between protocols."""
    with Connection(node.host, node.port) as connection:
        return connection.call(*command)


def _node_id(node: Server) -> bytes:
    return bytes(_call(node, "CLUSTER", "MYID"))


class Cluster:
    """`primaries` shards with `replicas` replicas each. Other arguments are those of Server.

    A new node refuses writes for two seconds, so share a cluster among tests where you can.
    """

    def __init__(self, primaries: int = 3, replicas: int = 0, *args: str, **settings: Any) -> None:
        settings = {
            "cluster_enabled": "yes",
            "cluster_node_timeout": 3000,
            "cluster_allow_replica_migration": "no",
            "cluster_replica_validity_factor": 0,
            # CLUSTER SLOTS leaves a replica out until something has been sent to it.
            "repl_ping_replica_period": 1,
            **settings,
        }
        with ExitStack() as self._cleanup:
            self.nodes = [
                self._cleanup.enter_context(Server(*args, **settings))
                for _ in range(primaries * (1 + replicas))
            ]
            self._form(primaries)
            self._cleanup = self._cleanup.pop_all()

    def _form(self, primaries: int) -> None:
        for index, node in enumerate(self.nodes):
            _call(node, "CLUSTER", "SET-CONFIG-EPOCH", index + 1)
        for index, node in enumerate(self.nodes[:primaries]):
            first, end = SLOTS * index // primaries, SLOTS * (index + 1) // primaries
            _call(node, "CLUSTER", "ADDSLOTSRANGE", first, end - 1)
        for node, other in combinations(self.nodes, 2):
            _call(node, "CLUSTER", "MEET", other.host, other.port, other.bus_port)
        ids = [_node_id(node) for node in self.nodes]

        def met() -> bool:
            views = [_call(node, "CLUSTER", "NODES") for node in self.nodes]
            return all(node_id in view for view in views for node_id in ids)

        wait_until(met, "the nodes to meet")
        for index, node in enumerate(self.nodes[primaries:]):
            _call(node, "CLUSTER", "REPLICATE", ids[index % primaries])
        self.settle()

    def settle(self) -> None:
        """Wait until the running nodes are up, synced and agreed on who serves each slot."""

        def settled() -> bool:
            nodes = self.running
            views = [
                sorted(
                    (first, last, primary[1], sorted(replica[1] for replica in replicas))
                    for first, last, primary, *replicas in _call(node, "CLUSTER", "SLOTS")
                )
                for node in nodes
            ]
            links = {n.port: n.info("replication").get("master_link_status") for n in nodes}
            return (
                all(view == views[0] for view in views)
                and {owner for _, _, owner, _ in views[0]} <= links.keys()
                and {port for *_, ports in views[0] for port in ports}
                == {port for port, link in links.items() if link}
                and "down" not in links.values()
                and all(b"cluster_state:ok" in _call(node, "CLUSTER", "INFO") for node in nodes)
            )

        wait_until(settled, "the cluster to settle", timeout=60)

    @property
    def running(self) -> list[Server]:
        return [node for node in self.nodes if node.running]

    @property
    def primaries(self) -> list[Server]:
        return [node for node in self.running if node.info("replication")["role"] == "master"]

    def replicas_of(self, primary: Server) -> list[Server]:
        return [n for n in self.running if n.info("replication").get("master_port") == primary.port]

    @staticmethod
    def slot(key: str | bytes | int) -> int:
        """The slot of a key. A slot's number stands for itself, here and below."""
        if isinstance(key, int):
            return key
        return key_slot(key.encode() if isinstance(key, str) else key)

    def owner(self, key: str | bytes | int) -> Server:
        """The primary that serves a key, in the view of the first running node."""
        slot = self.slot(key)
        ranges = _call(self.running[0], "CLUSTER", "SLOTS")
        port = next(primary[1] for first, last, primary, *_ in ranges if first <= slot <= last)
        return next(node for node in self.nodes if node.port == port)

    def client(self, **options: Any) -> Any:
        """A new stock cluster client. It is closed with the cluster."""
        node = self.running[0]
        options = {"protocol": PROTOCOL, "socket_timeout": 30} | options
        client = RedisCluster(node.host, node.port, **options)
        self._cleanup.callback(client.close)
        return client

    def move_slot(self, key: str | bytes | int, target: Server | None = None) -> Server:
        """Move a slot with MIGRATE, as redis-cli does. Returns `target`, by default any other."""
        slot, source, primaries = self.slot(key), self.owner(key), self.primaries
        target = target or next(node for node in primaries if node is not source)
        _call(target, "CLUSTER", "SETSLOT", slot, "IMPORTING", _node_id(source))
        _call(source, "CLUSTER", "SETSLOT", slot, "MIGRATING", _node_id(target))
        while keys := _call(source, "CLUSTER", "GETKEYSINSLOT", slot, 100):
            _call(source, "MIGRATE", target.host, target.port, "", 0, 10_000, "KEYS", *keys)
        for node in dict.fromkeys([target, source, *primaries]):
            _call(node, "CLUSTER", "SETSLOT", slot, "NODE", _node_id(target))
        return target

    def failover(self, primary: Server) -> Server:
        """Promote a replica of `primary` with CLUSTER FAILOVER, and return it as soon as it is."""
        replica = self.replicas_of(primary)[0]
        _call(replica, "CLUSTER", "FAILOVER")
        wait_until(lambda: replica.info("replication")["role"] == "master", "the promotion")
        return replica

    def close(self) -> None:
        self._cleanup.close()

    def __enter__(self) -> "Cluster":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

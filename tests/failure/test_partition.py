"""A cluster of containers under a mixed load, with one primary cut off from the other nodes."""

import subprocess

import pytest

from tests.cache.helpers import RETRYABLE
from tests.failure.load import ANCHOR, TAG, Load
from tests.support import Connection, wait_until
from tests.support.containers import PASSWORD, Network, docker, inspect

pytestmark = pytest.mark.docker

SETTINGS = ["--cluster-enabled", "yes", "--cluster-node-timeout", "2000"]
SETTINGS += ["--repl-diskless-sync-delay", "0", "--repl-ping-replica-period", "1"]


def blackhole(node, peers, action):
    """Add or delete routes that drop the node's packets to its peers. Clients still reach it."""
    routes = "".join(f"route {action} blackhole {peer.host}\n" for peer in peers)
    namespace = ["nsenter", "--net", "--target", str(inspect(node.name)["State"]["Pid"])]
    subprocess.run([*namespace, "ip", "-batch", "-"], input=routes, text=True, check=True)


def replication(node):
    return node.redis.info("replication")


def test_a_primary_that_is_cut_off_and_comes_back():
    with Network() as network:
        nodes = [network.run(*SETTINGS) for _ in range(6)]
        for node in nodes:
            node.wait_ready()
        docker("exec", nodes[0].name, "cacheguard", "cluster", *(f"{n.host}:6379" for n in nodes))
        wait_until(
            lambda: sum(replication(n).get("master_link_status") == "up" for n in nodes) == 3
        )
        wait_until(lambda: all(n.redis.cluster("INFO")["cluster_state"] == "ok" for n in nodes))

        with Load(nodes, PASSWORD) as load:
            load.progress()
            (old,) = (node for node in nodes if node.host == load.anchor.node[0])
            (new,) = (node for node in nodes if replication(node).get("master_host") == old.host)
            peers = [node for node in nodes if node is not old]
            load.doubt(old)
            offset = replication(old)["master_repl_offset"]
            wait_until(lambda: replication(new)["slave_repl_offset"] >= offset)
            with Connection(old.host, old.port) as waiter:
                waiter.call("AUTH", PASSWORD)
                waiter.send("LOCK.ACQUIRE", ANCHOR, "EX", 9, "WAIT", 60_000)
                blackhole(old, peers, "add")
                wait_until(lambda: replication(new)["role"] == "master", "the failover")
                assert str(waiter.reply(5)).startswith(RETRYABLE)
            load.progress(20)
            blackhole(old, peers, "del")
            wait_until(lambda: replication(old).get("master_link_status") == "up", "the healing")
            load.progress(20)
        load.check()
        assert any(op.doubtful and op.answered and op.key.startswith(TAG) for op in load.adds)

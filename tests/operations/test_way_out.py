"""After scripts/remove-keys, the data loads on a server without the module."""

import subprocess

import pytest

from tests.operations import every_type
from tests.support import ROOT, Server


def remove_keys(server, *options):
    command = [ROOT / "scripts/remove-keys", *options, "-p", str(server.port)]
    return subprocess.run(command, capture_output=True, text=True)


def keys_without_the_module(server, appendonly):
    with Server(module=None, data=server.dir, appendonly=appendonly) as plain:
        return {key for db in (0, 5) for key in plain.client(db=db).scan_iter()}


def test_a_scan_that_fails_ends_it(server):
    server.call("LOCK.ACQUIRE", "l", "EX", 600)
    server.call("ACL", "SETUSER", "default", "-scan")
    command = ["timeout", "20", ROOT / "scripts/remove-keys", "--yes", "-p", str(server.port)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1
    assert "SCAN failed" in done.stderr


def test_a_primary_and_its_replica_keep_every_other_key(start_server):
    primary = start_server(appendonly="yes")
    replica = primary.replica(appendonly="yes")
    every_type.store(primary.connect().call)
    primary.call("HSET", "hash", "field", 1)
    with primary.client(db=5).pipeline(transaction=False) as other:
        for key in ["", *range(2500)]:
            other.execute_command("LOCK.ACQUIRE", key, "EX", 600)
        other.set("elsewhere", 1).execute()
    with pytest.raises(RuntimeError, match="did not start"):
        keys_without_the_module(primary, "yes")

    for server in primary, replica:
        done = remove_keys(server, "--yes")
        assert done.returncode == 0, done.stderr
        for appendonly in "yes", "no":
            assert keys_without_the_module(server, appendonly) == {b"plain", b"hash", b"elsewhere"}


def test_one_run_clears_every_node_of_a_cluster(start_cluster):
    cluster = start_cluster(3, 1, appendonly="yes")
    every_type.store(cluster.client().execute_command)

    done = remove_keys(cluster.nodes[-1], "--yes")
    assert done.returncode == 0, done.stderr
    left = [key for node in cluster.nodes for key in keys_without_the_module(node, "yes")]
    assert left == [b"plain", b"plain"]


def test_without_yes_it_only_counts(server):
    every_type.store(server.connect().call)
    keys = server.redis.dbsize()
    assert f" {keys - 1} of the module's keys" in remove_keys(server).stdout
    assert server.redis.dbsize() == keys


def test_it_fails_when_keys_remain(server, replica):
    server.call("LOCK.ACQUIRE", "job", "EX", 600)
    replica.catch_up(server)
    done = remove_keys(replica, "--yes")
    assert done.returncode == 1
    assert "1 are left" in done.stderr


def test_it_fails_when_it_cannot_log_in(server):
    server.redis.config_set("requirepass", "password")
    done = remove_keys(server, "--yes")
    assert done.returncode == 1
    assert "NOAUTH" in done.stderr

"""Each Compose file comes up and serves."""

import os
import secrets
import shutil
import subprocess
from contextlib import ExitStack

import pytest
import redis

from tests.support import ROOT, free_port, wait_until
from tests.support.containers import PASSWORD, Container, docker, inspect

pytestmark = [pytest.mark.docker, pytest.mark.timeout(300)]

COMPOSE = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
NOT_YET = (redis.RedisError, redis.exceptions.RedisClusterException)


class Project:
    def __init__(self, file, **variables):
        self.command = [*COMPOSE, "-f", ROOT / file, "-p", f"cacheguard{secrets.token_hex(4)}"]
        self.environment = os.environ | {"REDIS_PASSWORD": PASSWORD} | variables

    def __call__(self, *args):
        return subprocess.check_output([*self.command, *args], env=self.environment, text=True)

    def container(self, service):
        return Container(self("ps", "-q", service).strip())


@pytest.fixture
def up():
    with ExitStack() as cleanup:

        def up(file, **variables):
            project = Project(file, **variables)
            cleanup.callback(project, "down", "--volumes", "--timeout", "1")
            project("up", "--detach", "--no-build")
            return project

        yield up


def acquire(client, key, owner):
    return client.execute_command("LOCK.ACQUIRE", key, "EX", 600, "OWNER", owner)


@pytest.mark.parametrize("file", ["compose.yaml", "docker/sentinel.yaml", "docker/cluster.yaml"])
def test_nothing_starts_without_a_password(file, capfd):
    with pytest.raises(subprocess.CalledProcessError):
        Project(file, REDIS_PASSWORD="")("config")
    assert "set REDIS_PASSWORD" in capfd.readouterr().err


def test_standalone_is_published_on_loopback_and_keeps_its_data(up):
    with free_port() as port:
        project = up("compose.yaml", CACHEGUARD_PORT=str(port))
        assert project("port", "redis", "6379").strip() == f"127.0.0.1:{port}"
        client = redis.Redis(port=port, password=PASSWORD)
        grant = wait_until(lambda: acquire(client, "job", "alice"), ignore=NOT_YET)

        project("up", "--detach", "--no-build", "--force-recreate")
        wait_until(client.ping, ignore=NOT_YET)
        assert acquire(client, "job", "alice") == grant


def test_sentinel_replaces_a_dead_primary_which_stays_primary_through_a_restart(up):
    project = up("docker/sentinel.yaml", CACHEGUARD_NET="172.29.110")
    nodes = {node.host: node for node in (project.container(f"redis-{n}") for n in (1, 2, 3))}
    addresses = [(f"172.29.110.2{n}", 26379) for n in (1, 2, 3)]
    login = {"password": PASSWORD, "socket_timeout": 2, "retry": None}
    sentinel = redis.Sentinel(addresses, min_other_sentinels=2, sentinel_kwargs=login, **login)

    def primary():
        return nodes[sentinel.discover_master("cacheguard")[0]]

    old = wait_until(primary, "the Sentinels to meet", 60, NOT_YET)
    with old.client(single_connection_client=True) as client:
        grant = acquire(client, "job", "alice")
        wait_until(lambda: client.wait(2, 1000) == 2, "both replicas")

    docker("kill", old.name)
    wait_until(lambda: primary() is not old, "the failover", 90, NOT_YET)
    new = primary()
    docker("restart", new.name)
    new.wait_ready()
    assert acquire(new.redis, "job", "bob") is None
    assert acquire(new.redis, "job", "alice") == grant


def test_the_cluster_forms_once_and_serves_every_shard(up):
    project = up("docker/cluster.yaml", CACHEGUARD_NET="172.29.111")
    create = project("ps", "--all", "-q", "create").strip()
    assert docker("wait", create) == "0"

    def formed():
        client = redis.RedisCluster("172.29.111.11", 6379, password=PASSWORD)
        states = client.cluster_info(target_nodes="all").values()
        return all(state["cluster_state"] == "ok" for state in states) and client

    client = wait_until(formed, "the cluster", 60, NOT_YET)
    assert all(acquire(client, f"job:{n}", "alice") for n in range(30))
    assert len(client.get_primaries()) == 3
    for node in client.get_primaries():
        assert node.redis_connection.dbsize() > 0
        assert node.redis_connection.info("replication")["connected_slaves"] == 1

    docker("start", "--attach", create)
    assert inspect(create)["State"]["ExitCode"] == 0

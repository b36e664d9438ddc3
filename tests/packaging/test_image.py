"""The image's own promises: who it runs as, who can connect, and what it keeps."""

import pytest
import redis

from tests.support import wait_until
from tests.support.containers import Network, docker, inspect

pytestmark = pytest.mark.docker


@pytest.fixture
def network():
    with Network() as network:
        yield network


def health(container):
    return inspect(container.name)["State"]["Health"]["Status"]


def test_without_a_password_only_the_container_itself_can_connect(network):
    container = network.run(password="", options=("--health-interval", "200ms"))
    wait_until(lambda: health(container) == "healthy")
    with pytest.raises(redis.ConnectionError, match="refused"):
        container.client(password=None).ping()
    assert "REDIS_PASSWORD is not set" in container.log
    assert docker("exec", container.name, "cacheguard", "cli", "CACHE.SET", "k", 1, "EX", 9) == "OK"


@pytest.mark.parametrize("from_file", [False, True])
def test_a_password_may_hold_any_characters_and_is_required(network, tmp_path, from_file):
    password = "a \"b\" 'c' \\x41 $d #é%s\nprotected-mode no"
    if from_file:
        (tmp_path / "secret").write_text(password + "\n")
        options = ("-v", f"{tmp_path}/secret:/secret:ro", "-e", "REDIS_PASSWORD_FILE=/secret")
        container = network.run(password="", options=options)
    else:
        container = network.run(password=password)
    wait_until(container.client(password=password).ping, ignore=(redis.ConnectionError,))
    with pytest.raises(redis.AuthenticationError):
        container.client(password=None).ping()
    docker("exec", container.name, "cacheguard", "health")


def test_the_server_is_not_root_and_takes_arguments(network):
    container = network.run("--maxmemory", "64mb")
    container.wait_ready()
    assert container.redis.info("server")["process_id"] == 1
    assert docker("exec", container.name, "stat", "-c", "%U", "/proc/1") == "redis"
    assert container.redis.info("memory")["maxmemory"] == 64 << 20


def test_the_health_check_fails_when_the_server_does_not_answer(network):
    container = network.run()
    container.wait_ready()
    container.redis.config_set("requirepass", "another")
    with pytest.raises(RuntimeError):
        docker("exec", container.name, "cacheguard", "health")


def test_a_lock_outlives_its_container_in_the_volume(network):
    first = network.run()
    first.wait_ready()
    acquire = "LOCK.ACQUIRE", "job", "EX", 600, "OWNER"
    grant = first.redis.execute_command(*acquire, "alice")
    docker("stop", first.name)
    assert inspect(first.name)["State"]["ExitCode"] == 0

    second = network.run(options=("--volumes-from", first.name))
    second.wait_ready()
    assert second.redis.execute_command(*acquire, "bob") is None
    assert second.redis.execute_command(*acquire, "alice") == grant

"""The checks that the other tests lean on can fail."""

import os
import signal

import pytest

from tests.support import Server, assert_persists

pytestmark = pytest.mark.once


def test_a_server_that_dies_fails_its_test():
    with pytest.raises(AssertionError, match="ended with status"), Server() as server:
        os.kill(server.pid, signal.SIGKILL)
        server.stop()


def test_a_logged_panic_fails_its_test():
    with pytest.raises(AssertionError, match="cacheguard: panic"), Server() as server:
        server.call("DEBUG", "LOG", "cacheguard: panic")


def test_an_unreplicated_deadline_is_noticed():
    def workload(server):
        server.call("SET", "key", "value", "EX", 1000)
        script = "redis.set_repl(redis.REPL_AOF) redis.call('EXPIRE', 'key', 2000)"
        server.call("EVAL", script, 0)

    assert_persists(lambda server: server.call("SET", "key", "value", "EX", 1000))
    with pytest.raises(AssertionError, match="the replica differs"):
        assert_persists(workload)

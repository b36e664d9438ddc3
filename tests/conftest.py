"""Fixtures for every test. Each server ends with its test, and fails it if it crashed."""

import resource
import signal
from contextlib import ExitStack

import pytest

from tests.support import Cluster, SentinelGroup, Server

ONCE = {"bench", "client", "demo", "examples", "packaging"}


def pytest_configure():
    # Clean up after SIGTERM as after Ctrl-C, and allow thousands of connections.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65536), most))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent.name in ONCE:
            item.add_marker("once")


def starter(kind):
    with ExitStack() as started:
        yield lambda *args, **settings: started.enter_context(kind(*args, **settings))


@pytest.fixture
def start_server():
    yield from starter(Server)


@pytest.fixture
def start_cluster():
    yield from starter(Cluster)


@pytest.fixture
def start_sentinel():
    yield from starter(SentinelGroup)


@pytest.fixture
def server(start_server):
    return start_server()


@pytest.fixture
def r(server):
    """A redis-py client of `server`."""
    return server.redis


@pytest.fixture
def replica(server):
    return server.replica()


@pytest.fixture(scope="module")
def cluster():
    """Three primaries with a replica each, shared by the tests of one file."""
    with Cluster(3, 1) as cluster:
        yield cluster

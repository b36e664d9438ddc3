from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.client.helpers import Asyncio, Blocking, primaries
from tests.support import Cluster, SentinelGroup, Server


@pytest.fixture(params=[Blocking, Asyncio])
def api(request):
    with request.param() as api:
        yield api


@pytest.fixture(scope="session", params=[Server, SentinelGroup, Cluster])
def deployment(request):
    with request.param() as deployment:
        yield deployment


@pytest.fixture
def target(deployment):
    """An empty standalone server, Sentinel group or cluster."""
    for node in primaries(deployment):
        node.call("FLUSHALL")
        node.call("CONFIG", "RESETSTAT")
    return deployment


@pytest.fixture
def submit(api):
    """Runs a call in a thread of its own, and gives its future."""
    with ThreadPoolExecutor(256) as threads:
        yield threads.submit

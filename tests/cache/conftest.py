import pytest

from tests.cache.helpers import Cache


@pytest.fixture
def cache(server):
    return Cache(server)

"""The demo's crowds: what reaches the database through the module."""

import pytest

from examples.demo import database, ways
from examples.demo.scenes import AVALANCHE, PENETRATION, STAMPEDE

pytestmark = [pytest.mark.once, pytest.mark.native]


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    path = tmp_path_factory.mktemp("demo") / "shop.sqlite"
    database.create(path)
    return path


def test_200_readers_of_one_missing_key_cause_one_query(shop):
    trace = STAMPEDE.play(ways.single_flight, shop)
    assert len(trace.latencies) == 200
    assert len(trace.queries) == 1
    assert trace.commands == 201


def test_a_cold_start_loads_each_key_once_and_keeps_to_the_cap(shop):
    trace = AVALANCHE.play(ways.capped, shop)
    assert len(trace.queries) == len({product for plan in AVALANCHE.plans for product in plan})
    assert max(trace.load()[1]) <= ways.MAX_LOADS


def test_made_up_ids_rarely_reach_the_database(shop):
    trace = PENETRATION.play(ways.guarded, shop)
    assert len(trace.latencies) == 400
    assert len(trace.queries) <= 20  # The filter's 1 % allows 4, on average.

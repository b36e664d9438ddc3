"""Error rates and memory, measured through the server."""

import random
import uuid
from pathlib import Path

import pytest

from tests.cbf.helpers import add, delete, exists, ids, info

CAPACITY = 800
MEMBERS = 64 * CAPACITY
STRANGERS = 250_000


def sequential():
    return [b"%d" % number for number in range(MEMBERS + STRANGERS)]


def uuids():
    draw = random.Random(1).getrandbits
    return [str(uuid.UUID(int=draw(128), version=4)) for _ in range(MEMBERS + STRANGERS)]


def long_urls():
    path = "https://shop.example/catalog/" + "department/" * 12
    return [f"{path}{number}?{'tracking=0&' * 10}" for number in range(MEMBERS + STRANGERS)]


def words():
    """Half of the dictionary; then the other half, and all of it in other forms."""
    plain = Path("/usr/share/dict/american-english").read_bytes().split()
    random.Random(1).shuffle(plain)
    forms = [*plain, *(word.upper() for word in plain), *(word + b"?" for word in plain)]
    return list(dict.fromkeys(forms))


@pytest.mark.once
@pytest.mark.parametrize("source", [sequential, uuids, long_urls, words])
def test_the_error_rate_holds_at_capacity_and_after_growth(server, source):
    items, connection = source(), server.connect()
    strangers = items[MEMBERS:]
    assert len(strangers) >= STRANGERS
    server.call("CBF.RESERVE", "f", 0.01, CAPACITY)
    added = 0
    for times in (1, 8, 64):
        add(connection, "f", items[added : times * CAPACITY])
        added = times * CAPACITY
        assert all(exists(connection, "f", items[:added]))
        measured = sum(exists(connection, "f", strangers)) / len(strangers)
        assert measured <= 0.01
        assert measured == pytest.approx(info(server, "f")["error_rate"], abs=0.001)


@pytest.mark.parametrize(("error_rate", "most"), [(0.01, 19), (0.001, 29)])
def test_a_full_filter_takes_half_the_textbook_memory(server, error_rate, most):
    size = 300_000
    server.call("CBF.RESERVE", "f", error_rate, size)
    add(server.connect(), "f", ids(0, size))
    reported = server.call("MEMORY USAGE", "f")
    assert 8 * reported / size <= most


def test_memory_usage_is_what_the_server_really_holds(server):
    connection, items = server.connect(), ids(0, 200_000)
    server.call("CBF.RESERVE", "f", 0.001, len(items))
    for _ in range(3):
        add(connection, "f", items)
    reported = server.call("MEMORY USAGE", "f")
    # In one transaction, so that no client's buffer can be resized in between.
    steps = [("MULTI",), ("INFO", "memory"), ("FLUSHALL", "SYNC"), ("INFO", "memory"), ("EXEC",)]
    connection.send_all(steps)
    before, _, after = [connection.read() for _ in steps][-1]
    before, after = (int(report.split(b"used_memory:")[1].split()[0]) for report in (before, after))
    assert before - after == pytest.approx(reported, rel=0.1)


def test_one_item_added_100_000_times_costs_little_and_harms_no_other(server):
    connection, others = server.connect(), ids(0, 900)
    server.call("CBF.RESERVE", "f", 0.01, 1000)
    add(server, "f", others)
    before = info(server, "f")
    add(connection, "f", ["hot"] * 100_000)
    assert info(server, "f")["bytes"] < before["bytes"] + 1000
    assert info(server, "f")["layers"] == 1
    assert 100_000 <= server.call("CBF.COUNT", "f", "hot") <= 400_010
    assert all(exists(server, "f", others))

    assert all(delete(connection, "f", ["hot"] * 100_000))
    assert all(exists(server, "f", others))
    assert info(server, "f")["error_rate"] == before["error_rate"]


def test_churn_does_not_make_a_filter_grow(server):
    connection, live = server.connect(), 8000
    server.call("CBF.RESERVE", "f", 0.01, live // 8)
    add(connection, "f", ids(0, live))
    for oldest in range(0, 30 * live, 1000):
        add(connection, "f", ids(oldest + live, oldest + live + 1000))
        assert all(delete(connection, "f", ids(oldest, oldest + 1000)))
    assert all(exists(connection, "f", ids(30 * live, 31 * live)))
    end = info(server, "f")
    assert (end["items"], end["layers"]) == (live, 1)
    assert 8 * end["bytes"] / live < 70


def test_a_full_nonscaling_filter_takes_more_and_shows_its_error_rate(server):
    server.call("CBF.RESERVE", "f", 0.01, 2000, "NONSCALING")
    add(server, "f", ids(0, 2000))
    assert info(server, "f")["error_rate"] <= 0.01
    add(server, "f", ids(2000, 8000))
    assert all(exists(server, "f", ids(0, 8000)))
    overfull = info(server, "f")
    assert overfull["layers"] == 1
    assert overfull["error_rate"] > 0.1
    measured = sum(exists(server, "f", ids(10_000, 30_000))) / 20_000
    assert measured == pytest.approx(overfull["error_rate"], abs=0.02)

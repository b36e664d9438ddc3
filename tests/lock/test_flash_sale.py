"""Sixty-four buyers, some of whom die, share a stock that only the lock protects."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.lock.helpers import LONG, counter

BUYERS, STOCK = 64, 600


@pytest.mark.parametrize(
    ("options", "ttl"), [(["EPHEMERAL"], LONG), ([], 250)], ids=["ephemeral", "ttl"]
)
def test_exactly_the_stock_is_sold(server, options, ttl):
    server.call("SET", "stock", STOCK)

    def buy(number):
        """Returns how this buyer ended. The first few die at a random turn."""
        connection = server.connect()
        fate = ["holding", "waiting"][number % 2] if number < 8 else None
        turns = random.Random(number).randrange(5)
        for turn in range(STOCK + 1):
            dies = fate if turn == turns else None
            its_ttl = ttl if dies else LONG
            connection.send("LOCK.ACQUIRE", "sale", "PX", its_ttl, "WAIT", LONG, *options)
            if dies == "waiting":
                break
            owner, fence = connection.read(60)
            left = int(connection.call("GET", "stock"))
            if dies == "holding":
                break
            if left:
                connection.call("SET", "stock", left - 1)
                connection.call("RPUSH", "sales", fence)
            assert connection.call("LOCK.RELEASE", "sale", owner) == 1
            if not left:
                break
        connection.close()
        return dies

    with ThreadPoolExecutor(BUYERS) as pool:
        fates = list(pool.map(buy, range(BUYERS)))

    assert (fates.count("holding"), fates.count("waiting")) == (4, 4)
    fences = [int(fence) for fence in server.call("LRANGE", "sales", 0, -1)]
    assert (len(fences), server.call("GET", "stock")) == (STOCK, b"0")
    assert fences == sorted(set(fences))
    assert counter(server, "forfeited" if options else "expired") >= 4
    assert (server.call("EXISTS", "sale"), counter(server, "waiters")) == (0, 0)

import random
import time

import pytest

from tests.support import wait_until


def top(r, *options):
    return r.execute_command("HOT.TOP", *options)


def test_a_key_with_a_fifth_of_the_reads_leads_and_then_drops_out(server, r):
    connection, rng = server.connect(), random.Random(1)

    def read_for(seconds, share):
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            keys = ["hot" if rng.random() < share else rng.randrange(100_000) for _ in range(500)]
            connection.send_all([*(("GET", key) for key in keys), ("HOT.TOP",)])
            *_, hottest = [connection.read() for _ in range(501)]
            time.sleep(0.005)
        return [key for key, _ in hottest]

    read_for(0.3, 0)
    assert read_for(0.5, 0.2)[0] == b"hot"
    read_for(1, 0)
    assert b"hot" not in read_for(0.05, 0)
    wait_until(lambda: top(r) == [], "an idle server to have no hot keys")


def test_the_rate_is_in_reads_a_second(server):
    connection, sent = server.connect(), 0
    start = time.monotonic()
    while (now := time.monotonic()) < start + 1.2:
        # Catching up after a delay keeps the pace at 2,000 a second on a busy machine.
        due = int((now - start) * 2000) - sent
        connection.send_all([*[("GET", "hot")] * due, ("HOT.TOP",)])
        *_, hottest = [connection.read() for _ in range(due + 1)]
        sent += due
        time.sleep(0.005)
    assert hottest == [[b"hot", pytest.approx(2000, rel=0.2)]]


def test_a_twentieth_of_the_reads_shows_within_a_second_with_its_rate(server):
    connection, rng, sent = server.connect(), random.Random(1), 0
    start = time.monotonic()
    while (now := time.monotonic()) < start + 1:
        due = range(sent, sent := int((now - start) * 10_000))
        reads = [("GET", rng.randrange(100_000) if n % 20 else "hot") for n in due]
        connection.send_all([*reads, ("HOT.TOP", "COUNT", 1)])
        *_, hottest = [connection.read() for _ in range(len(reads) + 1)]
        time.sleep(0.005)
    assert hottest == [[b"hot", pytest.approx(500, rel=0.2)]]


@pytest.mark.parametrize(
    "read",
    [
        ("gEt", b"\0\r\n\xff"),
        ("MGET", "other", b"\0\r\n\xff", b"\0\r\n\xff"),
        ("CACHE.GET", b"\0\r\n\xff"),
        ("cache.getorload", b"\0\r\n\xff", "EX", 60),
        ("EVAL", "return redis.call('GET', KEYS[1])", 1, b"\0\r\n\xff"),
    ],
    ids=lambda read: read[0],
)
def test_each_kind_of_read_counts_and_writes_do_not(server, read):
    writes = [("SET", "written", 1)] * 200
    connection = server.connect().send_all([*writes, *[read] * 50, ("HOT.TOP", "count", 1)])
    *_, hottest = [connection.read() for _ in range(251)]
    assert [key for key, _ in hottest] == [b"\0\r\n\xff"]


def test_keys_are_ranked_and_reads_of_a_copy_count_for_its_source(server):
    connection = server.connect()
    (copy,) = connection.call("HOT.PROMOTE", "k0")
    reads = [("GET", f"k{n}") for n in range(12) for _ in range(20 - n)] + [("GET", copy)] * 80
    connection.send_all([*reads, ("HOT.TOP",), ("HOT.TOP", "COUNT", 100)])
    *_, ten, every = [connection.read() for _ in range(len(reads) + 2)]
    assert [key for key, _ in every] == [b"k%d" % n for n in range(12)]
    assert len(ten) == 10
    assert 100 <= ten[0][1] <= 125


def test_a_replica_detects_its_own_reads(replica):
    connection = replica.connect().send_all([("GET", "hot"), ("HOT.TOP",)])
    assert connection.read() is None
    assert connection.read() == [[b"hot", 1]]

"""A filter is the same wherever the server copies it, and a damaged copy is refused."""

import random

import pytest
from redis import ResponseError

from tests.cbf.helpers import add, delete, exists, ids, info, ready_guard, state, used_memory
from tests.support import assert_persists, assert_same_data

LIMIT = "--cacheguard.max-filter-size"


def workload(server):
    """Growth, duplicates, deletes and saturation, under a size limit that keeps changing."""
    draw, connection = random.Random(4), server.connect()
    options = [(), ("NONSCALING",), ("EXPANSION", 1), ("GUARD",), ("GUARD", "EXPANSION", 5)]
    members = {f"f{number}": [] for number in range(len(options))}
    for key, extra in zip(members, options, strict=True):
        connection.call("CBF.RESERVE", key, draw.choice([0.3, 0.01, 1e-6]), 50, *extra)
    connection.call("CBF.RESERVE", "pages", 0.01, 100_000)
    add(connection, "pages", ids(0, 60_000) * 2)
    for step in range(400):
        key = draw.choice(list(members))
        if step == 200:
            connection.call("CBF.READY", "f3")
        if step % 50 == 0:
            connection.call("CONFIG", "SET", LIMIT[2:], draw.choice([1024, 6000, "512mb"]))
        if draw.random() < 0.7 or not members[key]:
            items = [draw.randrange(draw.choice([5, 10**9])) for _ in range(draw.choice([1, 200]))]
            members[key] += items
            add(connection, key, items)
        else:
            draw.shuffle(members[key])
            delete(connection, key, [members[key].pop() for _ in range(len(members[key]) // 3)])
    connection.call("EVAL", "return redis.call('CBF.ADD', KEYS[1], 'lua')", 1, "f0")
    connection.call("COPY", "f0", "copy")
    connection.call("EXPIRE", "f1", 3600)
    for key, items in members.items():
        assert all(exists(connection, key, items))


def contents(server, key):
    sample = exists(server, key, ids(0, 6000))
    counts = [server.call("CBF.COUNT", key, item) for item in ids(0, 20)]
    return info(server, key), sample, counts, server.connect().call("DEBUG", "DIGEST-VALUE", key)


def filled(server, key):
    server.call("CBF.RESERVE", key, 0.01, 500)
    add(server, key, ids(0, 3000) + ids(0, 10) * 100)
    return contents(server, key)


def test_replicas_and_every_kind_of_file_hold_the_same_filters():
    assert_persists(workload)


@pytest.mark.parametrize("limit", ["1024", "64gb"])
def test_a_replica_grows_as_its_primary_whatever_its_own_limits(server, limit):
    replica = server.replica(LIMIT, limit, maxmemory=1)
    workload(server)
    replica.catch_up(server)
    assert_same_data(server, replica)


def test_the_digest_sees_a_single_count(server):
    before = filled(server, "f")
    server.call("CBF.ADD", "f", "id:1")
    server.call("CBF.DEL", "f", "id:2")
    assert contents(server, "f")[-1] != before[-1]


def test_each_filter_draws_its_own_seed(server):
    assert filled(server, "a")[1] != filled(server, "b")[1]


def test_contents_survive_restore_copy_reload_rewrite_and_failover(start_server):
    server = start_server(appendonly="yes")
    expected = filled(server, "f")
    server.call("RESTORE", "restored", 0, server.call("DUMP", "f"))
    server.call("COPY", "f", "copied")
    assert contents(server, "restored") == contents(server, "copied") == expected
    delete(server, "copied", ids(0, 3000))

    server.connect().call("DEBUG", "RELOAD")
    assert contents(server, "f") == expected
    server.rewrite_aof(preamble=False)
    server.restart(LIMIT, "1024")
    assert contents(server, "f") == expected
    replica = server.replica()
    replica.call("REPLICAOF", "NO", "ONE")
    assert contents(replica, "f") == expected


def test_a_guard_keeps_its_state_when_it_is_moved(start_server):
    source, target = start_server(), start_server()
    ready_guard(source, "old")
    source.connect().call("DEBUG", "RELOAD")
    ready_guard(source, "new")
    for key, expected in (("old", "loading"), ("new", "ready")):
        source.call("COPY", key, "copy")
        source.call("RENAME", "copy", "renamed")
        assert state(source, "renamed") == expected
        source.call("MIGRATE", target.host, target.port, key, 0, 10_000)
        assert state(target, key) == expected


def test_a_damaged_payload_is_an_error_and_allocates_nothing_large(start_server):
    server = start_server(rdbcompression="no")
    connection, draw = server.connect(), random.Random(5)
    connection.call("DEBUG", "SET-SKIP-CHECKSUM-VALIDATION", 1)
    filled(server, "f")
    payload = connection.call("DUMP", "f")
    body, footer = payload[:-10], payload[-10:]
    before = used_memory(server)
    for length in [*range(1, 150), *range(150, len(body), 97)]:
        with pytest.raises(ResponseError, match="Bad data format"):
            connection.call("RESTORE", "cut", 0, body[:length] + footer)

    # The header is the string after the type's id. Its first layer has capacity 500, and then its
    # number of lines, which is made to claim 48 GB.
    start, end = 12, 12 + body[11]
    header = body[start:end]
    lines_at = header.index(b"\xfb\xf4\x01") + 3
    header = (
        header[:lines_at] + b"\xfc" + (500_000_000).to_bytes(4, "little") + header[lines_at + 1 :]
    )
    with pytest.raises(ResponseError, match="Bad data format"):
        connection.call(
            "RESTORE", "huge", 0, body[:11] + bytes([len(header)]) + header + body[end:] + footer
        )
    assert connection.call("DBSIZE") == 1
    assert server.info("memory")["used_memory_peak"] < before + (5 << 20)

    refused = 0
    for _ in range(300):
        damaged = bytearray(body)
        damaged[draw.randrange(start, draw.choice([end, len(body)]))] = draw.randrange(256)
        reply = connection.send("RESTORE", "d", 0, bytes(damaged) + footer, "REPLACE").reply()
        refused += isinstance(reply, ResponseError)
        for name in ("CBF.MDEL", "CBF.MADD", "CBF.MEXISTS"):
            connection.send(name, "d", *ids(0, 100)).reply()
    assert refused > 50

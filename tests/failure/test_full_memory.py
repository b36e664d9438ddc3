"""A mixed load while other writers overfill the server, under each maxmemory-policy."""

import pytest
from redis import ResponseError

from tests.failure.helpers import assert_at_rest
from tests.failure.load import EVIDENCE, Load
from tests.support import wait_until

POLICIES = ["noeviction", "volatile-ttl"]
POLICIES += [f"{keys}-{by}" for keys in ("allkeys", "volatile") for by in ("lru", "lfu", "random")]
FULL = ("OOM", "ERR no such filter")
WITHOUT_FILTER = EVIDENCE - {"lookup"}


def overfill(server, load, policy):
    writer, refused = server.connect(), 0
    limit = server.info("memory")["used_memory"] + 500_000
    server.call("CONFIG", "SET", "maxmemory-policy", policy, "maxmemory", limit)
    for batch in range(8):
        for n in range(20):
            # Keys without a ttl leave the volatile policies nothing but the module's to evict.
            ttl = ["EX", 6000] if n % 2 else []
            reply = writer.send("SET", f"filler:{batch}:{n}", b"x" * 20_000, *ttl).reply()
            refused += isinstance(reply, ResponseError)
        load.progress(1, of={"write"})
    assert refused + server.info("stats")["evicted_keys"] > 100


@pytest.mark.parametrize("policy", POLICIES)
def test_overfilling(server, replica, policy):
    with Load([server], may_fail=FULL) as load:
        load.progress(3)
        overfill(server, load, policy)
        server.call("CONFIG", "SET", "maxmemory", 0)
        load.progress(3, of=WITHOUT_FILTER)
    load.check()
    assert_at_rest(server, replica)


def test_a_failover_in_the_midst_of_eviction(server, replica):
    with Load([server, replica], may_fail=FULL) as load:
        load.progress(3)
        overfill(server, load, "allkeys-random")
        load.doubt(server, only_reads=True)
        filler = ("SET", "last", b"x" * 600_000)
        server.connect().send_all([filler, ("FAILOVER",)])
        wait_until(lambda: replica.info("replication")["role"] == "master")
        load.progress(3, of=WITHOUT_FILTER)
    load.check()
    assert_at_rest(replica, server)

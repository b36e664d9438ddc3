import threading
import time
from bisect import bisect_left
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest
from redis import RedisError
from redis.exceptions import RedisClusterException

from tests.hot.helpers import (
    counter,
    fan_out,
    promote,
    set_lease,
    sleep_until,
    sync,
    throughout,
    wait_for_copies,
)
from tests.support import as_map, wait_until

LEASE = 0.5


@pytest.fixture
def client(cluster):
    cluster.settle()
    set_lease(cluster.nodes, int(LEASE * 1000))
    return cluster.client()


def remote(cluster, key, copies):
    return [copy for copy in copies if cluster.owner(copy) is not cluster.owner(key)]


class History:
    """A writer stores 1, 2, 3... and a reader notes what the copies give."""

    def __init__(self, copies):
        self.copies = copies
        self.written = []  # (when it had returned, value)
        self.synced = []  # the same, for a SYNC that returned 1
        self.reads = []  # (when it began, copy, value)

    def write(self, client, key, number):
        client.set(key, number)
        self.written.append((time.monotonic(), number))
        self.copies = promote(client, key)
        if sync(client, key, 10):
            self.synced.append((time.monotonic(), number))

    def read(self, client, _key, _number):
        for copy in self.copies:
            began, value = time.monotonic(), client.get(copy)
            if value is not None:
                self.reads.append((began, copy, int(value)))

    def wait_for_progress(self):
        """Wait until a new write has been synced, and read from every copy."""
        start = time.monotonic()
        _, number = wait_until(lambda: [s for s in self.synced[-1:] if s[0] > start], "SYNC", 40)[0]
        wait_until(
            lambda: {c for _, c, value in self.reads[-30:] if value >= number} >= set(self.copies),
            "every copy to be current",
        )

    def check(self):
        def newest(events, moment):
            before = bisect_left(events, (moment,))
            return events[before - 1][1] if before else 0

        last = {}
        for began, copy, value in self.reads:
            assert value >= newest(self.written, began - LEASE), "more than a lease behind"
            assert value >= newest(self.synced, began), "older than SYNC allows"
            assert value >= last.get(copy, 0), "went back"
            last[copy] = value


@contextmanager
def under_writes(cluster, client, key):
    history, done = History(fan_out(client, key, b"0")), threading.Event()

    def repeat(action, client):
        for number in range(1, 30_000):
            with suppress(RedisError, RedisClusterException):
                action(client, key, number)
            if done.wait(0.004):
                return

    with ThreadPoolExecutor() as pool:
        jobs = [pool.submit(repeat, job, cluster.client()) for job in (history.write, history.read)]
        try:
            history.wait_for_progress()
            yield history
            history.wait_for_progress()
        finally:
            done.set()
            for job in jobs:
                job.result()
    history.check()
    client.execute_command("HOT.DEMOTE", key)


@pytest.mark.parametrize(
    ("written", "synced", "reads", "fault"),
    [
        ([(1, 2)], [], [(1.01 + LEASE, "copy", 1)], "more than a lease"),
        ([(1, 2)], [(1.1, 2)], [(1.2, "copy", 1)], "SYNC"),
        ([], [], [(1, "copy", 2), (2, "copy", 1)], "went back"),
    ],
)
def test_the_checker_notices(written, synced, reads, fault):
    history = History([])
    history.written, history.synced, history.reads = written, synced, reads
    with pytest.raises(AssertionError, match=fault):
        history.check()


@pytest.mark.parametrize("change", [("SET", "new"), ("DEL",)], ids=["set", "del"])
def test_a_stalled_holder_never_serves_the_old_value_past_its_lease(cluster, client, change):
    copy = remote(cluster, "stall", fan_out(client, "stall", b"older"))[0]
    holder, source = cluster.owner(copy), cluster.owner("stall").redis
    reader = holder.connect()
    with holder.stalled():
        # This value is on its way to the holder when it is replaced.
        source.set("stall", "old")
        sync(source, "stall", 20)
        source.execute_command(change[0], "stall", *change[1:])
        changed = time.monotonic()
        assert sync(source, "stall") == 1
        sleep_until(changed + LEASE)
        reader.send("GET", copy)
    assert reader.read() in (None, b"new")
    for _ in throughout(0.2):
        assert client.get(copy) in (None, b"new")
    wait_for_copies(client, [copy], source.get("stall"))


def test_a_stalled_holder_does_not_fill_the_send_buffer(cluster, client):
    copies = fan_out(client, "large", b"v")
    stalled, healthy = remote(cluster, "large", copies)
    source, holder, other = (cluster.owner(key) for key in ("large", stalled, healthy))
    with holder.stalled():
        for n in range(40):
            value = bytes([n]) * 2**20
            source.redis.set("large", value)
            wait_for_copies(other.redis, [healthy], value)
        links = map(as_map, source.connect().call("CLUSTER", "LINKS"))
        assert max(link["send-buffer-used"] for link in links) < 1.1 * 2**20
        wait_until(lambda: counter(source, "silent_holders") == 1)
    wait_for_copies(client, copies, value)
    client.execute_command("HOT.DEMOTE", "large")


def test_the_bound_holds_while_the_sources_slot_and_a_copys_slot_move(cluster, client):
    with under_writes(cluster, client, "moved") as history:
        cluster.move_slot("moved")
        history.wait_for_progress()
        cluster.move_slot(remote(cluster, "moved", history.copies)[0])
    assert len({cluster.owner(copy).port for copy in history.copies}) == 3


def test_a_stall_in_mid_migration_does_not_lengthen_a_lease(cluster, client):
    copy = remote(cluster, "migrated", fan_out(client, "migrated", b"old"))[0]
    holder, source, slot = cluster.owner(copy), cluster.owner("migrated"), cluster.slot(copy)
    target = next(node for node in cluster.primaries if node not in (holder, source))
    from_, to = holder.connect(), target.connect()
    target_id = to.call("CLUSTER", "MYID")
    to.call("CLUSTER", "SETSLOT", slot, "IMPORTING", from_.call("CLUSTER", "MYID"))
    from_.call("CLUSTER", "SETSLOT", slot, "MIGRATING", target_id)
    wait_for_copies(client, [copy], b"old")
    with target.stalled():
        from_.send("MIGRATE", target.host, target.port, copy, 0, 10_000)
        assert not from_.has_reply(0.05)
        source.redis.set("migrated", "new")
        assert sync(source.redis, "migrated") == 1
    assert from_.read() == b"OK"
    to.send_all([("ASKING",), ("GET", copy)])
    assert to.read() == b"OK"
    assert to.read() in (None, b"new")
    for node in to, from_, source.connect():
        node.call("CLUSTER", "SETSLOT", slot, "NODE", target_id)
    wait_for_copies(client, [copy], b"new")


def test_the_bound_holds_through_failovers_of_the_source_and_of_a_holder(cluster, client):
    with under_writes(cluster, client, "failover") as history:
        names = history.copies
        for key in "failover", remote(cluster, "failover", names)[0]:
            cluster.failover(cluster.owner(key))
            cluster.settle()
            history.wait_for_progress()
    assert history.copies == names


def test_copies_lapse_when_the_sources_node_is_killed(cluster, client):
    source = cluster.owner("killed")
    with under_writes(cluster, client, "killed") as history:
        survivors = [(cluster.owner(c), c) for c in remote(cluster, "killed", history.copies)]
        source.kill()
        sleep_until(time.monotonic() + LEASE)
        assert [holder.redis.get(copy) for holder, copy in survivors] == [None, None]
        cluster.settle()
        source.start()

"""One real node, in a cluster with a stand-in peer whose messages the tests write by hand."""

import socket
import struct
import time
from contextlib import ExitStack

import pytest

from tests.hot.helpers import counter
from tests.support import Server, wait_until

PING, PONG, MEET, MODULE = 0, 1, 2, 9
HEADER = struct.Struct(">4sIHHHHQQQ40s2048s40s46s34xHHB3x")
MODULE_HEADER = struct.Struct(">QIB")
HELD, GONE, NEEDS_VALUE, REFUSED = range(4)

# The node has the slots below 8192, and the peer has the rest.
COPY = b"a{~1}"
COPY_OF_NODES_OWN_KEY = b"b{~1}"
COPY_IN_PEERS_SLOT = b"a{~2}"


def number(value):
    return bytes([value]) if value < 251 else b"\xfd" + struct.pack("<Q", value)


def numbers(data):
    while data:
        size = {251: 2, 252: 4, 253: 8}.get(data[0], 0)
        yield int.from_bytes(data[1 : 1 + size], "little") if size else data[0]
        data = data[1 + size :]


def request(ticket, *updates):
    return b"\x01\x00\x07" + number(ticket) + number(len(updates)) + b"".join(updates)


def store(name, value, life=20_000, db=0):
    until = time.time_ns() // 10**6 + life
    fields = number(2 * db), number(len(name)), name, b"\0", number(len(value)), value
    return b"".join(fields) + number(2 * until)


class Peer:
    def __init__(self, node, cleanup):
        listener = cleanup.enter_context(socket.create_server((node.host, 0)))
        listener.settimeout(20)
        self.node, self.port = node, listener.getsockname()[1]
        node.connect().call("CLUSTER", "MEET", node.host, self.port, self.port)
        self.link = cleanup.enter_context(listener.accept()[0])
        self.link.settimeout(20)
        self.incoming = cleanup.enter_context(self.link.makefile("rb"))
        assert self.read_packet()[0] == MEET
        for _ in "name", "slots":
            self.send_packet(PONG)

    def send_packet(self, kind, body=b""):
        length, slots, primary = HEADER.size + len(body), bytes(1024) + b"\xff" * 1024, 1
        start = b"RCmb", length, 1, self.port, kind, 0, 9, 9, 0
        self.link.sendall(
            HEADER.pack(*start, b"f" * 40, slots, b"", b"", self.port, primary, 0) + body
        )

    def read_packet(self):
        _, length, _, _, kind, *_ = HEADER.unpack(self.incoming.read(HEADER.size))
        return kind, self.incoming.read(length - HEADER.size)

    def send(self, payload):
        self.send_packet(MODULE, MODULE_HEADER.pack(0, len(payload), 0xC6) + payload)

    def ask(self, payload):
        """Returns the reply's ticket and outcomes."""
        self.send(payload)
        for _ in range(100):
            kind, body = self.read_packet()
            if kind == MODULE:
                _version, _kind, _id, ticket, _clock, _count, *outcomes = numbers(body[13:])
                return ticket, outcomes
            self.send_packet(PONG)
        raise AssertionError("no reply")

    def ticket(self):
        return self.ask(request(0))[0]

    def update(self, *updates):
        return self.ask(request(self.ticket(), *updates))[1]


@pytest.fixture(scope="module")
def peer():
    with ExitStack() as cleanup:
        settings = {"cluster_enabled": "yes", "cluster_node_timeout": 600_000}
        node = cleanup.enter_context(Server("--cacheguard.hot-lease", "30000", **settings))
        node.connect().call("CLUSTER", "ADDSLOTSRANGE", 0, 8191)
        peer = Peer(node, cleanup)
        wait_until(lambda: b"cluster_state:ok" in node.connect().call("CLUSTER", "INFO"))
        yield peer


@pytest.fixture
def r(peer):
    peer.node.redis.flushall()
    return peer.node.redis


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda good: b"", "malformed"),
        (lambda good: good[:-1], "malformed"),
        (lambda good: good + b"more", "malformed"),
        (lambda good: b"\x01\x00\x07\x00" + number(2**62), "malformed"),
        (lambda good: good.replace(b"\x05value", number(2**40)), "malformed"),
        (lambda good: b"\x02" + good[1:], "unknown_version"),
        (lambda good: good.replace(COPY, b"a{x2}"), "not_a_copy"),
    ],
    ids=["empty", "cut", "extended", "endless list", "endless value", "version", "plain key"],
)
def test_a_bad_message_is_dropped_and_counted(peer, r, damage, reason):
    before, ticket = counter(peer.node, f"dropped_{reason}"), peer.ticket()
    good = request(ticket, store(COPY, b"value"))
    peer.send(damage(good))
    assert peer.ticket() == ticket
    assert counter(peer.node, f"dropped_{reason}") == before + 1
    assert r.dbsize() == 0
    assert peer.ask(good)[1] == [HELD]
    assert r.get(COPY) == b"value"


def test_a_request_that_comes_again_changes_nothing(peer, r):
    old = request(peer.ticket(), store(COPY, b"old"))
    assert peer.ask(old)[1] == [HELD]
    assert peer.update(store(COPY, b"new")) == [HELD]
    assert peer.ask(old)[1] == []
    assert r.get(COPY) == b"new"


def test_only_the_sources_node_writes_a_copy_and_only_where_it_belongs(peer, r):
    misplaced = store(COPY_OF_NODES_OWN_KEY, b"v"), store(COPY_IN_PEERS_SLOT, b"v")
    assert peer.update(*misplaced, store(COPY, b"v", db=99)) == [REFUSED] * 3
    assert r.dbsize() == 0
    assert counter(peer.node, "refused_wrong_node") == 3


def test_a_deadline_is_at_most_one_lease_away_and_a_past_one_deletes(peer, r):
    assert peer.update(store(COPY, b"v", life=10**15)) == [HELD]
    assert 0 < r.pttl(COPY) <= 30_000
    assert peer.update(store(COPY, b"late", life=-1)) == [GONE]
    assert r.dbsize() == 0


def test_a_copy_never_replaces_another_type(peer, r):
    r.hset(COPY, "field", "kept")
    assert peer.update(store(COPY, b"v"), store(COPY, b"v", life=-1)) == [GONE] * 2
    assert (r.hget(COPY, "field"), r.ttl(COPY)) == (b"kept", -1)

"""A client that finds the primary by itself, and the record of what it asked and was told."""

import re
import time
from dataclasses import dataclass, field
from typing import Any

from redis import ResponseError
from redis.crc import key_slot

from tests.cache.helpers import words
from tests.support import PROTOCOL, Connection

PATIENCE = 15


@dataclass
class Op:
    """One command. It took effect, if at all, between `start` and `end`."""

    kind: str
    key: Any
    start: float
    end: float
    reply: Any
    node: tuple[str, int] | None = None
    # Changes when the node restarts, and with it forgets the leases that it gave.
    run_id: bytes | None = None
    facts: dict[str, Any] = field(default_factory=dict)
    # Served by a primary that was being replaced, so that its successor may not know of it.
    doubtful: bool = False

    @property
    def answered(self):
        return not isinstance(self.reply, Exception)

    @property
    def certain(self):
        return self.answered and not self.doubtful


class Client:
    """Follows redirects, turns to the next node after any other trouble, and repeats nothing."""

    def __init__(self, addresses, password, history):
        self.addresses, self.password, self.history = addresses, password, history
        self.connections, self.run_ids, self.homes = {}, {}, {}

    def __call__(self, kind, key, *command, **facts):
        slot = key_slot(key.encode() if isinstance(key, str) else key)
        node, asking = self.homes.get(slot, self.addresses[0]), False
        for _ in range(5):
            start = time.monotonic()
            reply = self._send(node, words(*command), asking)
            op = Op(kind, key, start, time.monotonic(), reply, node, self.run_ids.get(node), facts)
            error = str(reply).split() if isinstance(reply, ResponseError) else [None]
            if error[0] not in ("MOVED", "ASK"):
                break
            host, port = error[2].rsplit(":", 1)
            node, asking = (host, int(port)), error[0] == "ASK"
            if not asking:
                self.homes[slot] = node
        if isinstance(reply, OSError) or error[0] in ("READONLY", "UNBLOCKED", "CLUSTERDOWN"):
            following = (self.addresses.index(node) + 1) % len(self.addresses)
            self.homes[slot] = self.addresses[following]
        self.history.append(op)
        return op

    def _send(self, node, command, asking):
        try:
            if node not in self.connections:
                self.connections[node] = Connection(*node)
                login = ["AUTH", "default", self.password] if self.password else []
                self.connections[node].call("HELLO", PROTOCOL, *login)
                info = self.connections[node].call("INFO", "server")
                self.run_ids[node] = re.search(rb"run_id:(\w+)", info)[1]
            if asking:
                self.connections[node].send("ASKING").reply(PATIENCE)
            return self.connections[node].send(*command).reply(PATIENCE)
        except OSError as error:
            if node in self.connections:
                self.connections.pop(node).close()
            return error

    def close(self):
        for connection in self.connections.values():
            connection.close()

"""A bare connection, so that a client library's own cost does not pace the server."""

import socket
import struct
from collections.abc import Iterable
from typing import Any, TypeAlias

import hiredis

Argument: TypeAlias = str | bytes | int | float
Command: TypeAlias = tuple[Argument, ...]
Reply: TypeAlias = Any


class WrongReply(Exception):
    """The server did something other than the work that was to be measured."""


def encode(commands: Iterable[Command]) -> bytes:
    # The stub of pack_command admits only tuples of one element.
    return b"".join(map(hiredis.pack_command, commands))  # type: ignore[arg-type]


class Wire:
    """Speaks RESP2. Strings come back as bytes, and an error reply raises WrongReply."""

    def __init__(self, port: int) -> None:
        self.socket = socket.create_connection(("127.0.0.1", port), timeout=120)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # Closing then leaves no TIME_WAIT. The kernel reaps thousands of those at once, a minute
        # later, and charges the milliseconds to whichever server is being measured.
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self._reader = hiredis.Reader()

    def send(self, *commands: Command) -> None:
        self.socket.sendall(encode(commands))

    def read(self, count: int = 1) -> list[Reply]:
        replies: list[Reply] = []
        while len(replies) < count:
            reply = self._reader.gets()
            if reply is False:
                received = self.socket.recv(1 << 16)
                if not received:
                    raise ConnectionError("the server closed the connection")
                self._reader.feed(received)
            elif isinstance(reply, hiredis.ReplyError):
                raise WrongReply(str(reply))
            else:
                replies.append(reply)
        return replies

    def call(self, *command: Argument) -> Reply:
        self.send(command)
        return self.read()[0]

    def expect(self, reply: Reply) -> None:
        [found] = self.read()
        if found != reply:
            raise WrongReply(f"got {found!r:.200} instead of {reply!r:.200}")

    def blocked_clients(self) -> int:
        return int(self.call("INFO", "clients").split(b"blocked_clients:")[1].split()[0])

    def close(self) -> None:
        self.socket.close()

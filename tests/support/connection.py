"""A bare connection, for sending a command now and reading its reply later."""

import selectors
import socket
from collections.abc import Iterable
from typing import Any

import hiredis
from redis import ResponseError

Argument = str | bytes | int | float
_INCOMPLETE = object()


class Connection:
    """Never retries or reconnects. An error reply raises ResponseError with its whole text."""

    def __init__(self, host: str, port: int, protocol: int = 2) -> None:
        self.socket = socket.create_connection((host, port), timeout=30)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._reader = hiredis.Reader(replyError=ResponseError, notEnoughData=_INCOMPLETE)
        self._next: Any = _INCOMPLETE
        if protocol != 2:
            self.call("HELLO", protocol)

    def send(self, *command: Argument) -> "Connection":
        return self.send_all([command])

    def send_all(self, commands: Iterable[Iterable[Argument]]) -> "Connection":
        """Send several commands in one write."""
        pack: Any = hiredis.pack_command
        self.socket.sendall(b"".join(pack(tuple(command)) for command in commands))
        return self

    def has_reply(self, timeout: float = 0) -> bool:
        """Whether a whole reply is here, or comes with no gap longer than `timeout`."""
        if self._next is _INCOMPLETE:
            self._next = self._reader.gets()
        while self._next is _INCOMPLETE:
            self.socket.settimeout(timeout)
            try:
                data = self.socket.recv(1 << 16)
            except (TimeoutError, BlockingIOError):
                return False
            finally:
                self.socket.settimeout(30)
            if not data:
                raise ConnectionResetError("the server closed the connection")
            self._reader.feed(data)
            self._next = self._reader.gets()
        return True

    def reply(self, timeout: float = 20) -> Any:
        """The next reply. An error reply is returned, as a ResponseError."""
        if not self.has_reply(timeout):
            raise TimeoutError(f"no reply within {timeout} s")
        reply, self._next = self._next, _INCOMPLETE
        return reply

    def read(self, timeout: float = 20) -> Any:
        """The next reply. An error reply is raised."""
        reply = self.reply(timeout)
        if isinstance(reply, ResponseError):
            raise reply
        return reply

    def call(self, *command: Argument) -> Any:
        return self.send(*command).read()

    def close(self) -> None:
        self.socket.close()

    def __enter__(self) -> "Connection":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def readable(connections: Iterable[Connection], timeout: float = 0) -> list[Connection]:
    """The connections that have a reply, after waiting up to `timeout` for the first of them."""
    connections = list(connections)
    ready = [c for c in connections if c.has_reply()]
    if ready or not timeout:
        return ready
    with selectors.DefaultSelector() as selector:
        for connection in connections:
            selector.register(connection.socket, selectors.EVENT_READ, connection)
        return [key.data for key, _ in selector.select(timeout) if key.data.has_reply(timeout)]

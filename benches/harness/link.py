"""A bare connection for asyncio, for jobs in which many clients run at once."""

import asyncio

import hiredis

from tests.support import Server

from .wire import Argument, Reply, WrongReply, encode


class Link:
    """Carries one command at a time, and counts them."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.reader, self.writer, self.parser = reader, writer, hiredis.Reader()
        self.commands = 0
        self._turn = asyncio.Lock()

    @classmethod
    async def open(cls, server: Server, count: int) -> list["Link"]:
        return [cls(*await asyncio.open_connection(server.host, server.port)) for _ in range(count)]

    async def read(self) -> Reply:
        while (reply := self.parser.gets()) is False:
            if not (received := await self.reader.read(1 << 16)):
                raise ConnectionError("the server closed the connection")
            self.parser.feed(received)
        if isinstance(reply, hiredis.ReplyError):
            raise WrongReply(str(reply))
        return reply

    async def call(self, *command: Argument) -> Reply:
        async with self._turn:
            self.commands += 1
            self.writer.write(encode([command]))
            return await self.read()

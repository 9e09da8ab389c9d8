"""A TCP proxy that counts a client's connections and requests. Only Sublet's sources go through it."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

from loadtest.stack.process import LOOPBACK

ReadRequest = Callable[[asyncio.StreamReader], Awaitable[bytes]]


async def kafka_request(stream: asyncio.StreamReader) -> bytes:
    size = await stream.readexactly(4)
    return size + await stream.readexactly(int.from_bytes(size))


async def redis_command(stream: asyncio.StreamReader) -> bytes:
    """A command is the number of its words, and then the length and the text of each."""
    parts = [await stream.readuntil()]
    for _ in range(int(parts[0][1:])):
        length = await stream.readuntil()
        parts += (length, await stream.readexactly(int(length[1:]) + 2))
    return b"".join(parts)


class CountingProxy:
    def __init__(self, target: int, read_request: ReadRequest) -> None:
        self.connections: set[asyncio.StreamWriter] = set()
        self.requests = 0
        self._target, self._read_request = target, read_request

    @asynccontextmanager
    async def listening(self, port: int) -> AsyncIterator[None]:
        async with await asyncio.start_server(self._serve, LOOPBACK, port):
            try:
                yield
            finally:
                for client in self.connections:
                    client.close()

    async def _serve(self, requests: asyncio.StreamReader, client: asyncio.StreamWriter) -> None:
        answers, server = await asyncio.open_connection(LOOPBACK, self._target)
        self.connections.add(client)
        answering = asyncio.create_task(_copy(answers, client))
        try:
            with suppress(OSError, EOFError):
                while True:
                    server.write(await self._read_request(requests))
                    self.requests += 1
        finally:
            self.connections.remove(client)
            answering.cancel()
            server.close()
            client.close()


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(OSError):
        while data := await reader.read(2**20):
            writer.write(data)
    writer.close()

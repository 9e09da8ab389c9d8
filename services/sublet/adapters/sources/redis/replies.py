"""Parses Redis's replies, in the protocol RESP2, and stops at a reply's size limit.

The library's parsers have no such limit. The one in Python also awaits each line, which took most of the time
of a stream's reading.
"""

from typing import Any

from redis import exceptions
from redis._parsers import _AsyncRESP2Parser

MOST_REPLY_BYTES = 2**20
_MOST_LINE_BYTES = 2**14
_MOST_DEPTH = 8


class ReplyTooLargeError(Exception):
    def __str__(self) -> str:
        return f"the reply is larger than {MOST_REPLY_BYTES} bytes"


class LimitedParser(_AsyncRESP2Parser):
    def on_connect(self, connection: Any) -> None:
        super().on_connect(connection)  # type: ignore[no-untyped-call]
        self._pos = 0

    async def read_response(self, disable_decoding: bool = False) -> Any:
        self._allowance = MOST_REPLY_BYTES
        [reply] = await self._values(1, 0)
        if isinstance(reply, exceptions.ConnectionError):
            raise reply
        return reply

    async def _values(self, count: int, depth: int) -> list[Any]:
        values: list[Any] = []
        for _ in range(count):
            while (end := self._buffer.find(b"\r\n", self._pos)) < 0:
                if len(self._buffer) - self._pos > _MOST_LINE_BYTES:
                    raise exceptions.InvalidResponse
                await self._receive()
            kind, text = self._buffer[self._pos : self._pos + 1], self._buffer[self._pos + 1 : end]
            size = int(text) if kind in b"$*" else 0
            self._allowance -= end + 2 - self._pos + max(size, 0)
            if self._allowance < 0:
                raise ReplyTooLargeError
            self._pos = end + 2
            if size < 0:
                values.append(None)
            elif kind == b"$":
                while len(self._buffer) < self._pos + size + 2:
                    await self._receive()
                values.append(self._buffer[self._pos : self._pos + size])
                self._pos += size + 2
            elif kind == b"*" and depth < _MOST_DEPTH:
                values.append(await self._values(size, depth + 1))
            else:
                values.append(int(text) if kind == b":" else self._status(kind, text))
        return values

    def _status(self, kind: bytes, text: bytes) -> Any:
        if kind == b"-":
            return self.parse_error(text.decode(errors="replace"))  # type: ignore[no-untyped-call]
        if kind != b"+":
            raise exceptions.InvalidResponse
        return text

    async def _receive(self) -> None:
        if self._stream is None or not (data := await self._stream.read(2**16)):
            raise exceptions.ConnectionError
        self._buffer, self._pos = self._buffer[self._pos :] + data, 0

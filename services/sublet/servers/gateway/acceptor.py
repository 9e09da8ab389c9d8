"""Accepts connections, and frees each one as soon as its TLS handshake fails.

asyncio's own server leaves each failed handshake in a reference cycle, through the error's traceback,
with its buffers. The garbage collector counts objects and not bytes, so a load balancer's TCP checks would
fill the gateway's memory long before it ran.
"""

import asyncio
import logging
import socket
import ssl
from asyncio.sslproto import SSLProtocol
from collections.abc import Callable
from typing import Any

_BACKLOG = 4096
"""Every worker connects at once after a restart."""
_BATCH = 16
"""How many connections are accepted in one turn of the event loop. A TLS handshake takes a millisecond."""
_READ_BYTES = 64 * 1024
"""A connection whose body must wait holds about this much of it. asyncio's own default is 256 KiB."""
_RETRY_AFTER_S = 1
_FIRST_BYTE_WITHIN_S = 60
_TLS_HANDSHAKE = b"\x16"
"""The first byte of every TLS connection, and of no HTTP request."""

# Each TLS connection owns a read buffer of this size, which is one TLS record. At asyncio's 256 KiB, a
# thousand waiting workers would exceed the chart's memory limit.
SSLProtocol.max_size = 16 * 1024

log = logging.getLogger("sublet.gateway")


class Acceptor:
    def __init__(
        self, listener: socket.socket, protocol: Callable[[], asyncio.Protocol], tls: ssl.SSLContext | None
    ) -> None:
        self._listener = listener
        self._protocol = protocol
        self._tls = tls
        self._loop = asyncio.get_running_loop()
        self._is_open = True
        self.handshakes: set[asyncio.Task[None]] = set()
        listener.setblocking(False)
        listener.listen(_BACKLOG)
        self._resume()

    def close(self) -> None:
        """First accept the connections in the backlog, since closing the listener would reset them."""
        if self._is_open:
            self._is_open = False
            self._accept(_BACKLOG)
            self._loop.remove_reader(self._listener)
            self._listener.close()

    def _resume(self) -> None:
        if self._is_open:
            self._loop.add_reader(self._listener, self._accept, _BATCH)

    def _accept(self, most: int) -> None:
        for _ in range(most):
            try:
                connection = self._listener.accept()[0]
            except (BlockingIOError, ConnectionAbortedError):
                return
            except OSError as error:
                log.warning("Cannot accept a connection: %s.", error.strerror)
                self._loop.remove_reader(self._listener)
                self._loop.call_later(_RETRY_AFTER_S, self._resume)
                return
            handshake = asyncio.create_task(self._handshake(connection))
            self.handshakes.add(handshake)
            handshake.add_done_callback(self.handshakes.discard)

    async def _handshake(self, connection: socket.socket) -> None:
        """Plain HTTP is accepted too, so that the server can allow it or refuse it with a reason."""
        try:
            tls = self._tls if self._tls and await self._first_byte(connection) == _TLS_HANDSHAKE else None
            transport: Any
            transport, _ = await self._loop.connect_accepted_socket(self._protocol, connection, ssl=tls)
            if not tls:
                transport.max_size = _READ_BYTES
            elif not transport.is_closing():
                transport.set_read_buffer_limits(_READ_BYTES)
        except OSError as error:
            error.__traceback__ = None

    async def _first_byte(self, connection: socket.socket) -> bytes:
        """Peek at the first byte, and close a connection that sends none in time."""
        readable, first = asyncio.Event(), b""
        connection.setblocking(False)
        self._loop.add_reader(connection, readable.set)
        try:
            async with asyncio.timeout(_FIRST_BYTE_WITHIN_S):
                await readable.wait()
            if not (first := connection.recv(1, socket.MSG_PEEK)):
                raise ConnectionResetError
            return first
        finally:
            self._loop.remove_reader(connection)
            if not first:
                connection.close()

"""Closes the connections that have been idle the longest once there are too many, since each holds memory.

A limit on all connections would let one caller lock out the others. This way, a new one is always accepted.
"""

import asyncio
import math
from weakref import WeakKeyDictionary

from aiohttp import web
from aiohttp.typedefs import Handler

_MOST_IDLE = 2000
_CHECK_EVERY = 100
"""A check looks at every connection, so it is made only after this many new ones."""


class IdleConnections:
    def __init__(self) -> None:
        self._idle_since: WeakKeyDictionary[asyncio.BaseTransport, float] = WeakKeyDictionary()
        """Infinite while a request is being served."""
        self._accepted = 0

    @web.middleware
    async def middleware(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        task, clock = asyncio.current_task(), asyncio.get_running_loop().time
        if task and (transport := request.transport):
            self._idle_since[transport] = math.inf
            # The request's task ends once the response is written.
            task.add_done_callback(lambda _: self._idle_since.update({transport: clock()}))
        return await handler(request)

    def accept(self, server: web.Server) -> web.RequestHandler:
        """Make the protocol for a new connection."""
        self._accepted += 1
        if self._accepted % _CHECK_EVERY == 0:
            now = asyncio.get_running_loop().time()
            since = {
                each: self._idle_since.setdefault(each.transport, now)
                for each in server.connections
                if each.transport
            }
            idle = [each for each in since if since[each] < math.inf]
            for connection in sorted(idle, key=since.__getitem__)[:-_MOST_IDLE]:
                connection.force_close()
        return server()

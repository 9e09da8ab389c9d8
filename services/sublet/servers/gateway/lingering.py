"""Discards the unread body of a refused request, at a pace that leaves the event loop to others.

Some callers read the answer only once they have sent the whole body, so it cannot just be cut off. aiohttp's
own lingering close reads every such body at full speed, which makes a refusal dearer than an acceptance.
"""

import asyncio
from contextlib import suppress

from aiohttp import web
from aiohttp.typedefs import Handler

from sublet.servers.gateway.semaphore import WeightedSemaphore

_LONGEST_S = 5
_MOST_CONNECTIONS = 200
_READS_AT_ONCE = 4


class LingeringClose:
    def __init__(self) -> None:
        self._connections = WeightedSemaphore(_MOST_CONNECTIONS)
        self._reads = WeightedSemaphore(_READS_AT_ONCE)

    @web.middleware
    async def middleware(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        response = await handler(request)
        if not request.content.is_eof():
            response.force_close()
            with suppress(ConnectionError, TimeoutError, web.RequestPayloadError):
                await response.prepare(request)
                await response.write_eof()
                await self._discard(request)
        return response

    async def _discard(self, request: web.Request) -> None:
        if not self._connections.try_acquire(1):
            return
        try:
            async with asyncio.timeout(_LONGEST_S):
                while await request.content.readany():
                    await self._reads.acquire(1)
                    asyncio.get_running_loop().call_soon(self._reads.release, 1)
        finally:
            self._connections.release(1)

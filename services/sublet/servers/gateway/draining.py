"""Lets callers move to another gateway before this one stops, so that no request is cut off."""

import asyncio
from collections.abc import Callable

from aiohttp import web
from aiohttp.typedefs import Handler

_LONGEST_S = 20
"""Longer than a request waits for the ledger, and shorter than a pod's default termination grace."""
_POLL_EVERY_S = 0.02


class ConnectionDrain:
    def __init__(self, idle_s: float) -> None:
        self._idle_s = idle_s
        self._has_begun = False
        self._in_flight = 0

    @web.middleware
    async def middleware(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        self._in_flight += 1
        try:
            response = await handler(request)
        finally:
            self._in_flight -= 1
        if self._has_begun:
            # The response itself announces the close, so the caller's next request cannot race with it.
            response.force_close()
        return response

    async def run(self, has_connections: Callable[[], bool]) -> None:
        """Wait until every connection has had its last response, or the remaining ones are idle."""
        self._has_begun = True
        clock = asyncio.get_running_loop().time
        began = clock()
        while has_connections():
            if clock() - began > (_LONGEST_S if self._in_flight else self._idle_s):
                return
            await asyncio.sleep(_POLL_EVERY_S)

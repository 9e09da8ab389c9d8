"""Limits concurrent calls to the API server by kind, so that a reclaim never queues behind other writes.

Calls of one kind in one namespace first wait in a queue of their own, which lets only a few of them into the
common one. So namespaces take turns, and a burst in one delays a call in another by those few.
"""

import asyncio
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from weakref import WeakValueDictionary

from sublet.controllers.framework.cluster import Call, calls

CONCURRENT_CALLS = 16
CONCURRENT_SCALES = 8
"""Scaling has its own limit, so that creating pods does not wait for a burst of calls on other pods."""
CONCURRENT_BACKGROUND_CALLS = 4
"""The limit for each kind of call that changes no worker, so that such calls never delay an eviction."""

LULL_S = 1
LONGEST_DELAY_S = 10
"""Events and node protection also wait for a pause in admissions and evictions, up to the longest delay."""


class CallLimiter:
    def __init__(self) -> None:
        self._shared = asyncio.Semaphore(CONCURRENT_CALLS)
        background: list[type[Call]] = [calls.ProtectNode, calls.PostEvent, calls.WriteStatus]
        self._own = {kind: asyncio.Semaphore(CONCURRENT_BACKGROUND_CALLS) for kind in background}
        self._own[calls.Scale] = asyncio.Semaphore(CONCURRENT_SCALES)
        self._queues = WeakValueDictionary[tuple[type[Call], str], asyncio.Semaphore]()
        self._lull_at = -math.inf

    @asynccontextmanager
    async def slot_for(self, call: Call) -> AsyncIterator[None]:
        clock = asyncio.get_running_loop().time
        latest = clock() + (LONGEST_DELAY_S if isinstance(call, calls.PostEvent | calls.ProtectNode) else 0)
        queue = self._queues.setdefault((type(call), call.namespace), asyncio.Semaphore(CONCURRENT_CALLS))
        async with queue, self._own.get(type(call), self._shared):
            if isinstance(call, calls.Admit | calls.Evict):
                self._lull_at = clock() + LULL_S
            while (left_s := min(self._lull_at, latest) - clock()) > 0:  # noqa: ASYNC110 (the end moves)
                await asyncio.sleep(left_s)
            yield

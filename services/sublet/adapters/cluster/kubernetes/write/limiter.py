"""When each call may go to the API server, so that what a claimant waits for waits for nothing else."""

import asyncio
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from sublet.controllers.framework.cluster import (
    Admit,
    Call,
    Evict,
    PostEvent,
    ProtectNode,
    Scale,
    WriteStatus,
)

CONCURRENT_CALLS = 16
CONCURRENT_SCALES = 8
"""They have turns of their own, so that new pods need not wait for a burst of calls on other pods."""
CONCURRENT_BACKGROUND_CALLS = 4
"""Likewise of each kind of call that changes no worker, so that a burst of those never delays an eviction."""

LULL_S, LONGEST_DELAY_S = 1, 10
"""Events and anchors also wait until no pod has been admitted or evicted for a moment, but not for ever."""


class CallLimiter:
    def __init__(self) -> None:
        self._shared = asyncio.Semaphore(CONCURRENT_CALLS)
        self._own: dict[type[Call], asyncio.Semaphore] = {
            Scale: asyncio.Semaphore(CONCURRENT_SCALES),
            **{
                kind: asyncio.Semaphore(CONCURRENT_BACKGROUND_CALLS)
                for kind in (ProtectNode, PostEvent, WriteStatus)
            },
        }
        self._lull_at = -math.inf

    @asynccontextmanager
    async def of(self, call: Call) -> AsyncIterator[None]:
        clock = asyncio.get_running_loop().time
        latest = clock() + (LONGEST_DELAY_S if isinstance(call, PostEvent | ProtectNode) else 0)
        async with self._own.get(type(call), self._shared):
            if isinstance(call, Admit | Evict):
                self._lull_at = clock() + LULL_S
            while (left_s := min(self._lull_at, latest) - clock()) > 0:  # noqa: ASYNC110 (the end moves)
                await asyncio.sleep(left_s)
            yield

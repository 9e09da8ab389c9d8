"""A weighted semaphore that serves its waiters in order, so that small requests cannot starve a large one."""

import asyncio
from collections import OrderedDict


class WeightedSemaphore:
    """A weight above `size` counts as `size`, and so passes alone."""

    def __init__(self, size: int) -> None:
        self._size = self._free = size
        self._waiters: OrderedDict[asyncio.Future[None], int] = OrderedDict()

    def try_acquire(self, weight: int) -> bool:
        weight = min(weight, self._size)
        if has_room := not self._waiters and weight <= self._free:
            self._free -= weight
        return has_room

    async def acquire(self, weight: int) -> None:
        if self.try_acquire(weight):
            return
        waiter = asyncio.get_running_loop().create_future()
        self._waiters[waiter] = min(weight, self._size)
        try:
            await waiter
        except asyncio.CancelledError:
            self._waiters.pop(waiter, None)
            self.release(0 if waiter.cancelled() else weight)
            raise

    def release(self, weight: int) -> None:
        self._free += min(weight, self._size)
        while self._waiters:
            waiter, wanted = next(iter(self._waiters.items()))
            if not waiter.cancelled():
                if wanted > self._free:
                    return
                self._free -= wanted
                waiter.set_result(None)
            del self._waiters[waiter]

"""Two helpers that make an idle service cheap. At rest, waking up costs more than the work does."""

import asyncio


def until_tick_s(period_s: float) -> float:
    """Return about one period, rounded to a multiple on the loop's clock so that timers fire together."""
    return 1.5 * period_s - (asyncio.get_running_loop().time() + period_s / 2) % period_s


class Wakeup:
    """An `asyncio.Event` for one waiter with a timeout, at a third of the cost of `asyncio.timeout`."""

    def __init__(self) -> None:
        self.is_set = False
        self._waiter: asyncio.Future[None] | None = None

    def set(self) -> None:
        self.is_set = True
        self._wake()

    async def wait(self, timeout_s: float) -> None:
        if self.is_set:
            return
        loop = asyncio.get_running_loop()
        self._waiter = loop.create_future()
        timer = loop.call_later(timeout_s, self._wake)
        try:
            await self._waiter
        finally:
            timer.cancel()

    def _wake(self) -> None:
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)

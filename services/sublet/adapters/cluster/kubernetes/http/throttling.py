"""Waits as long as a 429 asks, and tracks whether any list or watch is behind because of throttling."""

import asyncio
import logging

_WARN_AFTER_S = 5
"""Short waits are normal: a new custom resource answers 429 until the API server has cached it."""

log = logging.getLogger("sublet.cluster")


class Throttle:
    def __init__(self) -> None:
        self._waited_s: dict[object, float] = {}
        self._has_warned = False
        self.lifted = asyncio.Event()
        self.lifted.set()

    async def wait(self, reader: object, retry_after_s: float) -> None:
        """The reader counts as behind until it calls `resumed`."""
        self.lifted.clear()
        waited_s = self._waited_s[reader] = self._waited_s.get(reader, 0) + retry_after_s
        if waited_s > _WARN_AFTER_S and not self._has_warned:
            self._has_warned = True
            log.warning("Kubernetes answers 429. Sublet waits as long as it is asked to, and then retries.")
        await asyncio.sleep(retry_after_s)

    def resumed(self, reader: object) -> None:
        self._waited_s.pop(reader, None)
        if not self._waited_s:
            self._has_warned = False
            self.lifted.set()

"""Runs the simulated cluster in real time, and implements the `Cluster` port on it."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager

from sublet.adapters.cluster.simulated import SimulatedCluster
from sublet.controllers.framework.cluster import Call, CallResult, ClusterDelta, ClusterError, Identity, Usage


class EmbeddedCluster:
    def __init__(self, simulated: SimulatedCluster, clock: Callable[[], float] = time.time) -> None:
        self.simulated = simulated
        self._clock = clock
        self._watchers: list[asyncio.Queue[ClusterDelta]] = []
        self._timer: asyncio.TimerHandle | None = None

    @contextmanager
    def changing(self) -> Iterator[float]:
        """Yield the current time, and then publish the block's changes to `simulated` to the watchers."""
        now = self._clock()
        self.simulated.advance(now)
        try:
            yield now
        finally:
            self._publish(now)

    @asynccontextmanager
    async def watch(self) -> AsyncIterator[AsyncIterator[ClusterDelta]]:
        queue: asyncio.Queue[ClusterDelta] = asyncio.Queue()

        async def deltas() -> AsyncIterator[ClusterDelta]:
            while True:
                yield await queue.get()

        self._catch_up()
        queue.put_nowait(self.simulated.everything())
        self._watchers.append(queue)
        try:
            yield deltas()
        finally:
            self._watchers.remove(queue)

    async def ping(self) -> None:
        """A cluster in the same process is always reachable."""

    async def usage(self, *, pods: bool) -> Usage:
        raise ClusterError("The cluster has no metrics API.")

    async def identify(self, token: str) -> Identity | None:
        """The cluster issues no tokens, so none is valid."""
        return None

    async def source_secret(self, namespace: str, name: str) -> dict[str, bytes] | None:
        """The cluster holds no Secrets."""
        return None

    async def call(self, call: Call) -> CallResult:
        with self.changing() as now:
            return self.simulated.apply(call, now)

    def _catch_up(self) -> None:
        now = self._clock()
        self.simulated.advance(now)
        self._publish(now)

    def _show(self, delta: ClusterDelta) -> None:
        for queue in self._watchers:
            queue.put_nowait(delta)

    def _publish(self, now: float) -> None:
        while delta := self.simulated.changes():
            self._show(delta)
        if self._timer:
            self._timer.cancel()
        if (deadline := self.simulated.next_deadline()) is not None:
            self._timer = asyncio.get_running_loop().call_later(deadline - now, self._catch_up)

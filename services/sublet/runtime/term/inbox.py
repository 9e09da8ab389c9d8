"""Buffers a controller's inputs between two steps, with the offsets and watermarks that belong to them."""

import asyncio
from collections.abc import Iterable, Mapping

from sublet.adapters.bus.timing import Wakeup
from sublet.controllers.framework.bus import Partition
from sublet.controllers.framework.controller import Input

_CAPACITY = 5000
"""Readers pause once this many events are buffered."""


class Inbox:
    def __init__(self, positions: Mapping[Partition, int]) -> None:
        self.positions = dict(positions)
        """The offsets at which reading would resume once the buffered inputs are processed."""
        self.watermarks: dict[str, float] = {}
        """By source, the time up to which all its input has been put here."""
        self.watermark_requested = asyncio.Event()
        self.changed = Wakeup()
        self._stable: dict[str, float] = {}
        """Like `watermarks`, but held back by open transactions."""
        self._inputs: list[Input] = []
        self._size = 0
        self._has_space = asyncio.Event()
        self._has_space.set()
        self._was_taken = asyncio.Event()

    def put(self, inputs: Iterable[Input], size: int = 1) -> None:
        self._inputs += inputs
        self._size += size
        self.changed.set()
        if self._size >= _CAPACITY:
            self._has_space.clear()

    def advance_watermark(self, source: str, watermark: float, hidden_since: float | None = None) -> None:
        before = self.watermark
        stable = watermark if hidden_since is None else hidden_since
        self._stable[source] = max(stable, self._stable.get(source, 0))
        self.watermarks[source] = max(watermark, self.watermarks[source])
        if self.watermark > before:
            self.changed.set()

    @property
    def watermark(self) -> float:
        return min(self.watermarks.values(), default=0)

    @property
    def hidden_since(self) -> float | None:
        stable = min(self._stable.values(), default=0)
        return stable if stable < self.watermark else None

    @property
    def is_empty(self) -> bool:
        return not self._inputs

    async def wait_for_space(self) -> None:
        await self._has_space.wait()

    async def wait_until_taken(self) -> None:
        if self._inputs:
            self._was_taken.clear()
            await self._was_taken.wait()

    def take(self) -> list[Input]:
        inputs, self._inputs = self._inputs, []
        self._size = 0
        self.changed.is_set = False
        self._has_space.set()
        self._was_taken.set()
        return inputs

"""A bus that reads some topics from a real one, and keeps everything else, and all writes, in memory."""

import logging
import math
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager

from sublet.adapters.bus.memory import MemoryBus
from sublet.controllers.framework.bus import Bus, Partition, Reader, Record, Topic

RETENTION_S = 3600
"""At most, of what is kept in memory. Nobody comes late to read it."""
_TURN_S = 0.1
"""How long a reader waits for the real bus before it looks in memory again."""

log = logging.getLogger("sublet.dry-run")


class DryRunBus(MemoryBus):
    def __init__(self, real: Bus) -> None:
        super().__init__()
        self._real = real
        self._overheard: set[str] = set()

    async def read_through(self, names: Collection[str]) -> None:
        """Read these topics from the real bus. What is sent to them goes nowhere."""
        found = await self._real.describe(names)
        for name in sorted(set(names) - found.keys()):
            log.warning("Topic %s does not exist, so this run takes it for empty.", name)
        self._overheard.update(found)
        await self.create(found.values())

    @asynccontextmanager
    async def read(self, positions: Mapping[Partition, int]) -> AsyncIterator[Reader]:
        theirs = {each: offset for each, offset in positions.items() if each.topic in self._overheard}
        async with super().read({each: positions[each] for each in positions.keys() - theirs}) as own:
            if not theirs:
                yield own
                return
            async with self._real.read(theirs) as real:
                yield _Both(own, real)

    async def bounds(self, partitions: Collection[Partition]) -> dict[Partition, range]:
        theirs = {each for each in partitions if each.topic in self._overheard}
        own = await super().bounds(set(partitions) - theirs)
        return own | await self._real.bounds(theirs) if theirs else own

    async def high_watermarks(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        theirs = {each for each in partitions if each.topic in self._overheard}
        own = await super().high_watermarks(set(partitions) - theirs)
        return own | await self._real.high_watermarks(theirs) if theirs else own

    async def describe(self, names: Collection[str]) -> dict[str, Topic]:
        own, theirs = await super().describe(names), self._overheard.intersection(names)
        return own | await self._real.describe(theirs) if theirs else own

    async def create(self, topics: Collection[Topic]) -> None:
        await super().create(
            [
                each._replace(retention_s=each.retention_s and min(each.retention_s, RETENTION_S))
                for each in topics
            ]
        )


class _Both:
    def __init__(self, own: Reader, real: Reader) -> None:
        self._own, self._real = own, real
        self._held: list[Record] = []
        """Taken from one reader by a poll that was cancelled while it waited for the other."""

    @property
    def positions(self) -> Mapping[Partition, int]:
        return {**self._own.positions, **self._real.positions}

    async def poll(self, timeout_s: float) -> list[Record]:
        for _ in range(max(1, math.ceil(timeout_s / _TURN_S))):
            self._held += await self._own.poll(0)
            self._held += await self._real.poll(0 if self._held else min(timeout_s, _TURN_S))
            if self._held:
                break
        records, self._held = self._held, []
        return records

"""A bus that reads some topics from a real one, and keeps everything else, and all writes, in memory."""

import logging
import math
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import asynccontextmanager

from sublet.adapters.bus.memory import MemoryBus
from sublet.controllers.framework.bus import (
    Bus,
    BusError,
    Fetched,
    Fetcher,
    Outgoing,
    Partition,
    Reader,
    Record,
    Topic,
)

RETENTION_S = 3600
"""The longest retention in memory. In a dry run, no reader starts late."""
_POLL_S = 0.1
"""How long a reader waits for the real bus before it looks in memory again."""

log = logging.getLogger("sublet.dry-run")


class DryRunBus(MemoryBus):
    def __init__(self, real: Bus, later_prefix: str) -> None:
        """Topics with this prefix are read from the real bus too, once somebody asks about them."""
        super().__init__()
        self._later_prefix = later_prefix
        self._looked_up: set[str] = set()
        self._real = real
        self._real_partitions: set[Partition] = set()
        self._added: dict[str, int] = {}
        """For each real topic, the number of a further partition in memory, which takes the writes."""

    async def read_through(self, names: Collection[str]) -> None:
        """Read the partitions that these topics have now from the real bus."""
        found = await self._real.describe(names)
        for name in sorted(set(names) - found.keys()):
            log.warning("Topic %s does not exist, so this run treats it as empty.", name)
        for name, topic in found.items():
            self._real_partitions.update(Partition(name, number) for number in range(topic.partitions))
            self._added[name] = topic.partitions
        self._looked_up.update(names)
        await self.create([topic._replace(partitions=topic.partitions + 1) for topic in found.values()])

    async def send(self, records: Sequence[Outgoing]) -> list[int]:
        return await super().send(
            [r._replace(partition=self._added.get(r.topic, r.partition)) for r in records]
        )

    @asynccontextmanager
    async def read(self, positions: Mapping[Partition, int]) -> AsyncIterator[Reader]:
        remote = {each: offset for each, offset in positions.items() if each in self._real_partitions}
        async with super().read({each: positions[each] for each in positions.keys() - remote}) as own:
            if not remote:
                yield own
                return
            async with self._real.read(remote) as real:
                yield _MergedReader(own, real)

    @asynccontextmanager
    async def fetcher(self) -> AsyncIterator[Fetcher]:
        async with super().fetcher() as own, self._real.fetcher() as real:
            yield _MergedFetcher(own, real, self._real_partitions)

    async def bounds(self, partitions: Collection[Partition]) -> dict[Partition, range]:
        remote = {each for each in partitions if each in self._real_partitions}
        own = await super().bounds(set(partitions) - remote)
        return own | await self._real.bounds(remote) if remote else own

    async def high_watermarks(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        remote = {each for each in partitions if each in self._real_partitions}
        own = await super().high_watermarks(set(partitions) - remote)
        return own | await self._real.high_watermarks(remote) if remote else own

    async def describe(self, names: Collection[str]) -> dict[str, Topic]:
        if new := {name for name in names if name.startswith(self._later_prefix)} - self._looked_up:
            await self.read_through(new)
        own, remote = await super().describe(names), self._added.keys() & names
        real = await self._real.describe(remote) if remote else {}
        return own | {name: topic._replace(partitions=own[name].partitions) for name, topic in real.items()}

    async def create(self, topics: Collection[Topic]) -> None:
        capped = [t._replace(retention_s=t.retention_s and min(t.retention_s, RETENTION_S)) for t in topics]
        await super().create(capped)


class _MergedReader:
    def __init__(self, own: Reader, real: Reader) -> None:
        self._own = own
        self._real = real
        self._held: list[Record] = []
        """Records that a poll took from one reader, and keeps in case it is cancelled on the other."""

    @property
    def positions(self) -> Mapping[Partition, int]:
        return {**self._own.positions, **self._real.positions}

    async def poll(self, timeout_s: float) -> list[Record]:
        for _ in range(max(1, math.ceil(timeout_s / _POLL_S))):
            self._held += await self._own.poll(0)
            self._held += await self._real.poll(0 if self._held else min(timeout_s, _POLL_S))
            if self._held:
                break
        records, self._held = self._held, []
        return records


class _MergedFetcher:
    def __init__(self, own: Fetcher, real: Fetcher, real_partitions: Collection[Partition]) -> None:
        self._own = own
        self._real = real
        self._real_partitions = real_partitions

    async def fetch(
        self, positions: Mapping[Partition, int], wait_s: float = 0
    ) -> dict[Partition, Fetched | BusError]:
        remote = {each: offset for each, offset in positions.items() if each in self._real_partitions}
        local = {each: offset for each, offset in positions.items() if each not in remote}
        if not remote:
            return await self._own.fetch(local, wait_s)
        return await self._real.fetch(remote, wait_s) | await self._own.fetch(local)

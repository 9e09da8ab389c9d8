"""One process's connection to the bus. It can be cut, and it does the worst that the `Bus` port allows."""

import asyncio
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import asynccontextmanager
from itertools import groupby

from loadtest.faults.simulated.process import Effect, Process
from sublet.adapters.bus.assignment import AssignmentStream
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

DEADLINE_S, SESSION_TIMEOUT_S = 10, 9
"""When a call on a cut connection fails, and when a silent group member loses its partitions."""
_HEARTBEAT_S = 1


class BusConnection:
    def __init__(self, bus: Bus, process: Process) -> None:
        self._bus = bus
        self.process = process
        self.is_cut = False
        self.slowdowns: list[float] = []
        """A write to a journal takes as long as the longest of these."""

    async def send(self, records: Sequence[Outgoing]) -> list[int]:
        """Send topic by topic, so that a fault can fall in the middle of a batch."""
        offsets: list[int] = []
        for topic, group in groupby(records, lambda record: record.topic):
            batch = list(group)
            effect: Effect = "journal" if ".journal." in topic else "publish"
            decisive = any(map(_is_decisive, batch))
            await self.process.reach("before", effect, decisive=decisive)
            await self._connect()
            if self.slowdowns and effect == "journal":
                await asyncio.sleep(max(self.slowdowns))
                await self._connect()
            offsets += await self._bus.send(batch)
            await self.process.reach("after", effect, decisive=decisive)
            await self._connect()
        return offsets

    @asynccontextmanager
    async def read(self, positions: Mapping[Partition, int]) -> AsyncIterator[Reader]:
        await self._connect()
        async with self._bus.read(positions) as reader:
            yield _Reader(self, reader)

    @asynccontextmanager
    async def fetcher(self) -> AsyncIterator[Fetcher]:
        async with self._bus.fetcher() as fetcher:
            yield _Fetcher(self, fetcher)

    async def bounds(self, partitions: Collection[Partition]) -> dict[Partition, range]:
        await self._connect()
        return await self._bus.bounds(partitions)

    async def high_watermarks(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        await self._connect()
        return await self._bus.high_watermarks(partitions)

    async def trim(self, partition: Partition, before: int) -> None:
        await self._connect()
        await self._bus.trim(partition, before)

    async def commit_offsets(self, group: str, positions: Mapping[Partition, int]) -> None:
        await self._connect()

    async def describe(self, names: Collection[str]) -> dict[str, Topic]:
        await self._connect()
        return await self._bus.describe(names)

    async def create(self, topics: Collection[Topic]) -> None:
        await self._connect()
        await self._bus.create(topics)

    @asynccontextmanager
    async def join_group(self, group: str, topic: str) -> AsyncIterator[AssignmentStream]:
        hand = AssignmentStream()
        membership = asyncio.create_task(self._keep_membership(group, topic, hand))
        try:
            yield hand
        finally:
            asyncio.get_running_loop().call_later(
                SESSION_TIMEOUT_S if self.process.is_dead else 0, membership.cancel
            )

    async def _keep_membership(self, group: str, topic: str, hand: AssignmentStream) -> None:
        async def pass_on(assignments: AsyncIterator[frozenset[int]]) -> None:
            async for numbers in assignments:
                await self.process.proceed()
                hand.assign(numbers)

        while True:
            async with self._bus.join_group(group, topic) as assignments, asyncio.TaskGroup() as tasks:
                passing, silent_s = tasks.create_task(pass_on(assignments)), 0
                while silent_s < SESSION_TIMEOUT_S:
                    await asyncio.sleep(_HEARTBEAT_S)
                    silent_s = silent_s + _HEARTBEAT_S if self.is_cut or self.process.is_stopped else 0
                passing.cancel()
            if self.process.is_stopped:
                # A thawed process believes that it still leads until its next heartbeat is answered.
                await self.process.proceed()
                await asyncio.sleep(_HEARTBEAT_S)
            hand.assign(frozenset())
            while self.is_cut:  # noqa: ASYNC110
                await asyncio.sleep(_HEARTBEAT_S)

    async def _connect(self) -> None:
        await self.process.proceed()
        if self.is_cut:
            await asyncio.sleep(DEADLINE_S)
            raise BusError("The bus did not answer.")


class _Reader:
    def __init__(self, connection: BusConnection, reader: Reader) -> None:
        self._connection = connection
        self._reader = reader
        self._fetched: list[Record] = []
        self.positions = reader.positions

    async def poll(self, timeout_s: float) -> list[Record]:
        if self._connection.is_cut:
            return await asyncio.sleep(timeout_s, [])
        self._fetched = self._fetched or await self._reader.poll(timeout_s)
        await self._connection.process.proceed()
        records, self._fetched, self.positions = self._fetched, [], self._reader.positions
        return records


class _Fetcher:
    def __init__(self, connection: BusConnection, fetcher: Fetcher) -> None:
        self._connection = connection
        self._fetcher = fetcher

    async def fetch(
        self, positions: Mapping[Partition, int], wait_s: float = 0
    ) -> dict[Partition, Fetched | BusError]:
        answers = await self._fetcher.fetch(positions, wait_s)
        await self._connection.process.proceed()
        if self._connection.is_cut:
            await asyncio.sleep(DEADLINE_S)
            return dict.fromkeys(positions, BusError("The bus did not answer."))
        return answers


def _is_decisive(record: Outgoing) -> bool:
    return not record.value.startswith((b'{"rows":{}', b'{"heard"', b"{}"))

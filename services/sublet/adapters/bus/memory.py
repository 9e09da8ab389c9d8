"""The bus inside one process, for embedded runs, dry runs and tests. It refuses what Kafka refuses."""

import asyncio
import itertools
import time
import zlib
from bisect import bisect_left
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Self

from sublet.adapters.bus.assignment import AssignmentStream, assign_partitions
from sublet.adapters.bus.polls import MAX_POLL_RECORDS, Poll
from sublet.adapters.bus.timing import Wakeup
from sublet.controllers.framework.bus import (
    BusError,
    Fetched,
    Fetcher,
    Outgoing,
    Partition,
    Reader,
    Record,
    RecordsLostError,
    Topic,
)

MAX_RECORD_BYTES = 2**20
MAX_FETCH_BYTES = 256 * 1024
RETENTION_CHECK_S = 60


class MemoryBus:
    def __init__(self, clock: Callable[[], float] = time.time) -> None:
        self._clock = clock
        self._topics: dict[str, Topic] = {}
        self._logs: dict[Partition, PartitionLog] = {}
        self._groups: defaultdict[tuple[str, str], dict[str, AssignmentStream]] = defaultdict(dict)
        self._serial = itertools.count()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        """There is nothing to close. This lets the class be used wherever `KafkaBus` is."""

    async def send(self, records: Sequence[Outgoing]) -> list[int]:
        now = self._clock()
        offsets = [self._log(self._choose_partition(record)).append(record, now) for record in records]
        # A task that only sends would otherwise never let the readers run.
        await asyncio.sleep(0)
        return offsets

    @asynccontextmanager
    async def read(self, positions: Mapping[Partition, int]) -> AsyncIterator[Reader]:
        logs = [self._log(partition) for partition in positions]
        reader = _MemoryReader(logs, positions)
        for log in logs:
            log.watchers.append(reader.wakeup)
        try:
            yield reader
        finally:
            for log in logs:
                log.watchers.remove(reader.wakeup)

    @asynccontextmanager
    async def fetcher(self) -> AsyncIterator[Fetcher]:
        yield _MemoryFetcher(self._log)

    async def bounds(self, partitions: Collection[Partition]) -> dict[Partition, range]:
        return {partition: self._log(partition).bounds for partition in partitions}

    async def high_watermarks(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        return {partition: self._log(partition).high_watermark for partition in partitions}

    async def trim(self, partition: Partition, before: int) -> None:
        self._log(partition).trim(before)

    @asynccontextmanager
    async def join_group(self, group: str, topic: str) -> AsyncIterator[AssignmentStream]:
        partitions = self._topic(topic).partitions
        members = self._groups[group, topic]
        member = f"member-{next(self._serial)}"
        members[member] = AssignmentStream()
        _rebalance(partitions, members)
        try:
            yield members[member]
        finally:
            del members[member]
            _rebalance(partitions, members)

    async def commit_offsets(self, group: str, positions: Mapping[Partition, int]) -> None:
        """No tool can inspect this bus, so the offsets are dropped."""

    async def describe(self, names: Collection[str]) -> dict[str, Topic]:
        return {name: self._topics[name] for name in names if name in self._topics}

    async def create(self, topics: Collection[Topic]) -> None:
        for topic in topics:
            if topic.name in self._topics:
                continue
            if topic.partitions < 1:
                raise BusError(f"Topic {topic.name} needs at least one partition.")
            self._topics[topic.name] = topic
            for number in range(topic.partitions):
                partition = Partition(topic.name, number)
                self._logs[partition] = self._new_log(topic, partition)

    def _new_log(self, topic: Topic, partition: Partition) -> "PartitionLog":
        return PartitionLog(topic, partition)

    def _choose_partition(self, record: Outgoing) -> Partition:
        if record.partition is not None:
            return Partition(record.topic, record.partition)
        spread = next(self._serial) if record.key is None else zlib.crc32(record.key)
        return Partition(record.topic, spread % self._topic(record.topic).partitions)

    def _topic(self, name: str) -> Topic:
        if name not in self._topics:
            raise BusError(f"Topic {name} does not exist.")
        return self._topics[name]

    def _log(self, partition: Partition) -> "PartitionLog":
        if partition not in self._logs:
            raise BusError(f"Topic {self._topic(partition.topic).name} has no partition {partition.number}.")
        return self._logs[partition]


def _rebalance(partitions: int, members: Mapping[str, AssignmentStream]) -> None:
    owned = {member: assignment.partitions or () for member, assignment in members.items()}
    for member, numbers in assign_partitions(partitions, owned).items():
        members[member].assign(numbers)


class PartitionLog:
    def __init__(self, topic: Topic, partition: Partition) -> None:
        self.partition = partition
        self.bounds = range(0)
        self.high_watermark = 0
        self.watchers: list[Wakeup] = []
        self._topic = topic
        self._records: list[Record] = []
        self._retention_due = 0.0

    def append(self, outgoing: Outgoing, now: float) -> int:
        size_bytes = len(outgoing.value) + len(outgoing.key or b"")
        size_bytes += sum(len(name) + len(value) for name, value in outgoing.headers)
        if size_bytes >= MAX_RECORD_BYTES:
            raise BusError(f"A record of {size_bytes} bytes is too large for {outgoing.topic}.")
        if now >= self._retention_due:
            self._apply_retention(now)

        offset = self.high_watermark
        record = Record(self.partition, offset, now, outgoing.value, tuple(outgoing.headers))
        self._records.append(record)
        self._advance()
        return offset

    def _advance(self) -> None:
        self.high_watermark += 1
        self.bounds = range(self.bounds.start, self.high_watermark)
        for watcher in self.watchers:
            watcher.set()

    def since(self, offset: int) -> list[Record]:
        if not self.bounds.start <= offset <= self.bounds.stop:
            raise self._outside(offset)
        first = self._index(offset)
        return self._records[first : min(first + MAX_POLL_RECORDS, self._index(self.bounds.stop))]

    def trim(self, before: int) -> None:
        if before > self.bounds.stop:
            raise self._outside(before)
        del self._records[: self._index(before)]
        self.bounds = range(max(before, self.bounds.start), self.bounds.stop)

    def _apply_retention(self, now: float) -> None:
        """This runs periodically, as in Kafka. A log grows only when it is written, so it needs no timer."""
        self._retention_due = now + RETENTION_CHECK_S
        if self._topic.retention_s is not None:
            oldest = now - self._topic.retention_s
            fresh = (record.offset for record in self._records if record.time >= oldest)
            self.trim(min(next(fresh, self.bounds.stop), self.bounds.stop))

    def _index(self, offset: int) -> int:
        return bisect_left(self._records, offset, key=lambda record: record.offset)

    def _outside(self, offset: int) -> RecordsLostError:
        topic, number = self.partition
        return RecordsLostError(f"Offset {offset} is outside what partition {number} of {topic} holds.")


class _MemoryReader:
    def __init__(self, logs: Sequence[PartitionLog], positions: Mapping[Partition, int]) -> None:
        self.positions = dict(positions)
        self.wakeup = Wakeup()
        self.wakeup.set()
        self._logs = logs
        self._round: list[PartitionLog] = []

    async def poll(self, timeout_s: float) -> list[Record]:
        if self.wakeup.is_set:
            # A task that always finds records would otherwise never let another run.
            await asyncio.sleep(0)
            if records := self._take():
                return records
        await self.wakeup.wait(timeout_s)
        return self._take()

    def _take(self) -> list[Record]:
        unread = [log for log in self._logs if log.bounds.stop != self.positions[log.partition]]
        by_backlog = sorted(unread, key=lambda log: log.bounds.stop - self.positions[log.partition])
        # As on Kafka, every backlog has its turn before any has another, and the smallest goes first.
        self._round = [log for log in self._round if log in unread] or by_backlog
        poll, positions = Poll(), dict(self.positions)
        while self._round and not poll.is_full:
            log = self._round.pop(0)
            is_drained = poll.take(log.since(positions[log.partition]))
            positions[log.partition] = log.bounds.stop if is_drained else poll.records[-1].offset + 1
        self.positions = positions
        self.wakeup.is_set = any(log.bounds.stop != positions[log.partition] for log in unread)
        order = {log.partition: index for index, log in enumerate(unread)}
        return sorted(poll.records, key=lambda record: order[record.partition])


class _MemoryFetcher:
    def __init__(self, log_of: Callable[[Partition], PartitionLog]) -> None:
        self._log_of = log_of

    async def fetch(
        self, positions: Mapping[Partition, int], wait_s: float = 0
    ) -> dict[Partition, Fetched | BusError]:
        await asyncio.sleep(0)
        answers = {partition: self._answer(partition, offset) for partition, offset in positions.items()}
        if not wait_s or any(isinstance(each, BusError) or each.offsets for each in answers.values()):
            return answers
        logs, wakeup = [self._log_of(partition) for partition in positions], Wakeup()
        for log in logs:
            log.watchers.append(wakeup)
        try:
            await wakeup.wait(wait_s)
        finally:
            for log in logs:
                log.watchers.remove(wakeup)
        return await self.fetch(positions)

    def _answer(self, partition: Partition, offset: int) -> Fetched | BusError:
        try:
            available = (log := self._log_of(partition)).since(offset)
        except BusError as error:
            return error
        sizes = itertools.accumulate((len(record.value) for record in available), initial=0)
        records = available[: sum(1 for _ in itertools.takewhile(MAX_FETCH_BYTES.__gt__, sizes))]
        # Only markers and aborted records lie between the last record and the end.
        stop = records[-1].offset + 1 if records and log.since(records[-1].offset + 1) else log.bounds.stop
        return Fetched(records, range(offset, stop), log.bounds.stop, log.high_watermark)

"""Reads the bus into a leader's inbox.

Reports are state: the listener starts at the end of their topics and asks for a resync. Events and consumed
messages are a log: the listener resumes at the journalled offsets, and stops if records are missing.
For the ledger, task events and requests go into `lanes` instead, and are decoded when their turn comes.
"""

import asyncio
import logging
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import groupby
from operator import attrgetter

from sublet.adapters.bus.timing import until_tick_s
from sublet.api.envelope import UnreadableError, decode
from sublet.api.events import FROM_APPLICATIONS, Event
from sublet.controllers.framework.bus import BusError, Partition, Record
from sublet.controllers.framework.controller import Input, Message, Resync, Shard
from sublet.controllers.framework.messages.balancer import PodInventory
from sublet.controllers.framework.messages.ledger import TaskEventBatch
from sublet.controllers.framework.messages.observer import ClusterReport
from sublet.controllers.framework.messages.requests import Requests
from sublet.controllers.wiring import SERVICES, Service, upstream_of
from sublet.runtime.context import RuntimeContext
from sublet.runtime.framing import Frame, Unpacker
from sublet.runtime.telemetry.registry import LeaderMetrics
from sublet.runtime.term.consumed_topics import ConsumedTopics
from sublet.runtime.term.inbox import CAPACITY, Inbox
from sublet.runtime.term.lanes.frames import FrameLanes, JournalledLanes, QueuedFrame
from sublet.runtime.term.lanes.own_topics import OwnTopics
from sublet.runtime.term.publisher import Publisher
from sublet.runtime.term.transactions import OpenTransactions
from sublet.runtime.wire import (
    MESSAGES,
    TAG_OF,
    ResyncRequest,
    Watermark,
    WireMessage,
    split_by_tenant,
    unwrap,
)

_POLL_S = 1
_IDLE_POLL_S = 60
_RESYNC_TIMEOUT_S = 20
_CHECK_TOPICS_EVERY_S = 5
_REPORT_LAG_EVERY_S = 5
_BYTES_PER_EVENT, _BYTES_PER_MESSAGE = 512, 4096
"""A larger record weighs more than one. Reports weigh less, since one step should take many at once."""

log = logging.getLogger("sublet.runtime.listener")


class Listener:
    def __init__(self, context: RuntimeContext, service: Service, shard: Shard, inbox: Inbox) -> None:
        self._context = context
        self._service = service
        self._shard = shard
        self._inbox = inbox
        self._events = {context.topics.of_event(event): event for event in service.events}
        self._unpacker = Unpacker()
        self.positions: dict[Partition, int] = {}
        """The next offset to read in each partition."""
        self._consumed: list[Partition] = []
        self._consumed_topics = ConsumedTopics(context, service, shard, inbox.positions)
        self._progress = asyncio.Event()
        self._unsynced = {sender for name in service.watches for sender in self._senders(SERVICES[name])}
        inbox.watermarks.update(
            (sender, 0) for other in upstream_of(service) for sender in self._senders(other)
        )
        self._lacks_inventory = service.reads_inventory
        self.transactions = OpenTransactions()
        self._lanes: dict[Partition, FrameLanes] = {}
        read = service.read_own_record
        self._own_topics = OwnTopics(context, shard, inbox, read) if read else None

    def _senders(self, service: Service) -> list[str]:
        return [f"{service.name}/{number}" for number in range(self._context.topics.shards_of(service))]

    async def resync(self, publisher: Publisher) -> None:
        """Ask each watched service for a full report, and wait for those upstream. Skip earlier reports."""
        bus, topics = self._context.bus, self._context.topics
        reporters = (*self._service.watches, *self._service.watches_downstream)
        live = [
            Partition(topics.resync_requests, 0),
            *(Partition(topics.reports(name), 0) for name in reporters),
        ]
        if self._own_topics:
            publisher.has_own_topic = self._own_topics.has_one
        if self._service.serves_requests:
            live.append(requests := Partition(topics.requests, self._shard.number))
            self._lanes[requests] = FrameLanes(self._inbox, self._take_turn)
        self.positions = {partition: bounds.stop for partition, bounds in (await bus.bounds(live)).items()}
        await publisher.request_resync(reporters)
        clock = asyncio.get_running_loop().time
        give_up_at = clock() + _RESYNC_TIMEOUT_S
        async with bus.read(self.positions) as reader:
            while self._unsynced:
                if clock() > give_up_at:
                    raise BusError(f"Still waiting for a report from {', '.join(sorted(self._unsynced))}.")
                # No step makes space in the inbox yet.
                self._take(await reader.poll(_POLL_S), reader.positions)

    async def resume(self) -> None:
        """Seek to where the last leader stopped, in each topic of which no record may be missed."""
        for partition, unread in (await self._consumed_topics.unread()).items():
            self._consumed.append(partition)
            self.positions[partition] = unread.start
            if self._own_topics:
                self._lanes[partition] = JournalledLanes(self._inbox, self._take_turn, partition, unread)

    async def listen(self) -> None:
        # Full lanes must not hold up reports and requests, so their partition has a reader of its own.
        apart = [partition for partition in self._consumed if partition in self._lanes]
        async with asyncio.TaskGroup() as tasks:
            # A service with none upstream checks its topics in `catch_up` instead.
            if (self._events or self._service.consumes) and upstream_of(self._service):
                tasks.create_task(self._keep_checking_topics())
            if self._own_topics:
                tasks.create_task(self._own_topics.run())
            if apart:
                tasks.create_task(self._read(apart))
            await self._read([partition for partition in self.positions if partition not in apart])

    async def _read(self, partitions: list[Partition]) -> None:
        # Only `catch_up` needs empty polls to return soon: they move the position past transaction markers.
        timeout_s = _IDLE_POLL_S if upstream_of(self._service) or not self._events else _POLL_S
        lanes = [self._lanes[partition] for partition in partitions if partition in self._lanes]
        async with self._context.bus.read({each: self.positions[each] for each in partitions}) as reader:
            while True:
                for records in self._slices(await reader.poll(timeout_s)):
                    for each in lanes:
                        await each.wait_for_space()
                    await self._inbox.wait_for_space()
                    self._take(records, {record.partition: record.offset + 1 for record in records})
                    await asyncio.sleep(0)
                self._take([], reader.positions)

    async def catch_up(self) -> float | None:
        """Wait until every committed record so far is in the inbox, and return `Now.hidden_since`."""
        began = self._context.clock()
        await self._consumed_topics.check()
        # High watermarks come first, so that the bounds fall short of them only at an open transaction.
        high_watermarks = await self._context.bus.high_watermarks(self._consumed)
        for partition, bounds in (await self._context.bus.bounds(self._consumed)).items():
            while self.positions[partition] < bounds.stop:
                self._progress.clear()
                await self._progress.wait()
        self.transactions.update(high_watermarks, self.positions, began)
        return self.transactions.hidden_since

    async def report_lag(self, metrics: LeaderMetrics | None) -> None:
        """Commit offsets for Kafka's own tools. The journal has those that count, so failures are ignored."""
        bus, stored = self._context.bus, self._inbox.positions
        while True:
            # What waits in a lane has been read, but it is still lag.
            positions = {partition: stored.get(partition, read) for partition, read in self.positions.items()}
            with suppress(BusError):
                await bus.commit_offsets(self._context.topics.group(self._service.name), positions)
            if metrics is not None:
                with suppress(BusError):
                    bounds = await bus.bounds(list(positions))
                    metrics.lag = sum(max(0, bounds[each].stop - positions[each]) for each in bounds)
            await asyncio.sleep(until_tick_s(_REPORT_LAG_EVERY_S))

    async def _keep_checking_topics(self) -> None:
        while True:
            await asyncio.sleep(_CHECK_TOPICS_EVERY_S)
            await self._consumed_topics.check()

    def _slices(self, records: list[Record]) -> Iterator[list[Record]]:
        """Cut a poll into parts that each fill half of the inbox, so that no step or decoding takes long."""
        first, weight = 0, 0.0
        for stop, record in enumerate(records, 1):
            weight += self._weight_of(record)
            if weight >= CAPACITY / 2 or stop == len(records):
                yield records[first:stop]
                first, weight = stop, 0

    def _weight_of(self, record: Record) -> float:
        is_report = record.partition.topic not in self._events and record.partition not in self._lanes
        return max(1, len(record.value) / (_BYTES_PER_MESSAGE if is_report else _BYTES_PER_EVENT))

    def _take(self, polled: list[Record], positions: Mapping[Partition, int]) -> None:
        # Decode all before taking any, so that an unreadable message leaves inputs and positions in step.
        messages = list(self._decode(polled))
        for partition, records in groupby(polled, key=attrgetter("partition")):
            if (event := self._events.get(partition.topic)) is not None:
                self._take_events(list(records), event)
        for partition, frame, message in messages:
            if isinstance(message, QueuedFrame):
                message.since = self._inbox.written_after(frame.sender)
                self._lanes[partition].add(frame.tenant or "", message)
            else:
                self._take_message(frame, message)
        self.positions.update(positions)
        unfinished = self._unpacker.unfinished()
        for partition in self._consumed:
            resume_at = unfinished.get(partition, read := self.positions[partition])
            if isinstance(lanes := self._lanes.get(partition), JournalledLanes):
                lanes.advance(read, resume_at)
            else:
                self._inbox.positions[partition] = resume_at
        self._progress.set()

    def _take_events(self, records: list[Record], event: type[Event]) -> None:
        inputs = records if self._service.raw_events else _read_events(records, event)
        self._inbox.put(inputs, sum(map(self._weight_of, records)))

    def _decode(self, records: list[Record]) -> Iterator[tuple[Partition, Frame, WireMessage | QueuedFrame]]:
        """Yield the messages that these records complete. Those that go into a lane stay undecoded."""
        for record in records:
            if (partition := record.partition).topic in self._events:
                continue
            resume_at = self._unpacker.unfinished().get(partition, record.offset)
            if (frame := self._unpacker.add(record)) is None:
                continue
            if partition in self._lanes and MESSAGES.get(frame.kind) in (TaskEventBatch, Requests):
                for part in split_by_tenant(frame) if frame.tenant is None else [frame]:
                    yield partition, part, QueuedFrame(part, record.offset, resume_at)
            elif self._service.reads_inventory or frame.kind != TAG_OF[PodInventory]:
                yield partition, frame, self._context.reports.unwrap(frame)

    def _take_turn(self, frame: Frame, since: float) -> list[Input]:
        message = unwrap(frame)
        if isinstance(message, TaskEventBatch) and self._own_topics:
            return self._own_topics.screen(frame.tenant or "", message, since)
        assert isinstance(message, Requests)
        return [message]

    def _take_message(self, frame: Frame, message: WireMessage) -> None:
        match message:
            case ResyncRequest(resync):
                self._inbox.watermark_requested.set()
                if self._service.name in resync:
                    self._inbox.put([Resync()])
            case Watermark():
                if frame.sender in self._inbox.watermarks:
                    self._inbox.follow(frame.sender, message)
            case _:
                if self._completes_resync(message):
                    self._unsynced.discard(frame.sender)
                if self._own_topics and isinstance(message, ClusterReport) and message.policy:
                    self._own_topics.follow(message.policy)
                self._inbox.put([message], max(1, len(frame.body) / _BYTES_PER_MESSAGE))

    def _completes_resync(self, message: Message) -> bool:
        if isinstance(message, PodInventory) and message.full:
            self._lacks_inventory = False
        elif isinstance(message, ClusterReport) and message.policy and self._lacks_inventory:
            # Reading may have begun between an inventory and the report that follows it.
            return not message.policy.has_balance
        return not isinstance(message, PodInventory) and getattr(message, "full", False)


def _read_events(records: list[Record], event: type[Event]) -> Iterator[Input]:
    for partition, offset, time, value, headers in records:
        try:
            yield decode(value, headers, expected=event, time=time)
        except UnreadableError:
            if event not in FROM_APPLICATIONS:
                log.warning("Record %s of %s is not Sublet's, so it is skipped.", offset, partition.topic)

"""Reads the bus into a leader's inbox.

Reports are state: the listener starts at the end of their topics and asks for a resync. Events and consumed
messages are a log: the listener resumes at the journalled offsets, and stops if records are missing.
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
from sublet.controllers.framework.bus import BusError, Partition, Reader, Record, RecordsLostError, Topic
from sublet.controllers.framework.controller import Input, Message, Resync, Shard
from sublet.controllers.framework.messages.balancer import PodInventory
from sublet.controllers.framework.messages.ledger import TaskEventBatch
from sublet.controllers.framework.messages.observer import ClusterReport
from sublet.controllers.wiring import SERVICES, Service, upstream_of
from sublet.runtime.context import RuntimeContext
from sublet.runtime.framing import Unpacker
from sublet.runtime.telemetry.registry import LeaderMetrics
from sublet.runtime.term.inbox import Inbox
from sublet.runtime.term.publisher import Publisher
from sublet.runtime.term.transactions import OpenTransactions
from sublet.runtime.topics import SHORT_LIVED_EVENTS
from sublet.runtime.wire import TAG_OF, ResyncRequest, Watermark, WireMessage, unwrap

_POLL_S = 1
_IDLE_POLL_S = 60
_RESYNC_TIMEOUT_S = 20
_CHECK_TOPICS_EVERY_S = 5
_REPORT_LAG_EVERY_S = 5
_TOPIC_ID_PARTITION = -1
"""The journal stores a topic's ID among the offsets, as the position in this imaginary partition."""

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
        self._consumed_topics: dict[str, Topic] = {}
        """These topics as they were when reading resumed."""
        self._progress = asyncio.Event()
        self._unsynced = {sender for name in service.watches for sender in self._senders(SERVICES[name])}
        inbox.watermarks.update(
            (sender, 0) for other in upstream_of(service) for sender in self._senders(other)
        )
        self._lacks_inventory = service.reads_inventory
        self.transactions = OpenTransactions()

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
        if self._service.serves_requests:
            live.append(Partition(topics.requests, self._shard.number))
        self.positions = {partition: bounds.stop for partition, bounds in (await bus.bounds(live)).items()}
        await publisher.request_resync(reporters)
        clock = asyncio.get_running_loop().time
        give_up_at = clock() + _RESYNC_TIMEOUT_S
        async with bus.read(self.positions) as reader:
            while self._unsynced:
                if clock() > give_up_at:
                    raise BusError(f"Still waiting for a report from {', '.join(sorted(self._unsynced))}.")
                await self._poll(reader)

    async def resume(self) -> None:
        """Seek to where the last leader stopped, in each topic of which no record may be missed."""
        topics, shard = self._context.topics, self._shard
        self._consumed_topics = await self._describe_topics()
        self._consumed = [Partition(topics.reports(name), shard.number) for name in self._service.consumes]
        for name, topic in self._consumed_topics.items():
            self._check_topic_id(name, topic.identity)
            if name in self._events:
                self._consumed += [
                    Partition(name, n) for n in range(shard.number, topic.partitions, shard.of)
                ]
        for partition, bounds in (await self._context.bus.bounds(self._consumed)).items():
            self.positions[partition] = self._resume_at(partition, bounds)

    async def listen(self) -> None:
        # Only `catch_up` needs empty polls to return soon: they move the position past transaction markers.
        timeout_s = _IDLE_POLL_S if upstream_of(self._service) or not self._events else _POLL_S
        async with self._context.bus.read(self.positions) as reader, asyncio.TaskGroup() as tasks:
            # A service with none upstream checks its topics in `catch_up` instead.
            if self._consumed_topics and upstream_of(self._service):
                tasks.create_task(self._keep_checking_topics())
            while True:
                await self._inbox.wait_for_space()
                await self._poll(reader, timeout_s)

    async def catch_up(self) -> float | None:
        """Wait until every committed record so far is in the inbox, and return `Now.hidden_since`."""
        began = self._context.clock()
        await self._check_topics()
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
        bus, positions = self._context.bus, self.positions
        while True:
            with suppress(BusError):
                await bus.commit_offsets(self._context.topics.group(self._service.name), dict(positions))
            if metrics is not None:
                with suppress(BusError):
                    bounds = await bus.bounds(list(positions))
                    metrics.lag = sum(max(0, bounds[each].stop - positions[each]) for each in bounds)
            await asyncio.sleep(until_tick_s(_REPORT_LAG_EVERY_S))

    async def _describe_topics(self) -> dict[str, Topic]:
        names = [*map(self._context.topics.reports, self._service.consumes), *self._events]
        found = await self._context.bus.describe(names)
        for name in names:
            if name not in found:
                raise BusError(f"Topic {name} is missing.")
        return {name: found[name] for name in names}

    async def _check_topics(self) -> None:
        """End the term if a topic was recreated or has grown, since a consumer notices neither."""
        for name, topic in (await self._describe_topics()).items():
            if topic.identity != self._consumed_topics[name].identity:
                raise BusError(f"Topic {name} was recreated.")
            if topic.partitions > self._consumed_topics[name].partitions:
                raise BusError(f"Topic {name} has gained partitions.")

    async def _keep_checking_topics(self) -> None:
        while True:
            await asyncio.sleep(_CHECK_TOPICS_EVERY_S)
            await self._check_topics()

    def _check_topic_id(self, topic: str, identity: int) -> None:
        """Offsets cannot tell that a topic was recreated, once it has grown past them again."""
        stored, key = self._inbox.positions, Partition(topic, _TOPIC_ID_PARTITION)
        if identity:
            if stored.get(key, identity) != identity:
                self._accept_loss(topic, f"Records are gone from {topic}: it was recreated.")
                stored.update({partition: 0 for partition in stored if partition.topic == topic})
            stored[key] = identity

    def _resume_at(self, partition: Partition, bounds: range) -> int:
        offset = self._inbox.positions.get(partition, bounds.start)
        if bounds.start <= offset <= bounds.stop:
            return offset
        self._accept_loss(
            partition.topic,
            f"Records are gone from {partition.topic}, partition {partition.number}: the next to read was "
            f"{offset}, and it holds {bounds.start} up to {bounds.stop}.",
        )
        return bounds.start

    def _accept_loss(self, topic: str, loss: str) -> None:
        """Raise `RecordsLostError`, unless Sublet may go on without the records."""
        if self._events.get(topic) in SHORT_LIVED_EVENTS:
            return
        if not self._context.skip_lost_records:
            raise RecordsLostError(f"{loss} Run with --skip-lost-records to go on without them.")
        log.warning("%s Going on without them.", loss)

    async def _poll(self, reader: Reader, timeout_s: float = _POLL_S) -> None:
        polled = await reader.poll(timeout_s)
        # Decode all before taking any, so that an unreadable message leaves inputs and positions in step.
        messages = list(self._decode(polled))
        for partition, records in groupby(polled, key=attrgetter("partition")):
            if (event := self._events.get(partition.topic)) is not None:
                self._take_events(list(records), event)
        for sender, message in messages:
            self._take_message(sender, message)
        self.positions.update(reader.positions)
        safe: Mapping[Partition, int] = {**self.positions, **self._unpacker.unfinished()}
        self._inbox.positions.update((partition, safe[partition]) for partition in self._consumed)
        self._progress.set()

    def _take_events(self, records: list[Record], event: type[Event]) -> None:
        inputs = records if self._service.raw_events else _read_events(records, event)
        self._inbox.put(inputs, len(records))

    def _decode(self, records: list[Record]) -> Iterator[tuple[str, WireMessage]]:
        """Yield the messages that these records complete, each with its sender."""
        for record in records:
            if record.partition.topic in self._events or (frame := self._unpacker.add(record)) is None:
                continue
            if self._service.reads_inventory or frame.kind != TAG_OF[PodInventory]:
                yield frame.sender, unwrap(frame)

    def _take_message(self, sender: str, message: WireMessage) -> None:
        match message:
            case ResyncRequest(resync):
                self._inbox.watermark_requested.set()
                if self._service.name in resync:
                    self._inbox.put([Resync()])
            case Watermark(watermark, hidden_since):
                if sender in self._inbox.watermarks:
                    self._inbox.advance_watermark(sender, watermark, hidden_since)
            case _:
                if self._completes_resync(message):
                    self._unsynced.discard(sender)
                self._inbox.put([message], len(message.events) if isinstance(message, TaskEventBatch) else 1)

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

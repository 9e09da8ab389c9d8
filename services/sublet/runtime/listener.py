"""Reads the bus for one shard of one service."""

import asyncio
import logging
from collections.abc import Iterator, Mapping
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from sublet.api.envelope import UnreadableError, decode
from sublet.api.events import FROM_APPLICATIONS, Event
from sublet.controllers.framework.bus import BusError, Partition, Reader, Record, RecordsLostError
from sublet.controllers.framework.controller import Input, Message, Resync, Shard
from sublet.controllers.framework.messages.balancer import PodInventory
from sublet.controllers.framework.messages.ledger import DemandReport, TaskEventBatch
from sublet.controllers.framework.messages.observer import ClusterReport
from sublet.controllers.framework.messages.scaler import PlanReport
from sublet.controllers.wiring import SERVICES, Service, upstream_of
from sublet.runtime.framing import Unpacker
from sublet.runtime.inbox import Inbox
from sublet.runtime.publisher import Publisher
from sublet.runtime.setting import Setting
from sublet.runtime.topics import PERISHABLE
from sublet.runtime.transactions import OpenTransactions
from sublet.runtime.wire import TAG_OF, ResyncRequest, Watermark, WireMessage, unwrap

_POLL_S = 1
_IDLE_POLL_S = 60
_RECAP_PATIENCE_S = 20
_CHECK_TOPICS_EVERY_S = 5
_IDENTITY = -1
"""The journal keeps a topic's identity with its offsets, as the position in a partition that none has."""

log = logging.getLogger(__name__)


class _Shape(NamedTuple):
    partitions: int
    identity: int


class Listener:
    def __init__(self, setting: Setting, service: Service, shard: Shard, inbox: Inbox) -> None:
        self._setting, self._service, self._shard, self._inbox = setting, service, shard, inbox
        self._events: dict[str, type[Event]] = {
            setting.topics.of_event(event): event for event in service.events
        }
        self._unpacker = Unpacker()
        self.positions: dict[Partition, int] = {}
        """The next offset to read in each partition."""
        self._resumed: list[Partition] = []
        self._shapes: dict[str, _Shape] = {}
        """By topic, as it was when reading resumed."""
        self._progress = asyncio.Event()
        self._awaited = {sender for name in service.watches for sender in self._senders(SERVICES[name])}
        inbox.heard.update((sender, 0) for other in upstream_of(service) for sender in self._senders(other))
        self._lacks_inventory = service.reads_inventory
        self.asked = asyncio.Event()
        self.transactions = OpenTransactions()

    def _senders(self, service: Service) -> list[str]:
        return [f"{service.name}/{number}" for number in range(self._setting.topics.shards_of(service))]

    async def resync(self, publisher: Publisher) -> None:
        """Wait for a full report from each service followed. Reports from before now are of no use."""
        bus, topics = self._setting.bus, self._setting.topics
        reporters = (*self._service.watches, *self._service.watches_downstream)
        live = [Partition(topics.asks, 0), *(Partition(topics.reports(name), 0) for name in reporters)]
        if self._service.name == "ledger":
            live.append(Partition(topics.requests, self._shard.number))
        self.positions = {partition: bounds.stop for partition, bounds in (await bus.bounds(live)).items()}
        await publisher.ask(ResyncRequest(reporters))
        clock = asyncio.get_running_loop().time
        give_up_at = clock() + _RECAP_PATIENCE_S
        async with bus.read(self.positions) as reader:
            while self._awaited:
                if clock() > give_up_at:
                    raise BusError(
                        f"Still waiting for a first report from {', '.join(sorted(self._awaited))}."
                    )
                await self._poll(reader)

    async def resume(self) -> None:
        """Find the place where the last leader stopped, in all of which nothing may be missed."""
        topics, shard = self._setting.topics, self._shard
        self._shapes = await self._look_at_topics()
        self._resumed = [Partition(topics.reports(name), shard.number) for name in self._service.consumes]
        for name, shape in self._shapes.items():
            self._recognise(name, shape.identity)
            if name in self._events:
                self._resumed += [Partition(name, n) for n in range(shard.number, shape.partitions, shard.of)]
        for partition, bounds in (await self._setting.bus.bounds(self._resumed)).items():
            self.positions[partition] = self._resume_at(partition, bounds)

    async def listen(self) -> None:
        # Only `catch_up` needs a poll to end with no record, as it does behind a transaction's marker.
        timeout_s = _IDLE_POLL_S if upstream_of(self._service) or not self._events else _POLL_S
        async with self._setting.bus.read(self.positions) as reader, asyncio.TaskGroup() as tasks:
            # A service with none upstream looks each time that it catches up.
            if self._shapes and upstream_of(self._service):
                tasks.create_task(self._keep_checking_topics())
            while True:
                await self._inbox.space()
                await self._poll(reader, timeout_s)

    async def catch_up(self) -> float | None:
        """Wait until all that can be read so far is in the inbox. Return since when records are hidden."""
        began = self._setting.clock()
        await self._check_topics()
        # These come first, so that the bounds fall short of them only at an open transaction.
        high_watermarks = await self._setting.bus.high_watermarks(self._resumed)
        for partition, bounds in (await self._setting.bus.bounds(self._resumed)).items():
            while self.positions[partition] < bounds.stop:
                self._progress.clear()
                await self._progress.wait()
        self.transactions.see(high_watermarks, self.positions, began)
        return self.transactions.hidden_since

    async def _look_at_topics(self) -> dict[str, _Shape]:
        """Those of which nothing may be missed."""
        names = [*map(self._setting.topics.reports, self._service.consumes), *self._events]
        found = await self._setting.bus.describe(names)
        for name in names:
            if name not in found:
                raise BusError(f"Topic {name} is missing.")
        return {name: _Shape(found[name].partitions, found[name].identity) for name in names}

    async def _check_topics(self) -> None:
        """A reader notices neither change by itself. The next term begins from what there is then."""
        for name, shape in (await self._look_at_topics()).items():
            if shape.identity != self._shapes[name].identity:
                raise BusError(f"Topic {name} was made anew.")
            if shape.partitions > self._shapes[name].partitions:
                raise BusError(f"Topic {name} has gained partitions.")

    async def _keep_checking_topics(self) -> None:
        while True:
            await asyncio.sleep(_CHECK_TOPICS_EVERY_S)
            await self._check_topics()

    def _recognise(self, topic: str, identity: int) -> None:
        """Offsets cannot tell that a topic was made anew, once it has grown past them again."""
        stored, label = self._inbox.positions, Partition(topic, _IDENTITY)
        if identity:
            if stored.get(label, identity) != identity:
                self._accept_loss(topic, f"Records are gone from {topic}: it was made anew.")
                stored.update({partition: 0 for partition in stored if partition.topic == topic})
            stored[label] = identity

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
        """Raises, unless Sublet may go on without the records."""
        if self._events.get(topic) in PERISHABLE:
            return
        if not self._setting.skip_lost_records:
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
        self._inbox.positions.update((partition, safe[partition]) for partition in self._resumed)
        self._progress.set()

    def _take_events(self, records: list[Record], event: type[Event]) -> None:
        # The intake must answer for the records that are unreadable.
        inputs = records if self._service.name == "intake" else _read_events(records, event)
        self._inbox.put(inputs, len(records))

    def _decode(self, records: list[Record]) -> Iterator[tuple[str, WireMessage]]:
        """The messages that these records complete, each with its sender."""
        for record in records:
            if record.partition.topic in self._events or (frame := self._unpacker.add(record)) is None:
                continue
            if self._service.reads_inventory or frame.kind != TAG_OF[PodInventory]:
                yield frame.sender, unwrap(frame)

    def _take_message(self, sender: str, message: WireMessage) -> None:
        match message:
            case ResyncRequest(resync):
                self.asked.set()
                if self._service.name in resync:
                    self._inbox.put([Resync()])
            case Watermark(heard, hidden_since):
                if sender in self._inbox.heard:
                    self._inbox.vouch(sender, heard, hidden_since)
            case _:
                if self._completes_resync(message):
                    self._awaited.discard(sender)
                self._inbox.put([message], len(message.events) if isinstance(message, TaskEventBatch) else 1)

    def _completes_resync(self, message: Message) -> bool:
        if isinstance(message, PodInventory) and message.full:
            self._lacks_inventory = False
        elif isinstance(message, ClusterReport) and message.policy and self._lacks_inventory:
            # Reading may have begun between a census and the report that follows it.
            return not message.policy.has_balance
        return isinstance(message, ClusterReport | DemandReport | PlanReport) and message.full


def _read_events(records: list[Record], event: type[Event]) -> Iterator[Input]:
    for partition, offset, time, value, headers in records:
        try:
            yield decode(value, headers, expected=event, time=time)
        except UnreadableError:
            if event not in FROM_APPLICATIONS:
                log.warning("Record %s of %s is not Sublet's, and is passed over.", offset, partition.topic)

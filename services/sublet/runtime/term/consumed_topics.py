"""Finds where to resume in the topics of which a service may miss no record, and notices when they change."""

import logging

from sublet.controllers.framework.bus import BusError, Partition, RecordsLostError, Topic
from sublet.controllers.framework.controller import Shard
from sublet.controllers.wiring import Service
from sublet.runtime.context import RuntimeContext
from sublet.runtime.term.positions import Positions
from sublet.runtime.topics import SHORT_LIVED_EVENTS

log = logging.getLogger("sublet.runtime.listener")


class ConsumedTopics:
    def __init__(self, context: RuntimeContext, service: Service, shard: Shard, stored: Positions) -> None:
        self._context = context
        self._shard = shard
        self._stored = stored
        self._internal = [context.topics.reports(name) for name in service.consumes]
        self._events = {context.topics.of_event(event): event for event in service.events}
        self._at_start: dict[str, Topic] = {}

    async def unread(self) -> dict[Partition, range]:
        """Return the offsets that the last leader has left in each of this shard's partitions."""
        shard = self._shard
        self._at_start = await self._describe()
        partitions = [Partition(name, shard.number) for name in self._internal]
        for name, topic in self._at_start.items():
            if self._stored.is_recreated(name, topic.identity):
                self._accept_loss(name, f"Records are gone from {name}: it was recreated.")
            self._stored.adopt(name, topic.identity)
            if name in self._events:
                partitions += [Partition(name, n) for n in range(shard.number, topic.partitions, shard.of)]
        bounds = await self._context.bus.bounds(partitions)
        return {each: range(self._resume_at(each, bounds[each]), bounds[each].stop) for each in partitions}

    async def check(self) -> None:
        """End the term if a topic was recreated or has grown, since a consumer notices neither."""
        for name, topic in (await self._describe()).items():
            if topic.identity != self._at_start[name].identity:
                raise BusError(f"Topic {name} was recreated.")
            if topic.partitions > self._at_start[name].partitions:
                raise BusError(f"Topic {name} has gained partitions.")

    async def _describe(self) -> dict[str, Topic]:
        names = [*self._internal, *self._events]
        found = await self._context.bus.describe(names)
        for name in names:
            if name not in found:
                raise BusError(f"Topic {name} is missing.")
        return {name: found[name] for name in names}

    def _resume_at(self, partition: Partition, bounds: range) -> int:
        offset = self._stored.get(partition, bounds.start)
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

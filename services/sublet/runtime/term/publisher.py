"""Publishes a leader's events and messages to the bus, each stamped with the leader's epoch."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterable
from hashlib import blake2b
from itertools import count

from sublet.api.envelope import CONTENT_TYPE, Envelope, decode, encode
from sublet.api.events import DemandEvent, Event, NodeMetric, Notice
from sublet.controllers.framework.bus import Outgoing, Partition
from sublet.controllers.framework.controller import LATE_AFTER_S, LateNotice
from sublet.controllers.framework.messages.ledger import TaskEventBatch
from sublet.controllers.framework.messages.requests import Replies
from sublet.controllers.wiring import Service
from sublet.runtime.context import RuntimeContext
from sublet.runtime.framing import pack
from sublet.runtime.journal_entries import OutboxRecord
from sublet.runtime.term.own_topic_writer import OwnTopicWriter
from sublet.runtime.wire import ResyncRequest, WireMessage, wrap

_RECORDS_PER_SEND = 2000
"""A send has a deadline. If a large step went in one send, it could miss the deadline at every attempt."""


class Publisher:
    def __init__(self, context: RuntimeContext, service: Service, sender: str, epoch: int) -> None:
        self._context = context
        self._topics = context.topics
        self._service = service
        self._sender = sender
        self._epoch = epoch
        self._partitions = range(context.topics.report_partitions(service))
        # The time tells apart two terms with one epoch, in different installations or journals.
        term = blake2b(f"{sender} {epoch} {context.clock()}".encode(), digest_size=8).hexdigest()
        self._ids = (f"{term}-{number}" for number in count(1))
        self._own_topics = OwnTopicWriter(context)
        self.has_own_topic: Callable[[str], bool] = lambda _: False
        """The ledger's listener and the observer replace this, since they follow the policy."""

    def encode(
        self, event: Event, time: float, cause: str | None = None, traceparent: str | None = None
    ) -> OutboxRecord:
        source = f"sublet/{self._service.name}"
        envelope = Envelope(next(self._ids), source, time, event, cause, traceparent, self._epoch)
        topic = self._topics.of_event(type(event))
        if isinstance(event, DemandEvent) and self.has_own_topic(event.tenant):
            topic = self._topics.of_tenant(event.tenant)
        return topic, _key(event), encode(envelope).decode()

    async def publish(self, events: Iterable[OutboxRecord], messages: Iterable[WireMessage] = ()) -> None:
        records: list[Outgoing] = []
        by_tenant: defaultdict[str, list[bytes]] = defaultdict(list)
        for topic, key, text in events:
            if topic == self._topics.of_tenant(key):
                by_tenant[key].append(text.encode())
            else:
                records.append(Outgoing(topic, text.encode(), key.encode(), [CONTENT_TYPE]))
        for message in messages:
            frame = wrap(message, self._sender, self._epoch)
            records += (record for partition in self._route(message) for record in pack(partition, frame))
        if not by_tenant:
            await self._send(records)
            return
        writes = [self._own_topics.write(tenant, each) for tenant, each in by_tenant.items()]
        # All are awaited even if one fails, so that none outlives the term.
        for result in await asyncio.gather(*writes, self._send(records), return_exceptions=True):
            if result is not None:
                raise result

    async def _send(self, records: list[Outgoing]) -> None:
        for first in range(0, len(records), _RECORDS_PER_SEND):
            await self._context.bus.send(records[first : first + _RECORDS_PER_SEND])

    async def request_resync(self, services: tuple[str, ...] = ()) -> None:
        await self.publish((), [ResyncRequest(services)])

    def late_notices(self, published: Iterable[OutboxRecord]) -> dict[OutboxRecord, LateNotice]:
        """Find the notices that were decided a while ago, and so would give less than their full grace."""
        topic, since = self._topics.of_event(Notice), self._context.clock() - LATE_AFTER_S
        envelopes = {record: decode(record[2].encode()) for record in published if record[0] == topic}
        return {
            record: LateNotice(each.event)
            for record, each in envelopes.items()
            if isinstance(each.event, Notice) and each.event.state == "served" and each.time < since
        }

    def _route(self, message: WireMessage) -> list[Partition]:
        if isinstance(message, ResyncRequest):
            return [Partition(self._topics.resync_requests, 0)]
        if isinstance(message, Replies):
            return [Partition(self._topics.replies, 0)]
        numbers = [message.shard] if isinstance(message, TaskEventBatch) else self._partitions
        return [Partition(self._topics.reports(self._service.name), number) for number in numbers]


def _key(event: Event) -> str:
    """The key keeps one tenant's events of one kind in order, and likewise one node's metrics."""
    if isinstance(event, NodeMetric):
        return event.node
    return getattr(event, "tenant", None) or event.name

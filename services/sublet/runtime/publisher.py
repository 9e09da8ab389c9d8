"""Writes to the bus for one shard of one service, under its leader's epoch."""

from collections.abc import Iterable, Iterator
from hashlib import blake2b
from itertools import count

from sublet.api.envelope import CONTENT_TYPE, Envelope, decode, encode
from sublet.api.events import Event, NodeMetric, Notice
from sublet.controllers.framework.bus import Outgoing, Partition
from sublet.controllers.framework.controller import LATE_AFTER_S, Emit, LateNotice, Message, NodeReading
from sublet.controllers.framework.messages.ledger import TaskEventBatch
from sublet.controllers.framework.messages.requests import Replies
from sublet.controllers.wiring import Service
from sublet.runtime.framing import pack
from sublet.runtime.journal import Letter
from sublet.runtime.setting import Setting
from sublet.runtime.wire import ResyncRequest, Watermark, wrap

_RECORDS_PER_SEND = 2000
"""A send has a deadline, which all the events of a large step might miss at every try."""


class Publisher:
    def __init__(self, setting: Setting, service: Service, sender: str, epoch: int) -> None:
        self._bus, self._topics, self._service = setting.bus, setting.topics, service
        self._sender, self._epoch, self._clock = sender, epoch, setting.clock
        self._lanes = range(setting.topics.lanes(service))
        # The time tells apart two terms with one epoch, in different installations or journals.
        term = blake2b(f"{sender} {epoch} {setting.clock()}".encode(), digest_size=8).hexdigest()
        self._ids = (f"{term}-{number}" for number in count(1))

    def letter(self, emit: Emit, time: float) -> Letter:
        return self._letter(emit.event, time, *emit.cause)

    def reading(self, reading: NodeReading) -> Letter:
        return self._letter(reading.event, reading.time)

    def _letter(
        self, event: Event, time: float, cause: str | None = None, traceparent: str | None = None
    ) -> Letter:
        envelope = Envelope(
            next(self._ids), f"sublet/{self._service.name}", time, event, cause, traceparent, self._epoch
        )
        return self._topics.of_event(type(event)), _key(event), encode(envelope).decode()

    async def publish(self, letters: Iterable[Letter], messages: Iterable[Message | Watermark] = ()) -> None:
        records = [
            Outgoing(topic, text.encode(), key.encode(), [CONTENT_TYPE]) for topic, key, text in letters
        ]
        records += (record for message in messages for record in self._records(message))
        for first in range(0, len(records), _RECORDS_PER_SEND):
            await self._bus.send(records[first : first + _RECORDS_PER_SEND])

    def late(self, published: Iterable[Letter]) -> dict[Letter, LateNotice]:
        """The notices among these that were written a while ago, and so would give less than their grace."""
        topic, since = self._topics.of_event(Notice), self._clock() - LATE_AFTER_S
        envelopes = {letter: decode(letter[2].encode()) for letter in published if letter[0] == topic}
        return {
            letter: LateNotice(each.event)
            for letter, each in envelopes.items()
            if isinstance(each.event, Notice) and each.event.state == "served" and each.time < since
        }

    def _records(self, message: Message | Watermark) -> Iterator[Outgoing]:
        frame = wrap(message, self._sender, self._epoch)
        if isinstance(message, Replies):
            yield from pack(Partition(self._topics.replies, 0), frame)
            return
        for lane in [message.shard] if isinstance(message, TaskEventBatch) else self._lanes:
            yield from pack(Partition(self._topics.reports(self._service.name), lane), frame)

    async def ask(self, ask: ResyncRequest) -> None:
        await self._bus.send(
            list(pack(Partition(self._topics.asks, 0), wrap(ask, self._sender, self._epoch)))
        )


def _key(event: Event) -> str:
    """One tenant's events of one kind stay in order, as do one node's readings."""
    if isinstance(event, NodeMetric):
        return event.node
    return getattr(event, "tenant", None) or event.name

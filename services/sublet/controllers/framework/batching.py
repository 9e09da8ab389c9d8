"""Sorts the events of the shared topics into small batches, each of one tenant, and screens those batches.

The ledger gives tenants turns of whole batches, so a batch is bounded in events and in bytes.
"""

from collections.abc import Callable

from sublet.api.envelope import Cause
from sublet.api.events import DeadLetter, DemandEvent, Event
from sublet.api.units import quoted
from sublet.controllers.framework.bus import Record
from sublet.controllers.framework.controller import Emit, Input, Shard
from sublet.controllers.framework.messages.ledger import TaskEventBatch

_MOST_EVENTS = 150
_MOST_BYTES = 128 * 1024


class TenantBatches:
    def __init__(self, shard: Shard) -> None:
        self.all: list[TaskEventBatch] = []
        self._shard = shard
        self._open: dict[str, tuple[TaskEventBatch, int]] = {}
        """By tenant, the latest batch and the size of its records."""

    def add(self, record: Record, event: DemandEvent, time: float, cause: Cause) -> None:
        batch, size_bytes = self._open.get(event.tenant, (None, 0))
        if batch is None or len(batch.events) >= _MOST_EVENTS or size_bytes >= _MOST_BYTES:
            batch, size_bytes = TaskEventBatch(self._shard.number_for(event.tenant), []), 0
            self.all.append(batch)
        batch.events.append((event, time, cause))
        batch.places.append((record.partition.number, record.offset, record.time))
        self._open[event.tenant] = batch, size_bytes + len(record.value)


def refuse_after(
    since: float,
    batch: TaskEventBatch,
    written_after: float,
    own_topic: str,
    topic_of: Callable[[type[Event]], str],
) -> list[Input]:
    """Turn the events that were written after `since` into dead letters that point to the own topic.

    A producer chooses its records' times. So they count only until `written_after`, which is the intake's
    watermark, proves that the whole batch is later.
    """
    kept = TaskEventBatch(batch.shard, [])
    letters: list[Input] = []
    places = batch.places or [(0, 0, time) for _, time, _ in batch.events]
    for (event, time, cause), (partition, offset, written_at) in zip(batch.events, places, strict=True):
        if max(written_at, written_after) < since:
            kept.events.append((event, time, cause))
            continue
        letter = DeadLetter(
            topic=topic_of(type(event)),
            partition=partition,
            offset=offset,
            original="",
            truncated=True,
            reason="WrongTopic",
            message=f"Tenant {quoted(event.tenant)} has ownTopic, so write its events to {own_topic}.",
        )
        letters.append(Emit(letter, cause))
    return [kept, *letters]

"""The intake reads what applications write, and sorts it by tenant for the shards of the ledger.

Producers key their records as they like, so one tenant's events can be in any partition.
"""

from base64 import b64encode
from collections import defaultdict
from collections.abc import Sequence
from functools import cache

from sublet.bus.port import Record
from sublet.contract.envelope import Cause, UnreadableError, decode
from sublet.contract.events import EVENTS, DeadLetter, DemandNews, Event
from sublet.frame.core import Emit, Input, Now, Output, Shard
from sublet.frame.messages import News
from sublet.frame.store import Store

# Base64 adds a third, and the dead letter must itself fit in a record.
LONGEST_ORIGINAL = 700_000


class Intake:
    def __init__(self, store: Store, shard: Shard) -> None:
        self._shard = shard

    def step(self, inputs: Sequence[Input], now: Now) -> list[Output]:
        outputs: list[Output] = []
        news: defaultdict[int, list[tuple[DemandNews, float, Cause]]] = defaultdict(list)
        for record in inputs:
            if not isinstance(record, Record):
                continue
            expected = _event_of(record.partition.topic)
            try:
                envelope = decode(record.value, record.headers, expected=expected, time=record.time)
            except UnreadableError as error:
                outputs.append(Emit(_dead_letter(record, error), Cause(_place_of(record))))
                continue
            # The ledger publishes what it hears from gateways, and need not hear that again.
            if isinstance(event := envelope.event, DemandNews) and envelope.source != "sublet/ledger":
                cause = Cause(envelope.id or _place_of(record), envelope.traceparent)
                news[self._shard.number_for(event.tenant)].append((event, envelope.time, cause))
        return [*outputs, *(News(shard, events) for shard, events in news.items())]

    def next_deadline(self) -> None:
        return None


@cache
def _event_of(topic: str) -> type[Event]:
    return EVENTS[topic.rpartition(".")[2]]


def _place_of(record: Record) -> str:
    return f"{record.partition.topic}-{record.partition.number}@{record.offset}"


def _dead_letter(record: Record, error: UnreadableError) -> DeadLetter:
    return DeadLetter(
        topic=record.partition.topic,
        partition=record.partition.number,
        offset=record.offset,
        original=b64encode(record.value[:LONGEST_ORIGINAL]).decode(),
        truncated=len(record.value) > LONGEST_ORIGINAL,
        reason=error.reason,
        message=str(error),
    )

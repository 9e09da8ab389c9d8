"""The intake validates the records that applications write, and repartitions them by tenant for the ledger.

Producers choose their own keys, so one tenant's events can be in any partition. A record that is not a valid
event goes to the dead-letter topic.
"""

from base64 import b64encode
from collections.abc import Sequence
from functools import cache
from typing import get_args

from sublet.api.envelope import SUBLETS_SOURCES, Cause, Envelope, UnreadableError, decode
from sublet.api.events import LARGEST_PAYLOAD_BYTES, DeadLetter, DemandEvent, TaskSubmitted, event_of_topic
from sublet.api.exact_json import OmittedJson, size_of
from sublet.api.units import quoted
from sublet.controllers.framework.batching import TenantBatches
from sublet.controllers.framework.bus import Record
from sublet.controllers.framework.controller import Emit, Input, Now, Output, Shard
from sublet.controllers.framework.store import Store

OWN_TOPIC_EVENTS = get_args(DemandEvent)
# Base64 adds a third, and the dead letter must itself fit in a record.
LONGEST_ORIGINAL = 700_000
_SIGNS_OF_A_PAYLOAD = (b"payload", b"data_base64", b"\0")
"""A NUL byte marks a record that cannot be searched as text, such as one in UTF-16, gzip or Avro."""


class Intake:
    def __init__(self, store: Store, shard: Shard) -> None:
        self._event_of = cache(event_of_topic)
        self._shard = shard

    def step(self, inputs: Sequence[Input], now: Now) -> list[Output]:
        outputs: list[Output] = []
        batches = TenantBatches(self._shard)
        for record in inputs:
            if not isinstance(record, Record):
                continue
            expected = self._event_of(record.partition.topic)
            try:
                envelope = decode(record.value, record.headers, expected=expected, time=record.time)
            except UnreadableError as error:
                outputs.append(Emit(_dead_letter(record, error), Cause(record.place)))
                continue
            if isinstance(event := envelope.event, DemandEvent) and envelope.source not in SUBLETS_SOURCES:
                cause = Cause(envelope.id or record.place, envelope.traceparent)
                batches.add(record, _without_oversized_payload(event), envelope.time, cause)
        return [*outputs, *batches.all]

    def next_deadline(self) -> None:
        return None


def read_own_record(record: Record, tenant: str) -> tuple[DemandEvent, float, Cause] | Emit | None:
    """The event in a record of the tenant's own topic, with its time and cause, or else its dead letter.

    It is `None` for an event that Sublet has published itself.
    """
    try:
        envelope = decode(record.value, record.headers, expected=OWN_TOPIC_EVENTS, time=record.time)
        event = event_of_tenant(envelope, tenant)
    except UnreadableError as error:
        return Emit(_dead_letter(record, error), Cause(record.place))
    if envelope.source in SUBLETS_SOURCES:
        return None
    return (
        _without_oversized_payload(event),
        envelope.time,
        Cause(envelope.id or record.place, envelope.traceparent),
    )


def event_of_tenant(envelope: Envelope, tenant: str) -> DemandEvent:
    """Raise `UnreadableError` if the event, which is one of `OWN_TOPIC_EVENTS`, is another tenant's."""
    event = envelope.event
    assert isinstance(event, DemandEvent)
    if event.tenant != tenant:
        message = f"tenant should be {quoted(tenant)} on this topic, not {quoted(event.tenant)}."
        raise UnreadableError("WrongTenant", message)
    return event


def _without_oversized_payload(event: DemandEvent) -> DemandEvent:
    """An external queue has no use for a payload, and Sublet's own refuses one of this size."""
    if type(event) is not TaskSubmitted or event.payload is None:
        return event
    size = size_of(event.payload)
    return event.model_copy(update={"payload": OmittedJson(size)}) if size > LARGEST_PAYLOAD_BYTES else event


def _dead_letter(record: Record, error: UnreadableError) -> DeadLetter:
    """All tenants share the topic, so a record that may hold a payload is named and not copied."""
    is_private = any(map(record.value.lower().__contains__, _SIGNS_OF_A_PAYLOAD))
    original = b"" if is_private else record.value[:LONGEST_ORIGINAL]
    return DeadLetter(
        topic=record.partition.topic,
        partition=record.partition.number,
        offset=record.offset,
        original=b64encode(original).decode(),
        truncated=len(record.value) > len(original),
        reason=error.reason,
        message=error.without_data if is_private else str(error),
    )

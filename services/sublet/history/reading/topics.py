"""Reads an installation's public topics, outside any consumer group."""

import asyncio
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import closing
from operator import attrgetter

from sublet.api import events
from sublet.api.envelope import Envelope, UnreadableError, decode
from sublet.api.events import Event, event_of_topic
from sublet.controllers.framework.bus import Bus, BusError, Partition, Record
from sublet.history.reading.archive import Archive, without_payload
from sublet.history.reading.reports import POLL_S, ReportReader
from sublet.history.state.view import InstallationView
from sublet.runtime.topics import Topics

KINDS: tuple[type[Event], ...] = (
    *(events.TaskSubmitted, events.QueueDepth, events.NodeMetric, events.TaskRouted, events.Reservation),
    *(events.ReplicaChange, events.Notice, events.Eviction, events.WorkerChanged, events.HoldChanged),
    *(events.TaskPlaced, events.TaskStarted, events.TaskFinished, events.TaskEnded, events.DeadLetter),
)
"""Kafka has no order across topics, so events with the same time are put in this order: causes first."""

_STALLED_S = 30
_EVENTS_AT_ONCE = 1000


async def follow(
    bus: Bus,
    topics: Topics,
    view: InstallationView,
    caught_up: asyncio.Event,
    clock: Callable[[], float] = time.time,
) -> None:
    """Feed a new view all that the topics hold, set `caught_up`, and keep feeding the view until cancelled.

    This writes nothing but a resync request, and does without the reports of a service that is down.
    After a `BusError`, start again with a new view.
    """
    reports = ReportReader(bus, topics, view)
    answered = await reports.gather()
    with closing(Archive()) as archive:
        ends = await copy(bus, topics, KINDS, archive, clock)
        for number, envelope in enumerate(archive.with_initial_state(view.cache, clock())):
            view.on_event(envelope)
            if not number % _EVENTS_AT_ONCE:
                await asyncio.sleep(0)
    view.reporting = answered
    caught_up.set()
    async with bus.read(ends | reports.positions) as reader:
        while True:
            records = await reader.poll(POLL_S)
            for record in records:
                if record.partition not in ends:
                    reports.on_record(record)
            received = _events_in((record for record in records if record.partition in ends), clock())
            for envelope in sorted(filter(None, received), key=attrgetter("time")):
                view.on_event(without_payload(envelope))
            view.reporting = reports.reporting()
            await reports.resync_new_services()


async def copy(
    bus: Bus,
    topics: Topics,
    kinds: Collection[type[Event]],
    archive: Archive,
    clock: Callable[[], float] = time.time,
) -> dict[Partition, int]:
    """Copy these events' topics to the archive, up to their end offsets, and return those offsets."""
    names = [topics.of_event(kind) for kind in kinds]
    if not (found := await bus.describe(names)):
        fix = "Check --topic-prefix, or create the topics with `sublet topics`."
        raise BusError(f"There is no topic {names[0]}, nor any other of Sublet's. {fix}")
    bounds = await bus.bounds([Partition(t.name, n) for t in found.values() for n in range(t.partitions)])
    ends = {partition: each.stop for partition, each in bounds.items()}
    if not (unread := {partition: each.start for partition, each in bounds.items() if each}):
        return ends
    async with bus.read(unread) as reader:
        give_up_at = clock() + _STALLED_S
        while any(reader.positions[partition] < ends[partition] for partition in unread):
            if records := [each for each in await reader.poll(POLL_S) if each.offset < ends[each.partition]]:
                give_up_at = clock() + _STALLED_S
            elif clock() > give_up_at:
                raise BusError(f"Could not read the topics to their end: nothing came for {_STALLED_S} s.")
            for envelope in _events_in(records, clock()):
                if envelope is None:
                    archive.unreadable += 1
                else:
                    archive.add(envelope, KINDS.index(type(envelope.event)))
    return ends


def _events_in(records: Iterable[Record], now: float) -> Iterable[Envelope | None]:
    """Yield `None` for an unreadable record. An event that is dated in the future is moved to `now`."""
    for record in records:
        expected = event_of_topic(topic := record.partition.topic)
        try:
            envelope = decode(
                record.value, record.headers, expected=expected, id=record.place, time=record.time
            )
        except UnreadableError:
            yield None
        else:
            yield envelope._replace(time=min(envelope.time, now), source=envelope.source or topic)

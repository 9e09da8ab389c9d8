"""Reads an installation's public topics, outside any consumer group."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import closing
from operator import attrgetter

from sublet.api import events
from sublet.api.envelope import Envelope, UnreadableError, decode
from sublet.api.events import Event, event_of_topic
from sublet.api.policy import Policy
from sublet.controllers.framework.bus import Bus, BusError, ForbiddenError, Partition, Record
from sublet.controllers.intake import OWN_TOPIC_EVENTS, event_of_tenant
from sublet.history.reading.archive import Archive, without_payload
from sublet.history.reading.own_topics import OwnTopicPeriods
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
_LOOK_AGAIN_S = 2
"""How often to look for a tenant's own topic that does not exist yet."""

log = logging.getLogger("sublet.history")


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
    public = PublicTopicReader(bus, topics, clock)
    with closing(Archive()) as archive:
        await public.copy(KINDS, archive, view.policy)
        for number, envelope in enumerate(archive.with_initial_state(view.cache, clock())):
            view.on_event(envelope)
            if not number % _EVENTS_AT_ONCE:
                await asyncio.sleep(0)
    view.reporting = answered
    caught_up.set()
    positions = public.ends | reports.positions
    while True:
        async with bus.read(positions) as reader:
            while not (added := await public.find_own_topics()):
                records = await reader.poll(POLL_S)
                for record in records:
                    if record.partition in reports.positions:
                        reports.on_record(record)
                received = public.live(each for each in records if each.partition not in reports.positions)
                for envelope in sorted(received, key=attrgetter("time")):
                    view.on_event(without_payload(envelope))
                view.reporting = reports.reporting()
                await reports.resync_new_services()
            positions = {**reader.positions, **{partition: each.start for partition, each in added.items()}}


class PublicTopicReader:
    """Reads the shared topics and the tenants' own, and keeps the events whose topic speaks for them."""

    def __init__(self, bus: Bus, topics: Topics, clock: Callable[[], float] = time.time) -> None:
        self._bus = bus
        self._topics = topics
        self._clock = clock
        self._periods = OwnTopicPeriods()
        self._owners: dict[str, str] = {}
        """The tenant of each own topic that has been found, or that this user may not read."""
        self._looked_for: dict[str, float] = {}
        self.ends: dict[Partition, int] = {}
        """The offsets up to which the topics have been copied."""

    async def copy(self, kinds: Collection[type[Event]], archive: Archive, policy: Policy | None) -> None:
        """Copy these events to the archive. `policy` stands in for `reservation` events that have expired."""
        names = [self._topics.of_event(kind) for kind in kinds]
        if not (bounds := await _bounds_of(self._bus, names)):
            fix = "Check --topic-prefix, or create the topics with `sublet topics`."
            raise BusError(f"There is no topic {names[0]}, nor any other of Sublet's. {fix}")
        # These come first, because they say which records of the other topics count.
        first = [self._topics.of_event(kind) for kind in (events.Reservation, events.DeadLetter)]
        await self._copy({each: bounds.pop(each) for each in list(bounds) if each.topic in first}, archive)
        self._periods.fill_in(policy or Policy())
        if events.TaskSubmitted in kinds:
            bounds |= await self.find_own_topics()
        await self._copy(bounds, archive)

    async def needs_policy(self) -> bool:
        """Whether `reservation` events have expired, so that they may no longer name every tenant."""
        bounds = await _bounds_of(self._bus, [self._topics.of_event(events.Reservation)])
        return any(each.start for each in bounds.values())

    async def tenants_with_own_topics(self) -> list[str]:
        """The tenants whose latest `reservation` event says that they have one."""
        bounds = await _bounds_of(self._bus, [self._topics.of_event(events.Reservation)])
        with closing(Archive()) as archive:
            await self._copy(bounds, archive)
        return self._periods.current()

    async def find_own_topics(self) -> dict[Partition, range]:
        """Return the partitions of the own topics that no earlier call has found."""
        found: dict[Partition, range] = {}
        for tenant in sorted(self._periods.tenants.difference(self._owners.values())):
            if self._clock() < self._looked_for.get(tenant, -math.inf) + _LOOK_AGAIN_S:
                continue
            self._looked_for[tenant], name = self._clock(), self._topics.of_tenant(tenant)
            try:
                if not (bounds := await _bounds_of(self._bus, [name])):
                    continue
                found |= bounds
            except ForbiddenError:
                log.warning("The tasks of %s are left out, because this user may not read %s.", tenant, name)
            self._owners[name] = tenant
        return found

    def live(self, records: Iterable[Record]) -> Iterator[Envelope]:
        """The events that count among records that have just been written, whatever their timestamps say."""
        first = self._topics.of_event(events.Reservation)
        for record in sorted(records, key=lambda record: record.partition.topic != first):
            if (envelope := self._decode(record)) and self._accept(record, envelope, self._clock()):
                yield envelope

    async def _copy(self, bounds: Mapping[Partition, range], archive: Archive) -> None:
        ends, clock = self.ends, self._clock
        ends.update((partition, each.stop) for partition, each in bounds.items())
        if not (unread := {partition: each.start for partition, each in bounds.items() if each}):
            return
        async with self._bus.read(unread) as reader:
            give_up_at = clock() + _STALLED_S
            while any(reader.positions[partition] < ends[partition] for partition in unread):
                if records := [r for r in await reader.poll(POLL_S) if r.offset < ends[r.partition]]:
                    give_up_at = clock() + _STALLED_S
                elif clock() > give_up_at:
                    raise BusError(
                        f"Could not read the topics to their end: nothing came for {_STALLED_S} s."
                    )
                for record in records:
                    if (envelope := self._decode(record)) is None:
                        archive.unreadable += 1
                    elif self._accept(record, envelope, min(record.time, clock())):
                        archive.add(envelope, KINDS.index(type(envelope.event)))
                        if isinstance(envelope.event, events.DeadLetter):
                            self._periods.on_dead_letter(envelope.event)
                    else:
                        archive.misplaced += 1

    def _decode(self, record: Record) -> Envelope | None:
        """Return `None` for an unreadable record. An event that is dated in the future is moved to now."""
        owner = self._owners.get(topic := record.partition.topic)
        expected = OWN_TOPIC_EVENTS if owner else event_of_topic(topic)
        try:
            envelope = decode(
                record.value, record.headers, expected=expected, id=record.place, time=record.time
            )
            if owner:
                event_of_tenant(envelope, owner)
        except UnreadableError:
            return None
        return envelope._replace(time=min(envelope.time, self._clock()), source=envelope.source or topic)

    def _accept(self, record: Record, envelope: Envelope, written_at: float) -> bool:
        """Take note of a switch of topics, and return whether the record's topic speaks for the event."""
        self._periods.on_event(envelope)
        if owner := self._owners.get(record.partition.topic):
            return self._periods.accepts_own(owner, envelope, written_at)
        return self._periods.accepts_shared(record, envelope, written_at)


async def _bounds_of(bus: Bus, names: Collection[str]) -> dict[Partition, range]:
    """Topics that do not exist are left out."""
    found = await bus.describe(names)
    partitions = [Partition(topic.name, n) for topic in found.values() for n in range(topic.partitions)]
    return await bus.bounds(partitions) if partitions else {}

"""Reads the own topics of a ledger shard's tenants, with one request for all of them at a time.

A long poll watches the topics that have space in their lanes. A topic with a backlog is fetched as its lane
drains, so the backlog stays in Kafka. For each watermark, one more fetch finds where every topic ends.
"""

import asyncio
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress

from sublet.adapters.bus.timing import Wakeup
from sublet.api.policy import Policy
from sublet.controllers.framework.batching import refuse_after
from sublet.controllers.framework.bus import BusError, Fetched, Fetcher, Partition
from sublet.controllers.framework.controller import Input, LagCause, Shard
from sublet.controllers.framework.messages.ledger import TaskEventBatch
from sublet.controllers.wiring import OwnRecordReader
from sublet.runtime.context import RuntimeContext
from sublet.runtime.term.inbox import Inbox
from sublet.runtime.term.lanes.own_topic import OwnTopic
from sublet.runtime.term.lanes.topic_upkeep import TopicUpkeep
from sublet.runtime.term.positions import OWN_SINCE_MS

_SOURCE = "the tenants' own topics"
_MOST_QUEUED_BYTES = 16 * 2**20
_LONG_POLL_S = 3
_REFILL_EVERY_S = 0.05
"""How often a topic is fetched while the long poll in flight does not cover it."""
_SURVEY_EVERY_S = 5
_SURVEY_PAUSE_PER_TOPIC_S = 0.03
_WATCH_PAUSE_PER_TOPIC_S = 0.0005
"""A request costs more with each topic that it names, so with many topics these two are made less often."""


class OwnTopics:
    def __init__(self, context: RuntimeContext, shard: Shard, inbox: Inbox, read: OwnRecordReader) -> None:
        self._read = read
        self._context = context
        self._shard = shard
        self._inbox = inbox
        self._upkeep = TopicUpkeep(context, inbox)
        self._topics: dict[str, OwnTopic] = {}
        """By tenant."""
        self._behind: dict[OwnTopic, None] = {}
        """The topics that may not be applied up to the last check."""
        self._queued: set[OwnTopic] = set()
        self._unwatched: dict[OwnTopic, None] = {}
        """The topics that have more to fetch, or that the long poll in flight may not cover."""
        self._unsurveyed: dict[OwnTopic, None] = {}
        self._known_tenants: Collection[str] | None = None if inbox.positions else ()
        """The tenants in the previous policy. `None` means that only an earlier leader knew them."""
        self._is_needed = asyncio.Event()
        self._may_refill, self._may_survey = Wakeup(), Wakeup()
        inbox.backlogs.append(self)
        for key in inbox.positions:
            if key.number == OWN_SINCE_MS:
                self._add(key.topic.removeprefix(context.topics.of_tenant("")))

    def follow(self, policy: Policy) -> None:
        time, known = self._context.clock(), self._known_tenants
        tenants = {name: each for name, each in policy.tenant_named.items() if self._shard.has(name)}
        owners = {name for name, each in tenants.items() if each.spec.own_topic}
        for tenant in sorted(owners):
            topic = self._topics.get(tenant) or self._add(tenant)
            if topic.ends_at is not None or _since_key(topic) not in self._inbox.positions:
                # The shared topics never speak for a Tenant that has had its own from the start.
                since = time if known is None or tenant in known else 0
                self._inbox.positions[_since_key(topic)], topic.ends_at = int(since * 1000), None
        for tenant, topic in self._topics.items():
            if tenant not in owners and topic.ends_at is None:
                topic.ends_at = time
        self._known_tenants = self._inbox.tenants = tenants.keys()

    def has_one(self, tenant: str) -> bool:
        topic = self._topics.get(tenant)
        return topic is not None and topic.ends_at is None and not topic.is_missing

    def screen(self, tenant: str, batch: TaskEventBatch, written_after: float) -> list[Input]:
        """Make dead letters of the events for which the shared topics no longer speak."""
        if (topic := self._topics.get(tenant)) is None or topic.ends_at is not None:
            return [batch]
        since = self._inbox.positions[_since_key(topic)] / 1000
        return refuse_after(since, batch, written_after, topic.name, self._context.topics.of_event)

    def after_turns(self) -> None:
        self._queued = {topic for topic in self._queued if not topic.is_empty}
        if any(topic.has_space and topic.has_more for topic in self._unwatched):
            self._may_refill.set()

    def applied_until(self) -> Iterator[tuple[str, float]]:
        checked_at = self._inbox.watermarks.get(_SOURCE, 0)
        for topic in list(self._behind):
            if (until := topic.applied_until) < checked_at:
                yield topic.tenant, until
            else:
                del self._behind[topic]

    def lag_causes(self) -> Mapping[str, LagCause]:
        blocked = [topic.tenant for topic in self._behind if topic.has_open_transaction]
        return dict.fromkeys(blocked, LagCause("OpenTransaction")) | self._upkeep.lag_causes()

    async def run(self) -> None:
        await self._is_needed.wait()
        bus = self._context.bus
        async with bus.fetcher() as prompt, bus.fetcher() as patient, asyncio.TaskGroup() as tasks:
            tasks.create_task(self._survey())
            tasks.create_task(self._watch(patient))
            tasks.create_task(self._refill(prompt))
            await self._advance_watermark(prompt)

    def _add(self, tenant: str) -> OwnTopic:
        topic = OwnTopic(
            tenant, self._context.topics.of_tenant(tenant), self._shard.number, self._inbox, self._read
        )
        self._topics[tenant] = topic
        self._behind[topic] = self._unsurveyed[topic] = None
        self._inbox.watermarks.setdefault(_SOURCE, self._inbox.watermark)
        self._is_needed.set()
        self._may_survey.set()
        return topic

    def _remove(self, topic: OwnTopic) -> None:
        """Its offsets stay, so that no record is applied twice if `ownTopic` is turned on again."""
        del self._topics[topic.tenant], self._inbox.positions[_since_key(topic)]
        self._stop_reading(topic)

    def _stop_reading(self, topic: OwnTopic) -> None:
        topic.is_readable = False
        self._unsurveyed.pop(topic, None)
        self._upkeep.clear(topic)

    async def _advance_watermark(self, fetcher: Fetcher) -> None:
        clock, heartbeat_s = self._context.clock, self._context.heartbeat_s
        while True:
            self._inbox.watermark_requested.clear()
            began = clock()
            await self._fetch(fetcher, self._with_space(self._topics.values()))
            for topic in list(self._topics.values()):
                topic.found_missing(began)
                if topic.is_over(began):
                    self._remove(topic)
            self._behind = {topic: None for topic in self._topics.values() if topic.applied_until < began}
            self._inbox.advance_watermark(_SOURCE, began)
            with suppress(TimeoutError):
                async with asyncio.timeout(heartbeat_s - clock() % heartbeat_s):
                    await self._inbox.watermark_requested.wait()

    async def _watch(self, fetcher: Fetcher) -> None:
        while True:
            watched = [topic for topic in self._with_space(self._topics.values()) if not topic.has_more]
            for topic in watched:
                self._unwatched.pop(topic, None)
            await self._fetch(fetcher, watched, _LONG_POLL_S)
            # Busy topics are fetched promptly meanwhile, and an error must not make this loop spin.
            await asyncio.sleep(
                max(_REFILL_EVERY_S, len(watched) * _WATCH_PAUSE_PER_TOPIC_S) if watched else 1
            )

    async def _refill(self, fetcher: Fetcher) -> None:
        while True:
            self._may_refill.is_set = False
            self._unwatched = {topic: None for topic in self._unwatched if topic.is_readable}
            await self._fetch(fetcher, self._with_space(self._unwatched))
            await self._may_refill.wait(_REFILL_EVERY_S if self._unwatched else _LONG_POLL_S)

    async def _survey(self) -> None:
        """A fetch notices neither new partitions, nor a recreated topic that has grown past the offset."""
        loop_time, due = asyncio.get_running_loop().time, 0.0
        while True:
            self._may_survey.is_set = False
            topics, self._unsurveyed = list(self._unsurveyed), {}
            if loop_time() >= due:
                due = loop_time() + max(_SURVEY_EVERY_S, len(self._topics) * _SURVEY_PAUSE_PER_TOPIC_S)
                topics = list(self._topics.values())
            closed = [topic for topic in topics if not topic.is_readable]
            await self._upkeep.survey([topic for topic in topics if topic.is_readable])
            await self._upkeep.survey(closed)
            self._unwatched |= dict.fromkeys(closed)
            for topic in topics:
                if self._topics.get(topic.tenant) is not topic:
                    self._stop_reading(topic)
            self._may_refill.set()
            await self._may_survey.wait(due - loop_time())

    def _with_space(self, topics: Collection[OwnTopic]) -> list[OwnTopic]:
        if sum(topic.size_bytes for topic in self._queued) >= _MOST_QUEUED_BYTES:
            return []
        return [topic for topic in topics if topic.is_readable and topic.has_space]

    async def _fetch(self, fetcher: Fetcher, topics: Collection[OwnTopic], wait_s: float = 0) -> None:
        if not topics:
            return
        named = {topic.name: topic for topic in topics}
        positions = {partition: offset for topic in topics for partition, offset in topic.positions().items()}
        # The answer to a long poll may be to an earlier call, so it says nothing about this time.
        time = None if wait_s else self._context.clock()
        errors: dict[OwnTopic, BusError] = {}
        for partition, answer in (await fetcher.fetch(positions, wait_s)).items():
            if (topic := named.get(partition.topic)) is None or not topic.is_readable:
                continue
            if isinstance(answer, Fetched):
                self._take(topic, partition, answer, time)
            else:
                errors[topic] = answer
                self._unwatch(topic)
        # If a long poll has failed, the next prompt fetch finds out whether the error lasts.
        for topic in () if wait_s else topics:
            if topic in errors and self._upkeep.on_error(topic, errors[topic]):
                self._unsurveyed[topic] = None
                self._may_survey.set()
            elif topic not in errors and topic.is_readable:
                self._upkeep.clear(topic)

    def _take(self, topic: OwnTopic, partition: Partition, fetched: Fetched, time: float | None) -> None:
        topic.add(partition, fetched, time)
        if fetched.offsets:
            # It goes to the back, so that the limit of one fetch starves no topic.
            self._queued.add(topic)
            self._unwatch(topic)
            self._unwatched[topic] = self._unwatched.pop(topic)
        elif fetched.offsets.stop < fetched.last_stable:
            self._unwatch(topic)
        if topic in self._behind:
            self._inbox.changed.set()

    def _unwatch(self, topic: OwnTopic) -> None:
        if not self._unwatched:
            self._may_refill.set()
        self._unwatched[topic] = None


def _since_key(topic: OwnTopic) -> Partition:
    return Partition(topic.name, OWN_SINCE_MS)

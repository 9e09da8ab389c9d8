"""Finds and creates the tenants' own topics, and reports what is wrong with one. No fault ends the term."""

import logging
from collections.abc import Awaitable, Callable, Sequence

from sublet.controllers.framework.bus import BusError, ForbiddenError, RecordsLostError, Topic
from sublet.controllers.framework.controller import LagCause
from sublet.runtime.context import RuntimeContext
from sublet.runtime.telemetry.logs import about
from sublet.runtime.term.inbox import Inbox
from sublet.runtime.term.lanes.own_topic import OwnTopic

_RETRY_S = 3
"""An error that passes sooner, such as the election of a partition's leader, is no fault."""
_LOSS_SHOWN_S = 600
"""Reading goes on after a loss of records, but the Tenant's status tells of it for this long."""

log = logging.getLogger("sublet.runtime.listener")


class TopicUpkeep:
    def __init__(self, context: RuntimeContext, inbox: Inbox) -> None:
        self._context = context
        self._inbox = inbox
        self._faults: dict[str, list[str]] = {}
        """By tenant, what has gone wrong since its topic was last read."""
        self._losses: dict[str, tuple[str, float]] = {}
        """By tenant, the latest loss of records, and its time."""
        self._failing_since: dict[OwnTopic, float] = {}
        self._out_of_range: set[OwnTopic] = set()

    def lag_causes(self) -> dict[str, LagCause]:
        oldest = self._context.clock() - _LOSS_SHOWN_S
        self._losses = {tenant: loss for tenant, loss in self._losses.items() if loss[1] > oldest}
        details = {tenant: detail for tenant, (detail, _) in self._losses.items()}
        details |= {tenant: faults[-1] for tenant, faults in self._faults.items()}
        return {tenant: LagCause("TopicFault", detail) for tenant, detail in details.items()}

    def on_error(self, topic: OwnTopic, error: BusError) -> bool:
        """Take the error of a fetch, and return whether the topic should be surveyed at once."""
        if isinstance(error, RecordsLostError):
            topic.is_readable = False
            self._out_of_range.add(topic)
            return True
        is_first, time = topic not in self._failing_since, self._context.clock()
        if time - self._failing_since.setdefault(topic, time) > _RETRY_S or isinstance(error, ForbiddenError):
            self._report(topic, str(error))
        return is_first

    def clear(self, topic: OwnTopic) -> None:
        self._failing_since.pop(topic, None)
        if self._faults.pop(topic.tenant, None):
            self._inbox.changed.set()

    async def survey(self, topics: Sequence[OwnTopic]) -> None:
        await _singling_out(topics, self._describe, lambda topic, error: self._report(topic, str(error)))
        missing = [each for each in topics if each.is_missing and each.ends_at is None and each.may_create]
        await _singling_out(missing, self._create, self._on_not_created)

    async def _describe(self, topics: Sequence[OwnTopic]) -> None:
        found = await self._context.bus.describe([topic.name for topic in topics])
        for topic in topics:
            if topic.name in found:
                await self._open(topic, found[topic.name])
                continue
            topic.is_readable = False
            if topic.is_empty:
                topic.close()
                topic.is_missing = True

    async def _create(self, topics: Sequence[OwnTopic]) -> None:
        await self._context.bus.create([self._context.topics.own(topic.tenant) for topic in topics])
        await self._describe(topics)

    def _on_not_created(self, topic: OwnTopic, error: BusError) -> None:
        topic.may_create = not isinstance(error, ForbiddenError)
        self._report(topic, f"Topic {topic.name} is missing: `sublet topics` creates it. {error}")

    async def _open(self, topic: OwnTopic, found: Topic) -> None:
        positions = self._inbox.positions
        is_recreated = positions.is_recreated(topic.name, found.identity)
        if (is_recreated or topic in self._out_of_range) and not topic.is_empty:
            # The records that were fetched before the loss come first.
            topic.is_readable = False
            return
        if is_recreated:
            topic.close()
            self._report_loss(topic, f"Topic {topic.name} was recreated, so its unread records are gone.")
        positions.adopt(topic.name, found.identity)
        if topic in self._out_of_range and not is_recreated:
            await self._skip_lost_records(topic)
        self._out_of_range.discard(topic)
        topic.open(found.partitions)

    async def _skip_lost_records(self, topic: OwnTopic) -> None:
        offsets = topic.positions()
        ends = await self._context.bus.high_watermarks(offsets)
        for partition, bounds in (await self._context.bus.bounds(offsets)).items():
            if bounds.start <= (offset := offsets[partition]) <= ends[partition]:
                continue
            if partition in self._inbox.positions:
                self._report_loss(
                    topic,
                    f"Records are gone from {topic.name}, partition {partition.number}: the next to read was "
                    f"{offset}, and it holds {bounds.start} up to {bounds.stop}.",
                )
            topic.skip_to(partition, bounds.start)

    def _report(self, topic: OwnTopic, fault: str) -> None:
        """Stop reading the topic until the next survey. A fault that lasts is logged once."""
        topic.is_readable = False
        if fault not in (seen := self._faults.setdefault(topic.tenant, [])):
            seen.append(fault)
            self._warn(topic, fault)

    def _report_loss(self, topic: OwnTopic, loss: str) -> None:
        loss += (
            " Sublet reads on, so send the lost events again."
            f" The Tenant's status shows this for {_LOSS_SHOWN_S // 60} minutes."
        )
        self._losses[topic.tenant] = loss, self._context.clock()
        self._warn(topic, loss)

    def _warn(self, topic: OwnTopic, message: str) -> None:
        self._inbox.changed.set()
        log.warning("%s", message, extra=about(reason="TopicFault", tenant=topic.tenant))


async def _singling_out(
    topics: Sequence[OwnTopic],
    call: Callable[[Sequence[OwnTopic]], Awaitable[None]],
    on_error: Callable[[OwnTopic, BusError], None],
) -> None:
    """Make one call for all the topics. One bad topic fails such a call, so bisect to find it."""
    if not topics:
        return
    try:
        await call(topics)
    except BusError as error:
        if len(topics) == 1:
            on_error(topics[0], error)
            return
        for half in (topics[: len(topics) // 2], topics[len(topics) // 2 :]):
            await _singling_out(half, call, on_error)

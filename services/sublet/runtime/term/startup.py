"""Starts a term: take over the journal, restore the controller, connect its inputs, and run the driver."""

import asyncio
import gc
from collections.abc import Awaitable, Callable, MutableMapping
from contextlib import AsyncExitStack, suppress
from functools import partial

import msgspec
from pydantic import ValidationError

from sublet.controllers.framework.bus import BusError, Partition
from sublet.controllers.framework.controller import Controller, Resync, Shard
from sublet.controllers.framework.packed import Layout, PackedRows
from sublet.controllers.framework.store import Row, TrackedStore
from sublet.controllers.wiring import Service, listeners_of, upstream_of
from sublet.runtime.context import RuntimeContext
from sublet.runtime.framing import Unpacker, unreadable
from sublet.runtime.journal import Journal, JournalLostError, JournalState
from sublet.runtime.poller.observed import polling
from sublet.runtime.term.cluster_input import feed_policy, poll_usage, start_watch
from sublet.runtime.term.decision_log import log_of
from sublet.runtime.term.driver import Driver
from sublet.runtime.term.inbox import Inbox
from sublet.runtime.term.listener import Listener
from sublet.runtime.term.publisher import Publisher

_READ_TIMEOUT_S = 10
_UNWOUND_AFTER_S = 0.5
"""By then, no exception refers to the frames of a term that has ended."""
_MANY_ROWS = 10_000
"""More rows are parsed on a thread. A blocked event loop would miss the consumer group's heartbeats."""


class TableTypes(dict[str, type]):
    """The row type of each of a service's tables. It learns them by acting as the controller's store."""

    def __init__(self, service: Service) -> None:
        self.packed_rows: PackedRows | None = None
        """Empty rows in the layout of the service's large tables, if it has any."""
        service.controller(self, Shard())
        if self.packed_rows is not None:
            self.update(self.packed_rows.row_types)

    def packed(self, layout: Layout) -> PackedRows:
        self.packed_rows = PackedRows(layout)
        return self.packed_rows

    def table(self, name: str, row_type: type[Row]) -> MutableMapping[str, Row]:
        self[name] = row_type
        return {}


async def lead(context: RuntimeContext, service: Service, shard: Shard, on_lead: Callable[[], None]) -> None:
    sender = f"{service.name}/{shard.number}"
    journal = Journal(context.bus, Partition(context.topics.journal(service.name), shard.number), sender)
    try:
        await _lead(context, service, shard, journal, on_lead)
    finally:
        if journal.is_large:
            # A controller has reference cycles, and its memory must be free before the next term needs it.
            asyncio.get_running_loop().call_later(_UNWOUND_AFTER_S, gc.collect)


async def _lead(
    context: RuntimeContext, service: Service, shard: Shard, journal: Journal, on_lead: Callable[[], None]
) -> None:
    state = await _take_over(context, service, journal, sender := journal.sender)
    publisher = Publisher(context, service, sender, journal.epoch)
    await publisher.publish(state.outbox)
    late = publisher.late_notices(state.outbox)
    # Late notices stay in the outbox until the controller has seen them, in case this term ends first.
    await journal.append({}, {}, list(late))

    store, inbox = TrackedStore(state.rows, state.packed), Inbox(state.positions, context.turn_events)
    if sum(map(len, state.rows.values())) + len(state.packed or ()) > _MANY_ROWS:
        controller = await asyncio.to_thread(_restore, service, store, shard)
    else:
        controller = _restore(service, store, shard)
    if service.on_live_start:
        service.on_live_start(controller)
    if service.cluster_input:
        publisher.has_own_topic = partial(service.cluster_input.has_own_topic, controller)
    listener = Listener(context, service, shard, inbox)
    await listener.resync(publisher)
    await listener.resume()
    inbox.put([Resync(), *late.values()])

    async with asyncio.TaskGroup() as tasks:
        if service.cluster_input:
            assert context.cluster is not None
            feed_policy(context.policy, inbox, tasks, log_of(service))
            await start_watch(context.cluster, inbox, tasks)
            tasks.create_task(_advance_watermark("Kubernetes", context.cluster.ping, context, inbox))
            tasks.create_task(poll_usage(context, service.cluster_input, controller, inbox))
        elif not upstream_of(service):
            tasks.create_task(_advance_watermark("Kafka", listener.catch_up, context, inbox))
        tasks.create_task(listener.listen())
        async with AsyncExitStack() as stack:
            metrics = None
            if context.registry:
                blocked = listener.transactions.seen_at
                metrics = stack.enter_context(
                    context.registry.leading(service, shard.number, controller, blocked)
                )
            if hook := context.while_leading.get(service.name):
                stack.enter_context(hook(controller, inbox))
            on_outputs = None
            if service.cluster_input:
                on_outputs = (await stack.enter_async_context(polling(context))).on_outputs
            tasks.create_task(listener.report_lag(metrics))
            on_lead()
            await Driver(
                context, service, controller, store, inbox, journal, publisher, tasks, metrics, on_outputs
            ).run()


def _restore(service: Service, store: TrackedStore, shard: Shard) -> Controller:
    try:
        return service.controller(store, shard)
    except ValidationError as error:
        raise unreadable(f"A row in the journal of {service.name}/{shard.number}", error) from None
    except msgspec.ValidationError as error:
        raise unreadable(f"A row in the journal of {service.name}/{shard.number}", str(error)) from None


async def _take_over(
    context: RuntimeContext, service: Service, journal: Journal, sender: str
) -> JournalState:
    try:
        # Detect a recreated journal topic: it is empty, but this shard has published before.
        if await journal.is_empty() and await _had_previous_leader(context, service, sender):
            raise journal.loss()
        return await journal.take_over(tables := TableTypes(service), tables.packed_rows)
    except JournalLostError as loss:
        if not context.skip_lost_records:
            # Epochs may restart at zero, and a service that has seen a higher one would ignore this leader.
            advice = "Restart every service with --skip-lost-records to go on without them."
            raise JournalLostError(f"{loss} {advice}") from None
        log_of(service).warning("%s Going on without them.", loss)
        return await journal.start_over()


async def _had_previous_leader(context: RuntimeContext, service: Service, sender: str) -> bool:
    bus, topics = context.bus, context.topics
    names = [topics.resync_requests, *([topics.reports(service.name)] if listeners_of(service) else [])]
    bounds = await bus.bounds([Partition(topic, 0) for topic in names])
    if not (written := {partition: offsets for partition, offsets in bounds.items() if offsets}):
        return False
    unpacker = Unpacker()
    async with bus.read({partition: offsets.start for partition, offsets in written.items()}) as reader:
        while any(reader.positions[partition] < offsets.stop for partition, offsets in written.items()):
            if not (records := await reader.poll(_READ_TIMEOUT_S)):
                raise BusError(f"Reading {' and '.join(names)} stalled.")
            if any(frame and frame.sender == sender for frame in map(unpacker.add, records)):
                return True
    return False


async def _advance_watermark(
    source: str, catch_up: Callable[[], Awaitable[float | None]], context: RuntimeContext, inbox: Inbox
) -> None:
    """Generate watermarks for a service that has none upstream, by catching up with its source."""
    inbox.watermarks[source] = 0
    while True:
        inbox.watermark_requested.clear()
        began = context.clock()
        inbox.advance_watermark(source, began, await catch_up())
        with suppress(TimeoutError):
            # All sources tick at the same instants, so that the services downstream wake once.
            async with asyncio.timeout(context.heartbeat_s - context.clock() % context.heartbeat_s):
                await inbox.watermark_requested.wait()

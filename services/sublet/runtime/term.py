"""One leader's term in one shard of one service: restore, catch up, then step until something fails.

There is no recovery inside a term. Any failure ends it, and the next one starts from the journal.
"""

import asyncio
from collections.abc import Awaitable, Callable, MutableMapping
from contextlib import nullcontext, suppress

from pydantic import ValidationError

from sublet.controllers.actuator.service import Actuator
from sublet.controllers.framework.bus import Partition
from sublet.controllers.framework.cluster import Cluster
from sublet.controllers.framework.controller import Controller, Resync, Shard
from sublet.controllers.framework.store import Row, TrackedStore
from sublet.controllers.observer.service import Observer
from sublet.controllers.scaler.service import Scaler
from sublet.controllers.wiring import Service, upstream_of
from sublet.runtime.commentary import log_of
from sublet.runtime.driver import Driver
from sublet.runtime.forerunners import has_spoken
from sublet.runtime.framing import unreadable
from sublet.runtime.inbox import Inbox
from sublet.runtime.journal import Journal, JournalLostError, State
from sublet.runtime.listener import Listener
from sublet.runtime.policy_file import PolicyFile
from sublet.runtime.progress import show_progress
from sublet.runtime.publisher import Publisher
from sublet.runtime.setting import Setting
from sublet.runtime.survey import survey

_MANY_ROWS = 50_000
"""To open more would hold the loop for so long that the group might give this member up."""


class TableTypes(dict[str, type]):
    """A service's tables by name, with the type of their rows. It stands in for the store to learn them."""

    def __init__(self, service: Service) -> None:
        service.controller(self, Shard())

    def table(self, name: str, row_type: type[Row]) -> MutableMapping[str, Row]:
        self[name] = row_type
        return {}


async def lead(setting: Setting, service: Service, shard: Shard, on_lead: Callable[[], None]) -> None:
    sender = f"{service.name}/{shard.number}"
    journal = Journal(setting.bus, Partition(setting.topics.journal(service.name), shard.number), sender)
    state = await _take_over(setting, service, journal, sender)
    publisher = Publisher(setting, service, sender, journal.epoch)
    await publisher.publish(state.outbox)
    late = publisher.late(state.outbox)
    # These stay in the outbox until the core has heard of them, which this term may not live to see.
    await journal.append({}, {}, list(late))

    store, inbox = TrackedStore(state.rows), Inbox(state.positions)
    if sum(map(len, state.rows.values())) > _MANY_ROWS:
        core = await asyncio.to_thread(_open, service, store, shard)
    else:
        core = _open(service, store, shard)
    listener = Listener(setting, service, shard, inbox)
    if isinstance(core, Scaler):
        core.is_watched = True
    await listener.resync(publisher)
    await listener.resume()
    inbox.put([Resync(), *late.values()])
    async with asyncio.TaskGroup() as tasks:
        if service.name == "observer":
            assert setting.cluster is not None
            if isinstance(source := setting.policy, PolicyFile):
                inbox.put([source.policy])
                tasks.create_task(source.follow(lambda policy: inbox.put([policy])))
            elif source is not None:
                inbox.put([source])
            watching = asyncio.Event()
            tasks.create_task(_watch(setting.cluster, inbox, watching))
            await watching.wait()
            tasks.create_task(_vouch("Kubernetes", setting.cluster.ping, setting, inbox, listener.asked))
            if isinstance(core, Observer):
                tasks.create_task(survey(setting.cluster, inbox, core.balances, setting.clock))
        elif not upstream_of(service):
            tasks.create_task(_vouch("Kafka", listener.catch_up, setting, inbox, listener.asked))
        tasks.create_task(listener.listen())
        board, group = setting.board, setting.topics.group(service.name)
        link = setting.failsafe
        with (
            board.leading(service.name, shard.number, core) if board else nullcontext() as dials,
            link.leading(core, inbox) if link and isinstance(core, Actuator) else nullcontext(),
        ):
            if dials:
                dials.hidden_partitions = listener.transactions.seen_at
            tasks.create_task(show_progress(setting.bus, group, listener.positions, dials))
            on_lead()
            await Driver(setting, service, core, store, inbox, journal, publisher, tasks, dials).run()


def _open(service: Service, store: TrackedStore, shard: Shard) -> Controller:
    try:
        return service.controller(store, shard)
    except ValidationError as error:
        raise unreadable(f"A row in the journal of {service.name}/{shard.number}", error) from None


async def _take_over(setting: Setting, service: Service, journal: Journal, sender: str) -> State:
    try:
        if await journal.is_blank() and await has_spoken(setting.bus, setting.topics, service, sender):
            raise journal.loss()
        return await journal.take_over(TableTypes(service))
    except JournalLostError as loss:
        if not setting.skip_lost_records:
            # Epochs may begin again, and a service that has seen a higher one would drop this leader's words.
            advice = "Restart every service with --skip-lost-records to go on without them."
            raise JournalLostError(f"{loss} {advice}") from None
        log_of(service).warning("%s Going on without them.", loss)
        return await journal.start_over()


async def _watch(cluster: Cluster, inbox: Inbox, watching: asyncio.Event) -> None:
    async with cluster.watch() as deltas:
        async for delta in deltas:
            inbox.put([delta])
            watching.set()
            await inbox.space()


async def _vouch(
    source: str,
    check: Callable[[], Awaitable[float | None]],
    setting: Setting,
    inbox: Inbox,
    asked: asyncio.Event,
) -> None:
    """Where there is no service upstream, `Now.watermark` starts from a look at the source itself."""
    inbox.heard[source] = 0
    while True:
        asked.clear()
        began = setting.clock()
        hidden_since = await check()
        inbox.vouch(source, began, hidden_since)
        with suppress(TimeoutError):
            # All sources beat together, so that the services downstream wake once.
            async with asyncio.timeout(setting.beat_s - setting.clock() % setting.beat_s):
                await asked.wait()

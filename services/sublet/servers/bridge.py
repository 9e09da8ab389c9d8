"""Publishes a pool's counts at an interval. Zero would take its workers away, so doubt publishes nothing."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from uuid import uuid4

from sublet.adapters.sources.prometheus import NoCountError
from sublet.api.envelope import CONTENT_TYPE, Envelope, encode
from sublet.api.events import QueueDepth
from sublet.controllers.framework.bus import Bus, BusError, ForbiddenError, Outgoing, Partition
from sublet.runtime.topics import Topics

log = logging.getLogger("sublet.bridge")


@dataclass(frozen=True, slots=True)
class Relay:
    count: Callable[[str], Awaitable[int]]
    tenant: str
    pool: str
    waiting_query: str
    running_query: str | None = None

    async def run(self, bus: Bus, topics: Topics, interval_s: float) -> None:
        """Until cancelled."""
        topic, clock = topics.of_event(QueueDepth), asyncio.get_running_loop().time
        # A wrong prefix is no outage, and should fail at once.
        await bus.bounds([Partition(topic, 0)])
        trouble: str | None = None
        while True:
            due = clock() + interval_s
            try:
                reading = await self._read()
                await bus.send([Outgoing(topic, encode(reading), self.tenant.encode(), [CONTENT_TYPE])])
            except ForbiddenError:
                raise
            except (NoCountError, BusError) as error:
                if trouble != (trouble := str(error)):
                    log.warning("Publishing nothing: %s", trouble)
            else:
                if trouble != (trouble := ""):
                    log.info("Publishing %s", reading.event.model_dump_json(exclude_none=True))
            await asyncio.sleep(due - clock())

    async def _read(self) -> Envelope:
        # The newest count wins, so a slow answer must carry the time of its question.
        asked_at = time.time()
        # In this order, a task that starts between the two is counted twice and not missed.
        waiting = await self.count(self.waiting_query)
        running = await self.count(self.running_query) if self.running_query else None
        depth = QueueDepth(tenant=self.tenant, pool=self.pool, waiting=waiting, running=running)
        return Envelope(uuid4().hex, "sublet/bridge", asked_at, depth)

"""Polls a source, and publishes its counts as a pool's `queue-depth` events.

A count of zero would take the pool's workers away, so nothing is published while the source fails.
"""

import asyncio
import logging
import time
from dataclasses import dataclass
from uuid import uuid4

from sublet.adapters.sources import Source, SourceError
from sublet.api.envelope import CONTENT_TYPE, Envelope, encode
from sublet.api.events import QueueDepth
from sublet.controllers.framework.bus import Bus, BusError, ForbiddenError, Outgoing, Partition
from sublet.runtime.topics import Topics

log = logging.getLogger("sublet.bridge")


@dataclass(frozen=True, slots=True)
class Bridge:
    source: Source
    tenant: str
    pool: str
    own_topic: bool = False

    async def run(self, bus: Bus, topics: Topics, interval_s: float) -> None:
        """Run until cancelled."""
        topic = topics.of_tenant(self.tenant) if self.own_topic else topics.of_event(QueueDepth)
        clock = asyncio.get_running_loop().time
        # A wrong topic prefix is not an outage, so it should fail at once.
        await bus.bounds([Partition(topic, 0)])
        last_error: str | None = None
        while True:
            due = clock() + interval_s
            try:
                envelope = await self._read()
                await bus.send([Outgoing(topic, encode(envelope), self.tenant.encode(), [CONTENT_TYPE])])
            except ForbiddenError:
                raise
            except (SourceError, BusError) as error:
                if last_error != (last_error := str(error)):
                    log.warning("Publishing nothing: %s", last_error)
            else:
                if last_error != (last_error := ""):
                    log.info("Publishing %s", envelope.event.model_dump_json(exclude_none=True))
            await asyncio.sleep(due - clock())

    async def _read(self) -> Envelope:
        # The newest count wins, so a slow answer must carry the time at which it was asked for.
        asked_at = time.time()
        waiting, running, *_ = await self.source.read()
        depth = QueueDepth(tenant=self.tenant, pool=self.pool, waiting=waiting, running=running)
        return Envelope(uuid4().hex, "sublet/bridge", asked_at, depth)

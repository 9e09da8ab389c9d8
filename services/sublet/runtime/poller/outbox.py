"""Publishes the poller's events. Only a pool's newest one waits, so an outage of Kafka builds no backlog."""

import asyncio
import logging

from sublet.api.envelope import CONTENT_TYPE, Envelope, encode
from sublet.api.events import QueueDepth
from sublet.controllers.framework.bus import Bus, BusError, ForbiddenError, Outgoing
from sublet.runtime.poller.pools import PolledPool
from sublet.runtime.poller.shared import SharedValue, Spawn
from sublet.runtime.topics import Topics

_GATHER_S = 0.01
"""The readings of one tick arrive over a few turns of the event loop."""
_RETRY_AFTER_S = 1

log = logging.getLogger("sublet.poller")


def topic_of(pool: PolledPool, topics: Topics) -> str:
    return topics.of_tenant(pool.tenant) if pool.own_topic else topics.of_event(QueueDepth)


class DepthOutbox:
    """Each topic has its own sender, so a tenant's topic that takes no writes holds up no other."""

    def __init__(self, bus: Bus, topics: Topics, spawn: Spawn) -> None:
        self.forbidden = SharedValue[ForbiddenError]()
        """Set once Kafka has refused a write for want of a permission."""
        self._bus = bus
        self._topics = topics
        self._spawn = spawn
        self._waiting: dict[str, dict[tuple[str, str], Outgoing]] = {}

    def put(self, pool: PolledPool, envelope: Envelope) -> None:
        topic = topic_of(pool, self._topics)
        if topic not in self._waiting:
            self._waiting[topic] = {}
            self._spawn(self._drain(topic))
        record = Outgoing(topic, encode(envelope), pool.tenant.encode(), [CONTENT_TYPE])
        self._waiting[topic][pool.tenant, pool.name] = record

    def forget(self, pool: PolledPool) -> None:
        self._waiting.get(topic_of(pool, self._topics), {}).pop((pool.tenant, pool.name), None)

    async def _drain(self, topic: str) -> None:
        waiting, has_failed = self._waiting[topic], False
        while waiting:
            await asyncio.sleep(_GATHER_S)
            batch = dict(waiting)
            try:
                await self._bus.send(list(batch.values()))
            except BusError as error:
                if isinstance(error, ForbiddenError):
                    self.forbidden.set(error)
                if not has_failed:
                    log.warning("Readings cannot be published to %s. %s", topic, error)
                has_failed = True
                await asyncio.sleep(_RETRY_AFTER_S)
            else:
                for key in [key for key, record in batch.items() if waiting.get(key) is record]:
                    del waiting[key]
        del self._waiting[topic]

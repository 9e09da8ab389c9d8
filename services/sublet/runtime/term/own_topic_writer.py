"""Writes the task events that Sublet publishes for a tenant to that tenant's own topic.

On a shared topic, nobody could tell them from a forgery. But one tenant's topic must not fail a step for all,
so the events go to the shared topics after all while that topic takes no writes.
"""

import asyncio
import logging
import math

from sublet.api.envelope import CONTENT_TYPE, decode
from sublet.controllers.framework.bus import BusError, Outgoing
from sublet.runtime.context import RuntimeContext

ALREADY_APPLIED = ("sublet-applied", b"true")
"""A header that lets the ledger pass over Sublet's own events without decoding them."""

_PATIENCE_S = 3
"""Every tenant of the shard waits for the step that writes. This is enough to create a topic."""
_TRY_AGAIN_S = 60

log = logging.getLogger("sublet.runtime.publisher")


class OwnTopicWriter:
    def __init__(self, context: RuntimeContext) -> None:
        self._context = context
        self._failed_at: dict[str, float] = {}

    async def write(self, tenant: str, events: list[bytes]) -> None:
        bus, topics, key = self._context.bus, self._context.topics, tenant.encode()
        if self._context.clock() >= self._failed_at.get(tenant, -math.inf) + _TRY_AGAIN_S:
            try:
                async with asyncio.timeout(_PATIENCE_S):
                    await self._write_own(tenant, events)
                return
            except (BusError, TimeoutError) as error:
                why = error if isinstance(error, BusError) else f"A write took over {_PATIENCE_S} s."
                self._failed_at[tenant] = self._context.clock()
                log.warning("The task events of %s go to the shared topics for now. %s", tenant, why)
        await bus.send(
            [
                Outgoing(topics.of_event(type(decode(each).event)), each, key, [CONTENT_TYPE])
                for each in events
            ]
        )

    async def _write_own(self, tenant: str, events: list[bytes]) -> None:
        bus, topic = self._context.bus, self._context.topics.own(tenant)
        records = [
            Outgoing(topic.name, each, tenant.encode(), [CONTENT_TYPE, ALREADY_APPLIED]) for each in events
        ]
        try:
            await bus.send(records)
        except BusError:
            # A new tenant's first task can come before its topic has been created.
            await bus.create([topic])
            await bus.send(records)

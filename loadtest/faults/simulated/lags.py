"""Makes tenants lag, by flooding their topics or by leaving a transaction open on their own."""

import asyncio
from collections.abc import Callable
from random import Random

from loadtest.faults.simulated.scenario import FAULT_WINDOW_S
from loadtest.faults.simulated.world import World
from loadtest.stack.virtual_time import until
from sublet.controllers.framework.bus import Outgoing

FLOOD, TRANSACTION = LAGS = ("flood by one tenant", "transaction on an own topic")
_WRITE_S = 0.1
"""How long each of the ledger's journal writes takes in a flood, since a step takes no virtual time."""
_LINGERS_S = 80
"""How long a transaction may stay open after the other faults. No other tenant is excused meanwhile."""


class Lags:
    def __init__(self, world: World, random: Random, note: Callable[[str, str], None]) -> None:
        self._world = world
        self._random = random
        self._note = note
        self.blocked = set[str]()
        """The tenants whose topics have an open transaction."""

    async def inject(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for tenant in self._world.scenario.reserved if self._world.scenario.own_topics else ():
                tasks.create_task(self._lag(tenant))

    async def linger(self) -> None:
        """The first tenant has borrowed all that it can, and now tries to keep it."""
        tenant = self._world.scenario.bursts[0].tenant
        if tenant in self._world.scenario.own_topics and self._random.random() < 0.5:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._hold_transaction(tenant, _LINGERS_S))
                tasks.create_task(self._world.submit(speedup=2))

    async def _lag(self, tenant: str) -> None:
        random = self._random
        for _ in range(random.randint(1, 2)):
            await asyncio.sleep(random.uniform(1, FAULT_WINDOW_S / 2))
            if tenant in self._world.scenario.own_topics and random.random() < 0.6:
                await self._hold_transaction(tenant, random.choice((0.3, 3, 10, 30)))
            else:
                await self._flood(tenant, random.choice((10, 40, 120)))

    async def _hold_transaction(self, tenant: str, duration_s: float) -> None:
        self._note(TRANSACTION, f"of {tenant} for {duration_s:g} s")
        self.blocked.add(tenant)
        end = self._world.bus.begin_transaction(Outgoing(self._world.topics.of_tenant(tenant), b"{}"))
        await asyncio.sleep(duration_s)
        end(False)
        self.blocked.remove(tenant)

    async def _flood(self, tenant: str, events: int) -> None:
        """The flood repeats the tenant's latest event, so it changes nothing but how soon others are read."""
        world = self._world
        if not await until(lambda: tenant in world.last_record_of, 1):
            return
        self._note(FLOOD, f"{events} events from {tenant}")
        ledgers = [each.bus_connection for each in world.replicas if each.service == "ledger"]
        for each in ledgers:
            each.slowdowns.append(_WRITE_S)
        await world.bus.send([world.last_record_of[tenant]] * events)
        await asyncio.sleep(events * _WRITE_S)
        for each in ledgers:
            each.slowdowns.pop()

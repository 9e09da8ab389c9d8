"""Asks the services for full reports, and knows which of them have answered and are still there."""

import asyncio
import math
from contextlib import suppress

from sublet.controllers.framework.bus import Bus, ForbiddenError, Partition, Record
from sublet.controllers.framework.controller import STALE_AFTER_S
from sublet.controllers.framework.messages.balancer import BalancerReport, PodInventory
from sublet.controllers.framework.messages.ledger import DemandReport
from sublet.controllers.framework.messages.observer import ClusterReport
from sublet.controllers.framework.messages.scaler import PlanReport
from sublet.history.state.view import InstallationView
from sublet.runtime.framing import Unpacker, pack
from sublet.runtime.topics import Topics
from sublet.runtime.wire import TAG_OF, ResyncRequest, unwrap, wrap

POLL_S = 0.5

_SERVICES = ("observer", "ledger", "scaler", "balancer")
_SILENCE_S = 6
"""Three beats. A service that has said nothing by then is taken to be down."""
_PATIENCE_S = 20
"""For one that is there."""


class ReportReader:
    def __init__(self, bus: Bus, topics: Topics, view: InstallationView) -> None:
        self._bus, self._topics, self._view = bus, topics, view
        self.positions: dict[Partition, int] = {}
        self._senders = {service: [f"{service}/0"] for service in _SERVICES}
        self._unpacker = Unpacker()
        self._heard_at: dict[str, float] = {}
        self._whole: set[str] = set()
        self._clock = asyncio.get_running_loop().time
        self._asked_at = -math.inf

    async def gather(self) -> list[str]:
        """Returns the services that have answered: none, for a user who may read only the public topics."""
        with suppress(ForbiddenError):
            await self._gather()
        return self.answering()

    def answering(self) -> list[str]:
        current = self._whole & self._alive()
        return [service for service, senders in self._senders.items() if current.issuperset(senders)]

    def take(self, record: Record) -> None:
        if (frame := self._unpacker.add(record)) is None or frame.kind == TAG_OF[PodInventory]:
            return
        self._heard_at[frame.sender] = self._clock()
        if isinstance(report := unwrap(frame), ClusterReport | DemandReport | PlanReport | BalancerReport):
            if report.full:
                self._whole.add(frame.sender)
            self._view.on_report(report)

    async def remind(self) -> None:
        """Ask again, if a service has appeared that did not hear the question."""
        if self._alive() - self._whole and self._clock() > self._asked_at + _PATIENCE_S:
            await self._ask()

    async def _gather(self) -> None:
        names = [self._topics.reports(service) for service in _SERVICES]
        ledger = self._topics.journal("ledger")
        found = await self._bus.describe([*names, ledger, self._topics.resync_requests])
        if len(found) < len(names) + 2:
            return
        self._senders["ledger"] = [f"ledger/{shard}" for shard in range(found[ledger].partitions)]
        bounds = await self._bus.bounds([Partition(name, 0) for name in names])
        async with self._bus.read({partition: each.stop for partition, each in bounds.items()}) as reader:
            await self._ask()
            while self._is_worth_waiting():
                for record in await reader.poll(POLL_S):
                    self.take(record)
            self.positions = dict(reader.positions)

    async def _ask(self) -> None:
        await self._bus.send(
            list(
                pack(
                    Partition(self._topics.resync_requests, 0), wrap(ResyncRequest(_SERVICES), "reader/0", 0)
                )
            )
        )
        self._asked_at = self._clock()

    def _alive(self) -> set[str]:
        return {sender for sender, at in self._heard_at.items() if self._clock() - at < STALE_AFTER_S}

    def _is_worth_waiting(self) -> bool:
        balances = self._view.policy.has_balance
        needed = [each for service, each in self._senders.items() if balances or service != "balancer"]
        awaited = {sender for senders in needed for sender in senders} - self._whole
        patience_s = _PATIENCE_S if awaited & self._alive() else _SILENCE_S
        return bool(awaited) and self._clock() < self._asked_at + patience_s

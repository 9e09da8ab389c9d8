"""Asks the services for a resync, passes their reports to a view, and tracks which services are alive."""

import asyncio
import math
from contextlib import suppress

from sublet.controllers.framework.bus import Bus, ForbiddenError, Partition, Record
from sublet.controllers.framework.controller import STALE_AFTER_S, Now
from sublet.controllers.framework.messages.balancer import BalancerReport, PodInventory
from sublet.controllers.framework.messages.ledger import DemandReport
from sublet.controllers.framework.messages.observer import ClusterReport
from sublet.controllers.framework.messages.scaler import PlanReport
from sublet.controllers.framework.tenant_lags import lags_in
from sublet.history.state.view import InstallationView
from sublet.runtime.framing import Unpacker, pack
from sublet.runtime.topics import Topics
from sublet.runtime.wire import TAG_OF, ResyncRequest, Watermark, unwrap, wrap

POLL_S = 0.5

_SERVICES = ("observer", "ledger", "scaler", "balancer")
_SILENCE_TIMEOUT_S = 6
"""A service that has missed three watermarks is taken to be down."""
_RESYNC_TIMEOUT_S = 20
"""How long to wait for the full report of a service that is alive."""


class ReportReader:
    def __init__(self, bus: Bus, topics: Topics, view: InstallationView) -> None:
        self._bus = bus
        self._topics = topics
        self._view = view
        self.positions: dict[Partition, int] = {}
        self._senders = {service: [f"{service}/0"] for service in _SERVICES}
        self._unpacker = Unpacker()
        self._last_seen: dict[str, float] = {}
        self._synced: set[str] = set()
        self._knows_lags = False
        self._clock = asyncio.get_running_loop().time
        self._requested_at = -math.inf

    async def gather(self) -> list[str]:
        """Return the services that have answered. None do for a user who may read only public topics."""
        with suppress(ForbiddenError):
            await self._gather()
        return self.reporting()

    def reporting(self) -> list[str]:
        current = self._synced & self._alive()
        return [service for service, senders in self._senders.items() if current.issuperset(senders)]

    def on_record(self, record: Record) -> None:
        if (frame := self._unpacker.add(record)) is None or frame.kind == TAG_OF[PodInventory]:
            return
        self._last_seen[frame.sender] = self._clock()
        if isinstance(report := unwrap(frame), ClusterReport | DemandReport | PlanReport | BalancerReport):
            if report.full:
                self._synced.add(frame.sender)
            self._view.on_report(report)
        elif isinstance(report, Watermark) and frame.sender in self._senders["scaler"]:
            now = Now(
                report.watermark, report.watermark, lagging=report.lagging, lag_causes=report.lag_causes
            )
            self._view.lags, self._knows_lags = lags_in(now), True

    async def resync_new_services(self) -> None:
        """Request another resync if a service has started since the last request."""
        if self._alive() - self._synced and self._clock() > self._requested_at + _RESYNC_TIMEOUT_S:
            await self._request_resync()

    async def _gather(self) -> None:
        names = [self._topics.reports(service) for service in _SERVICES]
        ledger = self._topics.journal("ledger")
        found = await self._bus.describe([*names, ledger, self._topics.resync_requests])
        if len(found) < len(names) + 2:
            return
        self._senders["ledger"] = [f"ledger/{shard}" for shard in range(found[ledger].partitions)]
        bounds = await self._bus.bounds([Partition(name, 0) for name in names])
        async with self._bus.read({partition: each.stop for partition, each in bounds.items()}) as reader:
            await self._request_resync()
            while self._is_worth_waiting():
                for record in await reader.poll(POLL_S):
                    self.on_record(record)
            self.positions = dict(reader.positions)

    async def _request_resync(self) -> None:
        request = wrap(ResyncRequest(_SERVICES), "reader/0", 0)
        await self._bus.send(list(pack(Partition(self._topics.resync_requests, 0), request)))
        self._requested_at = self._clock()

    def _alive(self) -> set[str]:
        return {sender for sender, at in self._last_seen.items() if self._clock() - at < STALE_AFTER_S}

    def _is_worth_waiting(self) -> bool:
        balances = self._view.policy.has_balance
        needed = [each for service, each in self._senders.items() if balances or service != "balancer"]
        awaited = {sender for senders in needed for sender in senders} - self._synced
        timeout_s = _RESYNC_TIMEOUT_S if awaited & self._alive() else _SILENCE_TIMEOUT_S
        # The scaler's watermark says which tenants lag, and may come a step later than its report.
        return (bool(awaited) or not self._knows_lags) and self._clock() < self._requested_at + timeout_s

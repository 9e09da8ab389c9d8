"""The scaler's allocations, stored and reported, and what the reserver has said of gangs and holds."""

from collections.abc import Iterable, Mapping
from itertools import count

from sublet.controllers.framework.controller import OperatorWarning
from sublet.controllers.framework.keys import tenant_of
from sublet.controllers.framework.messages.gangs import GangAllocation, GangDelay, ReserverReport
from sublet.controllers.framework.messages.scaler import PlanReport
from sublet.controllers.framework.store import Store


class Sites:
    def __init__(self, store: Store) -> None:
        self.of = store.table("sites", GangAllocation)
        self.claims = store.table("gang-claims", list[tuple[str, float]])
        """By gang, each node and time that it has booked, so that a restart does not restart a grace."""
        self.owed_until = store.table("owed", float)
        """By tenant. Whoever has had more than its share waits as long again before the next such turn."""
        self.matches: dict[str, dict[str, float]] = {}
        self.matches_version = 0
        self.grants: dict[str, str | None] = {}
        self._delays: dict[str, GangDelay] = {}
        self._reported_delays: dict[str, GangDelay] = {}
        self._before: dict[str, GangAllocation | None] = {}
        self._numbers = count(1)

    def new_id(self, time: float) -> str:
        # The time keeps them apart across restarts.
        return f"{int(time * 1000):011x}-{next(self._numbers)}"

    def put(self, key: str, allocation: GangAllocation) -> None:
        if allocation != self.of.get(key):
            self._before.setdefault(key, self.of.get(key))
            self.of[key] = allocation

    def drop(self, key: str, time: float) -> None:
        self._before.setdefault(key, allocation := self.of.pop(key))
        if allocation.beyond_share and allocation.seated:
            self.owed_until[tenant_of(key)] = max(
                time + (time - allocation.at), self.owed_until.get(tenant_of(key), 0)
            )

    def keep_only(self, pools: Iterable[str], gangs: Iterable[str], time: float) -> None:
        known = set(pools)
        for key in [key for key, allocation in self.of.items() if allocation.gang.pool not in known]:
            self.drop(key, time)
        for key in self.claims.keys() - gangs:
            del self.claims[key]
        for tenant in [tenant for tenant, until in self.owed_until.items() if until < time]:
            del self.owed_until[tenant]

    def explain(self, by_grid: Iterable[Mapping[str, GangDelay]]) -> list[OperatorWarning]:
        """Note why gangs wait, and remark on each that has newly found no node."""
        before, self._delays = self._delays, {key: delay for each in by_grid for key, delay in each.items()}
        return [
            OperatorWarning(delay.reason, f"Task {key!r} waits. {delay.message}")
            for key, delay in self._delays.items()
            if delay.reason in ("NoNode", "NoMatch", "NoRoom") and delay != before.get(key)
        ]

    def hear(self, report: ReserverReport) -> None:
        self.matches_version += bool(report.full or report.matches)
        if report.full:
            self.matches, self.grants = {}, {}
        for select, changes in report.matches.items():
            known = self.matches.pop(select, {})
            if changes is not None:
                self.matches[select] = known
                for node, until in changes.items():
                    if until is None:
                        known.pop(node, None)
                    else:
                        known[node] = until
        self.grants = {
            key: allocation for key, allocation in (self.grants | report.grants).items() if allocation
        }

    def add_to(self, report: PlanReport) -> None:
        before, self._before = self._before, {}
        reported, self._reported_delays = self._reported_delays, self._delays
        if report.full:
            report.allocations, report.delays = dict(self.of), dict(self._delays)
        elif before or reported or self._delays:
            report.allocations = {
                key: self.of.get(key) for key, allocation in before.items() if allocation != self.of.get(key)
            }
            delays = dict.fromkeys(reported) | self._delays
            report.delays = {key: delay for key, delay in delays.items() if delay != reported.get(key)}

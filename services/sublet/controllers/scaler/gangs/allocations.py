"""The gangs' stored and reported state, for all grids, and the scaler's copy of the reserver's report."""

from collections.abc import Container, Iterable, Mapping
from dataclasses import replace
from itertools import count

from sublet.controllers.framework.controller import OperatorWarning
from sublet.controllers.framework.keys import pool_of, tenant_of
from sublet.controllers.framework.messages.gangs import GangAllocation, GangDelay, ReserverReport
from sublet.controllers.framework.messages.scaler import PlanReport
from sublet.controllers.framework.replication import ReplicatedTable, apply_delta
from sublet.controllers.framework.store import Store, keep_only


class AllocationStore:
    def __init__(self, store: Store) -> None:
        self._table = ReplicatedTable(store.table("sites", GangAllocation))
        self.by_gang: Mapping[str, GangAllocation] = self._table.rows
        self.put = self._table.put
        self.claims = store.table("gang-claims", list[tuple[str, float]])
        """By gang, the node and time of each of its claims, so that a restart does not restart a grace."""
        self.flavors = store.table("gang-flavors", str)
        """By admitted gang, the flavor in which it collects its capacity."""
        self.not_overdue_until = store.table("owed", float)
        """By tenant. After a gang has run beyond the fair share, the next one waits as long as that ran."""
        self.runs = store.table("gang-runs", float)
        """By gang of own pods that has run, since when it has had no admitted pod. Infinite while it has."""
        self.matches: dict[str, dict[str, float]] = {}
        self.matches_version = 0
        self.grants: dict[str, str] = {}
        self._delays = ReplicatedTable[GangDelay]()
        self._numbers = count(1)

    def new_id(self, time: float) -> str:
        """The time in the id keeps it unique across restarts."""
        return f"{int(time * 1000):011x}-{next(self._numbers)}"

    def drop(self, key: str, time: float) -> None:
        allocation = self.by_gang[key]
        self._table.put(key, None)
        if allocation.beyond_share and allocation.seated:
            earlier = self.not_overdue_until.get(tenant_of(key), 0)
            self.not_overdue_until[tenant_of(key)] = max(time + (time - allocation.at), earlier)

    def end_pause(self, tenant: str) -> None:
        """Forget that the tenant's gangs have run beyond its share, since nobody waits for that any more."""
        self.not_overdue_until.pop(tenant, None)
        for key, allocation in list(self.by_gang.items()):
            if allocation.beyond_share and allocation.seated and tenant_of(key) == tenant:
                self.put(key, replace(allocation, beyond_share=False))

    def keep_only(self, pools: Container[str], selector_pools: Container[str], time: float) -> None:
        for key, allocation in list(self.by_gang.items()):
            if pool_of(allocation.gang.pool) not in (selector_pools if allocation.gang.members else pools):
                self.drop(key, time)
        keep_only({key for key in self.runs if pool_of(key) in selector_pools}, self.runs)
        keep_only({name for name, at in self.not_overdue_until.items() if at >= time}, self.not_overdue_until)

    def explain(self, by_grid: Iterable[Mapping[str, GangDelay]]) -> list[OperatorWarning]:
        """Record why gangs wait, and warn of each that has newly found no node."""
        delays = {key: delay for each in by_grid for key, delay in each.items()}
        warnings = [
            OperatorWarning(delay.reason, f"Task {key!r} waits. {delay.message}")
            for key, delay in delays.items()
            if delay.reason in ("NoNode", "NoMatch", "NoRoom") and delay != self._delays.rows.get(key)
        ]
        self._delays.replace(delays)
        return warnings

    def apply(self, report: ReserverReport) -> None:
        self.matches_version += bool(report.full or report.matches)
        if report.full:
            self.matches.clear()
            self.grants.clear()
        for select, changes in report.matches.items():
            if changes is None:
                self.matches.pop(select, None)
            else:
                apply_delta(self.matches.setdefault(select, {}), changes)
        apply_delta(self.grants, report.grants)

    def add_to(self, report: PlanReport) -> None:
        report.allocations = self._table.take_delta(full=report.full)
        report.delays = self._delays.take_delta(full=report.full)

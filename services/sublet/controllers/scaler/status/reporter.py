"""After each plan, reports where each pool stands and whether each reservation is being honoured."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

from sublet.api.envelope import Cause
from sublet.controllers.framework.cache import Cache
from sublet.controllers.framework.controller import Emit, Now, OperatorWarning, earliest
from sublet.controllers.framework.keys import pool_of
from sublet.controllers.framework.messages.scaler import Overdue, PodWait, PoolSummary, ReservationStatus
from sublet.controllers.framework.replication import ReplicatedTable
from sublet.controllers.framework.store import Store, keep_only
from sublet.controllers.scaler.cache.grid import GridCache
from sublet.controllers.scaler.cache.model import PodQueue, PoolInfo, TenantInfo
from sublet.controllers.scaler.cache.state import GridState
from sublet.controllers.scaler.gangs.scheduler import GangScheduler
from sublet.controllers.scaler.pod_health.monitor import HealthMonitor
from sublet.controllers.scaler.status.gangs import GangWaits
from sublet.controllers.scaler.status.pod_sets import PodWaitExplainer, summary_of_sets
from sublet.controllers.scaler.status.pools import PoolExplainer
from sublet.controllers.scaler.status.waits import ReservationWaits, missing_workers


class StatusReporter:
    def __init__(self, store: Store, cache: Cache, monitor: HealthMonitor) -> None:
        self._cache = cache
        self._monitor = monitor
        self._explainer = PoolExplainer(cache, monitor)
        self._blockers: dict[str, OperatorWarning | None] = {}
        self._gang_waits = GangWaits()
        self.waits = ReservationWaits(store)
        self.reservations = ReplicatedTable(store.table("reservations", ReservationStatus))
        self.summaries = ReplicatedTable[PoolSummary]()
        self.pod_waits = ReplicatedTable[PodWait]()

    def forget(self, pod_set: str) -> None:
        self._blockers.pop(pod_set, None)
        self.waits.rows.pop(pod_set, None)
        self.pod_waits.put(pod_set, None)

    def forget_deleted(self) -> None:
        policy = self._cache.policy
        self._gang_waits = GangWaits()
        keep_only(set(self._cache.planned_keys()), self._blockers, self.waits.rows)
        for key in self.pod_waits.rows.keys() - self._cache.pod_sets.keys():
            self.pod_waits.put(key, None)
        for key in self.summaries.rows.keys() - policy.pool_keyed.keys():
            self.summaries.put(key, None)
        for name in self.reservations.rows.keys() - policy.tenant_named.keys():
            self.reservations.put(name, None)

    def explain_pools(
        self, grid: GridCache, unplaced: list[PoolInfo], *, summarize: bool
    ) -> Iterator[OperatorWarning]:
        """Yield a warning for each new blocker."""
        stuck = {part.whole for part in unplaced}
        waits = PodWaitExplainer(self._cache, grid)
        sets: defaultdict[str, list[tuple[PodQueue, PoolSummary, PodWait | None]]] = defaultdict(list)
        for pool in [pool for pool in grid.state.dirty.pools if pool.is_first]:
            blocker = self._explainer.blocker(pool, grid, unplaced=pool.whole in stuck)
            if blocker is not None and blocker != self._blockers.get(pool.key):
                yield blocker
            self._blockers[pool.key] = blocker
            if not summarize:
                continue
            summary = self._explainer.summary(pool, grid.state, blocker)
            if pool.pods is None:
                self.summaries.put(pool.key, summary)
            else:
                self.pod_waits.put(pool.key, wait := waits.why_waiting(pool, pool.pods, summary))
                sets[pool_of(pool.key)].append((pool.pods, summary, wait))
        if summarize and (selector_pools := grid.pod_sets.selector_pools):
            capacity = dict(zip(grid.state.axes, grid.state.capacity.size, strict=True))
            for each in (
                each for tenant in grid.state.dirty.tenants for each in selector_pools.get(tenant, ())
            ):
                self.summaries.put(each.key, summary_of_sets(sets[each.key], capacity))

    def explain_gangs(self, grid: GridCache, gangs: GangScheduler) -> None:
        waits = self._gang_waits.changes(PodWaitExplainer(self._cache, grid), grid, gangs)
        for key, wait in waits.items():
            self.pod_waits.put(key, wait)

    def count_waits(self, state: GridState, gangs: Mapping[PoolInfo, int], now: Now) -> float | None:
        """`gangs` are each pool's waiting dedicated workers. Return when the next wait becomes overdue."""
        times = []
        for whole, workers in missing_workers(state.dirty.pools, self._monitor, gangs).items():
            pool = whole.first
            state.dirty.pin(pool, workers > 0 or self._monitor.is_troubled(pool))
            if not (workers or pool.key in self.waits.rows):
                continue
            is_late = any(part.claims and part.claims[0].due < now.time for part in whole.parts)
            is_blocked = is_late or self._blockers.get(pool.key) is not None
            self.waits.count(pool, workers, now.time, blocked=is_blocked)
            if (due := self.waits.promised_by(pool, state)) is not None and due > now.watermark:
                times.append(due)
        return earliest(times)

    def announce(self, state: GridState, in_force: dict[str, ReservationStatus], now: Now) -> Iterator[Emit]:
        """Yield a `reservation` event for each tenant whose status has changed in more than its wording."""
        for tenant in state.dirty.tenants:
            status, before = in_force[tenant.name], self.reservations.rows.get(tenant.name)
            if self.waits.rows and (overdue := self._overdue(tenant, state, now.watermark)):
                status = replace(status, overdue=overdue)
            if self._cache.policy.tenant_named[tenant.name].spec.own_topic:
                status = replace(status, own_topic=True)
            if status is not before:
                self.reservations.put(tenant.name, status)
                if before is None or _substance(before) != _substance(status):
                    yield Emit(status.as_event(tenant.name, before), Cause(f"policy:{tenant.name}"))

    def _overdue(self, tenant: TenantInfo, state: GridState, watermark: float) -> Overdue | None:
        promised = {pool: self.waits.promised_by(pool, state) for pool in tenant.pools}
        late = {pool: due for pool, due in promised.items() if due is not None and due <= watermark}
        if not late:
            return None
        pool = min(late, key=late.__getitem__)
        return Overdue(
            pool_of(pool.key), late[pool], *self._explainer.why_late(pool, self._blockers[pool.key])
        )


def _substance(status: ReservationStatus) -> object:
    overdue = status.overdue and (status.overdue.pool, status.overdue.reason)
    return status.reserved, status.in_force, status.reason, overdue, status.own_topic

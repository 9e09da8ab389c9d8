"""Stores the scaler's decisions, reports them to the other controllers, and announces them to users."""

import math
from collections import defaultdict
from collections.abc import Iterable

from sublet.api.events import ReplicaChange
from sublet.controllers.framework.controller import Emit
from sublet.controllers.framework.keys import name_of, pool_of
from sublet.controllers.framework.messages.departures import Departure, stage_of
from sublet.controllers.framework.messages.gangs import BROKEN_UP
from sublet.controllers.framework.messages.scaler import PlanReport, Seat
from sublet.controllers.framework.replication import ReplicatedTable
from sublet.controllers.framework.store import Store, keep_only
from sublet.controllers.scaler.cache.grid import GridCache
from sublet.controllers.scaler.cache.model import Booking, PoolInfo, WorkerInfo
from sublet.controllers.scaler.preemption.spared import SparedNotices, departure_to_report
from sublet.controllers.scaler.sizing_notes import describe_window, sizing_notes

_WHY_FEWER = {
    "RoomNeeded": "Their room is needed elsewhere.",
    "Idle": "No task has needed them for the pool's idleAfter.",
    "JobEnded": "Their tasks are over.",
    "SiteGone": "The task that they were started for no longer needs them.",
    "Held": "Their node is locked for an exclusive task.",
    "Moved": "Their node is hot, and a cooler one can take them.",
    "Outdated": "A rollout replaces them.",
    "OverLimit": "The pool is beyond a limit.",
    "FlavorNotListed": "They run on a flavor that is not among the pool's flavors.",
    "OutOfStock": "No node of their flavor has come, so another flavor is tried.",
    "Unschedulable": "The scheduler would not bind them.",
    "Reshaped": "Their pods turn out to ask for more, or for other nodes, than their seats have.",
    "PodFailed": "Their pods could not start, or kept crashing.",
    "PodRefused": "Kubernetes would not create their pods.",
    BROKEN_UP: "Their gang lost a pod before any had started.",
    "Evicted": "Their notice has run out.",
    "Signalled": "Their room is needed, and they have SIGTERM as their notice.",
    "WorkerLost": "Pods have ended by themselves, or were removed by someone else.",
}


class DecisionStore:
    def __init__(self, store: Store) -> None:
        self.seats = store.table("seats", Seat)
        self._departures = ReplicatedTable(store.table("departures", Departure))
        self._claims = store.table("claims", list[tuple[str, float]])
        self._replicas = store.table("replicas", int)
        self._evicted_at = store.table("evictions", float)
        self.spared = SparedNotices(self._departures.rows)
        self._report = PlanReport()

    def restore(self, grid: GridCache, time: float) -> None:
        """Put the stored departures and claims back into a state that has just been built."""
        for key, departure in self._departures.rows.items():
            if (worker := grid.state.workers.get(key)) and not departure.stage.is_spared:
                grid.departures.restore(worker, departure, time)
        for key, replicas in _replicas_by_pool(grid.state.pools).items():
            self._replicas.setdefault(key, replicas)
        for stored_id in [each for each in self._claims if each.partition("@")[0] in grid.pools]:
            # The flavors may have changed since, so a claim goes to another part if its node has.
            parts = grid.pools[stored_id.partition("@")[0]].whole.parts
            parts = sorted(parts, key=lambda part: part.id != stored_id)
            for name, due in self._claims.pop(stored_id):
                if part := next((part for part in parts if name in part.nodes.open), None):
                    grid.state.book(Booking(part, part.nodes.open[name], due))

    def forget_all_but(self, grids: list[GridCache]) -> None:
        known = {key for grid in grids for key in (*grid.pools, *grid.state.workers)}
        known.update(
            pool.key for grid in grids for each in grid.pod_sets.selector_pools.values() for pool in each
        )
        for key in [key for key in self._departures.rows if key not in known]:
            self._put_departure(key, None)
        keep_only(known, self._claims, self._replicas, self._evicted_at)

    def forget(self, pod_set: str) -> None:
        keep_only({key for key in self._claims if key.partition("@")[0] != pod_set}, self._claims)

    def add_eviction(self, key: str, time: float) -> bool:
        """Return whether the eviction is new. A deposed preemptor can repeat one that a budget has undone."""
        if is_new := time > self._evicted_at.get(key, -math.inf):
            self._evicted_at[key] = time
        return is_new

    def explain_withdrawal(self, key: str, reason: str) -> None:
        if (row := self._departures.rows.get(key)) is not None and (row.claim or row.stage.is_evicted):
            self._report.withdrawn_notices[key] = reason

    def record(self, grid: GridCache, time: float) -> list[Emit]:
        """Store all that has changed in a grid, and announce each pool whose number of replicas has."""
        changed = grid.state.commit()
        if not (changed or grid.unrecorded):
            return []
        keys = grid.unrecorded | {each.key: None for each in changed if isinstance(each, WorkerInfo)}
        # A worker's key is `tenant/name`, and a seat's has no slash.
        self._report.seats |= {key: self.seats.get(key) for key in grid.unrecorded if "/" not in key}
        grid.unrecorded.clear()
        for pool in {each.pool: None for each in changed if isinstance(each, Booking)}:
            claims = [(booking.node.name, booking.due) for booking in pool.claims]
            if pool.whole is grid.pools[pool.key].whole and claims != self._claims.get(pool.id, []):
                self._claims[pool.id] = claims
        for key in [key for key in keys if key not in grid.state.workers]:
            self._put_departure(key, None)
            self._evicted_at.pop(key, None)
        workers = [worker for key in keys if (worker := grid.state.workers.get(key))]
        kept = {pool_of(w.pool.key) for w in workers if w.stage.is_replica and self._was_exiting(w.key)}
        exiting = self._record_departures(workers, time)
        replicas = _replicas_by_pool(grid.state.dirty.pools)
        growth = {key: count - self._replicas.get(key, 0) for key, count in replicas.items()}
        # Decreases come first, so that a reader who adds up the replicas never sees more than the capacity.
        pools = sorted((key for key in growth if growth[key] or key in exiting), key=growth.__getitem__)
        # A Pool with a selector is announced for the pod set that has changed last.
        named = {pool_of(w.pool.key): w.pool.whole.first for w in workers}
        emits = (
            self._announce(
                named.get(key) or _any_of(key, grid), replicas[key], exiting[key], kept=key in kept
            )
            for key in pools
        )
        return list(filter(None, emits))

    def report(self, *, full: bool) -> PlanReport:
        for key in self.spared.expired():
            self._put_departure(key, None)
        report, self._report = self._report, PlanReport()
        report.departures = self._departures.take_delta(full=full)
        if full:
            # Only a disruption budget undoes an eviction, and the preemptor may have been down when one did.
            undone = {key: "DisruptionBudget" for key in self._evicted_at if not self._was_exiting(key)}
            return PlanReport(True, dict(self.seats), report.departures, undone | report.withdrawn_notices)
        return report

    def _record_departures(self, workers: list[WorkerInfo], time: float) -> dict[str, list[WorkerInfo]]:
        """Return, by Pool, the workers that have just begun to exit."""
        exiting: defaultdict[str, list[WorkerInfo]] = defaultdict(list)
        removes_idle = any(worker.stage.is_removed for worker in workers)
        # Smaller workers come first, which is the order in which notices with one deadline count as borrowed.
        for worker in sorted(workers, key=lambda each: each.size):
            if worker.stage.is_exiting and not self._was_exiting(worker.key):
                exiting[pool_of(worker.pool.key)].append(worker)
            before = self._departures.rows.get(worker.key)
            self._put_departure(worker.key, departure_to_report(worker, before, time, removes_idle))
        return exiting

    def _was_exiting(self, key: str) -> bool:
        return stage_of(self._departures.rows.get(key)).is_exiting

    def _put_departure(self, key: str, departure: Departure | None) -> None:
        if self._departures.put(key, departure):
            self.spared.track(key, departure)

    def _announce(
        self, pool: PoolInfo, replicas: int, exiting: list[WorkerInfo], *, kept: bool
    ) -> Emit | None:
        previous = self._replicas.get(key := pool_of(pool.key), 0)
        remove = [name_of(w.key) for w in exiting if w.stage.is_removed and w.key not in self.seats]
        if replicas == previous and not remove:
            return None
        self._replicas[key] = replicas
        fewer = next(
            (w.departure.reason for w in exiting if w.departure), "JobEnded" if pool.pods else "WorkerLost"
        )
        reason, message = _why_more(pool, kept=kept) if replicas > previous else _why_fewer(pool, fewer)
        event = ReplicaChange(
            pool=name_of(key),
            tenant=pool.tenant.name,
            replicas=replicas,
            previous=previous,
            remove=remove,
            reason=reason,
            message=message,
        )
        return Emit(event, next((w.claim for w in exiting if w.claim), pool.demand).cause)


def _replicas_by_pool(parts: Iterable[PoolInfo]) -> dict[str, int]:
    replicas: dict[str, int] = {}
    for part in parts:
        key = pool_of(part.key) if part.pods else part.key
        replicas[key] = replicas.get(key, 0) + part.workers.replicas
    return replicas


def _any_of(key: str, grid: GridCache) -> PoolInfo:
    return grid.pools.get(key) or next(pool for pool in grid.state.dirty.pools if pool_of(pool.key) == key)


def _why_more(pool: PoolInfo, *, kept: bool) -> tuple[str, str]:
    tasks, needed, share = pool.demand.open_tasks, pool.whole.needed, pool.whole.share
    if kept:
        return "Kept", "A worker that was to go has taken a task, or a disruption budget protects it."
    if pool.pods:
        return "TasksOpen", "Pods that waited at the gate have room."
    if pool.whole.dedicated and pool.whole.replicas > needed:
        return "Placement", "A task with a placement gets workers of its own."
    if needed >= pool.whole.replicas > pool.whole.minimum:
        if pool.whole.fallback >= pool.whole.replicas > pool.whole.workers_for(tasks):
            return "Fallback", f"A source cannot be read, and its fallbackReplicas is {pool.whole.fallback}."
        counts = f"Open tasks: {tasks}; workers needed: {needed}; its share: {share}."
        return "TasksOpen", counts + sizing_notes(pool)
    if (window := pool.window) and window.min_replicas is not None:
        return "Schedule", f"Its minimum is {pool.spec.min_replicas} in {describe_window(window)}."
    return "Minimum", f"Its minimum is {pool.spec.min_replicas}."


def _why_fewer(pool: PoolInfo, reason: str) -> tuple[str, str]:
    return reason, _WHY_FEWER[reason] + (sizing_notes(pool) if reason in ("Idle", "OverLimit") else "")

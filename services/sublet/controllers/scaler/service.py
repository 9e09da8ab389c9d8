"""The scaler's controller. It reads demand and the cluster, and reports seats and departures.

Each step syncs the cache of every grid, plans the grids if anything calls for that, and then stores and
reports what has changed.
"""

import math
from collections import Counter
from collections.abc import Sequence

from sublet.api.envelope import Envelope
from sublet.api.events import REMOVED_AS_IDLE, Eviction
from sublet.api.policy import Grid, key_of
from sublet.controllers.framework.cache import Cache, CacheChanges
from sublet.controllers.framework.controller import AT_ONCE, Input, Now, Output, Resync, Shard, earliest
from sublet.controllers.framework.keys import pool_of, tenant_of
from sublet.controllers.framework.messages.balancer import BalancerReport
from sublet.controllers.framework.messages.gangs import ReserverReport
from sublet.controllers.framework.messages.scaler import ActuationFailure, PlanReport
from sublet.controllers.framework.name_reuse import NameReuseGuard
from sublet.controllers.framework.store import Store, keep_only
from sublet.controllers.framework.work_budget import WorkBudget
from sublet.controllers.scaler.cache.grid import GridCache
from sublet.controllers.scaler.cache.lagging import tenants_behind
from sublet.controllers.scaler.cache.task_gaps import TaskGaps
from sublet.controllers.scaler.decisions import DecisionStore
from sublet.controllers.scaler.gangs.allocations import AllocationStore
from sublet.controllers.scaler.plan import GridPlanner
from sublet.controllers.scaler.pod_health.monitor import HealthMonitor
from sublet.controllers.scaler.preemption.clearance import Clearances
from sublet.controllers.scaler.preemption.late_starts import LateStarts
from sublet.controllers.scaler.quota.history import RecentUse, UseHistory
from sublet.controllers.scaler.quota.in_force import ReservationsInForce, Seniority
from sublet.controllers.scaler.scheduling.lending import RoomCollection
from sublet.controllers.scaler.scheduling.relocation import StoredNomination
from sublet.controllers.scaler.scheduling.shares import ShareUpdater
from sublet.controllers.scaler.status.reporter import StatusReporter
from sublet.controllers.scaler.stockout import FlavorStockouts, Stockout, Stockouts

WORK_PER_PLAN = 500
"""About how many workers a live scaler adds or removes in one grid before it reads its input again."""
_CLAIMS_PER_UNIT = 10


class Scaler:
    def __init__(self, store: Store, shard: Shard) -> None:
        self.cache = cache = Cache()
        self.is_watched = False
        """Whether anyone can read pool summaries. In a simulation nobody can, which saves the work."""
        self.work_per_plan = math.inf
        """A step takes no time in a simulation, so there a plan does all its work at once."""
        self.planners: list[GridPlanner] = []
        self._decisions = DecisionStore(store)
        self._allocations = AllocationStore(store)
        self._seniority = store.table("seniority", Seniority)
        self._collections = store.table("collections", RoomCollection)
        self._nominations = store.table("nominations", StoredNomination)
        self._recent_use = store.table("recent-use", RecentUse)
        self._monitor = HealthMonitor(cache, store)
        self._status = StatusReporter(store, cache, self._monitor)
        self._stockouts = Stockouts(cache, store.table("stockouts", Stockout), self._status.waits)
        self._flavor_stockouts = FlavorStockouts(store.table("flavor-stockouts", float), self._monitor)
        self._clearances = Clearances(store, cache, self._monitor)
        self._gaps = TaskGaps(cache)
        self._late_starts = LateStarts(store, cache)
        self._surplus_since: dict[str, list[float]] = {}
        """By pool that shrinks by its surplus, since when it has had each worker too many."""
        self._name_reuse = NameReuseGuard(store)
        self._needs_plan = False
        self._has_old_summaries = False
        """Whether a backlog has changed since the last plan, which alters only what a status shows."""
        self._is_unfinished = False
        self._knows_moves = False
        self._due: float | None = None
        self._reported_watermark = 0.0
        self._lagging: set[str] = set()

    def step(self, inputs: Sequence[Input], now: Now) -> list[Output]:
        inputs = self._name_reuse.filter(inputs, now)
        changes = self.cache.read(inputs)
        rebuild = changes.policy or changes.templates or any(map(self._has_changed_mode, self.planners))
        rebuild = rebuild or any(planner.grid.is_outdated_by(changes) for planner in self.planners)
        self._needs_plan |= self._sync(inputs, changes, now, rebuild=rebuild)
        outputs: list[Output] = [*self._late_starts.announce(inputs, changes, now)]
        self._has_old_summaries |= bool(changes.demand)
        self._needs_plan |= self._has_old_summaries and self._summaries_are_due(now)
        is_due = self._needs_plan or (self._due is not None and self._due <= now.watermark)
        if plans := is_due and not now.stale:
            outputs += self._plan(now)
        for planner in self.planners:
            outputs += self._decisions.record(planner.grid, now.time)
            if plans:
                planner.grid.state.dirty.drop_settled()
                self._drop_pod_sets(planner.grid)
        self._is_unfinished = plans and self._needs_plan
        full = rebuild or Resync in map(type, inputs)
        return [*outputs, *self._report(now, full=full)]

    def next_deadline(self) -> float | None:
        if self._is_unfinished:
            return AT_ONCE
        return earliest([self._due, self._gaps.timers.next_due(), self._name_reuse.next_due()])

    def claims(self) -> dict[str, int]:
        """By pool, how many workers wait for reserved capacity to be taken back."""
        claims = Counter[str]()
        for pool in (pool for planner in self.planners for pool in planner.grid.state.dirty.pools):
            claims[pool_of(pool.key)] += len(pool.claims)
        return +claims

    def _drop_pod_sets(self, grid: GridCache) -> None:
        for key in grid.pod_sets.drop_unreported():
            self._recent_use.pop(key, None)
            for keeper in (self._monitor, self._status, self._decisions):
                keeper.forget(key)

    def _sync(self, inputs: Sequence[Input], changes: CacheChanges, now: Now, *, rebuild: bool) -> bool:
        """Bring every grid's state up to date, and return whether anything calls for a plan."""
        changed = self._monitor.sync(changes, self._clearances.pods_ahead.rows, now.time)
        uncertain = self._workers_to_recheck(inputs, changes, now)
        if now.lagging or self._lagging:
            # A scale-down that waits for a tenant to catch up has no deadline.
            changed |= not self._lagging <= now.lagging.keys()
            self._lagging = set(now.lagging)
        if rebuild:
            self._rebuild(now.time)
        for each in inputs:
            if isinstance(each, ReserverReport):
                self._allocations.apply(each)
                changed |= bool(self.cache.gangs)
            elif isinstance(each, BalancerReport):
                changed |= bool(changes.moves) or (each.full and not self._knows_moves)
                self._knows_moves |= each.full
        for planner in self.planners:
            changed |= not rebuild and planner.grid.sync_pod_sets(changes, now.time)
            planner.gangs.sync(changes)
            for key in uncertain:
                planner.grid.sync_activity(key, now.time)
            changed |= rebuild | planner.grid.sync(changes, now.time)
            changed |= self._apply_outcomes(planner.grid, inputs, now.time)
            planner.moves.sync(changes)
        return changed or bool(uncertain)

    def _workers_to_recheck(self, inputs: Sequence[Input], changes: CacheChanges, now: Now) -> list[str]:
        """The workers that may have become busy or idle with no event of their own."""
        for planner in self.planners:
            self._gaps.sync(changes, planner.grid.state.workers, now.time)
        cache, workers = self.cache, list(self._gaps.timers.pop_due(now))
        behind = tenants_behind(cache, inputs, now)
        flipped, cache.tenants_behind = behind ^ cache.tenants_behind, behind
        if cache.events_hidden != now.events_hidden:
            cache.events_hidden = now.events_hidden
            return list(cache.worker_pods)
        return (
            workers + [key for key in cache.worker_pods if tenant_of(key) in flipped] if flipped else workers
        )

    def _apply_outcomes(self, grid: GridCache, inputs: Sequence[Input], time: float) -> bool:
        """Apply the preemptor's evictions and the actuator's failures. Return whether there were any."""
        found = False
        for each in inputs:
            if isinstance(each, ActuationFailure):
                found = True
                grid.on_actuation_failure(each, time)
                self._decisions.spared.reinstate(grid.state)
                if each.why == "budget":
                    self._decisions.explain_withdrawal(each.key, "DisruptionBudget")
            elif isinstance(each, Envelope) and isinstance(event := each.event, Eviction):
                if event.reason == REMOVED_AS_IDLE:
                    continue
                found = True
                key = key_of(event.tenant or "", event.worker)
                seen, worker = self.cache.worker_pods.get(key), grid.state.workers.get(key)
                is_same_pod = seen is not None and seen.pod.uid == event.uid
                if worker and is_same_pod and self._decisions.add_eviction(key, each.time):
                    grid.departures.on_eviction(worker, time)
        return found

    def _rebuild(self, time: float) -> None:
        """Build every grid's state again, from the cache and the stored decisions."""
        cache, policy, seats = self.cache, self.cache.policy, self._decisions.seats
        planned = set(cache.planned_keys())
        keep_only({key for key, seat in seats.items() if seat.pool in planned}, seats)
        self._stockouts.forget_deleted()
        grids = [GridCache(g, cache, seats, self._gaps, elastic=self._is_elastic(g)) for g in policy.grids]
        self._flavor_stockouts.restore(grids)
        for grid in grids:
            grid.load([planner.grid for planner in self.planners], time)
            self._decisions.restore(grid, time)
            grid.nodes.measure_capacity()
            grid.review_seats(time)
        self._decisions.forget_all_but(grids)
        self._status.forget_deleted()
        self._monitor.on_rebuild()
        keep_only(policy.pool_keyed, self._surplus_since)
        keep_only(policy.tenant_named, self._seniority)
        keep_only(policy.tenant_named.keys() | policy.pool_keyed.keys() | planned, self._recent_use)
        self._allocations.keep_only(planned, {pool.key for pool in policy.pools if pool.spec.selector}, time)
        keep_only(
            {pool.id for grid in grids for pool in grid.state.pools}, self._collections, self._nominations
        )
        self.planners = []
        for grid in grids:
            reservations = ReservationsInForce(grid.policy, cache, self._seniority, time)
            shares = ShareUpdater(grid, reservations, UseHistory(self._recent_use))
            planner = GridPlanner(
                grid,
                cache,
                shares,
                self._allocations,
                self._monitor,
                self._surplus_since,
                self._collections,
                self._nominations,
            )
            self.planners.append(planner)
        pending = {gang.key for planner in self.planners for gang in planner.gangs.pending()}
        keep_only(pending | cache.gangs.keys(), self._allocations.claims, self._allocations.flavors)

    def _is_elastic(self, grid: Grid) -> bool:
        return grid.spec.elastic and not self._stockouts.has(grid.name)

    def _has_changed_mode(self, planner: GridPlanner) -> bool:
        return planner.grid.elastic != self._is_elastic(planner.grid.policy)

    def _plan(self, now: Now) -> list[Output]:
        self._needs_plan = self._has_old_summaries = False
        outputs: list[Output] = []
        due, summarize = None, self.is_watched or bool(self.cache.validations)
        for planner in self.planners:
            # Every plan goes through the open claims, and small slices would spend all their time on that.
            claims = sum(len(pool.claims) for pool in planner.grid.state.dirty.pools)
            budget = WorkBudget(self.work_per_plan + claims // _CLAIMS_PER_UNIT)
            grid, cycle = planner.grid, planner.plan(now, budget, knows_moves=self._knows_moves)
            self._needs_plan |= bool(budget.deferred)
            for worker in cycle.unborrowed:
                self._decisions.explain_withdrawal(worker.key, "NotBorrowed")
            outputs += self._status.explain_pools(grid, cycle.unplaced, summarize=summarize)
            self._status.explain_gangs(grid, planner.gangs)
            overdue_at = self._status.count_waits(grid.state, planner.gangs.reserved_waiting(), now)
            outputs += self._status.announce(grid.state, planner.shares.reservations.statuses, now)
            times = [due, planner.due, overdue_at, self._stockouts.review(grid, now)]
            if self._has_changed_mode(planner):
                due = now.time
            else:
                due = earliest([*times, self._flavor_stockouts.review(grid, now)])
        grids = [planner.grid for planner in self.planners]
        self._clearances.review(grids, self._allocations.by_gang.values(), now.time, self.work_per_plan)
        self._due = earliest([due, self._monitor.next_due()])
        return outputs + self._allocations.explain([p.gangs.delays_of_tasks() for p in self.planners])

    def _summaries_are_due(self, now: Now) -> bool:
        """Summaries change with every task, and a report wakes five readers. So they wait for a watermark."""
        return now.watermark > self._reported_watermark or now.watermark == now.time

    def _report(self, now: Now, *, full: bool) -> list[PlanReport]:
        report = self._decisions.report(full=full)
        self._late_starts.on_report(report, now.time)
        self._allocations.add_to(report)
        self._clearances.add_to(report)
        report.reservations = self._status.reservations.take_delta(full=full)
        has_changes = report.has_changes
        if has_changes or self._summaries_are_due(now):
            report.pool_summaries = self._status.summaries.take_delta(full=full)
            report.pod_waits = self._status.pod_waits.take_delta(full=full)
        self._reported_watermark = now.watermark
        return [report] if has_changes or report.pool_summaries or report.pod_waits else []

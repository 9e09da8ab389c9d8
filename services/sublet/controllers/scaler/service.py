"""The scaler's core: demand and the cluster in; seats, departures and `replica-change` out."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from sublet.api.envelope import Envelope
from sublet.api.events import REMOVED_AS_IDLE, Eviction
from sublet.api.policy import Grid, key_of
from sublet.controllers.framework.cache import Cache, CacheChanges
from sublet.controllers.framework.controller import (
    Input,
    Now,
    OperatorWarning,
    Output,
    Resync,
    Shard,
    earliest,
)
from sublet.controllers.framework.messages.balancer import BalancerReport
from sublet.controllers.framework.messages.gangs import ReserverReport
from sublet.controllers.framework.messages.scaler import ActuationFailure, PlanReport, Seat
from sublet.controllers.framework.name_reuse import NameReuseGuard
from sublet.controllers.framework.store import Store
from sublet.controllers.scaler.cache.grid import GridCache
from sublet.controllers.scaler.cache.model import NodeInfo, PoolInfo
from sublet.controllers.scaler.cache.task_gaps import TaskGaps
from sublet.controllers.scaler.decisions import DecisionStore
from sublet.controllers.scaler.gangs.placer import Placer
from sublet.controllers.scaler.gangs.sites import Sites
from sublet.controllers.scaler.pod_health.monitor import HealthMonitor
from sublet.controllers.scaler.preemption.clearance import Clearances
from sublet.controllers.scaler.preemption.late_starts import LateStarts
from sublet.controllers.scaler.quota.in_force import Reservations, Seniority
from sublet.controllers.scaler.scheduling.cycle import SchedulingCycle
from sublet.controllers.scaler.scheduling.moves import WorkerMoves
from sublet.controllers.scaler.scheduling.rollout import retire_outdated, serve_rollout_notices
from sublet.controllers.scaler.scheduling.scale_down import (
    drain_passed_over,
    drain_surplus,
    remove_long_idle,
    return_within_limits,
)
from sublet.controllers.scaler.scheduling.shares import ShareUpdater
from sublet.controllers.scaler.status.obstacles import obstacle
from sublet.controllers.scaler.status.reservations import Promises
from sublet.controllers.scaler.status.stockout import Stockout, Stockouts
from sublet.controllers.scaler.status.summary import standing_of, why_late


class _Grid(NamedTuple):
    policy: Grid
    survey: GridCache
    reservations: Reservations
    shares: ShareUpdater
    placer: Placer
    cooling: WorkerMoves


class Scaler:
    def __init__(self, store: Store, shard: Shard) -> None:
        self._name_reuse = NameReuseGuard(store)
        self._cache = Cache()
        self._minutes, self._allocations = DecisionStore(store), Sites(store)
        self._monitor = HealthMonitor(self._cache, store)
        self._promises = Promises(store, self._cache, self._monitor)
        self._stockouts = Stockouts(self._cache, store.table("stockouts", Stockout), self._promises.waits)
        self._seniority = store.table("seniority", Seniority)
        self._clearances = Clearances(store, self._cache, self._monitor)
        self._gaps, self._late_starts = TaskGaps(self._cache), LateStarts(store, self._cache)
        self._grids: list[_Grid] = []
        self._obstacles: dict[str, OperatorWarning | None] = {}
        self._unplanned = self._knows_moves = False
        self._due: float | None = None
        self._heard = 0.0
        self.is_watched = False
        """Whether people may ask where a pool stands. In a simulation nobody can, which saves the work."""

    def step(self, inputs: Sequence[Input], now: Now) -> list[Output]:
        inputs = self._name_reuse.filter(inputs, now)
        changes = self._cache.read(inputs)
        anew = changes.policy or changes.templates or any(map(self._has_changed_mode, self._grids))
        self._unplanned |= self._monitor.see(changes, self._clearances.pods_ahead.rows, now.time)
        reconsidered = self._reconsider_idleness(changes, now)
        if anew:
            self._survey_anew(now.time)
        for each in inputs:
            if isinstance(each, ReserverReport):
                self._allocations.hear(each)
                self._unplanned |= bool(self._cache.gangs)
            elif isinstance(each, BalancerReport):
                self._knows_moves |= each.full
                self._unplanned |= each.full or bool(each.moves)
        for grid in self._grids:
            survey, placer, cooling = grid.survey, grid.placer, grid.cooling
            placer.see(changes.gangs)
            for key in reconsidered:
                survey.see_activity(key, now.time)
            self._unplanned |= (
                anew | self._follow(survey, changes, now.time) | self._hear(survey, inputs, now.time)
            )
            cooling.see(
                [*changes.node_loads, *changes.nodes] if self._cache.node_loads else changes.node_loads
            )
        outputs: list[Output] = [*self._late_starts.announce(inputs, changes, now)]
        is_due = self._unplanned or (self._due is not None and self._due <= now.watermark)
        if plans := is_due and not now.stale:
            self._unplanned, self._due = False, None
            for grid in self._grids:
                outputs += self._plan(grid, now)
            self._clearances.review(
                [grid.survey for grid in self._grids], self._allocations.of.values(), now.time
            )
            self._due = earliest([self._due, self._monitor.due])
            outputs += self._allocations.explain([grid.placer.delays for grid in self._grids])
        for grid in self._grids:
            outputs += self._minutes.take(grid.survey, now.time)
            if plans:
                grid.survey.room.agenda.drop_settled()
        return [*outputs, *self._report(now, full=anew or any(isinstance(each, Resync) for each in inputs))]

    def _reconsider_idleness(self, changes: CacheChanges, now: Now) -> list[str]:
        """Return the workers that may have become busy or idle with no event of their own."""
        for grid in self._grids:
            self._gaps.see(changes, grid.survey.workers, now.time)
        workers = self._gaps.take_ended(now.watermark)
        if self._cache.events_hidden != now.events_hidden:
            self._cache.events_hidden = now.events_hidden
            workers = list(self._cache.worker_pods)
        self._unplanned |= bool(workers)
        return workers

    def _report(self, now: Now, *, full: bool) -> list[PlanReport]:
        report = self._minutes.report(full=full)
        self._late_starts.see_plan(report, now.time)
        self._allocations.add_to(report)
        self._clearances.add_to(report)
        report.reservations = self._promises.statuses.take(full=full)
        has_changes = report.has_changes
        # Standings change with every task, and each report wakes five readers. Alone, they wait for a pulse.
        if has_changes or now.watermark > self._heard or now.watermark == now.time:
            report.pool_summaries |= self._minutes.take_pool_summaries()
        self._heard = now.watermark
        return [report] if has_changes or report.pool_summaries else []

    @property
    def cache(self) -> Cache:
        return self._cache

    def claims(self) -> dict[str, int]:
        """By pool, how many workers wait for reserved room to be taken back."""
        pools = (pool for grid in self._grids for pool in grid.survey.room.agenda.pools)
        return {pool.key: len(pool.claims) for pool in pools if pool.claims}

    def next_deadline(self) -> float | None:
        return earliest([self._due, self._gaps.due, self._name_reuse.next_due()])

    def _survey_anew(self, time: float) -> None:
        cache, seats = self._cache, self._minutes.seats
        for key in [key for key, seat in seats.items() if seat.pool not in cache.policy.pool_keyed]:
            del seats[key]
        filled = {worker_pod.pod.seat for worker_pod in cache.worker_pods.values()}
        self._stockouts.forget_the_deleted()
        surveys = [
            GridCache(grid, cache, seats, self._gaps, elastic=self._is_elastic(grid))
            for grid in cache.policy.grids
        ]
        for survey in surveys:
            for key in survey.pools:
                survey.see_target(key)
                survey.see_demand(key, time)
            for key, seat in seats.items():
                if seat.pool in survey.pools and key not in filled:
                    survey.add_seat(key, seat, time)
            for key in cache.worker_pods:
                survey.see_worker_pod(key, time)
            for earlier in self._grids:
                survey.inherit(earlier.survey)
            self._minutes.restore(survey, time)
            survey.terrain.measure_capacity()
            survey.review_seats(time)
        self._minutes.forget_all_but(surveys)
        self._obstacles = {
            key: each for key, each in self._obstacles.items() if key in cache.policy.pool_keyed
        }
        self._promises.forget_the_deleted()
        self._monitor.start_over()
        for name in self._seniority.keys() - cache.policy.tenant_named.keys():
            del self._seniority[name]
        self._allocations.keep_only(cache.policy.pool_keyed, cache.gangs, time)
        self._grids = []
        for grid, survey in zip(cache.policy.grids, surveys, strict=True):
            reservations = Reservations(grid, cache, survey.room, self._seniority, time)
            shares, cooling = (
                ShareUpdater(survey.room, reservations),
                WorkerMoves(survey, cache, grid.spec.grace),
            )
            placer = Placer(survey, shares, cache, self._allocations)
            self._grids.append(_Grid(grid, survey, reservations, shares, placer, cooling))

    def _is_elastic(self, grid: Grid) -> bool:
        return grid.spec.elastic and not self._stockouts.has(grid.name)

    def _has_changed_mode(self, grid: _Grid) -> bool:
        return grid.survey.elastic != self._is_elastic(grid.policy)

    def _follow(self, survey: GridCache, changes: CacheChanges, time: float) -> bool:
        """Returns whether anything has changed that could alter a decision."""
        for name in changes.nodes:
            survey.terrain.see(name)
        if changes.nodes and survey.room.topology is not None:
            survey.room.topology.forget_nodes()
        for key in changes.demand:
            survey.see_demand(key, time)
        workers = [
            key
            for key, before in changes.worker_pods.items()
            if any(
                worker_pod and worker_pod.is_worker
                for worker_pod in (before, self._cache.worker_pods.get(key))
            )
        ]
        for key in workers:
            survey.see_worker_pod(key, time)
        for key in changes.activity:
            survey.see_activity(key, time)
        rolling = [key for key in (*changes.targets, *changes.peers) if survey.see_target(key)]
        return any(
            (changes.nodes, changes.demand, workers, changes.activity, changes.gangs, changes.peers, rolling)
        )

    def _hear(self, survey: GridCache, inputs: Sequence[Input], time: float) -> bool:
        heard = False
        for each in inputs:
            if (
                isinstance(each, Envelope)
                and isinstance(each.event, Eviction)
                and each.event.reason != REMOVED_AS_IDLE
            ):
                heard = True
                key = key_of(each.event.tenant or "", each.event.worker)
                is_there = (
                    worker_pod := self._cache.worker_pods.get(key)
                ) and worker_pod.pod.uid == each.event.uid
                if is_there and key in survey.workers and self._minutes.note_eviction(key, each.time):
                    survey.see_eviction(key, time)
            elif isinstance(each, ActuationFailure):
                heard = True
                survey.see_actuation_failure(each, time)
                self._minutes.reinstate(survey)
                if each.why == "budget":
                    self._minutes.explain_pardon(each.key, "DisruptionBudget")
        return heard

    def _plan(self, grid: _Grid, now: Now) -> list[Output]:
        survey, shares, placer, cooling = grid.survey, grid.shares, grid.placer, grid.cooling
        room, stirred = survey.room, list(survey.stirred.values())
        survey.stirred.clear()
        survey.sound_alarms(now.watermark)
        self._monitor.attend(survey, now.watermark, now.time)
        survey.terrain.measure_capacity()
        placer.admit(now.time)
        shares.update(now.time)
        plan = SchedulingCycle(
            room, partial(self._give_seat, survey, now.time), self._monitor.seats_to_try, stirred, now.time
        )
        cooling.move(plan.donors, now.time, informed=self._knows_moves)
        plan.make(placer.serve)
        freed = placer.settle(plan.donors, {pool: plan.lacking(pool) for pool in plan.unplaced})
        for worker in plan.unborrowed:
            self._minutes.explain_pardon(worker.key, "NotBorrowed")
        times = [self._due, survey.next_alarm(), now.time if freed else placer.due, grid.reservations.due]
        for pool in room.agenda.pools:
            if pool.replicas > pool.share and (pool.idle or stirred or pool.drains_unseen):
                return_within_limits(room, pool, plan.donors, stirred)
                times.append(remove_long_idle(pool, plan.donors, now.watermark))
            drain_passed_over(pool, plan.donors)
            if pool.drains_unseen:
                times.append(drain_surplus(pool, plan.donors, now))
            if pool.rolling and not (health := self._monitor.health_of(pool.key)).is_failing:
                retire_outdated(pool, self._cache, plan.donors, health.starts)
            if pool.draining:
                serve_rollout_notices(room, pool, self._cache, grid.policy.spec.grace, now.time)
        self._due = earliest(times)
        return self._explain(grid, plan.unplaced, now)

    def _explain(self, grid: _Grid, unplaced: list[PoolInfo], now: Now) -> list[Output]:
        """Say where each pool and tenant stands once the plan is made."""
        cache, monitor, room, outputs = self._cache, self._monitor, grid.survey.room, list[Output]()
        for pool in room.agenda.pools:
            remark = obstacle(pool, cache, grid.survey, monitor, unplaced=pool in unplaced)
            if remark is not None and remark != self._obstacles.get(pool.key):
                outputs.append(remark)
            self._obstacles[pool.key] = remark
            if self.is_watched or cache.validations:
                self._minutes.note_standing(pool.key, standing_of(pool, room, cache, monitor, remark))
        promised = self._promises.count_waits(room, grid.placer.reserved_waiting(), self._obstacles, now.time)
        times = [self._due, *(due for due in promised if due > now.watermark)]
        outputs += self._promises.announce(
            room,
            grid.reservations.statuses,
            lambda pool: why_late(pool, cache, monitor, self._obstacles[pool.key]),
            now.watermark,
        )
        if grid.policy.spec.elastic:
            times.append(self._stockouts.review(grid.policy.name, grid.survey, now.watermark, now.time))
        self._due = now.time if self._has_changed_mode(grid) else earliest(times)
        return outputs

    def _give_seat(self, survey: GridCache, time: float, pool: PoolInfo, node: NodeInfo) -> None:
        seat = Seat(
            pool.key, node.name, pool.cause, self._cache.node_token(pool.spec.token), pool.fingerprint
        )
        if steered := next((each for each in pool.bound_for if each[0] is node), None):
            pool.bound_for.remove(steered)
        survey.give_seat(f"seat-{self._allocations.new_id(time)}", seat, time)

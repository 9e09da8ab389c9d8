"""Computes a run's figures from its public events and the sizes of its nodes."""

import heapq
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import pairwise
from statistics import fmean

from sublet.accounting.amounts import ReservationSchedule, flavored_names, left_by_others
from sublet.accounting.tree import TenantTree
from sublet.adapters.display.charts import Steps
from sublet.api import events
from sublet.api.envelope import OBSERVER_SOURCE, Envelope
from sublet.api.policy import Policy, key_of
from sublet.api.policy.flavors import counted_in, flavor_of
from sublet.controllers.framework.cluster import Node
from sublet.controllers.framework.controller import OperatorWarning
from sublet.controllers.framework.resources import Resources, thousandths
from sublet.simulation.results.model import Figures, FlavorFigures, RunResult, TenantResult
from sublet.simulation.results.reserved_waits import ReservedWaits, update_waits
from sublet.simulation.results.team_demand import TeamDemand
from sublet.simulation.results.tenant_stats import OpenTask, TenantStats

_RUNNING = ("ready", "leaving")


class ResultCollector:
    def __init__(
        self,
        policy: Policy,
        start: float,
        nodes: Mapping[str, Node],
        flavors: Mapping[str, Sequence[str | None]],
    ) -> None:
        """`flavors` has those on which each pool can run."""
        self._policy = policy
        self._start = start
        self._nodes = nodes
        self._tree = TenantTree(policy)
        self._schedule = ReservationSchedule(policy)
        names = {grid.name: flavored_names(policy, grid) for grid in policy.grids}
        flavored = {grid.name: policy.flavored_resources(grid) for grid in policy.grids}
        self._tenants: dict[str, TenantStats] = {}
        for name in self._tree.in_order(policy.tenant_named):
            tenant = policy.tenant_named[name]
            grid = policy.grid_of[name].name
            demand = TeamDemand(policy.pools_of[name], flavors, flavored[grid])
            parent = self._tenants[tenant.spec.parent].waits if tenant.spec.parent else None
            waits = ReservedWaits(tenant.spec, demand, parent)
            self._tenants[name] = TenantStats(tenant, demand, waits, names[grid])
        self._workers: dict[str, events.WorkerChanged] = {}
        """The latest event of each worker that is not gone."""
        self._dirty: set[str] = set()
        """The top-level tenants in whose subtree the waits may have changed."""
        self.warnings: dict[str, OperatorWarning] = {}
        """One warning for each cause of a refused task, or of a placed task that expired."""
        self._time = self._last_finish = 0.0
        self._last_event_at = -math.inf
        self._reserved_until = start
        self._pool_windows = sorted((start, name) for name in self._tenants)
        self._advance_to(0)

    def on_event(self, envelope: Envelope) -> None:
        if envelope.time != self._last_event_at:
            self._last_event_at = envelope.time
            if (since_start := round(envelope.time - self._start, 6)) != self._time:
                self._advance_to(since_start)
        event = envelope.event
        time = self._time
        if (stats := self._tenants.get(tenant := getattr(event, "tenant", ""))) is None:
            return
        if envelope.source == OBSERVER_SOURCE and isinstance(event, events.TaskEvent):
            return  # A row may take several pods, so its Job reports for it.
        path = self._tree.path(tenant)
        self._dirty.add(path[-1])
        match event:
            case events.TaskSubmitted():
                self._submit(stats, event)
            case events.HoldChanged(state="draining"):
                stats.demand.held[event.task] = [self._size_of_node(name, stats) for name in event.nodes]
            case events.HoldChanged(state="released"):
                del stats.demand.held[event.task]
            case events.TaskEvent() if known := stats.open.get(event.task):
                self._task_changed(stats, known, event)
            case events.WorkerChanged():
                self._worker_changed(stats, event)
            case events.Notice(state="served") | events.Eviction():
                for level in map(self._tenants.__getitem__, path):
                    (level.notices if isinstance(event, events.Notice) else level.evictions)[time] += 1

    def _submit(self, stats: TenantStats, event: events.TaskSubmitted) -> None:
        stats.tasks += 1
        task = stats.open[event.task] = OpenTask(event, self._time)
        if event.own_pod:
            stats.assign_pool(task, self._policy.pool_keyed[key_of(event.tenant, str(event.pool))])
        elif len(pools := self._policy.task_pools_of[event.tenant]) == 1:
            stats.assign_pool(task, pools[0])

    def _advance_to(self, time: float) -> None:
        """Also apply the schedules up to `time`, because their windows open and close with no event."""
        self._close_instant()
        windows = self._pool_windows
        while windows and (at := min(windows[0][0], self._reserved_until)) <= self._start + time:
            self._time = at - self._start
            if at == self._reserved_until:
                self._follow_reservations(at)
            while windows[0][0] == at:
                name = windows[0][1]
                heapq.heapreplace(windows, (self._tenants[name].demand.follow_schedules(at), name))
                self._dirty.add(self._tree.path(name)[-1])
            self._close_instant()
        self._time = time

    def _follow_reservations(self, at: float) -> None:
        reservations, self._reserved_until = self._schedule.at(at)
        left = left_by_others(self._policy, reservations, list(self._nodes.values()))
        for name, stats in self._tenants.items():
            if (reservations[name], left[name]) != (stats.reservation, stats.waits.left_by_others):
                stats.waits.left_by_others = left[name]
                stats.reserve(reservations[name], self._time)
                self._dirty.add(self._tree.path(name)[-1])

    def _close_instant(self) -> None:
        for top in self._dirty:
            update_waits([self._tenants[name].waits for name in self._tree.subtree(top)], self._time)
        self._dirty.clear()

    def _size_of_node(self, name: str, stats: TenantStats) -> Resources:
        node = self._nodes[name]
        flavor = flavor_of(node.labels, self._policy.grid_of[stats.tenant.name].spec.flavors)
        return counted_in(node.allocatable, flavor, stats.demand.flavored)

    def _task_changed(self, stats: TenantStats, task: OpenTask, event: events.TaskEvent) -> None:
        placement = task.event.placement
        match event:
            case events.TaskRouted():
                stats.assign_pool(task, self._policy.pool_keyed[key_of(event.tenant, event.pool)])
            case events.TaskStarted():
                worker = self._workers.get(key := key_of(event.tenant, event.worker))
                if worker is None and task.pool:
                    worker = self._workers.get(f"{key}.{task.pool.metadata.namespace}")
                stats.start(task, event.worker, worker.flavor if worker else None, self._time)
            case events.HoldChanged(state="granted") if placement and placement.bare:
                for node in event.nodes:
                    stats.start(task, node, None, self._time)
            case events.TaskFinished() | events.TaskEnded():
                stats.finish(task, event, self._time)
        never_ran = ("refused", "expired") if placement else ("refused",)
        if isinstance(event, events.TaskEnded) and event.outcome in never_ran:
            sentence = f"Task {key_of(event.tenant, event.task)} ended {event.outcome}: {event.message}"
            self.warnings.setdefault(event.message, OperatorWarning(event.reason, sentence))

    def _worker_changed(self, stats: TenantStats, event: events.WorkerChanged) -> None:
        key = key_of(event.tenant, event.worker)
        before = self._workers.pop(key, None)
        after = None if event.state == "gone" else self._workers.setdefault(key, event)
        pool = key_of(event.tenant, event.pool)
        is_own_pod = self._policy.pool_keyed[pool].spec.selector is not None
        # A worker that has no node yet has no flavor either, so what it holds can change while it lives.
        is_resized = before is None or after is None or before.flavor != after.flavor
        for worker, sign in ((before, -1), (after, 1)):
            if worker is None:
                continue
            if worker.state in _RUNNING and not (worker.dedicated or is_own_pod):
                stats.demand.running[pool][worker.flavor] += sign
            if is_resized:
                size = stats.demand.size_of(pool, worker.flavor)
                if is_own_pod:
                    size = counted_in(
                        thousandths(worker.requests or {}), worker.flavor, stats.demand.flavored
                    )
                for level in self._tree.path(event.tenant):
                    self._tenants[level].count_worker(size, sign, self._time)

    def result(self, capacity_cores: float) -> RunResult:
        self._close_instant()
        tenants = list(self._tenants.values())
        self._last_finish = max((stats.last_finish for stats in tenants), default=0)
        outcomes = sum((stats.outcomes for stats in tenants), Counter[str]())
        results = [self._result_of(name, stats) for name, stats in self._tenants.items()]
        total = self._figures(tenants, capacity_cores)
        return RunResult(self._start, self._time, capacity_cores, results, total, dict(outcomes))

    def _result_of(self, name: str, stats: TenantStats) -> TenantResult:
        subtree = [self._tenants[each] for each in self._tree.subtree(name)]
        return TenantResult(
            name=name,
            reserved=stats.reserved["cpu"],
            cores=stats.held["cpu"],
            notices=list(stats.notices.items()),
            evictions=list(stats.evictions.items()),
            figures=self._figures(subtree, _time_average(stats.reserved["cpu"], self._last_finish)),
            position=self._tree.position(name),
            flavors={each: self._flavor_figures(stats, each) for each in stats.flavored_names},
        )

    def _flavor_figures(self, stats: TenantStats, resource: str) -> FlavorFigures:
        amounts = (stats.reserved[resource], stats.held[resource], stats.borrowed[resource])
        hours = (_time_average(each, self._time) * self._time / 3600 for each in amounts)
        return FlavorFigures(max(amount for _, amount in stats.held[resource]), *hours)

    def _figures(self, tenants: list[TenantStats], cores: float) -> Figures:
        delays = sorted(delay for stats in tenants for delay in stats.delays)
        tasks = sum(stats.tasks for stats in tenants)
        useful_s = sum(stats.useful_s for stats in tenants)
        teams = [stats for stats in tenants if stats.tenant.name not in self._policy.children_of]
        core_s = cores * self._last_finish
        return Figures(
            tasks=tasks,
            unfinished=tasks - len(delays),
            mean_delay_s=fmean(delays) if delays else None,
            p95_delay_s=delays[math.ceil(0.95 * len(delays)) - 1] if delays else None,
            utilisation=sum(stats.busy_core_s for stats in tenants) / core_s if core_s else None,
            evictions=sum(stats.evictions.total() for stats in teams),
            lost_work=sum(stats.lost_s for stats in tenants) / useful_s if useful_s else 0,
            longest_reserved_wait_s=max((stats.waits.longest_s for stats in tenants), default=0),
        )


def _time_average(steps: Steps, until: float) -> float:
    spans = pairwise([*((min(time, until), value) for time, value in steps), (until, 0)])
    return sum(value * (end - time) for (time, value), (end, _) in spans) / (until or 1)

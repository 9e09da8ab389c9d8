"""Computes a run's figures from its public events and the sizes of its nodes."""

import heapq
import math
from collections import Counter
from collections.abc import Mapping
from itertools import pairwise
from statistics import fmean

from sublet.adapters.display.charts import Steps
from sublet.api import events
from sublet.api.envelope import Envelope
from sublet.api.policy import Policy, key_of
from sublet.api.policy.schedule import reserved_at
from sublet.controllers.framework.cluster import Node
from sublet.controllers.framework.controller import OperatorWarning
from sublet.controllers.framework.resources import thousandths
from sublet.simulation.results.model import Figures, RunResult, TenantResult
from sublet.simulation.results.reserved_waits import ReservedWaits
from sublet.simulation.results.tenant_stats import OpenTask, TenantStats

_RUNNING = ("ready", "leaving")


class ResultCollector:
    def __init__(self, policy: Policy, start: float, nodes: Mapping[str, Node]) -> None:
        self._policy = policy
        self._start = start
        self._nodes = nodes
        self._tenants = {
            t.name: TenantStats(t, ReservedWaits(policy.pools_of[t.name])) for t in policy.tenants
        }
        self._states: dict[str, str] = {}
        self._dirty: dict[str, ReservedWaits] = {}
        self.warnings: dict[str, OperatorWarning] = {}
        """One warning for each cause of a refused task, or of a placed task that expired."""
        self._time = self._last_finish = 0.0
        self._last_event_at = -math.inf
        self._windows = sorted((start, name) for name in self._tenants)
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
        self._dirty[tenant] = stats.waits
        match event:
            case events.TaskSubmitted():
                stats.tasks += 1
                task = stats.open[event.task] = OpenTask(event, time)
                if len(pools := self._policy.pools_of[event.tenant]) == 1:
                    stats.assign_pool(task, pools[0])
            case events.HoldChanged(state="draining"):
                stats.waits.held[event.task] = [self._nodes[name].allocatable for name in event.nodes]
            case events.HoldChanged(state="released"):
                del stats.waits.held[event.task]
            case events.TaskEvent() if known := stats.open.get(event.task):
                self._task_changed(stats, known, event)
            case events.WorkerChanged():
                self._worker_changed(stats, event)
            case events.Notice(state="served"):
                stats.notices[time] += 1
            case events.Eviction():
                stats.evictions[time] += 1

    def _advance_to(self, time: float) -> None:
        """Also apply the schedules up to `time`, because their windows open and close with no event."""
        self._close_instant()
        while self._windows and (at := self._windows[0][0]) <= self._start + time:
            stats = self._tenants[name := self._windows[0][1]]
            self._time = at - self._start
            reserved, until = reserved_at(stats.tenant.spec, at)
            heapq.heapreplace(self._windows, (min(until, stats.waits.follow_schedules(at)), name))
            stats.reserved.append((self._time, reserved.get("cpu", 0)))
            stats.waits.reserved = thousandths(reserved)
            stats.waits.update(self._time)
        self._time = time

    def _close_instant(self) -> None:
        for waits in self._dirty.values():
            waits.update(self._time)
        self._dirty.clear()

    def _task_changed(self, stats: TenantStats, task: OpenTask, event: events.TaskEvent) -> None:
        placement = task.event.placement
        match event:
            case events.TaskRouted():
                stats.assign_pool(task, self._policy.pool_keyed[key_of(event.tenant, event.pool)])
            case events.TaskStarted():
                stats.start(task, event.worker, self._time)
            case events.HoldChanged(state="granted") if placement and placement.bare:
                for node in event.nodes:
                    stats.start(task, node, self._time)
            case events.TaskFinished() | events.TaskEnded():
                stats.finish(task, event, self._time)
        never_ran = ("refused", "expired") if placement else ("refused",)
        if isinstance(event, events.TaskEnded) and event.outcome in never_ran:
            sentence = f"Task {key_of(event.tenant, event.task)} ended {event.outcome}: {event.message}"
            self.warnings.setdefault(event.message, OperatorWarning(event.reason, sentence))

    def _worker_changed(self, stats: TenantStats, event: events.WorkerChanged) -> None:
        key = key_of(event.tenant, event.worker)
        pool = self._policy.pool_keyed[key_of(event.tenant, event.pool)]
        before = self._states.pop(key, "gone")
        if event.state != "gone":
            self._states[key] = event.state
        if not event.dedicated:
            stats.waits.running[pool.key] += (event.state in _RUNNING) - (before in _RUNNING)
        if change := (before == "gone") - (event.state == "gone"):
            since, cores = stats.cores[-1]
            if since == self._time:
                stats.cores.pop()
            cores += change * pool.spec.worker.requests.get("cpu", 0)
            stats.cores.append((self._time, round(cores, 3)))

    def result(self, capacity_cores: float) -> RunResult:
        self._close_instant()
        tenants = list(self._tenants.values())
        self._last_finish = max((stats.last_finish for stats in tenants), default=0)
        outcomes = sum((stats.outcomes for stats in tenants), Counter[str]())
        results = [
            TenantResult(
                name=stats.tenant.name,
                reserved=stats.reserved,
                cores=stats.cores,
                notices=list(stats.notices.items()),
                evictions=list(stats.evictions.items()),
                figures=self._figures([stats], _time_average(stats.reserved, self._last_finish)),
            )
            for stats in tenants
        ]
        total = self._figures(tenants, capacity_cores)
        return RunResult(self._start, self._time, capacity_cores, results, total, dict(outcomes))

    def _figures(self, tenants: list[TenantStats], cores: float) -> Figures:
        delays = sorted(delay for stats in tenants for delay in stats.delays)
        tasks = sum(stats.tasks for stats in tenants)
        useful_s = sum(stats.useful_s for stats in tenants)
        core_s = cores * self._last_finish
        return Figures(
            tasks=tasks,
            unfinished=tasks - len(delays),
            mean_delay_s=fmean(delays) if delays else None,
            p95_delay_s=delays[math.ceil(0.95 * len(delays)) - 1] if delays else None,
            utilisation=sum(stats.busy_core_s for stats in tenants) / core_s if core_s else None,
            evictions=sum(stats.evictions.total() for stats in tenants),
            lost_work=sum(stats.lost_s for stats in tenants) / useful_s if useful_s else 0,
            longest_reserved_wait_s=max((stats.waits.longest_s for stats in tenants), default=0),
        )


def _time_average(steps: Steps, until: float) -> float:
    spans = pairwise([*((min(time, until), value) for time, value in steps), (until, 0)])
    return sum(value * (end - time) for (time, value), (end, _) in spans) / (until or 1)

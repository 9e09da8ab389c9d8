"""Works out a run's figures from its public events, and the sizes of its nodes."""

import heapq
import math
from collections import Counter
from collections.abc import Mapping
from itertools import pairwise
from statistics import fmean

from sublet.adapters.display.charts import Steps
from sublet.api.envelope import Envelope
from sublet.api.events import (
    Eviction,
    Hold,
    Notice,
    TaskEnded,
    TaskEvent,
    TaskFinished,
    TaskRouted,
    TaskStarted,
    TaskSubmitted,
    WorkerChanged,
)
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
        self._policy, self._start, self._nodes = policy, start, nodes
        self._accounts = {
            t.name: TenantStats(t, ReservedWaits(policy.pools_of[t.name])) for t in policy.tenants
        }
        self._states: dict[str, str] = {}
        self._stirred: dict[str, ReservedWaits] = {}
        self.warnings: dict[str, OperatorWarning] = {}
        """Why tasks with a placement never ran, with one task for each cause."""
        self._time = self._last_finish = 0.0
        self._heard_at = -math.inf
        self._windows = sorted((start, name) for name in self._accounts)
        self._pass_to(0)

    def on_event(self, envelope: Envelope) -> None:
        if envelope.time != self._heard_at:
            self._heard_at = envelope.time
            if (since_start := round(envelope.time - self._start, 6)) != self._time:
                self._pass_to(since_start)
        event, time = envelope.event, self._time
        if (account := self._accounts.get(tenant := getattr(event, "tenant", ""))) is None:
            return
        self._stirred[tenant] = account.waits
        match event:
            case TaskSubmitted():
                account.tasks += 1
                task = account.open[event.task] = OpenTask(event, time)
                if len(pools := self._policy.pools_of[event.tenant]) == 1:
                    account.move(task, pools[0])
            case Hold(state="draining"):
                account.waits.held[event.task] = [self._nodes[name].allocatable for name in event.nodes]
            case Hold(state="released"):
                del account.waits.held[event.task]
            case TaskEvent() if known := account.open.get(event.task):
                self._task_changed(account, known, event)
            case WorkerChanged():
                self._worker_changed(account, event)
            case Notice(state="served"):
                account.notices[time] += 1
            case Eviction():
                account.evictions[time] += 1

    def _pass_to(self, time: float) -> None:
        """Windows open and close with no event."""
        self._close_instant()
        while self._windows and (at := self._windows[0][0]) <= self._start + time:
            account, self._time = self._accounts[name := self._windows[0][1]], at - self._start
            reserved, until = reserved_at(account.tenant.spec, at)
            heapq.heapreplace(self._windows, (until, name))
            account.reserved.append((self._time, reserved.get("cpu", 0)))
            account.waits.reserved = thousandths(reserved)
            account.waits.update(self._time)
        self._time = time

    def _mean(self, steps: Steps) -> float:
        spans = pairwise(
            [*((min(time, self._last_finish), value) for time, value in steps), (self._last_finish, 0)]
        )
        return sum(value * (end - time) for (time, value), (end, _) in spans) / (self._last_finish or 1)

    def _close_instant(self) -> None:
        for waits in self._stirred.values():
            waits.update(self._time)
        self._stirred.clear()

    def _task_changed(self, account: TenantStats, task: OpenTask, event: TaskEvent) -> None:
        placement = task.event.placement
        match event:
            case TaskRouted():
                account.move(task, self._policy.pool_keyed[key_of(event.tenant, event.pool)])
            case TaskStarted():
                account.start(task, event.worker, self._time)
            case Hold(state="granted") if placement and placement.bare:
                for node in event.nodes:
                    account.start(task, node, self._time)
            case TaskFinished() | TaskEnded():
                account.finish(task, event, self._time)
        if isinstance(event, TaskEnded) and (
            event.outcome == "refused" or (placement and event.outcome == "expired")
        ):
            sentence = f"Task {key_of(event.tenant, event.task)} ended {event.outcome}: {event.message}"
            self.warnings.setdefault(event.message, OperatorWarning(event.reason, sentence))

    def _worker_changed(self, account: TenantStats, event: WorkerChanged) -> None:
        key, pool = (
            key_of(event.tenant, event.worker),
            self._policy.pool_keyed[key_of(event.tenant, event.pool)],
        )
        before = self._states.pop(key, "gone")
        if event.state != "gone":
            self._states[key] = event.state
        if not event.dedicated:
            account.waits.running[pool.key] += (event.state in _RUNNING) - (before in _RUNNING)
        if change := (before == "gone") - (event.state == "gone"):
            since, cores = account.cores[-1]
            if since == self._time:
                account.cores.pop()
            account.cores.append(
                (self._time, round(cores + change * pool.spec.worker.requests.get("cpu", 0), 3))
            )

    def result(self, capacity_cores: float) -> RunResult:
        self._close_instant()
        accounts = list(self._accounts.values())
        self._last_finish = max((account.last_finish for account in accounts), default=0)
        outcomes = sum((account.outcomes for account in accounts), Counter[str]())
        histories = [
            TenantResult(
                name=account.tenant.name,
                reserved=account.reserved,
                cores=account.cores,
                notices=list(account.notices.items()),
                evictions=list(account.evictions.items()),
                figures=self._figures([account], self._mean(account.reserved)),
            )
            for account in accounts
        ]
        total = self._figures(accounts, capacity_cores)
        return RunResult(self._start, self._time, capacity_cores, histories, total, dict(outcomes))

    def _figures(self, accounts: list[TenantStats], cores: float) -> Figures:
        delays = sorted(delay for account in accounts for delay in account.delays)
        tasks, useful_s = sum(a.tasks for a in accounts), sum(a.useful_s for a in accounts)
        core_s = cores * self._last_finish
        return Figures(
            tasks=tasks,
            unfinished=tasks - len(delays),
            mean_delay_s=fmean(delays) if delays else None,
            p95_delay_s=delays[math.ceil(0.95 * len(delays)) - 1] if delays else None,
            utilisation=sum(a.busy_core_s for a in accounts) / core_s if core_s else None,
            evictions=sum(a.evictions.total() for a in accounts),
            lost_work=sum(a.lost_s for a in accounts) / useful_s if useful_s else 0,
            longest_reserved_wait_s=max((a.waits.longest_s for a in accounts), default=0),
        )

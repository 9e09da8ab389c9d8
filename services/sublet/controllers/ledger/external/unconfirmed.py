"""Keeps a worker busy that may be running a task, although the task's record says otherwise.

This has two causes. A start that arrives late looks just like a start from a worker whose clock is behind.
And a queue redelivers a task when its visibility timeout passes, which displaces the first worker from the
record although that worker may still be running the task.
"""

import math
from dataclasses import dataclass
from typing import Annotated

from sublet.api.events import TaskFinished
from sublet.controllers.framework.keys import name_of, worker_key
from sublet.controllers.framework.messages.ledger import Activity
from sublet.controllers.framework.serialization import stored_as
from sublet.controllers.framework.store import Store
from sublet.controllers.framework.timers import TenantTimers
from sublet.controllers.ledger.context import StepContext
from sublet.controllers.ledger.external.lost_finishes import ObservedConcurrency
from sublet.controllers.ledger.tasks.record import TaskRecord, WorkerEvent
from sublet.controllers.ledger.tasks.store import TaskStore


@dataclass(frozen=True, slots=True)
class UnconfirmedRun:
    dated: float
    """The timestamp of the start, by the worker's clock."""
    last_seen: Annotated[float, stored_as("heard")]
    displaced_until: float | None = None
    """For a displaced worker, when it is assumed to have dropped the task."""


class UnconfirmedRuns:
    def __init__(
        self, store: Store, context: StepContext, tasks: TaskStore, concurrency: ObservedConcurrency
    ) -> None:
        self._context = context
        self._tasks = tasks
        self._concurrency = concurrency
        self.by_worker = store.table("doubts", dict[str, UnconfirmedRun])
        self.timers = TenantTimers()

    def add(self, worker: str, key: str, dated: float, displaced_until: float | None = None) -> None:
        if slots := self._concurrency.of(worker):
            run = UnconfirmedRun(dated, self._context.now.time, displaced_until)
            runs = self.by_worker.get(worker, {}) | {key: run}
            self._set(worker, dict(sorted(runs.items(), key=lambda each: each[1].dated)[-slots:]))

    def has_succeeded(self, key: str, task: TaskRecord, event: WorkerEvent, at: float) -> bool:
        """Whether the event reports success from a worker whose start only seemed old."""
        run = self.by_worker.get(worker_key(key, event.worker or ""), {}).get(key)
        is_success = isinstance(event, TaskFinished) and event.outcome == "succeeded"
        if run is None or run.displaced_until is not None or not is_success or at < run.dated:
            return False
        return task.state == "waiting" or (task.state == "running" and at >= task.at)

    def settle(self, key: str, event: WorkerEvent, at: float) -> None:
        """Drop the runs that the event shows to be over. A finish with no worker may be any worker's."""
        for worker in [worker_key(key, event.worker)] if event.worker else list(self.by_worker):
            runs = self.by_worker.get(worker, {})
            if isinstance(event, TaskFinished):
                if key in runs and at >= min(runs[key].dated, runs[key].last_seen):
                    self._set(worker, {k: run for k, run in runs.items() if k != key})
            elif runs and self._concurrency.of(worker) == 1:  # Its one slot is free of any earlier task.
                self._set(worker, {k: run for k, run in runs.items() if k == key or run.dated >= at})

    def activity_of(self, worker: str) -> Activity:
        runs = self.by_worker[worker]
        times = [run.last_seen for run in runs.values()]
        unsure = all(run.displaced_until is not None for run in runs.values())
        return Activity(tuple(map(name_of, runs)), began=sum(times), since=min(times), unsure=unsure)

    def follow_policy(self) -> None:
        for worker, runs in list(self.by_worker.items()):
            self._set(worker, runs)

    def expire(self, worker: str) -> None:
        if worker in self.by_worker:
            self._set(worker, {})

    def _set(self, worker: str, runs: dict[str, UnconfirmedRun]) -> None:
        self._tasks.changed_workers[worker] = None
        expiry_s = self._context.tenant_spec(worker).task_expiry
        ends = (min(run.last_seen + expiry_s, run.displaced_until or math.inf) for run in runs.values())
        self.timers.set(worker, max(ends, default=None))
        if runs:
            self.by_worker[worker] = runs
        else:
            del self.by_worker[worker]

"""Ends a task whose `task-finished` was lost: its single-slot worker has since started another task.

A start often overtakes the previous finish, so the superseded task is ended only after `IN_TRANSIT_S`.
This is safe only if the worker has one slot. `ObservedConcurrency` knows where a Pool is wrong on that.
"""

from itertools import islice

from sublet.api.envelope import Cause
from sublet.api.events import CLOCK_SKEW_S
from sublet.controllers.framework.controller import IN_TRANSIT_S
from sublet.controllers.framework.keys import worker_key
from sublet.controllers.framework.store import Store
from sublet.controllers.framework.timers import TenantTimers
from sublet.controllers.ledger.context import StepContext
from sublet.controllers.ledger.tasks.endings import SUPERSEDED
from sublet.controllers.ledger.tasks.lifecycle import TaskLifecycle
from sublet.controllers.ledger.tasks.record import TaskRecord
from sublet.controllers.ledger.tasks.store import TaskStore

_HANDOVER_S = 2
"""A finish that is dated this soon after the next start may only have been written late."""


class ObservedConcurrency:
    def __init__(self, store: Store, context: StepContext) -> None:
        self._context = context
        self._cache = context.cache
        self.stated = store.table("concurrency", int)
        """By worker, the `concurrency` in its latest `task-started`."""
        self._overlapping = store.table("overlapping", bool)
        """The single-slot pools whose workers have turned out to run several tasks at once."""

    def of(self, worker: str) -> int:
        """The fewest slots that the worker is known to have, or 0 for an unknown worker."""
        if (stated := self.stated.get(worker)) is not None:
            return stated
        slots = self._context.concurrency_of(worker)
        overlaps = slots == 1 and self._cache.worker_pods[worker].pool in self._overlapping
        return 2 if overlaps else slots

    def update(self, worker: str, pool: str, stated: int) -> None:
        if self.stated.get(worker) != stated:
            self.stated[worker] = stated
            if stated > 1 and self._context.concurrency_of(worker) == 1:
                self.note_overlap(pool)

    def note_overlap(self, pool: str) -> None:
        if pool not in self._overlapping:
            self._overlapping[pool] = True
            message = f"Pool {pool}: a worker runs several tasks at once, so raise its worker.concurrency."
            self._context.warn("ConcurrencyTooLow", message)

    def follow_policy(self) -> None:
        pools = self._cache.policy.pool_keyed
        for key in [k for k in self._overlapping if k not in pools or pools[k].spec.worker.concurrency > 1]:
            del self._overlapping[key]


class LostFinishes:
    def __init__(
        self,
        context: StepContext,
        tasks: TaskStore,
        lifecycle: TaskLifecycle,
        concurrency: ObservedConcurrency,
    ) -> None:
        self._context = context
        self._tasks = tasks
        self._lifecycle = lifecycle
        self._concurrency = concurrency
        self.timers = TenantTimers(fifo=True)
        for key, task in (each for tasks in self._tasks.running.values() for each in tasks.items()):
            if task.superseded_at is not None:
                self.timers.set(key, task.superseded_at + IN_TRANSIT_S)

    def started(self, worker: str) -> None:
        running = self._tasks.running.get(worker, {})
        if len(running) < 2 or self._concurrency.of(worker) != 1:
            return
        (key, task), (_, later) = sorted(islice(reversed(running.items()), 2), key=lambda each: each[1].at)
        if task.at < later.at and task.superseded_at is None and not task.is_gang:
            task.superseded_at = self._context.now.time
            task.next_start_at = later.last_event_from(later.worker)
            self._tasks.records[key] = task
            self.timers.set(key, task.superseded_at + IN_TRANSIT_S)

    def finished(self, key: str, task: TaskRecord, worker: str | None, at: float) -> None:
        """Detect a worker that ran two tasks at once. Call this before the finish is applied."""
        self.timers.cancel(key)
        if task.next_start_at is not None and worker == task.worker:
            overlapped = at > task.next_start_at + _HANDOVER_S  # Both timestamps are by the worker's clock.
        else:
            overlapped = task.is_superseded and at > task.last_seen + CLOCK_SKEW_S
        if overlapped and task.pool is not None:
            self._concurrency.note_overlap(task.pool)

    def expire(self, key: str) -> None:
        task = self._tasks.records.get(key)
        if task is None or task.state != "running" or task.superseded_at is None:
            return
        if self._concurrency.of(worker := worker_key(key, task.worker or "")) == 1:
            self._lifecycle.close(key, SUPERSEDED, Cause(f"superseded:{worker}"))

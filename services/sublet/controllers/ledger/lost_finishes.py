"""A worker with one slot that starts a task has ended the last one, even if that finish never comes."""

from itertools import islice

from sublet.api.envelope import Cause
from sublet.api.events import CLOCK_SKEW_S
from sublet.api.policy import key_of
from sublet.controllers.framework.controller import IN_TRANSIT_S
from sublet.controllers.framework.keys import tenant_of
from sublet.controllers.ledger.clerk import Clerk
from sublet.controllers.ledger.concurrency import Concurrency
from sublet.controllers.ledger.task import SUPERSEDED, Task

_HANDOVER_S = 2
"""A finish that is dated this soon after the next start may only have been written late."""


class LostFinishes:
    def __init__(self, clerk: Clerk, concurrency: Concurrency) -> None:
        self._clerk, self._book = clerk, clerk.book
        self._concurrency = concurrency
        running = [(key, task) for tasks in self._book.running.values() for key, task in tasks.items()]
        times = {key: task.superseded_at for key, task in running if task.superseded_at is not None}
        self._superseded = dict(sorted(times.items(), key=lambda each: each[1]))
        """When another start was read, oldest first. Starts often overtake finishes, so these wait."""

    def started(self, worker: str) -> None:
        running = self._book.running.get(worker, {})
        if len(running) < 2 or self._concurrency.of(worker) != 1:
            return
        (key, task), (other_key, other) = islice(reversed(running.items()), 2)
        if other.at < task.at:
            key, task, other = other_key, other, task
        if task.at < other.at and task.superseded_at is None and not task.is_placed:
            self._superseded.pop(key, None)
            task.superseded_at = self._superseded[key] = self._clerk.now.time
            task.next_start_at = other.last_date_from(other.worker)
            self._book.tasks[key] = task

    def finished(self, key: str, task: Task, worker: str | None, at: float) -> None:
        """Call it before the finish is applied."""
        self._superseded.pop(key, None)
        if task.next_start_at is not None and worker == task.worker:
            overlapped = at > task.next_start_at + _HANDOVER_S  # Both dates are by the worker's clock.
        else:
            overlapped = task.is_superseded and at > task.heard + CLOCK_SKEW_S
        if overlapped and task.pool is not None:
            self._concurrency.note_overlap(task.pool)

    def next_due(self) -> float | None:
        return next((time + IN_TRANSIT_S for time in self._superseded.values()), None)

    def expire(self, heard: float) -> None:
        while (due := self.next_due()) is not None and due <= heard:
            time = self._superseded.pop(key := next(iter(self._superseded)))
            task = self._book.tasks.get(key)
            if task is None or task.state != "running" or task.superseded_at != time:
                continue
            if self._concurrency.of(key_of(tenant_of(key), task.worker or "")) == 1:
                self._end(key)

    def _end(self, key: str) -> None:
        task = self._book.take(key)
        pool, worker = task.pool, task.worker
        cause = Cause(f"superseded:{key_of(tenant_of(key), worker or '')}")
        self._clerk.end(key, task, SUPERSEDED, cause)
        # Unlike a task that has expired in silence, it must not be opened by a repeat of its start.
        task.state, task.pool, task.worker, task.superseded_at = "ended", pool, worker, None
        self._clerk.put(key, task, cause)

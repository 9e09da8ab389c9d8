"""Marks the tasks of a job as cancelled with one row, however many they are. `Canceller` then ends them."""

from dataclasses import dataclass

from sublet.api.policy import key_of
from sublet.controllers.framework.keys import tenant_of
from sublet.controllers.framework.store import Store
from sublet.controllers.ledger.queue.task_queue import TaskQueue


@dataclass(slots=True)
class CancelledJob:
    up_to: int
    """The queue's last number at the time. Tasks that are submitted later have higher ones."""
    ended: int = 0
    """How many of the marked tasks have ended."""


class CancelledJobs:
    def __init__(self, store: Store, queue: TaskQueue) -> None:
        self._queue = queue
        self.rows = store.table("cancelled_jobs", CancelledJob)
        """By `tenant/job`, for as long as a marked task is open."""
        # The queue restores its last number from the open tasks, and the newest may have ended.
        queue.last_number = max([queue.last_number, *(row.up_to for row in self.rows.values())])

    def mark(self, tenant: str, job: str) -> int:
        """Return the number of marked tasks. A call that repeats an unfinished one counts its tasks too."""
        earlier = self.rows.get(key := key_of(tenant, job))
        ended = earlier.ended if earlier else 0
        if tasks := len(self._queue.of_job(tenant, job)):
            self.rows[key] = CancelledJob(self._queue.last_number, ended)
        return ended + tasks

    def covers(self, key: str) -> bool:
        """Whether the task is open and marked."""
        if not self.rows or (spec := self._queue.specs.get(key)) is None or spec.job is None:
            return False
        row = self.rows.get(key_of(tenant_of(key), spec.job))
        return row is not None and spec.number <= row.up_to

    def count_end(self, key: str) -> None:
        """Call this just before a marked task leaves the queue."""
        row = self.rows[job := key_of(tenant_of(key), self._queue.specs[key].job or "")]
        row.ended += 1
        self.rows[job] = row

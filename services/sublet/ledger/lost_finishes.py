"""A worker with one slot that starts a task has ended the last one, even if that finish never comes."""

from itertools import islice

from sublet.contract.envelope import Cause
from sublet.contract.events import CLOCK_SKEW_S
from sublet.contract.policy import key_of
from sublet.frame.core import IN_TRANSIT_S, Remark
from sublet.frame.roster import tenant_of
from sublet.frame.store import Store
from sublet.ledger.clerk import Clerk
from sublet.ledger.task import SUPERSEDED, Task


class LostFinishes:
    def __init__(self, store: Store, clerk: Clerk) -> None:
        self._clerk, self._book = clerk, clerk.book
        self._overlapping = store.table("overlapping", bool)
        """The pools whose workers have turned out to run more tasks at once than the policy says."""
        running = [(key, task) for tasks in self._book.running.values() for key, task in tasks.items()]
        times = {key: task.superseded_at for key, task in running if task.superseded_at is not None}
        self._superseded = dict(sorted(times.items(), key=lambda each: each[1]))
        """When another start was read, oldest first. Starts often overtake finishes, so these wait."""

    def started(self, worker: str) -> None:
        running = self._book.running.get(worker, {})
        if len(running) < 2 or self._clerk.concurrency_of(worker) != 1:
            return
        (key, task), (other_key, other) = islice(reversed(running.items()), 2)
        if other.at < task.at:
            key, task, other = other_key, other, task
        if task.at < other.at and task.superseded_at is None and not task.is_placed:
            self._superseded.pop(key, None)
            task.superseded_at = self._superseded[key] = self._clerk.now.time
            self._book.tasks[key] = task

    def finished(self, key: str, task: Task, at: float) -> None:
        """Call it before the finish is applied."""
        self._superseded.pop(key, None)
        if task.is_superseded and at > task.heard + CLOCK_SKEW_S and (pool := task.pool):
            if pool not in self._overlapping:
                message = f"Pool {pool}: a worker has run two tasks at once, so raise its worker.concurrency."
                self._clerk.outputs.append(Remark("ConcurrencyTooLow", message))
            self._overlapping[pool] = True

    def follow_policy(self) -> None:
        pools = self._clerk.roster.policy.pool_keyed
        for key in [k for k in self._overlapping if k not in pools or pools[k].spec.worker.concurrency > 1]:
            del self._overlapping[key]

    def next_due(self) -> float | None:
        return next((time + IN_TRANSIT_S for time in self._superseded.values()), None)

    def expire(self, heard: float) -> None:
        while (due := self.next_due()) is not None and due <= heard:
            time = self._superseded.pop(key := next(iter(self._superseded)))
            task = self._book.tasks.get(key)
            if task is None or task.state != "running" or task.superseded_at != time:
                continue
            if task.pool not in self._overlapping:
                self._end(key)

    def _end(self, key: str) -> None:
        task = self._book.take(key)
        pool, worker = task.pool, task.worker
        cause = Cause(f"superseded:{key_of(tenant_of(key), worker or '')}")
        self._clerk.end(key, task, SUPERSEDED, cause)
        # Unlike a task that has expired in silence, it must not be opened by a repeat of its start.
        task.state, task.pool, task.worker, task.superseded_at = "ended", pool, worker, None
        self._clerk.put(key, task, cause)

"""A priority queue of waiting tasks for each pool: interrupted tasks first, then by priority, then by age."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from itertools import compress, pairwise

from sublet.api.envelope import Cause
from sublet.api.events import TaskSubmitted
from sublet.controllers.framework.controller import Now
from sublet.controllers.framework.keys import tenant_of
from sublet.controllers.framework.packed import PackedBatch
from sublet.controllers.framework.timers import Pace, TenantTimers
from sublet.controllers.ledger.queue.pool_queue import Place, PoolQueue
from sublet.controllers.ledger.queue.rows import RetryState, RetrySummary, SpecSummary, TaskSpec
from sublet.controllers.ledger.tasks.by_age import INDEX_BYTES, remove_key
from sublet.controllers.ledger.tasks.record import TaskRecord, TaskSummary
from sublet.controllers.ledger.tasks.store import TaskStore

_Job = tuple[str, str]
"""A tenant and the name of one of its jobs."""

_QUEUED_BYTES = 26
_JOB_BYTES = 400
"""What a job costs in the index of jobs, besides its name and its tasks."""


class TaskQueue:
    def __init__(self, tasks: TaskStore) -> None:
        self._tasks = tasks
        self.specs = tasks.rows.table("orders", TaskSpec)
        self.retries = tasks.rows.table("tickets", RetryState)
        self.dirty_pools: dict[str, None] = {}
        """The pools that may have both a waiting task and a worker or a seat for it."""
        self.backoffs = TenantTimers()
        self.last_number = 0
        self.restored_seats: dict[str, str] = {}
        """The seat that each task had when the ledger started."""
        self._queues: defaultdict[str, defaultdict[str, PoolQueue]] = defaultdict(
            lambda: defaultdict(PoolQueue)
        )
        """By tenant and pool."""
        self._jobs: dict[_Job, dict[str, None]] = {}

    def restore(self, stored: Iterable[tuple[PackedBatch, list[TaskSummary]]]) -> None:
        numbers = defaultdict[_Job, "array[int]"](lambda: array("q"))
        for batch, tasks in stored:
            self._restore_batch(batch, tasks, numbers)
        for job, found in numbers.items():
            if any(first > second for first, second in pairwise(found)):
                keys = list(self._jobs.pop(job))
                self._jobs[job] = {keys[at]: None for at in sorted(range(len(keys)), key=found.__getitem__)}

    def _restore_batch(
        self, batch: PackedBatch, tasks: list[TaskSummary], numbers: Mapping[_Job, "array[int]"]
    ) -> None:
        """`numbers` collects the numbers of each job's tasks, for sorting."""
        if not any(specs := self.specs.summaries(batch, SpecSummary)):
            return
        self.last_number = max(self.last_number, *[spec.number for spec in specs if spec])
        retries = self.retries.summaries(batch, RetrySummary)
        tenants = [key.partition("/")[0] for key in batch.keys]
        for tenant, count in Counter(compress(tenants, specs)).items():
            self._tasks.open_bytes[tenant] += count * _QUEUED_BYTES
        for key, tenant, task, spec, retry in zip(batch.keys, tenants, tasks, specs, retries, strict=True):
            if spec and retry:
                if (job := spec.event.job) is not None:
                    self._add_to_job(key, tenant, job)
                    numbers[tenant, job].append(spec.number)
                if retry.seat is not None:
                    self.restored_seats[key] = retry.seat
                elif task.state == "waiting":
                    self._put(key, tenant, task, retry, spec.number, 0)

    def of_job(self, tenant: str, job: str) -> Collection[str]:
        """The job's open tasks, oldest first."""
        return self._jobs.get((tenant, job), ())

    def is_unassigned(self, key: str) -> bool:
        return self._tasks.records[key].state == "waiting" and self.retries[key].seat is None

    def add(self, key: str, event: TaskSubmitted, cause: Cause) -> None:
        self.last_number += 1
        spec = TaskSpec.of(event, cause, self.last_number)
        self._tasks.rows.write(key, {"orders": spec.to_json(), "tickets": b"{}"})
        self._tasks.open_bytes[event.tenant] += _QUEUED_BYTES
        if event.job is not None:
            self._add_to_job(key, event.tenant, event.job)
        self._put(key, event.tenant, self._tasks.records[key], RetrySummary(), self.last_number, 0)

    def _add_to_job(self, key: str, tenant: str, job: str) -> None:
        size = INDEX_BYTES
        if (keys := self._jobs.get((tenant, job))) is None:
            keys = self._jobs[tenant, job] = {}
            size += _JOB_BYTES + len(job)
        keys[key] = None
        self._tasks.open_bytes[tenant] += size

    def remove(self, key: str) -> None:
        tenant, spec, size = tenant_of(key), self.specs[key], _QUEUED_BYTES
        self._withdraw(key, tenant, self._tasks.records[key], spec.number)
        if spec.job is not None:
            remove_key(keys := self._jobs[tenant, spec.job], key)
            size += INDEX_BYTES
            if not keys:
                del self._jobs[tenant, spec.job]
                size += _JOB_BYTES + len(spec.job)
        self._tasks.open_bytes[tenant] -= size
        del self.specs[key], self.retries[key]
        self.backoffs.cancel(key)

    def set_seat(self, key: str, seat: str | None) -> None:
        self.retries[key] = replace(self.retries[key], seat=seat)

    def enqueue(self, key: str, watermark: float = 0) -> None:
        tenant, task, number = tenant_of(key), self._tasks.records[key], self.specs[key].number
        self._withdraw(key, tenant, task, number)
        self._put(key, tenant, task, self.retries[key], number, watermark)

    def _put(
        self,
        key: str,
        tenant: str,
        task: TaskRecord | TaskSummary,
        retry: RetryState | RetrySummary,
        number: int,
        watermark: float,
    ) -> None:
        if retry.not_before > watermark:
            self.backoffs.set(key, retry.not_before)
        elif task.gang_workers is not None:
            self._tasks.gangs.changed[key] = None  # The scaler queues gangs, so this one is only reported.
        else:
            place = _place_of(retry.interrupted, task.priority, number)
            self._queues[tenant][pool := task.pool or ""].add(place, key)
            self.dirty_pools[pool] = None

    def _withdraw(self, key: str, tenant: str, task: TaskRecord, number: int) -> None:
        """The task may have changed its pool, or been interrupted, since it was queued."""
        for interrupted in (False, True):
            place = _place_of(interrupted, task.priority, number)
            for queue in self._queues[tenant].values():
                if queue.discard(place, key):
                    return

    def peek(self, pool: str) -> str | None:
        queue = self._queues[tenant_of(pool)].get(pool)
        return None if queue is None else queue.first()

    def pop(self, pool: str) -> None:
        self._queues[tenant_of(pool)][pool].pop()

    def end_backoffs(self, now: Now, pace: Pace) -> None:
        for key in self.backoffs.pop_due(now.for_all, pace):
            if self.is_unassigned(key):
                self.enqueue(key, now.watermark)


def _place_of(interrupted: bool, priority: int, number: int) -> Place:
    """A priority has 32 bits."""
    return -priority - (interrupted << 32), number

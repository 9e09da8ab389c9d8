"""The `QueueBackend` of Sublet's own queue."""

from collections.abc import Sequence
from dataclasses import dataclass

from sublet.api.envelope import Cause
from sublet.api.events import TaskFinished, TaskSubmitted
from sublet.api.gateway import Refusal
from sublet.api.policy import key_of
from sublet.controllers.framework.cluster import Pod
from sublet.controllers.framework.keys import worker_key
from sublet.controllers.framework.messages.gangs import Gang
from sublet.controllers.framework.messages.observer import WorkerPod
from sublet.controllers.framework.messages.requests import Cancelled, CancelTasks, ReplyBody
from sublet.controllers.ledger.backends import PoolCount, QueuedTask
from sublet.controllers.ledger.context import StepContext
from sublet.controllers.ledger.gangs.attempts import GangAttempts
from sublet.controllers.ledger.queue.attempts import TaskAttempts
from sublet.controllers.ledger.queue.dispatcher import Dispatcher, wrong_queue
from sublet.controllers.ledger.queue.jobs import JobPools
from sublet.controllers.ledger.queue.task_queue import TaskQueue
from sublet.controllers.ledger.tasks.endings import AttemptEnd, end_of_pod
from sublet.controllers.ledger.tasks.names import check_name, digest_of, unknown_task
from sublet.controllers.ledger.tasks.record import TaskRecord, WorkerEvent
from sublet.controllers.ledger.tasks.store import TaskStore
from sublet.controllers.ledger.workers import WorkerStore


@dataclass
class SubletQueue:
    _context: StepContext
    _tasks: TaskStore
    _workers: WorkerStore
    _queue: TaskQueue
    _attempts: TaskAttempts
    jobs: JobPools
    dispatcher: Dispatcher
    _gang_attempts: GangAttempts

    def submit(self, event: TaskSubmitted, at: float, cause: Cause) -> None:
        self._attempts.submit(event, cause)

    def progress(self, event: WorkerEvent, at: float, cause: Cause) -> None:
        """Workers report through the gateway, so the only event that counts is a cancellation."""
        if isinstance(event, TaskFinished) and event.outcome == "cancelled":
            self._cancel([key_of(event.tenant, event.task)])

    def name_conflict(self, event: TaskSubmitted, known: TaskRecord) -> Refusal | None:
        spec = self._queue.specs.get(key_of(event.tenant, event.task))
        return check_name(event, known, known.digest or (digest_of(spec.event) if spec else None))

    def absorb_retry(self, event: TaskSubmitted, known: TaskRecord) -> bool:
        return True  # Without a name conflict, the submission is the same as the known one.

    def queued(self, key: str) -> QueuedTask | None:
        retry = self._queue.retries[key]
        return None if retry.seat else QueuedTask(self._queue.specs[key].event, retry.least_memory)

    def may_expire(self, key: str) -> bool:
        """No event is lost in this queue, so a task expires only if nothing at all runs in its pool."""
        task = self._tasks.records[key]
        return task.state != "running" and not self._tasks.running_count[task.pool or ""]

    def sync(self, key: str) -> None:
        if self._tasks.records[key].is_open:
            self._queue.enqueue(key, self._context.now.watermark)
        else:
            self._queue.remove(key)
            self.jobs.release(key)

    def worker_lost(self, key: str, worker: str) -> None:
        self.dispatcher.end_attempt(key, AttemptEnd("evicted", "WorkerGone", "Its worker is gone."))

    def count(self, pool: str) -> PoolCount:
        return PoolCount(self._tasks.open_slots[pool], self._tasks.waiting[pool])

    def gang_claims(self, key: str, pods: Sequence[Pod]) -> dict[str, str] | None:
        claims = {}
        for pod in (pod for pod in pods if pod.job is None):
            if not (polls := self.dispatcher.claims.on(worker_key(key, pod.name))):
                return None
            claims[pod.name] = polls[0][1].claim
        return claims

    def gang_started(self, key: str) -> None:
        self._attempts.announce_start(key)

    def end_gang_attempt(self, key: str, end: AttemptEnd) -> None:
        if self._tasks.gangs.records[key].gang.running:
            end = self._workers.excuse(key, end)
        else:
            self._tasks.gangs.next_round(key)
        self._attempts.finish(key, end)

    # The rest is particular to this queue.

    def cancel(self, tenant: str, request: CancelTasks) -> ReplyBody:
        if not self._context.cache.policy.uses_sublets_queue(tenant):
            return wrong_queue(tenant)
        if request.task is not None:
            key = key_of(tenant, request.task)
            return self._cancel([key]) if key in self._tasks.records else unknown_task(key)
        specs = ((key, self._queue.specs.get(key)) for key in self._tasks.open_of(tenant))
        return self._cancel([key for key, spec in specs if spec and request.job and spec.job == request.job])

    def _cancel(self, keys: list[str]) -> Cancelled:
        for key in (keys := [key for key in keys if key in self._queue.specs]):
            self.dispatcher.end_attempt(key, AttemptEnd("cancelled", "Cancelled", "The task was cancelled."))
        return Cancelled(len(keys))

    def unless_backing_off(self, key: str) -> Gang | None:
        """A gang's row for the scaler. It has none during a back-off, so that it gets no allocation."""
        record, retry = self._tasks.gangs.records.get(key), self._queue.retries.get(key)
        backs_off = retry is not None and retry.not_before > self._context.now.watermark
        return record.gang if record and (record.allocation or not backs_off) else None

    def renew_all_leases(self) -> None:
        """Leases are not stored, so every running task gets a fresh one after a restart."""
        for running in self._tasks.running.values():
            for key, task in running.items():
                if key in self._queue.specs and not task.is_gang:
                    self._attempts.renew(key)

    def follow_worker(self, worker: str, worker_pod: WorkerPod) -> None:
        """End the attempts that began before an OOM kill, whose time Kubernetes rounds down to the second."""
        if (oom_at := worker_pod.pod.oom_at) is not None and worker_pod.pod.job is None:
            killed = [key for key, task in self._tasks.running[worker].items() if task.at < oom_at + 1]
            end = AttemptEnd("oom", "OutOfMemory", "Its worker was killed for memory.")
            for key in filter(self._queue.specs.__contains__, killed):
                self.dispatcher.end_attempt(key, end._replace(shared=len(killed) > 1))

    def forget_worker(self, worker: str, worker_pod: WorkerPod | None) -> None:
        """Fail the tasks of a worker that exceeded its storage limit, including those that it handed back."""
        handed_back = self.dispatcher.take_hand_backs(worker)
        if worker_pod and worker_pod.pod.passed_storage_limit:
            suspects = dict.fromkeys([*self._tasks.running.get(worker, ()), *handed_back])
            keys = [key for key in suspects if key in self._queue.specs]
            end = end_of_pod(worker_pod.pod)._replace(shared=len(keys) > 1)
            # A task that was handed back may have begun another attempt, which then fails instead.
            for key in keys:
                if self._tasks.records[key].is_gang:
                    self._gang_attempts.end(key, end)
                else:
                    self.dispatcher.end_attempt(key, end)

    def deadlines(self) -> tuple[float | None, ...]:
        return (
            self._queue.backoffs.next_due(),
            self._attempts.timers.next_due(),
            self.jobs.closed_seats.next_due(),
        )

    def expire(self, watermark: float) -> None:
        for key in self._attempts.timers.pop_due(watermark):
            self.dispatcher.end_attempt(key, self._attempts.overdue_end(key, watermark))
        self._queue.end_backoffs(watermark)

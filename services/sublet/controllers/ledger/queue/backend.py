"""The `QueueBackend` of Sublet's own queue."""

from collections.abc import Sequence

from sublet.api.envelope import Cause
from sublet.api.events import DemandEvent, TaskFinished, TaskSubmitted
from sublet.api.gateway import Refusal
from sublet.api.policy import key_of
from sublet.controllers.framework.cache import CacheChanges
from sublet.controllers.framework.cluster import Pod
from sublet.controllers.framework.controller import AT_ONCE, Now
from sublet.controllers.framework.keys import tenant_of, worker_key
from sublet.controllers.framework.messages import requests
from sublet.controllers.framework.messages.ledger import Activity, DemandReport
from sublet.controllers.framework.messages.observer import WorkerPod
from sublet.controllers.framework.messages.requests import ReplyBody, Request
from sublet.controllers.framework.store import Store
from sublet.controllers.ledger.backends import FOLLOW, QueuedTask
from sublet.controllers.ledger.context import StepContext
from sublet.controllers.ledger.gangs.barrier import GangBarrier
from sublet.controllers.ledger.queue.attempts import TaskAttempts
from sublet.controllers.ledger.queue.canceller import Canceller
from sublet.controllers.ledger.queue.dispatcher import Dispatcher
from sublet.controllers.ledger.queue.jobs import JobPools
from sublet.controllers.ledger.tasks.endings import AttemptEnd, end_of_pod
from sublet.controllers.ledger.tasks.lifecycle import TaskLifecycle
from sublet.controllers.ledger.tasks.names import check_name, digest_of
from sublet.controllers.ledger.tasks.store import TaskStore
from sublet.controllers.ledger.workers import WorkerStore


class SubletQueue:
    def __init__(
        self,
        store: Store,
        context: StepContext,
        tasks: TaskStore,
        workers: WorkerStore,
        lifecycle: TaskLifecycle,
        attempts: TaskAttempts,
        barrier: GangBarrier,
    ) -> None:
        self._context = context
        self._cache = context.cache
        self._tasks = tasks
        self._gangs = tasks.gangs
        self._workers = workers
        self._lifecycle = lifecycle
        self._attempts = attempts
        self.queue = attempts.queue
        self._jobs = JobPools(context, tasks, workers, attempts)
        self._dispatcher = Dispatcher(context, tasks, workers, self._jobs, barrier)
        self._canceller = Canceller(store, context, tasks, attempts, self._jobs)
        self._is_cancelled = attempts.cancelled_jobs.covers
        self._gang_attempts = barrier.attempts

    def follow(self, changes: CacheChanges, *, full_plan: bool) -> None:
        self._workers.follow(changes, full_plan=full_plan)
        self._jobs.follow(changes, full_plan=full_plan)
        # Leases are not stored, so every running task gets a fresh one after a restart.
        for running in self._tasks.running.values() if self._context.is_first_step else ():
            for key, task in running.items():
                if key in self.queue.specs and not task.is_gang:
                    self._attempts.renew(key)

    def apply(self, event: DemandEvent, at: float, cause: Cause) -> None:
        """Workers report through the gateway, so only a submission or a cancellation counts."""
        if isinstance(event, TaskSubmitted):
            if refusal := self._name_conflict(event):
                self._lifecycle.refuse_name(event, refusal, cause)
            else:
                self._attempts.submit(event, cause)
        elif isinstance(event, TaskFinished) and event.outcome == "cancelled":
            self._canceller.cancel(key_of(event.tenant, event.task))

    def _name_conflict(self, event: TaskSubmitted) -> Refusal | None:
        if (known := self._tasks.records.get(key := key_of(event.tenant, event.task))) is None:
            return None
        spec = self.queue.specs.get(key)
        return check_name(event, known, known.digest or (digest_of(spec.event) if spec else None))

    def handle(self, request: Request) -> ReplyBody | None:
        tenant = request.tenant
        match body := request.question:
            case requests.ClaimTask():
                self._dispatcher.claim(request.id, key_of(tenant, body.worker), body)
            case requests.RenewLease():
                self._dispatcher.renew(request.id, key_of(tenant, body.worker), body)
            case requests.FinishAttempt():
                return self._dispatcher.finish(request.id, key_of(tenant, body.worker), body)
            case requests.PublishEvent(event=TaskSubmitted() as event):
                known = self._tasks.records.get(key := key_of(tenant, event.task))
                # Without a name conflict, the submission repeats the known one.
                status = self._lifecycle.status_of(key) if known and known.was_accepted else None
                return self._name_conflict(event) or status
            case requests.PublishEvent():
                message = (
                    f"Tenant {tenant} uses Sublet's own queue, whose workers claim and finish their tasks."
                )
                return Refusal(reason="WrongQueue", message=message)
            case requests.CancelTasks():
                return self._canceller.handle(request.id, tenant, body)
            case requests.CancelRequest():
                self._dispatcher.withdraw(request.id)
        return None

    def catch_up(self, key: str) -> None:
        if self._is_cancelled(key):
            self._canceller.cancel(key)

    def follow_worker(self, worker: str, worker_pod: WorkerPod | None) -> None:
        if worker_pod is None or worker_pod.lost:
            handed_back = self._dispatcher.take_hand_backs(worker)
            if worker_pod and worker_pod.pod.passed_storage_limit:
                self._fail_for_storage(worker_pod.pod, [*self._tasks.running.get(worker, ()), *handed_back])
            keys = filter(self.queue.specs.__contains__, list(self._tasks.running.get(worker, ())))
            for key in self._context.turns.pace(FOLLOW)(tenant_of(worker), keys):
                self._dispatcher.end_attempt(key, AttemptEnd("evicted", "WorkerGone", "Its worker is gone."))
        elif (
            (oom_at := worker_pod.pod.oom_at) is not None
            and worker_pod.is_worker
            and not worker_pod.runs_one_task
        ):
            # Kubernetes rounds the time of an OOM kill down to the second.
            killed = [
                key for key, task in self._tasks.running.get(worker, {}).items() if task.at < oom_at + 1
            ]
            end = AttemptEnd(
                "oom", "OutOfMemory", "Its worker was killed for memory.", shared=len(killed) > 1
            )
            for key in filter(self.queue.specs.__contains__, killed):
                self._dispatcher.end_attempt(key, end)

    def _fail_for_storage(self, pod: Pod, keys: list[str]) -> None:
        """A task that was handed back may have begun another attempt, which then fails instead."""
        keys = [key for key in dict.fromkeys(keys) if key in self.queue.specs]
        end = end_of_pod(pod)._replace(shared=len(keys) > 1)
        for key in keys:
            if self._tasks.records[key].is_gang:
                self._gang_attempts.end(key, end)
            else:
                self._dispatcher.end_attempt(key, end)

    def expire(self, now: Now) -> None:
        self._canceller.advance()
        for key in self._attempts.timers.pop_due(now, self._context.turns.pace("lease")):
            self._dispatcher.end_attempt(
                key, self._attempts.overdue_end(key, self._context.watermark_of(key))
            )
        self.queue.end_backoffs(now, self._context.turns.pace("back-off"))

    def settle(self, changes: CacheChanges) -> None:
        self._dispatcher.dispatch([*changes.worker_pods, *self._tasks.changed_workers])

    def amend(self, report: DemandReport) -> None:
        report.job_tasks = self._jobs.take_rows(full=report.full)
        for worker in self._cache.worker_pods if report.full else report.activity:
            is_spent = worker not in self._tasks.running and self._jobs.is_spent(worker)
            if is_spent and self._context.shard.has(tenant_of(worker)):
                report.activity[worker] = Activity(retired=True)
        # A gang has no row during its back-off, so that the scaler gives it no allocation.
        for key in filter(self.queue.retries.__contains__, report.gangs):
            backs_off = self.queue.retries[key].not_before > self._context.now.watermark
            if backs_off and (record := self._gangs.records.get(key)) and record.allocation is None:
                report.gangs[key] = None

    def deadlines(self) -> list[float | None]:
        timers = (self.queue.backoffs, self._attempts.timers, self._jobs.closed_seats)
        return [AT_ONCE] if self.queue.dirty_pools else [each.next_due() for each in timers]

    def queued(self, key: str) -> QueuedTask | None:
        retry = self.queue.retries[key]
        if retry.seat or self._is_cancelled(key):
            return None
        return QueuedTask(self.queue.specs[key].event, retry.least_memory)

    def may_expire(self, key: str) -> bool:
        """No event is lost in this queue, so a task expires only if nothing at all runs in its pool."""
        task = self._tasks.records[key]
        is_stuck = task.state != "running" and not self._tasks.running_count[task.pool or ""]
        return is_stuck and not self._is_cancelled(key)

    def sync(self, key: str) -> None:
        if (state := self._tasks.records[key].state) == "running":
            self._attempts.announce_start(key)
        elif state == "waiting":
            self.queue.enqueue(key, self._context.now.watermark)
        else:
            self.queue.remove(key)
            self._jobs.release(key)

    def gang_claims(self, key: str, workers: Sequence[WorkerPod]) -> dict[str, str] | None:
        if self._is_cancelled(key):
            return None
        claims = {}
        for pod in (each.pod for each in workers if not each.runs_one_task):
            if not (polls := self._dispatcher.claims.on(worker_key(key, pod.name))):
                return None
            claims[pod.name] = polls[0][1].claim
        return claims

    def end_gang_attempt(self, key: str, end: AttemptEnd) -> None:
        if self._gangs.records[key].gang.running:
            end = self._workers.excuse(key, end)
        else:
            self._gangs.next_round(key)
        self._attempts.finish(key, end)

"""The `QueueBackend` of an application's own queue."""

from collections.abc import Sequence
from dataclasses import InitVar, dataclass

from sublet.api.envelope import Cause
from sublet.api.events import TaskFinished, TaskStarted, TaskSubmitted
from sublet.api.gateway import Refusal
from sublet.api.policy import key_of
from sublet.controllers.framework.cluster import Pod
from sublet.controllers.framework.keys import name_of, worker_key
from sublet.controllers.framework.messages.ledger import Activity
from sublet.controllers.framework.messages.observer import WorkerPod
from sublet.controllers.framework.store import Store
from sublet.controllers.ledger.backends import PoolCount, QueuedTask
from sublet.controllers.ledger.context import StepContext
from sublet.controllers.ledger.external.concurrency import ObservedConcurrency
from sublet.controllers.ledger.external.delays import DelayedTasks
from sublet.controllers.ledger.external.depths import QueueDepths
from sublet.controllers.ledger.external.interruptions import RecentInterruptions
from sublet.controllers.ledger.external.lost_finishes import LostFinishes
from sublet.controllers.ledger.external.lost_starts import TIMES_THE_LONGEST, LostStarts
from sublet.controllers.ledger.external.unconfirmed import UnconfirmedRuns
from sublet.controllers.ledger.routing.router import PoolRouter
from sublet.controllers.ledger.tasks.endings import AttemptEnd, TaskEnding
from sublet.controllers.ledger.tasks.event_filter import (
    is_fresh,
    is_of_an_earlier_use,
    leaves_task_open,
    may_be_running,
    reuses_name,
)
from sublet.controllers.ledger.tasks.gang_store import GangRecord
from sublet.controllers.ledger.tasks.lifecycle import TaskLifecycle
from sublet.controllers.ledger.tasks.names import check_name, digest_of, is_bare_hold
from sublet.controllers.ledger.tasks.record import TaskRecord, WorkerEvent
from sublet.controllers.ledger.tasks.store import TaskStore
from sublet.controllers.ledger.tasks.tracing import begin_trace
from sublet.controllers.ledger.workers import WorkerStore

START_OVERDRAFT = 100_000
"""How far starts may take a tenant beyond `maxOpenTasks`. A dropped start makes a busy worker look idle."""
_CLIENT_RETRY_S = 30
"""How long a client retries an unanswered call. Such a retry has a new timestamp, but is not a new task."""
_RUNS_AGAIN = "The task runs again in the same pool."


@dataclass
class ExternalQueue:
    store: InitVar[Store]
    _context: StepContext
    _tasks: TaskStore
    _lifecycle: TaskLifecycle
    _router: PoolRouter
    _workers: WorkerStore

    def __post_init__(self, store: Store) -> None:
        context, tasks = self._context, self._tasks
        self._reporting_pools = store.table("sighted", bool)
        """The pools in which a `task-started` has named a pod. Every other pool is `blind`."""
        self.interruptions = RecentInterruptions(store, context, tasks)
        self.concurrency = ObservedConcurrency(store, context)
        self.depths = QueueDepths(store, context, tasks, self._workers)
        self.lost_starts = LostStarts(store, context, tasks, self.depths)
        self._lost_finishes = LostFinishes(context, tasks, self._lifecycle, self.concurrency)
        self._unconfirmed = UnconfirmedRuns(store, context, tasks, self.concurrency)
        self._delays = DelayedTasks(context, tasks)

    def submit(self, event: TaskSubmitted, at: float, cause: Cause) -> None:
        now, cache = self._context.now, self._context.cache
        known = self._tasks.records.get(key := key_of(event.tenant, event.task))
        is_reuse = known is not None and reuses_name(known, event, at, now)
        if known is not None and not is_reuse and known.absorb_duplicate(at, now.time):
            if known.is_open:
                self._delays.resubmit(key, event)
            return
        task = self._tasks.take(key) if known else TaskRecord(None, now.time)
        task.submit(event, at, now.time, reuses_name=is_reuse)
        begin_trace(task, cause, at := min(at, now.time))
        if task.state in ("waiting", "dropped"):
            task.digest = digest_of(event) if is_bare_hold(event) else None
            self._lifecycle.admit(key, task, event, self._router.route(event), cause)
        elif task.state == "running" and worker_key(key, task.worker or "") not in cache.worker_pods:
            # The start came first and named an unknown worker, so the task's pool was only a guess.
            pool = self._router.route(event).pool
            task.pool = pool.key if pool else task.pool
        if event.not_before is not None or task.not_before is not None:
            self._delays.set(key, task, event)
        self._lifecycle.save(key, task, cause, task.at if task.state == "ended" else at)

    def progress(self, event: WorkerEvent, at: float, cause: Cause) -> None:
        known = self._tasks.records.get(key := key_of(event.tenant, event.task))
        if not (known and known.is_open):
            if not self._router.slots.get(event.tenant) and (known is None or known.state == "dropped"):
                return
            if leaves_task_open(event) and self._lifecycle.quota_left(key) <= -START_OVERDRAFT:
                return
        worker_pod = self._context.cache.worker_pods.get(worker := key_of(event.tenant, event.worker or ""))
        self.interruptions.observe(event, worker)
        self._workers.identify(worker)
        if worker_pod and isinstance(event, TaskStarted):
            self._mark_reporting(worker_pod.pool)
            if event.concurrency is not None:
                self.concurrency.update(worker, worker_pod.pool, event.concurrency)
        if worker in self.lost_starts.suspects:
            self._tasks.changed_workers[worker] = None
        if known is None or self._is_fresh(key, event, at, worker_pod):
            self._apply(key, event, at, cause, worker_pod)
        else:
            self._note_stale(key, known, event, at)
        if self._unconfirmed.by_worker:
            self._unconfirmed.settle(key, event, at)

    def _is_fresh(self, key: str, event: WorkerEvent, at: float, pod: WorkerPod | None) -> bool:
        task, time = self._tasks.records[key], self._context.now.time
        if task.is_gang:
            return _is_fresh_for_gang(task, event, at, time, self._tasks.gangs.records.get(key), pod)
        return is_fresh(task, event, at, time) or self._unconfirmed.has_succeeded(key, task, event, at)

    def _note_stale(self, key: str, task: TaskRecord, event: WorkerEvent, at: float) -> None:
        """A stale event leaves the task's state alone, but still says something about its worker."""
        time = self._context.now.time
        if event.worker is not None and not task.is_gang:
            if isinstance(event, TaskStarted) and may_be_running(task, event, at, time):
                self._unconfirmed.add(worker_key(key, event.worker), key, at)
            if event.worker != task.worker:
                task.note_other_worker(event.worker, at)
                self._tasks.records[key] = task
        self._tasks.touch(key, time)

    def _apply(self, key: str, event: WorkerEvent, dated: float, cause: Cause, pod: WorkerPod | None) -> None:
        at = min(dated, time := self._context.now.time)
        task = self._tasks.take(key) if key in self._tasks.records else TaskRecord(None, time)
        was_gang = task.is_gang
        if isinstance(event, TaskStarted) or not task.is_open:
            self._lifecycle.disband(key, task)
        elif event.outcome not in ("evicted", "cancelled"):
            self._tasks.record_run_time(task, at)
            self.lost_starts.record_silence(task.pool or "", time - task.last_seen)
        if isinstance(event, TaskFinished):
            self._lost_finishes.finished(key, task, event.worker, dated)
        if task.state == "running" and event.worker not in (None, task.worker) and not was_gang:
            until = time + self._displaced_for_s(task, time)
            self._unconfirmed.add(worker_key(key, task.worker or ""), key, task.at, until)
        task.apply(event, dated, time)
        if pod and task.gang_workers is None:
            task.pool = pod.pool
        elif task.pool is None and (slots := self._router.slots.get(event.tenant)):
            task.pool = slots[0].pool.key
        if task.state == "waiting":
            self._lifecycle.announce_route(key, task, "Evicted", _RUNS_AGAIN, cause)
        elif isinstance(event, TaskFinished):
            if event.outcome != "cancelled":
                self._router.record_peak(key, task, event.peak_memory, oom=event.outcome == "oom")
            task.reopen_if_resubmitted()
        self._lifecycle.save(key, task, cause, at)
        if isinstance(event, TaskStarted):
            self._lost_finishes.started(key_of(event.tenant, event.worker))

    def _displaced_for_s(self, task: TaskRecord, time: float) -> float:
        """How long a displaced worker stays busy. This grows with each redelivery, so one copy can finish."""
        since = min(task.at, task.submitted_at or task.at) if task.ordering.others else task.at
        run_s = max(time - since, self._tasks.typical_s.get(task.pool or "", 0))
        return min(TIMES_THE_LONGEST * run_s, self.lost_starts.patience_of(task.pool or ""))

    def name_conflict(self, event: TaskSubmitted, known: TaskRecord) -> Refusal | None:
        """An application may reuse a name, except for a bare hold or once its tenant has switched queues."""
        gang = self._tasks.gangs.records.get(key_of(event.tenant, event.task))
        if gang is not None and is_bare_hold(gang.event):
            return check_name(event, known, known.digest or digest_of(gang.event))
        if is_bare_hold(event) or self._context.cache.policy.uses_sublets_queue(event.tenant):
            return check_name(event, known, known.digest)
        return None

    def absorb_retry(self, event: TaskSubmitted, known: TaskRecord) -> bool:
        if known.is_open:
            self._delays.resubmit(key_of(event.tenant, event.task), event)
        last = known.submitted_at
        is_recent = last is not None and self._context.now.time < last + _CLIENT_RETRY_S
        return known.is_open or is_recent or is_bare_hold(event)

    def queued(self, key: str) -> QueuedTask:
        gang = self._tasks.gangs.records.get(key)
        return QueuedTask(gang.event if gang else None)

    def may_expire(self, key: str) -> bool:
        return True

    def sync(self, key: str) -> None:
        """The application holds the queue, so the ledger has nothing to update."""

    def worker_lost(self, key: str, worker: str) -> None:
        self.interruptions.add(worker_key(key, self._tasks.records[key].worker or ""), name_of(key))
        self._lifecycle.interrupt(key, "WorkerGone", _RUNS_AGAIN, Cause(f"gone:{worker}"))

    def count(self, pool: str) -> PoolCount:
        tasks = self._tasks
        blind = pool not in self._reporting_pools
        if (counted := self.depths.tasks_of(pool)) is not None:
            # Earlier starts say nothing about running tasks that only the queue depth shows.
            blind |= tasks.open_slots[pool] - tasks.waiting[pool] < max(1, self.depths.of[pool].running or 0)
        elif 0 < tasks.set_aside[pool] == tasks.open_slots[pool]:
            # A worker that drains on SIGTERM loses no work by being stopped, so it need not count as idle.
            known = self._context.cache.policy.pool_keyed.get(pool)
            blind &= known is None or known.spec.drains_on_sigterm
        uncertainty = self.depths.uncertainty_of(pool) or self.lost_starts.uncertainty_of(pool)
        return PoolCount(*counted or (tasks.open_slots[pool], tasks.waiting[pool]), blind, uncertainty)

    def gang_claims(self, key: str, pods: Sequence[Pod]) -> dict[str, str]:
        return {}

    def gang_started(self, key: str) -> None:
        """The application's workers publish their own `task-started`."""

    def end_gang_attempt(self, key: str, end: AttemptEnd) -> None:
        cause = self._tasks.gangs.records[key].gang.cause
        if end.outcome == "evicted":
            self._lifecycle.interrupt(key, end.reason, f"{end.message} The task runs again.", cause)
        elif end.reason != "StorageLimitExceeded":  # Such a pod is lost, which `worker_lost` handles.
            outcome = "expired" if end.outcome == "failed" else end.outcome
            self._lifecycle.close(key, TaskEnding(outcome, end.reason, end.message), cause)

    # The rest is particular to this queue.

    @property
    def unsure_workers(self) -> list[str]:
        return [*self._unconfirmed.by_worker, *self.lost_starts.suspects]

    def unsure_activity(self, worker: str) -> Activity | None:
        if worker in self._unconfirmed.by_worker:
            return self._unconfirmed.activity_of(worker)
        if worker in self.lost_starts.suspects:
            return Activity(unsure=True, passed_over=worker in self.lost_starts.passed_over)
        return None

    def follow_policy(self) -> None:
        for pool in self._reporting_pools.keys() - self._context.cache.policy.pool_keyed.keys():
            del self._reporting_pools[pool]
        for part in (self.depths, self._unconfirmed, self.lost_starts, self.concurrency):
            part.follow_policy()

    def follow_worker(self, worker: str, worker_pod: WorkerPod, keys: list[str]) -> None:
        """Correct the pool of tasks whose starts were read before the observer had reported their worker."""
        if worker_pod.allocation is None:
            self._mark_reporting(worker_pod.pool)
            self._workers.identify(worker)
            for key in (key for key in keys if self._tasks.records[key].pool != worker_pod.pool):
                task = self._tasks.take(key)
                task.pool = worker_pod.pool
                self._lifecycle.save(key, task, Cause(worker_pod.pod.uid))

    def forget_worker(self, worker: str) -> None:
        self._unconfirmed.expire(worker)
        self.concurrency.stated.pop(worker, None)

    def deadlines(self) -> list[float | None]:
        parts = (self.depths, self._delays, self._unconfirmed, self.lost_starts, self._lost_finishes)
        return [part.timers.next_due() for part in parts]

    def expire(self, watermark: float) -> None:
        for part in (self.depths, self._delays, self._unconfirmed, self._lost_finishes):
            for key in part.timers.pop_due(watermark) if part.timers else ():
                part.expire(key)

    def _mark_reporting(self, pool: str) -> None:
        if pool not in self._reporting_pools:
            self._reporting_pools[pool] = True
            self._tasks.changed_pools[pool] = None


def _is_fresh_for_gang(
    task: TaskRecord,
    event: WorkerEvent,
    at: float,
    time: float,
    gang: GangRecord | None,
    pod: WorkerPod | None,
) -> bool:
    """The ledger begins a gang's attempts, so a start counts only if it names an ordinary worker."""
    running = task.state == "running"
    dedicated = pod is not None and pod.allocation is not None
    if gang is None:
        return not (dedicated or event.worker in task.workers) and is_fresh(task, event, at, time)
    if is_of_an_earlier_use(task, event, at):
        return False
    if gang.gang.placement.bare:
        return not leaves_task_open(event)
    is_over = event.attempt is not None and event.attempt < (task.attempt or 0) + (not running)
    if event.worker in gang.former or (is_over and bool(gang.former) and event.worker not in task.workers):
        return False
    if isinstance(event, TaskStarted):
        return not (running or dedicated)
    return event.outcome != "evicted" or (running and (event.worker in task.workers or at >= task.at))

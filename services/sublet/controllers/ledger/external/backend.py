"""The `QueueBackend` of an application's own queue."""

from collections.abc import Container, Sequence
from dataclasses import replace
from functools import partial

from sublet.api.envelope import Cause
from sublet.api.events import DemandEvent, QueueDepth, TaskFinished, TaskStarted, TaskSubmitted
from sublet.api.gateway import Refusal, TaskStatus
from sublet.api.policy import key_of
from sublet.controllers.framework.cache import CacheChanges
from sublet.controllers.framework.controller import Now
from sublet.controllers.framework.keys import name_of, tenant_of, worker_key
from sublet.controllers.framework.messages.ledger import Activity, Demand, DemandReport
from sublet.controllers.framework.messages.observer import WorkerPod
from sublet.controllers.framework.messages.requests import PublishEvent, ReplyBody, Request
from sublet.controllers.framework.store import Store, keep_only
from sublet.controllers.ledger.backends import FOLLOW, Backends, QueuedTask
from sublet.controllers.ledger.context import StepContext
from sublet.controllers.ledger.external.delays import DelayedTasks
from sublet.controllers.ledger.external.depths import QueueDepths
from sublet.controllers.ledger.external.interruptions import RecentInterruptions
from sublet.controllers.ledger.external.lost_finishes import LostFinishes, ObservedConcurrency
from sublet.controllers.ledger.external.lost_starts import TIMES_THE_LONGEST, LostStarts
from sublet.controllers.ledger.external.replacements import ReplacementStarts
from sublet.controllers.ledger.external.unconfirmed import UnconfirmedRuns
from sublet.controllers.ledger.routing.router import PoolRouter
from sublet.controllers.ledger.tasks import event_filter
from sublet.controllers.ledger.tasks.endings import AttemptEnd, TaskEnding
from sublet.controllers.ledger.tasks.lifecycle import TaskLifecycle
from sublet.controllers.ledger.tasks.names import check_name, digest_of, is_bare_hold
from sublet.controllers.ledger.tasks.record import TaskRecord, WorkerEvent
from sublet.controllers.ledger.tasks.store import TaskStore
from sublet.controllers.ledger.tasks.tracing import begin_trace
from sublet.controllers.ledger.workers import WorkerStore

_CLIENT_RETRY_S = 30
"""How long a client retries an unanswered call. Such a retry has a new timestamp, but is not a new task."""
_RUNS_AGAIN = "The task runs again in the same pool."


class ExternalQueue:
    def __init__(
        self,
        store: Store,
        context: StepContext,
        tasks: TaskStore,
        workers: WorkerStore,
        router: PoolRouter,
        lifecycle: TaskLifecycle,
        backends: Backends,
        withheld: Container[str],
    ) -> None:
        self._context = context
        self._cache = context.cache
        self._tasks = tasks
        self._gangs = tasks.gangs
        self._workers = workers
        self._router = router
        self._lifecycle = lifecycle
        self._backends = backends
        self._reporting_pools = store.table("sighted", bool)
        """The pools in which a `task-started` has named a pod. Every other pool is `blind`."""
        self._interruptions = RecentInterruptions(store, context, tasks)
        self._concurrency = ObservedConcurrency(store, context)
        self._depths = QueueDepths(store, context, tasks, workers)
        self._lost_starts = LostStarts(store, context, tasks, self._depths)
        self._lost_finishes = LostFinishes(context, tasks, lifecycle, self._concurrency)
        self._unconfirmed = UnconfirmedRuns(store, context, tasks, self._concurrency)
        self._delays = DelayedTasks(context, tasks)
        self._replacements = ReplacementStarts(store, withheld)
        self._timed = (self._depths, self._unconfirmed, self._lost_finishes)

    def follow(self, changes: CacheChanges, *, full_plan: bool) -> None:
        if changes.policy:
            keep_only(self._cache.policy.pool_keyed, self._reporting_pools)
            for part in (self._depths, self._unconfirmed, self._lost_starts, self._concurrency):
                part.follow_policy()
        self._interruptions.follow(changes)
        self._replacements.follow(changes)
        if self._context.is_first_step:
            stored = [*self._unconfirmed.by_worker, *self._lost_starts.suspects, *self._concurrency.stated]
            changes.worker_pods = dict.fromkeys(stored) | changes.worker_pods

    def apply(self, event: DemandEvent, at: float, cause: Cause) -> None:
        if isinstance(event, QueueDepth):
            self._depths.update(event, at, cause)
        elif not isinstance(event, TaskSubmitted):
            self._progress(event, at, cause)
        elif refusal := self._name_conflict(event):
            self._lifecycle.refuse_name(event, refusal, cause)
        else:
            self._submit(event, at, cause)

    def _submit(self, event: TaskSubmitted, at: float, cause: Cause) -> None:
        now, cache = self._context.now, self._cache
        known = self._tasks.records.get(key := key_of(event.tenant, event.task))
        is_reuse = known is not None and event_filter.reuses_name(known, event, at, now)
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

    def _progress(self, event: WorkerEvent, at: float, cause: Cause) -> None:
        known = self._tasks.records.get(key := key_of(event.tenant, event.task))
        if not self._router.slots.get(event.tenant) and (known is None or known.state == "dropped"):
            return
        if event_filter.leaves_task_open(event) and not self._lifecycle.admission.allows(event):
            return
        worker_pod = self._cache.worker_pods.get(worker := key_of(event.tenant, event.worker or ""))
        if worker not in self._replacements.withheld or isinstance(event, TaskFinished):
            self._interruptions.observe(event, worker)
        self._workers.identify(worker)
        if worker_pod and isinstance(event, TaskStarted):
            self._mark_reporting(worker_pod.pool)
            if event.concurrency is not None:
                self._concurrency.update(worker, worker_pod.pool, event.concurrency)
        if worker in self._lost_starts.suspects:
            self._tasks.changed_workers[worker] = None
        if known is None or self._is_fresh(key, event, at, worker_pod):
            self._transition(key, event, at, cause, worker_pod)
        else:
            self._note_stale(key, known, event, at)
        if self._unconfirmed.by_worker:
            self._unconfirmed.settle(key, event, at)

    def _is_fresh(self, key: str, event: WorkerEvent, at: float, pod: WorkerPod | None) -> bool:
        task, time = self._tasks.records[key], self._context.now.time
        if task.is_gang:
            is_dedicated = pod is not None and pod.allocation is not None
            return event_filter.is_fresh_for_gang(
                task, self._gangs.records.get(key), event, at, time, is_dedicated
            )
        return event_filter.is_fresh(task, event, at, time) or self._unconfirmed.has_succeeded(
            key, task, event, at
        )

    def _note_stale(self, key: str, task: TaskRecord, event: WorkerEvent, at: float) -> None:
        """A stale event leaves the task's state alone, but still says something about its worker."""
        time = self._context.now.time
        if event.worker is not None and not task.is_gang:
            if isinstance(event, TaskStarted) and event_filter.may_be_running(task, event, at, time):
                self._unconfirmed.add(worker_key(key, event.worker), key, at)
            if event.worker != task.worker:
                task.note_other_worker(event.worker, at)
                self._tasks.records[key] = task
        self._tasks.touch(key, time)

    def _transition(
        self, key: str, event: WorkerEvent, dated: float, cause: Cause, pod: WorkerPod | None
    ) -> None:
        at = min(dated, time := self._context.now.time)
        task = self._tasks.take(key) if key in self._tasks.records else TaskRecord(None, time)
        was_gang = task.is_gang
        if isinstance(event, TaskStarted) or not task.is_open:
            self._lifecycle.disband(key, task)
        elif event.outcome not in ("evicted", "cancelled"):
            self._tasks.record_run_time(task, at)
            self._lost_starts.record_silence(task.pool or "", time - task.last_seen)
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
            self._lost_finishes.started(worker := key_of(event.tenant, event.worker))
            self._replacements.record(key, worker)

    def _displaced_for_s(self, task: TaskRecord, time: float) -> float:
        """How long a displaced worker stays busy. This grows with each redelivery, so one copy can finish."""
        since = min(task.at, task.submitted_at or task.at) if task.ordering.others else task.at
        run_s = max(time - since, self._tasks.typical_s.get(task.pool or "", 0))
        return min(TIMES_THE_LONGEST * run_s, self._lost_starts.patience_of(task.pool or ""))

    def _name_conflict(self, event: TaskSubmitted) -> Refusal | None:
        """An application may reuse a name, except for a bare hold or once its tenant has switched queues."""
        if (known := self._tasks.records.get(key := key_of(event.tenant, event.task))) is None:
            return None
        if (gang := self._gangs.records.get(key)) is not None and is_bare_hold(gang.event):
            return check_name(event, known, known.digest or digest_of(gang.event))
        if is_bare_hold(event) or self._backends.of_tenant(event.tenant) is not self:
            return check_name(event, known, known.digest)
        return None

    def handle(self, request: Request) -> ReplyBody | None:
        if not isinstance(body := request.question, PublishEvent):
            message = f"Tenant {request.tenant} has its own queue. Sublet's needs queue: sublet."
            return Refusal(reason="WrongQueue", message=message)
        if not isinstance(event := body.event, TaskSubmitted):
            return None
        return self._name_conflict(event) or self._answer_retry(key_of(event.tenant, event.task), event)

    def _answer_retry(self, key: str, event: TaskSubmitted) -> TaskStatus | None:
        """Return `None` unless the submission is a client's retry of an earlier call."""
        if (known := self._tasks.records.get(key)) is None or not known.was_accepted:
            return None
        if known.is_open:
            self._delays.resubmit(key, event)
        last = known.submitted_at
        is_recent = last is not None and self._context.now.time < last + _CLIENT_RETRY_S
        return self._lifecycle.status_of(key) if known.is_open or is_recent or is_bare_hold(event) else None

    def follow_worker(self, worker: str, worker_pod: WorkerPod | None) -> None:
        running = self._tasks.running.get(worker, ())
        keys = (key for key in list(running) if self._backends.of_task(key) is self)
        in_turn = partial(self._context.turns.pace(FOLLOW), tenant_of(worker))
        if worker_pod is None or worker_pod.lost:
            self._unconfirmed.expire(worker)
            self._concurrency.stated.pop(worker, None)
            for key in in_turn(key for key in keys if self._replacements.worker_of.get(key) != worker):
                self._interruptions.add(worker_key(key, self._tasks.records[key].worker or ""), name_of(key))
                self._lifecycle.interrupt(key, "WorkerGone", _RUNS_AGAIN, Cause(f"gone:{worker}"))
        elif running and worker_pod.is_worker and worker_pod.allocation is None:
            # The starts of these tasks may have been read before the observer had reported their worker.
            self._mark_reporting(worker_pod.pool)
            self._workers.identify(worker)
            for key in in_turn(key for key in keys if self._tasks.records[key].pool != worker_pod.pool):
                task = self._tasks.take(key)
                task.pool = worker_pod.pool
                self._lifecycle.save(key, task, Cause(worker_pod.pod.uid))

    def expire(self, now: Now) -> None:
        self._depths.advance()
        # A task falls due whatever its tenant's unread events say, and that can only keep workers.
        for key in self._delays.timers.pop_due(now.for_all, self._context.turns.pace("delay")):
            self._delays.expire(key)
        for part in self._timed:
            for key in part.timers.pop_due(now, self._context.turns.pace("silence")):
                part.expire(key)

    def settle(self, changes: CacheChanges) -> None:
        self._lost_starts.review([*changes.worker_pods, *changes.departures])

    def amend(self, report: DemandReport) -> None:
        report.interruptions = self._interruptions.take_rows(full=report.full)
        for pool, demand in report.demand.items():
            if self._backends.of_tenant(tenant_of(pool)) is self:
                report.demand[pool] = self._amended(pool, demand)
        self._add_doubts(report)
        busy = self._depths.busy
        for worker in sorted(busy) if report.full else [key for key in report.activity if key in busy]:
            report.activity[worker] = replace(report.activity.get(worker) or Activity(), has_work=True)

    def _add_doubts(self, report: DemandReport) -> None:
        unconfirmed, suspects = self._unconfirmed.by_worker, self._lost_starts.suspects
        if not (unconfirmed or suspects):
            return
        for worker in (*unconfirmed, *suspects) if report.full else report.activity:
            if (row := report.activity.get(worker)) and (row.tasks or row.retired):
                continue
            if worker in unconfirmed:
                report.activity[worker] = self._unconfirmed.activity_of(worker)
            elif worker in suspects:
                report.activity[worker] = Activity(
                    unsure=True, passed_over=worker in self._lost_starts.passed_over
                )

    def _amended(self, pool: str, demand: Demand) -> Demand:
        tasks = self._tasks
        blind = pool not in self._reporting_pools
        if (counted := self._depths.tasks_of(pool)) is not None:
            # Earlier starts say nothing about running tasks that only the queue depth shows.
            blind |= demand.open - tasks.waiting[pool] < max(1, self._depths.of[pool].running or 0)
            demand = replace(demand, open=counted[0], waiting=counted[1] + tasks.waiting_gangs[pool])
        elif 0 < tasks.set_aside[pool] == demand.open:
            # A worker that drains on SIGTERM loses no work by being stopped, so it need not count as idle.
            known = self._cache.policy.pool_keyed.get(pool)
            blind &= known is None or known.spec.drains_on_sigterm
        uncertainty = self._depths.uncertainty_of(pool) or self._lost_starts.uncertainty_of(pool)
        if blind or uncertainty:
            demand = replace(demand, blind=blind, uncertainty=uncertainty)
        return depth.amend(demand) if (depth := self._depths.of.get(pool)) else demand

    def deadlines(self) -> list[float | None]:
        parts = (*self._timed, self._lost_starts)
        return [self._delays.timers.next_due(), *[part.timers.next_due() for part in parts]]

    def queued(self, key: str) -> QueuedTask:
        gang = self._gangs.records.get(key)
        return QueuedTask(gang.event if gang else None)

    def may_expire(self, key: str) -> bool:
        return True

    def catch_up(self, key: str) -> None:
        """Only Sublet's own queue cancels jobs."""

    def sync(self, key: str) -> None:
        """The application holds the queue, and its workers publish their own `task-started`."""

    def gang_claims(self, key: str, workers: Sequence[WorkerPod]) -> dict[str, str]:
        return {}

    def end_gang_attempt(self, key: str, end: AttemptEnd) -> None:
        cause = self._gangs.records[key].gang.cause
        if end.outcome == "evicted":
            self._lifecycle.interrupt(key, end.reason, f"{end.message} The task runs again.", cause)
        elif end.reason != "StorageLimitExceeded":  # Such a pod is lost, which `follow_worker` handles.
            outcome = "expired" if end.outcome == "failed" else end.outcome
            self._lifecycle.close(key, TaskEnding(outcome, end.reason, end.message), cause)

    def _mark_reporting(self, pool: str) -> None:
        if pool not in self._reporting_pools:
            self._reporting_pools[pool] = True
            self._tasks.changed_pools[pool] = None

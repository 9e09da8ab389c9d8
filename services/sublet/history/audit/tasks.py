"""Tracks which tasks are open and which workers run them. Events may be repeated, reordered or lost."""

import math
from collections import defaultdict

from sublet.api import events
from sublet.api.envelope import OBSERVER_SOURCE, Envelope
from sublet.api.events import TaskEnded, TaskFinished, TaskRouted, TaskStarted, TaskSubmitted
from sublet.api.policy import Policy, key_of
from sublet.history.audit.objects import AuditedPool, AuditedTask, AuditedWorker
from sublet.history.audit.own_pods import AuditedGang


class AuditedTasks:
    def __init__(self, pools: dict[str, AuditedPool], workers: dict[str, AuditedWorker]) -> None:
        self._pools = pools
        self._workers = workers
        self.all: dict[str, AuditedTask] = {}
        self.open: defaultdict[str, set[AuditedTask]] = defaultdict(set)
        """By tenant, as are the next two."""
        self.placed: defaultdict[str, set[AuditedTask]] = defaultdict(set)
        self.last_ended_at: defaultdict[str, float] = defaultdict(lambda: -math.inf)
        self.has_preexisting = False
        """Whether an event has named a task whose submission is not in the history."""
        self.longest_s = 0.0
        """The longest that a task has run before it ended."""
        self._early_starts: dict[str, tuple[AuditedTask, float]] = {}
        """By worker that no event from Sublet has named yet, the last task that it started, and when."""
        self._of_pod: dict[tuple[str, str | None], AuditedTask] = {}
        """By a task's key and its pod's UID."""
        self._members: dict[AuditedGang, list[AuditedWorker]] = {}

    def named(self, tenant: str, name: str) -> AuditedTask:
        key = key_of(tenant, name)
        return self.all.get(key) or self.all.setdefault(key, AuditedTask(name))

    def attach_early_task(self, key: str, worker: AuditedWorker) -> None:
        if key in self._early_starts:
            task, since = self._early_starts.pop(key)
            if task.worker is None and task.ended_at is None and task.evicted_at < since:
                self._assign(task, worker, since)

    def apply(self, envelope: Envelope, policy: Policy) -> None:
        event, time = envelope.event, envelope.time
        if isinstance(event, events.QueueDepth) and (
            pool := self._pools.get(key_of(event.tenant, event.pool))
        ):
            pool.note_reading(event, time)
        if not isinstance(event, TaskSubmitted | TaskRouted | TaskStarted | TaskFinished | TaskEnded):
            return
        if (tenant := policy.tenant_named.get(event.tenant)) is None:
            return
        if isinstance(event, TaskEnded) and event.reason == events.NAME_IN_USE:
            return
        if envelope.source == OBSERVER_SOURCE:
            self._apply_to_pod(event, envelope.cause, time)
            return
        task = self.named(event.tenant, event.task)
        if tenant.spec.queue == "external" and _uses_the_name_again(task, event, time):
            self._reopen(task, event, time)
        match event:
            case TaskSubmitted():
                self._submit(task, event, time, policy)
            case TaskRouted():
                self._route(task, self._pools.get(key_of(event.tenant, event.pool)))
            case TaskStarted():
                self._start(task, event, time)
            case TaskFinished():
                self._finish(task, event, time, retries=tenant.spec.queue == "sublet")
            case TaskEnded():
                self._end(task, event.tenant, time)
        self.has_preexisting |= task.submission is None

    def _apply_to_pod(self, event: events.TaskEvent, uid: str | None, time: float) -> None:
        """A new pod under an old name is a new task, and no pod's task is tried again."""
        key = key_of(event.tenant, event.task)
        task = self._of_pod.get((key, uid))
        if task is None or (isinstance(event, TaskSubmitted) and task.submission is not None):
            task = self.all[key] = self._of_pod[key, uid] = AuditedTask(event.task)
        match event:
            case TaskSubmitted():
                task.submission = event
                pool = self._pools.get(key_of(event.tenant, str(event.pool)))
                if task.ended_at is None and pool and pool.pods:
                    task.pod = pool.pods.submit(event, uid, time)
                    self._open(task, event.tenant, time)
                    self._route(task, pool)
                    if (worker := pool.staying.get(task.name)) and worker.pod is None:
                        self.attach_pod(worker)
            case TaskStarted():
                self._start(task, event, time)
            case TaskFinished() | TaskEnded() if task.ended_at is None:
                if task.pod and task.pool and task.pool.pods:
                    task.pool.pods.end(task.pod, time, has_succeeded=event.outcome == "succeeded")
                self._end(task, event.tenant, time)

    def attach_pod(self, worker: AuditedWorker) -> None:
        """Join a staying worker with the open task of its name, if that is its own pod's."""
        pool = worker.pool
        if pool.pods and (pod := pool.pods.waiting.get(worker.name)):
            pool.pods.admit(pod)
            worker.pod = pod
            pod.pod_set.staying += 1
            if pod.gang:
                members = self._members.setdefault(pod.gang, [])
                members[:] = [*(each for each in members if not each.gone or each.eviction), worker]
                worker.gang = members

    def _reopen(self, task: AuditedTask, event: events.TaskEvent, time: float) -> None:
        task.attempt = 0
        task.finished_attempt = -1
        task.former = frozenset()
        task.ended_at = None
        if isinstance(event, TaskSubmitted):
            task.submission = None
            self._route(task, None)
        else:
            self._open(task, event.tenant, time)

    def _submit(self, task: AuditedTask, event: TaskSubmitted, time: float, policy: Policy) -> None:
        is_new = task.submission is None
        task.submission = task.submission or event
        if task.ended_at is not None:
            # This is a duplicate or a reuse of the name, so Sublet may or may not count an open task.
            self.last_ended_at[event.tenant] = math.inf if time > task.ended_at + 3600 else time
        elif is_new:
            self._open(task, event.tenant, time)
            pools = policy.task_pools_of[event.tenant]
            named = [pool for pool in pools if len(pools) == 1 or pool.name == event.pool]
            self._route(task, task.pool or (self._pools[named[0].key] if named else None))

    def _open(self, task: AuditedTask, tenant: str, time: float) -> None:
        task.opened_at = time
        task.ended_at = None
        self.open[tenant].add(task)
        if task.is_placed:
            self.placed[tenant].add(task)

    def _route(self, task: AuditedTask, pool: AuditedPool | None) -> None:
        if task.pool is not None and task.pool is not pool:
            task.pool.open.pop(task.name, None)
        task.pool = pool
        if pool is not None and task.submission is not None and task.ended_at is None and not task.is_placed:
            pool.open[task.name] = task

    def _start(self, task: AuditedTask, event: TaskStarted, time: float) -> None:
        if task.ended_at is not None:
            if event.attempt is None or event.attempt <= max(task.attempt, task.finished_attempt, 1):
                return
            self._open(task, event.tenant, time)
        elif event.attempt is not None and event.attempt < max(task.attempt, task.finished_attempt + 1):
            return
        self.open[event.tenant].add(task)
        task.attempt = event.attempt or task.attempt
        if task.worker is not None and not task.is_placed:
            task.former = (task.former | {task.worker.name}) - {event.worker}
        self._release(task)
        if (worker := self._workers.get(key := key_of(event.tenant, event.worker))) is None:
            self._early_starts[key] = task, time
        else:
            self._assign(task, worker, time)

    def _assign(self, task: AuditedTask, worker: AuditedWorker, time: float) -> None:
        if len(worker.tasks) >= worker.pool.spec.worker.concurrency:
            # A start proves that the worker had a free slot, so the end of its oldest task was lost.
            self._release(self.named(worker.pool.tenant, next(iter(worker.tasks))))
        task.worker = worker
        worker.tasks[task.name] = time
        worker.has_worked = True
        worker.pool.reports_starts = True
        self._route(task, worker.pool)

    def _finish(self, task: AuditedTask, event: TaskFinished, time: float, *, retries: bool) -> None:
        if event.worker in task.former and task.worker is not None and (event.attempt or 0) <= task.attempt:
            return
        if event.attempt is not None:
            if event.attempt < task.attempt:
                return
            task.finished_attempt = max(task.finished_attempt, event.attempt)
        if event.outcome == "evicted":
            task.evicted_at = time
        elif not (retries and event.outcome in ("failed", "oom")):
            self._end(task, event.tenant, time)
        self._release(task)

    def _end(self, task: AuditedTask, tenant: str, time: float) -> None:
        task.ended_at = time
        if task.worker is not None:
            self.longest_s = max(self.longest_s, time - task.worker.tasks[task.name])
        self.last_ended_at[tenant] = max(self.last_ended_at[tenant], time)
        self._release(task)
        self.open[tenant].discard(task)
        self.placed[tenant].discard(task)
        if task.pool is not None:
            task.pool.open.pop(task.name, None)

    def _release(self, task: AuditedTask) -> None:
        if task.worker is not None:
            del task.worker.tasks[task.name]
            task.worker = None


def _uses_the_name_again(task: AuditedTask, event: events.Event, time: float) -> bool:
    if task.ended_at is None or time <= task.ended_at:
        return False
    if isinstance(event, TaskSubmitted):
        # A task's first submission may be dated a little after its end, and a hold is never opened again.
        is_bare = event.placement is not None and event.placement.bare
        return not is_bare and (task.submission is not None or time > task.ended_at + events.CLOCK_SKEW_S)
    return isinstance(event, TaskStarted) and not task.is_placed

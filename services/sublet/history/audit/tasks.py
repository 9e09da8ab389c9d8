"""Which tasks are open, and who runs them, from events that may repeat, cross or never come."""

import math
from collections import defaultdict

from sublet.api.events import (
    CLOCK_SKEW_S,
    NAME_IN_USE,
    Event,
    QueueDepth,
    TaskEnded,
    TaskEvent,
    TaskFinished,
    TaskRouted,
    TaskStarted,
    TaskSubmitted,
)
from sublet.api.policy import Policy, key_of
from sublet.history.audit.crews import Crew, Task, Worker


class Tasks:
    def __init__(self, crews: dict[str, Crew], workers: dict[str, Worker]) -> None:
        self._crews, self._workers = crews, workers
        self.all: dict[str, Task] = {}
        self.open: defaultdict[str, set[Task]] = defaultdict(set)
        """By tenant, as are the next two."""
        self.placed: defaultdict[str, set[Task]] = defaultdict(set)
        self.last_ended_at: defaultdict[str, float] = defaultdict(lambda: -math.inf)
        self.has_elders = False
        self._early: dict[str, tuple[Task, float]] = {}
        """By worker that no event of Sublet's has named yet, the last task that it took."""

    def named(self, tenant: str, name: str) -> Task:
        key = key_of(tenant, name)
        return self.all.get(key) or self.all.setdefault(key, Task(name))

    def greet(self, key: str, worker: Worker) -> None:
        if key in self._early:
            task, since = self._early.pop(key)
            if task.worker is None and task.ended_at is None and task.cut_at < since:
                self._hand(task, worker, since)

    def take(self, event: Event, time: float, policy: Policy) -> None:
        if isinstance(event, QueueDepth) and (crew := self._crews.get(key_of(event.tenant, event.pool))):
            crew.by_depth = True
        if not isinstance(event, TaskSubmitted | TaskRouted | TaskStarted | TaskFinished | TaskEnded):
            return
        if (tenant := policy.tenant_named.get(event.tenant)) is None:
            return
        if isinstance(event, TaskEnded) and event.reason == NAME_IN_USE:
            return
        task = self.named(event.tenant, event.task)
        if tenant.spec.queue == "external" and _uses_the_name_again(task, event, time):
            self._reopen(task, event, time)
        match event:
            case TaskSubmitted():
                self._submit(task, event, time, policy)
            case TaskRouted():
                self._route(task, self._crews.get(key_of(event.tenant, event.pool)))
            case TaskStarted():
                self._start(task, event, time)
            case TaskFinished():
                self._finish(task, event, time, retries=tenant.spec.queue == "sublet")
            case TaskEnded():
                self._end(task, event.tenant, time)
        self.has_elders |= task.asked is None

    def _reopen(self, task: Task, event: TaskEvent, time: float) -> None:
        task.attempt, task.finished_attempt, task.former, task.ended_at = 0, -1, frozenset(), None
        if isinstance(event, TaskSubmitted):
            task.asked = None
            self._route(task, None)
        else:
            self._open(task, event.tenant, time)

    def _submit(self, task: Task, event: TaskSubmitted, time: float, policy: Policy) -> None:
        is_new, task.asked = task.asked is None, task.asked or event
        if task.ended_at is not None:
            # A repeat, or its name used again: Sublet may or may not have work for it.
            self.last_ended_at[event.tenant] = math.inf if time > task.ended_at + 3600 else time
        elif is_new:
            self._open(task, event.tenant, time)
            pools = policy.pools_of[event.tenant]
            named = [pool for pool in pools if len(pools) == 1 or pool.name == event.pool]
            self._route(task, task.crew or (self._crews[named[0].key] if named else None))

    def _open(self, task: Task, tenant: str, time: float) -> None:
        task.opened_at, task.ended_at = time, None
        self.open[tenant].add(task)
        if task.is_placed:
            self.placed[tenant].add(task)

    def _route(self, task: Task, crew: Crew | None) -> None:
        if task.crew is not None and task.crew is not crew:
            task.crew.open.pop(task.name, None)
        task.crew = crew
        if crew is not None and task.asked is not None and task.ended_at is None and not task.is_placed:
            crew.open[task.name] = task

    def _start(self, task: Task, event: TaskStarted, time: float) -> None:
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
            self._early[key] = task, time
        else:
            self._hand(task, worker, time)

    def _hand(self, task: Task, worker: Worker, time: float) -> None:
        if len(worker.tasks) >= worker.pool.spec.worker.concurrency:
            # It has a free slot, so the end of its oldest task was lost.
            self._release(self.named(worker.pool.spec.tenant, next(iter(worker.tasks))))
        task.worker, worker.tasks[task.name] = worker, time
        self._route(task, worker.crew)

    def _finish(self, task: Task, event: TaskFinished, time: float, *, retries: bool) -> None:
        if event.worker in task.former and task.worker is not None and (event.attempt or 0) <= task.attempt:
            return
        if event.attempt is not None:
            if event.attempt < task.attempt:
                return
            task.finished_attempt = max(task.finished_attempt, event.attempt)
        if event.outcome == "evicted":
            task.cut_at = time
        elif not (retries and event.outcome in ("failed", "oom")):
            self._end(task, event.tenant, time)
        self._release(task)

    def _end(self, task: Task, tenant: str, time: float) -> None:
        task.ended_at = time
        self.last_ended_at[tenant] = max(self.last_ended_at[tenant], time)
        self._release(task)
        self.open[tenant].discard(task)
        self.placed[tenant].discard(task)
        if task.crew is not None:
            task.crew.open.pop(task.name, None)

    def _release(self, task: Task) -> None:
        if task.worker is not None:
            del task.worker.tasks[task.name]
            task.worker = None


def _uses_the_name_again(task: Task, event: Event, time: float) -> bool:
    if task.ended_at is None or time <= task.ended_at:
        return False
    if isinstance(event, TaskSubmitted):
        # A task's first submission may be dated a little after its end, and a hold is never opened again.
        is_bare = event.placement is not None and event.placement.bare
        return not is_bare and (task.asked is not None or time > task.ended_at + CLOCK_SKEW_S)
    return isinstance(event, TaskStarted) and not task.is_placed

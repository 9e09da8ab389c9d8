"""The tasks that are open, by their events, which may repeat or come late."""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count
from typing import Literal, NamedTuple

from sublet.api.envelope import LEDGER_SOURCE, Envelope
from sublet.api.events import (
    CLOCK_SKEW_S,
    NAME_IN_USE,
    Hold,
    TaskEnded,
    TaskEvent,
    TaskFinished,
    TaskRouted,
    TaskStarted,
    TaskSubmitted,
)
from sublet.api.policy import key_of

REMEMBERED_S = 3600
"""How long a task or a worker is known after its end, so that a late event cannot bring it back."""


@dataclass(slots=True)
class TrackedTask:
    tenant: str
    name: str
    number: int
    """In the order in which they were first heard of."""
    since: float
    """When it came into its state."""
    state: Literal["waiting", "running", "ended"] = "waiting"
    submission: TaskSubmitted | None = None
    submitted_at: float = 0
    pool: str = ""
    """Empty until an event names it."""
    attempt: int = 0
    started_at: float | None = None
    running: dict[str, float] = field(default_factory=dict)
    """When it began, by worker."""
    outcome: str | None = None
    peak_memory: float | None = None
    lost_s: float = 0
    """How long its evicted attempts ran."""
    former: frozenset[str] = frozenset()
    """The workers from which a later start has taken it."""
    previous_end: float = -math.inf
    """When the last task of this name ended."""

    @property
    def key(self) -> str:
        return key_of(self.tenant, self.name)

    @property
    def priority(self) -> int:
        return self.submission.priority if self.submission else 0


class WorkerRun(NamedTuple):
    """One attempt on one worker, now over."""

    task: TrackedTask
    worker: str
    began: float
    ended: float
    lost: bool


class TaskTracker:
    def __init__(self) -> None:
        self.known: dict[str, TrackedTask] = {}
        self.waiting: Counter[str] = Counter()
        """By `tenant/pool`, with the pool as in `TrackedTask`."""
        self.on_worker: defaultdict[str, dict[str, TrackedTask]] = defaultdict(dict)
        """Has busy workers only."""
        self.on_run_end: Callable[[WorkerRun], None] = lambda stint: None
        self.on_forget: Callable[[TrackedTask], None] = lambda task: None
        self._ended: deque[tuple[float, TrackedTask]] = deque()
        self._numbers = count()

    def hear(self, envelope: Envelope, event: TaskEvent) -> None:
        time = envelope.time
        if isinstance(event, TaskEnded) and event.reason == NAME_IN_USE:
            return
        if (task := self.known.get(key := key_of(event.tenant, event.task))) is None:
            if isinstance(event, Hold) and event.state in ("released", "refused"):
                return
            task = self.known[key] = TrackedTask(event.tenant, event.task, next(self._numbers), time)
            self._count(task, +1)
        elif _uses_the_name_again(task, event, time):
            self.on_forget(earlier := task)
            task = self.known[key] = TrackedTask(event.tenant, event.task, next(self._numbers), time)
            task.previous_end = earlier.since
            self._count(task, +1)
        elif time <= task.previous_end:
            return
        self._count(task, -1)
        match event:
            case TaskSubmitted():
                self._submitted(task, event, time)
            case TaskRouted():
                task.pool = event.pool
            case TaskStarted():
                self._started(task, event, time)
            case Hold(state="granted") if task.state == "waiting" and _is_bare(task):
                task.state, task.since, task.started_at = "running", time, time
            case TaskFinished():
                self._finished(task, event, time, may_retry=envelope.source == LEDGER_SOURCE)
            case TaskEnded() if task.state != "ended":
                self._stop(task, list(task.running), time, lost=False)
                self._end(task, event.outcome, time)
        self._count(task, +1)

    def interrupt(self, tenant: str, worker: str, time: float) -> None:
        """The worker is gone, whether or not its application has said what became of its tasks."""
        for task in list(self.on_worker.get(key_of(tenant, worker), {}).values()):
            self._stop(task, [worker], time, lost=True)
            self._count(task, +1)

    def forget(self, time: float) -> None:
        while self._ended and self._ended[0][0] < time - REMEMBERED_S:
            ended_at, task = self._ended.popleft()
            if (task.state, task.since) == ("ended", ended_at) and self.known.get(task.key) is task:
                self.on_forget(self.known.pop(task.key))

    def _count(self, task: TrackedTask, change: int) -> None:
        if task.state == "waiting":
            self.waiting[key := key_of(task.tenant, task.pool)] += change
            if not self.waiting[key]:
                del self.waiting[key]

    def _submitted(self, task: TrackedTask, event: TaskSubmitted, time: float) -> None:
        if task.outcome in ("refused", "expired") and time > task.since:
            task.state, task.since, task.outcome, task.submission = "waiting", time, None, None
        if task.submission is None:
            task.submission, task.submitted_at = event, time
            task.pool = task.pool or (event.pool if isinstance(event.pool, str) else "")

    def _started(self, task: TrackedTask, event: TaskStarted, time: float) -> None:
        if (event.attempt or 0) > task.attempt:
            self._stop(task, list(task.running), time, lost=True)
        elif _is_stale(task, event, time) or event.worker in task.running:
            return
        elif task.state == "running" and not (task.submission and task.submission.placement):
            task.former = task.former.union(task.running) - {event.worker}
            self._stop(task, list(task.running), time, lost=True)
        if task.state != "running":
            task.state, task.since, task.started_at, task.outcome = "running", time, time, None
        task.attempt, task.running[event.worker] = event.attempt or task.attempt, time
        self.on_worker[key_of(task.tenant, event.worker)][task.name] = task

    def _finished(self, task: TrackedTask, event: TaskFinished, time: float, *, may_retry: bool) -> None:
        is_earlier = event.attempt is not None and event.attempt < task.attempt
        evicted = event.outcome == "evicted"
        if task.state == "ended" or is_earlier or (evicted and time < task.since):
            return
        is_late = event.worker in task.former or (bool(task.former) and time < task.since)
        if task.running and is_late and (event.attempt or 0) <= task.attempt:
            return
        task.attempt = event.attempt or task.attempt
        task.peak_memory = event.peak_memory or task.peak_memory
        here = [worker for worker in task.running if event.worker in (None, worker)]
        self._stop(task, here if here or evicted else list(task.running), time, lost=evicted)
        if not (task.running or evicted or may_retry):
            self._end(task, event.outcome, time)

    def _stop(self, task: TrackedTask, workers: list[str], time: float, *, lost: bool) -> None:
        for worker in workers:
            began = task.running.pop(worker)
            self.on_run_end(WorkerRun(task, worker, began, max(began, time), lost))
            del self.on_worker[key := key_of(task.tenant, worker)][task.name]
            if not self.on_worker[key]:
                del self.on_worker[key]
        if workers and not task.running:
            task.lost_s += max(0, time - task.since) * lost
            task.state, task.since = "waiting", time

    def _end(self, task: TrackedTask, outcome: str, time: float) -> None:
        task.state, task.since, task.outcome = "ended", time, outcome
        self._ended.append((time, task))


def _uses_the_name_again(task: TrackedTask, event: TaskEvent, time: float) -> bool:
    """A retry with a higher attempt is still the same task, and so is one that was refused or had expired."""
    if task.state != "ended" or time <= task.since or _is_bare(task):
        return False
    if isinstance(event, TaskSubmitted) and task.outcome not in ("refused", "expired"):
        # The first submission of a short task may be dated a little after its end.
        return task.submission is not None or time > task.since + CLOCK_SKEW_S
    return isinstance(event, TaskStarted) and (event.attempt or 0) <= max(task.attempt, 1)


def _is_stale(task: TrackedTask, start: TaskStarted, time: float) -> bool:
    """Whether a start with no higher attempt belongs to one that is over."""
    if task.state == "ended" or time < task.since:
        return True
    if start.attempt is None:
        return False
    return start.attempt < task.attempt or (
        task.state == "waiting" and time == task.since and task.attempt > 0
    )


def _is_bare(task: TrackedTask) -> bool:
    return bool(task.submission and task.submission.placement and task.submission.placement.bare)

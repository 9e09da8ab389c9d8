"""Rebuilds each task's state from the public events, with the ledger's own filter and transitions.

This module adds only what a report needs beyond the state: the submission, how long the task has been in its
state, and the time that each worker has spent on it.
"""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count
from typing import Literal, NamedTuple

from sublet.api import events
from sublet.api.envelope import LEDGER_SOURCE, OBSERVER_SOURCE, Envelope
from sublet.api.policy import key_of
from sublet.controllers.framework.controller import Now
from sublet.controllers.ledger.tasks.endings import TaskEnding
from sublet.controllers.ledger.tasks.event_filter import is_fresh, leaves_task_open, reuses_name
from sublet.controllers.ledger.tasks.gang_store import add_count
from sublet.controllers.ledger.tasks.record import TaskRecord, WorkerEvent

REMEMBERED_S = 3600
"""How long a task or a worker is known after its end, so that a late event cannot bring it back."""
_POD_LOST = (events.POD_EVICTED, "NodeLost")


@dataclass(slots=True)
class TrackedTask:
    tenant: str
    name: str
    number: int
    """Orders tasks by their first event."""
    since: float
    """When the task entered its state."""
    record: TaskRecord
    """Passes to the next task of the same name, so `state` and `outcome` are copies."""
    previous_end: float | None = None
    state: Literal["waiting", "running", "ended"] = "waiting"
    outcome: str | None = None
    submission: events.TaskSubmitted | None = None
    submitted_at: float = 0
    pool: str = ""
    """Empty until an event names the pool."""
    started_at: float | None = None
    running: dict[str, float] = field(default_factory=dict)
    """When each of its current workers started it."""
    start_cause: str | None = None
    """The `cause` of the latest `task-started`."""
    peak_memory: float | None = None
    is_pod: bool = False
    """Whether it is a tenant's own pod."""
    is_evicted: bool = False
    """For a pod, whether an `eviction` has named it. With no grace, the observer may not have seen that."""

    @property
    def key(self) -> str:
        return key_of(self.tenant, self.name)

    @property
    def placement(self) -> events.Placement | None:
        return self.submission.placement if self.submission else None


class WorkerRun(NamedTuple):
    """One finished attempt on one worker."""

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
        """The tasks of each busy worker."""
        self.on_run_end: Callable[[WorkerRun], None] = lambda run: None
        self.on_forget: Callable[[TrackedTask], None] = lambda task: None
        self._ended: deque[tuple[float, TrackedTask]] = deque()
        self._numbers = count()
        self._clock = -math.inf
        """The latest timestamp so far, which stands in for the ledger's clock."""

    def on_event(self, envelope: Envelope, event: events.TaskEvent) -> None:
        self._clock = max(self._clock, time := envelope.time)
        if isinstance(event, events.TaskEnded) and event.reason == events.NAME_IN_USE:
            return
        if (task := self.known.get(key := key_of(event.tenant, event.task))) is not None:
            self._count(task, -1)
        elif isinstance(event, events.HoldChanged) and event.state in ("released", "refused"):
            return
        else:
            task = self._add(event.tenant, event.task, time, TaskRecord(None, time))
        is_hold = task.placement is not None and task.placement.bare
        match event:
            case events.TaskStarted() | events.TaskFinished():
                self._progress(task, event, envelope)
            case _ if task.previous_end is not None and time <= task.previous_end:
                pass
            case events.TaskSubmitted():
                self._submit(task, event, time)
            case events.TaskRouted():
                task.pool = event.pool
            case events.HoldChanged(state="granted") if task.state == "waiting" and is_hold:
                task.record.start(None, None, time)
                self._sync(task, time).started_at = time
            case events.TaskEnded() if task.state != "ended":
                self._stop(task, list(task.running), time, lost=task.is_evicted or event.reason in _POD_LOST)
                task.record.end(TaskEnding(event.outcome, event.reason, event.message))
                task.record.at = time
                self._sync(task, time)
        self.known[key].is_pod = envelope.source == OBSERVER_SOURCE
        self._count(self.known[key], +1)

    def interrupt(self, tenant: str, worker: str, time: float) -> None:
        """The worker is gone, whether or not its application has said what became of its tasks.

        The task of a tenant's own pod is left alone, since Sublet always says how that has ended.
        """
        for task in [
            each for each in self.on_worker.get(key_of(tenant, worker), {}).values() if not each.is_pod
        ]:
            self._stop(task, [worker], time, lost=True)
            if not task.running:
                task.record.interrupt(time)
                self._count(self._sync(task, time), +1)

    def on_eviction(self, event: events.Eviction) -> None:
        for task in self.on_worker.get(key_of(event.tenant or "", event.worker), {}).values():
            task.is_evicted = task.is_pod

    def forget(self, time: float) -> None:
        while self._ended and self._ended[0][0] < time - REMEMBERED_S:
            ended_at, task = self._ended.popleft()
            if (task.state, task.since) == ("ended", ended_at) and self.known.get(task.key) is task:
                self.on_forget(self.known.pop(task.key))

    def _add(self, tenant: str, name: str, time: float, record: TaskRecord) -> TrackedTask:
        task = TrackedTask(tenant, name, next(self._numbers), time, record, record.ordering.previous_end)
        self.known[task.key] = task
        return task

    def _count(self, task: TrackedTask, change: int) -> None:
        if task.state == "waiting":
            add_count(self.waiting, key_of(task.tenant, task.pool), change)

    def _submit(self, task: TrackedTask, event: events.TaskSubmitted, time: float) -> None:
        record = task.record
        is_reuse = reuses_name(record, event, time, Now(self._clock, watermark=-math.inf))
        if not is_reuse and record.absorb_duplicate(time, self._clock):
            return
        record.submit(event, time, self._clock, reuses_name=is_reuse)
        # The ledger's refusal may have been read before the submission that it refuses.
        if record.state == "dropped" and time > task.since:
            record.requeue()
            task.submission = None
        task = self._sync(task, time)
        if task.submission is None:
            task.submission = event
            task.submitted_at = time
            task.pool = task.pool or (event.pool if isinstance(event.pool, str) else "")

    def _progress(self, task: TrackedTask, event: WorkerEvent, envelope: Envelope) -> None:
        record, time = task.record, envelope.time
        if record.ending and record.ending.reason is not None and time <= task.since:
            return  # The ledger's `task-ended` has overtaken this event.
        if task.running and task.placement and event.attempt in (None, record.attempt):
            # Every worker of a gang reports, but only the first start and last finish change the state.
            if isinstance(event, events.TaskStarted):
                if event.worker not in task.running and time >= task.since:
                    self._start(task, event.worker, time)
                return
            if event.worker in task.running and len(task.running) > 1:
                task.peak_memory = event.peak_memory or task.peak_memory
                self._stop(task, [event.worker], time, lost=event.outcome == "evicted")
                return
            record.worker = next(iter(task.running))  # So that the filter accepts the last worker's finish.
        # A first attempt has no earlier finish, so one dated before its start shows a corrected clock.
        is_first_finish = isinstance(event, events.TaskFinished) and not record.has_run_before
        if not is_fresh(record, event, time, time if is_first_finish else self._clock):
            return
        was_stopped = (
            task.is_evicted and isinstance(event, events.TaskFinished) and event.outcome != "succeeded"
        )
        self._stop(task, list(task.running), time, lost=was_stopped or leaves_task_open(event))
        record.apply(event, time, self._clock)
        if isinstance(event, events.TaskStarted):
            task = self._sync(task, time)
            task.since = task.started_at = time
            task.start_cause = envelope.cause
            self._start(task, event.worker, time)
            return
        task.peak_memory = event.peak_memory or task.peak_memory
        # The ledger also publishes what an application sends through the gateway, each event with its request
        # as the cause. Only in Sublet's own queue do a start and its finish share one cause.
        is_own_queue = envelope.source == LEDGER_SOURCE and envelope.cause == task.start_cause
        if is_own_queue and event.outcome in ("failed", "oom"):
            record.requeue()  # Sublet's own queue retries the task, or else publishes `task-ended`.
        self._sync(task, time)
        record.reopen_if_resubmitted()
        if (again := self._sync(task, time)) is not task:
            again.submission = task.submission
            again.since = again.submitted_at = record.submitted_at or time

    def _sync(self, task: TrackedTask, time: float) -> TrackedTask:
        """Copy the record's state after a transition. Return a new task if the name has been reused."""
        record = task.record
        if record.ordering.previous_end != task.previous_end:
            self.on_forget(task)
            task = self._add(task.tenant, task.name, time, record)
        task.outcome = record.ending.outcome if record.ending else None
        if (state := "ended" if record.state == "dropped" else record.state) != task.state:
            task.state = state
            task.since = time
            if state == "ended":
                self._ended.append((time, task))
        return task

    def _start(self, task: TrackedTask, worker: str, time: float) -> None:
        task.running[worker] = time
        self.on_worker[key_of(task.tenant, worker)][task.name] = task

    def _stop(self, task: TrackedTask, workers: list[str], time: float, *, lost: bool) -> None:
        for worker in workers:
            began = task.running.pop(worker)
            self.on_run_end(WorkerRun(task, worker, began, max(began, time), lost))
            del self.on_worker[key := key_of(task.tenant, worker)][task.name]
            if not self.on_worker[key]:
                del self.on_worker[key]

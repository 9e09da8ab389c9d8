"""Writes the task events of the tenants' own pods. Each pod is one task, which has its worker's name.

Every event is journalled with its row, so a new leader neither repeats nor misses one. Nothing decides by
these events, so a gated pod's submission waits for the next step, and its report waits for no journal.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from sublet.api.envelope import Cause
from sublet.api.events import (
    POD_EVICTED,
    Outcome,
    PodTerms,
    TaskEnded,
    TaskFinished,
    TaskStarted,
    TaskSubmitted,
)
from sublet.controllers.framework.controller import Emit, Now
from sublet.controllers.framework.keys import name_of, tenant_of
from sublet.controllers.framework.messages.observer import ClusterReport, WorkerPod
from sublet.controllers.framework.store import Store
from sublet.controllers.observer.workers.events import requests_for_event

_NAME_FREE_AFTER_S = 0.002
"""Only a submission that is newer than a task's end opens its name again, and times are in milliseconds."""
_MESSAGES = {
    POD_EVICTED: "The pod was evicted. A pod that replaces it is a new task.",
    "NodeLost": "The pod has gone with its node. A pod that replaces it is a new task.",
    "PodDeleted": "The pod was deleted, or is no longer in the pool.",
}


@dataclass(frozen=True, slots=True)
class PodTask:
    uid: str
    pool: str
    has_started: bool = False
    deadline: float | None = None
    is_terminating: bool = False
    interrupted_by: str | None = None
    """Set between the `task-finished` of an interrupted pod and its `task-ended`."""


class OwnTaskWriter:
    def __init__(self, store: Store) -> None:
        self._tasks = store.table("pod_tasks", PodTask)
        self._unannounced: dict[str, WorkerPod] = {}
        self._ended_at: dict[str, float] = {}
        """The names that have only just become free."""
        self._to_start: dict[str, WorkerPod] = {}
        self._due: float | None = None

    def next_due(self) -> float | None:
        return self._due

    def ends_and_submissions(
        self, changes: ClusterReport, outcomes: Mapping[str, Outcome], now: Now
    ) -> Iterator[Emit]:
        """These events come before the step's `worker-changed`, and those of `starts` after them."""
        rows = changes.worker_pods
        if changes.full:
            rows = dict.fromkeys([*self._tasks, *self._unannounced]) | rows
        self._ended_at = {k: at for k, at in self._ended_at.items() if at + _NAME_FREE_AFTER_S > now.time}
        earlier = set(self._unannounced)
        for key, row in rows.items():
            if (task := self._tasks.get(key)) is not None:
                same = row if row and row.own and (row.pod.uid, row.pool) == (task.uid, task.pool) else None
                if same and not (same.lost or task.interrupted_by):
                    self._follow(key, task, same)
                    continue
                self._ended_at[key] = now.time
                yield from self._end(key, task, outcomes.get(task.uid), now.time, is_lost=same is not None)
            if row and row.own and not row.lost:
                self._unannounced[key] = row
            else:
                self._unannounced.pop(key, None)
        for key, row in list(self._unannounced.items()):
            if key not in self._ended_at and (key in earlier or not row.pod.gated):
                del self._unannounced[key]
                self._tasks[key] = task = PodTask(row.pod.uid, row.pool)
                self._follow(key, task, row)
                yield Emit(_submission(key, row), Cause(task.uid))
        due = (
            self._ended_at[k] + _NAME_FREE_AFTER_S if k in self._ended_at else now.watermark
            for k in self._unannounced
        )
        self._due = min(due, default=None)

    def starts(self) -> Iterator[Emit]:
        to_start, self._to_start = self._to_start, {}
        for key, row in to_start.items():
            self._tasks[key] = replace(self._tasks[key], has_started=True)
            started = TaskStarted(task=name_of(key), tenant=tenant_of(key), worker=name_of(key))
            yield Emit(started, Cause(row.pod.uid, row.pod.traceparent))

    def _follow(self, key: str, task: PodTask, row: WorkerPod) -> None:
        pod = row.pod
        if (task.deadline, task.is_terminating) != (pod.deadline, pod.killed_at is not None):
            self._tasks[key] = replace(task, deadline=pod.deadline, is_terminating=pod.killed_at is not None)
        if row.was_ready and not task.has_started:
            self._to_start[key] = row

    def _end(
        self, key: str, task: PodTask, outcome: Outcome | None, time: float, *, is_lost: bool
    ) -> Iterator[Emit]:
        name, tenant, cause = name_of(key), tenant_of(key), Cause(task.uid)
        reason = task.interrupted_by or ("NodeLost" if is_lost else _interruption(task, outcome, time))
        if reason is None:
            assert outcome is not None
            del self._tasks[key]
            yield Emit(TaskFinished(task=name, tenant=tenant, worker=name, outcome=outcome), cause)
            return
        if task.has_started and reason != "PodDeleted" and not task.interrupted_by:
            self._tasks[key] = replace(task, interrupted_by=reason)
            yield Emit(TaskFinished(task=name, tenant=tenant, worker=name, outcome="evicted"), cause)
        del self._tasks[key]
        ended = TaskEnded(
            task=name, tenant=tenant, outcome="cancelled", reason=reason, message=_MESSAGES[reason]
        )
        yield Emit(ended, cause)


def _interruption(task: PodTask, outcome: Outcome | None, time: float) -> str | None:
    """Why the pod did not run to its end, if it did not. A pod that is terminated mostly shows as failed."""
    if outcome == "succeeded":
        return None
    was_stopped = outcome is None or task.is_terminating
    if task.deadline is not None and (was_stopped or time >= task.deadline):
        return POD_EVICTED
    return "PodDeleted" if was_stopped else None


def _submission(key: str, row: WorkerPod) -> TaskSubmitted:
    own = row.own
    assert own is not None
    return TaskSubmitted(
        task=name_of(key),
        tenant=tenant_of(key),
        pool=name_of(row.pool),
        priority=own.priority,
        requests=requests_for_event({name: n for name, n in row.pod.requests.items() if name != "pods"}),
        own_pod=PodTerms(
            preemptible=own.preemptible,
            gang=own.gang or None,
            gang_size=own.gang_size,
            pod_set=own.pod_set and own.pod_set.rpartition("#")[2],
        ),
    )

"""Simulated applications, each with its own queue. Workers ask before each task, and die when evicted."""

import heapq
import math
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count
from random import Random
from typing import Literal

from sublet.adapters.files.workload import Workload, WorkloadTask
from sublet.api.envelope import Envelope
from sublet.api.events import (
    AnyTaskEvent,
    Notice,
    Outcome,
    Placement,
    TaskEnded,
    TaskFinished,
    TaskRouted,
    TaskStarted,
    TaskSubmitted,
    WorkerChanged,
)
from sublet.api.policy import Policy, Pool, key_of


@dataclass(eq=False, slots=True)
class _Task:
    key: str
    given: WorkloadTask
    order: int
    attempt: int = 0
    routed: bool = False
    worker: "_Worker | None" = None


@dataclass(eq=False, slots=True)
class _Worker:
    name: str
    pool: Pool
    slots: int
    """For the tasks of the queue. A dedicated worker has none."""
    state: str = "starting"
    noticed: bool = False
    listed: bool = False
    tasks: dict[_Task, None] = field(default_factory=dict)

    @property
    def takes_tasks(self) -> bool:
        return self.state == "ready" and not self.noticed and len(self.tasks) < self.slots


class SimulatedApplications:
    def __init__(
        self, policy: Policy, workload: Workload, tell: Callable[[AnyTaskEvent], None], seed: int
    ) -> None:
        self._policy, self._start, self._tell, self._random = policy, workload.start, tell, Random(seed)
        self._tenants = {tenant.name for tenant in policy.tenants if tenant.spec.queue == "external"}
        self._to_submit = deque(task for task in workload.tasks if task.event.tenant in self._tenants)
        self._order = count()
        self._time = workload.start
        self._open: dict[str, _Task] = {}
        self._workers: dict[str, _Worker] = {}
        self._queues: defaultdict[str, list[tuple[bool, int, int, _Task]]] = defaultdict(list)
        self._asking: defaultdict[str, list[_Worker]] = defaultdict(list)
        self._stirred: dict[str, None] = {}
        self._finishes: list[tuple[float, int, int, _Task]] = []

    def next_time(self) -> float | None:
        while self._finishes and not _is_current(self._finishes[0]):
            heapq.heappop(self._finishes)
        times = [self._finishes[0][0]] if self._finishes else []
        if self._to_submit:
            times.append(self._start + self._to_submit[0].submit)
        return min(times, default=None)

    def advance(self, time: float) -> None:
        self._time = time
        while self._finishes and self._finishes[0][0] <= time:
            if _is_current(finish := heapq.heappop(self._finishes)):
                self._finish(finish[-1])
        while self._to_submit and self._start + self._to_submit[0].submit <= time:
            given = self._to_submit.popleft()
            event = given.event
            task = _Task(key_of(event.tenant, event.task), given, next(self._order))
            self._open[task.key] = task
            if len(pools := self._policy.pools_of[event.tenant]) == 1:
                self._enqueue(task, pools[0].key)
            self._tell(event)

    def dispatch(self, time: float) -> bool:
        stirred, self._stirred, started = self._stirred, {}, False
        for pool in stirred:
            queue, asking = self._queues[pool], self._asking[pool]
            while queue and asking:
                # Which of the workers that ask gets the task is the only matter of chance.
                index = self._random.randrange(len(asking))
                worker = asking[index]
                if not worker.takes_tasks:
                    asking[index], worker.listed = asking[-1], False
                    asking.pop()
                elif (task := heapq.heappop(queue)[-1]).key in self._open:
                    self._begin(task, worker)
                    started = True
        return started

    def on_event(self, envelope: Envelope) -> None:
        match event := envelope.event:
            case WorkerChanged() if event.tenant in self._tenants:
                self._worker_changed(event)
            case Notice() if event.tenant in self._tenants:
                worker = self._workers[key_of(event.tenant, event.worker)]
                worker.noticed = event.state == "served"
                self._list(worker)
            case TaskRouted():
                if (task := self._open.get(key_of(event.tenant, event.task))) and not task.routed:
                    self._enqueue(task, key_of(event.tenant, event.pool))
            case TaskEnded():
                if (task := self._open.pop(key_of(event.tenant, event.task), None)) and task.worker:
                    self._release(task)

    def _worker_changed(self, event: WorkerChanged) -> None:
        key, pool = (
            key_of(event.tenant, event.worker),
            self._policy.pool_keyed[key_of(event.tenant, event.pool)],
        )
        if (worker := self._workers.get(key)) is None:
            slots = 0 if event.dedicated else pool.spec.worker.concurrency
            worker = self._workers[key] = _Worker(event.worker, pool, slots)
        worker.state = event.state
        self._list(worker)
        if event.state == "gone" or event.reason == "Terminating":
            for task in list(worker.tasks):
                self._report(task, "evicted")
                self._enqueue(task, pool.key)
        if event.state == "gone":
            del self._workers[key]

    def _enqueue(self, task: _Task, pool: str) -> None:
        if is_placed(task.given.event, self._policy.pool_keyed[pool]):
            del self._open[task.key]
            return
        task.routed = True
        heapq.heappush(self._queues[pool], (not task.attempt, -task.given.event.priority, task.order, task))
        self._stirred[pool] = None

    def _list(self, worker: _Worker) -> None:
        if worker.takes_tasks:
            self._stirred[worker.pool.key] = None
            if not worker.listed:
                worker.listed = True
                self._asking[worker.pool.key].append(worker)

    def _begin(self, task: _Task, worker: _Worker) -> None:
        task.attempt, task.worker, worker.tasks[task] = task.attempt + 1, worker, None
        heapq.heappush(self._finishes, (self._time + task.given.duration, task.order, task.attempt, task))
        event = task.given.event
        self._tell(
            TaskStarted(task=event.task, tenant=event.tenant, worker=worker.name, attempt=task.attempt)
        )

    def _finish(self, task: _Task) -> None:
        assert task.worker is not None
        del self._open[task.key]
        self._report(task, outcome_in(task.worker.pool, task.given), task.given.memory)

    def _report(self, task: _Task, outcome: Outcome, peak: float | None = None) -> None:
        event, worker = task.given.event, self._release(task)
        self._tell(
            TaskFinished(
                task=event.task,
                tenant=event.tenant,
                outcome=outcome,
                worker=worker.name,
                attempt=task.attempt,
                peak_memory=peak,
            )
        )

    def _release(self, task: _Task) -> _Worker:
        worker, task.worker = task.worker, None
        assert worker is not None
        del worker.tasks[task]
        self._list(worker)
        return worker


def _is_current(finish: tuple[float, int, int, _Task]) -> bool:
    _, _, attempt, task = finish
    return task.worker is not None and task.attempt == attempt


def is_placed(task: TaskSubmitted, pool: Pool) -> bool:
    """Whether it gets workers of its own. A token that its pool lacks can only be a node's."""
    has_placement = task.placement is not None and task.placement != Placement()
    return has_placement or (task.token is not None and task.token != pool.spec.token)


def outcome_in(pool: Pool, task: WorkloadTask) -> Literal["succeeded", "oom"]:
    if not task.memory:
        return "succeeded"
    worker = pool.spec.worker
    return (
        "oom"
        if task.memory > (worker.requests.get("memory") or math.inf) / worker.concurrency
        else "succeeded"
    )

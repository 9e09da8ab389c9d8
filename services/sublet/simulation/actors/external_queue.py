"""Simulated applications that each have their own queue, and report on their tasks with events.

A worker checks for a notice before each task, and stops at once when it is evicted.
"""

import heapq
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count
from random import Random

from sublet.adapters.files.workload import Workload, WorkloadTask
from sublet.api.envelope import Envelope
from sublet.api.events import AnyTaskEvent, Notice, Outcome, TaskEnded, TaskRouted, WorkerChanged
from sublet.api.policy import Policy, Pool, key_of
from sublet.controllers.framework.controller import earliest
from sublet.controllers.framework.timers import Timers
from sublet.simulation.actors.tasks import finished, is_placed, outcome_in, started


@dataclass(eq=False, slots=True)
class _QueuedTask:
    key: str
    spec: WorkloadTask
    order: int
    attempt: int = 0
    routed: bool = False
    worker: "_PollingWorker | None" = None


@dataclass(eq=False, slots=True)
class _PollingWorker:
    name: str
    pool: Pool
    slots: int
    """How many queued tasks the worker runs at once. A dedicated worker runs none."""
    state: str = "starting"
    noticed: bool = False
    is_polling: bool = False
    tasks: dict[_QueuedTask, None] = field(default_factory=dict)

    @property
    def takes_tasks(self) -> bool:
        return self.state == "ready" and not self.noticed and len(self.tasks) < self.slots


class SimulatedApplications:
    def __init__(
        self, policy: Policy, workload: Workload, publish: Callable[[AnyTaskEvent], None], seed: int
    ) -> None:
        self._policy = policy
        self._start = workload.start
        self._publish = publish
        self._random = Random(seed)
        self._tenants = {tenant.name for tenant in policy.tenants if tenant.spec.queue == "external"}
        self._to_submit = deque(task for task in workload.tasks if task.event.tenant in self._tenants)
        self._order = count()
        self._open: dict[str, _QueuedTask] = {}
        self._workers: dict[str, _PollingWorker] = {}
        self._queues: defaultdict[str, list[tuple[bool, int, int, _QueuedTask]]] = defaultdict(list)
        self._polling: defaultdict[str, list[_PollingWorker]] = defaultdict(list)
        self._dirty_pools: dict[str, None] = {}
        self._finishes = Timers[tuple[int, str]]()
        """The key is (order, task key), so tasks that end together end in the order of submission."""

    def next_time(self) -> float | None:
        submit = self._start + self._to_submit[0].submit if self._to_submit else None
        return earliest([self._finishes.next_due(), submit])

    def advance(self, time: float) -> None:
        for _, key in self._finishes.pop_due(time):
            task = self._open.pop(key)
            assert task.worker is not None
            self._report(task, outcome_in(task.worker.pool, task.spec), task.spec.memory)
        while self._to_submit and self._start + self._to_submit[0].submit <= time:
            spec = self._to_submit.popleft()
            event = spec.event
            task = _QueuedTask(key_of(event.tenant, event.task), spec, next(self._order))
            self._open[task.key] = task
            if len(pools := self._policy.task_pools_of[event.tenant]) == 1:
                self._enqueue(task, pools[0].key)
            self._publish(event)

    def dispatch(self, time: float) -> bool:
        dirty_pools = self._dirty_pools
        self._dirty_pools = {}
        any_started = False
        for pool in dirty_pools:
            queue = self._queues[pool]
            polling = self._polling[pool]
            while queue and polling:
                # Which polling worker gets the task is the only random choice in a simulation.
                index = self._random.randrange(len(polling))
                worker = polling[index]
                if not worker.takes_tasks:
                    polling[index] = polling[-1]
                    worker.is_polling = False
                    polling.pop()
                elif (task := heapq.heappop(queue)[-1]).key in self._open:
                    self._begin(task, worker, time)
                    any_started = True
        return any_started

    def on_event(self, envelope: Envelope) -> None:
        match event := envelope.event:
            case WorkerChanged() if event.tenant in self._tenants:
                self._worker_changed(event)
            case Notice() if worker := self._workers.get(key_of(event.tenant, event.worker)):
                worker.noticed = event.state == "served"
                self._poll(worker)
            case TaskRouted():
                if (task := self._open.get(key_of(event.tenant, event.task))) and not task.routed:
                    self._enqueue(task, key_of(event.tenant, event.pool))
            case TaskEnded():
                if (task := self._open.pop(key_of(event.tenant, event.task), None)) and task.worker:
                    self._release(task)

    def _worker_changed(self, event: WorkerChanged) -> None:
        key = key_of(event.tenant, event.worker)
        pool = self._policy.pool_keyed[key_of(event.tenant, event.pool)]
        if pool.spec.selector:
            return
        if (worker := self._workers.get(key)) is None:
            slots = 0 if event.dedicated else pool.spec.worker.concurrency
            worker = self._workers[key] = _PollingWorker(event.worker, pool, slots)
        worker.state = event.state
        self._poll(worker)
        if event.state == "gone" or event.reason == "Terminating":
            for task in list(worker.tasks):
                self._report(task, "evicted")
                self._enqueue(task, pool.key)
        if event.state == "gone":
            del self._workers[key]

    def _enqueue(self, task: _QueuedTask, pool: str) -> None:
        if is_placed(task.spec.event, self._policy.pool_keyed[pool]):
            del self._open[task.key]
            return
        task.routed = True
        heapq.heappush(self._queues[pool], (not task.attempt, -task.spec.event.priority, task.order, task))
        self._dirty_pools[pool] = None

    def _poll(self, worker: _PollingWorker) -> None:
        if worker.takes_tasks:
            self._dirty_pools[worker.pool.key] = None
            if not worker.is_polling:
                worker.is_polling = True
                self._polling[worker.pool.key].append(worker)

    def _begin(self, task: _QueuedTask, worker: _PollingWorker, time: float) -> None:
        task.attempt += 1
        task.worker = worker
        worker.tasks[task] = None
        self._finishes.set((task.order, task.key), time + task.spec.duration)
        self._publish(started(task.spec.event, worker.name, task.attempt))

    def _report(self, task: _QueuedTask, outcome: Outcome, peak: float | None = None) -> None:
        self._publish(finished(task.spec.event, self._release(task).name, task.attempt, outcome, peak))

    def _release(self, task: _QueuedTask) -> _PollingWorker:
        worker = task.worker
        task.worker = None
        assert worker is not None
        del worker.tasks[task]
        self._finishes.cancel((task.order, task.key))
        self._poll(worker)
        return worker

"""Simulated submitters and workers of Sublet's own queue. Workers learn of their tasks from the events."""

import math
from collections import deque
from itertools import count

from sublet.adapters.files.workload import Workload, WorkloadTask
from sublet.api.envelope import OBSERVER_SOURCE, Envelope
from sublet.api.events import TaskEnded, TaskEvent, TaskFinished, TaskStarted, WorkerChanged
from sublet.api.policy import Policy, Pool, key_of
from sublet.controllers.framework.controller import earliest
from sublet.controllers.framework.keys import name_of, tenant_of
from sublet.controllers.framework.messages.requests import ClaimTask, FinishAttempt
from sublet.controllers.framework.timers import Timers
from sublet.controllers.workloads import kind_of
from sublet.simulation.actors.tasks import outcome_in
from sublet.simulation.engine import Engine


class SimulatedWorkers:
    def __init__(self, policy: Policy, workload: Workload, engine: Engine) -> None:
        self._policy = policy
        self._start = workload.start
        self._engine = engine
        self._tenants = {tenant.name for tenant in policy.tenants if tenant.spec.queue == "sublet"}
        self._to_submit = deque(task for task in workload.tasks if task.event.tenant in self._tenants)
        self._open: dict[str, WorkloadTask] = {}
        self._pool_of: dict[str, Pool] = {}
        self._running: dict[str, dict[str, int]] = {}
        """The attempt number of each running task, by worker and task."""
        self._ready: set[str] = set()
        self._free_slots: list[str] = []
        self._finishes = Timers[tuple[str, str]](fifo=True)
        self._claim_ids = count()

    def next_time(self) -> float | None:
        submit = self._start + self._to_submit[0].submit if self._to_submit else None
        return earliest([self._finishes.next_due(), submit])

    def advance(self, time: float) -> None:
        for worker, task in self._finishes.pop_due(time):
            spec = self._open[key_of(tenant_of(worker), task)]
            outcome = outcome_in(self._pool_of[worker], spec)
            finish = FinishAttempt(name_of(worker), task, self._running[worker][task], outcome, spec.memory)
            self._engine.request(tenant_of(worker), finish)
        while self._to_submit and self._start + self._to_submit[0].submit <= time:
            spec = self._to_submit.popleft()
            self._open[key_of(spec.event.tenant, spec.event.task)] = spec
            self._engine.publish(spec.event)

    def dispatch(self, time: float) -> bool:
        free_slots = [worker for worker in self._free_slots if worker in self._ready]
        self._free_slots = []
        for worker in free_slots:
            claim = ClaimTask(name_of(worker), str(next(self._claim_ids)), math.inf)
            self._engine.request(tenant_of(worker), claim)
        return bool(free_slots)

    def on_event(self, envelope: Envelope) -> None:
        event = envelope.event
        if getattr(event, "tenant", None) not in self._tenants:
            return
        match event:
            case _ if envelope.source == OBSERVER_SOURCE and isinstance(event, TaskEvent):
                pass
            case WorkerChanged() if not self._policy.pool_keyed[
                key_of(event.tenant, event.pool)
            ].spec.selector:
                self._worker_changed(key_of(event.tenant, event.worker), event)
            case TaskStarted(attempt=int(attempt)):
                worker = key_of(event.tenant, event.worker)
                spec = self._open[key_of(event.tenant, event.task)]
                self._running[worker][event.task] = attempt
                self._finishes.set((worker, event.task), envelope.time + spec.duration)
            case TaskFinished(worker=str(name)):
                self._running.get(worker := key_of(event.tenant, name), {}).pop(event.task, None)
                self._finishes.cancel((worker, event.task))
                self._free_slots.append(worker)
            case TaskEnded():
                del self._open[key_of(event.tenant, event.task)]

    def _worker_changed(self, worker: str, event: WorkerChanged) -> None:
        pool = self._pool_of[worker] = self._policy.pool_keyed[key_of(event.tenant, event.pool)]
        running = self._running.setdefault(worker, {})
        if event.state == "ready" and not kind_of(pool.spec).one_task_per_pod and worker not in self._ready:
            self._ready.add(worker)
            self._free_slots += [worker] * (1 if event.dedicated else pool.spec.worker.concurrency)
        if event.state in ("leaving", "gone"):
            self._ready.discard(worker)
        if event.reason == "Terminating":
            for task, attempt in running.items():
                self._engine.request(event.tenant, FinishAttempt(event.worker, task, attempt, "evicted"))
        if event.state == "gone":
            del self._pool_of[worker]
            for task in self._running.pop(worker):
                self._finishes.cancel((worker, task))

"""Runs the tasks that start when Sublet says so: an external queue's placed tasks, and bare holds."""

from sublet.adapters.files.workload import Workload
from sublet.api.envelope import Envelope
from sublet.api.events import HoldChanged, Outcome, TaskEnded, TaskPlaced, WorkerChanged
from sublet.api.policy import Policy, key_of
from sublet.controllers.framework.messages.requests import ReleaseHold
from sublet.controllers.framework.timers import Timers
from sublet.simulation.actors.tasks import finished, outcome_in, started
from sublet.simulation.engine import Actor, Engine


class PlacedTasks(Actor):
    def __init__(self, policy: Policy, workload: Workload, engine: Engine) -> None:
        self._policy = policy
        self._engine = engine
        self._specs = {
            key_of(task.event.tenant, task.event.task): task
            for task in workload.tasks
            if task.event.placement or task.event.token
        }
        self._running: dict[str, TaskPlaced | HoldChanged] = {}
        self._task_on: dict[str, str] = {}
        self._finishes = Timers[str](fifo=True)

    def next_time(self) -> float | None:
        return self._finishes.next_due()

    def advance(self, time: float) -> None:
        for key in self._finishes.pop_due(time):
            if isinstance(start_event := self._running[key], HoldChanged):
                self._engine.request(start_event.tenant, ReleaseHold(start_event.task, "succeeded"))
            else:
                spec = self._specs[key]
                pool = self._policy.pool_keyed[key_of(start_event.tenant, start_event.pool)]
                self._report(key, outcome_in(pool, spec), spec.memory)

    def on_event(self, envelope: Envelope) -> None:
        match event := envelope.event:
            case TaskPlaced() if self._policy.tenant_named[event.tenant].spec.queue == "external":
                # Sublet may have abandoned the previous attempt before any of its workers has gone.
                self._report(key_of(event.tenant, event.task), "evicted")
                self._begin(event, envelope.time)
                for worker in event.workers:
                    self._task_on[key_of(event.tenant, worker)] = key_of(event.tenant, event.task)
                    self._engine.publish(started(event, worker, event.attempt))
            case HoldChanged(state="granted"):
                placement = self._specs[key_of(event.tenant, event.task)].event.placement
                if placement and placement.bare:
                    self._begin(event, envelope.time)
            case WorkerChanged(dedicated=True) if event.state == "gone" or event.reason == "Terminating":
                if key := self._task_on.get(key_of(event.tenant, event.worker)):
                    self._report(key, "evicted")
            case TaskEnded():
                self._stop(key_of(event.tenant, event.task))

    def _begin(self, event: TaskPlaced | HoldChanged, time: float) -> None:
        self._running[key := key_of(event.tenant, event.task)] = event
        self._finishes.set(key, time + self._specs[key].duration)

    def _stop(self, key: str) -> TaskPlaced | None:
        self._finishes.cancel(key)
        if not isinstance(start_event := self._running.pop(key, None), TaskPlaced):
            return None
        for worker in start_event.workers:
            del self._task_on[key_of(start_event.tenant, worker)]
        return start_event

    def _report(self, key: str, outcome: Outcome, peak: float | None = None) -> None:
        if placed := self._stop(key):
            for worker in placed.workers:
                self._engine.publish(finished(placed, worker, placed.attempt, outcome, peak))

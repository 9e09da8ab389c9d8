"""The tenants' own queues and workers. They hold the truth about what runs, whatever Sublet believes."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from itertools import count
from typing import Literal

from sublet.api.events import TaskEvent, TaskFinished, TaskStarted, TaskSubmitted
from sublet.controllers.framework.cluster import Pod

_SHORT_TASK_S, _REST_S, _ATTEMPTS = 4, 3, 100


@dataclass
class Task:
    tenant: str
    name: str
    duration_s: float
    attempt: int = 0
    worker: str | None = None
    ends_at: float = 0


class Applications:
    def __init__(
        self, concurrency: Mapping[str, int], own_queue: str | None, publish: Callable[[TaskEvent], None]
    ) -> None:
        self._own_queue = own_queue
        self.concurrency = concurrency
        self._publish = publish
        self._numbers = count()
        self.open: list[Task] = []
        self._alive: Mapping[str, Pod] = {}
        self.pace: Literal["free", "stalled", "steady"] = "free"
        """While `stalled`, no task ends. While `steady`, a new task replaces each one that ends."""
        self.ignores_notices: Callable[[], bool] = lambda: False
        """Whether workers ignore notices, and pause between two tasks so that they briefly look idle."""
        self.resting_tenant: str | None = None
        """The tenant whose workers finish all their tasks, and then rest before they take more."""
        self._rests_until: dict[str, float] = {}

    def submit(self, tenant: str, duration_s: float) -> None:
        self.open.append(task := Task(tenant, f"task-{next(self._numbers)}", duration_s))
        self._publish(TaskSubmitted(tenant=tenant, task=task.name, max_attempts=_ATTEMPTS))

    def named(self, name: str) -> Task:
        """Find an open task. The KeyError catches a task that runs or ends after it has ended."""
        return {task.name: task for task in self.open}[name]

    def end(self, task: Task) -> None:
        self.open.remove(task)
        if self.pace == "steady":
            self.submit(task.tenant, _SHORT_TASK_S)

    def shorten_tasks(self, now: float) -> None:
        for task in self.open:
            task.duration_s = min(task.duration_s, _SHORT_TASK_S)
            task.ends_at = min(task.ends_at, now + task.duration_s)

    def tasks_on(self, worker: str) -> list[Task]:
        return [task for task in self.open if task.worker == worker]

    def wanted(self, tenant: str) -> int:
        tasks = [task for task in self.open if task.tenant == tenant]
        busy = {task.worker for task in tasks if task.worker}
        return max(-(-len(tasks) // self.concurrency[tenant]), len(busy))

    def work(self, alive: Mapping[str, Pod], warned: Collection[str], now: float) -> None:
        self._alive = alive
        ignores_notices, were_busy = self.ignores_notices(), {task.worker for task in self.open}
        for task in [task for task in self.open if task.worker and task.tenant != self._own_queue]:
            if task.worker not in alive:
                self._finish(task, "evicted")
            elif task.ends_at <= now and self.pace != "stalled":
                self._finish(task, "succeeded")
                self.end(task)
        for worker, pod in alive.items():
            is_pausing = ignores_notices and worker in were_busy and not self.tasks_on(worker)
            if pod.deployment == self.resting_tenant and worker in were_busy:
                self._rests_until[worker] = now + _REST_S
            is_pausing |= now < self._rests_until.get(worker, 0)
            is_warned = not ignores_notices and (pod.draining or worker in warned)
            if not (is_pausing or is_warned) and pod.deployment != self._own_queue:
                waiting = [task for task in self.open if task.tenant == pod.deployment and not task.worker]
                for task in waiting[: self.concurrency[pod.deployment or ""] - len(self.tasks_on(worker))]:
                    self._start(task, worker, now)

    def race(self, worker: str, now: float) -> None:
        """Give an idle worker that ignores notices a new task, at the instant when its pod is evicted."""
        tenant = pod.deployment if (pod := self._alive.get(worker)) else None
        if self.ignores_notices() and tenant and tenant != self._own_queue and not self.tasks_on(worker):
            self.submit(tenant, _SHORT_TASK_S)
            self._start(self.open[-1], worker, now)

    def _start(self, task: Task, worker: str, now: float) -> None:
        task.attempt, task.worker, task.ends_at = task.attempt + 1, worker, now + task.duration_s
        self._publish(TaskStarted(tenant=task.tenant, task=task.name, worker=worker, attempt=task.attempt))

    def _finish(self, task: Task, outcome: Literal["succeeded", "evicted"]) -> None:
        worker, task.worker = task.worker, None
        self._publish(
            TaskFinished(
                tenant=task.tenant, task=task.name, outcome=outcome, worker=worker, attempt=task.attempt
            )
        )

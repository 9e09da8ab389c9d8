"""Tasks that an external queue holds back until their `notBefore`. Until then, none can be running."""

from sublet.api.events import TaskSubmitted
from sublet.controllers.framework.timers import TenantTimers
from sublet.controllers.ledger.context import StepContext
from sublet.controllers.ledger.tasks.record import TaskRecord
from sublet.controllers.ledger.tasks.store import TaskStore


class DelayedTasks:
    def __init__(self, context: StepContext, tasks: TaskStore) -> None:
        self._context = context
        self._tasks = tasks
        self.timers = TenantTimers()
        while tasks.restored_delays:
            self.timers.set(*tasks.restored_delays.popitem())

    def set(self, key: str, task: TaskRecord, event: TaskSubmitted) -> None:
        """The task must be out of the store."""
        time = self._context.now.time
        due = event.not_before.timestamp() if event.not_before else time
        # The cap keeps the timer of a task that expires first from lingering for years.
        latest = time + 2 * self._context.tenant_spec(key).task_expiry
        task.not_before = min(due, latest) if due > time and task.is_open else None
        self.timers.set(key, task.not_before)

    def resubmit(self, key: str, event: TaskSubmitted) -> None:
        """Follow another submission of an open task, such as that of a retry which is due later."""
        if event.not_before is None:
            self._tasks.touch(key, self._context.now.time)
        else:
            self.set(key, task := self._tasks.take(key), event)
            self._tasks.put(key, task, self._context.now.time)

    def expire(self, key: str) -> None:
        if (task := self._tasks.records.get(key)) is not None and task.is_open:
            self._tasks.take(key).not_before = None
            self._tasks.put(key, task, self._context.now.time)
        elif task is not None:
            task.not_before = None
            self._tasks.records[key] = task

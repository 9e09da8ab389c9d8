"""Tasks that an external queue holds back until they are due. Until then, no worker can be running them."""

from sublet.api.events import TaskSubmitted
from sublet.controllers.ledger.alarms import Alarms
from sublet.controllers.ledger.clerk import Clerk
from sublet.controllers.ledger.task import Task


class Delays:
    def __init__(self, clerk: Clerk) -> None:
        self._clerk, self._book = clerk, clerk.book
        self._alarms = Alarms()
        for key, task in self._book.tasks.items():
            if task.not_before is not None:
                self._alarms.set(key, task.not_before)

    def note(self, key: str, task: Task, event: TaskSubmitted) -> None:
        """The task must be out of the book."""
        time = self._clerk.now.time
        due = event.not_before.timestamp() if event.not_before else time
        if due > time and task.is_open:
            # The alarm of a task that expires first must not be kept for years.
            task.not_before = min(due, time + 2 * self._clerk.terms_of(key).task_expiry)
            self._alarms.set(key, task.not_before)
        else:
            task.not_before = None
            self._alarms.clear(key)

    def next_due(self) -> float | None:
        return self._alarms.next_due()

    def expire(self, heard: float) -> None:
        while (key := self._alarms.take(heard)) is not None:
            if (task := self._book.tasks.get(key)) is None:
                continue
            if task.is_open:
                self._book.take(key).not_before = None
                self._book.put(key, task, self._clerk.now.time)
            else:
                task.not_before = None
                self._book.tasks[key] = task

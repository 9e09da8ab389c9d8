"""Remembers which tasks of an application's own queue were cut short, and on which workers.

Such a task may begin and end between two reports, so a worker's `Activity` would never show it. The scaler
needs it to announce a worker that it has removed as idle by mistake.
"""

from sublet.contract.events import TaskFinished, TaskStarted
from sublet.contract.policy import key_of
from sublet.frame.messages import INTERRUPTIONS_KEPT_S
from sublet.frame.store import Store
from sublet.ledger.clerk import Clerk

MOST_WORKERS, MOST_TASKS = 20_000, 1000
"""Events may name any worker. Beyond these numbers, the oldest are forgotten."""


class Interruptions:
    def __init__(self, store: Store, clerk: Clerk) -> None:
        self._clerk = clerk
        self._rows = store.table("interruptions", dict[str, float])
        self._oldest_first = dict.fromkeys(sorted(self._rows, key=self._latest))
        self.changed: dict[str, None] = {}

    def hear(self, event: TaskStarted | TaskFinished) -> None:
        if event.worker is None:
            return
        clerk, worker = self._clerk, key_of(event.tenant, event.worker)
        if isinstance(event, TaskFinished):
            is_cut_short = event.outcome == "evicted"
        else:
            member, task = (
                clerk.roster.members.get(worker),
                clerk.book.tasks.get(key_of(event.tenant, event.task)),
            )
            is_ending = member is None or member.pod.killed_at is not None
            is_cut_short = is_ending and (task is None or task.is_open)
        if is_cut_short:
            self.note(worker, event.task)

    def note(self, worker: str, task: str) -> None:
        time, order = self._clerk.now.time, self._oldest_first
        earlier = list(self._rows.get(worker, {}).items())[-MOST_TASKS:]
        self._rows[worker] = dict([*earlier, (task, time)])
        order.pop(worker, None)
        order[worker] = self.changed[worker] = None
        while len(order) > MOST_WORKERS or self._latest(next(iter(order))) < time - INTERRUPTIONS_KEPT_S:
            oldest = next(iter(order))
            del order[oldest], self._rows[oldest]
            self.changed.pop(oldest, None)

    def take(self, *, full: bool) -> dict[str, dict[str, float]]:
        changed, self.changed = self.changed, {}
        return {worker: self._rows[worker] for worker in (self._rows if full else changed)}

    def _latest(self, worker: str) -> float:
        return max(self._rows[worker].values())

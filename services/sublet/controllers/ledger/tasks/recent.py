"""Counts the open tasks of a pool that were submitted after its last queue depth, which leaves them out.

A depth may be dated before a million tasks. So the count follows a new date in slices, and is off meanwhile.
"""

import math
from collections.abc import Callable, Iterable
from functools import partial
from itertools import islice, takewhile
from operator import lt

from sublet.controllers.ledger.chores import GLANCE
from sublet.controllers.ledger.tasks.by_age import KeysByAge
from sublet.controllers.ledger.tasks.record import TaskRecord, TaskSummary

Summaries = Callable[[Iterable[str]], Iterable[tuple[str, TaskSummary]]]

READ_AT_A_TIME = 256
PRUNED_AT_A_TIME = 4096
_COST_OF_PRUNING = 1 / 500


class RecentTasks:
    def __init__(self, pool: str, open_tasks: KeysByAge, summaries: Summaries) -> None:
        """`open_tasks` has those of all the tenant's pools."""
        self._pool = pool
        self._open_tasks = open_tasks
        self._summaries = summaries
        self._since = math.inf
        self._submitted_at: dict[str, float] = {}
        self._must_read = self._must_prune = False
        """Whether the date has moved back, and whether it has moved on, since the last such pass began."""
        self._unread: list[str] = []
        self._unpruned: list[str] = []

    @property
    def count(self) -> int:
        return len(self._submitted_at)

    @property
    def is_behind(self) -> bool:
        return bool(self._must_read or self._must_prune or self._unread or self._unpruned)

    def count_from(self, time: float) -> None:
        self._must_read |= time < self._since
        self._must_prune |= time > self._since
        self._since = time

    def add(self, key: str, task: TaskRecord | TaskSummary) -> None:
        if task.submitted_at is not None and (time := min(task.submitted_at, task.last_seen)) > self._since:
            self._submitted_at[key] = time

    def discard(self, key: str) -> None:
        self._submitted_at.pop(key, None)

    def catch_up(self) -> float:
        """Do one slice of the work, and return its cost in a turn."""
        return self._read() if self._must_read or self._unread else self._prune()

    def _read(self) -> float:
        if self._must_read:
            times = reversed(self._open_tasks.values())
            newer = len(list(takewhile(partial(lt, self._since), times)))
            self._unread, self._must_read = list(islice(reversed(self._open_tasks), newer)), False
        keys = _take(self._unread, READ_AT_A_TIME)
        for key, task in self._summaries(filter(self._open_tasks.__contains__, keys)):
            if task.pool == self._pool and task.gang_workers is None:
                self.add(key, task)
        return len(keys) * GLANCE

    def _prune(self) -> float:
        if not self._unpruned:
            self._unpruned, self._must_prune = list(self._submitted_at), False
        for key in (keys := _take(self._unpruned, PRUNED_AT_A_TIME)):
            if self._submitted_at.get(key, math.inf) <= self._since:
                del self._submitted_at[key]
        return len(keys) * _COST_OF_PRUNING


def _take(keys: list[str], most: int) -> list[str]:
    taken = keys[-most:]
    del keys[-most:]
    return taken

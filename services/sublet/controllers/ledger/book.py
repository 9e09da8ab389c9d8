"""The tasks that a shard knows, and the counts and lists that follow from them."""

import math
from collections import Counter, OrderedDict, defaultdict
from dataclasses import dataclass
from itertools import takewhile

from sublet.api.policy import key_of
from sublet.controllers.framework.keys import name_of, tenant_of
from sublet.controllers.framework.messages.ledger import Activity
from sublet.controllers.framework.store import Store
from sublet.controllers.ledger.ended import Ended
from sublet.controllers.ledger.task import Task


@dataclass(slots=True)
class Watermark:
    time: float
    tasks: int
    """How many of a pool's tasks waited then, and have not been heard of since. None of them is set aside."""


class Book:
    """To change a task, `take` it out and `put` it back. Tasks go by `tenant/task`."""

    def __init__(self, store: Store) -> None:
        self.tasks = store.table("tasks", Task)
        self.open: Counter[str] = Counter()
        self.waiting: Counter[str] = Counter()
        self.unplaced: Counter[str] = Counter()
        """The waiting tasks that have a placement. Those are in neither of the other counts."""
        self.under_way: Counter[str] = Counter()
        """The running tasks, with a placement or without."""
        self.set_aside: Counter[str] = Counter()
        """Among the waiting tasks."""
        self.delayed: Counter[str] = Counter()
        """Among the waiting tasks, those that are not due yet. None of them is set aside."""
        self.watermarks: dict[str, Watermark] = {}
        self._recent: dict[str, tuple[float, dict[str, Task]]] = {}
        """For some pools, a time, and the open tasks that were submitted after it."""
        self.running: dict[str, dict[str, Task]] = {}
        self.changed_pools: dict[str, None] = {}
        self.changed_workers: dict[str, None] = {}
        # In the order of `heard`, so whatever is too old is at the front.
        self._open_by_tenant: defaultdict[str, OrderedDict[str, Task]] = defaultdict(OrderedDict)
        self._ended = Ended()
        for key in sorted(self.tasks, key=lambda key: self.tasks[key].heard):
            self._index(key, self.tasks[key])

    def take(self, key: str) -> Task:
        task, tenant = self.tasks[key], tenant_of(key)
        if not task.is_open:
            self._ended.remove(key)
            return task
        del self._open_by_tenant[tenant][key]
        self._count(key, task, -1)
        for name in task.workers if task.state == "running" else ():
            worker = key_of(tenant, name)
            self.changed_workers[worker] = None
            del self.running[worker][key]
            if not self.running[worker]:
                del self.running[worker]
        return task

    def put(self, key: str, task: Task, time: float) -> None:
        task.heard, task.set_aside = time, False
        self.tasks[key] = task
        self._index(key, task)

    def touch(self, key: str, time: float) -> None:
        """An event has said nothing new of the task, except that its application still knows it."""
        if (task := self.tasks[key]).is_open:
            if is_counted := task.set_aside or task.pool in self.watermarks or task.pool in self._recent:
                self._count(key, task, -1)
            task.heard, task.set_aside = time, False
            if is_counted:
                self._count(key, task, +1)
            self.tasks[key] = task
            self._open_by_tenant[tenant_of(key)].move_to_end(key)

    def _index(self, key: str, task: Task) -> None:
        if not task.is_open:
            self._ended.add(key, task)
            return
        tenant = tenant_of(key)
        self._open_by_tenant[tenant][key] = task
        self._count(key, task, +1)
        for name in task.workers if task.state == "running" else ():
            worker = key_of(tenant, name)
            self.changed_workers[worker] = None
            self.running.setdefault(worker, {})[key] = task

    def _count(self, key: str, task: Task, change: int) -> None:
        if task.pool is None:
            return
        if task.team is None:
            self.open[task.pool] += change * task.slots
            if task.state == "waiting":
                self.waiting[task.pool] += change
                if task.not_before is not None:
                    self.delayed[task.pool] += change
                elif task.set_aside:
                    self.set_aside[task.pool] += change
                elif (mark := self.watermarks.get(task.pool)) and task.heard <= mark.time:
                    mark.tasks += change
            if self._recent and (recent := self._recent.get(task.pool)):
                recent[1].pop(key, None)
                if change > 0 and _is_submitted_after(task, recent[0]):
                    recent[1][key] = task
        else:
            self.unplaced[task.pool] += change * (task.state == "waiting")
        if task.state == "running":
            self.under_way[task.pool] += change
        self.changed_pools[task.pool] = None

    def due(self, pool: str) -> int:
        """How many of its waiting tasks a worker could have taken."""
        return self.waiting[pool] - self.delayed[pool]

    def set_watermark(self, pool: str, time: float) -> Watermark:
        """No task may have been heard of after this time."""
        mark = self.watermarks[pool] = Watermark(time, self.due(pool) - self.set_aside[pool])
        return mark

    def restore_watermark(self, pool: str, time: float) -> None:
        self.watermarks[pool] = Watermark(time, len(self._waiting_since(pool, time)))

    def set_aside_below_watermark(self, pool: str) -> list[str]:
        for key in (keys := self._waiting_since(pool, self.watermarks[pool].time)):
            self._count(key, task := self.tasks[key], -1)
            task.set_aside = True
            self.tasks[key] = task
            self._count(key, task, +1)
        return keys

    def _waiting_since(self, pool: str, time: float) -> list[str]:
        old = takewhile(lambda each: each[1].heard <= time, self._open_by_tenant[tenant_of(pool)].items())
        return [
            key
            for key, task in old
            if task.pool == pool and task.state == "waiting" and not (task.is_placed or task.set_aside)
            if task.not_before is None
        ]

    def count_from(self, pool: str, time: float) -> None:
        """From now on, `recent` counts the pool's open tasks that were submitted after this time."""
        since, tasks = self._recent.get(pool, (math.inf, {}))
        if time < since:
            tasks = self._open_by_tenant[tenant_of(pool)]
        own = ((key, task) for key, task in tasks.items() if task.pool == pool and not task.is_placed)
        self._recent[pool] = time, {key: task for key, task in own if _is_submitted_after(task, time)}

    def stop_counting(self, pool: str) -> None:
        self._recent.pop(pool, None)

    def recent(self, pool: str) -> int:
        return len(self._recent[pool][1])

    def activity_of(self, worker: str) -> Activity | None:
        if (tasks := self.running.get(worker)) is None:
            return None
        priority, began, since, traceparents = -math.inf, 0.0, math.inf, []
        for task in tasks.values():
            priority, since = max(priority, task.priority), min(since, task.at)
            began += task.at - task.lost_s
            if task.trail:
                traceparents.append(task.trail.traceparent)
        return Activity(
            tuple(map(name_of, tasks)), int(priority), began, since, traceparents=tuple(traceparents)
        )

    @property
    def has_open_tasks(self) -> bool:
        return len(self.tasks) > len(self._ended)

    def open_of(self, tenant: str) -> list[str]:
        return list(self._open_by_tenant.get(tenant, ()))

    def count_open(self, tenant: str) -> int:
        return len(self._open_by_tenant.get(tenant, ()))

    @property
    def tenants(self) -> list[str]:
        """Those with an open task."""
        return [tenant for tenant, tasks in self._open_by_tenant.items() if tasks]

    def quietest(self, tenant: str) -> str | None:
        """Its open task that has gone longest without news."""
        return next(iter(self._open_by_tenant[tenant]), None)

    def forget_ended(self, time: float, most: int) -> None:
        for key in self._ended.surplus(time, most):
            self._ended.remove(key)
            del self.tasks[key]


def _is_submitted_after(task: Task, time: float) -> bool:
    return task.submitted_at is not None and min(task.submitted_at, task.heard) > time

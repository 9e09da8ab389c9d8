"""The task records of one shard, with indexes by tenant and by worker, and counts by pool."""

import math
from collections import Counter, OrderedDict, defaultdict
from dataclasses import dataclass
from itertools import takewhile

from sublet.api.envelope import Cause
from sublet.api.policy import key_of
from sublet.controllers.framework.keys import name_of, tenant_of
from sublet.controllers.framework.messages.ledger import Activity
from sublet.controllers.framework.store import Store
from sublet.controllers.ledger.tasks.gang_store import GangStore
from sublet.controllers.ledger.tasks.record import TaskRecord
from sublet.controllers.ledger.tasks.retention import EndedTasks

_WEIGHT_OF_LATEST_RUN = 0.2


@dataclass(slots=True)
class Cohort:
    """The tasks of a pool that were due and waiting at `time`, and have had no event since."""

    time: float
    tasks: int
    """How many are left. Tasks that are set aside do not count."""


class TaskStore:
    """To change a task, `take` it out of the indexes, change it, and `put` it back."""

    def __init__(self, store: Store) -> None:
        self.records = store.table("tasks", TaskRecord)
        self.gangs = GangStore(store)
        self.running: dict[str, dict[str, TaskRecord]] = {}
        """The tasks of each busy worker."""
        # By pool. Gangs count only in `waiting_gangs` and `running_count`.
        self.open_slots: Counter[str] = Counter()
        self.waiting: Counter[str] = Counter()
        self.waiting_gangs: Counter[str] = Counter()
        self.running_count: Counter[str] = Counter()
        self.delayed: Counter[str] = Counter()
        """The waiting tasks that are not due yet."""
        self.set_aside: Counter[str] = Counter()
        """The waiting tasks that are due and set aside."""
        self.cohorts: dict[str, Cohort] = {}
        self.typical_s: dict[str, float] = {}
        """A moving average of the run time."""
        self.causes: dict[str, Cause] = {}
        """What last changed the demand."""
        self._recent: dict[str, tuple[float, dict[str, TaskRecord]]] = {}
        """The time of the last queue depth, and the open tasks that were submitted after it."""
        # What has changed in this step.
        self.changed: dict[str, None] = {}
        self.changed_pools: dict[str, None] = {}
        self.changed_workers: dict[str, None] = {}
        self.open_by_tenant: defaultdict[str, OrderedDict[str, TaskRecord]] = defaultdict(OrderedDict)
        """In order of `last_seen`."""
        self._ended = EndedTasks()
        for key, task in sorted(self.records.items(), key=lambda each: each[1].last_seen):
            self._index(key, task)

    def take(self, key: str) -> TaskRecord:
        task = self.records[key]
        if not task.is_open:
            self._ended.remove(key)
            return task
        del self.open_by_tenant[tenant := tenant_of(key)][key]
        self._count(key, task, -1)
        for name in task.workers if task.state == "running" else ():
            self.changed_workers[worker := key_of(tenant, name)] = None
            del self.running[worker][key]
            if not self.running[worker]:
                del self.running[worker]
        return task

    def put(self, key: str, task: TaskRecord, time: float) -> None:
        task.last_seen = time
        task.set_aside = False
        self.records[key] = task
        self.changed[key] = None
        self._index(key, task)

    def touch(self, key: str, time: float) -> None:
        """Record an event that changes nothing, but shows that the application still knows the task."""
        if (task := self.records[key]).is_open:
            if affects_counts := task.set_aside or task.pool in self.cohorts or task.pool in self._recent:
                self._count(key, task, -1)
            task.last_seen = time
            task.set_aside = False
            if affects_counts:
                self._count(key, task, +1)
            self.records[key] = task
            self.open_by_tenant[tenant_of(key)].move_to_end(key)

    def _index(self, key: str, task: TaskRecord) -> None:
        if not task.is_open:
            self._ended.add(key, task)
            return
        self.open_by_tenant[tenant := tenant_of(key)][key] = task
        self._count(key, task, +1)
        for name in task.workers if task.state == "running" else ():
            self.changed_workers[worker := key_of(tenant, name)] = None
            self.running.setdefault(worker, {})[key] = task

    def _count(self, key: str, task: TaskRecord, change: int) -> None:
        if task.pool is None:
            return
        if task.gang_workers is None:
            self.open_slots[task.pool] += change * task.slots
            if task.state == "waiting":
                self.waiting[task.pool] += change
                if task.not_before is not None:
                    self.delayed[task.pool] += change
                elif task.set_aside:
                    self.set_aside[task.pool] += change
                elif (cohort := self.cohorts.get(task.pool)) and task.last_seen <= cohort.time:
                    cohort.tasks += change
            if self._recent and (recent := self._recent.get(task.pool)):
                recent[1].pop(key, None)
                if change > 0 and _is_submitted_after(task, recent[0]):
                    recent[1][key] = task
        else:
            self.waiting_gangs[task.pool] += change * (task.state == "waiting")
        if task.state == "running":
            self.running_count[task.pool] += change
        self.changed_pools[task.pool] = None

    def record_run_time(self, task: TaskRecord, until: float) -> None:
        if task.state == "running" and task.pool is not None:
            took = max(0, until - task.at)
            mean = self.typical_s.get(task.pool, took)
            self.typical_s[task.pool] = mean + _WEIGHT_OF_LATEST_RUN * (took - mean)

    def due(self, pool: str) -> int:
        """How many of the pool's waiting tasks a worker could have taken."""
        return self.waiting[pool] - self.delayed[pool]

    def waiting_since(self, pool: str, time: float) -> list[str]:
        """The tasks in the pool's cohort of this time."""
        old = takewhile(lambda each: each[1].last_seen <= time, self.open_by_tenant[tenant_of(pool)].items())
        due = ((key, task) for key, task in old if task.state == "waiting" and task.not_before is None)
        return [key for key, task in due if task.pool == pool and not (task.is_gang or task.set_aside)]

    def set_cohort_aside(self, pool: str) -> list[str]:
        for key in (keys := self.waiting_since(pool, self.cohorts[pool].time)):
            self._count(key, task := self.records[key], -1)
            task.set_aside = True
            self.records[key] = task
            self._count(key, task, +1)
        return keys

    def count_recent_from(self, pool: str, time: float) -> None:
        """From now on, let `recent` count the pool's open tasks that were submitted after this time."""
        since, tasks = self._recent.get(pool, (math.inf, {}))
        if time < since:
            tasks = self.open_by_tenant[tenant_of(pool)]
        own = ((key, task) for key, task in tasks.items() if task.pool == pool and not task.is_gang)
        self._recent[pool] = time, {key: task for key, task in own if _is_submitted_after(task, time)}

    def stop_counting_recent(self, pool: str) -> None:
        self._recent.pop(pool, None)

    def recent(self, pool: str) -> int:
        return len(self._recent[pool][1])

    def activity_of(self, worker: str) -> Activity | None:
        if (tasks := self.running.get(worker)) is None:
            return None
        priority, began, since, traceparents = -math.inf, 0.0, math.inf, []
        for task in tasks.values():
            priority = max(priority, task.priority)
            since = min(since, task.at)
            began += task.at - task.lost_s
            if task.trace:
                traceparents.append(task.trace.traceparent)
        names = tuple(map(name_of, tasks))
        return Activity(names, int(priority), began, since, traceparents=tuple(traceparents))

    @property
    def has_open_tasks(self) -> bool:
        return len(self.records) > len(self._ended.by_age)

    def open_of(self, tenant: str) -> list[str]:
        return list(self.open_by_tenant.get(tenant, ()))

    def forget_ended(self, time: float, most: int) -> None:
        for key in self._ended.surplus(time, most):
            self._ended.remove(key)
            del self.records[key]


def _is_submitted_after(task: TaskRecord, time: float) -> bool:
    return task.submitted_at is not None and min(task.submitted_at, task.last_seen) > time

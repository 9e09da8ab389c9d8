"""The task records of one shard, with indexes by tenant and by worker, counts by pool, and sizes in bytes."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice, repeat, takewhile

from sublet.api.envelope import Cause
from sublet.api.policy import key_of
from sublet.controllers.framework.controller import Now
from sublet.controllers.framework.keys import name_of, tenant_of
from sublet.controllers.framework.messages.ledger import Activity
from sublet.controllers.framework.packed import Abbreviations, PackedBatch
from sublet.controllers.framework.store import Store
from sublet.controllers.ledger.tasks.by_age import INDEX_BYTES, KeysByAge, remove_key
from sublet.controllers.ledger.tasks.gang_store import GangStore
from sublet.controllers.ledger.tasks.recent import RecentTasks
from sublet.controllers.ledger.tasks.record import TaskRecord, TaskSummary
from sublet.controllers.ledger.tasks.retention import EndedTasks


def _spec_openings(keys: Iterable[str]) -> list[bytes]:
    parts = map(str.partition, keys, repeat("/"))
    return [f'{{"event":{{"task":"{name}","tenant":"{tenant}'.encode() for tenant, _, name in parts]


_LAYOUT = {
    "tasks": Abbreviations(
        (
            b'{"pool":"',
            b'","heard":',
            b',"submitted":true',
            b',"submitted_at":',
            b',"digest":"',
            b',"state":"ended"',
            b',"ending":{"outcome":"',
            b'succeeded","reason":"Succeeded","message":"Its worker reports success."',
            b'cancelled","reason":"Cancelled","message":"The task was cancelled."',
        )
    ),
    "tickets": Abbreviations(),
    "orders": Abbreviations((b'","job":"', b'},"cause":["', b'",null],"number":'), _spec_openings),
}
"""A task's record, and the two rows that Sublet's own queue has for it."""

# What a task costs besides its rows: a decoded record with its lease, a `GangRecord`, and a timer.
_RUNNING_BYTES = 1000
_GANG_BYTES = 4000
_DELAYED_BYTES = 200

_WEIGHT_OF_LATEST_RUN = 0.2


@dataclass(slots=True)
class Cohort:
    """The tasks of a pool that were due and waiting at `time`, and have had no event since."""

    time: float
    tasks: int
    """How many are left. Tasks that are set aside do not count."""


@dataclass(slots=True)
class _PlainTasks:
    """A pool's restored tasks that only wait. Counting them together halves the time of a restore."""

    index: KeysByAge
    tenant: str
    tasks: int = 0
    size: int = 0


class TaskStore:
    """To change a task, `take` it out of the indexes, change it, and `put` it back."""

    def __init__(self, store: Store) -> None:
        self.rows = store.packed(_LAYOUT)
        self.records = self.rows.table("tasks", TaskRecord)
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
        self.recent: dict[str, RecentTasks] = {}
        """Only for the pools that have a queue depth."""
        # What has changed in this step.
        self.changed: dict[str, None] = {}
        self.changed_pools: dict[str, None] = {}
        self.changed_workers: dict[str, None] = {}
        self.open_by_tenant: defaultdict[str, KeysByAge] = defaultdict(KeysByAge)
        self._ended = EndedTasks()
        # By tenant, the resident size of its tasks with their names, payloads, results and indexes.
        self.open_bytes: Counter[str] = Counter()
        self.ended_bytes = self._ended.size_bytes
        """The dropped tasks of all unknown tenants count under the empty name."""
        self.restored_delays: dict[str, float] = {}
        """The `not_before` that each task had when the ledger started."""
        self.rows.on_resize = self._resize

    def restore(self) -> Iterator[tuple[PackedBatch, list[TaskSummary]]]:
        """Build the indexes, and yield each batch of stored tasks, so that the queue need not read it again.

        Only running tasks are decoded, and plain waiting ones are counted by pool.
        """
        running, time = [], 0.0
        plain: dict[str, _PlainTasks] = {}
        for batch in self.rows.batches():
            tasks = list(filter(None, self.records.summaries(batch, TaskSummary)))
            yield batch, tasks
            for key, task, size in zip(batch.keys, tasks, batch.sizes(), strict=True):
                if task.last_seen != time:
                    time = task.last_seen  # The tasks of one step share one object for their time.
                is_due = task.state == "waiting" and task.not_before is None and not task.set_aside
                if is_due and task.gang_workers is None and task.slots == 1 and (pool := task.pool):
                    if (found := plain.get(pool)) is None:
                        found = plain[pool] = _PlainTasks(self.open_by_tenant[tenant_of(key)], tenant_of(key))
                    found.index[key] = time
                    found.tasks += 1
                    found.size += size
                    continue
                if task.not_before is not None:
                    self.restored_delays[key] = task.not_before
                if task.state == "running":
                    running.append((time, key))
                else:
                    task.last_seen = time
                    self._index(key, task)
        for pool, found in plain.items():
            self._count("", TaskSummary(pool, 0), found.tasks)
            self.open_bytes[found.tenant] += found.size + found.tasks * INDEX_BYTES
        for _, key in sorted(running, key=lambda each: each[0]):
            self._index_record(key, self.records[key])
        for keys in self.open_by_tenant.values():
            keys.sort()
        self._ended.sort()

    def _summaries(self, keys: Iterable[str]) -> Iterator[tuple[str, TaskSummary]]:
        for batch in self.rows.batches(keys):
            yield from zip(batch.keys, filter(None, self.records.summaries(batch, TaskSummary)), strict=True)

    def _size_of(self, key: str, task: TaskRecord | TaskSummary) -> int:
        size = self.rows.size_of(key) + INDEX_BYTES
        if task.state == "running":
            size += _RUNNING_BYTES
        elif task.state != "waiting":
            return size
        if task.gang_workers is not None:
            size += _GANG_BYTES
        return size if task.not_before is None else size + _DELAYED_BYTES

    def _resize(self, key: str, change: int) -> None:
        """A task that is out of the indexes is not counted until it is put back."""
        if key in self.open_by_tenant.get(tenant := tenant_of(key), ()):
            self.open_bytes[tenant] += change
        else:
            self._ended.resize(key, change)

    def take(self, key: str) -> TaskRecord:
        task = self.records[key]
        if not task.is_open:
            self._ended.remove(key, self._size_of(key, task))
            return task
        remove_key(self.open_by_tenant[tenant := tenant_of(key)], key)
        self.open_bytes[tenant] -= self._size_of(key, task)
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
        self._index_record(key, task)

    def touch(self, key: str, time: float) -> None:
        """Record an event that changes nothing, but shows that the application still knows the task."""
        if (task := self.records[key]).is_open:
            if affects_counts := task.set_aside or task.pool in self.cohorts or task.pool in self.recent:
                self._count(key, task, -1)
            task.last_seen = time
            task.set_aside = False
            if affects_counts:
                self._count(key, task, +1)
            self.records[key] = task
            del (keys := self.open_by_tenant[tenant_of(key)])[key]
            keys[key] = time

    def _index_record(self, key: str, task: TaskRecord) -> None:
        self._index(key, task)
        for name in task.workers if task.state == "running" else ():
            self.changed_workers[worker := key_of(tenant_of(key), name)] = None
            self.running.setdefault(worker, {})[key] = task

    def _index(self, key: str, task: TaskRecord | TaskSummary) -> None:
        if task.state in ("ended", "dropped"):
            self._ended.add(key, task, self._size_of(key, task))
            return
        self.open_by_tenant[tenant := tenant_of(key)][key] = task.last_seen
        self.open_bytes[tenant] += self._size_of(key, task)
        self._count(key, task, +1)

    def _count(self, key: str, task: TaskRecord | TaskSummary, change: int) -> None:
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
            if self.recent and (recent := self.recent.get(task.pool)):
                recent.discard(key)
                if change > 0:
                    recent.add(key, task)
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
        seen = self.open_by_tenant[tenant_of(pool)]
        old = self._summaries(takewhile(lambda key: seen[key] <= time, seen))
        due = ((key, task) for key, task in old if task.state == "waiting" and task.not_before is None)
        own = ((key, task) for key, task in due if task.pool == pool and task.gang_workers is None)
        return [key for key, task in own if not task.set_aside]

    def set_cohort_aside(self, pool: str) -> list[str]:
        for key in (keys := self.waiting_since(pool, self.cohorts[pool].time)):
            self._count(key, task := self.records[key], -1)
            task.set_aside = True
            self.records[key] = task
            self._count(key, task, +1)
        return keys

    def count_recent_from(self, pool: str, time: float) -> None:
        if pool not in self.recent:
            self.recent[pool] = RecentTasks(pool, self.open_by_tenant[tenant_of(pool)], self._summaries)
        self.recent[pool].count_from(time)

    def activity_of(self, worker: str, most: int) -> Activity | None:
        """Describe the worker by its first `most` tasks."""
        if (tasks := self.running.get(worker)) is None:
            return None
        priority, began, since, traceparents = -math.inf, 0.0, math.inf, []
        for task in islice(tasks.values(), most):
            priority = max(priority, task.priority)
            since = min(since, task.at)
            began += task.at - task.lost_s
            if task.trace:
                traceparents.append(task.trace.traceparent)
        names = tuple(map(name_of, islice(tasks, most)))
        return Activity(names, int(priority), began, since, traceparents=tuple(traceparents))

    @property
    def has_open_tasks(self) -> bool:
        return any(self.open_by_tenant.values())

    def open_of(self, tenant: str) -> list[str]:
        return list(self.open_by_tenant.get(tenant, ()))

    def forget_ended(self, now: Now, most: int) -> int:
        """Forget up to `most` ended tasks that are too old or too many, and return their number."""
        forgotten = 0
        for key in self._ended.surplus(now, most):
            self._forget(key)
            forgotten += 1
        return forgotten

    def forget_oldest(self, tenant: str) -> None:
        """Forget one of the tenant's ended tasks, to make room."""
        if (key := self._ended.least_needed(tenant)) is not None:
            self._forget(key)

    def _forget(self, key: str) -> None:
        self._ended.remove(key, self.rows.size_of(key) + INDEX_BYTES)
        del self.records[key]

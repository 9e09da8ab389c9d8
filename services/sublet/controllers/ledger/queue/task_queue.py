"""A priority queue of waiting tasks for each pool: interrupted tasks first, then by priority, then by age.

Each open task has two rows, a `TaskSpec` and a `RetryState`, so that its payload is journalled only once.
"""

import heapq
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Self

from pydantic import GetCoreSchemaHandler
from pydantic_core import CoreSchema, core_schema, from_json

from sublet.api.envelope import Cause
from sublet.api.events import TaskSubmitted
from sublet.api.exact_json import INTERNAL
from sublet.controllers.framework.controller import Now
from sublet.controllers.framework.keys import tenant_of
from sublet.controllers.framework.store import Store
from sublet.controllers.framework.timers import Pace, TenantTimers
from sublet.controllers.ledger.tasks.store import TaskStore

STALE_ENTRIES = 100
"""A heap is rebuilt once its stale entries outnumber the live ones by this many."""

_HeapEntry = tuple[bool, int, int, str]


@dataclass(frozen=True, slots=True)
class _StoredSpec:
    event: TaskSubmitted
    cause: Cause
    number: int


@dataclass(frozen=True, slots=True)
class TaskSpec:
    """A task as it was submitted."""

    text: bytes
    """The submission as JSON, since a model takes a kilobyte and most tasks only wait."""
    cause: Cause
    number: int
    job: str | None
    timeout: float | None

    @classmethod
    def of(cls, event: TaskSubmitted, cause: Cause, number: int) -> Self:
        text = event.__pydantic_serializer__.to_json(event, exclude_defaults=True, context=INTERNAL)
        return cls(text, cause, number, event.job, event.timeout)

    @property
    def event(self) -> TaskSubmitted:
        return TaskSubmitted.model_validate_json(self.text, context=INTERNAL)

    @classmethod
    def __get_pydantic_core_schema__(cls, source: object, handler: GetCoreSchemaHandler) -> CoreSchema:
        def dump(spec: TaskSpec) -> dict[str, object]:
            return {"event": from_json(spec.text), "cause": list(spec.cause), "number": spec.number}

        return core_schema.no_info_after_validator_function(
            lambda row: cls.of(row.event, row.cause, row.number),
            handler.generate_schema(_StoredSpec),
            serialization=core_schema.plain_serializer_function_ser_schema(dump),
        )


@dataclass(slots=True)
class RetryState:
    """What has happened to a task since it was submitted."""

    failures: int = 0
    interrupted: bool = False
    """Whether the last attempt ended through no fault of the task."""
    not_before: float = 0
    least_memory: int = 0
    """Just above the memory of a slot in which the task was OOM-killed."""
    claim: str | None = None
    """The worker's id for the claim that began the attempt."""
    seat: str | None = None
    """The seat in which the task's Job is to run."""


class TaskQueue:
    def __init__(self, store: Store, tasks: TaskStore) -> None:
        self._tasks = tasks
        self.specs = store.table("orders", TaskSpec)
        self.retries = store.table("tickets", RetryState)
        self.dirty_pools: dict[str, None] = {}
        """The pools that may have both a waiting task and a worker or a seat for it."""
        self.backoffs = TenantTimers()
        self.last_number = max((spec.number for spec in self.specs.values()), default=0)
        self._heaps: defaultdict[str, list[_HeapEntry]] = defaultdict(list)
        self._live: dict[str, _HeapEntry] = {}
        """Each queued task's entry. Any other entry in a heap is stale, and is dropped lazily."""
        self._jobs: dict[tuple[str, str], dict[str, None]] = {}
        for key, spec in sorted(self.specs.items(), key=lambda each: each[1].number):
            if spec.job is not None:
                self._jobs.setdefault((tenant_of(key), spec.job), {})[key] = None
        for key in filter(self.is_unassigned, self.specs):
            self.enqueue(key)

    def of_job(self, tenant: str, job: str) -> Collection[str]:
        """The job's open tasks, oldest first."""
        return self._jobs.get((tenant, job), ())

    def is_unassigned(self, key: str) -> bool:
        return self._tasks.records[key].state == "waiting" and self.retries[key].seat is None

    def add(self, key: str, event: TaskSubmitted, cause: Cause) -> None:
        self.last_number += 1
        self.specs[key] = TaskSpec.of(event, cause, self.last_number)
        self.retries[key] = RetryState()
        if event.job is not None:
            self._jobs.setdefault((event.tenant, event.job), {})[key] = None
        self.enqueue(key)

    def remove(self, key: str) -> None:
        if (job := self.specs[key].job) is not None:
            del self._jobs[tenant := tenant_of(key), job][key]
            if not self._jobs[tenant, job]:
                del self._jobs[tenant, job]
        del self.specs[key], self.retries[key]
        self._live.pop(key, None)
        self.backoffs.cancel(key)

    def set_seat(self, key: str, seat: str | None) -> None:
        self.retries[key] = replace(self.retries[key], seat=seat)

    def enqueue(self, key: str, watermark: float = 0) -> None:
        retry, task = self.retries[key], self._tasks.records[key]
        self._live.pop(key, None)
        if retry.not_before > watermark:
            self.backoffs.set(key, retry.not_before)
        elif task.is_gang:
            self._tasks.gangs.changed[key] = None  # The scaler queues gangs, so this one is only reported.
        else:
            heap = self._heaps[pool := task.pool or ""]
            self._live[key] = (not retry.interrupted, -task.priority, self.specs[key].number, key)
            heapq.heappush(heap, self._live[key])
            self.dirty_pools[pool] = None
            # In a pool where no worker claims, the entries of cancelled tasks would pile up.
            if len(heap) > 2 * self._tasks.waiting[pool] + STALE_ENTRIES:
                heap[:] = sorted(entry for entry in heap if self._live.get(entry[-1]) is entry)

    def peek(self, pool: str) -> str | None:
        heap = self._heaps.get(pool)
        while heap:
            if self._live.get(key := heap[0][-1]) is heap[0]:
                return key
            heapq.heappop(heap)
        return None

    def pop(self, pool: str) -> None:
        del self._live[heapq.heappop(self._heaps[pool])[-1]]

    def end_backoffs(self, now: Now, pace: Pace) -> None:
        for key in self.backoffs.pop_due(now.for_all, pace):
            if self.is_unassigned(key):
                self.enqueue(key, now.watermark)

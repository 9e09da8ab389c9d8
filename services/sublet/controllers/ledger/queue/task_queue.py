"""A priority queue of waiting tasks for each pool: interrupted tasks first, then by priority, then by age."""

import heapq
from collections import defaultdict
from dataclasses import replace

from sublet.api.envelope import Cause
from sublet.api.events import TaskSubmitted
from sublet.controllers.framework.store import Store
from sublet.controllers.framework.timers import Timers
from sublet.controllers.ledger.queue.spec import RetryState, TaskSpec
from sublet.controllers.ledger.tasks.store import TaskStore

STALE_ENTRIES = 100
"""A heap is rebuilt once its stale entries outnumber the live ones by this many."""

_HeapEntry = tuple[bool, int, int, str]


class TaskQueue:
    def __init__(self, store: Store, tasks: TaskStore) -> None:
        self._tasks = tasks
        self.specs = store.table("orders", TaskSpec)
        self.retries = store.table("tickets", RetryState)
        self.dirty_pools: dict[str, None] = {}
        """The pools that may have both a waiting task and a worker or a seat for it."""
        self.backoffs: Timers[str] = Timers()
        self._last_number = max((spec.number for spec in self.specs.values()), default=0)
        self._heaps: defaultdict[str, list[_HeapEntry]] = defaultdict(list)
        self._live: dict[str, _HeapEntry] = {}
        """Each queued task's entry. Any other entry in a heap is stale, and is dropped lazily."""
        for key in filter(self.is_unassigned, self.specs):
            self.enqueue(key)

    def is_unassigned(self, key: str) -> bool:
        return self._tasks.records[key].state == "waiting" and self.retries[key].seat is None

    def add(self, key: str, event: TaskSubmitted, cause: Cause) -> None:
        self._last_number += 1
        self.specs[key] = TaskSpec.of(event, cause, self._last_number)
        self.retries[key] = RetryState()
        self.enqueue(key)

    def remove(self, key: str) -> None:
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

    def end_backoffs(self, watermark: float) -> None:
        for key in self.backoffs.pop_due(watermark):
            if self.is_unassigned(key):
                self.enqueue(key, watermark)

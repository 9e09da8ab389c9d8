"""Remembers which tasks of an external queue were recently cut short, and on which workers.

Such a task can begin and end between two reports, so that its worker's `Activity` never shows it. The scaler
needs these rows to publish an eviction for a worker that it has removed as idle by mistake.
"""

from collections import OrderedDict

from sublet.api.events import TaskFinished
from sublet.api.policy import key_of
from sublet.controllers.framework.cache import CacheChanges
from sublet.controllers.framework.keys import tenant_of
from sublet.controllers.framework.messages.ledger import INTERRUPTIONS_KEPT_S
from sublet.controllers.framework.store import Store
from sublet.controllers.ledger.context import StepContext
from sublet.controllers.ledger.tasks.record import WorkerEvent
from sublet.controllers.ledger.tasks.store import TaskStore

MOST_IN_ALL = 100_000
MOST_PER_WORKER = 1000
MOST_WHILE_STAYING = 16
"""The limit, beyond its slots, for a worker that is not known to be leaving. Its rows are mostly retries."""


class RecentInterruptions:
    def __init__(self, store: Store, context: StepContext, tasks: TaskStore) -> None:
        self._context = context
        self._cache = context.cache
        self._tasks = tasks
        self._rows = store.table("interruptions", dict[str, float])
        self._changed: dict[str, None] = {}
        self._oldest_first = OrderedDict.fromkeys(sorted(self._rows, key=self._latest))
        self._total = sum(map(len, self._rows.values()))
        self._leaving = store.table("leavers", float)
        """The workers that are leaving or have just gone, each with when that was last seen."""
        self._leaving_in_order = OrderedDict(sorted(self._leaving.items(), key=lambda each: each[1]))

    def follow(self, changes: CacheChanges) -> None:
        """Call this before the step's events are applied."""
        cache, time, order = self._cache, self._context.now.time, self._leaving_in_order
        for worker in (*changes.worker_pods, *changes.departures):
            if (worker_pod := cache.worker_pods.get(worker)) is None:
                is_leaving = changes.worker_pods.get(worker) is not None
            else:
                is_leaving = worker_pod.pod.killed_at is not None or worker in cache.departures
            tenant = tenant_of(worker)
            if is_leaving and self._context.shard.has(tenant) and not cache.policy.uses_sublets_queue(tenant):
                self._leaving[worker] = order[worker] = time
                order.move_to_end(worker)
        while order and next(iter(order.values())) < time - INTERRUPTIONS_KEPT_S:
            worker, seen_at = order.popitem(last=False)
            if self._context.now.lagging.get(tenant_of(worker), time) < seen_at + INTERRUPTIONS_KEPT_S:
                self._leaving[worker] = order[worker] = time  # Its last events may still be unread.
            else:
                del self._leaving[worker]
        self._prune()

    def observe(self, event: WorkerEvent, worker: str) -> None:
        """A task is cut short if it is reported evicted, or starts on a terminating or deleted pod."""
        if isinstance(event, TaskFinished):
            if event.outcome == "evicted":
                self.add(worker, event.task)
        elif (pod := self._cache.worker_pods.get(worker)) is None or pod.pod.killed_at is not None:
            task = self._tasks.records.get(key_of(event.tenant, event.task))
            if task is None or task.is_open:
                self.add(worker, event.task)

    def add(self, worker: str, task: str) -> None:
        """An event can name anything as its worker, but the scaler can have removed only a pool's pod."""
        time, is_leaving = self._context.now.time, worker in self._leaving
        if not (is_leaving or worker in self._cache.worker_pods):
            return
        most = MOST_PER_WORKER if is_leaving else MOST_WHILE_STAYING + self._context.concurrency_of(worker)
        before = self._rows.get(worker, {})
        recent = [each for each in before.items() if each[1] >= time - INTERRUPTIONS_KEPT_S]
        row = self._rows[worker] = dict([*recent, (task, time)][-most:])
        self._total += len(row) - len(before)
        self._oldest_first[worker] = self._changed[worker] = None
        self._oldest_first.move_to_end(worker)
        self._prune()

    def take_rows(self, *, full: bool) -> dict[str, dict[str, float]]:
        """The scaler keeps no replica, so a row is sent with each interruption, even if it is unchanged."""
        changed, self._changed = self._changed, {}
        return {worker: self._rows[worker] for worker in (self._rows if full else changed)}

    def _prune(self) -> None:
        order, too_old = self._oldest_first, self._context.now.time - INTERRUPTIONS_KEPT_S
        while order and (self._total > MOST_IN_ALL or self._latest(next(iter(order))) < too_old):
            oldest, _ = order.popitem(last=False)
            self._total -= len(self._rows.pop(oldest))
            self._changed.pop(oldest, None)

    def _latest(self, worker: str) -> float:
        return max(self._rows[worker].values())

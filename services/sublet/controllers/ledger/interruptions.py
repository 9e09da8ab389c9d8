"""Remembers which tasks of an application's own queue were cut short, and on which workers.

Such a task may begin and end between two reports, so a worker's `Activity` would never show it. The scaler
needs it to announce a worker that it has removed as idle by mistake.
"""

from collections import OrderedDict

from sublet.api.events import TaskFinished, TaskStarted
from sublet.api.policy import key_of
from sublet.controllers.framework.cache import CacheChanges
from sublet.controllers.framework.controller import Shard
from sublet.controllers.framework.keys import tenant_of
from sublet.controllers.framework.messages.ledger import INTERRUPTIONS_KEPT_S
from sublet.controllers.framework.store import Store
from sublet.controllers.ledger.clerk import Clerk

MOST_IN_ALL, MOST_PER_WORKER = 100_000, 1000
"""Beyond these numbers of tasks, the oldest are forgotten."""
MOST_WHILE_STAYING = 16
"""Beyond its slots. A worker that is not known to be leaving reports retries, which nobody asks about."""


class Interruptions:
    def __init__(self, store: Store, clerk: Clerk) -> None:
        self._clerk = clerk
        self._rows = store.table("interruptions", dict[str, float])
        self._oldest_first = OrderedDict.fromkeys(sorted(self._rows, key=self._latest))
        self._total = sum(map(len, self._rows.values()))
        self._leavers = store.table("leavers", float)
        """The workers that are leaving or have just gone, each with when that was last seen."""
        self._leavers_in_order = OrderedDict(sorted(self._leavers.items(), key=lambda each: each[1]))
        self.changed: dict[str, None] = {}

    def follow(self, changes: CacheChanges, shard: Shard) -> None:
        """Call it before the step's events are heard."""
        cache, time, order = self._clerk.cache, self._clerk.now.time, self._leavers_in_order
        for worker in (*changes.worker_pods, *changes.departures):
            worker_pod, tenant = cache.worker_pods.get(worker), tenant_of(worker)
            if worker_pod is None:
                is_leaving = changes.worker_pods.get(worker) is not None
            else:
                is_leaving = worker_pod.pod.killed_at is not None or worker in cache.departures
            if is_leaving and shard.has(tenant) and not cache.policy.uses_sublets_queue(tenant):
                self._leavers[worker] = order[worker] = time
                order.move_to_end(worker)
        while order and next(iter(order.values())) < time - INTERRUPTIONS_KEPT_S:
            del self._leavers[order.popitem(last=False)[0]]
        self._prune()

    def hear(self, event: TaskStarted | TaskFinished, worker: str) -> None:
        if isinstance(event, TaskFinished):
            is_cut_short = event.outcome == "evicted"
        elif (worker_pod := self._clerk.cache.worker_pods.get(worker)) and worker_pod.pod.killed_at is None:
            return
        else:
            task = self._clerk.book.tasks.get(key_of(event.tenant, event.task))
            is_cut_short = task is None or task.is_open
        if is_cut_short:
            self.note(worker, event.task)

    def note(self, worker: str, task: str) -> None:
        """Events may name anything as their worker, but only a pod of a pool can have been removed."""
        clerk, time, is_leaving = self._clerk, self._clerk.now.time, worker in self._leavers
        if not (is_leaving or worker in clerk.cache.worker_pods):
            return
        most = MOST_PER_WORKER if is_leaving else MOST_WHILE_STAYING + clerk.concurrency_of(worker)
        before = self._rows.get(worker, {})
        recent = [each for each in before.items() if each[1] >= time - INTERRUPTIONS_KEPT_S]
        row = self._rows[worker] = dict([*recent, (task, time)][-most:])
        self._total += len(row) - len(before)
        self._oldest_first[worker] = self.changed[worker] = None
        self._oldest_first.move_to_end(worker)
        self._prune()

    def take(self, *, full: bool) -> dict[str, dict[str, float]]:
        changed, self.changed = self.changed, {}
        return {worker: self._rows[worker] for worker in (self._rows if full else changed)}

    def _prune(self) -> None:
        order, too_old = self._oldest_first, self._clerk.now.time - INTERRUPTIONS_KEPT_S
        while order and (self._total > MOST_IN_ALL or self._latest(next(iter(order))) < too_old):
            oldest, _ = order.popitem(last=False)
            self._total -= len(self._rows[oldest])
            del self._rows[oldest]
            self.changed.pop(oldest, None)

    def _latest(self, worker: str) -> float:
        return max(self._rows[worker].values())

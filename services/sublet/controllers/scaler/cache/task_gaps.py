"""Tells the gap between two tasks of an application's own queue from idleness.

A worker that is to go is told to take no new task, but not every application listens. So while tasks wait, a
worker that has just finished one still counts as busy for a moment, unless telling it is likely to work.
"""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from sublet.controllers.framework.cache import Cache, CacheChanges
from sublet.controllers.framework.messages.departures import DRAIN_LATENCY_S
from sublet.controllers.framework.store import keep_only
from sublet.controllers.framework.timers import TenantTimers
from sublet.controllers.scaler.cache.model import WorkerInfo
from sublet.controllers.scaler.cache.thrashing import PROTECTED_FOR_S, Thrashing

SHORTEST_WAIT_S = 2
LONGEST_WAIT_S = 30
DISTRUST_FOR_S = 60
"""How long a pool counts as ignoring drains, after one of its workers last did."""
_DECAY = 0.9
"""How much of a pool's longest gap is still remembered after each further gap."""


@dataclass(slots=True)
class _PoolGaps:
    gap_s: float = 0
    ignores_drains_until: float = -math.inf


class TaskGaps:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self.timers = TenantTimers(fifo=True)
        """By worker that is between two tasks, or is new in a pool that thrashes, when it counts as idle."""
        self._thrashing = Thrashing()
        self._began_at: dict[str, float] = {}
        self._pools: defaultdict[str, _PoolGaps] = defaultdict(_PoolGaps)

    def sync(self, changes: CacheChanges, workers: Mapping[str, WorkerInfo], time: float) -> None:
        """`workers` must be as they were before these changes."""
        cache, pools = self._cache, self._cache.policy.pool_keyed
        for key in changes.activity:
            worker, activity = workers.get(key), cache.activity.get(key)
            if worker is None or key not in cache.worker_pods or worker.pool.key not in pools:
                continue
            if worker.killed_at is not None or not cache.takes_external_tasks(key):
                continue
            before, tasks = worker.activity.tasks, activity.tasks if activity else ()
            if before and not tasks:
                self._on_last_finish(worker, time)
            elif not set(tasks) <= set(before):
                self._on_start(worker, time)
        for key, earlier in changes.worker_pods.items():
            if (seen := cache.worker_pods.get(key)) is None or seen.pod.killed_at is not None:
                self._forget(key)
                if key in workers:
                    self._thrashing.on_gone(workers[key], time)
            elif seen.is_worker and not (earlier and earlier.is_worker):
                self._on_new_worker(key, seen.pool, time)
        if changes.policy:
            keep_only(pools, self._pools)
            self._thrashing.keep_only(pools)

    def _on_new_worker(self, key: str, pool: str, time: float) -> None:
        if self._thrashing.protects(pool, time):
            self.timers.set(key, time + PROTECTED_FOR_S)

    def _on_start(self, worker: WorkerInfo, time: float) -> None:
        pool = self._pools[worker.pool.key]
        if (gap_s := time - self._began_at.get(worker.key, time)) <= LONGEST_WAIT_S:
            pool.gap_s = max(gap_s, _DECAY * pool.gap_s)
        if _was_told(worker):
            pool.ignores_drains_until = time + DISTRUST_FOR_S
        self._forget(worker.key)

    def _on_last_finish(self, worker: WorkerInfo, time: float) -> None:
        pool, demand = self._pools[worker.pool.key], self._cache.demand.get(worker.pool.key)
        ignores_drains = time < pool.ignores_drains_until
        if not (ignores_drains or (demand is not None and demand.waiting > 0)):
            return
        self._began_at[worker.key] = time
        # The actuator drains any other worker and waits `DRAIN_LATENCY_S`, which outlasts only a short gap.
        if ignores_drains or _was_told(worker) or 2 * pool.gap_s > DRAIN_LATENCY_S:
            self.timers.set(worker.key, time + min(max(SHORTEST_WAIT_S, 2 * pool.gap_s), LONGEST_WAIT_S))

    def _forget(self, worker: str) -> None:
        self.timers.cancel(worker)
        self._began_at.pop(worker, None)


def _was_told(worker: WorkerInfo) -> bool:
    return worker.told_to_drain or not worker.stage.takes_tasks

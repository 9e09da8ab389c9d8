"""Tells the gap between two tasks of an application's own queue from idleness.

A worker that is given up is told to take no new task, but not every application listens. So while tasks wait,
a worker that has just finished one still counts as busy for a moment, unless telling it is likely to work.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from sublet.controllers.framework.cache import Cache, CacheChanges
from sublet.controllers.framework.messages.departures import HEED_S
from sublet.controllers.scaler.cache.model import WorkerInfo

SHORTEST_WAIT_S, LONGEST_WAIT_S = 2, 30
DISTRUST_FOR_S = 60
"""How long a pool counts as ignoring warnings, after one of its workers last did."""
_DECAY = 0.9
"""How much of a pool's longest gap is still remembered after each further one."""


@dataclass(slots=True)
class _Habits:
    """What has been seen of one pool's workers."""

    gap_s: float = 0
    ignores_warnings_until: float = -math.inf


class TaskGaps:
    """Outlives every layout."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self.ends_at: dict[str, float] = {}
        """By worker that is between two tasks, when it counts as idle."""
        self._began_at: dict[str, float] = {}
        self._habits: dict[str, _Habits] = {}

    @property
    def due(self) -> float | None:
        return min(self.ends_at.values(), default=None)

    def see(self, changes: CacheChanges, workers: Mapping[str, WorkerInfo], time: float) -> None:
        """`workers` are as they were before these changes."""
        cache = self._cache
        for key in changes.activity:
            worker, activity = workers.get(key), cache.activity.get(key)
            if (
                worker is None
                or key not in cache.worker_pods
                or worker.pool.key not in cache.policy.pool_keyed
            ):
                continue
            if worker.killed_at is not None or not cache.takes_external_tasks(key):
                continue
            before, tasks = worker.activity.tasks, activity.tasks if activity else ()
            if before and not tasks:
                self._see_last_finish(worker, time)
            elif not set(tasks) <= set(before):
                self._see_start(worker, time)
        for key in changes.worker_pods:
            if (worker_pod := cache.worker_pods.get(key)) is None or worker_pod.pod.killed_at is not None:
                self._forget(key)
        for pool in self._habits.keys() - cache.policy.pool_keyed.keys() if changes.policy else ():
            del self._habits[pool]

    def _see_start(self, worker: WorkerInfo, time: float) -> None:
        habits = self._habits.setdefault(worker.pool.key, _Habits())
        if (gap_s := time - self._began_at.get(worker.key, time)) <= LONGEST_WAIT_S:
            habits.gap_s = max(gap_s, _DECAY * habits.gap_s)
        if _is_warned(worker):
            habits.ignores_warnings_until = time + DISTRUST_FOR_S
        self._forget(worker.key)

    def _see_last_finish(self, worker: WorkerInfo, time: float) -> None:
        habits = self._habits.setdefault(worker.pool.key, _Habits())
        ignores_warnings = time < habits.ignores_warnings_until
        demand = self._cache.demand.get(worker.pool.key)
        if not (ignores_warnings or (demand is not None and demand.waiting > 0)):
            return
        self._began_at[worker.key] = time
        # The actuator warns any other worker and waits `HEED_S`, which outlasts only a short gap.
        if ignores_warnings or _is_warned(worker) or 2 * habits.gap_s > HEED_S:
            self.ends_at[worker.key] = time + min(max(SHORTEST_WAIT_S, 2 * habits.gap_s), LONGEST_WAIT_S)

    def take_ended(self, heard: float) -> list[str]:
        ended = [key for key, time in self.ends_at.items() if time <= heard]
        for key in ended:
            del self.ends_at[key]
        return ended

    def _forget(self, worker: str) -> None:
        self.ends_at.pop(worker, None)
        self._began_at.pop(worker, None)


def _is_warned(worker: WorkerInfo) -> bool:
    return worker.told or worker.stage not in (None, "marked")

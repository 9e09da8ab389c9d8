"""Follows the health of every pool's pods, and has those that fail replaced and their pools limited."""

import math
from collections.abc import Container

from sublet.controllers.framework.cache import Cache, CacheChanges
from sublet.controllers.framework.cluster import Failure
from sublet.controllers.framework.cluster.objects import PROGRESS_DEADLINE_S
from sublet.controllers.framework.messages.observer import Target
from sublet.controllers.framework.resources import UNLIMITED
from sublet.controllers.framework.store import Store
from sublet.controllers.scaler.cache.grid import GridCache
from sublet.controllers.scaler.cache.model import PoolInfo
from sublet.controllers.scaler.pod_health.limits import Allowance, PodLimits, empty_seats
from sublet.controllers.scaler.pod_health.pool import PoolHealth, TemplateHealth
from sublet.controllers.scaler.pod_health.replacements import Replacements
from sublet.controllers.workloads import kind_of


class HealthMonitor:
    """Outlives every layout."""

    def __init__(self, cache: Cache, store: Store) -> None:
        self._cache, self._records = cache, store.table("health", TemplateHealth)
        self._limits = PodLimits(cache, store.table("allowances", Allowance))
        self._health: dict[str, PoolHealth] = {}
        self._replacements: dict[str, Replacements] = {}
        self._due: dict[str, float] = {}

    @property
    def due(self) -> float | None:
        return min(self._due.values(), default=None)

    def health_of(self, pool: str) -> PoolHealth:
        if pool not in self._health:
            health = self._health[pool] = PoolHealth(self._records.get(pool) or TemplateHealth(None))
            self._replacements[pool] = Replacements(self._cache, health)
        return self._health[pool]

    def failure_of(self, pool: str) -> Failure | None:
        """Why a pod of the pool cannot run."""
        health, shape = self.health_of(pool), self._cache.shapes.get(pool)
        if shape is not None and shape.failure is not None:
            return shape.failure
        if health.failed:
            return next(iter(health.failed.values())).failure
        # One Job that has failed may only have had a bad task.
        known = self._cache.policy.pool_keyed.get(pool) if pool in self._cache.targets else None
        doubted = 1 if known and kind_of(known.spec).one_task_per_pod else 0
        return health.record.failure if health.is_failing and len(health.record.failed) > doubted else None

    def is_troubled(self, pool: PoolInfo) -> bool:
        return pool.pod_limit < UNLIMITED or bool(
            self._cache.refusal_of(pool.key) or self.failure_of(pool.key)
        )

    def seats_to_try(self, pool: PoolInfo) -> int:
        """How many more of its pods may take room for which others have lost their work."""
        if (health := self.health_of(pool.key)).is_failing:
            return 0
        if health.record.proven:
            return UNLIMITED
        return max(0, 1 - len(health.starts) - len(empty_seats(pool, self._cache)))

    def see(self, changes: CacheChanges, awaiting: Container[str], time: float) -> bool:
        """Return whether this calls for a plan. A gated pod does only in a pool that is `awaiting` some."""
        cache, keys = self._cache, dict.fromkeys(changes.worker_pods)
        if renewed := {pool for pool, before in changes.targets.items() if self._see_target(pool, before)}:
            keys.update(
                (key, None) for key, worker_pod in cache.worker_pods.items() if worker_pod.pool in renewed
            )
        pools = set(renewed)
        for key in keys:
            worker_pod, earlier = cache.worker_pods.get(key), changes.worker_pods.get(key)
            if (
                earlier
                and earlier.pool in self._health
                and (worker_pod is None or worker_pod.pool != earlier.pool)
            ):
                self._health[earlier.pool].see(key, None, time)
                pools.add(earlier.pool)
            if worker_pod is not None:
                current = worker_pod.pod.killed_at is None and not cache.is_outdated(worker_pod)
                self.health_of(worker_pod.pool).see(key, worker_pod if current else None, time)
                pools.add(worker_pod.pool)
        for key in (*changes.activity, *keys):
            worker_pod, activity = cache.worker_pods.get(key), cache.activity.get(key)
            start = self.health_of(worker_pod.pool).starts.get(key) if worker_pod else None
            if start and start.has_task != bool(activity and activity.tasks):
                start.has_task = not start.has_task
                pools.add(start.worker_pod.pool)
        self._due.update(dict.fromkeys(pools, -math.inf))
        return bool(renewed) or any(pool in awaiting or pool in self._limits.allowances for pool in pools)

    def _see_target(self, pool: str, before: Target | None) -> bool:
        """Return whether its pods must all be looked at again."""
        if (target := self._cache.targets.get(pool)) is None:
            return False
        is_new = self.health_of(pool).see_revision(target.revision)
        return (
            is_new or before is None or (_rolls(before), before.failure) != (_rolls(target), target.failure)
        )

    def start_over(self) -> None:
        """The pools have been laid out anew."""
        pools = self._cache.policy.pool_keyed
        for table in (self._health, self._replacements, self._records, self._limits.allowances):
            for key in table.keys() - pools.keys():
                del table[key]
        self._due = dict.fromkeys(pools, -math.inf)

    def attend(self, survey: GridCache, heard: float, time: float) -> None:
        for key in [key for key, due in self._due.items() if due <= heard and key in survey.pools]:
            pool, health, target = survey.pools[key], self.health_of(key), self._cache.targets.get(key)
            deadline_s = target.progress_deadline_s if target else PROGRESS_DEADLINE_S
            times = [*self._replacements[key].judge_unschedulable(survey, pool, heard, time)]
            # A pool of Jobs retries with its next task, and has none.
            if (
                kind_of(pool.spec).one_task_per_pod
                and health.is_failing
                and not (pool.open_tasks or health.starts)
            ):
                health.try_again()
            times.append(health.judge(deadline_s, self._cache.nodes, heard, time))
            if not pool.paused:
                times += self._replacements[key].replace_failed(survey, pool, heard, time)
            times += self._limits.apply(survey.room, pool, health, heard, time)
            if health.record != self._records.get(key):
                self._records[key] = health.record
            self._due[key] = min((each for each in times if each > heard), default=math.inf)
            if self._due[key] == math.inf:
                del self._due[key]
            survey.room.altered[pool] = None


def _rolls(target: Target) -> bool:
    return target.rolling and not target.paused

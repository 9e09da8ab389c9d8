"""Follows the health of every pool, has its failed pods replaced, and limits it while it is failing."""

import math
from collections.abc import Container

from sublet.controllers.framework.cache import Cache, CacheChanges
from sublet.controllers.framework.cluster import Failure
from sublet.controllers.framework.cluster.objects import PROGRESS_DEADLINE_S
from sublet.controllers.framework.controller import Now, earliest
from sublet.controllers.framework.messages.observer import Target
from sublet.controllers.framework.resources import UNLIMITED
from sublet.controllers.framework.store import Store, keep_only
from sublet.controllers.scaler.cache.grid import GridCache
from sublet.controllers.scaler.cache.model import PoolInfo
from sublet.controllers.scaler.pod_health.pool import PoolHealth, TemplateHealth
from sublet.controllers.scaler.pod_health.remedies import FailedPodReplacer, PodAllowance, PodLimiter
from sublet.controllers.workloads import kind_of


class HealthMonitor:
    def __init__(self, cache: Cache, store: Store) -> None:
        self._cache = cache
        self._records = store.table("health", TemplateHealth)
        self._limiter = PodLimiter(cache, store.table("allowances", PodAllowance))
        self._health: dict[str, PoolHealth] = {}
        self._replacers: dict[str, FailedPodReplacer] = {}
        self._due: dict[str, float] = {}
        """When each pool must be reconciled."""

    def next_due(self) -> float | None:
        return earliest(self._due.values())

    def health_of(self, pool: str) -> PoolHealth:
        if pool not in self._health:
            health = self._health[pool] = PoolHealth(self._records.get(pool) or TemplateHealth(None))
            self._replacers[pool] = FailedPodReplacer(self._cache, health)
        return self._health[pool]

    def failure_of(self, pool: str) -> Failure | None:
        """Why a pod of the pool cannot run."""
        health, shape = self.health_of(pool), self._cache.shapes.get(pool)
        if shape is not None and shape.failure is not None:
            return shape.failure
        if health.failed:
            return next(iter(health.failed.values())).failure
        if not health.is_failing:
            return None
        # One Job that has failed may only have had a bad task.
        known = self._cache.policy.pool_keyed.get(pool) if pool in self._cache.targets else None
        tolerated = 1 if known and kind_of(known.spec).one_task_per_pod else 0
        return health.record.failure if len(health.record.failed) > tolerated else None

    def is_troubled(self, pool: PoolInfo) -> bool:
        is_limited = pool.pod_limit.pods < UNLIMITED
        return bool(is_limited or self._cache.refusal_of(pool.key) or self.failure_of(pool.key))

    def seats_to_try(self, pool: PoolInfo) -> int:
        """How many more of the pool's pods may take capacity for which others have lost their work."""
        if (health := self.health_of(pool.key)).is_failing:
            return 0
        if health.record.proven:
            return UNLIMITED
        return max(0, 1 - len(health.starts) - len(pool.whole.empty_seats()))

    def sync(self, changes: CacheChanges, pods_ahead: Container[str], time: float) -> bool:
        """Return whether the changes call for a plan. A gated pod does only if its pool has `pods_ahead`."""
        cache, keys = self._cache, dict.fromkeys(changes.worker_pods)
        if renewed := {pool for pool, before in changes.targets.items() if self._sync_target(pool, before)}:
            keys.update((key, None) for key, seen in cache.worker_pods.items() if seen.pool in renewed)
        pools = set(renewed)
        for key in keys:
            seen, earlier = cache.worker_pods.get(key), changes.worker_pods.get(key)
            pool = seen.planned_as if seen and (seen.own is None or seen.own.pod_set) else None
            if earlier and earlier.planned_as in self._health and earlier.planned_as != pool:
                self._health[earlier.planned_as].sync_pod(key, None, time)
                pools.add(earlier.planned_as)
            if seen and pool:
                is_current = seen.pod.killed_at is None and not cache.is_outdated(seen)
                is_current &= cache.is_waiting(seen) or not seen.pod.gated
                self.health_of(pool).sync_pod(key, seen if is_current else None, time)
                pools.add(pool)
        for key in (*changes.activity, *keys):
            seen, activity = cache.worker_pods.get(key), cache.activity_of(key)
            health = self._health.get(seen.planned_as) if seen else None
            if (start := health and health.starts.get(key)) and start.has_task != bool(
                activity and activity.tasks
            ):
                start.has_task = not start.has_task
                pools.add(start.seen.planned_as)
        self._due.update(dict.fromkeys(pools, -math.inf))
        return bool(renewed) or any(pool in pods_ahead or pool in self._limiter.allowances for pool in pools)

    def _sync_target(self, pool: str, before: Target | None) -> bool:
        """Return whether all the pool's pods must be looked at again."""
        if (target := self._cache.targets.get(pool)) is None:
            return False
        if self.health_of(pool).sync_revision(target.revision) or before is None:
            return True
        was_rolling, is_rolling = (each.rolling and not each.paused for each in (before, target))
        return was_rolling != is_rolling or before.failure != target.failure

    def on_rebuild(self) -> None:
        self._due = dict.fromkeys(self._cache.planned_keys(), -math.inf)
        keep_only(self._due, self._health, self._replacers, self._records, self._limiter.allowances)

    def forget(self, pod_set: str) -> None:
        for table in (self._due, self._health, self._replacers, self._records, self._limiter.allowances):
            table.pop(pod_set, None)

    def reconcile(self, grid: GridCache, now: Now) -> None:
        for key in [key for key, due in self._due.items() if due <= now.watermark and key in grid.pools]:
            pool, health, target = grid.pools[key], self.health_of(key), self._cache.targets.get(key)
            times = [*self._replacers[key].judge_unschedulable(grid, pool, now)]
            # A pool of Jobs retries with its next task. If it has none, it would stay failing for ever.
            is_quiet = not health.failed if pool.pods else not (pool.demand.open_tasks or health.starts)
            if health.is_failing and is_quiet and kind_of(pool.spec).one_task_per_pod:
                health.forget_failures()
            deadline_s = target.progress_deadline_s if target else PROGRESS_DEADLINE_S
            times += health.judge(deadline_s, self._cache.nodes, now)
            if not pool.paused:
                times += self._replacers[key].replace_failed(grid, pool, now)
            times += self._limiter.apply(grid.state, pool, health, now)
            if health.record != self._records.get(key):
                self._records[key] = health.record
            self._due[key] = min((each for each in times if each > now.watermark), default=math.inf)
            if self._due[key] == math.inf:
                del self._due[key]
            grid.state.stale_sizing[pool] = None

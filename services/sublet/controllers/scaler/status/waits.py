"""How long each pool has waited for workers that its tenant's reservation has room for."""

from collections.abc import Mapping, MutableMapping

from sublet.controllers.scaler.cache.model import PoolInfo, TenantInfo
from sublet.controllers.scaler.pod_health.monitor import HealthMonitor
from sublet.controllers.scaler.scheduling.shares import wanted
from sublet.controllers.scaler.sizes import fits, how_many, minus, plus, times

BINDING_S = 60
"""The promise allows this much, after the grace and `killAfter`, for a pod to be admitted and bound."""

Runs = list[tuple[float, int]]
"""Since when how many workers have been missing, oldest first."""


def missing(tenant: TenantInfo, monitor: HealthMonitor, gangs: Mapping[PoolInfo, int]) -> dict[PoolInfo, int]:
    """By pool, the reserved workers that are wanted, and have no node or have failed."""
    left, lacking = minus(tenant.due.reservation, tenant.used), {}
    for pool in tenant.pools:
        unserved, failed = 0, monitor.health_of(pool.key).failed
        for key in pool.unbound.keys() | failed.keys() if pool.unbound or failed else ():
            if (worker := pool.workers.get(key)) and worker.is_replica:
                unserved, left = unserved + 1, plus(left, worker.size)
        may_be_covered = not pool.has_target and _has_room(tenant)
        if not pool.spec.paused and (may_be_covered or tenant.terms.covers(pool.size)):
            lacking[pool] = unserved
    counts = dict.fromkeys(tenant.pools, 0)
    lacking = {
        pool: wanted(pool) - pool.replicas + unserved
        for pool, unserved in lacking.items()
        if fits(pool.size, left)
    }
    # A pool that has its share has given way to its tenant's other pools, and waits for none of this room.
    for pool in sorted(lacking, key=lambda pool: (pool.replicas >= pool.share, -pool.spec.priority)):
        counts[pool] = max(0, min(lacking[pool] + gangs.get(pool, 0), how_many(pool.size, left)))
        left = minus(left, times(pool.size, counts[pool]))
    return counts


def _has_room(tenant: TenantInfo) -> bool:
    named = [
        (most, used)
        for most, used in zip(tenant.terms.reserved, tenant.used, strict=True)
        if most is not None
    ]
    return bool(named) and all(used < most for most, used in named)


class Waits:
    def __init__(self, runs: MutableMapping[str, Runs]) -> None:
        self._runs = runs

    def since(self, pool: PoolInfo) -> float | None:
        return runs[0][0] if (runs := self._runs.get(pool.key)) else None

    def count(self, pool: PoolInfo, workers: int, time: float, *, blocked: bool) -> None:
        """The oldest wait ends first. In a `blocked` pool, a new worker only replaces one that has left."""
        if not (workers or pool.key in self._runs):
            return
        runs = list(self._runs.get(pool.key, ()))
        if not (surplus := sum(count for _, count in runs) - workers):
            return
        if surplus < 0:
            runs.append((time, -surplus))
        end = -1 if blocked else 0
        while surplus > 0:
            since, count = runs[end]
            runs[end], surplus = (since, count - surplus), surplus - count
            if surplus >= 0:
                del runs[end]
        if runs:
            self._runs[pool.key] = runs
        else:
            del self._runs[pool.key]

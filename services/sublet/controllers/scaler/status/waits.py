"""Measures how long each pool has waited for workers that its tenant's reservation covers."""

from collections.abc import Mapping

from sublet.controllers.framework.store import Store
from sublet.controllers.scaler.cache.model import PoolInfo, TenantInfo
from sublet.controllers.scaler.cache.state import GridState
from sublet.controllers.scaler.pod_health.monitor import HealthMonitor
from sublet.controllers.scaler.quota.claims import TrialUsage

BINDING_S = 60
"""The promise allows this long, after the grace and `killAfter`, for a pod to be admitted and bound."""


def missing_workers(
    tenant: TenantInfo, monitor: HealthMonitor, gangs: Mapping[PoolInfo, int]
) -> dict[PoolInfo, int]:
    """By pool, the reserved workers that are wanted, but do not exist, have no node or have failed."""
    quota, counts, lacking = tenant.quota, dict.fromkeys(tenant.pools, 0), {}
    trial = TrialUsage()
    for pool in tenant.pools:
        running = pool.workers.replicas
        for key in {**pool.workers.unbound, **monitor.health_of(pool.key).failed}:
            if (worker := pool.workers.all.get(key)) and worker.stage.is_replica:
                trial.add(quota, worker.size, -1)
                running -= 1
        if pool.spec.paused or (workers := pool.wanted_workers() + gangs.get(pool, 0) - running) <= 0:
            continue
        if quota.covers(pool.size) or (not pool.has_target and quota.has_unused_reservation()):
            lacking[pool] = workers
    if not lacking:
        return counts
    # A pool that has its share has given way to its tenant's other pools, so it comes last.
    for pool in sorted(lacking, key=lambda p: (p.workers.replicas >= p.sizing.share, -p.spec.priority)):
        counts[pool] = trial.take(quota, quota, pool.size, lacking[pool])
    return counts


class ReservationWaits:
    def __init__(self, store: Store) -> None:
        self.rows = store.table("waits", list[tuple[float, int]])
        """By pool, since when how many workers have been missing, oldest first."""

    def since(self, pool: PoolInfo) -> float | None:
        return waits[0][0] if (waits := self.rows.get(pool.key)) else None

    def promised_by(self, pool: PoolInfo, state: GridState) -> float | None:
        since = self.since(pool)
        return None if since is None else since + pool.tenant.grace_s + state.kill_after_s + BINDING_S

    def count(self, pool: PoolInfo, missing: int, time: float, *, blocked: bool) -> None:
        """The oldest wait ends first. In a `blocked` pool the newest does: a new worker only replaces one."""
        waits = list(self.rows.get(pool.key, ()))
        if not (ended := sum(count for _, count in waits) - missing):
            return
        if ended < 0:
            waits.append((time, -ended))
        end = -1 if blocked else 0
        while ended > 0:
            since, count = waits[end]
            waits[end] = since, count - ended
            if (ended := ended - count) >= 0:
                del waits[end]
        if waits:
            self.rows[pool.key] = waits
        else:
            del self.rows[pool.key]

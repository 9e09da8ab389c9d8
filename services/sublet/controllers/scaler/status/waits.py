"""Measures how long each pool has waited for workers that its team's or a department's reservation covers."""

from collections.abc import Iterable, Mapping

from sublet.controllers.framework.store import Store
from sublet.controllers.scaler.cache.model import PoolInfo
from sublet.controllers.scaler.cache.state import GridState
from sublet.controllers.scaler.cache.whole_pool import WholePool
from sublet.controllers.scaler.pod_health.monitor import HealthMonitor
from sublet.controllers.scaler.preemption.claimable import in_order_of_claims
from sublet.controllers.scaler.quota.claims import TrialUsage
from sublet.controllers.scaler.quota.tenant import TenantQuota

BINDING_S = 60
"""The promise allows this long, after the grace and `killAfter`, for a pod to be admitted and bound."""


def missing_workers(
    pools: Iterable[PoolInfo], monitor: HealthMonitor, gangs: Mapping[PoolInfo, int]
) -> dict[WholePool, int]:
    """By Pool, the reserved workers that are wanted, but do not exist, have no node or have failed.

    A department's reservation covers only as many as the pool's share, since its other teams have a turn too.
    """
    counts, trial = dict.fromkeys([pool.whole for pool in pools], 0), TrialUsage()
    lacking: dict[WholePool, int] = {}
    below_share: dict[PoolInfo, int] = {}
    for whole in counts:
        pool, quota = whole.first, whole.first.tenant.quota
        running = {part: part.workers.replicas for part in whole.parts}
        failed = monitor.health_of(pool.key).failed
        for part in whole.parts:
            for key in {**part.workers.unbound, **failed} if part.workers.all else ():
                if (worker := part.workers.all.get(key)) and worker.stage.is_replica:
                    trial.add(quota, worker.size, -1)
                    running[part] -= 1
        wanted = whole.wanted_workers() + sum([gangs.get(part, 0) - n for part, n in running.items()])
        if pool.spec.paused or wanted <= 0:
            continue
        if not (pool.has_target or quota.covers(pool.size)):
            counts[whole] = wanted * quota.has_unused_reservation()
            continue
        lacking[whole] = wanted
        for part in [part for part in whole.parts if part.nodes.max_workers] or whole.parts:
            below_share[part] = part.sizing.share + gangs.get(part, 0) - running[part]

    def wanted_of(part: PoolInfo, level: TenantQuota) -> int:
        wanted = lacking[part.whole] - counts[part.whole]
        return min(wanted, below_share[part]) if level.children else wanted

    # Most teams have their share and have used up their reservation, so no level has anything for them.
    teams = {p.tenant for p, n in below_share.items() if n > 0 or trial.has_room(p.tenant.quota, p.size)}
    asking = [part for part in below_share if part.tenant in teams]
    for level, alike in in_order_of_claims(asking, lambda part, level: wanted_of(part, level) > 0):
        # A pool that has its share has given way to its tenant's other pools, so it comes last.
        for part in sorted(alike, key=lambda part: part.workers.replicas >= part.sizing.share):
            covered = trial.take(part.tenant.quota, level, part.size, wanted_of(part, level))
            counts[part.whole] += covered
            below_share[part] -= covered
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

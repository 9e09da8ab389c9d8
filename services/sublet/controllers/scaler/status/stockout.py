"""An elastic grid whose node autoscaler brings no node is planned for a while as if it were fixed."""

from collections.abc import MutableMapping
from dataclasses import dataclass

from sublet.controllers.framework.cache import Cache
from sublet.controllers.scaler.cache.grid import GridCache
from sublet.controllers.scaler.cache.model import PoolInfo
from sublet.controllers.scaler.sizes import minus, total
from sublet.controllers.scaler.status.waits import Waits

NODE_WITHIN_S = 600
AT_LEAST_S = 60
AT_MOST_S = 900
"""Beyond two graces. Meanwhile no pod asks for a node."""


@dataclass(frozen=True, slots=True)
class Stockout:
    """A grid's latest."""

    at: float
    """When it began or, if it has no pools, when it ended."""
    pools: tuple[str, ...] = ()
    """The claimants for whom no node came."""


class Stockouts:
    def __init__(self, cache: Cache, stored: MutableMapping[str, Stockout], waits: Waits) -> None:
        self._cache, self._stored, self._waits = cache, stored, waits

    def has(self, grid: str) -> bool:
        return grid in self._stored and bool(self._stored[grid].pools)

    def forget_the_deleted(self) -> None:
        for name in self._stored.keys() - {
            grid.name for grid in self._cache.policy.grids if grid.spec.elastic
        }:
            del self._stored[name]

    def review(self, grid: str, survey: GridCache, heard: float, time: float) -> float | None:
        """Begin or end one. Return when to look again."""
        latest = self._stored.get(grid)
        if latest is not None and latest.pools:
            claimants = [
                pool for key in latest.pools if (pool := survey.pools.get(key)) and not pool.is_failing
            ]
            waits_s = [
                2 * pool.tenant.grace_s + AT_MOST_S for pool in claimants if pool.claims or pool.unbound
            ]
            if heard < (ends_at := latest.at + max([AT_LEAST_S, *waits_s])):
                return ends_at
            self._stored[grid] = Stockout(time)
            return None
        due = {
            pool: (max(since, latest.at) if latest else since) + NODE_WITHIN_S
            for pool in survey.room.agenda.pools
            if (since := self._waits.since(pool)) is not None
            and not pool.is_failing
            and self._has_pending_pod(pool)
        }
        if pools := tuple(p.key for p, at in due.items() if at <= heard and self._could_reclaim(p, survey)):
            self._stored[grid] = Stockout(time, pools)
        return min((at for at in due.values() if at > heard), default=None)

    def _has_pending_pod(self, pool: PoolInfo) -> bool:
        return any(
            worker_pod and worker_pod.pod.unschedulable
            for worker_pod in map(self._cache.worker_pods.get, pool.unbound)
        )

    def _could_reclaim(self, claimant: PoolInfo, survey: GridCache) -> bool:
        """Whether another tenant borrows on a node that suits it."""
        cache, spec = self._cache, self._cache.policy.pool_keyed[claimant.key]
        for tenant in (tenant for tenant in survey.room.tenants if tenant is not claimant.tenant):
            unbound = [w.size for pool in tenant.pools for w in pool.unbound.values() if w.is_replica]
            used = minus(tenant.used, total(unbound, len(tenant.used)))
            keys = (key for pool in tenant.pools if tenant.borrows(pool.size, used) for key in pool.workers)
            names = {worker_pod.pod.node or "" for key in keys if (worker_pod := cache.worker_pods.get(key))}
            if any(
                cache.suits(cache.nodes[name], spec, spec.spec.token) for name in names & cache.nodes.keys()
            ):
                return True
        return False

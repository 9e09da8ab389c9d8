"""Detects that an elastic grid's node autoscaler brings no node.

The grid is then planned for a while as if it were fixed, so that claimants can preempt borrowers. Where
that would not help, a Pool that can run on several flavors tries its next one.
"""

from collections.abc import MutableMapping
from dataclasses import dataclass

from sublet.controllers.framework.cache import Cache
from sublet.controllers.framework.controller import Now, earliest
from sublet.controllers.framework.store import keep_only
from sublet.controllers.scaler.cache.grid import GridCache
from sublet.controllers.scaler.cache.model import PoolInfo, WorkerInfo
from sublet.controllers.scaler.cache.nodes import ElasticNodeCache
from sublet.controllers.scaler.cache.state import GridState
from sublet.controllers.scaler.pod_health.monitor import HealthMonitor
from sublet.controllers.scaler.status.waits import ReservationWaits

NODE_WITHIN_S = 600
AT_LEAST_S = 60
AT_MOST_S = 900
"""How long a stockout may last beyond two graces. Meanwhile no pod asks for a node."""
OUT_OF_STOCK_FOR_S = 900
"""How long a Pool does not ask for a flavor of which no node came."""


@dataclass(frozen=True, slots=True)
class Stockout:
    """A grid's latest stockout."""

    at: float
    """When the stockout began or, if it has no pools, when it ended."""
    pools: tuple[str, ...] = ()
    """The claimants for which no node came."""


@dataclass
class Stockouts:
    _cache: Cache
    _stored: MutableMapping[str, Stockout]
    _waits: ReservationWaits

    def has(self, grid: str) -> bool:
        return grid in self._stored and bool(self._stored[grid].pools)

    def forget_deleted(self) -> None:
        keep_only({grid.name for grid in self._cache.policy.grids if grid.spec.elastic}, self._stored)

    def review(self, grid: GridCache, now: Now) -> float | None:
        """Begin or end a stockout. Return when to look again."""
        if not grid.policy.spec.elastic:
            return None
        latest = self._stored.get(grid.policy.name)
        if latest is not None and latest.pools:
            waits_s = [
                2 * pool.tenant.grace_s + AT_MOST_S
                for pool in filter(None, map(grid.pools.get, latest.pools))
                if (pool.whole.claims or pool.whole.unbound()) and not pool.pod_limit.is_failing
            ]
            if now.watermark < (ends_at := latest.at + max([AT_LEAST_S, *waits_s])):
                return ends_at
            self._stored[grid.policy.name] = Stockout(now.time)
            return None
        due = {
            pool: (max(since, latest.at) if latest else since) + NODE_WITHIN_S
            for pool in grid.state.dirty.pools
            if (since := self._waits.since(pool)) is not None and self._waits_for_a_node(pool)
        }
        overdue = [pool for pool, at in due.items() if at <= now.watermark]
        if pools := tuple(pool.key for pool in overdue if self._could_reclaim(pool, grid.state)):
            self._stored[grid.policy.name] = Stockout(now.time, pools)
        return min((at for at in due.values() if at > now.watermark), default=None)

    def _waits_for_a_node(self, pool: PoolInfo) -> bool:
        pods = map(self._cache.worker_pods.get, pool.workers.unbound)
        return not pool.pod_limit.is_failing and any(each and each.pod.unschedulable for each in pods)

    def _could_reclaim(self, claimant: PoolInfo, state: GridState) -> bool:
        """Whether another tenant borrows on a node that suits the claimant."""
        cache = self._cache
        for tenant in (tenant for tenant in state.tenants if tenant is not claimant.tenant):
            unbound = [w.size for p in tenant.pools for w in p.workers.unbound.values() if w.stage.is_replica]
            pools = (pool for pool in tenant.pools if tenant.quota.borrows_without(pool.size, unbound))
            pods = (cache.worker_pods.get(key) for pool in pools for key in pool.workers.all)
            names = {each.pod.node or "" for each in pods if each} & cache.nodes.keys()
            nodes = (cache.nodes[name] for name in names)
            alike = (n for n in nodes if not claimant.has_one_flavor or cache.flavor_of(n) == claimant.flavor)
            if any(cache.suits(node, claimant.key, claimant.spec.token) for node in alike):
                return True
        return False


@dataclass
class FlavorStockouts:
    """In an elastic grid, takes back the pods for which no node of their flavor comes."""

    _until: MutableMapping[str, float]
    """By the `id` of a part, until when its flavor counts as out of stock."""
    _monitor: HealthMonitor

    def restore(self, grids: list[GridCache]) -> None:
        """Call this with the states that have just been built."""
        keep_only({pool.id for grid in grids for pool in grid.state.pools}, self._until)
        for grid in grids if self._until else ():
            for pool in grid.state.pools:
                if pool.id in self._until and isinstance(grid.nodes, ElasticNodeCache):
                    grid.nodes.set_in_stock(pool, False)

    def review(self, grid: GridCache, now: Now) -> float | None:
        """Close and open flavors. Return when to plan again."""
        if not (grid.flavors.names and isinstance(nodes := grid.nodes, ElasticNodeCache)):
            return None
        times: list[float | None] = []
        for pool in [pool for pool in grid.state.pools if pool.id in self._until] if self._until else ():
            if (until := self._until[pool.id]) <= now.watermark:
                del self._until[pool.id]
                nodes.set_in_stock(pool, True)
            times.append(max(until, now.watermark))
        for pool in [p for p in grid.state.pools if p.workers.unbound and p.whole.is_split and not p.paused]:
            if (due := self._gives_up_at(pool)) is None:
                continue
            if due <= now.watermark:
                self._until[pool.id] = now.time + OUT_OF_STOCK_FOR_S
                nodes.set_in_stock(pool, False)
                for worker in _pending(pool):
                    grid.state.remove(worker, "OutOfStock", now.time)
            times.append(max(due, now.watermark))
        return earliest(times)

    def _gives_up_at(self, pool: PoolInfo) -> float | None:
        """A Pool never gives up the last flavor that it can ask for."""
        if not any(part.nodes.open for part in pool.whole.parts if part is not pool):
            return None
        starts = self._monitor.health_of(pool.key).starts
        since = earliest(starts[w.key].unschedulable_since for w in _pending(pool) if w.key in starts)
        return None if since is None else since + NODE_WITHIN_S


def _pending(pool: PoolInfo) -> list[WorkerInfo]:
    unbound = pool.workers.unbound.values()
    return [w for w in unbound if w.stage.is_replica and w.allocation is None and w.is_replaceable]

"""Follows the pod sets of a grid's Pools that have a selector, and keeps each set's queue of pods.

A tenant can bring a new set with every pod, so a set is added and dropped without a rebuild of the state.
"""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterable

from sublet.api.policy import Pool
from sublet.controllers.framework.cache import Cache
from sublet.controllers.framework.keys import tenant_of
from sublet.controllers.framework.messages.observer import WorkerPod
from sublet.controllers.scaler.cache.flavors import GridFlavors
from sublet.controllers.scaler.cache.model import PoolInfo, TenantInfo
from sublet.controllers.scaler.cache.nodes import NodeCache
from sublet.controllers.scaler.cache.pools import parts_of
from sublet.controllers.scaler.cache.state import GridState


class PodSetCache:
    def __init__(
        self,
        cache: Cache,
        state: GridState,
        pools: dict[str, PoolInfo],
        flavors: GridFlavors,
        nodes: NodeCache,
    ) -> None:
        self._cache = cache
        self._state = state
        self._pools = pools
        self._flavors = flavors
        self._nodes = nodes
        self.selector_pools: dict[TenantInfo, list[Pool]] = {
            tenant: selecting
            for tenant in state.tenants
            if (selecting := [pool for pool in cache.policy.pools_of[tenant.name] if pool.spec.selector])
        }
        self._unreported: dict[str, None] = {}
        """The sets that the observer has dropped. Each stays until its seats and bookings have gone."""

    def sync_sets(self, keys: Iterable[str]) -> list[str]:
        """Add the new ones of these sets, and return their keys."""
        cache, added = self._cache, defaultdict[TenantInfo, list[PoolInfo]](list)
        for key in dict.fromkeys(keys):
            is_back = key in self._unreported and key in cache.pod_sets
            self._unreported.pop(key, None)
            if (known := self._pools.get(key)) and known.pods:
                if key not in cache.pod_sets:
                    self._unreported[key] = None
                elif is_back or known.fingerprint != cache.shape_of(key).fingerprint:
                    self._nodes.reshape(known.whole.parts, cache.shape_of(key).fingerprint)
            elif key in cache.pod_sets and (tenant := self._state.tenant_named.get(tenant_of(key))):
                added[tenant] += parts_of(key, tenant, cache, self._flavors)
        parts = [part for each in added.values() for part in each]
        if added:
            self._pools.update((part.key, part.whole.first) for part in parts)
            self._state.set_pools({tenant: [*tenant.pools, *each] for tenant, each in added.items()})
            self._nodes.add_pools(parts)
        return [part.key for part in parts if part.is_first]

    def drop_unreported(self) -> list[str]:
        """Drop the sets of which nothing is left, and return their keys. Call this between two plans."""
        gone = {key: self._pools[key] for key in self._unreported if _is_unused(self._pools[key])}
        if gone:
            tenants = {pool.tenant for pool in gone.values()}
            self._state.set_pools({t: [pool for pool in t.pools if pool.key not in gone] for t in tenants})
            self._nodes.drop_pools([part for pool in gone.values() for part in pool.whole.parts])
        for key in gone:
            del self._unreported[key], self._pools[key]
        return list(gone)

    def sync_pod(self, before: WorkerPod | None, seen: WorkerPod | None) -> bool:
        """Return whether the pod is or was in one of this grid's sets."""
        is_own = False
        if before and (ranks := self._ranks_with(before)) is not None:
            del ranks[bisect_left(ranks, before.rank)]
            is_own = True
        if seen and (ranks := self._ranks_with(seen)) is not None:
            insort(ranks, seen.rank)
            is_own = True
        return is_own

    def _ranks_with(self, seen: WorkerPod) -> list[int] | None:
        """The list in which the pod counts. It is about to change, so the set must be sized again."""
        if seen.own is None or (pool := self._pools.get(seen.planned_as)) is None or pool.pods is None:
            return None
        self._state.stale_sizing[pool] = None
        if self._cache.is_waiting(seen):
            return pool.pods.gated
        return pool.pods.admitted if seen.is_worker else None


def _is_unused(pool: PoolInfo) -> bool:
    parts = pool.whole.parts
    is_planned = any(p.workers.all or p.claims or p.loans or p.nominated_nodes or p.lends_room for p in parts)
    return not (is_planned or pool.whole.turn or pool.whole.needed)

"""Turns each pool's demand into a request for quota, and keeps its `PoolSizing` current."""

from sublet.controllers.scaler.cache.grid import GridCache
from sublet.controllers.scaler.cache.model import PoolInfo, TenantInfo
from sublet.controllers.scaler.quota.entitlements import Entitlement, TenantDemand, divide
from sublet.controllers.scaler.quota.in_force import ReservationsInForce
from sublet.controllers.scaler.quota.pool_allocator import PoolRequest
from sublet.controllers.scaler.sizes import Size


class ShareUpdater:
    """Divides the grid's capacity again only when the result could differ."""

    def __init__(self, grid: GridCache, reservations: ReservationsInForce) -> None:
        self.reservations = reservations
        self._nodes = grid.nodes
        self._state = state = grid.state
        self._capacity = state.nothing
        self._quotas_changed = True
        self._requests = {pool: PoolRequest(pool.size, pool.spec.priority, 0, 0) for pool in state.pools}
        self._dedicated = dict.fromkeys(state.pools, 0)

    def demands(self) -> list[TenantDemand]:
        return [t.quota.demand(tuple([self._requests[p] for p in t.pools])) for t in self._state.tenants]

    def commit(self, tenant: TenantInfo, committed: Size) -> None:
        """Set what the tenant's gangs and holds have, which comes off the top of its quota."""
        self._quotas_changed |= tenant.quota.commit(committed)

    def await_dedicated(self, pool: PoolInfo, workers: int) -> None:
        if pool.sizing.awaited != workers:
            pool.sizing.awaited = workers
            self._state.stale_sizing[pool] = None

    def update(self, time: float) -> None:
        state, reservations = self._state, self.reservations
        if reservations.update(state.axes, self._nodes.reservable, time):
            state.dirty.add_all()
            for tenant in state.tenants:
                self._quotas_changed |= tenant.quota.put_in_force(reservations.statuses[tenant.name].in_force)
        needs = {pool: _usable_workers(pool) for pool in state.stale_sizing}
        state.stale_sizing.clear()
        changed = [pool for pool, workers in needs.items() if self._update_request(pool, workers)]
        if changed or self._quotas_changed or self._capacity != state.capacity.size:
            self._capacity = state.capacity.size
            entitlements = divide(self._capacity, self.demands())
            for tenant, entitlement in zip(state.tenants, entitlements, strict=True):
                if self._quotas_changed or entitlement != tenant.quota.entitlement:
                    self._apply(tenant, entitlement)
            self._quotas_changed = False
        for pool, workers in needs.items():
            pool.sizing.needed = max(workers, pool.sizing.minimum) + pool.workers.dedicated
            state.dirty.add(pool.tenant)

    def _update_request(self, pool: PoolInfo, workers: int) -> bool:
        """Return whether the new request could change the shares."""
        old, dedicated = self._requests[pool], pool.workers.dedicated
        if self._dedicated[pool] != dedicated:
            self._dedicated[pool] = dedicated
            self._quotas_changed = True
        # A share that the pool's nodes could never hold would only keep capacity from others.
        most = max(0, pool.nodes.max_workers - dedicated, pool.workers.replicas - dedicated)
        minimum = max(0, min(pool.min_replicas, most, pool.max_replicas - dedicated))
        new = self._requests[pool] = PoolRequest(old.size, old.priority, minimum, min(workers, most))
        # While a pool wants more than its share, the length of its backlog makes no difference.
        return new != old and (minimum != old.minimum or min(old.workers, new.workers) <= pool.sizing.share)

    def _apply(self, tenant: TenantInfo, entitlement: Entitlement) -> None:
        self._state.entitle(tenant, entitlement)
        for pool, minimum, share in zip(tenant.pools, entitlement.minimums, entitlement.shares, strict=True):
            pool.sizing.minimum = minimum
            pool.sizing.share = share + pool.workers.dedicated
            pool.sizing.needed = max(_usable_workers(pool), minimum) + pool.workers.dedicated


def _usable_workers(pool: PoolInfo) -> int:
    """The workers that the pool has a use for, and can get to run. Dedicated workers come on top."""
    if pool.paused:
        return pool.workers.replicas - pool.workers.dedicated
    most = min(pool.max_replicas, pool.pod_limit.pods) - pool.workers.dedicated
    return max(0, min(max(pool.workers_for_tasks(), pool.pod_limit.keeps_retry_pod), most))

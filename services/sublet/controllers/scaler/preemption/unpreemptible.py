"""Pods that are not preemptible come first in their tenant's reservation, and are victims only beyond it."""

from sublet.controllers.scaler.cache.model import PoolInfo, TenantInfo, WorkerInfo
from sublet.controllers.scaler.cache.state import GridState
from sublet.controllers.scaler.sizes import Size, minus, times, total


def unpreemptible_usage(tenant: TenantInfo) -> Size:
    """What no notice could take from the tenant: those pods with their gangs, and its reserved minimums."""
    sizes = [
        times(p.size, p.sizing.minimum if p.is_preemptible else p.workers.replicas - len(p.workers.noticed))
        for p in tenant.pools
        if p.sizing.minimum or not p.is_preemptible
    ]
    for gang in tenant.gangs.values():
        if gang.unpreemptible:
            sizes += [w.size for w in gang.present() if w.pool.is_preemptible and not w.stage.is_noticed]
    return total(sizes, len(tenant.quota.used))


def is_shielded(pool: PoolInfo) -> bool:
    """Whether the pool's pods are not preemptible, and lie inside the reservation with all such pods."""
    if pool.is_preemptible:
        return False
    return pool.tenant.quota.room_by_name(pool.size, minus(unpreemptible_usage(pool.tenant), pool.size)) > 0


def is_shielded_by_its_gang(worker: WorkerInfo) -> bool:
    """A gang with one pod that is not preemptible counts as one such pod."""
    if worker.gang is None or worker.is_preemptible:
        return False
    tenant = worker.pool.tenant
    whole = total([each.size for each in worker.with_its_gang()], len(worker.size))
    return tenant.quota.room_by_name(whole, minus(unpreemptible_usage(tenant), whole)) > 0


def is_contested(pool: PoolInfo, state: GridState) -> bool:
    """Whether the pool's pods request anything that a tenant reserves, and so could want back."""
    return any(any(map(min, part.size, root.in_force)) for root in state.roots for part in pool.whole.parts)

"""Builds what the planner knows of one Pool or pod set."""

from sublet.api.envelope import Cause
from sublet.controllers.framework.cache import Cache
from sublet.controllers.scaler.cache.flavors import GridFlavors
from sublet.controllers.scaler.cache.model import PodQueue, PoolDemand, PoolInfo, PoolWorkers, TenantInfo


def parts_of(key: str, tenant: TenantInfo, cache: Cache, flavors: GridFlavors) -> list[PoolInfo]:
    pool, pod_set = cache.pool_for(key), cache.pod_sets.get(key)
    spec = pool.spec.during(cache.policy.open_windows.get(pool.key))
    whole = PoolInfo(
        key,
        # All that can be idle in a pod set is a seat whose pod has gone.
        spec.model_copy(update={"idle_after": 0}) if pod_set else spec,
        tenant,
        flavors.size(cache.requests_of(key), None),
        PoolDemand(Cause(f"policy:{pool.key}")),
        PoolWorkers(flavors.size({}, None)),
        stated_size=flavors.size(cache.stated_requests_of(key), None),
        has_target=cache.template_of(key) is not None,
        paused=cache.is_paused(pool),
        frozen=cache.is_frozen(pool),
        fingerprint=cache.shape_of(key).fingerprint,
        pods=PodQueue(pod_set.preemptible, pod_set.in_gangs) if pod_set else None,
    )
    return flavors.split(whole)

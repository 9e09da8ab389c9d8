"""What a tenant's status shows of its pools, and a department's of all the pools below it."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from sublet.api.policy import Pool
from sublet.controllers.framework.cache import Cache, CacheChanges


@dataclass(slots=True)
class PoolTotals:
    held: Counter[str] = field(default_factory=Counter)
    waiting: int = 0


def change_in_gated(cache: Cache, changes: CacheChanges) -> Counter[str]:
    """By Pool with a selector, how many more of its pods wait. A Pool with no change is left out."""
    change = Counter[str]()
    for key, before in changes.worker_pods.items():
        for seen, sign in ((before, -1), (cache.worker_pods.get(key), 1)):
            if seen and seen.own and seen.pod.gated:
                change[seen.pool] += sign
    return Counter({pool: count for pool, count in change.items() if count})


def totals_of(cache: Cache, pools: Iterable[Pool], gated: Counter[str]) -> PoolTotals:
    """`gated` counts the waiting pods of each Pool that has a selector."""
    totals = PoolTotals()
    for pool in pools:
        if summary := cache.pool_summaries.get(pool.key):
            totals.held.update(summary.held)
        if pool.spec.selector is not None:
            totals.waiting += gated[pool.key]
        elif demand := cache.demand.get(pool.key):
            totals.waiting += demand.waiting
    return totals


def totals_of_subtrees(cache: Cache, gated: Counter[str]) -> dict[str, PoolTotals]:
    totals = {name: totals_of(cache, pools, gated) for name, pools in cache.policy.pools_of.items()}
    for tenant in reversed(cache.policy.top_down):
        if above := totals.get(tenant.spec.parent or ""):
            above.held.update(totals[tenant.name].held)
            above.waiting += totals[tenant.name].waiting
    return totals

"""The policy's quotas in the auditor's own arithmetic: whole thousandths, so that sums are exact."""

import math
from collections import Counter
from collections.abc import Mapping

from sublet.api.policy import Policy
from sublet.api.policy.schedule import pool_at, reserved_at

Amounts = Mapping[str, int]
Requests = tuple[tuple[str, int], ...]
"""A pod's requests, sorted by resource. They are empty if no event has stated them."""


def exact(quantities: Mapping[str, float]) -> dict[str, int]:
    return {name: round(amount * 1000) for name, amount in quantities.items()}


def excess(used: Amounts, bound: Amounts) -> str | None:
    """Describe the first resource whose use is above its bound. A resource with no bound is unlimited."""
    for name, limit in bound.items():
        if used.get(name, 0) > limit:
            return f"{used[name] / 1000:.15g} {name} of {limit / 1000:.15g}"
    return None


class AuditedQuotas:
    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.size = {
            pool.key: Counter(exact({**pool.spec.worker.requests, "pods": 1})) for pool in policy.pools
        }
        """By pool, the least that a worker takes. Its pod may request more than the policy says."""
        self._sizes: dict[tuple[str, Requests], Counter[str]] = {}
        self.neighbours = {
            tenant: [each.name for each in policy.tenants_of(grid)] for tenant, grid in policy.grid_of.items()
        }
        """By tenant, all the tenants of its grid."""
        self.capacity = {tenant: exact(grid.spec.capacity) for tenant, grid in policy.grid_of.items()}
        self.reserved: dict[str, dict[str, int]] = {}
        """What each tenant asks for now."""
        self.pool_specs = {pool.key: pool.spec for pool in policy.pools}
        """Each pool with the minimum and the maximum that it has now."""
        self.until = -math.inf
        """When a schedule next changes a reservation or a pool's bounds."""

    def advance_to(self, time: float) -> bool:
        """Follow the schedules, and say whether a reservation or a pool's bounds have changed."""
        if time < self.until:
            return False
        scheduled = {tenant.name: reserved_at(tenant.spec, time) for tenant in self.policy.tenants}
        pools = {pool.key: pool_at(pool.spec, time) for pool in self.policy.pools}
        before = self.reserved, self.pool_specs
        self.pool_specs = {key: spec for key, (spec, _) in pools.items()}
        self.reserved = {name: exact(each) for name, (each, _) in scheduled.items()}
        self.until = min((until for _, until in (*scheduled.values(), *pools.values())), default=math.inf)
        return bool(before[0]) and before != (self.reserved, self.pool_specs)

    def size_of(self, pool: str, requests: Requests) -> Counter[str]:
        if (pool, requests) not in self._sizes:
            self._sizes[pool, requests] = self.size[pool] | Counter(dict(requests))
        return self._sizes[pool, requests]

    def grace_s(self, tenant: str, claimant: str | None) -> float:
        """The claimant's grace period if it sets one, or else the grid's, as for a balancer's move."""
        claiming_tenant = self.policy.tenant_named.get(claimant or "")
        own = claiming_tenant.spec.grace if claiming_tenant else None
        return self.policy.grid_of[tenant].spec.grace if own is None else own

    def ceiling(self, tenant: str, reserved: Amounts) -> Amounts:
        limit = exact(self.policy.tenant_named[tenant].spec.borrow_limit)
        return {name: reserved.get(name, 0) + extra for name, extra in limit.items()}

    def unlent(self, tenant: str, reserved: Amounts) -> Counter[str]:
        """The part of its reservation that no other tenant may use."""
        limit = exact(self.policy.tenant_named[tenant].spec.lend_limit)
        return +Counter({name: reserved.get(name, 0) - lent for name, lent in limit.items()})

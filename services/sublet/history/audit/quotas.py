"""The policy's quotas in the auditor's own arithmetic: whole thousandths, so that sums are exact."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from sublet.api.policy import Policy
from sublet.api.policy.departments import borrow_limit_of, completed_reservations
from sublet.api.policy.flavors import counted_in
from sublet.api.policy.schedule import pool_at, reserved_at

Amounts = Mapping[str, int]
Requests = tuple[tuple[str, int], ...]
"""A pod's requests, sorted by resource. They are empty if no event has stated them."""


class CountedPod(NamedTuple):
    """All that decides how a worker counts against quotas."""

    requests: Requests = ()
    flavor: str | None = None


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
            pool.key: Counter(exact({**({} if pool.spec.selector else pool.spec.worker.requests), "pods": 1}))
            for pool in policy.pools
        }
        """By pool, the least that a worker takes. Its pod may request more than the policy says."""
        self._sizes: dict[tuple[str, CountedPod], Counter[str]] = {}
        self.neighbours = {
            tenant: [each.name for each in policy.tenants_of(grid)] for tenant, grid in policy.grid_of.items()
        }
        """By tenant, all the tenants of its grid."""
        self.path = {
            name: [name, *(each.name for each in policy.ancestors_of(name))] for name in policy.tenant_named
        }
        """By tenant, the tenant itself and then its departments, nearest first. Each of these is a level."""
        self.subtree: dict[str, list[str]] = {name: [] for name in self.path}
        """By tenant, the tenant itself and all that are below it."""
        for name, path in self.path.items():
            for level in path:
                self.subtree[level].append(name)
        self.children = {name: [each.name for each in policy.children_of.get(name, ())] for name in self.path}
        self._flavored = {grid.name: policy.flavored_resources(grid) for grid in policy.grids}
        self.flavors: dict[str, tuple[str | None, ...]] = {
            pool.key: pool.spec.flavors
            or (*(each.name for each in policy.grid_of[pool.spec.tenant].spec.flavors), None)
            for pool in policy.pools
        }
        """By pool, the flavors that its workers may have."""
        self.named: dict[str, frozenset[str]] = {}
        """By tenant, the resources that any tenant of its grid reserves now."""
        self.capacity = {tenant: exact(grid.spec.capacity) for tenant, grid in policy.grid_of.items()}
        self.reserved: dict[str, dict[str, int]] = {}
        """What each tenant asks for now. A department's reservation includes its children's."""
        self._borrow_limits: dict[str, Amounts] = {}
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
        written = {name: each for name, (each, _) in scheduled.items()}
        completed = completed_reservations(self.policy, written)
        self.reserved = {name: exact(each) for name, each in completed.items()}
        self._borrow_limits = {
            name: exact(borrow_limit_of(self.policy, name, completed)) for name in completed
        }
        for grid in self.policy.grids:
            tenants = [each.name for each in self.policy.tenants_of(grid)]
            named = {name for each in tenants for name in self.reserved[each]}
            self.named |= dict.fromkeys(tenants, frozenset(named))
        self.until = min((until for _, until in (*scheduled.values(), *pools.values())), default=math.inf)
        return bool(before[0]) and before != (self.reserved, self.pool_specs)

    def size_of(self, pool: str, shape: CountedPod) -> Counter[str]:
        if (pool, shape) not in self._sizes:
            size = self.size.get(pool, Counter()) | Counter(dict(shape.requests))
            known = self.policy.pool_keyed.get(pool)
            self._sizes[pool, shape] = (
                self.in_flavor(known.spec.tenant, size, shape.flavor) if known else size
            )
        return self._sizes[pool, shape]

    def in_flavor(self, tenant: str, size: Amounts, flavor: str | None) -> Counter[str]:
        """What a worker or a node of this flavor counts as in the tenant's grid."""
        return Counter(counted_in(size, flavor, self._flavored[self.policy.grid_of[tenant].name]))

    def levels_apart(self, tenant: str, other: str | None) -> list[str]:
        """The tenant, and its departments below the first that it shares with the other."""
        shared = self.path.get(other or "", ())
        return [level for level in self.path[tenant] if level == tenant or level not in shared]

    def readings(self, tenant: str, reserved: Amounts) -> list[Amounts]:
        """The least and the most that a reservation may cover.

        A resource that only others reserve is theirs to take back. So depending on what they want, the tenant
        has anything from 0 of it to no bound.
        """
        if self.named[tenant] <= reserved.keys():
            return [reserved]
        return [dict.fromkeys(self.named[tenant], 0) | dict(reserved), reserved]

    def own_part(self, tenant: str, amounts: Amounts) -> dict[str, int]:
        """What is left of the amounts beyond the reservations of the tenant's children."""
        children = [self.reserved[each] for each in self.children[tenant]]
        return {r: max(0, n - sum(each.get(r, 0) for each in children)) for r, n in amounts.items()}

    def grace_s(self, tenant: str, claimant: str | None) -> float:
        """The claimant's grace, or its nearest department's, or else the grid's, as for a balancer."""
        graces = (self.policy.tenant_named[level].spec.grace for level in self.path.get(claimant or "", ()))
        return next((each for each in graces if each is not None), self.policy.grid_of[tenant].spec.grace)

    def ceiling(self, tenant: str, reserved: Amounts) -> Amounts:
        return {name: reserved.get(name, 0) + extra for name, extra in self._borrow_limits[tenant].items()}

    def unlent(self, tenant: str, reserved: Amounts) -> Counter[str]:
        """The part of its reservation that no other tenant may use."""
        limit = exact(self.policy.tenant_named[tenant].spec.lend_limit)
        return +Counter({name: reserved.get(name, 0) - lent for name, lent in limit.items()})

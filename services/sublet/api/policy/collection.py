"""The `Policy`, which holds the objects of all four kinds together."""

from collections.abc import Mapping
from functools import cached_property
from operator import itemgetter
from typing import NamedTuple

from sublet.api.policy.base import Spec
from sublet.api.policy.flavors import split_flavor
from sublet.api.policy.grid import Grid
from sublet.api.policy.headroom import Headroom
from sublet.api.policy.pool import Pool, PoolWindow
from sublet.api.policy.tenant import Tenant

AnyObject = Grid | Tenant | Pool | Headroom


class Conflict(NamedTuple):
    """A field that is valid by itself, but contradicts another object."""

    culprit: AnyObject
    field: tuple[str | int, ...]
    message: str
    others: tuple[AnyObject, ...] = ()
    """The other objects whose change may have caused it. The one that sets the limit comes last."""
    detail: str = ""
    """For a sum that is too large, what else it consists of."""
    rival: AnyObject | None = None
    """The object that already has the name or the pods that the culprit wants."""


class Inherited(NamedTuple):
    grid: str | None
    grace: float | None


class Policy(Spec):
    """All Grids, Tenants, Pools and Headrooms, with indexes for looking them up."""

    grids: tuple[Grid, ...] = ()
    tenants: tuple[Tenant, ...] = ()
    pools: tuple[Pool, ...] = ()
    headrooms: tuple[Headroom, ...] = ()
    open_windows: dict[str, PoolWindow] = {}
    """By pool, the window of its schedule that applies. Only `policy_at` sets this."""

    @cached_property
    def tenant_named(self) -> dict[str, Tenant]:
        return {tenant.name: tenant for tenant in self.tenants}

    @cached_property
    def pool_keyed(self) -> dict[str, Pool]:
        return {pool.key: pool for pool in self.pools}

    @cached_property
    def pools_of(self) -> dict[str, list[Pool]]:
        pools: dict[str, list[Pool]] = {tenant.name: [] for tenant in self.tenants}
        for pool in self.pools:
            pools.get(pool.spec.tenant, []).append(pool)
        return pools

    @cached_property
    def pools_in(self) -> dict[str, list[Pool]]:
        """The pools of each namespace."""
        pools: dict[str, list[Pool]] = {}
        for pool in self.pools:
            pools.setdefault(pool.metadata.namespace, []).append(pool)
        return pools

    @cached_property
    def task_pools_of(self) -> dict[str, list[Pool]]:
        """Each tenant's pools to which a task can be routed, which are those without a selector."""
        return {name: [p for p in pools if p.spec.selector is None] for name, pools in self.pools_of.items()}

    @cached_property
    def selector_pools_in(self) -> dict[str, list[Pool]]:
        """By namespace, the Pools that have a selector, in the order in which they get a pod."""
        pools: dict[str, list[Pool]] = {}
        ranked = [((p.spec.selector.is_empty, p.name), p) for p in self.pools if p.spec.selector]
        for _, pool in sorted(ranked, key=itemgetter(0)):
            pools.setdefault(pool.metadata.namespace, []).append(pool)
        return pools

    def selecting(self, namespace: str, labels: Mapping[str, str]) -> Pool | None:
        """The Pool that has a pod with these labels, unless another Pool targets the pod's Deployment."""
        pools = self.selector_pools_in.get(namespace, ())
        return next((p for p in pools if p.spec.selector and p.spec.selector.matches(labels)), None)

    @cached_property
    def grid_of(self) -> dict[str, Grid]:
        """The grid of each tenant, by the tenant's name."""
        return {tenant.name: grid for grid in self.grids for tenant in self.tenants_of(grid)}

    @cached_property
    def children_of(self) -> dict[str, list[Tenant]]:
        """The children of each department. A tenant that is no department is not a key."""
        children: dict[str, list[Tenant]] = {}
        for tenant in self.tenant_named.values():
            if tenant.spec.parent in self.tenant_named:
                children.setdefault(tenant.spec.parent, []).append(tenant)
        return children

    @cached_property
    def top_down(self) -> list[Tenant]:
        """The tenants, each after its parent. Those in or below a cycle are left out."""
        tenants = [
            tenant for tenant in self.tenant_named.values() if tenant.spec.parent not in self.tenant_named
        ]
        for tenant in tenants:
            tenants.extend(self.children_of.get(tenant.name, ()))
        return tenants

    @cached_property
    def inherited(self) -> dict[str, Inherited]:
        """By tenant, its own `grid` and `grace`, or else those of the nearest department that has them."""
        found = {tenant.name: Inherited(tenant.spec.grid, tenant.spec.grace) for tenant in self.tenants}
        for tenant in self.top_down:
            if above := found.get(tenant.spec.parent or ""):
                grid, grace = found[tenant.name]
                found[tenant.name] = Inherited(grid or above.grid, above.grace if grace is None else grace)
        return found

    def ancestors_of(self, name: str) -> list[Tenant]:
        """The tenant's departments, nearest first. The list ends before an unknown parent or a repetition."""
        path: dict[str, Tenant] = {}
        tenant = self.tenant_named.get(name)
        while tenant is not None and tenant.name not in path:
            path[tenant.name] = tenant
            tenant = self.tenant_named.get(tenant.spec.parent or "")
        return list(path.values())[1:]

    def why_no_tasks(self, name: str) -> str | None:
        """The refusal for a task or a request that names a department as its tenant."""
        if not (children := self.children_of.get(name)):
            return None
        while below := self.children_of.get(children[0].name):
            children = below
        return f"Tenant {name} is a department, and has no pools. Name a team, such as {children[0].name}."

    def flavored_resources(self, grid: Grid) -> set[str]:
        """The resources that the grid's capacity, reservations or limits name with a flavor."""
        if not grid.spec.flavors:
            return set()
        names = set(grid.spec.capacity)
        for tenant in self.tenants_of(grid):
            names.update(tenant.spec.reserved_at_most, tenant.spec.borrow_limit, tenant.spec.lend_limit)
        return {resource for resource, flavor in map(split_flavor, names) if flavor}

    @property
    def has_balance(self) -> bool:
        return any(grid.spec.balance for grid in self.grids)

    @property
    def with_own_topics(self) -> list[str]:
        return sorted(tenant.name for tenant in self.tenants if tenant.spec.own_topic)

    def uses_sublets_queue(self, tenant: str) -> bool:
        return (known := self.tenant_named.get(tenant)) is not None and known.spec.queue == "sublet"

    def tenants_of(self, grid: Grid) -> list[Tenant]:
        names = (grid.name, None) if len(self.grids) == 1 else (grid.name,)
        return [tenant for tenant in self.tenants if self.inherited[tenant.name].grid in names]

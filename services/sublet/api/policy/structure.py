"""Checks the tree of departments and the names of flavors. Amounts can be added up only if these pass."""

from collections.abc import Iterator
from functools import cache

from sublet.api.policy import Conflict, Grid, Policy, Tenant
from sublet.api.policy.flavors import split_flavor
from sublet.api.units import Quantities
from sublet.api.validation import FieldPath, closest

_PARENT = ("spec", "parent")
_CYCLE_NAMED = 10


def tree_conflicts(policy: Policy) -> Iterator[Conflict]:
    yield from _cycles(policy)
    similar_to = cache(lambda name: closest(name, policy.tenant_named))
    for tenant in policy.tenants:
        if tenant.spec.parent is None:
            continue
        if (parent := policy.tenant_named.get(tenant.spec.parent)) is None:
            message = f"there is no Tenant named {tenant.spec.parent}"
            if (similar := similar_to(tenant.spec.parent)) not in (None, tenant.name):
                message += f". The closest name is {similar}"
            yield Conflict(tenant, _PARENT, message)
            continue
        own, theirs = policy.grid_of.get(tenant.name), policy.grid_of.get(parent.name)
        if own and theirs and own is not theirs:
            message = f"Tenant {parent.name} is in Grid {theirs.name}, and this one is in Grid {own.name}"
            yield Conflict(tenant, _PARENT, message, (parent,))
    # A team in a cycle is a parent only by that mistake, so its pools are not to blame.
    in_a_tree = {tenant.name for tenant in policy.top_down}
    for name, children in policy.children_of.items():
        for pool in policy.pools_of[name] if name in in_a_tree else ():
            message = (
                f"Tenant {name} is the parent of {children[0].name}, and a department has no pools. "
                f"Give Pool {pool.name} to a team below it"
            )
            yield Conflict(pool, ("spec", "tenant"), message, tuple(children))


def _cycles(policy: Policy) -> Iterator[Conflict]:
    seen = {tenant.name for tenant in policy.top_down}
    for tenant in policy.tenants:
        path: list[Tenant] = []
        while tenant.name not in seen:
            seen.add(tenant.name)
            path.append(tenant)
            tenant = policy.tenant_named[tenant.spec.parent or tenant.name]
        if tenant in path:
            cycle = path[path.index(tenant) :]
            names = [each.name for each in cycle[:_CYCLE_NAMED]] + ["..."] * (len(cycle) > _CYCLE_NAMED)
            message = f"the parents form a cycle: {' -> '.join([*names, tenant.name])}"
            yield Conflict(tenant, _PARENT, message, tuple(cycle[1:]))


def flavor_conflicts(policy: Policy) -> Iterator[Conflict]:
    for grid in policy.grids:
        known = {None, *(flavor.name for flavor in grid.spec.flavors)}
        for name in grid.spec.capacity:
            if (flavor := split_flavor(name)[1]) not in known:
                yield Conflict(grid, ("spec", "capacity", name), _no_such_flavor(grid, flavor))
        for tenant in policy.tenants_of(grid):
            for field, amounts in _amounts_in(tenant):
                for name in amounts:
                    if (flavor := split_flavor(name)[1]) not in known:
                        yield Conflict(tenant, ("spec", *field, name), _no_such_flavor(grid, flavor), (grid,))
            for pool in policy.pools_of[tenant.name]:
                for flavor in (each for each in pool.spec.flavors if each not in known):
                    yield Conflict(pool, ("spec", "flavors"), _no_such_flavor(grid, flavor), (tenant, grid))


def _amounts_in(tenant: Tenant) -> Iterator[tuple[FieldPath, Quantities]]:
    yield ("reserved",), tenant.spec.reserved
    yield ("borrowLimit",), tenant.spec.borrow_limit
    yield ("lendLimit",), tenant.spec.lend_limit
    for number, window in enumerate(tenant.spec.schedule):
        yield ("schedule", number, "reserved"), window.reserved


def _no_such_flavor(grid: Grid, flavor: str | None) -> str:
    known = ", ".join(each.name for each in grid.spec.flavors) or "none"
    return f'Grid {grid.name} has no flavor named "{flavor}". It has {known}'

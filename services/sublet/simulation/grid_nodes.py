"""Makes the nodes that stand for a grid when no cluster file describes them: one, and one for each flavor."""

from collections.abc import Iterator

from sublet.accounting.amounts import highest_reservations
from sublet.api.policy import Conflict, Grid, Policy
from sublet.api.policy.flavors import flavor_of, in_flavor, with_totals
from sublet.controllers.framework.cluster import Node
from sublet.controllers.framework.constraints import HOSTNAME
from sublet.controllers.framework.resources import UNLIMITED, Resources, thousandths


def whole_capacity(grid: Grid, policy: Policy) -> Resources:
    """With no nodes to measure, a grid that states no capacity has what its tenants reserve."""
    if grid.spec.capacity:
        return thousandths(with_totals(grid.spec.capacity, grid.spec.flavors))
    highest = highest_reservations(policy)
    reservations = [thousandths(highest[t.name]) for t in policy.tenants_of(grid) if t.spec.parent is None]
    return {name: sum(r.get(name, 0) for r in reservations) for each in reservations for name in each}


def unknown_flavor_sizes(policy: Policy) -> Iterator[Conflict]:
    """Yield a conflict for each resource whose amount on the nodes of some flavor cannot be derived."""
    for grid in policy.grids:
        capacity = whole_capacity(grid, policy)
        for resource in sorted(policy.flavored_resources(grid)):
            unnamed = _unnamed_flavors(grid, capacity, resource)
            if resource not in capacity or (len(unnamed) > 1 and _remainder(grid, capacity, resource)):
                names = ", ".join(in_flavor(resource, flavor) for flavor in unnamed)
                why = f"does not say how much {resource} each flavor has. State {names}"
                yield Conflict(grid, ("spec", "capacity"), why)


def nodes_for(grid: Grid, policy: Policy) -> Iterator[Node]:
    """A resource that is not counted by flavor is whole on every node, so only the grid's capacity limits it.

    A resource that the capacity does not name is unlimited.
    """
    capacity = whole_capacity(grid, policy)
    flavored = policy.flavored_resources(grid)
    requested = ["pods", *(name for pool in policy.pools for name in pool.spec.worker.requests)]
    shared = dict.fromkeys(requested, UNLIMITED) | {
        name: n for name, n in capacity.items() if "@" not in name
    }
    kinds: dict[str | None, dict[str, str]] = {each.name: each.node_selector for each in grid.spec.flavors}
    kinds[None] = {}
    for flavor, labels in kinds.items():
        # An earlier flavor may select every node that this one would.
        if flavor_of(labels, grid.spec.flavors) == flavor:
            name = grid.name if flavor is None else f"{grid.name}.{flavor}"
            own = {resource: _amount_on(flavor, grid, capacity, resource) for resource in sorted(flavored)}
            yield Node(name, shared | own, labels | grid.spec.node_selector | {HOSTNAME: name})


def _amount_on(flavor: str | None, grid: Grid, capacity: Resources, resource: str) -> int:
    """What the flavored amounts leave of the total goes to the flavor that has none, or else to no flavor."""
    if flavor is not None and in_flavor(resource, flavor) in capacity:
        return capacity[in_flavor(resource, flavor)]
    heir = next(iter(_unnamed_flavors(grid, capacity, resource)), None)
    return _remainder(grid, capacity, resource) if flavor == heir else 0


def _unnamed_flavors(grid: Grid, capacity: Resources, resource: str) -> list[str]:
    return [each.name for each in grid.spec.flavors if in_flavor(resource, each.name) not in capacity]


def _remainder(grid: Grid, capacity: Resources, resource: str) -> int:
    flavored = sum(capacity.get(in_flavor(resource, each.name), 0) for each in grid.spec.flavors)
    return max(0, capacity.get(resource, 0) - flavored)

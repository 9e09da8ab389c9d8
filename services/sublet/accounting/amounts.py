"""Looks up what a policy reserves at any time, and names the amounts that are shown by flavor."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from sublet.api.policy import Grid, Policy, Pool
from sublet.api.policy.departments import completed_reservations
from sublet.api.policy.flavors import counted_in, flavor_of, in_flavor, split_flavor, with_totals
from sublet.api.policy.schedule import reserved_at
from sublet.api.units import Quantities
from sublet.controllers.framework.cluster import Node
from sublet.controllers.framework.constraints import selects
from sublet.controllers.framework.resources import Resources, thousandths

_IN_BYTES = ("memory", "ephemeral-storage", "hugepages-")


class ReservationSchedule:
    """Every tenant's whole reservation over time. The schedules are read again only when one may change."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._since = math.inf
        self._until = -math.inf
        self._reserved: dict[str, Quantities] = {}

    def at(self, time: float) -> tuple[dict[str, Quantities], float]:
        """Return the reservations by tenant, and the earliest time at which one may change."""
        if not self._since <= time < self._until:
            found = {tenant.name: reserved_at(tenant.spec, time) for tenant in self._policy.tenants}
            written = {name: reserved for name, (reserved, _) in found.items()}
            self._reserved = completed_reservations(self._policy, written)
            self._since = time
            self._until = min((until for _, until in found.values()), default=math.inf)
        return self._reserved, self._until


def highest_reservations(policy: Policy) -> dict[str, Quantities]:
    """Return the most that each tenant's whole reservation can be, in each resource by itself."""
    peaks = completed_reservations(policy, {t.name: t.spec.reserved_at_most for t in policy.tenants})
    # Outside its windows, a department may leave a resource to the sum of its children.
    usual = completed_reservations(policy, {t.name: t.spec.outside_windows for t in policy.tenants})
    for tenant, reserved in usual.items():
        peaks[tenant] |= {name: max(n, peaks[tenant].get(name, 0)) for name, n in reserved.items()}
    return peaks


def left_by_others(
    policy: Policy, reservations: Mapping[str, Quantities], nodes: Sequence[Node]
) -> dict[str, Resources]:
    """For each tenant, what the others leave of each resource that they reserve and it does not name.

    They can take back the rest, so a worker that needs more is not inside the tenant's reservation.
    """
    left: dict[str, Resources] = {}
    for grid in policy.grids:
        capacity = _known_capacity(policy, grid, nodes)
        tenants = [each for each in policy.top_down if policy.grid_of.get(each.name) is grid]
        own = {each.name: Counter(thousandths(reservations[each.name])) for each in tenants}
        of_children: defaultdict[str | None, Counter[str]] = defaultdict(Counter)
        for tenant in tenants:
            of_children[tenant.spec.parent] += own[tenant.name]
        outside: dict[str | None, Counter[str]] = {None: Counter()}
        for tenant in tenants:
            parent = tenant.spec.parent
            outside[tenant.name] = outside[parent] + of_children[parent] - own[tenant.name]
            left[tenant.name] = {
                name: capacity[name] - amount
                for name, amount in outside[tenant.name].items()
                if name in capacity and name not in own[tenant.name]
            }
    return left


def _known_capacity(policy: Policy, grid: Grid, nodes: Sequence[Node]) -> Resources:
    """What the Grid states, or else what its nodes have, unless more of them may come."""
    measured = Counter[str]()
    flavored = policy.flavored_resources(grid)
    for node in nodes:
        if not grid.spec.elastic and selects(grid.spec.node_selector, node.labels):
            measured.update(counted_in(node.allocatable, flavor_of(node.labels, grid.spec.flavors), flavored))
    return dict(measured) | thousandths(with_totals(grid.spec.capacity, grid.spec.flavors))


def flavored_names(policy: Policy, grid: Grid) -> list[str]:
    """Return each resource that the grid counts by flavor, followed by its `RESOURCE@FLAVOR`s."""
    return [
        name
        for resource in sorted(policy.flavored_resources(grid))
        for name in (resource, *(in_flavor(resource, flavor.name) for flavor in grid.spec.flavors))
    ]


def flavors_for(pool: Pool, grid: Grid, nodes: Sequence[Node]) -> list[str | None]:
    """Return the flavors on which the pool can run, best first, as far as these nodes tell."""
    allowed: list[str | None] = [*pool.spec.flavors] or [*(each.name for each in grid.spec.flavors), None]
    size = thousandths(pool.spec.worker.requests)
    suitable = {
        flavor_of(node.labels, grid.spec.flavors)
        for node in nodes
        if selects(grid.spec.node_selector, node.labels)
        and selects(pool.spec.node_selector, node.labels)
        and all(amount <= node.allocatable.get(name, 0) for name, amount in size.items())
    }
    wanted = pool.spec.node_selector
    ruled_out = {
        each.name
        for each in grid.spec.flavors
        if any(wanted.get(key, value) != value for key, value in each.node_selector.items())
    }
    return [each for each in allowed if (each in suitable if suitable else each not in ruled_out)]


def flavors_of(resource: str, names: Iterable[str]) -> list[str]:
    """Return those of the names that are a flavor of this resource."""
    return [name for name in names if name.startswith(f"{resource}@")]


def covered(name: str, reserved: Mapping[str, float], held: Mapping[str, float]) -> float:
    """Return how much of `name` the tenant can hold without borrowing.

    What a plain reservation has left is spread over the flavors that it does not name, as they are held.
    """
    resource, flavor = split_flavor(name)
    if name in reserved or flavor is None or not held.get(name):
        return reserved.get(name, 0)
    named = flavors_of(resource, reserved)
    left = reserved.get(resource, 0) - sum(min(held.get(each, 0), reserved[each]) for each in named)
    unnamed = held[resource] - sum(held.get(each, 0) for each in named)
    return held[name] * min(1, max(0, left) / unnamed)


def display_unit(name: str) -> tuple[str, int]:
    """Return a heading for the resource, and the amount that is shown as 1. Bytes are shown in GiB."""
    return (f"{name} (GiB)", 2**30) if split_flavor(name)[0].startswith(_IN_BYTES) else (name, 1)

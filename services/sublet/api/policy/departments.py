"""Completes reservations: a department's includes its children's, and one by flavor has a total."""

from collections.abc import Mapping

from sublet.api.policy.collection import Policy
from sublet.api.policy.flavors import split_flavor, with_totals
from sublet.api.units import Quantities


def completed_reservations(policy: Policy, written: Mapping[str, Quantities]) -> dict[str, Quantities]:
    """Each tenant's whole reservation, given what is `written` for each at one moment. Children come first.

    In a resource that a department does not name, it has the sum of its children's reservations. It inherits
    an amount by flavor only if no further part of its total may be used in that flavor, since the amount
    would otherwise put that part out of reach.
    """
    completed: dict[str, Quantities] = {}
    for name in (tenant.name for tenant in reversed(policy.top_down) if tenant.name in written):
        grid = policy.grid_of.get(name)
        own = with_totals(written[name], grid.spec.flavors if grid else ())
        children = [completed.get(child.name, {}) for child in policy.children_of.get(name, ())]
        completed[name] = _inherited(own, children) | own
    return completed


def whole_reservations(policy: Policy) -> dict[str, Quantities]:
    """The completed reservations of a policy whose schedules `policy_at` has resolved."""
    return completed_reservations(policy, {tenant.name: tenant.spec.reserved for tenant in policy.tenants})


def borrow_limit_of(policy: Policy, name: str, completed: Mapping[str, Quantities]) -> Quantities:
    """The most that a tenant may hold beyond the amounts in its `completed` reservation.

    A department that has only a total of some resource may also hold what its teams reserve of each flavor.
    """
    limits = dict(policy.tenant_named[name].spec.borrow_limit)
    for resource in limits.keys() - completed[name].keys():
        below = list(policy.children_of.get(name, ()))
        for tenant in below:
            limits[resource] += completed[tenant.name].get(resource, 0)
            if resource not in completed[tenant.name]:
                below += policy.children_of.get(tenant.name, ())
    return limits


def _inherited(own: Quantities, children: list[Quantities]) -> Quantities:
    total: Quantities = {}
    for child in children:
        for name, amount in child.items():
            total[name] = round(total.get(name, 0) + amount, 3)

    def is_whole(name: str) -> bool:
        resource, flavor = split_flavor(name)
        return flavor is None or (
            own.get(resource, 0) <= total[resource]
            and all(name in child or not child.get(resource) for child in children)
        )

    return {name: amount for name, amount in total.items() if is_whole(name)}

"""Completes reservations: a department's includes its children's, and one by flavor has a total."""

from collections.abc import Mapping

from sublet.api.policy.collection import Policy
from sublet.api.policy.flavors import with_totals
from sublet.api.units import Quantities


def completed_reservations(policy: Policy, written: Mapping[str, Quantities]) -> dict[str, Quantities]:
    """Each tenant's whole reservation, given what is `written` for each at one moment.

    In a resource that a department does not name, it has the sum of its children's reservations.
    """
    completed: dict[str, Quantities] = {}
    for name in sorted(written, key=lambda name: len(policy.ancestors_of(name)), reverse=True):
        grid = policy.grid_of.get(name)
        own = with_totals(written[name], grid.spec.flavors if grid else ())
        inherited: Quantities = {}
        for child in policy.children_of.get(name, ()):
            for resource, amount in completed.get(child.name, {}).items():
                inherited[resource] = round(inherited.get(resource, 0) + amount, 3)
        completed[name] = inherited | own
    return completed

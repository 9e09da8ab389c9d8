"""Adds up a grid's reservations from the teams to the top, and finds where they do not fit."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from sublet.api.policy import Conflict, Grid, Policy, Tenant
from sublet.api.policy.flavors import split_flavor, with_totals
from sublet.api.units import Quantities, format_quantity

_Thousandths = dict[str, int]
_OTHERS_NAMED = 5


class Bookings:
    """The sums at each level. A change costs only the path above it, so a schedule is cheap to follow.

    Each tenant is given the reservations that it may have. With one each, the conflicts are exact. With
    several, they are those that may arise, or with `certain` those that arise whichever applies.
    """

    def __init__(self, policy: Policy, grid: Grid, *, certain: bool = False) -> None:
        self._policy = policy
        self._grid = grid
        self._certain = certain
        self._position = {tenant.name: number for number, tenant in enumerate(policy.top_down)}
        self._own: dict[str, list[_Thousandths]] = {}
        self._booked: defaultdict[str | None, dict[str, _Thousandths]] = defaultdict(dict)
        """By parent, which is None at the top, what each child books. The latest to grow comes last."""
        self._total: defaultdict[str | None, Counter[str]] = defaultdict(Counter)
        for tenant in policy.tenants_of(grid):
            self._booked[tenant.spec.parent][tenant.name] = {}

    def update(self, reservations: Mapping[str, Sequence[Quantities]]) -> list[Conflict]:
        """Change these tenants' reservations, and return the conflicts on their paths."""
        is_first = not self._own
        for name, possible in reservations.items():
            self._own[name] = [_thousandths(with_totals(each, self._grid.spec.flavors)) for each in possible]
        conflicts: list[Conflict | None] = []
        queued = set(reservations)
        deepest_first = sorted(-self._position[name] for name in queued)
        while deepest_first:
            tenant = self._policy.top_down[-heapq.heappop(deepest_first)]
            found = [self._within(tenant, own) for own in self._own[tenant.name]]
            if not self._certain or all(found):
                conflicts.append(next(filter(None, found), None))
            parent = tenant.spec.parent
            if self._book(tenant, keep_order=is_first) and parent is not None and parent not in queued:
                queued.add(parent)
                heapq.heappush(deepest_first, -self._position[parent])
        conflicts.append(self._excess(self._grid, _thousandths(self._grid.spec.capacity)))
        return list(filter(None, conflicts))

    def _book(self, tenant: Tenant, *, keep_order: bool) -> bool:
        """Return whether what the tenant books in its parent has changed."""
        possible = [{**self._total[tenant.name], **own} for own in self._own[tenant.name]]
        pick = min if self._certain else max
        booked = {name: pick(each.get(name, 0) for each in possible) for one in possible for name in one}
        siblings = self._booked[tenant.spec.parent]
        before = siblings[tenant.name]
        if not keep_order and any(amount > before.get(name, 0) for name, amount in booked.items()):
            del siblings[tenant.name]
        siblings[tenant.name] = booked
        self._total[tenant.spec.parent].subtract(before)
        self._total[tenant.spec.parent].update(booked)
        return booked != before

    def _within(self, tenant: Tenant, own: _Thousandths) -> Conflict | None:
        return self._excess(tenant, own) or self._flavors_above_total(tenant, own)

    def _excess(self, owner: Grid | Tenant, limits: _Thousandths) -> Conflict | None:
        """The conflict of the first child whose reservation takes the sum above one of the limits."""
        level = owner.name if isinstance(owner, Tenant) else None
        resource = next((name for name, most in limits.items() if self._total[level][name] > most), None)
        if resource is None:
            return None
        contributors = {
            name: amount
            for name, amount in self._contributors(level, resource)
            if amount or name in self._policy.children_of
        }
        booked = 0
        for name in contributors:
            if (booked := booked + contributors[name]) > limits[resource]:
                break
        culprit = self._policy.tenant_named[name]
        what = "the capacity of Grid" if level is None else "the reservation of its department"
        message = (
            f"brings the reservations to {_shown(resource, booked)}, "
            f"above {what} {owner.name} ({_shown(resource, limits[resource])})"
        )
        others = [self._policy.tenant_named[each] for each in reversed(contributors) if each != name]
        largest = heapq.nlargest(_OTHERS_NAMED, (each.name for each in others), key=contributors.__getitem__)
        held = [
            f"{each} has {_shown(resource, contributors[each])}" for each in largest if contributors[each]
        ]
        advice = f"Of {resource}, {', '.join(held)}" if held else f"The resource is {resource}"
        return Conflict(culprit, _field_of(culprit, resource), message, (*others, owner), advice)

    def _flavors_above_total(self, tenant: Tenant, own: _Thousandths) -> Conflict | None:
        by_flavor: defaultdict[str, _Thousandths] = defaultdict(dict)
        for name, amount in {**self._total[tenant.name], **own}.items():
            resource, flavor = split_flavor(name)
            if flavor is not None and resource in own:
                by_flavor[resource][name] = amount
        for resource, amounts in by_flavor.items():
            if (total := sum(amounts.values())) > own[resource]:
                inherited = [name for name in amounts if name not in own]
                below = {
                    each: None for name in inherited for each, _ in self._contributors(tenant.name, name)
                }
                message = (
                    f"{resource} is the total of all flavors ({_shown(resource, own[resource])}), but the "
                    f"amounts by flavor{', with those of its children,' if below else ''} "
                    f"come to {_shown(resource, total)}"
                )
                others = tuple(self._policy.tenant_named[name] for name in below)
                return Conflict(tenant, _field_of(tenant, resource), message, others)
        return None

    def _contributors(self, level: str | None, resource: str) -> Iterator[tuple[str, int]]:
        """The tenants whose amounts make up a level's sum. A department that names none adds 0 itself."""
        stack = list(reversed(self._booked[level].items()))
        while stack:
            name, booked = stack.pop()
            is_named = any(resource in own for own in self._own[name])
            yield name, booked.get(resource, 0) if is_named else 0
            if not is_named:
                stack.extend(reversed(self._booked[name].items()))


def _field_of(tenant: Tenant, resource: str) -> tuple[str, ...]:
    if resource == "cpu" and tenant.spec.cores is not None:
        return "spec", "cores"
    return ("spec", "reserved", resource) if resource in tenant.spec.reserved else ("spec", "reserved")


def _thousandths(amounts: Quantities) -> _Thousandths:
    return {name: round(amount * 1000) for name, amount in amounts.items()}


def _shown(name: str, thousandths: int) -> str:
    return format_quantity(split_flavor(name)[0], thousandths / 1000)

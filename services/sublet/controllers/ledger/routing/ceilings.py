"""The most that a tenant could ever hold, given the grid's capacity and each level's `borrowLimit`."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property

from sublet.api.policy.flavors import with_totals
from sublet.controllers.framework.cache import Cache
from sublet.controllers.framework.resources import ONE, Resources, thousandths
from sublet.controllers.ledger.routing.slots import Route


class Ceilings:
    """Valid until the policy changes."""

    def __init__(self, cache: Cache) -> None:
        self._policy = cache.policy
        self._peaks = cache.peaks

    def check(self, tenant: str, taken: Resources) -> Route | None:
        for reason, bound, amounts in self._above(tenant):
            for name, most in amounts.items():
                if (amount := taken.get(name, 0)) > most:
                    message = f"The task takes {amount / ONE:.15g} {name}, and {bound} {most / ONE:.15g}."
                    return Route(None, reason, message)
        return None

    def _above(self, tenant: str) -> Iterator[tuple[str, str, Resources]]:
        policy = self._policy
        yield "AboveCapacity", "the grid's capacity is", thousandths(policy.grid_of[tenant].spec.capacity)
        for level in (policy.tenant_named[tenant], *policy.ancestors_of(tenant)):
            limits = thousandths(level.spec.borrow_limit)
            allowed = {name: self._reserved[level.name].get(name, 0) + most for name, most in limits.items()}
            whose = "its tenant's" if level.name == tenant else f"department {level.name}'s"
            yield "AboveBorrowLimit", f"{whose} reservation and borrowLimit come to", allowed

    @cached_property
    def _reserved(self) -> dict[str, Resources]:
        """By tenant, amounts that its whole reservation never passes."""
        policy = self._policy
        most: dict[str, Resources] = {}
        for tenant in reversed(policy.top_down):
            below: Counter[str] = Counter()
            for child in policy.children_of.get(tenant.name, ()):
                below.update(most[child.name])
            if (peak := self._peaks.get(tenant.name)) is not None:
                # While it names no amount, a department has its children's, which may be above its peak.
                most[tenant.name] = dict(below | Counter(peak))
            else:
                flavors = policy.grid_of[tenant.name].spec.flavors
                most[tenant.name] = {**below, **thousandths(with_totals(tenant.spec.reserved, flavors))}
        return most

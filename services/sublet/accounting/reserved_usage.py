"""Tells how many more workers lie inside the reservation of one team or department.

Workers are grouped by which of the reserved resources they request. A group competes with itself, and with
every other group that is not a strict subset of it, as far as that one fits in the reservation alone. So GPU
workers come before plain ones in their tenant's cores, and borrowing one flavor does not use up another.
"""

from collections.abc import Mapping
from fractions import Fraction

from sublet.controllers.framework.resources import Resources


class ReservedUsage:
    def __init__(self, reserved: Resources, left_by_others: Resources) -> None:
        """`left_by_others` limits the resources that other reservations name and this one does not."""
        self.reserved = reserved
        self._left_by_others = left_by_others
        self.total: Resources = {}
        self._groups: dict[frozenset[str], Resources] = {}

    def add(self, size: Resources, workers: int = 1) -> None:
        group = self._groups.setdefault(self.group_of(size), {})
        for name, amount in size.items():
            group[name] = group.get(name, 0) + amount * workers
            self.total[name] = self.total.get(name, 0) + amount * workers

    def group_of(self, size: Resources) -> frozenset[str]:
        return frozenset([name for name in self.reserved if size.get(name)])

    def room_for(self, size: Resources, withheld: Mapping[str, int] | None = None) -> int:
        """Count the further workers that would not be borrowed, if `withheld` is not to be had."""
        own = self.group_of(size)
        left = {name: self.reserved[name] - (withheld.get(name, 0) if withheld else 0) for name in own}
        for group, used in self._groups.items():
            if not group < own:
                part = 1 if group == own else self._part_that_fits(group, used)
                for name in own & group:
                    left[name] -= int(used[name] * part)
        if own:
            for name, most in self._left_by_others.items():
                if size.get(name):
                    left[name] = most - self.total.get(name, 0)
        return max(0, min((left[name] // size[name] for name in left), default=0))

    def within_limit(self, size: Resources, borrow_limit: Resources) -> dict[str, int]:
        """For each limited resource that the workers request, count how many more the limit allows."""
        return {
            name: max(0, self.reserved.get(name, 0) + limit - self.total.get(name, 0)) // size[name]
            for name, limit in borrow_limit.items()
            if size.get(name)
        }

    def _part_that_fits(self, group: frozenset[str], used: Resources) -> Fraction | int:
        passed = [name for name in group if used[name] > self.reserved[name]]
        return min((Fraction(self.reserved[name], used[name]) for name in passed), default=1)

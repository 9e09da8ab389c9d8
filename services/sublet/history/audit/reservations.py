"""Which reservations stand, and how much of each Sublet says is in force.

A reservation that stands may shrink only in proportion, when nodes are short. The auditor works out that
floor for itself, so Sublet cannot excuse an eviction by announcing a smaller reservation.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator

from sublet.api.events import Reservation
from sublet.history.audit.findings import Charge, Rule
from sublet.history.audit.terms import Amounts, Terms, exact, excess

TOGETHER_S = 2
"""Raises that are this close share what is unreserved, so the first may have to give some back."""


class Reservations:
    def __init__(self, terms: Terms) -> None:
        self._terms = terms
        self.said: dict[str, Reservation] = {}
        """By tenant, the latest event."""
        self.changed_at: dict[str, float] = {}
        """By tenant, when the amount in force last changed."""
        self._withheld: dict[str, dict[str, int]] = {}
        """By tenant and resource, what is in force where that is less than was asked."""
        self._caps: defaultdict[str, dict[str, int]] = defaultdict(dict)
        """By tenant and resource, how much stands of a new or raised reservation that is not yet covered."""
        self._last_raise: dict[str, tuple[float, dict[str, int]]] = {}
        """By tenant, when more was last covered, and what stood before."""

    def adopt(self, terms: Terms) -> None:
        """Both the old and the new terms have been turned to the present."""
        for tenant, asked in terms.reserved.items():
            stood = self.standing(tenant) if tenant in self._terms.reserved else {}
            self._caps[tenant] = {r: stood.get(r, 0) for r, n in asked.items() if n > stood.get(r, 0)}
        self._terms = terms

    def in_force(self, tenant: str) -> dict[str, int]:
        """All that it asks for, unless Sublet has said less."""
        withheld = self._withheld.get(tenant, {})
        return {name: min(n, withheld.get(name, n)) for name, n in self._terms.reserved[tenant].items()}

    def standing(self, tenant: str) -> dict[str, int]:
        """Reservations that arrive together all stand, and so do those that fit a declared capacity."""
        asked, capacity = self._terms.reserved[tenant], self._terms.capacity[tenant]
        caps = self._caps[tenant]
        return {name: n if name in capacity else min(n, caps.get(name, n)) for name, n in asked.items()}

    def booked(self, tenant: str) -> Counter[str]:
        """All the reservations that stand in its grid."""
        return sum((Counter(self.standing(each)) for each in self._terms.neighbours[tenant]), Counter())

    def hear(self, event: Reservation, time: float) -> Iterator[Charge]:
        tenant, asked, in_force = event.tenant, exact(event.reserved), exact(event.in_force)
        if tenant not in self._terms.reserved:
            return
        before, self.said[tenant] = self.said.get(tenant), event
        if before is None or before.in_force != event.in_force:
            self.changed_at[tenant] = time
        self._withheld[tenant] = {r: in_force.get(r, 0) for r, n in asked.items() if in_force.get(r, 0) < n}
        if over := excess(in_force, asked):
            yield Charge(Rule.RESERVATION, f"Tenant {tenant} has more in force than it reserves: {over}.")
        if before is None:
            # Its reservation may have been raised before the history began.
            self._caps[tenant] = self._withheld[tenant] | self._caps[tenant]
        caps, capacity = self._caps[tenant], self._terms.capacity[tenant]
        raised_at, stood = self._last_raise.get(tenant, (-math.inf, {}))
        if time <= raised_at + TOGETHER_S:
            caps |= {
                r: max(n, left)
                for r, n in stood.items()
                if (left := self._withheld[tenant].get(r)) is not None
            }
        if raised := {r: in_force[r] for r in caps if r not in capacity and in_force.get(r, 0) > caps[r]}:
            self._last_raise[tenant] = time, {name: caps[name] for name in raised}
            caps |= raised
            if loser := self._short_neighbour(tenant, raised):
                message = f"More of the reservation of {tenant} is in force, at the cost of {loser}."
                yield Charge(Rule.RESERVATION, message, lambda: not self._short_neighbour(tenant, raised), 0)

    def _short_neighbour(self, tenant: str, resources: Amounts) -> str | None:
        for other in self._terms.neighbours[tenant]:
            standing, in_force = self.standing(other), self.in_force(other)
            if other != tenant and any(in_force.get(r, 0) < standing.get(r, 0) for r in resources):
                return other
        return None

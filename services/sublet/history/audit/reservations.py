"""Tracks how much of each tenant's reservation is accepted, and how much Sublet reports as in force.

An accepted reservation may shrink only in proportion to the others, when nodes are missing. The auditor works
out that floor itself, so Sublet cannot excuse an eviction by announcing a smaller reservation.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator

from sublet.api.events import Reservation
from sublet.history.audit.breaches import Rule, Suspicion
from sublet.history.audit.quotas import Amounts, AuditedQuotas, exact, excess

CONCURRENT_S = 2
"""Raises this close in time share the unreserved capacity, so the first may have to give some back."""


class AuditedReservations:
    def __init__(self, quotas: AuditedQuotas) -> None:
        self._quotas = quotas
        self.latest: dict[str, Reservation] = {}
        """By tenant, the latest `reservation` event."""
        self.changed_at: dict[str, float] = {}
        """By tenant, when the amount in force last changed."""
        self._withheld: dict[str, dict[str, int]] = {}
        """By tenant and resource, what is in force where that is less than was asked."""
        self._caps: defaultdict[str, dict[str, int]] = defaultdict(dict)
        """By tenant and resource, the accepted part of a new or raised reservation that lacks capacity.

        For a department this concerns only its own part, so that a team takes its standing with it.
        """
        self._last_raise: dict[str, tuple[float, dict[str, int]]] = {}
        """By tenant, when its accepted amount last grew, and what it was before."""

    def set_quotas(self, quotas: AuditedQuotas) -> None:
        """Change the policy. Both the old and the new quotas must have been advanced to the present."""
        for tenant, whole in quotas.reserved.items():
            asked = quotas.own_part(tenant, whole)
            earlier = self._accepted_part(tenant) if tenant in self._quotas.reserved else {}
            self._caps[tenant] = {r: earlier.get(r, 0) for r, n in asked.items() if n > earlier.get(r, 0)}
        self._quotas = quotas

    def in_force(self, tenant: str) -> dict[str, int]:
        """All that the tenant reserves, unless Sublet has reported less."""
        withheld = self._withheld.get(tenant, {})
        return {name: min(n, withheld.get(name, n)) for name, n in self._quotas.reserved[tenant].items()}

    def accepted(self, tenant: str) -> dict[str, int]:
        parts = [self._accepted_part(each) for each in self._quotas.subtree[tenant]]
        asked = self._quotas.reserved[tenant]
        return {name: min(n, sum(part.get(name, 0) for part in parts)) for name, n in asked.items()}

    def _accepted_part(self, tenant: str) -> dict[str, int]:
        """Reservations that arrive together are accepted whole, as are those within a declared capacity."""
        asked = self._quotas.own_part(tenant, self._quotas.reserved[tenant])
        capacity = self._quotas.capacity[tenant]
        caps = self._caps[tenant]
        return {name: n if name in capacity else min(n, caps.get(name, n)) for name, n in asked.items()}

    def booked(self, tenant: str) -> Counter[str]:
        """The sum of the accepted reservations in the tenant's grid."""
        return sum(
            (Counter(self._accepted_part(each)) for each in self._quotas.neighbours[tenant]), Counter()
        )

    def observe(self, event: Reservation, time: float) -> Iterator[Suspicion]:
        tenant = event.tenant
        asked = exact(event.reserved)
        in_force = exact(event.in_force)
        if tenant not in self._quotas.reserved:
            return
        before = self.latest.get(tenant)
        self.latest[tenant] = event
        if before is None or before.in_force != event.in_force:
            self.changed_at[tenant] = time
        self._withheld[tenant] = {r: in_force.get(r, 0) for r, n in asked.items() if in_force.get(r, 0) < n}
        if over := excess(in_force, asked):
            yield Suspicion(Rule.RESERVATION, f"Tenant {tenant} has more in force than it reserves: {over}.")
        withheld = self._quotas.own_part(tenant, self._withheld[tenant])
        in_force = self._quotas.own_part(tenant, in_force)
        if before is None:
            # Its reservation may have been raised before the history began.
            self._caps[tenant] = withheld | self._caps[tenant]
        caps = self._caps[tenant]
        capacity = self._quotas.capacity[tenant]
        raised_at, earlier = self._last_raise.get(tenant, (-math.inf, {}))
        if time <= raised_at + CONCURRENT_S:
            caps |= {name: max(n, withheld[name]) for name, n in earlier.items() if name in withheld}
        if raised := {r: in_force[r] for r in caps if r not in capacity and in_force.get(r, 0) > caps[r]}:
            self._last_raise[tenant] = time, {name: caps[name] for name in raised}
            caps |= raised
            if loser := self._loser(tenant, raised):
                message = f"More of the reservation of {tenant} is in force, at the cost of {loser}."
                yield Suspicion(Rule.RESERVATION, message, lambda: not self._loser(tenant, raised), 0)

    def _loser(self, tenant: str, resources: Amounts) -> str | None:
        """Another tenant of the grid that has less of these resources in force than was accepted."""
        for other in self._quotas.neighbours[tenant]:
            accepted = self.accepted(other)
            in_force = self.in_force(other)
            is_related = other in self._quotas.path[tenant]
            if not is_related and any(in_force.get(r, 0) < accepted.get(r, 0) for r in resources):
                return other
        return None

"""Keeps track of how much of each reservation one grid's nodes cover, and explains any shortfall.

Teams rank against each other wherever they are in the tree, and so does a department's own part, which is its
reservation less its children's. So a team that moves to another department keeps what it has in force.
"""

from collections import Counter
from collections.abc import Mapping, MutableMapping, Sequence
from dataclasses import dataclass
from typing import Annotated

from sublet.api.policy import Grid
from sublet.api.policy.departments import completed_reservations
from sublet.api.units import format_quantity
from sublet.controllers.framework.cache import Cache
from sublet.controllers.framework.messages.scaler import ReservationStatus
from sublet.controllers.framework.resources import ONE, Resources, thousandths
from sublet.controllers.framework.serialization import stored_as
from sublet.controllers.scaler.quota import seniority
from sublet.controllers.scaler.quota.seniority import TOGETHER_S, Tranche, Tranches
from sublet.controllers.scaler.sizes import Size


@dataclass(frozen=True, slots=True)
class Seniority:
    """The stored history of one tenant's reservation."""

    grid: str
    tranches: Annotated[dict[str, list[Tranche]], stored_as("tiers")]
    """By resource."""


class ReservationsInForce:
    def __init__(self, grid: Grid, cache: Cache, stored: MutableMapping[str, Seniority], time: float) -> None:
        self._grid = grid
        self._cache = cache
        self._stored = stored
        policy, tenants = cache.policy, cache.policy.tenants_of(grid)
        completed = completed_reservations(policy, {each.name: each.spec.reserved for each in tenants})
        self._reserved = {each.name: thousandths(completed[each.name]) for each in tenants}
        self._parents = {t.name: t.spec.parent for t in reversed(policy.top_down) if t.name in self._reserved}
        """Children come first."""
        self._own = self._own_parts(self._reserved)
        highest = self._own_parts(
            {name: own | cache.peaks.get(name, {}) for name, own in self._reserved.items()}
        )
        peaks = {
            name: {resource: max(peak, own.get(resource, 0)) for resource, peak in highest[name].items()}
            for name, own in self._own.items()
        }
        rows = {name: row for name in peaks if (row := stored.get(name)) and row.grid == grid.name}
        self._tranches: dict[str, Tranches] = {
            resource: seniority.resize(
                {name: row.tranches.get(resource, []) for name, row in rows.items()},
                {name: peak[resource] for name, peak in peaks.items() if resource in peak},
                time,
            )
            for resource in sorted(set().union(*peaks.values()))
        }
        self._computed_for: Size | None = None
        self.due: float | None = None
        self.statuses: dict[str, ReservationStatus] = {}

    def update(self, axes: Sequence[str], reservable: Size, time: float) -> bool:
        """Compute `statuses` again if they may have changed, and return whether that was so."""
        if self._computed_for == reservable and (self.due is None or time < self.due):
            return False
        self._computed_for = reservable
        totals = dict(zip(axes, reservable, strict=True))
        in_force = {name: dict(reserved) for name, reserved in self._own.items()}
        for resource, before in self._tranches.items():
            # A policy whose reservations pass a declared capacity is refused, so those that are here fit it.
            capacity = None if resource in self._grid.spec.capacity else totals.get(resource, 0)
            tranches = self._tranches[resource] = seniority.establish(before, capacity, time)
            if resource in totals:
                asked = {name: each[resource] for name, each in self._own.items() if resource in each}
                for name, amount in seniority.in_force(tranches, asked, totals[resource]).items():
                    in_force[name][resource] = amount
        times = (since + TOGETHER_S for each in self._tranches.values() for since in seniority.arrivals(each))
        self.due = min((each for each in times if each > time), default=None)
        for name in self._reserved:
            own = {resource: each[name] for resource, each in self._tranches.items() if name in each}
            if (row := Seniority(self._grid.name, own)) != self._stored.get(name):
                self._stored[name] = row
        established = self._with_children(
            {
                name: {r: min(n, seniority.asked_by(self._tranches[r][name], None)) for r, n in own.items()}
                for name, own in self._own.items()
            }
        )
        in_force = self._with_children(in_force)
        self.statuses = {
            name: self._status(name, in_force[name], established[name], totals) for name in in_force
        }
        return True

    def _own_parts(self, whole: Mapping[str, Resources]) -> dict[str, Resources]:
        below: dict[str | None, Counter[str]] = {name: Counter() for name in whole}
        own: dict[str, Resources] = {}
        for name, parent in self._parents.items():
            own[name] = {resource: max(0, n - below[name][resource]) for resource, n in whole[name].items()}
            if parent in below:
                below[parent].update(below[name] + Counter(own[name]))
        return own

    def _with_children(self, own: Mapping[str, Resources]) -> dict[str, Resources]:
        sums: dict[str | None, Counter[str]] = {name: Counter(amounts) for name, amounts in own.items()}
        for name, parent in self._parents.items():
            if parent in sums:
                sums[parent].update(sums[name])
        return {
            name: {r: min(n, sums[name][r]) for r, n in whole.items()}
            for name, whole in self._reserved.items()
        }

    def _status(
        self, tenant: str, in_force: Resources, established: Resources, totals: Resources
    ) -> ReservationStatus:
        reserved = self._reserved[tenant]
        if (resource := next((name for name in reserved if in_force[name] < reserved[name]), None)) is None:
            return ReservationStatus(reserved, in_force, "Covered", "All that it reserves is in force.")

        def words(amount: int) -> str:
            return format_quantity(resource, amount / ONE)

        booked = sum(each.get(resource, 0) for each in self._own.values())
        message = (
            f"Of its {words(reserved[resource])} {resource}, {words(in_force[resource])} is in force. "
            f"Grid {self._grid.name} has {words(totals[resource])} for workers, "
            f"and its tenants reserve {words(booked)}"
        )
        nodes = (node for node in self._cache.nodes.values() if self._cache.grid_with(node) is self._grid)
        if taken := sum(node.taken.get(resource, 0) for node in nodes):
            message += f". Pods that are not Sublet's take another {words(taken)}"
        if in_force[resource] < established[resource]:
            message += ". Reservations shrink in proportion until nodes are added."
            return ReservationStatus(reserved, in_force, "NodesShort", message)
        message += ". A new or raised reservation is covered only from what is unreserved."
        return ReservationStatus(reserved, in_force, "NotCovered", message)

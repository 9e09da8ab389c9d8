"""Keeps one grid's reservations in force as its nodes come and go, and says why any falls short."""

from collections.abc import MutableMapping
from dataclasses import dataclass

from sublet.api.policy import Grid
from sublet.api.units import format_quantity
from sublet.controllers.framework.cache import Cache
from sublet.controllers.framework.messages.scaler import ReservationStatus
from sublet.controllers.framework.resources import ONE, Resources, thousandths
from sublet.controllers.scaler.cache.state import GridState
from sublet.controllers.scaler.quota import seniority
from sublet.controllers.scaler.quota.seniority import TOGETHER_S, Tranche, Tranches
from sublet.controllers.scaler.sizes import Size


@dataclass(frozen=True, slots=True)
class Seniority:
    """A tenant's."""

    grid: str
    tiers: dict[str, list[Tranche]]
    """By resource."""


class Reservations:
    def __init__(
        self, grid: Grid, cache: Cache, room: GridState, stored: MutableMapping[str, Seniority], time: float
    ) -> None:
        self._grid, self._cache, self._room, self._stored = grid, cache, room, stored
        self._reserved = {t.name: thousandths(t.spec.reserved) for t in cache.policy.tenants_of(grid)}
        peaks = {name: cache.peaks.get(name, reserved) for name, reserved in self._reserved.items()}
        rows = {name: row for name in peaks if (row := stored.get(name)) and row.grid == grid.name}
        self._tiers: dict[str, Tranches] = {
            resource: seniority.ask(
                {name: row.tiers.get(resource, []) for name, row in rows.items()},
                {name: peak[resource] for name, peak in peaks.items() if resource in peak},
                time,
            )
            for resource in sorted(set().union(*peaks.values()))
        }
        self._settled_for: Size | None = None
        self.due: float | None = None
        self.statuses: dict[str, ReservationStatus] = {}

    def settle(self, time: float) -> bool:
        """Put the reservations in force into the tenants' terms. Return whether any has changed."""
        room = self._room
        if self._settled_for == room.reservable and (self.due is None or time < self.due):
            return False
        self._settled_for, totals = room.reservable, dict(zip(room.axes, room.reservable, strict=True))
        in_force = {name: dict(reserved) for name, reserved in self._reserved.items()}
        for resource, tiers in self._tiers.items():
            # Reservations that pass a declared capacity are refused, so those that are here all fit it.
            declared, total = resource in self._grid.spec.capacity, totals.get(resource)
            tiers = self._tiers[resource] = seniority.promote(tiers, None if declared else total or 0, time)
            if total is not None:
                asked = {name: each[resource] for name, each in self._reserved.items() if resource in each}
                for name, amount in seniority.in_force(tiers, asked, total).items():
                    in_force[name][resource] = amount
        ripe_at = (since + TOGETHER_S for each in self._tiers.values() for since in seniority.arrivals(each))
        self.due = min((each for each in ripe_at if each > time), default=None)
        self._store()
        self.statuses = {name: self._status(name, amounts, totals) for name, amounts in in_force.items()}
        room.agenda.add_all()
        before = [tenant.terms for tenant in room.tenants]
        for tenant in room.tenants:
            tenant.terms = tenant.terms._replace(reserved=tuple(map(in_force[tenant.name].get, room.axes)))
        return before != [tenant.terms for tenant in room.tenants]

    def _store(self) -> None:
        for name in self._reserved:
            tiers = {resource: each[name] for resource, each in self._tiers.items() if name in each}
            if (row := Seniority(self._grid.name, tiers)) != self._stored.get(name):
                self._stored[name] = row

    def _status(self, tenant: str, in_force: Resources, totals: Resources) -> ReservationStatus:
        reserved = self._reserved[tenant]
        if (resource := next((name for name in reserved if in_force[name] < reserved[name]), None)) is None:
            return ReservationStatus(reserved, in_force, "Covered", "All that it reserves is in force.")

        def words(amount: int) -> str:
            return format_quantity(resource, amount / ONE)

        booked = sum(each.get(resource, 0) for each in self._reserved.values())
        message = (
            f"Of its {words(reserved[resource])} {resource}, {words(in_force[resource])} is in force. "
            f"Grid {self._grid.name} has {words(totals[resource])} for workers, "
            f"and its tenants reserve {words(booked)}"
        )
        nodes = (node for node in self._cache.nodes.values() if self._cache.grid_with(node) is self._grid)
        if taken := sum(node.taken.get(resource, 0) for node in nodes):
            message += f". Pods that are not Sublet's take another {words(taken)}"
        if in_force[resource] < min(reserved[resource], seniority.standing(self._tiers[resource][tenant])):
            reason, rule = "NodesShort", "Reservations shrink in proportion until nodes are added."
        else:
            reason, rule = (
                "NotCovered",
                "A new or raised reservation is covered only from what is unreserved.",
            )
        return ReservationStatus(reserved, in_force, reason, f"{message}. {rule}")

"""What the scaler reports."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from sublet.api.envelope import Cause
from sublet.api.events import Reservation
from sublet.controllers.framework.cluster import (
    Failure,
)
from sublet.controllers.framework.messages.departures import Departure
from sublet.controllers.framework.messages.gangs import GangAllocation, GangDelay
from sublet.controllers.framework.resources import Resources, quantities
from sublet.controllers.framework.serialization import stored_as

ANY_NODE = "*"
"""The node of a seat in an elastic grid."""


@dataclass(frozen=True, slots=True)
class Seat:
    """Room that is set aside for one new worker, until its pod is bound."""

    pool: str
    node: str
    cause: Cause
    token: str | None = None
    """That of its pool or its task, where nodes carry it."""
    shape: int | None = None
    """The `fingerprint` of the pod that it was chosen for. No other kind of pod may take it."""

    @property
    def pinned_to(self) -> str | None:
        return None if self.node == ANY_NODE else self.node


@dataclass(frozen=True, slots=True)
class PoolSummary:
    """A pool's, for its status."""

    workers: int
    busy: int
    wanted: int
    share: int
    noticed: int
    held: Resources
    capacity: Resources
    """Its grid's."""
    satisfied: bool
    reason: str
    message: str
    failure: Failure | None = None
    """What Kubernetes says of a pod of the pool that is not created or cannot run."""


@dataclass(frozen=True, slots=True)
class Overdue:
    """A pool has waited longer than promised for its tenant's reserved room."""

    pool: str
    since: float
    """When the promise ran out."""
    reason: str
    message: str


@dataclass(frozen=True, slots=True)
class ReservationStatus:
    """A tenant's. `reason` and `message` say why `in_force` differs from `reserved`, if it does."""

    reserved: Resources
    in_force: Resources
    reason: str
    message: str
    overdue: Overdue | None = None

    def as_event(self, tenant: str) -> Reservation:
        explained = self.overdue or self
        return Reservation(
            tenant=tenant,
            reserved=quantities(self.reserved),
            in_force=quantities(self.in_force),
            overdue_pool=self.overdue.pool.partition("/")[2] if self.overdue else None,
            reason=explained.reason,
            message=explained.message,
        )


@dataclass(slots=True)
class PlanReport:
    """From the scaler. A seat that is taken back has a departure, under the seat's key."""

    full: bool = False
    seats: dict[str, Seat | None] = field(default_factory=dict)
    departures: dict[str, Departure | None] = field(default_factory=dict)
    withdrawn_notices: Annotated[dict[str, str], stored_as("pardons")] = field(default_factory=dict)
    """By worker, the reason why a notice no longer stands."""
    pool_summaries: Annotated[dict[str, PoolSummary | None], stored_as("standings")] = field(
        default_factory=dict
    )
    allocations: Annotated[dict[str, GangAllocation | None], stored_as("sites")] = field(default_factory=dict)
    delays: dict[str, GangDelay | None] = field(default_factory=dict)
    pods_ahead: dict[str, int | None] = field(default_factory=dict)
    """By pool, how many gated pods it is to have beyond its seats, so that they exist before any eviction."""
    clearances: dict[str, str | None] = field(default_factory=dict)
    """The workers that may be evicted for a reclaim or a hold, each with the pool that waits for its room."""
    reservations: dict[str, ReservationStatus | None] = field(default_factory=dict)
    """By tenant."""

    @property
    def has_changes(self) -> bool:
        """Apart from standings."""
        rows = (
            self.seats,
            self.departures,
            self.allocations,
            self.delays,
            self.pods_ahead,
            self.clearances,
            self.reservations,
        )
        return self.full or any(rows)


@dataclass(frozen=True, slots=True)
class ActuationFailure:
    """From the actuator: a seat stays empty, or a worker stays."""

    key: str
    why: Literal["empty", "busy", "budget"]

"""The scaler's plan, which says where workers start and which ones leave, and the actuator's reply."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from sublet.api.envelope import Cause
from sublet.api.events import Reservation
from sublet.controllers.framework.cluster import (
    Failure,
)
from sublet.controllers.framework.messages.departures import Departure
from sublet.controllers.framework.messages.gangs import GangAllocation, GangDelay, GangMember
from sublet.controllers.framework.replication import Delta
from sublet.controllers.framework.resources import Resources, quantities
from sublet.controllers.framework.serialization import stored_as

ANY_NODE = "*"
"""The node of a seat in an elastic grid."""


@dataclass(frozen=True, slots=True)
class Seat:
    """Capacity on a node that is set aside for one new worker, until the worker's pod is bound."""

    pool: str
    """The key of a pool, or of a pod set."""
    node: str
    cause: Cause
    token: str | None = None
    """The token of the pool or the task, if nodes carry that token."""
    shape: int | None = None
    """The `fingerprint` of the `PodShape` that the seat was chosen for. No other shape may take the seat."""
    flavor: str | None = None
    """The flavor in which the seat counts, if that makes a difference. Its pod must run on that flavor."""
    member: GangMember | None = None
    """In a gang of a tenant's own pods, the only pod that may take the seat."""

    @property
    def pinned_to(self) -> str | None:
        return None if self.node == ANY_NODE else self.node


@dataclass(frozen=True, slots=True)
class PoolSummary:
    """The figures for a Pool's status."""

    workers: int
    busy: int
    wanted: int
    share: int
    noticed: int
    held: Resources
    capacity: Resources
    """The capacity of the pool's grid."""
    satisfied: bool
    reason: str
    message: str
    failure: Failure | None = None
    """What Kubernetes says of a pod of the pool that is not created or cannot run."""


@dataclass(frozen=True, slots=True)
class PodWait:
    """Why a gang, or the next of a pod set's gated pods, has no seat, and who has its room."""

    reason: str
    message: str
    is_hopeless: bool = False
    """Whether only a change to the pod, the policy or the nodes can end the wait."""


@dataclass(frozen=True, slots=True)
class Overdue:
    """A pool has waited longer than promised for its tenant's reserved capacity."""

    pool: str
    since: float
    """When the promise ran out."""
    reason: str
    message: str


@dataclass(frozen=True, slots=True)
class ReservationStatus:
    """A tenant's reservation. `reason` and `message` explain any gap between `in_force` and `reserved`."""

    reserved: Resources
    in_force: Resources
    reason: str
    message: str
    overdue: Overdue | None = None
    own_topic: bool = False

    def as_event(self, tenant: str, before: "ReservationStatus | None" = None) -> Reservation:
        explained = self.overdue or self
        return Reservation(
            tenant=tenant,
            reserved=quantities(self.reserved),
            in_force=quantities(self.in_force),
            overdue_pool=self.overdue.pool.partition("/")[2] if self.overdue else None,
            own_topic=self.own_topic or None,
            topic_changed=(before is not None and before.own_topic != self.own_topic) or None,
            reason=explained.reason,
            message=explained.message,
        )


@dataclass(slots=True)
class PlanReport:
    """A seat that the scaler takes back has a departure, under the seat's key."""

    full: bool = False
    seats: Delta[Seat] = field(default_factory=dict)
    departures: Delta[Departure] = field(default_factory=dict)
    withdrawn_notices: Annotated[dict[str, str], stored_as("pardons")] = field(default_factory=dict)
    """By worker, the reason why its notice was withdrawn."""
    pool_summaries: Annotated[Delta[PoolSummary], stored_as("standings")] = field(default_factory=dict)
    allocations: Annotated[Delta[GangAllocation], stored_as("sites")] = field(default_factory=dict)
    delays: Delta[GangDelay] = field(default_factory=dict)
    pods_ahead: Delta[int] = field(default_factory=dict)
    """By pool, how many gated pods to create beyond its seats, so that they exist before any eviction."""
    clearances: Delta[str] = field(default_factory=dict)
    """The workers that may be evicted for a reclaim or a hold, each with the claimant's pool."""
    reservations: Delta[ReservationStatus] = field(default_factory=dict)
    """By tenant."""
    pod_waits: Delta[PodWait] = field(default_factory=dict)
    """By `WorkerPod.waits_as`: a pod set, or a gang."""

    @property
    def has_changes(self) -> bool:
        """Whether anything but `pool_summaries` and `pod_waits` has changed."""
        reclaims = self.departures or self.pods_ahead or self.clearances or self.reservations
        return bool(self.full or self.seats or self.allocations or self.delays or reclaims)


@dataclass(frozen=True, slots=True)
class ActuationFailure:
    """The actuator could not fill a seat, or remove a worker that is busy or has a disruption budget."""

    key: str
    why: Literal["empty", "busy", "budget"]

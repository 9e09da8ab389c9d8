"""The things that a grid's room is made of. `Room` changes them, and keeps their counts in step."""

from dataclasses import dataclass, field
from operator import attrgetter

from sublet.api.envelope import Cause
from sublet.api.policy import PoolSpec
from sublet.controllers.framework.messages.departures import Departure, RoomClaim, Stage
from sublet.controllers.framework.messages.ledger import Activity
from sublet.controllers.framework.resources import UNLIMITED
from sublet.controllers.framework.shapes import TopologyPeers
from sublet.controllers.scaler.calendar import Calendar
from sublet.controllers.scaler.quota.entitlements import Entitlement, Quota
from sublet.controllers.scaler.sizes import Size, exceeds

GOING = ("marked", "draining", "noticed", "displaced")
"""Still one of its pool's workers, but its room is promised."""
OUT = ("removed", "evicted", "leaving")
"""No longer one of its pool's workers, and its room is about to be free."""

by_due = attrgetter("due")


class Scope(Calendar):
    """Something that bounds workers: a node, the grid's capacity, or a tenant's borrow limit."""

    def __init__(self, size: Size) -> None:
        super().__init__(size)
        self.size = size
        self.bookings: dict[PoolInfo, list[Booking]] = {}


class NodeInfo(Scope):
    def __init__(self, name: str, size: Size) -> None:
        super().__init__(size)
        self.name = name
        self.departures = 0
        self.workers: dict[str, WorkerInfo] = {}
        self.hot = False
        self.held = False
        """Whether a hold has it, and so all room that is freed on it."""


@dataclass(eq=False, slots=True)
class TenantInfo:
    name: str
    terms: Quota
    grace_s: float
    due: Entitlement
    used: Size
    """By all its workers but those that are out."""
    noticed: Size
    share: Size
    committed: Size
    """To its tasks with a placement, which come before its pools."""
    unlent: Calendar | None = None
    """What it does not lend, less what it holds. Only for a tenant with a lend limit."""
    kept: list[tuple[float, Size]] = field(default_factory=list)
    """The changes over time in what that keeps empty for it."""
    limit: Scope | None = None
    pools: list["PoolInfo"] = field(default_factory=list)
    overrides_budgets_until: float = 0
    """As a claimant that a disruption budget has already cost one grace."""

    def borrows(self, size: Size, used: Size) -> bool:
        """Whether a worker of this size is borrowed while the tenant uses that much."""
        return exceeds(used, self.due.reservation, size) or not self.terms.covers(size)


@dataclass(eq=False, slots=True)
class FeasibleNodes:
    """Where a pool's workers can go. Pools whose workers are alike have one between them."""

    pools: dict["PoolInfo", None] = field(default_factory=dict)
    suited: dict[str, NodeInfo] = field(default_factory=dict)
    """The nodes that the workers can run on."""
    nodes: dict[str, NodeInfo] = field(default_factory=dict)
    """Those of them that are not being kept for some task."""
    ceiling: int = 0
    """How many workers all that suit them could hold if they were empty."""

    @property
    def any_pool(self) -> "PoolInfo":
        return next(iter(self.pools))


@dataclass(eq=False, slots=True)
class PoolInfo:
    key: str
    spec: PoolSpec
    tenant: TenantInfo
    size: Size
    """Of a new worker."""
    cause: Cause
    """The latest event that changed its demand."""
    held: Size
    """By all its workers, until they are gone."""
    has_target: bool = True
    """Whether its Deployment or PodTemplate exists. If not, its size is unknown."""
    paused: bool = False
    """Whether it keeps the workers that it has. A reclaim may still take those that it borrows."""
    frozen: bool = False
    """Whether not even a reclaim may."""
    revision: str | None = None
    """Of its current template."""
    fingerprint: int = 0
    """Of the shape of its next pod."""
    rolling: bool = False
    open_tasks: int = 0
    has_waiting_tasks: bool = False
    typical_s: float = 0
    presumed_busy: bool = False
    """Whether all its workers count as busy, because its application reports no starts."""

    reach: FeasibleNodes = field(default_factory=FeasibleNodes)
    peers: tuple[TopologyPeers, ...] = ()
    filling: NodeInfo | None = None
    """Where its last worker went."""

    bound_for: list[tuple[NodeInfo, str]] = field(default_factory=list)
    """Where the balancer wants its next workers, each with the hot node that one has left."""
    workers: dict[str, "WorkerInfo"] = field(default_factory=dict)
    idle: dict[str, "WorkerInfo"] = field(default_factory=dict)
    """Longest idle first. Some may be out."""
    draining: dict[str, "WorkerInfo"] = field(default_factory=dict)
    unbound: dict[str, "WorkerInfo"] = field(default_factory=dict)
    """Its seats, and its pods that have no node yet."""
    noticed: list["WorkerInfo"] = field(default_factory=list)
    """Earliest deadline first."""
    marked: list["WorkerInfo"] = field(default_factory=list)
    replicas: int = 0
    busy: int = 0
    dedicated: int = 0
    """Those of its replicas that are there for one task. They always count as busy."""
    awaited: int = 0
    """How many more of those are about to be seated."""
    claims: list["Booking"] = field(default_factory=list)
    """Its bookings inside the reservation, earliest first."""
    loans: list["Booking"] = field(default_factory=list)
    """Its other bookings."""

    minimum: int = 0
    """As much of `minReplicas` as lies inside the reservation."""
    needed: int = 0
    """For its tasks and that minimum."""
    share: int = 0
    surplus_since: float | None = None
    budget_refused_until: float = 0
    pod_limit: int = UNLIMITED
    """The most workers that it can use, while its pods are refused or cannot run."""
    is_failing: bool = False
    keeps_retry_pod: bool = False
    """Whether it keeps one failing pod, with or without tasks, to find out when the cause is mended."""
    unsettled: bool = False
    """Whether its pods or its wait for reserved room must be looked at in every plan."""

    @property
    def min_replicas(self) -> int:
        return 0 if self.paused else min(self.spec.min_replicas, self.max_replicas, self.pod_limit)

    @property
    def max_replicas(self) -> int:
        most = self.spec.max_replicas
        return UNLIMITED if most is None else most - self.awaited

    @property
    def drains_unseen(self) -> bool:
        """Whether its workers can only be asked to finish, since none is ever known to be idle."""
        return self.presumed_busy and self.spec.drains_on_sigterm

    @property
    def staying(self) -> int:
        return self.replicas - len(self.noticed) - len(self.draining) - len(self.marked)


@dataclass(eq=False, slots=True)
class WorkerInfo:
    """A pod, or a seat that waits for one."""

    key: str
    pool: PoolInfo
    size: Size
    node: NodeInfo | None
    places: tuple[Scope, ...] = ()
    ready: bool = False
    busy: bool = False
    activity: Activity = field(default_factory=Activity)
    idle_since: float = 0
    departure: Departure | None = None
    told: bool = False
    """Whether it was told to take no new task, which cannot be taken back."""
    protected_until: float = 0
    """After a disruption budget has refused its eviction."""
    budgeted: bool = False
    """Whether a disruption budget is known to refuse it always."""
    killed_at: float | None = None
    """For a terminating pod, when its grace runs out. Nothing can bring that forward."""
    grace_s: float | None = None
    """The termination grace that its pod asks for, once that is bound."""
    revision: str | None = None
    allocation: str | None = None
    """The id of the allocation that it is dedicated to."""

    @property
    def stage(self) -> Stage | None:
        return self.departure.stage if self.departure else None

    @property
    def is_replica(self) -> bool:
        return self.departure is None or self.departure.stage in GOING

    @property
    def claim(self) -> RoomClaim | None:
        return self.departure.claim if self.departure else None

    @property
    def due(self) -> float:
        assert self.departure is not None
        return self.departure.due


@dataclass(eq=False, frozen=True, slots=True)
class Booking:
    """A promise of room on one node, for one worker, by a time."""

    pool: PoolInfo
    node: NodeInfo
    due: float

"""What services tell each other.

A report states facts, not steps: it holds the rows that have changed, with `None` for one that is gone, or
every row if it is `full`. So a repeat does no harm, and a service that starts needs only one full report.
Pools and workers go by `tenant/name`.
"""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from sublet.api.envelope import Cause
from sublet.api.events import DemandEvent, Reservation
from sublet.api.policy import Policy
from sublet.controllers.framework.balancing import BalancerReport, Overload, PodInventory
from sublet.controllers.framework.cluster import (
    Deployment,
    Failure,
    Node,
    Placeholders,
    Pod,
    PodRejection,
    Template,
)
from sublet.controllers.framework.gangs import Gang, GangAllocation, GangDelay, ReserverReport, allocation_of
from sublet.controllers.framework.headroom import WarmerReport
from sublet.controllers.framework.requests import Replies, Requests
from sublet.controllers.framework.resources import Resources, quantities
from sublet.controllers.framework.shapes import PodShape, TopologyPeers
from sublet.controllers.framework.stored_names import stored_as
from sublet.controllers.framework.tagged import Tagged

Target = Deployment | Template
"""Where a pool's pods come from."""

ANY_NODE = "*"
"""The node of a seat in an elastic grid."""
HEED_S = 1
"""For an application to hear that a worker is leaving, and to report a task that it has just given it."""
INTERRUPTIONS_KEPT_S = 600


@dataclass(slots=True)
class TaskEventBatch:
    """From the intake to one shard of the ledger: valid task events, each with its time."""

    shard: int
    events: list[tuple[Annotated[DemandEvent, Tagged], float, Cause]]


@dataclass(frozen=True, slots=True)
class WorkerPod:
    """A pod of a pool's Deployment, or of one of its Jobs."""

    pool: str
    pod: Pod
    lost: bool = False
    """Whether it was written off with a dead node, or has passed its storage limit."""
    untracked: Annotated[bool, stored_as("strayed")] = False
    """Whether it has run at some time while Sublet was not following it as a worker of this tenant."""
    was_ready: bool = False
    """Whether it may ever have been ready. A failing probe does not make a busy worker a starting one."""
    budget: str | None = None
    """The name of a PodDisruptionBudget that will never allow its eviction."""
    warning: Failure | None = None
    """The latest warning Event about it, which may explain why it does not become Ready."""

    @property
    def is_adopted(self) -> bool:
        return self.untracked

    @property
    def is_worker(self) -> bool:
        return not (self.pod.gated or self.lost)

    @property
    def allocation(self) -> str | None:
        """Its id, for a worker that was started for one task."""
        return allocation_of(self.pod.seat)


@dataclass(frozen=True, slots=True)
class ValidationResult:
    """On the latest version of a Grid, Tenant, Pool or Headroom in the cluster."""

    uid: str
    generation: int
    fault: str | None
    in_force: bool
    """Whether this or an earlier version is."""
    namespaces: tuple[str, ...] = ()
    """Of a Tenant, where its Pools may live."""
    override: str | None = None
    """Of a Tenant, says that its `cores` hides another `reserved.cpu`."""


def object_key(kind: str, namespace: str, name: str) -> str:
    return f"{kind}/{namespace if kind == 'Pool' else ''}/{name}"


@dataclass(slots=True)
class ClusterReport:
    """From the observer."""

    full: bool = False
    policy: Policy | None = None
    """In every full report, and only there. Its reservations and spare nodes are those of the moment."""
    verdicts: dict[str, ValidationResult] = field(default_factory=dict)
    """With the policy, unless that is from a file. By `object_key`."""
    tokens: tuple[str, ...] = ()
    """With the policy: those that nodes carry, or have carried since the policy has named them."""
    nodes: dict[str, Node | None] = field(default_factory=dict)
    """Each with only what other pods leave for workers as its `allocatable`."""
    targets: dict[str, Target | None] = field(default_factory=dict)
    """By pool."""
    worker_pods: Annotated[dict[str, WorkerPod | None], stored_as("members")] = field(default_factory=dict)
    placeholders: dict[str, Placeholders | None] = field(default_factory=dict)
    placeholder_pods: dict[str, Pod | None] = field(default_factory=dict)
    """By `namespace/name`. They are in no node's `taken`."""
    rejections: dict[str, PodRejection | None] = field(default_factory=dict)
    """Those of the last few minutes, by uid."""
    shapes: dict[str, PodShape | None] = field(default_factory=dict)
    """By pool, where its real pods show more than its template does."""
    peers: dict[str, tuple[TopologyPeers, ...] | None] = field(default_factory=dict)
    """By pool, where other pods decide which nodes its own may use."""
    peaks: dict[str, Resources] = field(default_factory=dict)
    """With the policy: the most that each tenant with a schedule reserves at any time."""

    @property
    def has_news(self) -> bool:
        rows = (
            self.nodes,
            self.targets,
            self.worker_pods,
            self.placeholders,
            self.placeholder_pods,
            self.rejections,
            self.shapes,
            self.peers,
        )
        return self.full or any(rows)


@dataclass(frozen=True, slots=True)
class Uncertainty:
    """Why a pool's demand may be other than it seems."""

    reason: str
    message: str


@dataclass(frozen=True, slots=True)
class Demand:
    open: int
    """Slots, for all its tasks but those with a placement."""
    blind: bool
    """Whether no `task-started` has ever named one of the pool's workers."""
    cause: Cause
    waiting: int = 0
    typical_s: float = 0
    """How long its latest tasks have run, if any has ended."""
    uncertainty: Uncertainty | None = None


@dataclass(frozen=True, slots=True)
class Activity:
    """What a worker runs."""

    tasks: tuple[str, ...] = ()
    priority: int = 0
    """The highest among them."""
    began: float = 0
    """The sum of their start times, each set back by what that task lost to earlier evictions."""
    since: float = 0
    """When the oldest of them started."""
    retired: bool = False
    """Whether Sublet's own queue has given it its last task."""
    traceparents: tuple[str, ...] = ()
    """Of those that are sampled."""
    unsure: bool = False
    """Whether it may run a task whose start was lost, or that another worker has started too."""
    passed_over: bool = False
    """Whether it is `unsure` only because new tasks keep waiting, while the earlier ones went elsewhere."""

    def work_at(self, time: float) -> float:
        """The seconds of work that these tasks will have lost if the worker is evicted then."""
        return len(self.tasks) * time - self.began


@dataclass(frozen=True, slots=True)
class JobTask:
    """The task for which a seat's Job is to be made."""

    task: str
    attempt: int
    payload: str
    traceparent: str | None
    index: int = 0
    hosts: tuple[str, ...] = ()


@dataclass(slots=True)
class DemandReport:
    """From one shard of the ledger."""

    shard: int
    full: bool = False
    pools: dict[str, Demand] = field(default_factory=dict)
    workers: dict[str, Activity | None] = field(default_factory=dict)
    assignments: dict[str, JobTask | None] = field(default_factory=dict)
    """By `tenant/seat`."""
    gangs: dict[str, Gang | None] = field(default_factory=dict)
    interruptions: dict[str, dict[str, float]] = field(default_factory=dict)
    """By worker, the external tasks that were lately cut short on it, each with when that was heard of."""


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
class RoomClaim:
    """Why a busy worker must go."""

    pool: str
    """The claimant's. A move or a rollout has no claimant, and this is the worker's own."""
    since: float
    grace_s: float
    cause: Cause
    reason: Literal["Reclaim", "Hold", "Rollout", Overload] = "Reclaim"
    budget_wait_s: float | None = None
    """If no disruption budget can stop the eviction, how much of the grace was added for the budget."""

    @property
    def deadline(self) -> float:
        return self.since + self.grace_s

    @property
    def has_claimant(self) -> bool:
        return self.reason in ("Reclaim", "Hold")

    @property
    def is_move(self) -> bool:
        return not self.has_claimant and self.reason != "Rollout"


Stage = Literal[
    "marked", "draining", "noticed", "displaced", "spared", "removed", "evicted", "leaving", "stuck"
]
"""How far a worker is on its way out.

marked    It goes when it falls idle, unless another does first. It is neither stored nor reported.
draining  It is told to take no new task, and goes when it falls idle.
noticed   It goes when it falls idle, or at its deadline.
displaced Like `noticed`, but for a hold, a move or a rollout, and nobody counts on its room by any time.
spared    Its notice is withdrawn as soon as an idle worker has really gone in its place.
removed   It is idle, and goes unless it has taken a task at the last moment.
evicted   It goes, busy or not.
leaving   Its pod is terminating.
stuck     Its pod is slow to terminate. It counts against its tenant, and nobody counts on its room.
"""


@dataclass(frozen=True, slots=True)
class Departure:
    stage: Stage
    since: float
    due: float
    """When its room is free at the latest."""
    claim: RoomClaim | None = None
    """The reason for its notice, if it has had one."""
    reason: str = ""
    """Why it goes, if that is known yet."""
    kill_by: float | None = None
    """It has its own termination grace, as far as that ends by this time. With `None` it has `killAfter`."""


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
    def has_news(self) -> bool:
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


Message = (
    TaskEventBatch
    | ClusterReport
    | DemandReport
    | PlanReport
    | ReserverReport
    | PodInventory
    | BalancerReport
    | WarmerReport
    | ActuationFailure
    | Requests
    | Replies
)

"""The objects that make up a grid's state, like `NodeInfo` and `PodInfo` in kube-scheduler.

Any module may read them, but each field has one writer, which its docstring names. A field without a writer
comes from the policy and the pod templates. When those change, the whole state is built again.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from sublet.api.envelope import Cause
from sublet.api.policy import PoolSpec, PoolWindow
from sublet.controllers.framework.messages.departures import CapacityClaim, Departure, Stage
from sublet.controllers.framework.messages.ledger import Activity
from sublet.controllers.framework.resources import UNLIMITED
from sublet.controllers.framework.shapes import TopologyPeers
from sublet.controllers.scaler.cache.whole_pool import WholePool
from sublet.controllers.scaler.calendar import Calendar
from sublet.controllers.scaler.quota.queue_order import QueuePlace
from sublet.controllers.scaler.quota.tenant import TenantQuota
from sublet.controllers.scaler.sizes import Size


class Scope(Calendar):
    """Anything that workers must fit in: a node, the grid's capacity, or a tenant's borrow limit."""

    def __init__(self, size: Size) -> None:
        super().__init__(size)
        self.size = size
        self.bookings: dict[PoolInfo, list[Booking]] = {}


class NodeInfo(Scope):
    """Written by `GridState`, except where noted."""

    def __init__(self, name: str, size: Size, flavor: str | None = None) -> None:
        super().__init__(size)
        self.name = name
        self.flavor = flavor
        self.departures = 0
        self.workers: dict[str, WorkerInfo] = {}
        self.hot = False
        """Written by `WorkerMoves`."""
        self.held = False
        """Whether a hold has the node, and so all capacity that is freed on it. Written by `NodeCache`."""


@dataclass(eq=False, slots=True)
class GangPods:
    """The seats and the admitted pods of one gang of a tenant's own pods. Written by `GridState`."""

    workers: dict[str, "WorkerInfo"] = field(default_factory=dict)
    unpreemptible: int = 0

    def present(self) -> list["WorkerInfo"]:
        """Those that have yet to be told to stop."""
        return [each for each in self.workers.values() if each.stage.is_replica and each.killed_at is None]


@dataclass(eq=False, slots=True)
class TenantInfo:
    name: str
    grace_s: float
    quota: TenantQuota
    borrow_limit: Scope | None
    parent: "TenantInfo | None" = None
    """The tenant's department."""
    pools: list["PoolInfo"] = field(default_factory=list)
    """The parts of one Pool are next to each other. A department has none."""
    overrides_budgets_until: float = 0
    """Set by `DepartureTracker` once a disruption budget has cost this claimant one grace."""
    gangs: dict[str, GangPods] = field(default_factory=dict)
    awaited_unpreemptible: Size = ()
    """The size of its admitted gangs that are not preemptible and have no seats. Set by `OwnGangLimits`."""


class PoolDemand(NamedTuple):
    """What the ledger reports of a pool's tasks. Written by `GridCache`."""

    cause: Cause
    """The latest event that changed the demand."""
    open_tasks: int = 0
    has_waiting_tasks: bool = False
    typical_s: float = 0
    presumed_busy: bool = False
    """Whether all workers count as busy, because the application reports no task starts."""
    polled: bool = False
    """This and the fields below are those of the ledger's `Demand`."""
    sheds: bool = False
    rebalances: bool = False
    holds: bool = False
    falls_back: bool = False
    max_workers: int | None = None
    running_tasks: int = 0
    """The open tasks that do not wait."""

    @property
    def terms(self) -> tuple[object, ...]:
        """All that matters even to a pool with a backlog."""
        return self.presumed_busy, self.sheds, self.rebalances, self.holds, self.falls_back, self.max_workers


class PoolTemplate(NamedTuple):
    """What the observer reports of a pool's current pod template. Written by `GridCache`."""

    revision: str | None = None
    rolling: bool = False
    peers: tuple[TopologyPeers, ...] = ()


class PodLimit(NamedTuple):
    """What a pool may have while its pods are refused or cannot run. Written by `PodLimiter`."""

    pods: int = UNLIMITED
    is_failing: bool = False
    keeps_retry_pod: bool = False
    """Whether the pool keeps one failing pod, even without tasks, to find out when the cause is mended."""


@dataclass(eq=False, slots=True)
class PoolWorkers:
    """A pool's workers, indexed and counted. Written by `GridState`."""

    held: Size
    """The requests of all workers, until they are gone."""
    all: dict[str, "WorkerInfo"] = field(default_factory=dict)
    idle: dict[str, "WorkerInfo"] = field(default_factory=dict)
    """Longest idle first. Some may be exiting."""
    unbound: dict[str, "WorkerInfo"] = field(default_factory=dict)
    """Seats, and pods that have no node yet."""
    draining: dict[str, "WorkerInfo"] = field(default_factory=dict)
    """Draining or displaced."""
    noticed: list["WorkerInfo"] = field(default_factory=list)
    """Earliest deadline first."""
    marked: list["WorkerInfo"] = field(default_factory=list)
    replicas: int = 0
    staying: int = 0
    """The replicas that have no departure."""
    busy: int = 0
    dedicated: int = 0
    """The replicas that belong to a gang or a hold. They always count as busy."""
    other_sizes: dict[Size, int] = field(default_factory=dict)
    """By size, how many of the remaining replicas differ from a new worker, as they do during a rollout."""


@dataclass(eq=False, slots=True)
class PoolSizing:
    """How many workers a pool should have. Written by `ShareUpdater`."""

    minimum: int = 0
    """As much of `minReplicas` as lies inside the reservation."""
    needed: int = 0
    """Enough for the pool's tasks and for that minimum."""
    share: int = 0
    """What the pool's quota entitles it to."""
    covered: int = 0
    """As much of the share as was dealt from a reservation. The rest is borrowed, and evicts nobody."""
    awaited: int = 0
    """How many more dedicated workers are about to get seats."""


class PartSizing(PoolSizing):
    """The sizing of one of a Pool's several parts. Any of them may get the workers that the Pool lacks."""

    def __init__(self, part: "PoolInfo") -> None:
        self._part = part
        self.minimum = self.share = self.awaited = 0

    @property
    def needed(self) -> int:  # type: ignore[override]
        whole = self._part.whole
        return whole.left_for(self._part, whole.needed)


@dataclass(eq=False, slots=True)
class FeasibleNodes:
    """The nodes that a pool's workers can use. Similar pools share one object. Written by `NodeCache`."""

    pools: dict["PoolInfo", None] = field(default_factory=dict)
    suitable: dict[str, NodeInfo] = field(default_factory=dict)
    open: dict[str, NodeInfo] = field(default_factory=dict)
    """The suitable nodes that are not being kept for a gang or a hold."""
    max_workers: int = 0
    """How many workers the suitable nodes could hold if they were empty."""

    @property
    def any_pool(self) -> "PoolInfo":
        return next(iter(self.pools))


@dataclass(eq=False, slots=True)
class PodQueue:
    """The pods of one pod set, each as its rank."""

    preemptible: bool
    in_gangs: bool = False

    behind: int | None = None
    """The rank of a gang that waits for earlier pods. No later one passes it. Set by `OwnGangLimits`."""

    # Written by `PodSetCache`.
    gated: list[int] = field(default_factory=list)
    admitted: list[int] = field(default_factory=list)

    # Written by `review_queues`.
    wanted: int = 0
    """The set's workers, and as many more of its gated pods as no limit holds back."""
    limit: str | None = None
    """The limit that holds back the next gated pod, as the reason for a status."""
    place: QueuePlace | None = None


@dataclass(eq=False, slots=True)
class PoolInfo:
    """A Pool or a pod set, or the part of one that runs on one flavor. `whole_pool.py` explains the parts."""

    key: str
    spec: PoolSpec
    """With the minimum and the maximum that its schedule gives it now."""
    tenant: TenantInfo
    size: Size
    """The requests of a new worker."""
    demand: PoolDemand
    workers: PoolWorkers
    stated_size: Size = ()
    """The requests that the Pool states. No worker counts as smaller."""
    has_target: bool = True
    """Whether the pool's Deployment or PodTemplate exists. If not, `size` is unknown."""
    paused: bool = False
    """Whether the pool keeps the workers that it has. A reclaim may still take those that it borrows."""
    frozen: bool = False
    """Whether not even a reclaim may take a worker."""
    fingerprint: int = 0
    """Identifies the shape of the pool's next pod."""
    has_one_flavor: bool = False
    """Whether this part has only the nodes of `flavor`, where `None` stands for the nodes of no flavor."""
    flavor: str | None = None
    pods: PodQueue | None = None
    """Set for a pod set. Its parts share this."""
    whole: WholePool = field(init=False, repr=False)

    template: PoolTemplate = field(default_factory=PoolTemplate)
    pod_limit: PodLimit = field(default_factory=PodLimit)
    sizing: PoolSizing = field(default_factory=PoolSizing)
    nodes: FeasibleNodes = field(default_factory=FeasibleNodes)
    claims: list["Booking"] = field(default_factory=list)
    """Bookings inside the reservation, earliest first. Written by `GridState`."""
    loans: list["Booking"] = field(default_factory=list)
    """Bookings of borrowed capacity. Written by `GridState`."""
    last_node: NodeInfo | None = None
    """The node that is being filled. Written by `NodeSearch`."""
    move_targets: list[tuple[NodeInfo, str]] = field(default_factory=list)
    """Where the next workers should go, each with the hot node that it relieves. Written by `WorkerMoves`."""
    nominated_nodes: list[NodeInfo] = field(default_factory=list)
    """For each worker that waits for others to move away, their node. Written by `Relocator`."""
    lends_room: bool = False
    """Whether the pool books nothing for now, so that others can use the room. Written by `RoomLender`."""
    budget_refused_until: float = 0
    """Set by `DepartureTracker` when a disruption budget has refused to evict one of the pool's workers."""
    reserved_by: TenantQuota | None = None
    """For a gang's stand-in, the team or department whose reservation covers it. Set by `GangScheduler`."""
    in_gang_with: list["PoolInfo"] = field(default_factory=list, repr=False)
    """For a gang's stand-in, those of all the gang's pod sets. Set by `GangScheduler`."""
    for_gang: str | None = None
    """For a gang's stand-in, the key of the gang if it is one of a tenant's own pods."""
    most_workers: int = UNLIMITED
    """For pods that are not preemptible, how many the reservation has room for. Set by `review_queues`."""

    def __post_init__(self) -> None:
        self.whole = WholePool([self], self.sizing)

    @property
    def id(self) -> str:
        """Tells the parts of one Pool apart."""
        return self.key if self.flavor is None else f"{self.key}@{self.flavor}"

    @property
    def is_first(self) -> bool:
        """Whatever concerns the whole Pool is done once, for its first part."""
        return self.whole.first is self

    @property
    def is_preemptible(self) -> bool:
        return self.pods is None or self.pods.preemptible

    def flavor_rank(self, node: NodeInfo) -> int:
        """The place of the node's flavor in the Pool's `flavors`. Nodes of a lower rank are filled first."""
        return self.spec.flavors.index(node.flavor) if node.flavor in self.spec.flavors else 0

    @property
    def window(self) -> PoolWindow | None:
        """The window of the pool's schedule that applies now."""
        return self.spec.schedule[0] if self.spec.schedule else None

    @property
    def min_replicas(self) -> int:
        """As much of the Pool's minimum as its other parts do not meet."""
        if not self.spec.min_replicas:
            return 0
        return self.whole.left_for(self, self.whole.min_replicas)

    @property
    def max_replicas(self) -> int:
        """As much of the Pool's maximum as the workers that stay in its other parts leave."""
        if self.spec.max_replicas is None:
            return UNLIMITED
        return self.whole.max_replicas - self.whole.staying + self.workers.staying

    @property
    def below_share(self) -> int:
        """By how many workers the pool is below its share once its departures are over. May be negative."""
        return self.sizing.share - self.workers.staying

    @property
    def drains_blindly(self) -> bool:
        """Whether workers are asked to finish, by SIGTERM, since they may never be known to be idle."""
        demand = self.demand
        return demand.sheds or (demand.presumed_busy and self.spec.drains_on_sigterm and not demand.holds)

    @property
    def shrinks_by_surplus(self) -> bool:
        """Whether `idleAfter` times the pool's surplus, and not each worker's idleness.

        A queue hands messages to its consumers in turn, and may tell who has them in only some readings. So
        under a light load, no one worker is seen to be idle for long.
        """
        return self.drains_blindly or (self.demand.polled and not self.demand.holds)


@dataclass(eq=False, slots=True)
class WorkerInfo:
    """A pod, or a seat that waits for a pod."""

    key: str
    pool: PoolInfo
    size: Size
    node: NodeInfo | None
    allocation: str | None = None
    """The id of the gang's or hold's allocation that the worker is dedicated to."""
    gang: str | None = None
    """The key of its gang, if it is one of a tenant's own pods."""

    # Written by `GridState`.
    scopes: tuple[Scope, ...] = ()
    busy: bool = False
    idle_since: float = 0
    departure: Departure | None = None
    stage: Stage = Stage.RUNNING

    # Written by `GridCache`.
    ready: bool = False
    activity: Activity = field(default_factory=Activity)
    revision: str | None = None
    told_to_drain: bool = False
    """Whether the worker was told to take no new task, which cannot be taken back."""
    budgeted: bool = False
    """Whether a disruption budget is known to refuse every eviction of the pod."""
    killed_at: float | None = None
    """For a terminating pod, when its grace runs out. Nothing can bring that forward."""
    is_misplaced: bool = False
    """Whether the worker is on a flavor that its Pool does not list."""
    grace_s: float | None = None
    """The termination grace that the pod asks for, once it is bound."""

    protected_until: float = 0
    """Set by `DepartureTracker` when a disruption budget has refused to evict the pod."""

    @property
    def is_seat(self) -> bool:
        """A pod's key is `tenant/name`, and a seat's has no slash."""
        return "/" not in self.key

    @property
    def gang_pods(self) -> GangPods | None:
        """A pod that is terminating ends no other, and so is a victim by itself."""
        return self.pool.tenant.gangs[self.gang] if self.gang and self.killed_at is None else None

    @property
    def is_preemptible(self) -> bool:
        return not gang.unpreemptible if (gang := self.gang_pods) else self.pool.is_preemptible

    def with_its_gang(self) -> list["WorkerInfo"]:
        """The workers that get notice, and are spared, when this one is."""
        return (gang.present() if (gang := self.gang_pods) else None) or [self]

    @property
    def is_replaceable(self) -> bool:
        """Whether Sublet may end the pod without notice, in order to try another."""
        return self.pool.pods is None or not self.busy

    @property
    def must_be_asked(self) -> bool:
        """Whether the worker may never be seen to finish a task, but can be asked to go by SIGTERM."""
        pool = self.pool
        return pool.drains_blindly or (
            self.activity.has_work and pool.spec.drains_on_sigterm and not pool.demand.holds
        )

    @property
    def claim(self) -> CapacityClaim | None:
        return self.departure.claim if self.departure else None

    @property
    def due(self) -> float:
        assert self.departure is not None
        return self.departure.due


@dataclass(eq=False, frozen=True, slots=True)
class Booking:
    """A promise of capacity on one node, for one worker, by a time."""

    pool: PoolInfo
    node: NodeInfo
    due: float

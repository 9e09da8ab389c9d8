"""The objects that make up a grid's state, like `NodeInfo` and `PodInfo` in kube-scheduler.

Any module may read them, but each field has one writer, which its docstring names. A field without a writer
comes from the policy and the pod templates. When those change, the whole state is built again.
"""

import math
from collections.abc import Container
from dataclasses import dataclass, field
from typing import NamedTuple

from sublet.api.envelope import Cause
from sublet.api.policy import PoolSpec, PoolWindow
from sublet.controllers.framework.messages.departures import CapacityClaim, Departure, Stage
from sublet.controllers.framework.messages.ledger import Activity
from sublet.controllers.framework.resources import UNLIMITED
from sublet.controllers.framework.shapes import TopologyPeers
from sublet.controllers.scaler.calendar import Calendar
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

    def __init__(self, name: str, size: Size) -> None:
        super().__init__(size)
        self.name = name
        self.departures = 0
        self.workers: dict[str, WorkerInfo] = {}
        self.hot = False
        """Written by `WorkerMoves`."""
        self.held = False
        """Whether a hold has the node, and so all capacity that is freed on it. Written by `NodeCache`."""


@dataclass(eq=False, slots=True)
class TenantInfo:
    name: str
    grace_s: float
    quota: TenantQuota
    borrow_limit: Scope | None
    pools: list["PoolInfo"] = field(default_factory=list)
    overrides_budgets_until: float = 0
    """Set by `DepartureTracker` once a disruption budget has cost this claimant one grace."""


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


@dataclass(eq=False, slots=True)
class PoolSizing:
    """How many workers a pool should have. Written by `ShareUpdater`."""

    minimum: int = 0
    """As much of `minReplicas` as lies inside the reservation."""
    needed: int = 0
    """Enough for the pool's tasks and for that minimum."""
    share: int = 0
    """What the pool's quota entitles it to."""
    awaited: int = 0
    """How many more dedicated workers are about to get seats."""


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
class PoolInfo:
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
    budget_refused_until: float = 0
    """Set by `DepartureTracker` when a disruption budget has refused to evict one of the pool's workers."""

    @property
    def window(self) -> PoolWindow | None:
        """The window of the pool's schedule that applies now."""
        return self.spec.schedule[0] if self.spec.schedule else None

    @property
    def min_replicas(self) -> int:
        if self.paused or not self.spec.min_replicas:
            return 0
        return min(self.spec.min_replicas, self.max_replicas, self.pod_limit.pods)

    @property
    def max_replicas(self) -> int:
        most = self.spec.max_replicas
        return UNLIMITED if most is None else most - self.sizing.awaited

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

    def workers_for_tasks(self) -> int:
        """Enough workers for the open tasks, and at least the busy ones. Dedicated workers come on top."""
        workers, tasks, draining = self.workers, self.demand.open_tasks, 0
        # A draining worker takes no new task, so its empty slots do not count.
        for worker in workers.draining.values():
            if worker.allocation is None:
                tasks -= len(worker.activity.tasks)
                draining += worker.busy
        count = max(draining + self.workers_for(max(0, tasks)), self._workers_to_keep(), self.fallback)
        return max(0, min(count, self.max_replicas - workers.dedicated))

    def workers_for(self, tasks: int) -> int:
        """The workers that so many tasks justify, up to as many as the queue can keep busy."""
        return min(math.ceil(tasks / self.spec.tasks_for_a_worker), self.demand.max_workers or UNLIMITED)

    @property
    def fallback(self) -> int:
        """The workers that stand in for a demand that cannot be read. They compete as tasks would."""
        return (self.spec.fallback_replicas or 0) if self.demand.falls_back else 0

    def _workers_to_keep(self) -> int:
        """The workers that the pool keeps however few its tasks are."""
        workers, demand = self.workers, self.demand
        if demand.holds:
            return workers.replicas - workers.dedicated
        if not self.drains_blindly:
            return workers.busy - workers.dedicated
        if demand.rebalances:
            return 0
        named = (w for w in workers.all.values() if w.activity.is_working and w.stage.is_replica)
        # A count of running tasks shows how many workers are busy, though not which.
        counted = math.ceil(demand.running_tasks / self.spec.worker.concurrency)
        return max(
            sum(w.allocation is None for w in named), min(counted, workers.replicas - workers.dedicated)
        )

    def has_backlog(self) -> bool:
        """Whether it has far more tasks than its share, its workers and its bookings can take."""
        planned = max(self.sizing.share, self.workers.replicas + len(self.claims) + len(self.loans))
        most = min(self.max_replicas, self.demand.max_workers or UNLIMITED)
        is_short = self.sizing.needed > planned or self.workers.replicas >= most
        return is_short and self.demand.open_tasks > 2 * planned * self.spec.tasks_for_a_worker

    def wanted_workers(self) -> int:
        """All the workers that the pool would have if nothing were in its way."""
        minimum = min(self.spec.min_replicas, self.max_replicas)
        return max(self.workers_for_tasks() + self.workers.dedicated, minimum)

    def empty_seats(self, pods: Container[str]) -> list["WorkerInfo"]:
        return [w for w in self.workers.unbound.values() if w.stage.is_replica and w.key not in pods]


@dataclass(eq=False, slots=True)
class WorkerInfo:
    """A pod, or a seat that waits for a pod."""

    key: str
    pool: PoolInfo
    size: Size
    node: NodeInfo | None
    allocation: str | None = None
    """The id of the gang's or hold's allocation that the worker is dedicated to."""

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
    grace_s: float | None = None
    """The termination grace that the pod asks for, once it is bound."""

    protected_until: float = 0
    """Set by `DepartureTracker` when a disruption budget has refused to evict the pod."""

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

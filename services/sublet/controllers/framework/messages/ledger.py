"""The task events that the ledger gets, and its report: each pool's demand, and what each worker runs."""

from dataclasses import dataclass, field
from typing import Annotated

from sublet.api.envelope import Cause
from sublet.api.events import DemandEvent
from sublet.controllers.framework.messages.gangs import Gang
from sublet.controllers.framework.replication import Delta
from sublet.controllers.framework.serialization import Tagged, stored_as

INTERRUPTIONS_KEPT_S = 600


@dataclass(slots=True)
class TaskEventBatch:
    """From the intake to one shard of the ledger: valid task events, each with its time.

    The intake puts one tenant's events in a batch, but earlier releases have mixed them.
    """

    shard: int
    events: list[tuple[Annotated[DemandEvent, Tagged], float, Cause]]
    places: list[tuple[int, int, float]] = field(default_factory=list)
    """For each event, the partition, offset and time of its record, which a dead letter would need.
    Only a batch from the shared topics has these."""


@dataclass(frozen=True, slots=True)
class Uncertainty:
    """Why a pool's reported demand may be wrong."""

    reason: str
    message: str


@dataclass(frozen=True, slots=True)
class Demand:
    open: int
    """The slots that the pool's open tasks need, not counting tasks with a placement."""
    blind: bool
    """Whether no `task-started` has ever named one of the pool's workers."""
    cause: Cause
    waiting: int = 0
    typical_s: float = 0
    """How long the pool's latest tasks ran, or zero if none has ended."""
    uncertainty: Uncertainty | None = None
    max_workers: int | None = None
    """The most workers that the pool's queue can keep busy."""
    polled: bool = False
    """Whether readings of the queue say which workers are busy, so that one may have taken a task since."""
    rebalances: bool = False
    """Whether even a worker that is known to have work may be stopped, since it hands that work over."""
    holds: bool = False
    """Whether the pool must keep its workers, because its queue has no current reading."""
    falls_back: bool = False
    """Whether the reading has failed or is overdue, so that `fallbackReplicas` applies."""

    @property
    def sheds(self) -> bool:
        """Whether surplus workers are stopped by SIGTERM although they count as busy."""
        return self.polled and not self.holds and (self.blind or self.rebalances)

    def presumes_busy(self, *, drains_on_sigterm: bool) -> bool:
        """Whether every ready worker counts as busy. A count of waiting tasks omits those that run."""
        return self.blind and (self.open > 0 or self.polled or self.holds or drains_on_sigterm)


@dataclass(frozen=True, slots=True)
class Activity:
    """What a worker runs."""

    tasks: tuple[str, ...] = ()
    priority: int = 0
    """The highest priority among the tasks."""
    began: float = 0
    """The sum of the tasks' start times, each moved earlier by what that task lost to earlier evictions."""
    since: float = 0
    """When the oldest task started."""
    retired: bool = False
    """Whether Sublet's own queue has given the worker its last task."""
    traceparents: tuple[str, ...] = ()
    """The trace contexts of the sampled tasks."""
    unsure: bool = False
    """Whether the worker may run a task whose start was lost, or that another worker has started too."""
    passed_over: bool = False
    """Whether `unsure` is set only because new tasks keep waiting while earlier ones ran elsewhere."""
    has_work: bool = False
    """Whether the latest `queue-depth` names the worker as busy."""

    @property
    def is_working(self) -> bool:
        """Whether the worker is known to be busy, and not only presumed to be."""
        return self.has_work or bool(self.tasks)

    def work_at(self, time: float) -> float:
        """The seconds of work that these tasks will have lost if the worker is evicted then."""
        return len(self.tasks) * time - self.began


@dataclass(frozen=True, slots=True)
class JobTask:
    """The task that a seat's Job will run."""

    task: str
    attempt: int
    payload: str
    traceparent: str | None
    index: int = 0
    hosts: tuple[str, ...] = ()


@dataclass(slots=True)
class DemandReport:
    """A full report covers only the tenants of its shard."""

    shard: int
    full: bool = False
    demand: Annotated[dict[str, Demand], stored_as("pools")] = field(default_factory=dict)
    activity: Annotated[Delta[Activity], stored_as("workers")] = field(default_factory=dict)
    job_tasks: Annotated[Delta[JobTask], stored_as("assignments")] = field(default_factory=dict)
    """By `tenant/seat`."""
    gangs: Delta[Gang] = field(default_factory=dict)
    interruptions: dict[str, dict[str, float]] = field(default_factory=dict)
    """By worker, the external tasks that were recently interrupted on it, with when the ledger learned so."""

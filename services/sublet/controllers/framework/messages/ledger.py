"""What the ledger reads and reports."""

from dataclasses import dataclass, field
from typing import Annotated

from sublet.api.envelope import Cause
from sublet.api.events import DemandEvent
from sublet.controllers.framework.messages.gangs import Gang
from sublet.controllers.framework.serialization import Tagged, stored_as

INTERRUPTIONS_KEPT_S = 600


@dataclass(slots=True)
class TaskEventBatch:
    """From the intake to one shard of the ledger: valid task events, each with its time."""

    shard: int
    events: list[tuple[Annotated[DemandEvent, Tagged], float, Cause]]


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
    demand: Annotated[dict[str, Demand], stored_as("pools")] = field(default_factory=dict)
    activity: Annotated[dict[str, Activity | None], stored_as("workers")] = field(default_factory=dict)
    job_tasks: Annotated[dict[str, JobTask | None], stored_as("assignments")] = field(default_factory=dict)
    """By `tenant/seat`."""
    gangs: dict[str, Gang | None] = field(default_factory=dict)
    interruptions: dict[str, dict[str, float]] = field(default_factory=dict)
    """By worker, the external tasks that were lately cut short on it, each with when that was heard of."""

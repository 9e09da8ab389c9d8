"""The events that Sublet writes to announce its decisions."""

from bisect import bisect
from itertools import accumulate
from typing import Annotated, Literal

import orjson
from pydantic import AfterValidator, AwareDatetime, Field

from sublet.api.events.base import LARGEST_DATA_BYTES, Attempt, Event, TaskEvent
from sublet.api.events.inbound import FAIL_FAST
from sublet.api.units import Name, Quantities

NAME_IN_USE = "NameInUse"
"""The reason for refusing a submission whose name another task has. That other task is not affected."""
CURED_BY_A_POOL = frozenset(
    {"UnknownTenant", "NoPool", "UnknownPool", "NoPoolWithToken", "TokenNeeded", "TooLarge", "TooManyWorkers"}
)
"""The reasons for refusing a submission that may simply have arrived before its Tenant or Pool."""
REMOVED_AS_IDLE = "RemovedAsIdle"
POD_EVICTED = "Evicted"
"""The reason for which the task of a tenant's own pod ends when Sublet has evicted the pod."""
Natural = Annotated[int, Field(ge=0, lt=2**63)]
FinalOutcome = Literal["succeeded", "failed", "cancelled", "oom", "refused", "expired"]
WorkerState = Literal["starting", "ready", "leaving", "gone"]


class Explained(Event):
    """An event that Sublet writes. Each one says why it happened."""

    reason: str
    """Why this happened, as one CamelCase word for programs."""
    message: str
    """Why this happened, as one sentence for people."""


class TaskRouted(Explained, TaskEvent):
    """Sublet has chosen the pool for an attempt at a task whose tenant has several pools."""

    name = "task-routed"

    pool: Name
    attempt: Attempt


class TaskPlaced(Explained, TaskEvent):
    """All the dedicated workers of a task with a `placement` are ready, so the task can start on them."""

    name = "task-placed"

    pool: Name
    attempt: Attempt
    workers: list[Name]
    """The workers' pod names, in the order of their indexes."""
    nodes: list[Name]
    """The node of each worker, in the same order."""


class TaskEnded(Explained, TaskEvent):
    """A task was refused, has expired, has its final outcome in Sublet's own queue, or has lost its pod."""

    name = "task-ended"

    outcome: FinalOutcome


class ReplicaChange(Explained):
    """Sublet has scaled a pool up or down."""

    name = "replica-change"

    pool: Name
    tenant: Name
    replicas: Natural
    """How many workers the pool has from now on."""
    previous: Natural
    remove: list[Name]
    """The idle workers that are being removed."""


class WorkerChanged(Explained):
    """A worker has a new state, node, size or failure. It counts against capacity until it is `gone`."""

    name = "worker-changed"

    worker: Name
    pool: Name
    tenant: Name
    node: Name | None = None
    flavor: Name | None = None
    """The flavor of its node, in a grid that has flavors."""
    state: WorkerState
    dedicated: bool = False
    """Whether the worker was started for one task, which `task-placed` will name. It must take no other."""
    gang: Name | None = None
    """For a tenant's own pod, its label `sublet.dev/gang`."""
    requests: Quantities | None = None
    """The pod's actual requests, after LimitRanges, sidecars and other admission changes."""
    failure: str | None = None
    """Kubernetes' reason, such as `ImagePullBackOff`, while the pod cannot start or keeps crashing."""


class Notice(Explained):
    """A borrowed worker must finish its tasks by the deadline or be evicted, or that notice is withdrawn."""

    name = "notice"

    worker: Name
    pool: Name
    tenant: Name
    claimant: Name | None = None
    """The tenant that is reclaiming the capacity."""
    department: Name | None = None
    """The claimant's department, if the capacity lies in that one's reservation and not in the claimant's."""
    deadline: AwareDatetime
    state: Literal["served", "withdrawn"]
    protected: bool = False
    """Whether a disruption budget has earned the worker a second grace. After that, the budget is ignored."""


def _as_many_as_fit(names: list[str]) -> list[str]:
    """A tenant can report any number of tasks on a worker, but the eviction must still fit in a record."""
    sizes = accumulate(len(orjson.dumps(name)) + 1 for name in names)
    return names[: bisect(list(sizes), LARGEST_DATA_BYTES)]


class Eviction(Explained):
    """A worker is being removed although it may be busy.

    With the reason `RemovedAsIdle` there was no notice: the pod was already terminating when Sublet learned
    of its task.

    If a disruption budget refuses the eviction, the notice is `withdrawn`, and a second one may follow.
    """

    name = "eviction"

    worker: Name
    namespace: Name
    uid: str | None = None
    node: Name
    pool: Name | None = None
    """The worker's pool. It is absent when `NodeOverloaded` or `ProdOverloaded` moves a pod that is no
    worker."""
    tenant: Name | None = None
    claimant: Name | None = None
    """The tenant that is reclaiming the capacity."""
    department: Name | None = None
    """The claimant's department, if the capacity lies in that one's reservation and not in the claimant's."""
    claimant_pool: Name | None = None
    claimant_pod: Name | None = None
    """The claimant's pending pod that waits for this capacity, if that pod already exists."""
    tasks: Annotated[list[Name], FAIL_FAST, AfterValidator(_as_many_as_fit)]
    """The tasks that the worker was running, up to 512 KiB of names."""


class Reservation(Explained):
    """How much of a tenant's reservation is in force, and whether the tenant has waited too long for it.

    Sublet writes one when any of this changes. While `overduePool` is set, `reason` and `message` say why
    that pool waits. Otherwise they say why `inForce` differs from `reserved`, or the reason is `Covered`.
    """

    name = "reservation"

    tenant: Name
    reserved: Quantities
    """The reservation that the policy asks for at present."""
    in_force: Quantities
    """What the tenant can reclaim from borrowers. Whatever it holds beyond this counts as borrowed."""
    overdue_pool: Name | None = None
    """The pool that has waited longest for a Ready worker beyond the promised time, if any has."""
    own_topic: bool | None = None
    """True while the tenant's events come from its own topic, and not from the shared ones."""
    topic_changed: bool | None = None
    """True in the event that announces a switch to the tenant's own topic, or back."""


class HoldChanged(Explained, TaskEvent):
    """Nodes are being drained for an exclusive task, have been granted to it, or are free again.

    The `reason` of a release is `Ended`, `Retry`, `Yielded` or `NodeLost`.
    """

    name = "hold"

    nodes: list[Name]
    state: Literal["draining", "granted", "released", "refused"]


class DeadLetter(Explained):
    """Sublet could not read a record, and has skipped it."""

    name = "dead-letter"

    topic: str
    partition: Natural
    offset: Natural
    original: str
    """The record's value in Base64."""
    truncated: bool = False
    """Whether `original` was cut short. It is left empty if the record may contain a payload."""


FROM_SUBLET: tuple[type[Event], ...] = (
    TaskRouted,
    TaskPlaced,
    TaskEnded,
    ReplicaChange,
    WorkerChanged,
    Notice,
    Eviction,
    Reservation,
    HoldChanged,
    DeadLetter,
)

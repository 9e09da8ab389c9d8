"""The data of every public event. Each has its own topic, and `envelope` wraps it as a CloudEvent."""

from bisect import bisect
from itertools import accumulate
from typing import Annotated, ClassVar, Literal

import orjson
from pydantic import AfterValidator, AwareDatetime, BaseModel, ConfigDict, Field, GetPydanticSchema, JsonValue
from pydantic.alias_generators import to_camel

from sublet.api.exact_json import ExactJson, dumps
from sublet.api.units import Duration, Name, Priority, Quantities, Quantity

LARGEST_EVENT_BYTES = 2**20
"""Of a record's value. Kafka takes about as much by default."""
LARGEST_DATA_BYTES = LARGEST_EVENT_BYTES // 2
"""Of what Sublet publishes for a tenant, which leaves room for the rest of the record."""
LARGEST_PAYLOAD_BYTES = 64 * 1024
"""Of a payload or a result, as JSON. It must fit in an environment variable."""

_FIRST_FAULT = GetPydanticSchema(lambda source, handler: {**handler(source), "fail_fast": True})
"""For what applications fill: to list every fault of a large collection takes seconds."""
Amounts = Annotated[Quantities, _FIRST_FAULT]

TenantName = Annotated[Name, Field(pattern=r"^[^/]+$")]
NAME_IN_USE = "NameInUse"
"""The reason for refusing a submission because another task has its name. That other task goes on."""
CURED_BY_A_POOL = frozenset(
    {"UnknownTenant", "NoPool", "UnknownPool", "NoPoolWithToken", "TokenNeeded", "TooLarge", "TooManyWorkers"}
)
"""The reasons for refusing a submission that may only have come before its Pool."""
LAST_ATTEMPT = 2**31 - 1
Attempt = Annotated[int, Field(ge=0, le=LAST_ATTEMPT)]
Natural = Annotated[int, Field(ge=0, lt=2**63)]
Outcome = Literal["succeeded", "failed", "cancelled", "oom", "evicted"]
FinalOutcome = Literal["succeeded", "failed", "cancelled", "oom", "refused", "expired"]
WorkerState = Literal["starting", "ready", "leaving", "gone"]
Topology = Literal["Arbitrary", "SingleHost", "DifferentHosts", "SameZone"]


class Data(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
    )


class Event(Data):
    name: ClassVar[str]


class Placement(Data):
    """Where a task must run. It gets workers of its own there, which go when it ends."""

    select: str | None = None
    """A CEL expression over `node.name`, `.labels`, `.values`, `.usage` and `.allocatable`."""
    count: Annotated[int, Field(ge=1, lt=2**31)] = 1
    """Workers that start together or not at all."""
    topology: Topology = "Arbitrary"
    exclusive: bool = False
    """Whether nothing else may run on its nodes. Each worker has a node, unless all are on a `SingleHost`."""
    drain_timeout: Duration | None = None
    """After this wait for its nodes, borrowed workers there and the tenant's own get notice."""
    bare: bool = False
    """For an exclusive task: no worker is started, and the nodes are held while its submitter renews."""

    @property
    def hosts(self) -> int | None:
        """How many nodes it takes, where that is fixed."""
        if self.topology == "SingleHost":
            return 1
        return self.count if self.exclusive or self.topology == "DifferentHosts" else None


class TaskEvent(Event):
    task: Name
    """Unique within its tenant."""
    tenant: TenantName


class TaskSubmitted(TaskEvent):
    """A task waits for a worker."""

    name = "task-submitted"

    pool: Name | Annotated[list[Name], Field(min_length=1), _FIRST_FAULT] | None = None
    """Its pool, or the pools to choose from. The default is all of the tenant's."""
    job: Name | None = None
    """A name by which tasks can be cancelled together."""
    kind: Name | None = None
    """Tasks of one kind are expected to need much the same memory."""
    key: Name | None = None
    """Names work that comes again, and is expected to need the memory that it did before."""
    priority: Priority = 0
    """Higher runs first and is evicted last, among the tenant's own tasks."""
    requests: Amounts = Field(default_factory=dict)
    """The least that its slot must have."""
    token: Name | None = None
    """It runs only in pools and on nodes that carry this token."""
    placement: Placement | None = None
    max_attempts: Annotated[Attempt, Field(ge=1)] = 3
    """In Sublet's own queue, how often it may be tried."""
    timeout: Annotated[Duration, Field(gt=0)] | None = None
    """For each attempt."""
    not_before: AwareDatetime | None = None
    """When an external queue will first hand it out. Sublet's own queue refuses a task that has this."""
    payload: ExactJson = None
    """For the worker. At most 64 KiB as JSON. It is left out where Sublet publishes a gateway's task."""


class TaskStarted(TaskEvent):
    """A worker has taken a task."""

    name = "task-started"

    worker: Name
    """The pod's name."""
    attempt: Attempt | None = None
    """It orders the events of a task that is retried. Without it, their times do."""
    concurrency: Annotated[int, Field(ge=1, lt=2**31)] | None = None
    """How many tasks this worker runs at once. The default is its Pool's `worker.concurrency`."""


class TaskFinished(TaskEvent):
    """An attempt is over. Every outcome but `evicted` ends the task."""

    name = "task-finished"

    outcome: Outcome = "succeeded"
    worker: Name | None = None
    attempt: Attempt | None = None
    peak_memory: Quantity | None = None
    """The most that the attempt used, from which routing learns."""


class QueueDepth(Event):
    """How many tasks a pool has, for an application that writes no event for each. The newest wins."""

    name = "queue-depth"

    tenant: TenantName
    pool: Name
    waiting: Annotated[int, Field(ge=0, lt=2**53)]
    running: Annotated[int, Field(ge=0, lt=2**53)] | None = None


CLOCK_SKEW_S = 10
"""How far clocks may differ. A `node-metric` that is dated further ahead is ignored."""


class PodReading(Data):
    name: Name
    namespace: Name = "default"
    uid: str | None = None
    usage: Amounts
    priority: Priority | None = None
    prod: bool | None = None
    evictable: bool | None = None


class NodeMetric(Event):
    """What a node uses at the event's time. Anyone may write these."""

    name = "node-metric"

    node: Name
    allocatable: Amounts = Field(default_factory=dict)
    usage: Amounts = Field(default_factory=dict)
    """Its `cpu` and `memory`."""
    labels: Annotated[dict[str, str], _FIRST_FAULT] | None = None
    unschedulable: bool | None = None
    values: Annotated[dict[Name, float], Field(max_length=100), _FIRST_FAULT] = Field(default_factory=dict)
    """Up to 100 other measurements, such as a latency. Each stands until it is stale or sent again."""
    pods: Annotated[list[PodReading], _FIRST_FAULT] | None = None
    """What each pod uses, for a grid's `balance`."""


class Explained(Event):
    """An event that Sublet writes."""

    reason: str
    """One CamelCase word, for programs."""
    message: str
    """One sentence, for people."""


class TaskRouted(Explained, TaskEvent):
    """Which pool an attempt goes to, where the tenant has several."""

    name = "task-routed"

    pool: Name
    attempt: Attempt


class TaskPlaced(Explained, TaskEvent):
    """The workers that a task with a `placement` has for itself are all ready, and it is to run on them."""

    name = "task-placed"

    pool: Name
    attempt: Attempt
    workers: list[Name]
    """By index."""
    nodes: list[Name]
    """Each worker's."""


class TaskEnded(Explained, TaskEvent):
    """A task is refused or has expired, or Sublet's own queue has had the last word on it."""

    name = "task-ended"

    outcome: FinalOutcome


class ReplicaChange(Explained):
    """A pool has a new number of workers."""

    name = "replica-change"

    pool: Name
    tenant: Name
    replicas: Natural
    """The workers that the pool has from now on."""
    previous: Natural
    remove: list[Name]
    """The idle workers that go."""


class WorkerChanged(Explained):
    """A worker has a new state, node, size or failure. It holds room until it is `gone`."""

    name = "worker-changed"

    worker: Name
    pool: Name
    tenant: Name
    node: Name | None = None
    state: WorkerState
    dedicated: bool = False
    """Whether it was started for one task, which `task-placed` will name. It is to take no other."""
    requests: Quantities | None = None
    """What its pod really requests, after LimitRanges, sidecars and other admission."""
    failure: str | None = None
    """Kubernetes' reason, such as `ImagePullBackOff`, while its pod cannot start or keeps crashing."""


class Notice(Explained):
    """A borrowed worker must finish by the deadline, or need not after all."""

    name = "notice"

    worker: Name
    pool: Name
    tenant: Name
    claimant: Name | None = None
    """The tenant that takes its room back."""
    deadline: AwareDatetime
    state: Literal["served", "withdrawn"]
    protected: bool = False
    """Whether a disruption budget has added a second grace to the claimant's wait. It then stops nothing."""


def _as_many_as_fit(names: list[str]) -> list[str]:
    """A tenant can claim any number of tasks for a worker, and its eviction must still fit in a record."""
    sizes = accumulate(len(orjson.dumps(name)) + 1 for name in names)
    return names[: bisect(list(sizes), LARGEST_DATA_BYTES)]


REMOVED_AS_IDLE = "RemovedAsIdle"


class Eviction(Explained):
    """A worker is taken away although it may be busy.

    With the reason `RemovedAsIdle` it had no notice: its pod was ending before Sublet heard of its task.

    If a disruption budget then refuses, its notice is `withdrawn`, and it may be served a second one.
    """

    name = "eviction"

    worker: Name
    namespace: Name
    uid: str | None = None
    node: Name
    pool: Name | None = None
    """Absent for a pod that is no worker, which `NodeOverloaded` and `ProdOverloaded` may move."""
    tenant: Name | None = None
    claimant: Name | None = None
    """The tenant that takes its room back."""
    claimant_pool: Name | None = None
    claimant_pod: Name | None = None
    """The claimant's pod that already exists, and that waits for this room."""
    tasks: Annotated[list[Name], AfterValidator(_as_many_as_fit)]
    """Those that it was running, up to 512 KiB of names."""


class Reservation(Explained):
    """How much of a tenant's reservation is in force, and whether it has waited longer than promised for it.

    It is written when any of this changes. While `overduePool` is set, `reason` and `message` say why that
    pool waits. Otherwise they say why `inForce` differs from `reserved`, or the reason is `Covered`.
    """

    name = "reservation"

    tenant: Name
    reserved: Quantities
    """What the policy asks for now."""
    in_force: Quantities
    """What the tenant can take back from borrowers. It borrows whatever it holds beyond this."""
    overdue_pool: Name | None = None
    """The pool that has waited longest past the promise for a Ready worker, if any has."""


class Hold(Explained, TaskEvent):
    """Nodes are locked for an exclusive task, are empty and its own, or are free again.

    The `reason` of a release is `Ended`, `Retry`, `Yielded` or `NodeLost`.
    """

    name = "hold"

    nodes: list[Name]
    state: Literal["draining", "granted", "released", "refused"]


class DeadLetter(Explained):
    """A record that could not be read."""

    name = "dead-letter"

    topic: str
    partition: Natural
    offset: Natural
    original: str
    """The record's value in Base64."""
    truncated: bool = False
    """Whether `original` is cut short. It is empty if the record may hold a payload."""


AnyTaskEvent = TaskSubmitted | TaskStarted | TaskFinished
DemandEvent = AnyTaskEvent | QueueDepth

FROM_APPLICATIONS: tuple[type[Event], ...] = (
    TaskSubmitted,
    TaskStarted,
    TaskFinished,
    QueueDepth,
    NodeMetric,
)
FROM_SUBLET: tuple[type[Event], ...] = (
    TaskRouted,
    TaskPlaced,
    TaskEnded,
    ReplicaChange,
    WorkerChanged,
    Notice,
    Eviction,
    Reservation,
    Hold,
    DeadLetter,
)
EVENTS = {event.name: event for event in (*FROM_APPLICATIONS, *FROM_SUBLET)}


def payload_text(payload: JsonValue) -> str:
    """As a command or a Job gets it."""
    return payload if isinstance(payload, str) else "" if payload is None else dumps(payload).decode()


def event_of_topic(topic: str) -> type[Event]:
    return EVENTS[topic.rpartition(".")[2]]

"""The events that applications write: their tasks, their queue depths, and measurements of nodes."""

from operator import not_
from typing import Annotated, Literal, get_args

from pydantic import AwareDatetime, Field, GetPydanticSchema

from sublet.api.events.base import Attempt, Data, Event, TaskEvent, TenantName
from sublet.api.exact_json import ExactJson, RawJson, dumps, parsed
from sublet.api.units import Duration, Name, Priority, Quantities, Quantity

CLOCK_SKEW_S = 10
"""How far clocks may differ. A `node-metric` that is dated further in the future is ignored."""
MOST_BUSY_WORKERS = 5000
"""This many names of pods fit in one event."""
FAIL_FAST = GetPydanticSchema(lambda source, handler: {**handler(source), "fail_fast": True})
"""Stops validating a collection at its first error. Listing every error of a large one takes seconds."""
Amounts = Annotated[Quantities, FAIL_FAST]
Outcome = Literal["succeeded", "failed", "cancelled", "oom", "evicted"]
Topology = Literal["Arbitrary", "SingleHost", "DifferentHosts", "SameZone"]


class Placement(Data):
    """Constrains the nodes on which a task runs. The task gets dedicated workers, which stop when it ends."""

    select: str | None = None
    """A CEL expression that a node must satisfy, over `node.name`, `.labels`, `.values`, `.usage` and
    `.allocatable`."""
    count: Annotated[int, Field(ge=1, lt=2**31)] = 1
    """How many workers the task needs. They start all together or not at all."""
    topology: Topology = "Arbitrary"
    """How the workers are spread over nodes."""
    exclusive: bool = False
    """Whether the task needs its nodes to itself. Each worker gets a node, except with `SingleHost`."""
    drain_timeout: Duration | None = None
    """How long the nodes may drain before borrowed workers there, and the tenant's own, get notice."""
    bare: bool = False
    """Whether an exclusive task starts no worker, and only holds the nodes while its submitter renews it."""

    @property
    def hosts(self) -> int | None:
        """How many nodes the task takes, or None if the topology leaves that open."""
        if self.topology == "SingleHost":
            return 1
        return self.count if self.exclusive or self.topology == "DifferentHosts" else None


class PodTerms(Data):
    """The terms on which a tenant's own pod is admitted."""

    preemptible: bool = True
    """If not, the pod is admitted only inside its tenant's reservation."""
    gang: Name | None = None
    """Its label `sublet.dev/gang`."""
    gang_size: int | None = None
    """Its annotation `sublet.dev/gang-size`."""
    pod_set: Name | None = None
    """The same for those pods of a Pool that are alike in requests, constraints, dependencies and images."""


class TaskSubmitted(TaskEvent):
    """A task was queued, and waits for a worker."""

    name = "task-submitted"

    pool: Name | Annotated[list[Name], Field(min_length=1), FAIL_FAST] | None = None
    """The pool to run in, or several for Sublet to choose from. The default is all of the tenant's."""
    job: Name | None = None
    """A group name, by which several tasks can be cancelled together."""
    kind: Name | None = None
    """A category for routing. Tasks of one kind are expected to need about the same memory."""
    key: Name | None = None
    """Identifies recurring work. A task is expected to need as much memory as earlier ones with its key."""
    priority: Priority = 0
    """Among a tenant's tasks, those of a higher priority run first and are evicted last."""
    requests: Amounts = Field(default_factory=dict)
    """The resources that the task needs. Its slot in a worker must have at least this much."""
    token: Name | None = None
    """Restricts the task to the pools and nodes that carry this token."""
    placement: Placement | None = None
    max_attempts: Annotated[Attempt, Field(ge=1)] = 3
    """How often the task may be tried. This applies only in Sublet's own queue."""
    timeout: Annotated[Duration, Field(gt=0)] | None = None
    """How long each attempt may run."""
    not_before: AwareDatetime | None = None
    """When an external queue will first hand the task out. Sublet's own queue refuses such a task."""
    own_pod: PodTerms | None = None
    """Sublet sets this if the task is a pod that a Pool's `selector` has. Elsewhere it has no effect."""
    payload: ExactJson = None
    """The worker's input, at most 64 KiB as JSON. Sublet omits it when it publishes a gateway's task."""


class TaskStarted(TaskEvent):
    """A worker has taken a task."""

    name = "task-started"

    worker: Name
    """The name of the worker's pod."""
    attempt: Attempt | None = None
    """The attempt's number, which orders a retried task's events. Without it, their times are used."""
    concurrency: Annotated[int, Field(ge=1, lt=2**31)] | None = None
    """How many tasks this worker runs at once. The default is its Pool's `worker.concurrency`."""


class TaskFinished(TaskEvent):
    """An attempt at a task is over. Every outcome but `evicted` ends the task."""

    name = "task-finished"

    outcome: Outcome = "succeeded"
    worker: Name | None = None
    attempt: Attempt | None = None
    peak_memory: Quantity | None = None
    """The most memory that the attempt used. Sublet routes similar tasks by it."""


class ReadFailure(Data):
    """Why a pool's queue, or one of its queues, cannot be read."""

    reason: Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9]{0,63}$")]
    """One word in CamelCase, such as `Unreachable`. It becomes the reason of the Pool's `DemandKnown`."""
    message: Annotated[str, Field(max_length=1024)] = ""
    counted: Annotated[int, Field(ge=0, lt=2**53)] = 0
    """The waiting and running tasks in those of the pool's queues that could be read."""


class QueueDepth(Event):
    """The length of a pool's queue, for an application that does not report each task. The newest counts."""

    name = "queue-depth"

    tenant: TenantName
    pool: Name
    waiting: Annotated[int, Field(ge=0, lt=2**53)]
    running: Annotated[int, Field(ge=0, lt=2**53)] | None = None
    busy: Annotated[list[Name], Field(max_length=MOST_BUSY_WORKERS), FAIL_FAST] | None = None
    """The pods of the workers that are known to have work, up to 5,000."""
    others_idle: bool = Field(default=True, exclude_if=bool)
    """With `busy`, whether every other worker is known to be idle. If not, those may have work, and the ones
    that are surplus get SIGTERM and their own termination grace."""
    rebalances: bool = Field(default=False, exclude_if=not_)
    """With `busy`, whether a worker that stops hands its work to the others, as a Kafka consumer does. Then
    even a busy worker gets SIGTERM if it is surplus, after the idle ones."""
    max_workers: Annotated[int, Field(ge=1, lt=2**31)] | None = None
    """The most workers that the queue can keep busy, such as its number of partitions."""
    valid_for: Annotated[Duration, Field(gt=0)] | None = None
    """How long this reading holds unless another follows. The default is 5 minutes, or three of the usual
    intervals if that is longer."""
    failure: ReadFailure | None = None
    """Set while the queue cannot be read. Sublet then ignores the counts above and keeps the pool's workers.
    Repeat the last good `waiting`, but at least 1, so that no other consumer takes the queue for empty."""


class PodReading(Data):
    name: Name
    namespace: Name = "default"
    uid: str | None = None
    usage: Amounts
    priority: Priority | None = None
    prod: bool | None = None
    evictable: bool | None = None


class NodeMetric(Event):
    """A node's measurements at the time of the event. Any producer may write these."""

    name = "node-metric"

    node: Name
    allocatable: Amounts = Field(default_factory=dict)
    usage: Amounts = Field(default_factory=dict)
    """How much `cpu` and `memory` is in use on the node."""
    labels: Annotated[dict[str, str], FAIL_FAST] | None = None
    unschedulable: bool | None = None
    values: Annotated[dict[Name, float], Field(max_length=100), FAIL_FAST] = Field(default_factory=dict)
    """Up to 100 custom measurements, such as a latency. Each is valid until it is stale or replaced."""
    pods: Annotated[list[PodReading], FAIL_FAST] | None = None
    """The usage of each pod on the node, which a Grid's `balance` needs."""


AnyTaskEvent = TaskSubmitted | TaskStarted | TaskFinished
DemandEvent = AnyTaskEvent | QueueDepth
FROM_APPLICATIONS: tuple[type[Event], ...] = (*get_args(DemandEvent), NodeMetric)


def payload_text(payload: object) -> str:
    """The payload as a command or a Job receives it: a string as it is, and any other value as JSON."""
    if isinstance(payload, RawJson) and payload.text.startswith(b'"'):
        payload = parsed(payload)
    return payload if isinstance(payload, str) else "" if payload is None else dumps(payload).decode()

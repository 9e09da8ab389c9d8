"""The bodies of the gateway's requests and responses. Their docstrings appear in its OpenAPI document."""

from typing import Annotated, Literal, Self

from pydantic import AwareDatetime, BaseModel, Field, JsonValue, model_validator

from sublet.api.events import LARGEST_PAYLOAD_BYTES, Attempt, Event, FinalOutcome, TaskSubmitted
from sublet.api.exact_json import ExactJson, dumps
from sublet.api.units import Duration, Name, Quantity

DEFAULT_ADDRESS = "127.0.0.1:8470"
LARGEST_BODY_BYTES = 4 * 2**20
LARGEST_BATCH = 1000
SHORTEST_WAIT_S = 1
LONGEST_WAIT_S = 60
LONGEST_MESSAGE = 1000

Wait = Annotated[Duration, Field(description=f"How long to wait for a change, up to {LONGEST_WAIT_S} s.")]
AttemptOutcome = Literal["succeeded", "failed", "oom", "evicted"]
ReleaseOutcome = Literal["succeeded", "failed", "cancelled"]


class Body(BaseModel):
    model_config = Event.model_config


class TaskStatus(Body):
    task: str
    tenant: str
    state: Literal["waiting", "running", "ended"]
    pool: str | None = None
    attempt: int = 0
    """How many attempts have begun."""
    worker: str | None = None
    """The worker of the latest attempt."""
    outcome: FinalOutcome | None = None
    reason: str | None = None
    message: str | None = None
    result: ExactJson = None
    """The result that the worker of the last attempt reported."""


class Lease(Body):
    """A worker's right to run one attempt of a task."""

    task: str
    tenant: str
    pool: str
    attempt: int
    lease: float
    """How many seconds the worker has to renew the lease."""
    job: str | None = None
    kind: str | None = None
    key: str | None = None
    timeout: float | None = None
    payload: ExactJson = None
    traceparent: str | None = None
    index: int = 0
    """This worker's index among the workers of a task with a `placement`."""
    hosts: list[str] = Field(default_factory=list)
    """The nodes of those workers, in the order of their indexes."""
    addresses: list[str] = Field(default_factory=list)
    """The IP addresses of their pods in the same order, if every pod has one."""


class HoldStatus(Body):
    task: str
    tenant: str
    state: Literal["waiting", "draining", "granted", "ended"]
    nodes: list[str] = Field(default_factory=list)
    since: AwareDatetime
    """When the hold was requested."""
    lease: float
    """How many seconds the caller has to renew a bare hold, whatever its state."""
    deadline: AwareDatetime | None = None
    """When a claimant will take the nodes back, if the hold is under notice."""
    outcome: FinalOutcome | None = None
    reason: str | None = None
    """Why the hold is waiting, or why it ended."""
    message: str | None = None


class HoldList(Body):
    holds: list[HoldStatus]
    """The holds that have not ended, in the order in which they are served."""


class Renewal(Body):
    lease: float
    deadline: AwareDatetime | None = None
    """When the worker will be evicted, if it is under notice."""


class WorkerStatus(Body):
    worker: str
    tenant: str
    pool: str
    concurrency: int
    single_task: bool = False
    """Whether the worker is a Job's pod, which should exit after its one task."""


class Refusal(Body):
    reason: str
    """One CamelCase word, for programs."""
    message: str


class Health(Body):
    bus: bool
    """Whether the gateway's last attempt to use Kafka succeeded."""


class Batch(Body):
    tasks: list[TaskSubmitted] = Field(max_length=LARGEST_BATCH)


class BatchStatus(Body):
    tasks: list[TaskStatus]
    """The statuses in the order of the request. A task that was not accepted has the outcome `refused`."""


class TaskQuery(Body):
    tenant: Name
    task: Name
    wait: Wait = 0


class Cancellation(Body):
    tenant: Name
    task: Name | None = None
    job: Name | None = None
    id: Name | None = None
    """An idempotency key. A repeat with the same one gets the same count, and cancels no newer task."""

    @model_validator(mode="after")
    def _one_or_the_other(self) -> Self:
        if (self.task is None) == (self.job is None):
            raise ValueError("needs either task or job, and not both")
        return self


class CancelledTasks(Body):
    tasks: int
    """How many open tasks were cancelled."""


class WorkerQuery(Body):
    worker: Name | None = None
    """The name of the worker's pod. It is needed only if the token is not bound to a pod."""


class NextClaim(Body):
    claim: Name
    """An idempotency key that the worker chooses. Repeat it until it gets a lease, and never use it again."""
    wait: Wait = 0


class Claim(NextClaim):
    tenant: Name
    worker: Name


class HeldLease(Body):
    tenant: Name
    worker: Name
    task: Name
    attempt: Attempt


class RenewalRequest(HeldLease):
    deadline: AwareDatetime | None = None
    """The eviction deadline that the worker already knows. The wait ends when the deadline changes."""
    wait: Wait = 0


class Report(HeldLease):
    outcome: AttemptOutcome = "succeeded"
    """How the attempt ended. `evicted` hands the task back, and does not count as an attempt."""
    peak_memory: Quantity | None = None
    result: ExactJson = None
    """The task's result, at most 64 KiB as JSON."""
    message: str | None = Field(None, max_length=LONGEST_MESSAGE)
    next: NextClaim | None = None
    """Claims the next task in the same request."""


class Receipt(Body):
    next: Lease | None = None


class HoldQuery(Body):
    tenant: Name


class NamedHold(HoldQuery):
    task: Name


class HoldRenewal(NamedHold):
    known: HoldStatus | None = None
    """The status that the caller received last. The wait ends when the status changes."""
    wait: Wait = 0


class HoldRelease(NamedHold):
    outcome: ReleaseOutcome = "succeeded"


def why_too_large(field: str, value: JsonValue) -> str | None:
    """The error message for a payload or a result that is above the limit, or else None."""
    if value is None or (size := len(dumps(value))) <= LARGEST_PAYLOAD_BYTES:
        return None
    return (
        f"{field} is {size:,} bytes as JSON, and the limit is {LARGEST_PAYLOAD_BYTES:,}. "
        "Store it elsewhere, and pass its address."
    )

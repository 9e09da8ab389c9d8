"""What the gateway is asked, and what it answers."""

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

Wait = Annotated[Duration, Field(description=f"How long to wait. It is cut to {LONGEST_WAIT_S} s.")]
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
    """How many have begun."""
    worker: str | None = None
    """The latest attempt's."""
    outcome: FinalOutcome | None = None
    reason: str | None = None
    message: str | None = None
    result: ExactJson = None
    """What the worker of the last attempt gave."""


class Lease(Body):
    """A worker's right to run one attempt of a task."""

    task: str
    tenant: str
    pool: str
    attempt: int
    lease: float
    """Seconds within which it must be renewed."""
    job: str | None = None
    kind: str | None = None
    key: str | None = None
    timeout: float | None = None
    payload: ExactJson = None
    traceparent: str | None = None
    index: int = 0
    """This worker's, among those of a task with a `placement`."""
    hosts: list[str] = Field(default_factory=list)
    """Their nodes, by index."""
    addresses: list[str] = Field(default_factory=list)
    """Their pods' IP addresses, by index, where the cluster has given all of them one."""


class HoldStatus(Body):
    task: str
    tenant: str
    state: Literal["waiting", "draining", "granted", "ended"]
    nodes: list[str] = Field(default_factory=list)
    since: AwareDatetime
    """When it was asked for."""
    lease: float
    """Seconds within which a bare hold must be renewed, in every state."""
    deadline: AwareDatetime | None = None
    """When a claimant will take its nodes back, if it is under notice."""
    outcome: FinalOutcome | None = None
    reason: str | None = None
    """Why it waits, or why it ended."""
    message: str | None = None


class HoldList(Body):
    holds: list[HoldStatus]
    """Those that have not ended, in the order in which they are served."""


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
    """Whether it is a Job's pod, which should exit after its task."""


class Refusal(Body):
    reason: str
    """One CamelCase word, for programs."""
    message: str


class Health(Body):
    bus: bool
    """Whether the last use of the bus worked."""


class Batch(Body):
    tasks: list[TaskSubmitted] = Field(max_length=LARGEST_BATCH)


class BatchStatus(Body):
    tasks: list[TaskStatus]
    """In the order given. One that was not accepted has the outcome `refused`."""


class TaskQuery(Body):
    tenant: Name
    task: Name
    wait: Wait = 0


class Cancellation(Body):
    tenant: Name
    task: Name | None = None
    job: Name | None = None

    @model_validator(mode="after")
    def _one_or_the_other(self) -> Self:
        if (self.task is None) == (self.job is None):
            raise ValueError("needs either task or job, and not both")
        return self


class CancelledTasks(Body):
    tasks: int
    """How many were open."""


class WorkerQuery(Body):
    worker: Name | None = None
    """Needed only if the token is not bound to a pod."""


class NextClaim(Body):
    claim: Name
    """The worker's own id for this claim. It keeps the id until that brings a lease, and never after."""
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
    """The one that the worker knows of. The wait ends when there is another."""
    wait: Wait = 0


class Report(HeldLease):
    outcome: AttemptOutcome = "succeeded"
    """`evicted` hands the task back, and uses up no attempt."""
    peak_memory: Quantity | None = None
    result: ExactJson = None
    """At most 64 KiB as JSON."""
    message: str | None = Field(None, max_length=LONGEST_MESSAGE)
    next: NextClaim | None = None
    """Also claim the next task."""


class Receipt(Body):
    next: Lease | None = None


class HoldQuery(Body):
    tenant: Name


class NamedHold(HoldQuery):
    task: Name


class HoldRenewal(NamedHold):
    known: HoldStatus | None = None
    """The last answer. The wait ends when there is another."""
    wait: Wait = 0


class HoldRelease(NamedHold):
    outcome: ReleaseOutcome = "succeeded"


def why_too_large(field: str, value: JsonValue) -> str | None:
    """For a payload or a result."""
    if value is None or (size := len(dumps(value))) <= LARGEST_PAYLOAD_BYTES:
        return None
    return (
        f"{field} is {size:,} bytes as JSON, and the limit is {LARGEST_PAYLOAD_BYTES:,}. "
        "Store it elsewhere, and pass its address."
    )

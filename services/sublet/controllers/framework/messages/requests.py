"""The requests that gateways send to the ledger, and the ledger's replies.

A gateway keeps nothing and decides nothing. Every request can be repeated without harm, and a reply is sent
only once its effect is in the journal. A request with `wait_s` is a long poll. If nothing happens in
that time, the ledger sends no reply and the gateway answers the caller itself.
"""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from sublet.api.events import AnyTaskEvent
from sublet.api.exact_json import ExactJson
from sublet.api.gateway import HoldList, HoldStatus, Lease, Refusal, Renewal, TaskStatus, WorkerStatus
from sublet.controllers.framework.cluster import Identity
from sublet.controllers.framework.serialization import Tagged


@dataclass(frozen=True, slots=True)
class PublishEvent:
    """Applies a task event, which the ledger then publishes. Replies with the `TaskStatus`."""

    event: Annotated[AnyTaskEvent, Tagged]
    traceparent: str | None = None


@dataclass(frozen=True, slots=True)
class WatchTask:
    """Replies with the `TaskStatus`: at once if `wait_s` is zero, else once the task has ended."""

    task: str
    wait_s: float = 0


@dataclass(frozen=True, slots=True)
class CancelTasks:
    """Cancels one task, or all tasks of a job. Replies with `Cancelled` at once, however large the job."""

    task: str | None = None
    job: str | None = None
    id: str | None = None
    """An idempotency key, by default the request's id. A retry gets the first answer, and cancels no more."""


@dataclass(frozen=True, slots=True)
class IdentifyWorker:
    """Replies with the caller's `WorkerStatus`. Any shard can answer, so this needs no tenant."""

    worker: str | None = None
    """Needed only if the caller's token is not bound to a pod."""


@dataclass(frozen=True, slots=True)
class ClaimTask:
    """Replies with a `Lease`, or refuses with `Retired`. The same `claim` gets the same lease again."""

    worker: str
    claim: str
    wait_s: float


@dataclass(frozen=True, slots=True)
class RenewLease:
    """Extends a lease at once. Replies with a `Renewal` once the worker's deadline is not the one given.

    Without `wait_s` the ledger replies at once. It refuses with `LeaseLost` as soon as the attempt is over.
    """

    worker: str
    task: str
    attempt: int
    deadline: float | None = None
    wait_s: float = 0


@dataclass(frozen=True, slots=True)
class FinishAttempt:
    """Replies with `Finished`, or refuses with `LeaseLost`. `evicted` requeues the task with no penalty."""

    worker: str
    task: str
    attempt: int
    outcome: Literal["succeeded", "failed", "oom", "evicted"]
    peak_memory: float | None = None
    result: ExactJson = None
    message: str | None = None
    next_claim: str | None = None
    """Also take the next task under this claim, if one is ready. That halves a busy worker's round trips."""


@dataclass(frozen=True, slots=True)
class RenewHold:
    """Renews a bare hold. Replies with its `HoldStatus` as soon as that differs from `known`.

    Without `wait_s` the ledger replies at once.
    """

    task: str
    known: HoldStatus | None = None
    wait_s: float = 0


@dataclass(frozen=True, slots=True)
class ReleaseHold:
    """Ends an exclusive task, in either kind of queue. Replies with its `HoldStatus`.

    `cancelled` breaks any hold. The other outcomes are for the holder of a bare hold to report.
    """

    task: str
    outcome: Literal["succeeded", "failed", "cancelled"]


@dataclass(frozen=True, slots=True)
class ListHolds:
    """Replies with the tenant's `HoldList`."""


@dataclass(frozen=True, slots=True)
class CancelRequest:
    """The caller of the waiting request with this id has hung up. There is no reply."""


@dataclass(frozen=True, slots=True)
class Cancelled:
    tasks: int


@dataclass(frozen=True, slots=True)
class Finished:
    contested: bool = False
    """Whether a claimant waits, so that the scaler should see this worker idle before it claims again."""
    next: Lease | None = None


RequestBody = (
    PublishEvent
    | WatchTask
    | CancelTasks
    | IdentifyWorker
    | ClaimTask
    | RenewLease
    | FinishAttempt
    | RenewHold
    | ReleaseHold
    | ListHolds
    | CancelRequest
)
ReplyBody = (
    TaskStatus | Cancelled | WorkerStatus | Lease | Renewal | Finished | HoldStatus | HoldList | Refusal
)
"""Refusals: `Forbidden`, `UnknownWorker` and `UnknownPod` (which may only be new), `UnknownTask`,
`UnknownTenant`, `WrongQueue`, `Retired`, `LeaseLost`, `TooManyRequests`. A task that no pool can take is
accepted, and ends with the outcome `refused`."""


@dataclass(frozen=True, slots=True)
class Request:
    id: str
    """Unique among all gateways."""
    tenant: str
    question: Annotated[RequestBody, Tagged]
    caller: Identity | None = None
    """`None` where the gateway trusts everyone."""


@dataclass(slots=True)
class Requests:
    shard: int
    items: list[Request]


@dataclass(slots=True)
class Replies:
    items: list[tuple[str, Annotated[ReplyBody, Tagged]]] = field(default_factory=list)
    restarted: int | None = None
    """The number of a shard with a new leader, which does not know the long polls that were waiting."""

"""The shape of a service: inputs in, outputs out, no I/O and no clock.

The runtime drives a core from a bus, and the simulator drives the same core in virtual time.
"""

import zlib
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple, Protocol

from sublet.api.envelope import Cause, Envelope
from sublet.api.events import Event, NodeMetric, Notice
from sublet.api.policy import Policy
from sublet.controllers.framework.bus import Record
from sublet.controllers.framework.cluster import Call, CallResult, ClusterDelta, Usage
from sublet.controllers.framework.messages.balancer import BalancerReport, PodInventory
from sublet.controllers.framework.messages.gangs import ReserverReport
from sublet.controllers.framework.messages.ledger import DemandReport, TaskEventBatch
from sublet.controllers.framework.messages.observer import ClusterReport
from sublet.controllers.framework.messages.requests import Replies, Requests
from sublet.controllers.framework.messages.scaler import ActuationFailure, PlanReport
from sublet.controllers.framework.messages.warmer import WarmerReport

STALE_AFTER_S = 10
LATE_AFTER_S = 3
IN_TRANSIT_S = 5
"""How long an application's event may take, before it may be lost."""
TRANSACTION_PATIENCE_S = 5
FRESH_FOR_S = 180
"""How long a reading of a node counts."""


class Now(NamedTuple):
    time: float
    watermark: float
    """Everything that was said up to this time has been read.

    Deadlines pass on this clock. It stops while Kafka, Kubernetes or a service upstream is away, so silence
    can never be mistaken for idleness.
    """

    hidden_since: float | None = None
    """While an open Kafka transaction hides events, the time up to which all have been read."""

    @property
    def stale(self) -> bool:
        return self.time - self.watermark > STALE_AFTER_S

    @property
    def stable(self) -> float:
        """Like `watermark`, but it also stops at an open transaction, as Kafka's last stable offset does."""
        return self.watermark if self.hidden_since is None else min(self.watermark, self.hidden_since)

    @property
    def events_hidden(self) -> bool:
        """Whether a transaction has been open for too long to wait for it."""
        return self.watermark - self.stable > TRANSACTION_PATIENCE_S


def earliest(times: Iterable[float | None]) -> float | None:
    return min([time for time in times if time is not None], default=None)


class Shard(NamedTuple):
    """One of the equal parts of a service that divides its work."""

    number: int = 0
    of: int = 1

    def number_for(self, tenant: str) -> int:
        """The part that has a tenant. Stored state depends on this function."""
        return zlib.crc32(tenant.encode()) % self.of

    def has(self, tenant: str) -> bool:
        return self.number_for(tenant) == self.number


class Resync:
    """Asks for a full report: this service, or one that follows it, has just started."""


class LateNotice(NamedTuple):
    """This service's own notice may have taken more than `LATE_AFTER_S` to reach the bus."""

    notice: Notice


class WebhookState(NamedTuple):
    """Tells the actuator whether the API server reaches the webhook. It is `unsure` after a short silence."""

    state: Literal["up", "unsure", "down"]


class Emit(NamedTuple):
    """A public event to write."""

    event: Event
    cause: Cause
    linked_traces: tuple[str, ...] = ()
    """The `traceparent` of each sampled task that it strikes, such as an eviction's victims."""


TaskStage = Literal["route", "wait", "run"]


class TaskSpan(NamedTuple):
    """A stretch of a sampled task's life that is over. It becomes a span, and goes nowhere else."""

    stage: TaskStage
    traceparent: str
    since: float
    until: float
    tenant: str
    task: str
    pool: str | None
    worker: str | None
    attempt: int | None
    outcome: str | None
    reason: str | None = None


class NodeReading(NamedTuple):
    """A `node-metric` to write, dated by its sample. It is never journalled, since the next one will do."""

    event: NodeMetric
    time: float


class OperatorWarning(NamedTuple):
    """Something that an operator should know."""

    reason: str
    message: str


Message = (
    TaskEventBatch
    | ClusterReport
    | DemandReport
    | PlanReport
    | ReserverReport
    | PodInventory
    | BalancerReport
    | WarmerReport
    | ActuationFailure
    | Requests
    | Replies
)
Input = (
    Message
    | Envelope
    | Resync
    | LateNotice
    | WebhookState
    | Record
    | Policy
    | ClusterDelta
    | Usage
    | CallResult
)
Output = Message | Emit | NodeReading | OperatorWarning | TaskSpan | Call


class Controller(Protocol):
    def step(self, inputs: Sequence[Input], now: Now) -> list[Output]:
        """Read all the inputs, then decide. The first step has a full report from each service followed."""

    def next_deadline(self) -> float | None:
        """The value of `Now.watermark` at which there is something to do without any input."""

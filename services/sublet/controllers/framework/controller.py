"""A controller is a pure state machine: `step` takes inputs and the time, and returns outputs.

A controller does no I/O and reads no clock. So the runtime can drive it from Kafka and Kubernetes, and the
simulator can drive the very same code in virtual time.
"""

import math
import zlib
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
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
"""Once its watermark is this far behind, a controller stops acting."""
LATE_AFTER_S = 3
IN_TRANSIT_S = 5
"""How long an application's event may take to arrive. After that, the event may have been lost."""
TRANSACTION_PATIENCE_S = 5
LAG_PATIENCE_S = 0.5
"""How long the removal of an idle worker waits for a lagging tenant, before the worker counts as busy."""
FRESH_FOR_S = 180
"""How long a `node-metric` stays usable."""
AT_ONCE = -math.inf
"""The deadline of a controller that has left work for its next step, to keep this one short."""


class LagCause(NamedTuple):
    """Why a tenant lags. For a fault of its own topic, `detail` is a sentence that names the fault."""

    reason: Literal["Backlog", "OpenTransaction", "TopicFault"] = "Backlog"
    detail: str = ""


class Now(NamedTuple):
    time: float
    watermark: float
    """All input that was produced up to this time has been read.

    Deadlines are measured against the watermark. It stops while Kafka, Kubernetes or an upstream service is
    unreachable, so an outage is never mistaken for idleness.
    """

    hidden_since: float | None = None
    """While an open Kafka transaction hides events, the time up to which all events have been read."""

    lagging: Mapping[str, float] = MappingProxyType({})
    """The tenants whose events have been applied only up to an earlier time than `watermark`, with that time.

    A tenant lags while it has a backlog, or while a transaction is open on its own topic. The watermark goes
    on without such a tenant, so that it delays only the deadlines that concern it.
    """

    lag_causes: Mapping[str, LagCause] = MappingProxyType({})
    """Why tenants lag. A lagging tenant with no entry has a backlog."""

    def watermark_of(self, tenant: str) -> float:
        return self.lagging.get(tenant, self.watermark)

    @property
    def for_all(self) -> "Now":
        """The time for deadlines that no event could call off, which wait for no lagging tenant."""
        return Now(self.time, self.watermark, self.hidden_since) if self.lagging else self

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
    """Each step calls this several times, and a loop is three times as fast as `min` with a filter."""
    first = None
    for time in times:
        if time is not None and (first is None or time < first):
            first = time
    return first


class Shard(NamedTuple):
    """One instance of a service that divides its work by tenant."""

    number: int = 0
    of: int = 1

    def number_for(self, tenant: str) -> int:
        """Return the shard that owns a tenant. Stored state depends on this function, so never change it."""
        return zlib.crc32(tenant.encode()) % self.of

    def has(self, tenant: str) -> bool:
        return self.number_for(tenant) == self.number


class Resync:
    """Asks for a full report, because this service or one that watches it has just started."""


class LateNotice(NamedTuple):
    """Tells a controller that its own notice may have taken over `LATE_AFTER_S` to reach the bus."""

    notice: Notice


class WebhookState(NamedTuple):
    """Tells the actuator whether the API server reaches the webhook. A short silence gives `unsure`."""

    state: Literal["up", "unsure", "down"]


class Emit(NamedTuple):
    """A public event to publish."""

    event: Event
    cause: Cause
    linked_traces: tuple[str, ...] = ()
    """The `traceparent` of each sampled task that the event affects, such as an eviction's victims."""


TaskStage = Literal["route", "wait", "run"]


class TaskSpan(NamedTuple):
    """A finished stage of a sampled task, which the runtime exports as a trace span."""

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
    """A `node-metric` to publish, dated by its sample. It skips the journal, since a loss does no harm."""

    event: NodeMetric
    time: float


class OperatorWarning(NamedTuple):
    """A warning for the service's log."""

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
    | Emit
)
"""An `Emit` is a dead letter for the ledger to publish in the step that moves past its record."""
Output = Message | Emit | NodeReading | OperatorWarning | TaskSpan | Call


class Controller(Protocol):
    def step(self, inputs: Sequence[Input], now: Now) -> list[Output]:
        """Read all the inputs, then decide. The first step has a full report from each watched service."""

    def next_deadline(self) -> float | None:
        """Return the watermark at which the controller needs a step even if no input arrives.

        `AT_ONCE` waits for no watermark. Return it only if the next step will get on with the work.
        """

"""The results of an audit, and the timing errors that it tolerates."""

from collections.abc import Callable
from enum import StrEnum
from typing import NamedTuple

from sublet.api.envelope import Envelope


class Tolerance(NamedTuple):
    """Bounds on the delays that a history does not record."""

    skew_s: float = 0
    """How far clocks differ, and so how far events of different writers may be out of order."""
    lag_s: float = 0
    """How late an application's event may have reached Sublet. Infinite if some never did."""
    outage_s: float = 0
    """How long Sublet may have been unable to act, because it, Kafka or Kubernetes was down."""

    @property
    def delay_s(self) -> float:
        """How much later than a change Sublet may seem to act on it."""
        return self.skew_s + self.outage_s


EXACT = Tolerance()
RECORDED = Tolerance(skew_s=5, lag_s=30, outage_s=600)


class Rule(StrEnum):
    CAPACITY = "capacity"
    LIMIT = "limit"
    NOTICE = "notice"
    GRACE = "grace"
    ONCE = "once"
    BORROWED = "borrowed"
    CLAIMANT = "claimant"
    POD = "pod"
    RESERVATION = "reservation"
    BUSY = "busy"
    WAIT = "wait"
    OVERDUE = "overdue"
    FORGOTTEN = "forgotten"
    STARVED = "starved"
    STEADY = "steady"
    EPOCH = "epoch"
    HOLD = "hold"
    GANG = "gang"
    UNPREEMPTIBLE = "unpreemptible"


class Breach(NamedTuple):
    rule: Rule
    message: str
    envelope: Envelope
    position: int
    """The event's index among those that the auditor was given."""


class Suspicion(NamedTuple):
    """A possible breach by the current event. It becomes a `Breach` unless it is excused in time."""

    rule: Rule
    message: str
    unless: Callable[[], object] | None = None
    """Excuses the event if it returns true within the clock skew, since events may be out of order."""
    wait_s: float | None = None
    """If set, the excuse may also come later in the same instant, or up to this long after the skew."""

"""What an audit allows for, and what it can find."""

from collections.abc import Callable
from enum import StrEnum
from typing import NamedTuple

from sublet.api.envelope import Envelope


class Leeway(NamedTuple):
    """What a history cannot show of itself."""

    skew_s: float = 0
    """How far clocks differ, and so how far events of different writers may be out of order."""
    lag_s: float = 0
    """How late an application's event may have reached Sublet. Infinite if some never did."""
    outage_s: float = 0
    """How long Sublet may have held still, because it, Kafka or Kubernetes was away."""


EXACT = Leeway()
RECORDED = Leeway(skew_s=5, lag_s=30, outage_s=600)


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
    EPOCH = "epoch"
    HOLD = "hold"
    GANG = "gang"


class Breach(NamedTuple):
    rule: Rule
    message: str
    envelope: Envelope
    position: int
    """Of the event among those that the auditor was given, from 0."""


class Charge(NamedTuple):
    """What a check holds against the event at hand."""

    rule: Rule
    message: str
    unless: Callable[[], object] | None = None
    """Drops the charge if it comes true within the skew, since what excuses it may be out of order."""
    wait_s: float | None = None
    """The excuse may also come later in the same instant, and this much after."""

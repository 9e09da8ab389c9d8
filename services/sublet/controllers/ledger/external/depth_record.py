"""What the ledger keeps of a pool's latest `queue-depth`, and what follows from it.

A reading is current, then *stale* once it has outlived its `validFor`, and then *silent*. A stale reading
holds the pool still without any alarm, since that happens whenever its producer restarts.
"""

from dataclasses import dataclass, replace
from typing import Annotated

from sublet.api.events import QueueDepth
from sublet.api.units import format_time
from sublet.controllers.framework.messages.ledger import Demand, Uncertainty
from sublet.controllers.framework.serialization import stored_as


@dataclass(frozen=True, slots=True)
class DepthRecord:
    waiting: int
    running: int | None
    at: float
    last_seen: Annotated[float, stored_as("heard")]
    interval_s: float = 0
    """The time since the previous depth."""
    silent: bool = False
    busy: tuple[str, ...] | None = None
    others_idle: bool = False
    rebalances: bool = False
    max_workers: int | None = None
    valid_s: float | None = None
    failure: Uncertainty | None = None
    counted: int = 0
    """During a failure, the open tasks in the queues that can be read. The other counts are older."""
    has_sources: bool = False
    stale: bool = False
    unread: bool = False
    """Whether the pool's sources have had no reading yet."""

    @property
    def total(self) -> int:
        return max(self.waiting + (self.running or 0), self.counted)

    @property
    def polled(self) -> bool:
        return self.has_sources or self.busy is not None

    @property
    def holds(self) -> bool:
        return self.stale or self.failure is not None

    @property
    def uncertainty(self) -> Uncertainty | None:
        if self.unread:
            return Uncertainty(
                "NotReadYet", "The pool's sources have not been read yet, so it keeps its workers."
            )
        if not self.silent:
            return self.failure
        sender = (
            "Sublet's observer or your bridge, whichever reads the sources"
            if self.has_sources
            else "the program that sends it"
        )
        message = (
            f"No queue-depth has come since {format_time(self.last_seen)}, so tasks may be waiting with no "
            f"worker. Check {sender}."
        )
        return Uncertainty("DepthSilent", message)

    def says_the_same_as(self, other: "DepthRecord") -> bool:
        return other == replace(self, at=other.at, last_seen=other.last_seen, interval_s=other.interval_s)

    def amend(self, demand: Demand) -> Demand:
        """Add all but the counts to a pool's demand."""
        return replace(
            demand,
            blind=self.holds or (not self.others_idle if self.polled else demand.blind),
            max_workers=self.max_workers,
            polled=self.polled,
            rebalances=self.rebalances,
            holds=self.holds,
            falls_back=self.failure is not None or (self.silent and self.stale),
        )


def record_of(
    event: QueueDepth, known: DepthRecord | None, at: float, time: float, *, has_sources: bool
) -> DepthRecord:
    """The record that follows `known` when an event that is dated `at` arrives at `time`."""
    interval_s = time - known.last_seen if known and not known.silent else 0
    if (failure := event.failure) is not None:
        return replace(
            known or DepthRecord(0, None, at, time),
            at=at,
            last_seen=time,
            interval_s=interval_s,
            valid_s=event.valid_for,
            failure=Uncertainty(failure.reason, failure.message or "The pool's queue cannot be read."),
            counted=failure.counted,
            has_sources=has_sources,
            silent=False,
            stale=False,
            unread=False,
        )
    busy = None if event.busy is None else tuple(sorted(set(event.busy)))
    return DepthRecord(
        event.waiting,
        event.running,
        at,
        time,
        interval_s,
        busy=busy,
        others_idle=busy is not None and event.others_idle,
        rebalances=busy is not None and event.rebalances,
        max_workers=event.max_workers,
        valid_s=event.valid_for,
        has_sources=has_sources,
    )

"""One task, and what each event does to it. Events may repeat, come in any order, or never come."""

from dataclasses import dataclass
from typing import Literal

from sublet.contract.events import LAST_ATTEMPT, FinalOutcome, TaskFinished, TaskStarted
from sublet.contract.verbatim import Verbatim
from sublet.frame.core import TaskStage


@dataclass(frozen=True, slots=True)
class Ending:
    outcome: FinalOutcome
    reason: str | None = None
    message: str | None = None
    result: Verbatim = None
    private_message: str | None = None
    """Replaces `message` for the tenant alone, since it quotes the task. No event may carry it."""


@dataclass(frozen=True, slots=True)
class Trail:
    """A task's trace, and the stage that the task is in."""

    traceparent: str
    stage: TaskStage
    since: float
    pool: str | None = None
    worker: str | None = None
    attempt: int | None = None

    def is_like(self, other: "Trail") -> bool:
        return (self.stage, self.worker, self.attempt) == (other.stage, other.worker, other.attempt)


@dataclass(slots=True)
class Task:
    pool: str | None
    """`None` while no pool can take it."""
    heard: float
    """When the ledger last learned something about it."""
    state: Literal["waiting", "running", "ended", "dropped"] = "waiting"
    """`dropped` is refused or expired: Sublet's word, which the application's own overrules."""
    submitted: bool = False
    priority: int = 0
    attempt: int | None = None
    """The highest that an event has named."""
    worker: str | None = None
    """The latest attempt's."""
    at: float = 0
    """The time of the event that gave it its state."""
    lost_s: float = 0
    """How long its interrupted attempts had run."""
    kind: str | None = None
    key: str | None = None
    slots: int = 1
    """More than one while it must have a shared worker to itself."""
    ending: Ending | None = None
    interruptions: int = 0
    team: tuple[str, ...] | None = None
    """For a task with a placement, the latest attempt's workers by index."""
    hold_since: float | None = None
    """For an exclusive task, when it was submitted."""
    trail: Trail | None = None
    """While it is open, if it was submitted in a trace that is sampled."""

    @property
    def is_placed(self) -> bool:
        return self.team is not None

    @property
    def workers(self) -> tuple[str, ...]:
        return (self.worker or "",) if self.team is None else self.team

    @property
    def is_open(self) -> bool:
        return self.state in ("waiting", "running")

    @property
    def next_attempt(self) -> int:
        return min(1 + (self.interruptions if self.attempt is None else self.attempt), LAST_ATTEMPT)

    def is_news(self, event: TaskStarted | TaskFinished, at: float) -> bool:
        """Whether the event says something newer than what is known."""
        if event.attempt is not None and self.attempt is not None and event.attempt != self.attempt:
            return event.attempt > self.attempt
        if self.state == "ended":
            # If its end named no attempt, only the times can tell a retry from a straggler.
            return self.attempt is None and (event.attempt or 0) > 1 and at > self.at
        same_worker = event.worker == self.worker
        if self.state == "waiting" and self.interruptions and is_not_an_end(event):
            return self._is_of_a_later_attempt(event, at)
        if isinstance(event, TaskStarted) and same_worker:
            return self.state != "running" and event.attempt is None and at > self.at
        if isinstance(event, TaskStarted):
            return self.state != "running" or at >= self.at
        if event.outcome == "evicted":
            # Only the attempt that is running can be interrupted.
            return self.worker is None or (
                self.state == "running" and (same_worker or (event.worker is None and at >= self.at))
            )
        return same_worker or event.worker is None or self.state != "running" or at >= self.at

    def _is_of_a_later_attempt(self, event: TaskStarted | TaskFinished, at: float) -> bool:
        """Than the one that was interrupted."""
        if event.attempt is not None and event.attempt == self.attempt:
            return False
        if isinstance(event, TaskFinished):
            return at > self.at and event.worker not in (None, self.worker)
        # Two workers' clocks may differ, and to miss a start would make a busy worker look idle.
        return at > self.at or event.worker != self.worker

    def apply(self, event: TaskStarted | TaskFinished, at: float) -> None:
        if isinstance(event, TaskStarted):
            if self.state == "running":
                self.interrupt(at)
            self.state, self.ending = "running", None
        elif event.outcome == "evicted":
            self.interrupt(at)
        else:
            self.state, self.ending = "ended", Ending(event.outcome)
        self.at, self.worker = at, event.worker or self.worker
        if event.attempt is not None:
            self.attempt = event.attempt

    def interrupt(self, at: float) -> None:
        """Its attempt is over and its work is lost."""
        if self.state == "running":
            self.lost_s += max(0, at - self.at)
        self.state, self.interruptions = "waiting", self.interruptions + 1


def is_not_an_end(event: TaskStarted | TaskFinished) -> bool:
    return isinstance(event, TaskStarted) or event.outcome == "evicted"

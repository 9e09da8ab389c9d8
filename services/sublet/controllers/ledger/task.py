"""One task, and what each event does to it. Events may repeat, come in any order, or never come."""

from dataclasses import dataclass, replace
from typing import Literal

from sublet.api.events import CLOCK_SKEW_S, LAST_ATTEMPT, FinalOutcome, TaskFinished, TaskStarted
from sublet.api.exact_json import ExactJson
from sublet.controllers.framework.controller import TaskStage


@dataclass(frozen=True, slots=True)
class Ending:
    outcome: FinalOutcome
    reason: str | None = None
    message: str | None = None
    result: ExactJson = None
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


SUPERSEDED = Ending("expired", "Superseded", "Its worker has begun another task, and no finish has come.")

_MOST_OTHER_WORKERS = 8


# Every row that is journalled is compared with the default, and comparing by identity is much cheaper.
@dataclass(frozen=True, slots=True, eq=False)
class History:
    """What it takes to order the events of a task that has run more than once, or that are misdated."""

    dated: float | None = None
    """The date of its worker's latest event, if that was ahead of the ledger's clock."""
    others: tuple[tuple[str, float], ...] = ()
    """The other workers that have reported it, each with its latest date."""
    previous_end: float | None = None
    """When the last task of this name ended."""
    resubmitted_at: float | None = None
    """The latest of several submissions. If it is later than the task's end, it asks for another run."""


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
    digest: str | None = None
    """Of its submission: in Sublet's own queue, and for a bare hold."""

    # In an external queue:
    submitted_at: float | None = None
    """The date of its latest submission."""
    anonymous: bool = False
    """Whether its latest event named no worker."""
    instant: bool = False
    """Whether it has ended with no start of an earlier date."""
    superseded_at: float | None = None
    """When its worker, which has one slot, was heard to start another task."""
    next_start_at: float | None = None
    """The date of that start, by the worker's clock."""
    not_before: float | None = None
    """When it is due, until that time has come."""
    set_aside: bool = False
    """Whether it has seemed to wait for so long that no worker counts as busy for its sake."""
    history: History = History()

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

    @property
    def is_reused(self) -> bool:
        return self.history.previous_end is not None

    @property
    def has_run_before(self) -> bool:
        return self.interruptions > 0 or self.is_reused or (self.attempt or 0) > 1

    @property
    def is_superseded(self) -> bool:
        return self.state == "ended" and self.ending == SUPERSEDED

    def last_date_from(self, worker: str | None) -> float | None:
        """Of the worker's events about this task, by its own clock."""
        if worker is not None and worker == self.worker:
            return self.at if self.history.dated is None else self.history.dated
        return dict(self.history.others).get(worker or "") if self.history.others else None

    def note_other(self, worker: str, at: float) -> None:
        others = dict(self.history.others)
        others[worker] = max(at, others.pop(worker, at))
        self.history = replace(self.history, others=tuple(others.items())[-_MOST_OTHER_WORKERS:])

    def note_submission(self, at: float, time: float) -> None:
        last = self.submitted_at
        # A date in the future must not hide those that follow.
        self.submitted_at = at if last is None or at <= time < last - CLOCK_SKEW_S else max(at, last)
        if self.submitted and last is not None and (at > last or (at < last and not self.is_reused)):
            self.history = replace(self.history, resubmitted_at=min(self.submitted_at, time))
        self.submitted = True

    def reopen(self) -> None:
        """Its name is used again."""
        self.state, self.ending, self.digest = "waiting", None, None
        self.attempt, self.interruptions, self.lost_s = None, 0, 0
        self.next_start_at = None
        self.history = replace(self.history, previous_end=self.at, resubmitted_at=None)

    def apply(self, event: TaskStarted | TaskFinished, dated: float, time: float) -> None:
        """No producer's clock can put a task's state in the future."""
        at = min(dated, time)
        is_retry = (event.attempt or 0) > (1 if self.attempt is None else self.attempt)
        if self.state == "ended" and isinstance(event, TaskStarted) and not is_retry:
            self.reopen()
            self.submitted = False
        if isinstance(event, TaskStarted):
            if self.state == "running":
                self.interrupt(at)
            self.state, self.ending = "running", None
        elif event.outcome == "evicted":
            self.interrupt(at)
        else:
            self.instant = self.state != "running" or dated <= (self.last_date_from(self.worker) or 0)
            self.state, self.ending = "ended", Ending(event.outcome)
        if self.worker is not None and event.worker not in (None, self.worker):
            self.note_other(self.worker, self.last_date_from(self.worker) or 0)
        if (ahead := dated if dated > at else None) != self.history.dated:
            self.history = replace(self.history, dated=ahead)
        self.at, self.worker, self.anonymous = at, event.worker or self.worker, event.worker is None
        self.superseded_at = self.next_start_at = None
        if event.attempt is not None:
            self.attempt = event.attempt

    def interrupt(self, at: float) -> None:
        """Its attempt is over and its work is lost."""
        if self.state == "running":
            self.lost_s += max(0, at - self.at)
        self.state, self.ending, self.interruptions = "waiting", None, self.interruptions + 1


def is_not_an_end(event: TaskStarted | TaskFinished) -> bool:
    return isinstance(event, TaskStarted) or event.outcome == "evicted"

"""A task's state and every transition of that state, for both the ledger and the history.

A task goes from `waiting` to `running` to `ended`, and back to `waiting` if it is interrupted or retried, or
if its name is reused. It is `dropped` if the ledger refuses or expires it, and a later event can undo that.
"""

from dataclasses import dataclass, replace
from typing import Annotated, Literal

import msgspec

from sublet.api.events import CLOCK_SKEW_S, TaskFinished, TaskStarted, TaskSubmitted
from sublet.api.events.base import LAST_ATTEMPT
from sublet.api.events.outbound import FinalOutcome
from sublet.controllers.framework.controller import TaskStage
from sublet.controllers.framework.serialization import stored_as
from sublet.controllers.ledger.tasks.endings import SUPERSEDED, TaskEnding

WorkerEvent = TaskStarted | TaskFinished
RecordState = Literal["waiting", "running", "ended", "dropped"]

_MOST_OTHER_WORKERS = 8


@dataclass(frozen=True, slots=True)
class TraceState:
    """A task's trace, and the span of it that is open."""

    traceparent: str
    stage: TaskStage
    since: float
    pool: str | None = None
    worker: str | None = None
    attempt: int | None = None


# Every journalled row is compared with the default, and comparing by identity is much cheaper.
@dataclass(frozen=True, slots=True, eq=False)
class Ordering:
    """Extra timestamps for ordering events. Only a task that runs again, or has clock skew, needs any."""

    dated: float | None = None
    """The timestamp of its worker's latest event, if that was ahead of the ledger's clock."""
    others: tuple[tuple[str, float], ...] = ()
    """The other workers that have reported the task, each with its latest timestamp."""
    previous_end: float | None = None
    """When the previous task of this name ended."""
    resubmitted_at: float | None = None
    """The latest of several submissions. If that is later than the task's end, it asks for another run."""


class EndingSummary(msgspec.Struct, gc=False):
    outcome: FinalOutcome
    reason: str | None = None


class TraceSummary(msgspec.Struct, gc=False):
    stage: TaskStage


class TaskSummary(msgspec.Struct, gc=False, rename={"last_seen": "heard", "gang_workers": "team"}):
    """The fields of a stored `TaskRecord` that the indexes need, and those that may have an unknown value."""

    pool: str | None
    last_seen: float
    state: RecordState = "waiting"
    priority: int = 0
    slots: int = 1
    ending: EndingSummary | None = None
    gang_workers: tuple[str, ...] | None = None
    trail: TraceSummary | None = None
    submitted_at: float | None = None
    not_before: float | None = None
    set_aside: bool = False


@dataclass(slots=True, weakref_slot=True)
class TaskRecord:
    pool: str | None
    """`None` while no pool can take the task."""
    last_seen: Annotated[float, stored_as("heard")]
    """When the ledger last learned anything about the task."""
    state: RecordState = "waiting"
    submitted: bool = False
    priority: int = 0
    attempt: int | None = None
    """The highest attempt that an event has named."""
    worker: str | None = None
    """The worker of the latest attempt."""
    at: float = 0
    """The time of the latest start or finish."""
    lost_s: float = 0
    """How long its interrupted attempts had run."""
    kind: str | None = None
    key: str | None = None
    slots: int = 1
    """More than 1 while the task must have a multi-slot worker to itself."""
    ending: TaskEnding | None = None
    interruptions: int = 0
    gang_workers: Annotated[tuple[str, ...] | None, stored_as("team")] = None
    """The workers of a gang's latest attempt, by index. `None` for any other task."""
    hold_since: float | None = None
    """When an exclusive task was submitted."""
    trace: Annotated[TraceState | None, stored_as("trail")] = None
    """Set while the task is open, if it was submitted in a sampled trace."""
    digest: str | None = None
    """A hash of the submission, for a task of Sublet's own queue or a bare hold."""

    # The remaining fields are for tasks of an external queue.
    submitted_at: float | None = None
    """The timestamp of the latest submission."""
    anonymous: bool = False
    """Whether the latest event named no worker."""
    instant: bool = False
    """Whether the task ended without a start that has an earlier timestamp."""
    superseded_at: float | None = None
    """When the ledger read that the task's single-slot worker had started another task."""
    next_start_at: float | None = None
    """The timestamp of that start, by the worker's clock."""
    not_before: float | None = None
    """When a delayed task is due. It is cleared at that time."""
    set_aside: bool = False
    """Whether the task has seemed to wait for so long that no worker counts as busy for its sake."""
    ordering: Annotated[Ordering, stored_as("history")] = Ordering()

    @property
    def is_gang(self) -> bool:
        return self.gang_workers is not None

    @property
    def workers(self) -> tuple[str, ...]:
        return (self.worker or "",) if self.gang_workers is None else self.gang_workers

    @property
    def is_open(self) -> bool:
        return self.state in ("waiting", "running")

    @property
    def was_accepted(self) -> bool:
        return self.submitted and self.state != "dropped"

    @property
    def next_attempt(self) -> int:
        return min(1 + (self.interruptions if self.attempt is None else self.attempt), LAST_ATTEMPT)

    @property
    def is_reused(self) -> bool:
        return self.ordering.previous_end is not None

    @property
    def has_run_before(self) -> bool:
        return self.interruptions > 0 or self.is_reused or (self.attempt or 0) > 1

    @property
    def is_superseded(self) -> bool:
        return self.state == "ended" and self.ending == SUPERSEDED

    def last_event_from(self, worker: str | None) -> float | None:
        """The timestamp of the worker's latest event about this task, by the worker's own clock."""
        if worker is not None and worker == self.worker:
            return self.at if self.ordering.dated is None else self.ordering.dated
        return dict(self.ordering.others).get(worker or "") if self.ordering.others else None

    def describe(self, event: TaskSubmitted) -> None:
        self.priority = event.priority
        self.kind = event.kind
        self.key = event.key

    def note_other_worker(self, worker: str, at: float) -> None:
        others = dict(self.ordering.others)
        others[worker] = max(at, others.pop(worker, at))
        self.ordering = replace(self.ordering, others=tuple(others.items())[-_MOST_OTHER_WORKERS:])

    def _note_submission(self, at: float, time: float) -> None:
        last = self.submitted_at
        # A timestamp in the future must not hide the submissions that follow it.
        self.submitted_at = at if last is None or at <= time < last - CLOCK_SKEW_S else max(at, last)
        if self.submitted and last is not None and (at > last or (at < last and not self.is_reused)):
            self.ordering = replace(self.ordering, resubmitted_at=min(self.submitted_at, time))
        self.submitted = True

    # Transitions

    def absorb_duplicate(self, at: float, time: float) -> bool:
        """Return whether a submission that does not reuse the name is a duplicate, and note its time."""
        if self.submitted and self.is_open:
            self._note_submission(at, time)
        return self.was_accepted

    def submit(self, event: TaskSubmitted, at: float, time: float, *, reuses_name: bool) -> None:
        """Apply a submission that is not a duplicate. A dropped task waits again only once it is admitted."""
        self.describe(event)
        if reuses_name:
            self._reopen()
        if self.state in ("waiting", "dropped"):
            self.submitted = False
        self._note_submission(at, time)

    def apply(self, event: WorkerEvent, dated: float, time: float) -> None:
        """Apply an event that has passed `is_fresh`. A timestamp ahead of `time` counts as `time`."""
        at = min(dated, time)
        is_retry = (event.attempt or 0) > (1 if self.attempt is None else self.attempt)
        if isinstance(event, TaskStarted):
            if self.state == "running":
                self.interrupt(at)
            elif self.state == "ended" and not is_retry:
                self._reopen()
                self.submitted = False
            self.state = "running"
            self.ending = None
        elif event.outcome == "evicted":
            self.interrupt(at)
        else:
            self.instant = self.state != "running" or dated <= (self.last_event_from(self.worker) or 0)
            self.state = "ended"
            self.ending = TaskEnding(event.outcome)
        if self.worker is not None and event.worker not in (None, self.worker):
            self.note_other_worker(self.worker, self.last_event_from(self.worker) or 0)
        if (ahead := dated if dated > at else None) != self.ordering.dated:
            self.ordering = replace(self.ordering, dated=ahead)
        self.at = at
        self.worker = event.worker or self.worker
        self.anonymous = event.worker is None
        self.superseded_at = self.next_start_at = None
        if event.attempt is not None:
            self.attempt = event.attempt

    def reopen_if_resubmitted(self) -> None:
        """Reopen a task that has just ended, if the next submission of its name was read before that end."""
        again_at = self.ordering.resubmitted_at
        if again_at is not None and self.state == "ended" and again_at > self.at and not self.is_gang:
            self._reopen()

    def start(self, worker: str | None, attempt: int | None, at: float) -> None:
        """Begin an attempt that the ledger itself hands out."""
        self.state = "running"
        self.worker = worker
        self.attempt = attempt
        self.at = at

    def requeue(self) -> None:
        self.state = "waiting"
        self.ending = None

    def interrupt(self, at: float) -> None:
        """End the attempt with its work lost, and let the task wait again."""
        if self.state == "running":
            self.lost_s += max(0, at - self.at)
        self.interruptions += 1
        self.requeue()

    def end(self, ending: TaskEnding) -> None:
        """Apply the ledger's own decision to end the task."""
        self.state = "ended"
        self.ending = ending
        self.superseded_at = None
        # A superseded task is not dropped, because a duplicate of its start must not reopen it.
        if ending.outcome in ("refused", "expired") and ending != SUPERSEDED:
            self.state = "dropped"
            self.pool = self.worker = None

    def _reopen(self) -> None:
        """Begin a new task under the same name."""
        self.requeue()
        self.digest = self.attempt = self.next_start_at = None
        self.lost_s = self.interruptions = 0
        self.ordering = replace(self.ordering, previous_end=self.at, resubmitted_at=None)

"""A task as the function that runs it sees it, and how a run of it ends."""

from collections.abc import MutableSequence
from datetime import UTC, datetime
from typing import Any, NamedTuple, Protocol

from pydantic import JsonValue

from sublet.api.gateway import AttemptOutcome, Lease

DEADLINE, CANCELLED = range(2)


class HandBack(Exception):  # noqa: N818 (it is no error)
    """Raise it, after a checkpoint, to have the task run again. It uses up no attempt."""


class Task:
    def __init__(self, lease: Lease, news: MutableSequence[float]) -> None:
        self.name = lease.task
        self.tenant = lease.tenant
        self.pool = lease.pool
        self.attempt = lease.attempt
        self.job = lease.job
        self.kind = lease.kind
        self.key = lease.key
        self.payload: Any = lease.payload
        self.traceparent = lease.traceparent
        self.index = lease.index
        """Among the workers of a task with a `placement`. `hosts` and `addresses` are theirs, by index."""
        self.hosts = lease.hosts
        self.addresses = lease.addresses
        # Plain numbers, so that they can lie in memory that the worker shares with the task's process.
        self._news = news

    @property
    def deadline(self) -> datetime | None:
        """When the worker will be stopped, while it is under notice. A notice can be withdrawn."""
        return datetime.fromtimestamp(time, UTC) if (time := self._news[DEADLINE]) else None

    @property
    def cancelled(self) -> bool:
        """Whether the attempt no longer counts: cancelled, out of time, or given to another worker."""
        return bool(self._news[CANCELLED])


class Ending(NamedTuple):
    outcome: AttemptOutcome
    result: JsonValue = None
    message: str | None = None
    peak_memory: int | None = None


class Run(Protocol):
    """One attempt, in a worker."""

    def warn(self, deadline: datetime | None) -> None:
        """Pass on a notice, or its withdrawal."""

    async def perform(self) -> Ending:
        """Cancelling it stops the task, and takes until that has stopped."""


def outcome_of(error: BaseException) -> AttemptOutcome:
    if isinstance(error, MemoryError):
        return "oom"
    # An interruption, such as `SystemExit`, is not the task's fault.
    return "evicted" if isinstance(error, HandBack) or not isinstance(error, Exception) else "failed"

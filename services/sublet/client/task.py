"""A task as its function sees it, and the interface between the worker and one attempt."""

from collections.abc import MutableSequence
from datetime import UTC, datetime
from typing import Any, NamedTuple, Protocol

from pydantic import JsonValue

from sublet.api.gateway import AttemptOutcome, Lease

DEADLINE, CANCELLED = range(2)
"""Indexes into the flags through which the worker signals a running task."""


class HandBack(Exception):  # noqa: N818 (it is no error)
    """Raise it, after a checkpoint, to have the task run again. It uses up no attempt."""


class Task:
    def __init__(self, lease: Lease, flags: MutableSequence[float]) -> None:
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
        """This worker's rank in a task with a `placement`. `hosts` and `addresses` list all its workers."""
        self.hosts = lease.hosts
        self.addresses = lease.addresses
        # These are plain numbers, so that they can be in memory that is shared with the worker's process.
        self._flags = flags

    @property
    def deadline(self) -> datetime | None:
        """When the worker will be stopped, while it is under notice. A notice can be withdrawn."""
        return datetime.fromtimestamp(time, UTC) if (time := self._flags[DEADLINE]) else None

    @property
    def cancelled(self) -> bool:
        """Whether the attempt no longer counts: cancelled, out of time, or given to another worker."""
        return bool(self._flags[CANCELLED])


class AttemptResult(NamedTuple):
    outcome: AttemptOutcome
    result: JsonValue = None
    message: str | None = None
    peak_memory: int | None = None


class RunningAttempt(Protocol):
    """One attempt at a task in this worker. Each way to run a task implements it."""

    def set_deadline(self, deadline: datetime | None) -> None:
        """Pass on a notice's deadline, or `None` if the notice is withdrawn."""

    async def run(self) -> AttemptResult:
        """Run the task. Cancelling this call stops the task, and waits until it has stopped."""


def outcome_of(error: BaseException) -> AttemptOutcome:
    if isinstance(error, MemoryError):
        return "oom"
    # An interruption, such as `SystemExit`, is not the task's fault.
    return "evicted" if isinstance(error, HandBack) or not isinstance(error, Exception) else "failed"

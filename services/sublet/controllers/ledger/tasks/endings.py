"""How an attempt ends, and how a task ends."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from sublet.api.events import Outcome
from sublet.api.events.outbound import FinalOutcome
from sublet.api.exact_json import ExactJson
from sublet.api.units import format_duration
from sublet.controllers.framework.cluster import Pod


class AttemptEnd(NamedTuple):
    outcome: Outcome
    reason: str
    message: str
    peak_memory: float | None = None
    result: Any = None
    private_message: str | None = None
    shared: bool = False
    """Whether the whole worker exceeded a limit, so that any of its tasks may be the cause."""


@dataclass(frozen=True, slots=True)
class TaskEnding:
    outcome: FinalOutcome
    reason: str | None = None
    """Set only if the ledger ended the task, and not the application's own `task-finished`."""
    message: str | None = None
    result: ExactJson = None
    private_message: str | None = None
    """Replaces `message` in replies to the tenant. It quotes the task's output, so no event may carry it."""


CANCELLED = AttemptEnd("cancelled", "Cancelled", "The task was cancelled.")
SUPERSEDED = TaskEnding("expired", "Superseded", "Its worker has begun another task, and no finish has come.")


def end_of_pod(pod: Pod) -> AttemptEnd:
    """The end of the attempt on a pod that has terminated by itself. A failure quotes the kubelet."""
    cause = f" {pod.failure.message}" if pod.failure else ""
    if pod.passed_storage_limit:
        return AttemptEnd("failed", "StorageLimitExceeded", f"Its worker passed its storage limit.{cause}")
    if pod.ended == "oom":
        return AttemptEnd("oom", "OutOfMemory", "Its Job was killed for memory.")
    if pod.ended == "succeeded":
        return AttemptEnd("succeeded", "Succeeded", "Its Job succeeded.")
    message = f"Its Job failed.{cause}"
    output = pod.failure.output if pod.failure else ""
    private = f"{message.removesuffix('.')}: {output}" if output else None
    return AttemptEnd("failed", "Failed", message, private_message=private)


def timed_out(timeout_s: float) -> AttemptEnd:
    return AttemptEnd("failed", "TimedOut", f"The attempt ran for more than {format_duration(timeout_s)}.")


def lease_expired(holder: str, lease_s: float) -> AttemptEnd:
    return AttemptEnd("failed", "LeaseExpired", f"{holder} was silent for {format_duration(lease_s)}.")

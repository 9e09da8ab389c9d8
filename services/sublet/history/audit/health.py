"""Tracks whether a pool's pods can become Ready, from its workers' events."""

import math

UNTRIED_AFTER_S = 600
"""A pool that has had no failed pod for this long may be tried again."""
UNSCHEDULABLE = "Unschedulable"
UNSCHEDULABLE_FOR_S = 15
"""The scheduler may refuse a pod for this long before that counts as a failure."""


class AuditedHealth:
    def __init__(self) -> None:
        self.has_run = False
        """Whether one of its pods has been Ready."""
        self.reason = ""
        """Kubernetes' reason for the latest failure."""
        self._failed_at: dict[str, float] = {}
        """By worker, the failures since a pod last became Ready."""
        self._failing: dict[str, tuple[str, float]] = {}
        """By worker, the reason and the start of its current failure."""
        self._was_unschedulable = False
        self._recovered_at = -math.inf

    @property
    def has_failed_pod(self) -> bool:
        return bool(self._failing)

    def note_ready(self) -> None:
        self.has_run = True
        self._forget()

    def note_failure(self, worker: str, reason: str, time: float, *, counts: bool) -> None:
        """The first unschedulable pods do not count, since another pod may only have taken their node."""
        if self._have_failures_expired(time):
            self._forget()
        self._failing[worker] = reason, time
        if counts and (reason != UNSCHEDULABLE or self._was_unschedulable):
            self.reason = reason
            self._failed_at.setdefault(worker, time + UNSCHEDULABLE_FOR_S * (reason == UNSCHEDULABLE))

    def note_end_of_failure(self, worker: str, time: float) -> None:
        reason, since = self._failing.pop(worker, ("", time))
        self._recovered_at = time
        if reason == UNSCHEDULABLE and time < since + UNSCHEDULABLE_FOR_S:
            self._failed_at.pop(worker, None)
        elif reason == UNSCHEDULABLE:
            self._was_unschedulable = True

    def failing_since(self, time: float, *, may_have_run: bool) -> float:
        """When the pool began to count as failing, or infinity. A pool that has run may have one failure."""
        failures = sorted(self._failed_at.values())
        allowed = int(self.has_run or may_have_run)
        is_failing = len(failures) > allowed and not self._have_failures_expired(time)
        return failures[allowed] if is_failing else math.inf

    def _have_failures_expired(self, time: float) -> bool:
        return not self._failing and time >= self._recovered_at + UNTRIED_AFTER_S

    def _forget(self) -> None:
        self._failed_at.clear()
        self._was_unschedulable = False

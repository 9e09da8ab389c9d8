"""Whether a pool can get a pod Ready, as far as its workers' events show."""

import math

UNTRIED_AFTER_S = 600
"""A pool that has had no failed pod for this long may be tried again."""
UNSCHEDULABLE = "Unschedulable"
UNSCHEDULABLE_FOR_S = 15
"""The scheduler may refuse a pod for this long before that counts as a failure."""


class Health:
    def __init__(self) -> None:
        self.has_run = False
        """Whether one of its pods has been Ready."""
        self.reason = ""
        """Kubernetes' reason for the latest failure."""
        self._failed_at: dict[str, float] = {}
        """By worker, the failures since a pod last became Ready."""
        self._failing: dict[str, tuple[str, float]] = {}
        """By worker, the failure that it has now, and since when."""
        self._was_unschedulable = False
        self._mended_at = -math.inf

    @property
    def has_failed_pod(self) -> bool:
        return bool(self._failing)

    def note_ready(self) -> None:
        self.has_run = True
        self._forget()

    def note_failure(self, worker: str, reason: str, time: float, *, counts: bool) -> None:
        """The first pods that are unschedulable may only have lost their node's room to another pod."""
        if self._has_lapsed(time):
            self._forget()
        self._failing[worker] = reason, time
        if counts and (reason != UNSCHEDULABLE or self._was_unschedulable):
            self.reason = reason
            self._failed_at.setdefault(worker, time + UNSCHEDULABLE_FOR_S * (reason == UNSCHEDULABLE))

    def note_end_of_failure(self, worker: str, time: float) -> None:
        reason, since = self._failing.pop(worker)
        self._mended_at = time
        if reason == UNSCHEDULABLE and time < since + UNSCHEDULABLE_FOR_S:
            self._failed_at.pop(worker, None)
        elif reason == UNSCHEDULABLE:
            self._was_unschedulable = True

    def failing_since(self, time: float, *, may_have_run: bool) -> float:
        """One flaky pod does not stop a pool that has run, but two in a row do. It is infinite otherwise."""
        failures, allowed = sorted(self._failed_at.values()), int(self.has_run or may_have_run)
        return math.inf if len(failures) <= allowed or self._has_lapsed(time) else failures[allowed]

    def _has_lapsed(self, time: float) -> bool:
        return not self._failing and time >= self._mended_at + UNTRIED_AFTER_S

    def _forget(self) -> None:
        self._failed_at.clear()
        self._was_unschedulable = False

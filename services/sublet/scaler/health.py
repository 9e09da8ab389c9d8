"""Whether one pool's pods can run, as far as those of its current template have shown."""

import math
from dataclasses import dataclass, replace

from sublet.cluster.port import Failure, Pod
from sublet.frame.messages import Member

READY_FOR_S = 5
"""How long a pod must stay Ready, unless it starts a task: with no probe, it is Ready before each crash."""
FORGIVEN_AFTER_S = 60
"""How long a pod must stay Ready once it has failed more than once."""
UNSCHEDULABLE_FOR_S = 15
UNTRIED_AFTER_S = 600
"""A failing pool that has had no pod to retry with for this long gets a new trial."""


@dataclass(frozen=True, slots=True)
class Record:
    """What is remembered of a template."""

    revision: str | None
    proven: bool = False
    """Whether one of its pods has been Ready."""
    failed: tuple[str, ...] = ()
    """The uids of the last pods that have failed, since one last became Ready."""
    failure: Failure | None = None
    """The latest."""
    failing_since: float | None = None
    retries: int = 0
    slowest_start_s: float = 0


@dataclass(slots=True)
class Start:
    """One pod that is not known to be sound."""

    member: Member
    bound_at: float | None = None
    ready_since: float | None = None
    unschedulable_since: float | None = None
    failure: Failure | None = None
    """It stays until the pod has been Ready for long enough."""
    failed_at: float = 0
    failures: int = 0
    has_run: bool = False
    has_task: bool = False

    @property
    def must_stay_ready_s(self) -> float:
        if self.failures > 1:
            return FORGIVEN_AFTER_S
        return 0 if self.has_task and not (self.failures or self.member.pod.job) else READY_FOR_S


class Health:
    def __init__(self, record: Record) -> None:
        self.record = record
        self.starts: dict[str, Start] = {}
        self.gated: set[str] = set()
        self._sound: dict[str, int] = {}
        """By worker, how often it had failed before."""
        self._podless_since: float | None = None

    @property
    def is_failing(self) -> bool:
        return self.record.failing_since is not None

    @property
    def has_sound_pod(self) -> bool:
        return bool(self._sound)

    def failed(self) -> dict[str, Start]:
        return {key: start for key, start in self.starts.items() if start.failure}

    def see_revision(self, revision: str | None) -> bool:
        """Return whether the template is a new one."""
        if is_new := revision not in (None, self.record.revision):
            self.record = Record(revision, slowest_start_s=self.record.slowest_start_s)
            self.starts.clear()
            self._sound.clear()
        return is_new

    def see(self, key: str, member: Member | None, time: float) -> None:
        """`None` is a pod that has gone, is terminating or is outdated."""
        (self.gated.add if member and member.pod.gated else self.gated.discard)(key)
        if member is None or not member.is_worker or member.pod.ended:
            self._sound.pop(key, None)
            if (start := self.starts.pop(key, None)) is not None:
                self._see_end(start, member.pod if member and member.pod.ended else None, time)
            return
        pod = member.pod
        if key in self._sound and pod.failure is None:
            return
        if (start := self.starts.get(key)) is None:
            start = self.starts[key] = Start(member, has_run=key in self._sound)
            start.failures = self._sound.pop(key, 0)
        start.member = member
        start.bound_at = _since(start.bound_at, pod.node is not None, time)
        start.unschedulable_since = _since(start.unschedulable_since, pod.unschedulable, time)
        start.ready_since = _since(start.ready_since, pod.ready and pod.failure is None, time)
        if pod.failure is not None and not pod.unschedulable:
            self.fail(start, pod.failure, time)

    def _see_end(self, start: Start, ended: Pod | None, time: float) -> None:
        """Once a template has run, a Job that fails says more of its task than of the template."""
        if ended is not None and ended.ended == "failed":
            if not self.record.proven:
                self.fail(start, ended.failure or Failure("Error", ""), time)
        elif ended is not None or (start.ready_since is not None and not start.failures):
            self._note_success()

    def forget_failures(self) -> None:
        record = self.record
        self.record = Record(record.revision, bool(self._sound), slowest_start_s=record.slowest_start_s)

    def fail(self, start: Start, failure: Failure, time: float) -> None:
        if start.failure is None:
            start.failed_at, start.failures = time, start.failures + 1
        start.failure, record, uid = failure, self.record, start.member.pod.uid
        # A worker that has run may have crashed on one bad task, which says nothing of the template.
        if not (start.has_run and self._sound):
            failed = record.failed if uid in record.failed else (*record.failed[-1:], uid)
            self.record = replace(record, failed=failed, failure=failure)

    def judge(self, deadline_s: float, heard: float, time: float) -> float:
        """Let time pass. Return when it must next."""
        deadline_s, due = max(deadline_s, 2 * self.record.slowest_start_s), math.inf
        for key, start in list(self.starts.items()):
            if start.ready_since is not None:
                at = start.ready_since + start.must_stay_ready_s
                if at <= heard or at == start.ready_since:
                    self._note_ready(key, start, start.ready_since)
                    continue
            elif start.bound_at is not None and start.failure is None and not start.member.was_ready:
                if (at := start.bound_at + deadline_s) <= heard:
                    self.fail(start, _never_ready(start.member, deadline_s), time)
            else:
                continue
            due = min(due, at) if at > heard else due
        self._podless_since = _since(self._podless_since, bool(self.record.failed) and not self.starts, time)
        if self._podless_since is not None:
            if (at := self._podless_since + UNTRIED_AFTER_S) <= heard:
                self.forget_failures()
            due = min(due, at) if at > heard else due
        record = self.record
        failing = len(record.failed) >= (2 if self._sound else 1)
        self.record = replace(record, failing_since=_since(record.failing_since, failing, time))
        return due

    def _note_ready(self, key: str, start: Start, ready_at: float) -> None:
        del self.starts[key]
        self._sound[key] = start.failures
        # A start that passed its deadline was slow and no failure, and the next ones may take as long.
        was_slow = start.failure is None or start.failure.reason == _TOO_SLOW
        if (
            was_slow
            and start.bound_at is not None
            and ready_at - start.bound_at > self.record.slowest_start_s
        ):
            self.record = replace(self.record, slowest_start_s=ready_at - start.bound_at)
        self._note_success()

    def _note_success(self) -> None:
        record = self.record
        self.record = Record(record.revision, proven=True, slowest_start_s=record.slowest_start_s)


_TOO_SLOW = "ProgressDeadlineExceeded"


def _never_ready(member: Member, deadline_s: float) -> Failure:
    message = f"pod {member.pod.name} has not become Ready in {deadline_s:g} s"
    if member.warning is not None:
        message += f" ({member.warning.reason}: {member.warning.message})"
    return Failure(_TOO_SLOW, message)


def _since(since: float | None, holds: bool, time: float) -> float | None:
    return (time if since is None else since) if holds else None

"""Whether one pool's pods can run, as far as those of its current template have shown."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

from sublet.controllers.framework.cluster import Failure, Node, Pod
from sublet.controllers.framework.messages.observer import WorkerPod

READY_FOR_S = 5
"""How long a pod must stay Ready, unless it starts a task: with no probe, it is Ready before each crash."""
FORGIVEN_AFTER_S = 60
"""How long a pod must stay Ready once it has failed more than once."""
PATIENCE_S = 30
"""Kubernetes' own retries mend many a failure in this time. Evictions stop at once, all the same."""
UNTRIED_AFTER_S = 600
"""A failing pool that has had no pod to retry with for this long gets a new trial."""

_TOO_SLOW = "ProgressDeadlineExceeded"


@dataclass(frozen=True, slots=True)
class TemplateHealth:
    """What is remembered of a template."""

    revision: str | None
    proven: bool = False
    """Whether one of its pods has been Ready, since the pool was last failing."""
    failed: tuple[str, ...] = ()
    """The uids of the last pods that have failed, since one last became Ready."""
    failure: Failure | None = None
    """The latest."""
    failing_since: float | None = None
    retries: int = 0
    slowest_start_s: float = 0


@dataclass(slots=True)
class PodStart:
    """One pod that is not known to be sound."""

    worker_pod: WorkerPod
    has_run: bool
    """Whether it was Ready before this start was seen. Such a pod says little of how new ones will fare."""
    failures: int = 0
    has_task: bool = False
    bound_at: float | None = None
    ready_since: float | None = None
    unschedulable_since: float | None = None
    failure: Failure | None = None
    """It stays until the pod has been Ready for long enough."""
    failed_at: float = 0

    @property
    def must_stay_ready_s(self) -> float:
        if self.failures > 1:
            return FORGIVEN_AFTER_S
        return 0 if self.has_task and not (self.failures or self.worker_pod.pod.job) else READY_FOR_S


class PoolHealth:
    """A pod is sound once it has been Ready for long enough, and for as long as it stays so."""

    def __init__(self, record: TemplateHealth) -> None:
        self.record = record
        self.gated: set[str] = set()
        self.starts: dict[str, PodStart] = {}
        self.failed: dict[str, PodStart] = {}
        """The starts that have a failure."""
        self._sound: dict[str, int] = {}
        """By worker, how often it had failed before."""
        self._last_job_failed = False
        self._podless_since: float | None = None

    @property
    def is_failing(self) -> bool:
        return self.record.failing_since is not None

    @property
    def has_sound_pod(self) -> bool:
        return bool(self._sound)

    def see_revision(self, revision: str | None) -> bool:
        """Return whether the template is a new one."""
        if is_new := revision not in (None, self.record.revision):
            self.record = TemplateHealth(revision, slowest_start_s=self.record.slowest_start_s)
            self.starts, self.failed, self._sound = {}, {}, {}
        return is_new

    def see(self, key: str, worker_pod: WorkerPod | None, time: float) -> None:
        """`None` is a pod that has gone, is terminating or is outdated."""
        was_gated = key in self.gated
        (self.gated.add if worker_pod and worker_pod.pod.gated else self.gated.discard)(key)
        if worker_pod is None or not worker_pod.is_worker or worker_pod.pod.ended:
            self._see_end(key, worker_pod.pod if worker_pod and worker_pod.pod.ended else None, time)
            return
        pod, start = worker_pod.pod, self.starts.get(key)
        is_well = pod.ready and pod.failure is None
        if start is None:
            has_run = key in self._sound or (is_well and not was_gated)
            if has_run and is_well and self.record.proven and pod.uid not in self.record.failed:
                self._sound.setdefault(key, 0)
                return
            start = self.starts[key] = PodStart(worker_pod, has_run, self._sound.pop(key, 0))
        start.worker_pod = worker_pod
        start.bound_at = _since(start.bound_at, pod.node is not None, time)
        start.unschedulable_since = _since(start.unschedulable_since, pod.unschedulable, time)
        start.ready_since = _since(start.ready_since, is_well, time)
        if pod.failure is not None and not pod.unschedulable:
            self.fail(key, pod.failure, time)

    def fail(self, key: str, failure: Failure, time: float) -> None:
        start = self.failed[key] = self.starts[key]
        if start.failure is None:
            start.failed_at, start.failures = time, start.failures + 1
        start.failure, record, uid = failure, self.record, start.worker_pod.pod.uid
        # A worker that has run may have crashed on one bad task, which says nothing of the template.
        if not (start.has_run and self._sound):
            failed = record.failed if uid in record.failed else (*record.failed[-1:], uid)
            self.record = replace(record, failed=failed, failure=failure)

    def note_retry(self) -> None:
        self.record = replace(self.record, retries=self.record.retries + 1)

    def try_again(self) -> None:
        """Forget its failures. If they had made it failing, it has a trial with one pod."""
        record = self.record
        proven = record.proven and not self.is_failing
        self.record = TemplateHealth(record.revision, proven, slowest_start_s=record.slowest_start_s)

    def judge(self, deadline_s: float, nodes: Mapping[str, Node], heard: float, time: float) -> float:
        """Let time pass. Return when it must next."""
        deadline_s = max(deadline_s, 2 * self.record.slowest_start_s)
        times = [self._judge_start(key, deadline_s, nodes, heard, time) for key in list(self.starts)]
        self._podless_since = _since(self._podless_since, bool(self.record.failed) and not self.starts, time)
        if self._podless_since is not None:
            times.append(self._podless_since + UNTRIED_AFTER_S)
            if times[-1] <= heard:
                self.try_again()
        is_healthy = self._sound and self.record.proven
        if (len(self.record.failed) >= (2 if is_healthy else 1)) != self.is_failing:
            self.record = replace(self.record, failing_since=None if self.is_failing else time)
        return min((each for each in times if each > heard), default=math.inf)

    def _judge_start(
        self, key: str, deadline_s: float, nodes: Mapping[str, Node], heard: float, time: float
    ) -> float:
        start = self.starts[key]
        if start.ready_since is not None:
            if start.must_stay_ready_s and (due := start.ready_since + start.must_stay_ready_s) > heard:
                return due
            self._note_sound(key, start.ready_since)
        elif start.bound_at is not None and start.failure is None and not start.has_task:
            if (due := start.bound_at + deadline_s) > heard:
                return due
            if (node := nodes.get(start.worker_pod.pod.node or "")) and node.down_since is not None:
                # No pod starts on a node that is down, which says nothing of its template.
                start.bound_at = time
                return time + deadline_s
            self.fail(key, _never_ready(start.worker_pod, deadline_s), time)
        return math.inf

    def _see_end(self, key: str, ended: Pod | None, time: float) -> None:
        self._sound.pop(key, None)
        if (start := self.starts.get(key)) is None:
            return
        if ended is not None and ended.ended == "failed":
            # Once a template has run, one Job that fails at once may only have had a bad task.
            if self._last_job_failed or not self.record.proven:
                self.fail(key, ended.failure or Failure("Error", ""), time)
            self._last_job_failed = True
        elif ended is not None or (start.ready_since is not None and not (start.failures or start.has_run)):
            self._note_success()
        del self.starts[key]
        self.failed.pop(key, None)

    def _note_sound(self, key: str, ready_at: float) -> None:
        start, record = self.starts.pop(key), self.record
        self.failed.pop(key, None)
        self._sound[key] = start.failures
        if start.has_run and record.failed and start.worker_pod.pod.uid not in record.failed:
            return
        # A start that passed its deadline was slow and no failure, and the next ones may take as long.
        is_timed = not start.has_run and (start.failure is None or start.failure.reason == _TOO_SLOW)
        self._note_success(ready_at - start.bound_at if is_timed and start.bound_at is not None else 0)

    def _note_success(self, start_s: float = 0) -> None:
        slowest_s, self._last_job_failed = max(start_s, self.record.slowest_start_s), False
        self.record = TemplateHealth(self.record.revision, proven=True, slowest_start_s=slowest_s)


def _never_ready(worker_pod: WorkerPod, deadline_s: float) -> Failure:
    message = f"pod {worker_pod.pod.name} has not become Ready in {deadline_s:g} s"
    if worker_pod.warning is not None:
        message += f" ({worker_pod.warning.reason}: {worker_pod.warning.message})"
    return Failure(_TOO_SLOW, message)


def _since(since: float | None, holds: bool, time: float) -> float | None:
    return (time if since is None else since) if holds else None

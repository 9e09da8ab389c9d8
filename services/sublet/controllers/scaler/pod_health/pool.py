"""Judges whether one pool's pods can run, by how the pods of its current template have started.

A pod is stable once it has stayed Ready for long enough. A pool is failing after one pod has failed, or after
two if it also has a stable pod. A template is proven once a pod of it has become stable. Until then the pool
is on trial, and other workers are evicted for only one of its pods.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

from sublet.controllers.framework.cluster import Failure, Node, Pod
from sublet.controllers.framework.controller import Now
from sublet.controllers.framework.messages.observer import WorkerPod

READY_FOR_S = 5
"""How long a pod must stay Ready, unless it starts a task. With no probe, it is Ready before each crash."""
FORGIVEN_AFTER_S = 60
"""How long a pod must stay Ready once it has failed more than once."""
PATIENCE_S = 30
"""Kubernetes' own retries fix many failures in this time. Evictions for the pool still stop at once."""
UNTRIED_AFTER_S = 600
"""A failing pool that has had no pod to retry with for this long gets a new trial."""

_TOO_SLOW = "ProgressDeadlineExceeded"


@dataclass(frozen=True, slots=True)
class TemplateHealth:
    """What is stored about a pool's current template."""

    revision: str | None
    proven: bool = False
    failed: tuple[str, ...] = ()
    """The uids of the last pods that have failed, since one last became Ready."""
    failure: Failure | None = None
    failing_since: float | None = None
    retries: int = 0
    slowest_start_s: float = 0


@dataclass(slots=True)
class PodStart:
    """A pod that is not stable."""

    seen: WorkerPod
    has_run: bool
    """Whether the pod was Ready before. Such a pod says little about how new ones will fare."""
    failures: int = 0
    has_task: bool = False
    bound_at: float | None = None
    ready_since: float | None = None
    unschedulable_since: float | None = None
    failure: Failure | None = None
    """The failure stays until the pod is stable."""
    failed_at: float = 0

    @property
    def must_stay_ready_s(self) -> float:
        if self.failures > 1:
            return FORGIVEN_AFTER_S
        return 0 if self.has_task and not (self.failures or self.seen.pod.job) else READY_FOR_S


class PoolHealth:
    def __init__(self, record: TemplateHealth) -> None:
        self.record = record
        self.gated: set[str] = set()
        self.starts: dict[str, PodStart] = {}
        self.failed: dict[str, PodStart] = {}
        """The starts that have a failure."""
        self.stable: dict[str, int] = {}
        """By stable worker, how often it had failed before."""
        self._last_job_failed = False
        self._podless_since: float | None = None

    @property
    def is_failing(self) -> bool:
        return self.record.failing_since is not None

    def sync_revision(self, revision: str | None) -> bool:
        """Return whether the template is a new one."""
        if is_new := revision not in (None, self.record.revision):
            self.record = TemplateHealth(revision, slowest_start_s=self.record.slowest_start_s)
            for pods in (self.starts, self.failed, self.stable):
                pods.clear()
        return is_new

    def sync_pod(self, key: str, seen: WorkerPod | None, time: float) -> None:
        """`None` stands for a pod that is gone, terminating or outdated."""
        was_gated = key in self.gated
        (self.gated.add if seen and seen.pod.gated else self.gated.discard)(key)
        if seen is None or not seen.is_worker or seen.pod.ended:
            self._on_end(key, seen.pod if seen and seen.pod.ended else None, time)
            return
        pod, start = seen.pod, self.starts.get(key)
        is_well = pod.ready and pod.failure is None
        if start is None:
            has_run = key in self.stable or (is_well and not was_gated)
            if has_run and is_well and self.record.proven and pod.uid not in self.record.failed:
                self.stable.setdefault(key, 0)
                return
            start = self.starts[key] = PodStart(seen, has_run, self.stable.pop(key, 0))
        start.seen = seen
        start.bound_at = _since(start.bound_at, pod.node is not None, time)
        start.unschedulable_since = _since(start.unschedulable_since, pod.unschedulable, time)
        start.ready_since = _since(start.ready_since, is_well, time)
        if pod.failure is not None and not pod.unschedulable:
            self.fail(key, pod.failure, time)

    def fail(self, key: str, failure: Failure, time: float) -> None:
        start = self.failed[key] = self.starts[key]
        if start.failure is None:
            start.failed_at = time
            start.failures += 1
        start.failure = failure
        # A worker that has run may have crashed on one bad task, which says nothing about the template.
        if not (start.has_run and self.stable):
            failed, uid = self.record.failed, start.seen.pod.uid
            failed = failed if uid in failed else (*failed[-1:], uid)
            self.record = replace(self.record, failed=failed, failure=failure)

    def count_retry(self) -> None:
        self.record = replace(self.record, retries=self.record.retries + 1)

    def forget_failures(self) -> None:
        """A pool that was failing then has a trial with one pod."""
        record, proven = self.record, self.record.proven and not self.is_failing
        self.record = TemplateHealth(record.revision, proven, slowest_start_s=record.slowest_start_s)

    def judge(self, deadline_s: float, nodes: Mapping[str, Node], now: Now) -> list[float]:
        """Apply the deadlines that have passed, and return the times of the others."""
        deadline_s = max(deadline_s, 2 * self.record.slowest_start_s)
        times = [self._judge_start(key, deadline_s, nodes, now) for key in list(self.starts)]
        is_podless = bool(self.record.failed) and not self.starts
        self._podless_since = _since(self._podless_since, is_podless, now.time)
        if self._podless_since is not None:
            times.append(self._podless_since + UNTRIED_AFTER_S)
            if times[-1] <= now.watermark:
                self.forget_failures()
        tolerated = 1 if self.stable and self.record.proven else 0
        if (len(self.record.failed) > tolerated) != self.is_failing:
            self.record = replace(self.record, failing_since=None if self.is_failing else now.time)
        return times

    def _judge_start(self, key: str, deadline_s: float, nodes: Mapping[str, Node], now: Now) -> float:
        start = self.starts[key]
        if start.ready_since is not None:
            if (wait_s := start.must_stay_ready_s) and (due := start.ready_since + wait_s) > now.watermark:
                return due
            self._on_stable(key, start.ready_since)
        elif start.bound_at is not None and start.failure is None and not start.has_task:
            if (due := start.bound_at + deadline_s) > now.watermark:
                return due
            if (node := nodes.get(start.seen.pod.node or "")) and node.down_since is not None:
                # No pod starts on a node that is down, which says nothing about its template.
                start.bound_at = now.time
                return now.time + deadline_s
            message = f"pod {start.seen.pod.name} has not become Ready in {deadline_s:g} s"
            if (warning := start.seen.warning) is not None:
                message += f" ({warning.reason}: {warning.message})"
            self.fail(key, Failure(_TOO_SLOW, message), now.time)
        return math.inf

    def _on_end(self, key: str, ended: Pod | None, time: float) -> None:
        self.stable.pop(key, None)
        if (start := self.starts.get(key)) is None:
            return
        if ended is not None and ended.ended == "failed":
            # Once a template has run, one Job that fails at once may only have had a bad task.
            if self._last_job_failed or not self.record.proven:
                self.fail(key, ended.failure or Failure("Error", ""), time)
            self._last_job_failed = True
        elif ended is not None or (start.ready_since is not None and not (start.failures or start.has_run)):
            self._on_success()
        del self.starts[key]
        self.failed.pop(key, None)

    def _on_stable(self, key: str, ready_at: float) -> None:
        start = self.starts.pop(key)
        self.failed.pop(key, None)
        self.stable[key] = start.failures
        if start.has_run and self.record.failed and start.seen.pod.uid not in self.record.failed:
            return
        # A start that passed its deadline was slow and no failure, and the next ones may take as long.
        is_timed = not start.has_run and (start.failure is None or start.failure.reason == _TOO_SLOW)
        self._on_success(ready_at - start.bound_at if is_timed and start.bound_at is not None else 0)

    def _on_success(self, start_s: float = 0) -> None:
        self._last_job_failed = False
        slowest_s = max(start_s, self.record.slowest_start_s)
        self.record = TemplateHealth(self.record.revision, proven=True, slowest_start_s=slowest_s)


def _since(since: float | None, holds: bool, time: float) -> float | None:
    """Since when a condition has held without a break."""
    return (time if since is None else since) if holds else None

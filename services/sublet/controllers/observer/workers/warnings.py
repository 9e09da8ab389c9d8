"""Tracks the warning Events that report what no status does: why a pod is stuck, or why a Job has no pod."""

from collections.abc import Mapping
from dataclasses import replace

from sublet.api.policy import Policy, key_of
from sublet.controllers.framework.cluster import ClusterDelta, Failure, Pod, WarningEvent
from sublet.controllers.framework.messages.observer import WorkerPod
from sublet.controllers.observer.workers.shapes import ShapeLearner
from sublet.controllers.workloads.jobs.names import may_be_job_of

FRESH_FOR_S = 120
"""Older Events of Jobs are ignored at a relist: Kubernetes keeps them for an hour, long after the Job."""


class Warnings:
    def __init__(self, shapes: ShapeLearner) -> None:
        self._shapes = shapes
        self._warnings: dict[str, WarningEvent] = {}
        """The latest Event about each pod, by the pod's `namespace/name`."""
        self._job_warnings: list[WarningEvent] = []
        self._refusals: dict[str, tuple[Failure, int]] = {}
        """By pool, why a Job could not create its pod, and how many pods the pool then had."""

    def observe(self, delta: ClusterDelta, pods: Mapping[str, Pod], time: float) -> list[Pod]:
        """Return the pods that have a new warning."""
        if delta.full:
            self._warnings.clear()
        for key, pod in delta.pods.items() if self._warnings else ():
            if pod is None or pod.ready:
                self._warnings.pop(key, None)
        concerned = []
        for warning in sorted(filter(None, delta.warnings.values()), key=lambda each: each.at):
            pod = pods.get(key := key_of(warning.namespace, warning.name))
            if warning.kind == "Job":
                self._job_warnings += [warning] if not delta.full or time < warning.at + FRESH_FOR_S else []
            elif pod is not None and pod.uid == warning.uid and not pod.ready:
                self._warnings[key] = warning
                concerned.append(pod)
        return concerned

    def describe(self, worker_pod: WorkerPod) -> WorkerPod:
        pod = worker_pod.pod
        warning = self._warnings.get(key_of(pod.namespace, pod.name)) if self._warnings else None
        if warning and warning.uid == pod.uid:
            if warning.lasting and pod.failure is None and not (worker_pod.was_ready or pod.ended):
                pod = replace(pod, failure=warning.failure)
            return replace(worker_pod, pod=pod, warning=warning.failure)
        return worker_pod

    def refusal_of(self, pool: str) -> Failure | None:
        return self._refusals[pool][0] if pool in self._refusals else None

    def forget_refusal(self, pool: str) -> None:
        self._refusals.pop(pool, None)

    def update_refusals(self, policy: Policy) -> list[str]:
        """Return the pools whose refusal has changed. A refusal lasts until the pool has more pods."""
        changed = [pool for pool, (_, had) in self._refusals.items() if self._shapes.count_of(pool) > had]
        for pool in changed:
            del self._refusals[pool]
        for warning in self._job_warnings:
            for each in policy.pools:
                if each.metadata.namespace == warning.namespace and may_be_job_of(each, warning.name):
                    self._refusals[each.key] = warning.failure, self._shapes.count_of(each.key)
                    changed.append(each.key)
        self._job_warnings = []
        return changed

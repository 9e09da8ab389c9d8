"""Failures that a test can inject into a simulated pod: crashes, rejections, limits and slow exits."""

from dataclasses import replace
from typing import Literal

from sublet.adapters.cluster.simulated.filters import profile_of
from sublet.adapters.cluster.simulated.lifecycle import CRASH_LOOP
from sublet.adapters.cluster.simulated.workloads import Workloads
from sublet.controllers.framework.cluster import Failure, PodRejection

OVER_STORAGE_LIMIT = Failure(
    "Evicted", "Pod ephemeral local storage usage exceeds the total limit of containers 5Mi."
)


class Faults(Workloads):
    def crash(self, pod_key: str, now: float, exit_code: int = 1) -> None:
        """The main container exits. A Deployment's pod restarts it after a backoff, and a Job's pod fails."""
        self._now = now
        pod = self.pods[pod_key]
        account = f"Container worker ended with exit code {exit_code} (Error)."
        if pod.job is not None:
            self.end(pod_key, "failed", now, Failure("Error", account))
        elif pod.killed_at is not None:
            self.kill(pod_key, now)
        else:
            self._fail_to_start(pod_key, Failure(CRASH_LOOP, account))

    def reject(self, pod_key: str, now: float) -> None:
        """The kubelet rejects a bound pod with `OutOfpods`."""
        pod = self.pods[pod_key]
        assert pod.node is not None
        constraints = profile_of(pod).constraints
        self._store.put_rejection(
            pod_key,
            PodRejection(
                pod.namespace, pod.name, pod.uid, pod.node, now, pod.requests, constraints, pod.resident
            ),
        )
        self.kill(pod_key, now)

    def end(
        self,
        pod_key: str,
        outcome: Literal["succeeded", "failed", "oom"],
        now: float,
        failure: Failure | None = None,
    ) -> None:
        """A Job's pod exits and frees its resources. The pod object stays, unless it was terminating."""
        self._now = now
        pod = self.pods[pod_key]
        if pod.killed_at is not None:
            self.kill(pod_key, now)
            return
        assert pod.job is not None
        oom_at = now if outcome == "oom" else None
        self._finish(pod_key, replace(pod, ended=outcome, oom_at=oom_at, failure=failure))

    def pass_storage_limit(self, pod_key: str, now: float) -> None:
        """The kubelet evicts the pod for its storage use. The pod object stays until it is deleted."""
        self._now = now
        pod = self.pods[pod_key]
        if pod.job is None and pod.killed_at is None:
            owner = self._disown(pod_key)
            self._finish(pod_key, replace(pod, ended="failed", failure=OVER_STORAGE_LIMIT, killed_at=now))
            self._replenish(owner)
        else:
            self.end(pod_key, "failed", now, OVER_STORAGE_LIMIT)

    def kill_for_memory(self, pod_key: str, now: float) -> None:
        """The container of a Deployment's pod is killed, and restarts in no time."""
        self._now = now
        self._store.put_pod(pod_key, replace(self.pods[pod_key], oom_at=now))

    def protect(self, pod_key: str, protected: bool = True) -> None:
        """Have a disruption budget refuse the pod's eviction. As in Kubernetes, that needs a bound pod."""
        (self._protected.add if protected else self._protected.discard)(pod_key)

    def stick(self, pod_key: str) -> None:
        """Once the pod is terminating, it stays terminating until `kill`."""
        self._stuck.add(pod_key)
        if pod_key in self._signals:
            self._timers.cancel(pod_key)

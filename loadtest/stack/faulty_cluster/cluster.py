"""The simulated cluster, with the failures that tests inject, and with disruption budgets."""

import math
from collections.abc import Callable
from dataclasses import replace

from loadtest.stack.faulty_cluster.admission import ClusterWithAdmission
from sublet.adapters.cluster.simulated.objects import profile_of
from sublet.adapters.cluster.simulated.scheduler import SchedulingNeeds
from sublet.controllers.framework.cluster import (
    BlockingBudget,
    CallResult,
    CreateJob,
    Evict,
    Failure,
    Node,
    Pod,
    PodRejection,
)
from sublet.controllers.framework.constraints import matches

FIRST_BACKOFF_S = 10
LONGEST_BACKOFF_S = 300
"""The kubelet's backoff for image pulls and restarts."""
PROBE_PERIOD_S = 10
CRASH_LOOP = "CrashLoopBackOff"
FAILED_MOUNT = "FailedMount"
OVER_STORAGE_LIMIT = Failure(
    "Evicted", "Pod ephemeral local storage usage exceeds the total limit of containers 5Mi."
)


class FaultyCluster(ClusterWithAdmission):
    def __init__(self, pod_start_s: float) -> None:
        super().__init__(pod_start_s)
        self.scheduling_failure: Callable[[Pod], str | None] = lambda pod: None
        """The message of a scheduler that refuses a pod for a cause that is not simulated."""
        self.start_failure: Callable[[Pod], Failure | None] = lambda pod: None
        """Why a bound pod's container does not start. It is asked again with the kubelet's backoff.

        `FailedMount` shows only as a warning. `CrashLoopBackOff` is a container that exits at once.
        """
        self.becomes_ready: Callable[[Pod], bool] = lambda pod: True
        """The readiness probe of a Deployment's running pod, which is repeated until it passes."""
        self._refused: dict[str, SchedulingNeeds] = {}
        self._started: set[str] = set()
        self._protected: set[str] = set()
        self._stuck: set[str] = set()

    def put_node(self, node: Node, now: float | None = None) -> None:
        """While a node is down, its pods neither start nor exit."""
        self._now = self._now if now is None else now
        before = self.nodes.get(node.name)
        if before and (before.down_since is None) != (node.down_since is None):
            self._store.put_node(node.name, node)
            for key in self.scheduler.pods_on(node.name):
                # A Job's pod counts as ready for as long as its phase is Running.
                if self.pods[key].job is None:
                    self._store.put_pod(key, replace(self.pods[key], ready=False))
                self._set_timer(key)
        super().put_node(node)

    def put_pod(self, pod: Pod, now: float | None = None) -> None:
        """Add or replace a pod that has no controller. If it names a node, it is bound, fitting or not."""
        self._now = self._now if now is None else now
        key = f"{pod.namespace}/{pod.name}"
        before = self._remove(key) if key in self.pods else None
        if pod.killed_at is not None:
            self._signals[key] = math.inf
        if pod.node is None:
            self._add_pod(pod)
        else:
            self._store.put_pod(key, pod)
            self.scheduler.bind(key, pod.requests, pod.node)
            self._set_timer(key)
            self._displace(pod.node)
        if before and before.node is not None:
            self._fill(before.node)

    def put_budget(self, budget: BlockingBudget) -> None:
        self._store.put_budget(f"{budget.namespace}/{budget.name}", budget)

    def remove_budget(self, key: str) -> None:
        self._store.put_budget(key, None)

    def environment_of(self, pod_key: str) -> dict[str, str]:
        """Return the variables that `CreateJob` gave the pod."""
        pod = self.pods[pod_key]
        job = self._jobs.get(f"{pod.namespace}/{pod.job}") if pod.job else None
        return dict(job.environment) if isinstance(job, CreateJob) else {}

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

    def _schedule(self, key: str, needs: SchedulingNeeds) -> None:
        if message := self.scheduling_failure(self.pods[key]):
            self._refused[key] = needs
            self._timers.back_off(key, self._now, FIRST_BACKOFF_S, LONGEST_BACKOFF_S)
            self._mark_unschedulable(key, message)
        else:
            super()._schedule(key, needs)

    def _start(self, key: str, node: str) -> None:
        self._timers.forget(key)
        super()._start(key, node)

    def _on_timer(self, key: str) -> None:
        if (pod := self.pods.get(key)) is None or key in self._signals:
            super()._on_timer(key)
        elif key in self._refused:
            self._schedule(key, self._refused.pop(key))
        elif pod.placeholder is None and (failure := self.start_failure(pod)):
            self._fail_to_start(key, failure)
        elif pod.deployment is not None and not self.becomes_ready(pod):
            self._started.add(key)
            if pod.failure:
                self._store.put_pod(key, replace(pod, ready=False, failure=None, crashed=False))
            self._timers.set(key, self._now + PROBE_PERIOD_S)
        else:
            self._started.add(key)
            super()._on_timer(key)

    def _fail_to_start(self, key: str, failure: Failure) -> None:
        pod, crashed = self.pods[key], failure.reason == CRASH_LOOP
        if crashed and pod.job is not None:
            self._finish(key, replace(pod, ended="failed", failure=Failure("Error", failure.message)))
            return
        if crashed:
            self._started.add(key)
        if failure.reason == FAILED_MOUNT:
            self._warn("Pod", key, pod.uid, failure, lasting=failure.message.endswith("not found"))
        elif pod.failure != failure:
            self._store.put_pod(key, replace(pod, ready=False, failure=failure, crashed=crashed))
        self._timers.back_off(key, self._now, FIRST_BACKOFF_S, LONGEST_BACKOFF_S)

    def _is_running(self, key: str) -> bool:
        return super()._is_running(key) or (key in self._started and not self.pods[key].failure)

    def _set_timer(self, key: str) -> None:
        pod = self.pods[key]
        node = self.nodes.get(pod.node or "")
        if (node and node.down_since is not None) or (key in self._stuck and pod.killed_at is not None):
            self._timers.cancel(key)
        else:
            super()._set_timer(key)

    def _evict(self, call: Evict, key: str, pod: Pod) -> CallResult:
        if pod.killed_at is None and self._is_protected(key, pod) and not call.overrides_budget:
            return CallResult(call, "refused", "The pod's disruption budget allows no eviction now.")
        return super()._evict(call, key, pod)

    def _is_protected(self, key: str, pod: Pod) -> bool:
        """A disruption budget does not protect a pod that is still pending."""
        if key in self._protected:
            return pod.node is not None
        return (pod.ready or key in self._started) and any(
            budget.namespace == pod.namespace and matches(budget.selector, profile_of(pod).labels)
            for budget in self._store.budgets.values()
        )

    def _remove(self, key: str) -> Pod:
        self._refused.pop(key, None)
        self._started.discard(key)
        self._protected.discard(key)
        self._stuck.discard(key)
        self._timers.forget(key)
        pod = super()._remove(key)
        self._store.put_warning(f"{key}.{pod.uid}", None)
        return pod

"""Admission control in the simulated API server, and the controllers' retries when a pod is refused."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Literal

from loadtest.stack.faulty_cluster.dependencies import ClusterWithDependencies
from loadtest.stack.faulty_cluster.timers import BackoffTimers
from sublet.controllers.framework.cluster import Failure, Pod, WarningEvent
from sublet.controllers.framework.resources import ONE, Resources

FIRST_RETRY_S = 1
LONGEST_REPLICA_SET_RETRY_S = 1000
LONGEST_JOB_RETRY_S = 60


class ClusterWithAdmission(ClusterWithDependencies):
    def __init__(self, pod_start_s: float) -> None:
        super().__init__(pod_start_s)
        self.admission: Callable[[Pod], Pod | Failure] = lambda pod: pod
        """Returns a Deployment's or Job's new pod as admission changes it, or the reason to refuse it."""
        self._timers: BackoffTimers = BackoffTimers()
        self._quotas: dict[str, Resources] = {}
        self._job_pods: dict[str, Pod] = {}
        """Each Job's pod as the template describes it, before admission."""

    def put_quota(self, namespace: str, hard: Resources | None) -> None:
        """Set or remove a ResourceQuota. As in Kubernetes, controllers notice only when they next retry."""
        if hard is None:
            self._quotas.pop(namespace, None)
        else:
            self._quotas[namespace] = hard

    def _review_pod(self, pod: Pod) -> Pod | Failure:
        admitted = self.admission(pod)
        if isinstance(admitted, Pod) and (hard := self._quotas.get(pod.namespace)):
            return quota_refusal(admitted, hard, self.pods.values()) or admitted
        return admitted

    def _on_timer(self, key: str) -> None:
        match key.partition(":"):
            case ("Deployment", ":", deployment):
                self._replenish(deployment)
            case ("Job", ":", job):
                self._try_pod_of_job(job)
            case _:
                super()._on_timer(key)

    def _replenish(self, owner: str | None) -> None:
        if owner is None:
            return
        deployment = self.deployments[owner]
        workload = f"Deployment:{owner}"
        failure = None
        for wanted in self._missing_replicas(owner):
            if isinstance(pod := self._review_pod(self._described(wanted, workload)), Failure):
                failure = pod
                self._timers.back_off(workload, self._now, FIRST_RETRY_S, LONGEST_REPLICA_SET_RETRY_S)
                break
            self._add_replica(owner, pod)
        else:
            self._timers.forget(workload)
        # The condition keeps the message of the first refusal, as a ReplicaSet's does.
        if (failure is None) != (self.deployments[owner].failure is None):
            self._store.put_deployment(owner, replace(deployment, failure=failure))

    def _add_pod_of_job(self, key: str, pod: Pod) -> None:
        self._job_pods[key] = self._described(pod, f"Template:{pod.namespace}/{pod.template}")
        self._try_pod_of_job(key)

    def _try_pod_of_job(self, key: str) -> None:
        wanted = self._job_pods[key]
        if isinstance(pod := self._review_pod(wanted), Failure):
            self._warn("Job", key, f"job-{wanted.uid}", Failure(pod.reason, f"Error creating: {pod.message}"))
            self._timers.back_off(f"Job:{key}", self._now, FIRST_RETRY_S, LONGEST_JOB_RETRY_S)
        else:
            super()._add_pod_of_job(key, pod)

    def _remove_job(self, key: str) -> None:
        self._store.put_warning(f"{key}.job-{self._job_pods.pop(key).uid}", None)
        self._timers.forget(f"Job:{key}")
        super()._remove_job(key)

    def _warn(
        self, kind: Literal["Pod", "Job"], key: str, uid: str, failure: Failure, *, lasting: bool = False
    ) -> None:
        namespace, _, name = key.partition("/")
        warning = WarningEvent(kind, namespace, name, uid, failure, self._now, lasting)
        self._store.put_warning(f"{key}.{uid}", warning)


def quota_refusal(pod: Pod, hard: Resources, pods: Iterable[Pod]) -> Failure | None:
    """As in Kubernetes, gated and terminating pods count towards a ResourceQuota, and ended ones do not."""
    counted = [each for each in pods if each.namespace == pod.namespace and not each.ended]
    used = {name: sum(_charge(each, name) for each in counted) for name in hard}
    asked = {name: _charge(pod, name) for name in hard}
    exceeded = sorted(name for name in hard if asked[name] and used[name] + asked[name] > hard[name])
    if not exceeded:
        return None

    def listed(amounts: Resources) -> str:
        return ",".join(f"{_quota_key(name)}={_quantity(amounts[name])}" for name in exceeded)

    return Failure(
        "FailedCreate",
        f'pods "{pod.name}" is forbidden: exceeded quota: quota, '
        f"requested: {listed(asked)}, used: {listed(used)}, limited: {listed(hard)}",
    )


def _charge(pod: Pod, resource: str) -> int:
    return ONE if resource == "pods" else pod.requests.get(resource, 0)


def _quota_key(resource: str) -> str:
    return resource if resource == "pods" else f"requests.{resource}"


def _quantity(thousandths: int) -> str:
    return f"{thousandths}m" if thousandths % ONE else str(thousandths // ONE)

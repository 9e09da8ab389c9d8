"""The simulated Deployment and Job controllers, which create pods and retry when they are refused."""

import heapq
from collections import OrderedDict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from itertools import islice

from sublet.adapters.cluster.simulated.filters import PLAIN, profile_of
from sublet.adapters.cluster.simulated.lifecycle import Lifecycle
from sublet.adapters.cluster.simulated.scheduler import SchedulingNeeds
from sublet.controllers.framework.cluster import Deployment, Failure, Pod, PodProfile, Template, calls
from sublet.controllers.framework.constraints import Dependencies

FIRST_RETRY_S = 1
LONGEST_REPLICA_SET_RETRY_S = 1000
LONGEST_JOB_RETRY_S = 60


@dataclass(slots=True)
class ReplicaSet:
    """Which pods count towards a Deployment's replicas, and which it deletes first."""

    active: dict[str, None] = field(default_factory=dict)
    """The pods that are not terminating, oldest first."""
    gated: OrderedDict[str, None] = field(default_factory=OrderedDict)
    created: int = 0

    def discard(self, pod: str) -> None:
        self.active.pop(pod, None)
        self.gated.pop(pod, None)

    def surplus(self, replicas: int, pods: Mapping[str, Pod]) -> list[str]:
        """Choose the pods to delete: gated, then unbound, then unready ones, and the newest of each."""
        count = len(self.active) - replicas
        if count <= 0:
            return []
        if count <= len(self.gated):
            return list(islice(reversed(self.gated), count))

        def progress(key: str) -> tuple[bool, bool, bool]:
            pod = pods[key]
            return (not pod.gated, pod.node is not None, pod.ready)

        return heapq.nsmallest(count, reversed(self.active), key=progress)


@dataclass(slots=True)
class Job:
    call: calls.CreateJob | calls.CreateProbe
    uid: str
    pod: Pod
    """The Job's pod as the template describes it, before admission."""


class Workloads(Lifecycle):
    def __init__(self, pod_start_s: float) -> None:
        super().__init__(pod_start_s)
        self.admission: Callable[[Pod], Pod | Failure] = lambda pod: pod
        """Returns a Deployment's or Job's new pod as admission changes it, or the reason to refuse it."""
        self._replica_sets: dict[str, ReplicaSet] = {}
        self._owners: dict[str, str] = {}
        self._jobs: dict[str, Job] = {}
        self._profiles: dict[str, PodProfile] = {}

    def put_deployment(
        self,
        deployment: Deployment,
        now: float,
        *,
        labels: Mapping[str, str] | None = None,
        dependencies: Dependencies | None = None,
    ) -> None:
        """Create or update it, with no rollout: only new pods get a new template. `None` keeps a value."""
        self._now = now
        key = f"{deployment.namespace}/{deployment.name}"
        self._describe(f"Deployment:{key}", labels, dependencies)
        self._store.put_deployment(key, deployment)
        replica_set = self._replica_sets.setdefault(key, ReplicaSet())
        for pod in replica_set.surplus(deployment.replicas, self.pods):
            self._terminate(pod, self.pods[pod].grace_s)
        self._replenish(key)

    def put_template(
        self,
        template: Template,
        now: float,
        *,
        labels: Mapping[str, str] | None = None,
        dependencies: Dependencies | None = None,
    ) -> None:
        """A template that changes gets a new revision, unless the caller has set one."""
        self._now = now
        key = f"{template.namespace}/{template.name}"
        before, profile = self.templates.get(key), self._profiles.get(f"Template:{key}")
        self._describe(f"Template:{key}", labels, dependencies)
        revision = before.revision if before else None
        if template.revision in (None, revision):
            template = replace(template, revision=revision)
            if template != before or profile != self._profiles[f"Template:{key}"]:
                template = replace(template, revision=next(self._revisions))
        self._store.put_template(key, template)

    def _describe(
        self, workload: str, labels: Mapping[str, str] | None, dependencies: Dependencies | None
    ) -> None:
        before = self._profiles.get(workload, PLAIN)
        if workload not in self._profiles or labels is not None or dependencies is not None:
            self._profiles[workload] = PodProfile(
                labels=before.labels if labels is None else labels,
                dependencies=dependencies or before.dependencies,
            )

    def _review_pod(self, pod: Pod) -> Pod | Failure:
        return self.admission(pod)

    def _on_timer(self, key: str) -> None:
        match key.partition(":"):
            case ("Deployment", ":", deployment):
                self._replenish(deployment)
            case ("Job", ":", job):
                self._create_pod_of_job(job)
            case _:
                super()._on_timer(key)

    # Deployments

    def _replenish(self, owner: str | None) -> None:
        if owner is None:
            return
        deployment, replica_set = self.deployments[owner], self._replica_sets[owner]
        failure = None
        while failure is None and len(replica_set.active) < deployment.replicas:
            failure = self._create_replica(owner, deployment, replica_set)
        if failure:
            self._timers.back_off(
                f"Deployment:{owner}", self._now, FIRST_RETRY_S, LONGEST_REPLICA_SET_RETRY_S
            )
        else:
            self._timers.forget(f"Deployment:{owner}")
        # The condition keeps the message of the first refusal, as a ReplicaSet's does.
        if (failure is None) != (self.deployments[owner].failure is None):
            self._store.put_deployment(owner, replace(deployment, failure=failure))

    def _create_replica(self, owner: str, deployment: Deployment, replica_set: ReplicaSet) -> Failure | None:
        replica_set.created += 1
        if (key := f"{owner}-{replica_set.created}") in self.pods:
            return None
        described = self._profiles[f"Deployment:{owner}"]
        pod = self._review_pod(
            Pod(
                namespace=deployment.namespace,
                name=f"{deployment.name}-{replica_set.created}",
                uid=next(self._uids),
                requests=deployment.requests,
                deployment=deployment.name,
                gated=deployment.gated,
                service_account=deployment.service_account,
                revision=deployment.revision,
                profile=PodProfile(
                    f"Deployment/{deployment.name}",
                    labels=described.labels,
                    constraints=deployment.constraints,
                    dependencies=described.dependencies,
                ),
            )
        )
        if isinstance(pod, Failure):
            return pod
        self._adopt(owner, key, pod)
        self._store.put_pod(key, pod)
        if not pod.gated:
            self._schedule(key, SchedulingNeeds(pod.requests, profile_of(pod).constraints))
        return None

    def _adopt(self, owner: str, key: str, pod: Pod) -> None:
        self._owners[key] = owner
        self._replica_sets[owner].active[key] = None
        if pod.gated:
            self._replica_sets[owner].gated[key] = None

    def _disown(self, key: str) -> str | None:
        if owner := self._owners.pop(key, None):
            self._replica_sets[owner].discard(key)
        return owner

    # Jobs

    def _add_job(self, key: str, call: calls.CreateJob | calls.CreateProbe, template: Template) -> None:
        described = self._profiles[f"Template:{call.namespace}/{call.template}"]
        pod = Pod(
            namespace=call.namespace,
            name=f"{call.name}-0",
            uid=next(self._uids),
            requests=template.requests,
            gated=True,
            service_account=template.service_account,
            template=call.template,
            job=call.name,
            revision=template.revision,
            profile=replace(described, workload=f"Job/{call.name}", constraints=template.constraints),
        )
        if isinstance(call, calls.CreateJob):
            pod = replace(pod, gated=False, seat=call.seat, traceparent=call.traceparent, protects_node=True)
        self._jobs[key] = Job(call, f"job-{pod.uid}", pod)
        self._create_pod_of_job(key)

    def _create_pod_of_job(self, key: str) -> None:
        job = self._jobs[key]
        pod = self._review_pod(job.pod)
        if isinstance(pod, Failure):
            self._warn("Job", key, job.uid, Failure(pod.reason, f"Error creating: {pod.message}"))
            self._timers.back_off(f"Job:{key}", self._now, FIRST_RETRY_S, LONGEST_JOB_RETRY_S)
            return
        self._store.put_pod(f"{key}-0", pod)
        if isinstance(job.call, calls.CreateJob):
            self._schedule(f"{key}-0", SchedulingNeeds.of(job.call, pod))

    def _remove_job(self, key: str) -> None:
        self._store.put_warning(f"{key}.{self._jobs.pop(key).uid}", None)
        self._timers.forget(f"Job:{key}")
        if f"{key}-0" in self.pods:
            self.delete(f"{key}-0", self._now)

"""The simulated Deployment and Job controllers, which create and delete pods."""

import heapq
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import islice

from sublet.adapters.cluster.simulated.lifecycle import Lifecycle
from sublet.adapters.cluster.simulated.scheduler import Scheduler, SchedulingNeeds
from sublet.controllers.framework.cluster import Deployment, Pod, PodProfile, Template, calls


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


class Workloads(Lifecycle):
    def __init__(self, pod_start_s: float, scheduler: Scheduler | None = None) -> None:
        super().__init__(pod_start_s, scheduler)
        self._replica_sets: dict[str, ReplicaSet] = {}
        self._owners: dict[str, str] = {}
        self._jobs: dict[str, calls.CreateJob | calls.CreateProbe] = {}

    def put_deployment(self, deployment: Deployment, now: float) -> None:
        """Create or update the Deployment, with no rollout: only new pods get a new template."""
        self._now = now
        key = f"{deployment.namespace}/{deployment.name}"
        self._store.put_deployment(key, deployment)
        replica_set = self._replica_sets.setdefault(key, ReplicaSet())
        for pod in replica_set.surplus(deployment.replicas, self.pods):
            self._terminate(pod, self.pods[pod].grace_s)
        self._replenish(key)

    def put_template(self, template: Template, now: float) -> None:
        """A template that has no revision gets a new one."""
        self._now = now
        revised = replace(template, revision=template.revision or next(self._revisions))
        self._store.put_template(f"{template.namespace}/{template.name}", revised)

    # Deployments

    def _replenish(self, owner: str | None) -> None:
        if owner is not None:
            for pod in self._missing_replicas(owner):
                self._add_replica(owner, pod)

    def _missing_replicas(self, owner: str) -> Iterator[Pod]:
        """Yield new pods until enough of them have been added."""
        deployment = self.deployments[owner]
        replica_set = self._replica_sets[owner]
        while len(replica_set.active) < deployment.replicas:
            replica_set.created += 1
            if f"{owner}-{replica_set.created}" not in self.pods:
                yield Pod(
                    namespace=deployment.namespace,
                    name=f"{deployment.name}-{replica_set.created}",
                    uid=next(self._uids),
                    requests=deployment.requests,
                    deployment=deployment.name,
                    gated=deployment.gated,
                    service_account=deployment.service_account,
                    revision=deployment.revision,
                    profile=PodProfile(f"Deployment/{deployment.name}", constraints=deployment.constraints),
                )

    def _add_replica(self, owner: str, pod: Pod) -> None:
        self._adopt(owner, f"{pod.namespace}/{pod.name}", pod)
        self._add_pod(pod)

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
            profile=PodProfile(f"Job/{call.name}", constraints=template.constraints),
        )
        if isinstance(call, calls.CreateJob):
            pod = replace(pod, gated=False, seat=call.seat, traceparent=call.traceparent, protects_node=True)
        self._jobs[key] = call
        self._add_pod_of_job(key, pod)

    def _add_pod_of_job(self, key: str, pod: Pod) -> None:
        self._store.put_pod(f"{key}-0", pod)
        if isinstance(call := self._jobs[key], calls.CreateJob):
            self._schedule(f"{key}-0", SchedulingNeeds.of(call, pod))

    def _remove_job(self, key: str) -> None:
        del self._jobs[key]
        if f"{key}-0" in self.pods:
            self.delete(f"{key}-0", self._now)

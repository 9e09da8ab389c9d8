"""Gives the simulated cluster's pods labels, volumes, host ports and rules about other pods."""

from collections.abc import Mapping
from dataclasses import replace

from loadtest.stack.faulty_cluster.objects import ExtendedStore
from loadtest.stack.faulty_cluster.scheduler import FilteringScheduler
from sublet.adapters.cluster.simulated import SimulatedCluster
from sublet.adapters.cluster.simulated.objects import PLAIN, profile_of
from sublet.adapters.cluster.simulated.scheduler import SchedulingNeeds
from sublet.controllers.framework.cluster import Deployment, Pod, PodProfile, Template, VolumeClaim
from sublet.controllers.framework.constraints import NODE_NAME, Dependencies, Requirement


class ClusterWithDependencies(SimulatedCluster):
    scheduler: FilteringScheduler
    _store: ExtendedStore

    def __init__(self, pod_start_s: float) -> None:
        super().__init__(pod_start_s, FilteringScheduler())
        self._profiles: dict[str, PodProfile] = {}

    def put_deployment(
        self,
        deployment: Deployment,
        now: float,
        *,
        labels: Mapping[str, str] | None = None,
        dependencies: Dependencies | None = None,
    ) -> None:
        """`None` keeps the value that the Deployment has."""
        self._describe(f"Deployment:{deployment.namespace}/{deployment.name}", labels, dependencies)
        super().put_deployment(deployment, now)

    def remove_deployment(self, key: str, now: float) -> None:
        self.put_deployment(replace(self.deployments[key], replicas=0), now)
        self._store.put_deployment(key, None)
        del self._profiles[f"Deployment:{key}"]

    def put_template(
        self,
        template: Template,
        now: float,
        *,
        labels: Mapping[str, str] | None = None,
        dependencies: Dependencies | None = None,
    ) -> None:
        """A template that changes gets a new revision, unless the caller has set one."""
        key = f"{template.namespace}/{template.name}"
        before = self.templates.get(key)
        profile = self._profiles.get(f"Template:{key}")
        self._describe(f"Template:{key}", labels, dependencies)
        revision = before.revision if before else None
        if template.revision in (None, revision):
            template = replace(template, revision=revision)
            if template != before or profile != self._profiles[f"Template:{key}"]:
                template = replace(template, revision=None)
        super().put_template(template, now)

    def put_claim(self, key: str, claim: VolumeClaim | None, now: float, *, on_demand: bool = False) -> None:
        """`None` deletes the claim. `on_demand` is `WaitForFirstConsumer`: its first pod binds it."""
        self._now = now
        self._store.put_claim(key, claim)
        demanded = self.scheduler.provisioned_on_demand
        (demanded.add if on_demand else demanded.discard)(key)
        self._retry_dependent()

    def remove_node(self, name: str, now: float) -> None:
        super().remove_node(name, now)
        self._retry_dependent()

    def _describe(
        self, workload: str, labels: Mapping[str, str] | None, dependencies: Dependencies | None
    ) -> None:
        before = self._profiles.get(workload, PLAIN)
        self._profiles[workload] = PodProfile(
            labels=before.labels if labels is None else labels,
            dependencies=dependencies or before.dependencies,
        )

    def _described(self, pod: Pod, workload: str) -> Pod:
        """Return the new pod with the labels and dependencies of its Deployment or PodTemplate."""
        given = self._profiles[workload]
        return replace(
            pod, profile=replace(profile_of(pod), labels=given.labels, dependencies=given.dependencies)
        )

    def _schedule(self, key: str, needs: SchedulingNeeds) -> None:
        if self._place(key, needs):
            self._retry_dependent()

    def _fill(self, node: str) -> None:
        super()._fill(node)
        self._retry_dependent()

    def _terminate(self, key: str, grace_s: float) -> None:
        super()._terminate(key, grace_s)
        if key in self._signals:
            self._retry_dependent()

    def _start(self, key: str, node: str) -> None:
        super()._start(key, node)
        for claim in self.scheduler.claims_of(key).values():
            if not self._store.claims[claim].bound:
                self._store.put_claim(claim, VolumeClaim(True, ((Requirement(NODE_NAME, "In", (node,)),),)))

    def _retry_dependent(self) -> None:
        """Retry the pods that depend on others. Each pod that is bound may satisfy another's affinity."""
        waiting = self.scheduler.dependent
        while waiting and any(key in waiting and self._place(key, waiting[key]) for key in list(waiting)):
            pass

    def _place(self, key: str, needs: SchedulingNeeds) -> bool:
        super()._schedule(key, needs)
        return key not in self.scheduler.waiting

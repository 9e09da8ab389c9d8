"""The kind of workload of a Pool that has a `targetRef`."""

from collections.abc import Callable

from sublet.controllers.framework.cache import Cache
from sublet.controllers.framework.cluster import Deployment
from sublet.controllers.framework.store import Store
from sublet.controllers.workloads.deployments.conflicts import ConflictDetector
from sublet.controllers.workloads.deployments.ownership import Ownership
from sublet.controllers.workloads.deployments.replicas import ReplicaReconciler
from sublet.controllers.workloads.interface import ConditionState, WorkloadDriver, WorkloadKind


class DeploymentDriver(WorkloadDriver):
    def __init__(self, cache: Cache, store: Store, refresh_statuses: Callable[[], None]) -> None:
        self._conflicts = ConflictDetector(refresh_statuses)
        self._ownership = Ownership(cache, store)
        self._replicas = ReplicaReconciler(cache, self._ownership, self._conflicts)
        # Ownership comes first, because it corrects `Deployment.gated` in the cache for the others.
        super().__init__([self._ownership, self._replicas])

    def lacks_webhook(self, pool: str) -> bool:
        return self._ownership.lacks_webhook(pool)

    def conditions(self, pool: str) -> list[ConditionState]:
        if (conflict := self._conflicts.messages.get(pool)) is not None:
            return [ConditionState("SoleOwner", False, "ReplicasReset", conflict)]
        return [ConditionState("SoleOwner", True, "Undisputed", "Only Sublet sets its replicas.")]

    def unrecorded(self) -> list[tuple[Deployment, int]]:
        return self._replicas.unrecorded()


DEPLOYMENTS = WorkloadKind(
    target_kind="Deployment",
    one_task_per_pod=False,
    admits_gated_pods=True,
    has_rollouts=True,
    targets_in=lambda delta: delta.deployments,
    target_of=lambda pod: pod.deployment,
    driver=DeploymentDriver,
)

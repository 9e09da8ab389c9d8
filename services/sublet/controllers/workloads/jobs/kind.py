"""The kind of workload of a Pool that has a `templateRef`."""

from collections.abc import Callable, Mapping

from sublet.api.policy import PoolSpec
from sublet.controllers.framework.cache import Cache
from sublet.controllers.framework.cluster import ClusterDelta, Pod, Template
from sublet.controllers.framework.store import Store
from sublet.controllers.workloads.interface import WorkloadDriver, WorkloadKind
from sublet.controllers.workloads.jobs.probes import Probes
from sublet.controllers.workloads.jobs.task_jobs import TaskJobs


class JobKind(WorkloadKind):
    target_kind = "PodTemplate"
    one_task_per_pod = True
    admits_gated_pods = False
    has_rollouts = False

    def manages(self, spec: PoolSpec) -> bool:
        return spec.template_ref is not None

    def targets_in(self, delta: ClusterDelta) -> Mapping[str, Template | None]:
        return delta.templates

    def target_of(self, pod: Pod) -> str | None:
        return pod.template

    def driver(self, cache: Cache, store: Store, refresh_statuses: Callable[[], None]) -> WorkloadDriver:
        return WorkloadDriver([Probes(cache), TaskJobs(cache)])

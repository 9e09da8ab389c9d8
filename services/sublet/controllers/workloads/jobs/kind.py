"""The kind of workload of a Pool that has a `templateRef`."""

from sublet.controllers.workloads.interface import WorkloadDriver, WorkloadKind
from sublet.controllers.workloads.jobs.probes import Probes
from sublet.controllers.workloads.jobs.task_jobs import TaskJobs

JOBS = WorkloadKind(
    target_kind="PodTemplate",
    one_task_per_pod=True,
    admits_gated_pods=False,
    has_rollouts=False,
    targets_in=lambda delta: delta.templates,
    target_of=lambda pod: pod.template,
    driver=lambda cache, store, refresh_statuses: WorkloadDriver([Probes(cache), TaskJobs(cache)]),
)

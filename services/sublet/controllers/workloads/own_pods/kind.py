"""The kind of workload of a Pool that has a `selector`."""

from sublet.controllers.workloads.interface import WorkloadDriver, WorkloadKind
from sublet.controllers.workloads.own_pods.admissions import Admissions
from sublet.controllers.workloads.own_pods.gangs import GangAdmissions

OWN_PODS = WorkloadKind(
    target_kind="Pod",
    one_task_per_pod=True,
    admits_gated_pods=True,
    has_rollouts=False,
    targets_in=lambda delta: {},
    target_of=lambda pod: None,
    driver=lambda cache, store, refresh_statuses: WorkloadDriver([Admissions(cache), GangAdmissions(cache)]),
)

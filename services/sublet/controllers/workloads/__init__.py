"""The kinds of workload that a Pool can run. No controller tells the kinds apart except through `interface`.

`deployments` runs long-lived workers as the replicas of a Deployment, and `jobs` runs one Job for each task.
To add a kind, write a package beside them whose `kind.py` defines a `WorkloadKind`, and list it in `KINDS`.
"""

from sublet.api.policy import PoolSpec
from sublet.controllers.workloads.deployments.kind import DEPLOYMENTS
from sublet.controllers.workloads.interface import WorkloadKind
from sublet.controllers.workloads.jobs.kind import JOBS

KINDS = (DEPLOYMENTS, JOBS)


def kind_of(spec: PoolSpec) -> WorkloadKind:
    for kind in KINDS:
        if kind.manages(spec):
            return kind
    raise LookupError(f"No kind of workload manages a Pool of Tenant {spec.tenant}.")

"""The kinds of workload that a Pool can run. Controllers ask `kind_of` how a pool's kind behaves.

`deployments` runs long-lived workers as the replicas of a Deployment, `jobs` runs one Job for each task, and
`own_pods` admits the pods that a tenant's own controllers create.

To add a kind, write a package beside them whose `kind.py` defines a `WorkloadKind`, and list it in `KINDS`.
Rules about Kubernetes' own objects still look at a pod's owner: an eviction says whether a Deployment owns
the pod, `pod_health` does not trust a Job's pod at its first task, and the observer reads Jobs' Events.
"""

from sublet.api.policy import PoolSpec
from sublet.controllers.workloads.deployments.kind import DEPLOYMENTS
from sublet.controllers.workloads.interface import WorkloadKind
from sublet.controllers.workloads.jobs.kind import JOBS
from sublet.controllers.workloads.own_pods.kind import OWN_PODS

KINDS = (DEPLOYMENTS, JOBS, OWN_PODS)
_BY_TARGET_KIND = {kind.target_kind: kind for kind in KINDS}


def kind_of(spec: PoolSpec) -> WorkloadKind:
    return _BY_TARGET_KIND[spec.target_kind]

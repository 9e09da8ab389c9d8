"""The observer's report: the policy, and the nodes and pods that the other controllers need to know."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, ClassVar, TypeVar

from sublet.api.policy import Policy
from sublet.controllers.framework.cluster import (
    Deployment,
    Failure,
    Node,
    Placeholders,
    Pod,
    PodRejection,
    Template,
)
from sublet.controllers.framework.constraints import Constraints
from sublet.controllers.framework.keys import gang_key
from sublet.controllers.framework.messages.gangs import allocation_of
from sublet.controllers.framework.replication import Delta
from sublet.controllers.framework.resources import Resources
from sublet.controllers.framework.serialization import stored_as
from sublet.controllers.framework.shapes import PodShape, TopologyPeers

Input = TypeVar("Input")
Target = Deployment | Template
"""The object from which a pool's pods are made."""


@dataclass(frozen=True, slots=True)
class PodSet:
    """Those pods of a Pool with a selector that are alike. The scaler plans them as it would a pool."""

    requests: Resources
    constraints: Constraints = field(default_factory=Constraints)
    preemptible: bool = True
    in_gangs: bool = False
    """Whether the pods belong to gangs. Gangs that are alike share their pod sets."""

    revision: ClassVar[None] = None

    def outdates(self, pod: Pod) -> bool:
        return False


@dataclass(frozen=True, slots=True)
class OwnPod:
    """What is known of a pod that a Pool's selector has."""

    pod_set: str | None
    """`None` while the pod waits, and its Pool has too many other pod sets that do."""
    number: int
    """Orders the pods that were created at the same time."""
    priority: int = 0
    preemptible: bool = True
    gang: str | None = None
    gang_size: int | None = None
    mistakes: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class WorkerPod:
    """A pod of a pool's Deployment or of one of its Jobs, or one that its selector has."""

    pool: str
    pod: Pod
    lost: bool = False
    """Whether the pod was given up with its dead node, or has exceeded its ephemeral storage limit."""
    is_adopted: Annotated[bool, stored_as("strayed")] = False
    """Whether the pod has ever run while Sublet was not tracking it as a worker of this tenant."""
    was_ready: bool = False
    """Whether the pod may ever have been Ready. A busy worker with a failing probe is not a starting one."""
    budget: str | None = None
    """The name of a PodDisruptionBudget that will never allow the pod's eviction."""
    warning: Failure | None = None
    """The latest warning Event about the pod, which may explain why it does not become Ready."""
    own: OwnPod | None = None

    @property
    def is_worker(self) -> bool:
        """A tenant's own pod that Sublet has not admitted holds nothing until it has a node."""
        pod = self.pod
        return not (pod.gated or self.lost) and (self.own is None or bool(pod.node or pod.seat))

    @property
    def planned_as(self) -> str:
        """The key of the pod's pod set, or else of its pool. Seats and claims name this."""
        return (self.own and self.own.pod_set) or self.pool

    @property
    def gang(self) -> str | None:
        """The key of the gang that a tenant's own pod names."""
        return gang_key(self.pool, self.pod.namespace, self.own.gang) if self.own and self.own.gang else None

    @property
    def waits_as(self) -> str:
        """The key of the `PodWait` that says why the pod waits."""
        return self.gang or self.planned_as

    @property
    def rank(self) -> int:
        """A tenant's own pods are served in this order: by priority, and then by age."""
        assert self.own is not None
        return (((-self.own.priority << 48) + int(self.pod.created_at * 1000)) << 48) + self.own.number

    @property
    def runs_one_task(self) -> bool:
        """Whether the pod was made for a single task, by a workload kind with `one_task_per_pod`.

        Only the pod can tell: by the time that it goes, its Pool may have changed kind or been deleted.
        """
        return self.pod.job is not None

    @property
    def allocation(self) -> str | None:
        """The id of the `GangAllocation`, if the worker was started for one task."""
        return allocation_of(self.pod.seat)


@dataclass(frozen=True, slots=True)
class ValidationResult:
    """The result of validating the latest version of a Grid, Tenant, Pool or Headroom in the cluster."""

    uid: str
    generation: int
    fault: str | None
    in_force: bool
    """Whether this version or an earlier one is in force."""
    namespaces: tuple[str, ...] = ()
    """For a Tenant, the namespaces in which its Pools may live."""
    override: str | None = None
    """For a Tenant, a warning that its `cores` overrides a different `reserved.cpu`."""


def object_key(kind: str, namespace: str, name: str) -> str:
    return f"{kind}/{namespace if kind == 'Pool' else ''}/{name}"


@dataclass(slots=True)
class ClusterReport:
    """Only a full report has `policy`, `validations`, `tokens` and `peaks`."""

    full: bool = False
    policy: Policy | None = None
    """The policy with its schedules applied, so reservations and spare nodes have their current values."""
    validations: Annotated[dict[str, ValidationResult], stored_as("verdicts")] = field(default_factory=dict)
    """By `object_key`. This is empty if the policy comes from a file."""
    tokens: tuple[str, ...] = ()
    """The tokens that nodes carry, or have carried since the policy first named them."""
    nodes: Delta[Node] = field(default_factory=dict)
    """Each node's `allocatable` is only what other pods leave for workers."""
    targets: Delta[Target] = field(default_factory=dict)
    """By pool."""
    worker_pods: Annotated[Delta[WorkerPod], stored_as("members")] = field(default_factory=dict)
    placeholders: Delta[Placeholders] = field(default_factory=dict)
    placeholder_pods: Delta[Pod] = field(default_factory=dict)
    """By `namespace/name`. Their requests count in no node's `taken`."""
    rejections: Delta[PodRejection] = field(default_factory=dict)
    """By UID, the pods that a kubelet has rejected in the last few minutes."""
    pod_sets: Delta[PodSet] = field(default_factory=dict)
    shapes: Delta[PodShape] = field(default_factory=dict)
    """By pool or pod set, for those whose real pods differ from their template."""
    peers: Delta[tuple[TopologyPeers, ...]] = field(default_factory=dict)
    """By pool or pod set, for those whose nodes depend on other pods."""
    peaks: dict[str, Resources] = field(default_factory=dict)
    """The most that each tenant with a schedule reserves at any time."""

    @property
    def has_changes(self) -> bool:
        pods = self.worker_pods or self.placeholder_pods or self.rejections or self.shapes or self.peers
        return bool(self.full or self.nodes or self.targets or self.placeholders or self.pod_sets or pods)


def without_own_pods(inputs: Sequence[Input]) -> Sequence[Input | ClusterReport]:
    """Show the tenants' own pods as deleted, to a controller that deals only with a queue's workers."""

    def without(report: ClusterReport) -> ClusterReport:
        hidden = {key: None for key, each in report.worker_pods.items() if each and each.own}
        return replace(report, worker_pods=report.worker_pods | hidden) if hidden else report

    return [without(each) if isinstance(each, ClusterReport) else each for each in inputs]

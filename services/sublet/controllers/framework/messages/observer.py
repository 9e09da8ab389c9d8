"""The observer's report: the policy, and the nodes and pods that the other controllers need to know."""

from dataclasses import dataclass, field
from typing import Annotated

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
from sublet.controllers.framework.messages.gangs import allocation_of
from sublet.controllers.framework.replication import Delta
from sublet.controllers.framework.resources import Resources
from sublet.controllers.framework.serialization import stored_as
from sublet.controllers.framework.shapes import PodShape, TopologyPeers

Target = Deployment | Template
"""The object from which a pool's pods are made."""


@dataclass(frozen=True, slots=True)
class WorkerPod:
    """A pod of a pool's Deployment, or of one of its Jobs."""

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

    @property
    def is_worker(self) -> bool:
        return not (self.pod.gated or self.lost)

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
    shapes: Delta[PodShape] = field(default_factory=dict)
    """By pool, for the pools whose real pods differ from their template."""
    peers: Delta[tuple[TopologyPeers, ...]] = field(default_factory=dict)
    """By pool, for the pools whose nodes depend on other pods."""
    peaks: dict[str, Resources] = field(default_factory=dict)
    """The most that each tenant with a schedule reserves at any time."""

    @property
    def has_changes(self) -> bool:
        pods = self.worker_pods or self.placeholder_pods or self.rejections or self.shapes or self.peers
        return bool(self.full or self.nodes or self.targets or self.placeholders or pods)

"""What the observer reports."""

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
from sublet.controllers.framework.resources import Resources
from sublet.controllers.framework.serialization import stored_as
from sublet.controllers.framework.shapes import PodShape, TopologyPeers

Target = Deployment | Template
"""Where a pool's pods come from."""


@dataclass(frozen=True, slots=True)
class WorkerPod:
    """A pod of a pool's Deployment, or of one of its Jobs."""

    pool: str
    pod: Pod
    lost: bool = False
    """Whether it was written off with a dead node, or has passed its storage limit."""
    untracked: Annotated[bool, stored_as("strayed")] = False
    """Whether it has run at some time while Sublet was not following it as a worker of this tenant."""
    was_ready: bool = False
    """Whether it may ever have been ready. A failing probe does not make a busy worker a starting one."""
    budget: str | None = None
    """The name of a PodDisruptionBudget that will never allow its eviction."""
    warning: Failure | None = None
    """The latest warning Event about it, which may explain why it does not become Ready."""

    @property
    def is_adopted(self) -> bool:
        return self.untracked

    @property
    def is_worker(self) -> bool:
        return not (self.pod.gated or self.lost)

    @property
    def allocation(self) -> str | None:
        """Its id, for a worker that was started for one task."""
        return allocation_of(self.pod.seat)


@dataclass(frozen=True, slots=True)
class ValidationResult:
    """On the latest version of a Grid, Tenant, Pool or Headroom in the cluster."""

    uid: str
    generation: int
    fault: str | None
    in_force: bool
    """Whether this or an earlier version is."""
    namespaces: tuple[str, ...] = ()
    """Of a Tenant, where its Pools may live."""
    override: str | None = None
    """Of a Tenant, says that its `cores` hides another `reserved.cpu`."""


def object_key(kind: str, namespace: str, name: str) -> str:
    return f"{kind}/{namespace if kind == 'Pool' else ''}/{name}"


@dataclass(slots=True)
class ClusterReport:
    """From the observer."""

    full: bool = False
    policy: Policy | None = None
    """In every full report, and only there. Its reservations and spare nodes are those of the moment."""
    validations: Annotated[dict[str, ValidationResult], stored_as("verdicts")] = field(default_factory=dict)
    """With the policy, unless that is from a file. By `object_key`."""
    tokens: tuple[str, ...] = ()
    """With the policy: those that nodes carry, or have carried since the policy has named them."""
    nodes: dict[str, Node | None] = field(default_factory=dict)
    """Each with only what other pods leave for workers as its `allocatable`."""
    targets: dict[str, Target | None] = field(default_factory=dict)
    """By pool."""
    worker_pods: Annotated[dict[str, WorkerPod | None], stored_as("members")] = field(default_factory=dict)
    placeholders: dict[str, Placeholders | None] = field(default_factory=dict)
    placeholder_pods: dict[str, Pod | None] = field(default_factory=dict)
    """By `namespace/name`. They are in no node's `taken`."""
    rejections: dict[str, PodRejection | None] = field(default_factory=dict)
    """Those of the last few minutes, by uid."""
    shapes: dict[str, PodShape | None] = field(default_factory=dict)
    """By pool, where its real pods show more than its template does."""
    peers: dict[str, tuple[TopologyPeers, ...] | None] = field(default_factory=dict)
    """By pool, where other pods decide which nodes its own may use."""
    peaks: dict[str, Resources] = field(default_factory=dict)
    """With the policy: the most that each tenant with a schedule reserves at any time."""

    @property
    def has_changes(self) -> bool:
        rows = (
            self.nodes,
            self.targets,
            self.worker_pods,
            self.placeholders,
            self.placeholder_pods,
            self.rejections,
            self.shapes,
            self.peers,
        )
        return self.full or any(rows)

"""The changes that Sublet asks of a cluster, and its answer to each."""

from dataclasses import dataclass, field
from typing import ClassVar, Literal

from sublet.controllers.framework.cluster.objects import Placeholders
from sublet.controllers.framework.constraints import Toleration


@dataclass(frozen=True, slots=True)
class Scale:
    """Set a Deployment's replicas. Lowering fails unless it still has `previous`."""

    namespace: str
    name: str
    replicas: int
    previous: int


@dataclass(frozen=True, slots=True)
class InstallGate:
    """Have a Deployment's new pods gated and its strategy made safe, and leave its running pods alone."""

    namespace: str
    name: str
    by_webhook: bool = False
    """Whether the webhook is to add the gate, which then comes out of the template. Otherwise it goes in."""


@dataclass(frozen=True, slots=True)
class ReleaseDeployment:
    """Undo `InstallGate`, and let the pods that wait at the gate run."""

    namespace: str
    name: str


@dataclass(frozen=True, slots=True)
class DropOutdated:
    """Have a Deployment's older templates give up these gated pods, so that its current one can have more."""

    namespace: str
    name: str
    pods: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class RetryPods:
    """Have a Deployment's ReplicaSet try now to create the pods that it was refused, despite its backoff."""

    namespace: str
    name: str


@dataclass(frozen=True, slots=True)
class Admit:
    """Lift a pod's gate and write its seat on it, in one step. A pod that has no gate is `gone`."""

    namespace: str
    name: str
    uid: str
    seat: str
    node: str | None
    """Where it must run, unless its place depends on other pods or on volumes: then the scheduler says."""
    node_selector: tuple[tuple[str, str], ...] = ()
    """Labels that its node must have in any case."""
    traceparent: str | None = None
    tolerations: tuple[Toleration, ...] = ()
    """Beside its own."""
    nowhere_else: bool = False
    """Whether it must run on `node` whatever its place depends on."""
    plain_version: str | None = field(default=None, compare=False)
    """The pod's, as it was seen."""


@dataclass(frozen=True, slots=True)
class MarkDraining:
    """Write on a pod that it is to take no new task."""

    namespace: str
    name: str
    uid: str


@dataclass(frozen=True, slots=True)
class Evict:
    """End a pod if its disruption budget allows. One that is already terminating keeps the grace it has."""

    namespace: str
    name: str
    uid: str
    grace_s: float
    is_replica: bool = field(default=False, compare=False)
    """Whether it is a Deployment's, so that no other pod has its name and none needs its outcome."""
    overrides_budget: bool = False
    """Whether to delete it, with the same grace, if a budget refuses. Kubernetes' own preemption does so."""


@dataclass(frozen=True, slots=True)
class ProtectNode:
    """Write on a pod that node autoscalers must keep its node, or take that off."""

    namespace: str
    name: str
    uid: str
    protects_node: bool


@dataclass(frozen=True, slots=True)
class CreateJob:
    """Run one anchored pod from a PodTemplate, once, placed as by `Admit`, unless the Job exists."""

    namespace: str
    name: str
    template: str
    seat: str
    node: str | None
    node_selector: tuple[tuple[str, str], ...] = ()
    traceparent: str | None = None
    environment: tuple[tuple[str, str], ...] = ()
    """For every container, to the letter."""
    tolerations: tuple[Toleration, ...] = ()
    nowhere_else: bool = False


@dataclass(frozen=True, slots=True)
class CreateProbe:
    """Create a Job from a PodTemplate, unless it exists, whose one pod is gated and is never admitted.

    The pod shows what the API server makes of the template. It has no seat, and `DeleteJob` removes it.
    """

    namespace: str
    name: str
    template: str


@dataclass(frozen=True, slots=True)
class Lock:
    """Taint a node for the hold with this id, in place of any other's. `None` takes the taint off."""

    name: str
    hold: str | None
    namespace: ClassVar[str] = ""


@dataclass(frozen=True, slots=True)
class TaintFull:
    """Put on a node the taint that says it has no pod slot, or take that off."""

    name: str
    full: bool
    namespace: ClassVar[str] = ""


@dataclass(frozen=True, slots=True)
class DeleteJob:
    """With its pod."""

    namespace: str
    name: str


@dataclass(frozen=True, slots=True)
class KeepPlaceholders:
    """Create or change the Deployment of the placeholders with this name. `None` deletes it and its pods."""

    name: str
    wanted: Placeholders | None
    namespace: ClassVar[str] = ""


@dataclass(frozen=True, slots=True)
class WriteStatus:
    """Replace the whole status of a Grid, Tenant, Pool or Headroom."""

    kind: str
    namespace: str
    name: str
    status: str
    """As JSON."""


@dataclass(frozen=True, slots=True)
class PostEvent:
    """A Kubernetes Event about an object. The namespace is empty for one that is cluster-wide."""

    kind: str
    namespace: str
    name: str
    uid: str | None
    reason: str
    message: str
    warning: bool = False


Call = (
    Scale
    | InstallGate
    | ReleaseDeployment
    | DropOutdated
    | RetryPods
    | Admit
    | MarkDraining
    | Evict
    | ProtectNode
    | CreateJob
    | CreateProbe
    | DeleteJob
    | Lock
    | TaintFull
    | KeepPlaceholders
    | WriteStatus
    | PostEvent
)


@dataclass(frozen=True, slots=True)
class CallResult:
    call: Call
    outcome: Literal["done", "gone", "refused", "failed", "skipped"]
    """`gone`: no such object, or not that one. `refused`: by a disruption budget. `failed`: try again.

    `skipped`: by a dry run.
    """
    detail: str = ""

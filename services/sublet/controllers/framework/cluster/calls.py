"""The writes that the actuator can ask of a cluster, and the result of each."""

from dataclasses import dataclass, field
from typing import ClassVar, Literal

from sublet.controllers.framework.cluster.objects import Placeholders
from sublet.controllers.framework.constraints import Toleration


@dataclass(frozen=True, slots=True)
class Scale:
    """Set a Deployment's replicas. Lowering them fails unless the Deployment still has `previous`."""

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
    """Whether the webhook adds the gate to new pods. Otherwise the gate goes in the pod template."""


@dataclass(frozen=True, slots=True)
class ReleaseDeployment:
    """Undo `InstallGate`, and let the pods that wait at the gate run."""

    namespace: str
    name: str


@dataclass(frozen=True, slots=True)
class DropOutdated:
    """Delete these gated pods of a Deployment's old ReplicaSets, so that the current one can grow."""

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
    """Lift a pod's gate and annotate it with its seat, in one patch. A pod with no gate is `gone`."""

    namespace: str
    name: str
    uid: str
    seat: str
    node: str | None
    """The node to pin the pod to. If other pods or volumes limit its nodes, the scheduler chooses instead."""
    node_selector: tuple[tuple[str, str], ...] = ()
    """Labels that the pod's node must have, whether or not the pod is pinned."""
    traceparent: str | None = None
    tolerations: tuple[Toleration, ...] = ()
    """Tolerations to add to the pod's own."""
    nowhere_else: bool = False
    """Whether to pin the pod to `node` even if other pods or volumes limit its nodes."""
    plain_version: str | None = field(default=None, compare=False)
    """The `Pod.plain_version` that was seen. With it, the adapter need not read the pod first."""
    prefers_node: bool = False
    """Whether `node` is only preferred. A pin cannot be undone, so a pod that must not be lost gets none."""


@dataclass(frozen=True, slots=True)
class MarkDraining:
    """Annotate a pod to say that it should take no new task."""

    namespace: str
    name: str
    uid: str


@dataclass(frozen=True, slots=True)
class Evict:
    """Evict a pod if its disruption budget allows. A terminating pod keeps its first grace period."""

    namespace: str
    name: str
    uid: str
    grace_s: float
    of_deployment: bool = field(default=False, compare=False)
    """Whether a Deployment owns the pod, so that its name is never reused and its outcome is not needed."""
    overrides_budget: bool = False
    """Whether to delete the pod if a budget refuses the eviction, as kube-scheduler's preemption does."""
    deadline: int | None = None
    """Set for a tenant's own pod. It first gets this deadline, and its Job does not count the eviction."""


@dataclass(frozen=True, slots=True)
class SetDeadline:
    """Annotate a tenant's own pod with the time of its eviction, in whole seconds. `None` removes that.

    This also undoes what an interrupted `Evict` has done to the pod.
    """

    namespace: str
    name: str
    uid: str
    deadline: int | None


@dataclass(frozen=True, slots=True)
class ProtectNode:
    """Add or remove the annotations on a pod that keep node autoscalers from removing its node."""

    namespace: str
    name: str
    uid: str
    protects_node: bool


@dataclass(frozen=True, slots=True)
class CreateJob:
    """Create a Job from a PodTemplate, unless it exists. Its one pod is pinned and protects its node."""

    namespace: str
    name: str
    template: str
    seat: str
    node: str | None
    node_selector: tuple[tuple[str, str], ...] = ()
    traceparent: str | None = None
    environment: tuple[tuple[str, str], ...] = ()
    """Environment variables for every container. Their values are not expanded."""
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
    """Taint a node for the hold with this id, replacing another hold's taint. `None` removes the taint."""

    name: str
    hold: str | None
    namespace: ClassVar[str] = ""


@dataclass(frozen=True, slots=True)
class TaintFull:
    """Add or remove the taint which says that a node has no free pod slot."""

    name: str
    full: bool
    namespace: ClassVar[str] = ""


@dataclass(frozen=True, slots=True)
class DeleteJob:
    """Delete a Job and its pod."""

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
    """The status as JSON."""


@dataclass(frozen=True, slots=True)
class PostEvent:
    """Create a Kubernetes Event. The namespace is empty if the Event is about a cluster-scoped object."""

    kind: str
    namespace: str
    name: str
    uid: str | None
    reason: str
    message: str
    warning: bool = False


DeploymentCall = Scale | InstallGate | ReleaseDeployment | DropOutdated | RetryPods
PodCall = Admit | MarkDraining | Evict | SetDeadline | ProtectNode
JobCall = CreateJob | CreateProbe | DeleteJob
Call = DeploymentCall | PodCall | JobCall | Lock | TaintFull | KeepPlaceholders | WriteStatus | PostEvent


@dataclass(frozen=True, slots=True)
class CallResult:
    call: Call
    outcome: Literal["done", "gone", "refused", "failed", "skipped"]
    """`gone` means that the object, or that UID, does not exist, and `failed` that the call should be
    retried.

    `refused` comes from a disruption budget, and `skipped` from a dry run.
    """
    detail: str = ""

"""Sublet's view of Kubernetes objects: only the fields that the controllers need, and `ClusterDelta`."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import Annotated, Any, ClassVar, Literal

from sublet.controllers.framework.constraints import (
    FORMER_LOCK,
    FULL,
    LOCK,
    TOKEN,
    Constraints,
    Dependencies,
    LabelSelector,
    NodeTerms,
    Taint,
    Toleration,
)
from sublet.controllers.framework.resources import Resources
from sublet.controllers.framework.serialization import stored_as

SYSTEM_CRITICAL = 2_000_000_000
"""The lowest priority of system-critical pods."""
PLACEHOLDER_PRIORITY = -10
"""The lowest priority for which Cluster Autoscaler adds a node."""
GANG = "sublet.dev/gang"
"""The label that names the gang of a tenant's own pod."""
PROGRESS_DEADLINE_S = 600
"""Kubernetes' default for a Deployment's `progressDeadlineSeconds`."""


@dataclass(frozen=True, slots=True)
class Failure:
    """What went wrong, in the words of the scheduler, the kubelet or the controller that said so."""

    reason: str
    message: str
    output: str = ""
    """The end of the container's output. Only the tenant may read it, so no event or status quotes it."""


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    allocatable: Resources
    labels: Mapping[str, str] = field(default_factory=dict)
    taints: tuple[Taint, ...] = ()
    """Only the taints that keep pods off the node."""
    cordoned: bool = False
    down_since: float | None = None
    """When the node stopped being Ready."""
    up_since: float = field(default=0, compare=False)
    """When the node last became Ready. A change reveals an outage that Sublet did not see."""
    taken: Resources = field(default_factory=dict)
    """Set by the observer: the requests of the pods that are not workers, which it took off `allocatable`."""
    blocking_pods: Annotated[tuple[str, ...], stored_as("lodgers")] = ()
    """Set by the observer: the first few of those pods that a hold must wait for, as `namespace/name`."""
    residents: Resources = field(default_factory=dict)
    """Set by the observer: the requests of the node's DaemonSet, static and resident pods."""
    full: bool = False
    """Set by the observer: whether the kubelet has recently rejected a pod with `OutOfpods`."""

    @property
    def token(self) -> str | None:
        return self.labels.get(TOKEN) or self._taint(TOKEN)

    @property
    def lock(self) -> str | None:
        """The id of the hold for which the node is tainted."""
        return (self._taint(LOCK) or self._taint(FORMER_LOCK)) if self.taints else None

    @property
    def has_full_taint(self) -> bool:
        return self._taint(FULL) is not None

    @property
    def why_closed(self) -> str | None:
        """Why the node accepts no pods, if it does not."""
        if self.down_since is not None:
            return "down"
        if self.full:
            return "full"
        return "cordoned" if self.cordoned else "held" if self.lock is not None else None

    def whole(self, resource: str) -> int:
        """The node's allocatable amount as Kubernetes reports it, before the observer's deductions."""
        return self.allocatable.get(resource, 0) + self.taken.get(resource, 0)

    def _taint(self, key: str) -> str | None:
        return next((taint.value for taint in self.taints if taint.key == key), None) if self.taints else None


@dataclass(frozen=True, slots=True)
class PodProfile:
    """What decides whether and where a pod can be moved. A workload's pods mostly share one."""

    workload: str | None = None
    """The pod's controller as `Kind/name`, or the Deployment of its ReplicaSet. `None` for a bare pod."""
    priority: int = 0
    labels: Mapping[str, str] = field(default_factory=dict)
    constraints: Constraints = field(default_factory=Constraints)
    """Without the pin that Sublet added. They are empty for DaemonSet pods and static pods."""
    fixed: str | None = None
    """Why the pod is never moved, worded to follow its name in a sentence: `has local storage`."""
    dependencies: Dependencies = field(default_factory=Dependencies)
    preemptible: bool = True
    """The annotation `sublet.dev/preemptible`, or else whether a controller would make good its loss."""
    gang_size: int | None = None
    """The annotation `sublet.dev/gang-size`. The gang's name is among the labels."""
    images: tuple[str, ...] = ()
    mistakes: tuple[str, ...] = ()
    """What is wrong with the values of those two annotations, in sentences for the pod's author."""

    @property
    def is_prod(self) -> bool:
        """Whether the pod is a production pod, by Koordinator's label or its range of priorities."""
        labelled = self.labels.get("koordinator.sh/priority-class") == "koord-prod"
        return labelled or self.priority in range(9000, 10_000)


@dataclass(frozen=True, slots=True)
class Pod:
    """A pod that has succeeded or failed is reported as deleted, with two exceptions.

    The exceptions are the pods of Sublet's own Jobs, and those for which `passed_storage_limit` holds.
    """

    namespace: str
    name: str
    uid: str
    requests: Resources
    """Counted as the scheduler does: with init containers, overhead, and one unit of `pods`."""
    deployment: str | None = None
    """The name of the Deployment that owns it."""
    node: str | None = None
    gated: bool = False
    ready: bool = False
    """The Ready condition. For a pod of `CreateJob`, whether its phase is Running."""
    unschedulable: bool = False
    killed_at: float | None = None
    """For a terminating pod, when its grace runs out."""
    seat: str | None = None
    """The annotation that `Admit` or `CreateJob` wrote, as is `traceparent`."""
    traceparent: str | None = None
    draining: bool = False
    """Whether the pod has the annotation of `MarkDraining`."""
    protects_node: Annotated[bool, stored_as("anchored")] = False
    """Whether the pod has the annotations of `ProtectNode`."""
    service_account: str = "default"
    grace_s: float = 30
    """The pod's `terminationGracePeriodSeconds`."""
    oom_at: float | None = None
    """When one of its containers was last killed for memory."""
    template: str | None = None
    """For a pod of one of Sublet's Jobs, the name of the PodTemplate. `job` is then the name of the Job."""
    job: str | None = None
    ended: Literal["succeeded", "failed", "oom"] | None = None
    revision: str | None = None
    """The `revision` of its Deployment or PodTemplate from which it was made."""
    resident: bool = False
    """Whether the pod stays on its node through a hold: a DaemonSet's, a static one, or one so annotated."""
    address: str | None = None
    profile: PodProfile | None = None
    placeholder: str | None = None
    """For a placeholder, the `name` of its `Placeholders`. It then has no `deployment`."""
    plain_version: str | None = field(default=None, compare=False)
    """The resource version, but only while the pod is gated and `Admit` could patch it without a read."""
    failure: Failure | None = None
    """Why it is unschedulable, why a container cannot start or keeps crashing, or why a Job's pod failed."""
    crashed: bool = False
    """Whether its main container has exited and is waiting to be restarted, so that it does no work."""
    created_at: float = 0
    started_at: float | None = None
    """When its first container began to run, if one has. An init container counts."""
    deadline: float | None = None
    """The annotation `sublet.dev/deadline`."""
    has_other_gates: bool = False
    """Whether it has a scheduling gate besides Sublet's."""

    @property
    def passed_storage_limit(self) -> bool:
        """Whether this is a Deployment's pod that the kubelet has evicted for exceeding its storage limit.

        Such a pod shows as failed and terminating, and holds no resources, until an `Evict` with
        `of_deployment`.
        """
        return self.ended is not None and self.job is None

    def changed(self, **changes: Any) -> "Pod":
        """Like `dataclasses.replace`, but twice as fast. A pod is copied at every change of its state."""
        values = list(_pod_values(self))
        for name, value in changes.items():
            values[_POD_FIELDS[name]] = value
        return Pod(*values)


_POD_FIELDS = {each.name: index for index, each in enumerate(fields(Pod))}
_pod_values = attrgetter(*_POD_FIELDS)


@dataclass(frozen=True, slots=True)
class PodRejection:
    """A pod that has failed with the reason `OutOfpods`. Among `ClusterDelta.pods`, it shows as deleted."""

    namespace: str
    name: str
    uid: str
    node: str
    at: float
    """When the kubelet rejected the pod, or else when the pod was created. It is the same in every delta."""
    requests: Resources
    constraints: Constraints = field(default_factory=Constraints)
    resident: bool = False
    """As for `Pod`. Such a pod could not run on another node."""


@dataclass(frozen=True, slots=True)
class Placeholders:
    """A Deployment of pause pods with a low priority and no grace period. The adapter picks the namespace.

    A delta shows what `KeepPlaceholders` last wrote, with whatever admission or anyone else has changed. A
    change to anything but `replicas` and `owner` recreates all its pods.
    """

    name: str
    """A Headroom's name, or `pod-slots:` and a number. The adapter derives the Deployment's name from it."""
    replicas: int
    requests: tuple[tuple[str, int], ...]
    """One pod's requests as sorted `Resources`, without `pods`. Only cores have fractions."""
    node_selector: tuple[tuple[str, str], ...] = ()
    """Sorted by label."""
    tolerations: tuple[Toleration, ...] = ()
    scheduler_name: str | None = None
    """`None` is the default scheduler."""
    avoid: tuple[str, ...] = ()
    """Only stored reports have this field. Taints now keep the pods off nodes."""
    owner: str | None = None
    """The UID of the Headroom called `name`, which becomes the Deployment's owner reference."""

    @property
    def constraints(self) -> Constraints:
        return Constraints(dict(self.node_selector), tolerations=self.tolerations)


@dataclass(frozen=True, slots=True)
class Deployment:
    namespace: str
    name: str
    replicas: int
    requests: Resources
    """One pod's requests, counted as for `Pod`."""
    constraints: Constraints = field(default_factory=Constraints)
    gated: bool = True
    """Whether its new pods get Sublet's scheduling gate."""
    rolling: bool = False
    """Whether a rollout is under way, during which lowering `replicas` can take any pod."""
    service_account: str = "default"
    revision: str | None = None
    """The `pod-template-hash` of the current ReplicaSet, if it is known."""
    paused: bool = False
    """Whether the Deployment's rollouts are paused."""
    released: bool = False
    """Whether it has been handed back, so that Sublet may change neither it nor its pods."""
    failure: Failure | None = None
    """Why its ReplicaSet cannot create a pod, as the condition `ReplicaFailure` says."""
    progress_deadline_s: float = PROGRESS_DEADLINE_S
    """How long one of its pods may take to become Ready."""
    gated_by: Literal["template", "webhook", "both"] = "template"
    """What adds the gate. `both` means that the template has it too, because the webhook is unreachable."""
    paused_for_gate: bool = False
    """Whether Sublet has paused it to change its gate, and has not finished."""
    rolls_safely: bool = True
    """Whether its strategy leaves old pods alone until new ones are available."""
    recorded_workers: int | None = None
    """The number of workers that the failsafe keeps running, from the Deployment's label."""

    def outdates(self, pod: Pod) -> bool:
        return self.rolling and not self.paused and self.revision not in (None, pod.revision)


@dataclass(frozen=True, slots=True)
class Template:
    """A PodTemplate."""

    namespace: str
    name: str
    requests: Resources
    constraints: Constraints = field(default_factory=Constraints)
    service_account: str = "default"
    revision: str | None = None
    """Changes whenever its template does."""
    failure: Failure | None = None
    """Set by the observer: why a Job that was made from this template cannot create its pod."""

    # A PodTemplate answers the same questions as a Deployment, so that no controller has to tell them apart.
    gated: ClassVar[bool] = True
    rolling: ClassVar[bool] = False
    paused: ClassVar[bool] = False
    released: ClassVar[bool] = False
    progress_deadline_s: ClassVar[float] = PROGRESS_DEADLINE_S

    def outdates(self, pod: Pod) -> bool:
        return None not in (self.revision, pod.revision) and self.revision != pod.revision


@dataclass(frozen=True, slots=True)
class VolumeClaim:
    """A PersistentVolumeClaim."""

    bound: bool = False
    affinity: NodeTerms = ()
    """The nodes that can reach its volume, once it is bound."""


@dataclass(frozen=True, slots=True)
class BlockingBudget:
    """A PodDisruptionBudget that would allow no eviction even if all its pods were healthy."""

    namespace: str
    name: str
    selector: LabelSelector


@dataclass(frozen=True, slots=True)
class WarningEvent:
    """A Kubernetes Event that reports what no status does: why a pod is stuck, or why a Job has no pod."""

    kind: Literal["Pod", "Job"]
    namespace: str
    name: str
    uid: str
    """These four fields name the Event's `involvedObject`."""
    failure: Failure
    at: float
    """When it was last seen."""
    lasting: bool = False
    """Whether the cause will not pass by itself, as with a volume whose Secret does not exist."""


@dataclass(frozen=True, slots=True)
class PolicyObject:
    """A Grid, Tenant, Pool or Headroom as it is stored, valid or not."""

    kind: str
    namespace: str
    """Empty unless the object is a Pool."""
    name: str
    uid: str
    generation: int
    spec: dict[str, Any]
    bound_to: tuple[str, ...] = ()
    """For a Tenant, the namespaces that its status lists."""
    in_system_namespace: bool = False
    created_at: float = 0


@dataclass(slots=True)
class ClusterDelta:
    """The changed objects, with `None` for a deleted one. All but nodes are keyed by `namespace/name`."""

    full: bool = False
    """Whether this delta lists every object, so that any object that it lacks has been deleted."""
    nodes: dict[str, Node | None] = field(default_factory=dict)
    pods: dict[str, Pod | None] = field(default_factory=dict)
    deployments: dict[str, Deployment | None] = field(default_factory=dict)
    templates: dict[str, Template | None] = field(default_factory=dict)
    resources: dict[str, PolicyObject | None] | None = None
    """Keyed by `kind/namespace/name`. `None` if none has changed, or if the policy comes from a file."""
    placeholders: dict[str, Placeholders | None] = field(default_factory=dict)
    """Keyed by `Placeholders.name`. They are not among `deployments`, but their pods are among `pods`."""
    rejections: dict[str, PodRejection | None] = field(default_factory=dict)
    claims: dict[str, VolumeClaim | None] = field(default_factory=dict)
    budgets: dict[str, BlockingBudget | None] = field(default_factory=dict)
    warnings: dict[str, WarningEvent | None] = field(default_factory=dict)
    outcomes: dict[str, Literal["succeeded", "failed", "oom"]] = field(default_factory=dict)
    """By UID, how pods have ended by themselves. A full delta has all ended pods that still exist."""


@dataclass(frozen=True, slots=True)
class UsageSample:
    at: float
    used: dict[str, float]
    """In cores and bytes."""


@dataclass(frozen=True, slots=True)
class Usage:
    """The latest samples from the metrics API. Nodes are keyed by name."""

    nodes: Mapping[str, UsageSample] = field(default_factory=dict)
    pods: Mapping[str, UsageSample] | None = None
    """Keyed by `namespace/name`. `None` unless the pods' samples were asked for."""
    trouble: str | None = None
    """Why some or all samples are missing."""

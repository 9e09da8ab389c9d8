"""What Sublet sees of a cluster."""

from collections.abc import Mapping
from dataclasses import dataclass, field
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
"""The lowest priority of the pods that a cluster cannot do without."""
PLACEHOLDER_PRIORITY = -10
"""The lowest for which Cluster Autoscaler adds a node."""
PROGRESS_DEADLINE_S = 600
"""Kubernetes' default for a Deployment's `progressDeadlineSeconds`."""


@dataclass(frozen=True, slots=True)
class Failure:
    """What went wrong, in the words of the scheduler, the kubelet or the controller that said so."""

    reason: str
    message: str
    output: str = ""
    """The end of what its container wrote. Only the tenant may read it, so no event or status quotes it."""


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    allocatable: Resources
    labels: Mapping[str, str] = field(default_factory=dict)
    taints: tuple[Taint, ...] = ()
    """Only those that keep pods off."""
    cordoned: bool = False
    down_since: float | None = None
    """When it stopped being Ready."""
    up_since: float = field(default=0, compare=False)
    """When it last became Ready, which tells of an outage that nobody saw."""
    taken: Resources = field(default_factory=dict)
    """In the observer's reports, what it has taken off `allocatable` for pods that are not workers."""
    blocking_pods: Annotated[tuple[str, ...], stored_as("lodgers")] = ()
    """There too, the first few of those pods that a hold must wait for, as `namespace/name`."""
    residents: Resources = field(default_factory=dict)
    """There too, what the pods that belong to it take."""
    full: bool = False
    """There too, whether its kubelet has lately turned a pod away for want of a pod slot."""

    @property
    def token(self) -> str | None:
        return self.labels.get(TOKEN) or self._taint(TOKEN)

    @property
    def lock(self) -> str | None:
        """What `Lock` wrote on it."""
        return (self._taint(LOCK) or self._taint(FORMER_LOCK)) if self.taints else None

    @property
    def has_full_taint(self) -> bool:
        return self._taint(FULL) is not None

    def whole(self, resource: str) -> int:
        """What it has for all pods together."""
        return self.allocatable.get(resource, 0) + self.taken.get(resource, 0)

    def _taint(self, key: str) -> str | None:
        return next((taint.value for taint in self.taints if taint.key == key), None) if self.taints else None


@dataclass(frozen=True, slots=True)
class PodProfile:
    """What decides whether and where a pod can be moved. A workload's pods mostly share one."""

    workload: str | None = None
    """Its controller as `Kind/name`, or the Deployment of that. `None` if nothing would replace the pod."""
    priority: int = 0
    labels: Mapping[str, str] = field(default_factory=dict)
    constraints: Constraints = field(default_factory=Constraints)
    """Without what Sublet added to pin it. They are left empty for a DaemonSet's pod and a static one."""
    fixed: str | None = None
    """Why it is never moved, to follow its name in a sentence: `has local storage`."""
    dependencies: Dependencies = field(default_factory=Dependencies)

    @property
    def is_prod(self) -> bool:
        """By Koordinator's label, or its range of priorities."""
        labelled = self.labels.get("koordinator.sh/priority-class") == "koord-prod"
        return labelled or self.priority in range(9000, 10_000)


@dataclass(frozen=True, slots=True)
class Pod:
    """A pod that has succeeded or failed is reported as gone, with two exceptions.

    These are the pods of Sublet's own Jobs, and those for which `passed_storage_limit` holds.
    """

    namespace: str
    name: str
    uid: str
    requests: Resources
    """As the scheduler counts them: with init containers, overhead, and one of `pods`."""
    deployment: str | None = None
    """The name of the Deployment that owns it."""
    node: str | None = None
    gated: bool = False
    ready: bool = False
    """For a pod of `CreateJob`, whether it is running."""
    unschedulable: bool = False
    killed_at: float | None = None
    """For a terminating pod, when its grace runs out."""
    seat: str | None = None
    """What `Admit` wrote on it, as is `traceparent`."""
    traceparent: str | None = None
    draining: bool = False
    """What `Drain` wrote on it."""
    protects_node: Annotated[bool, stored_as("anchored")] = False
    """Whether `Anchor` keeps its node."""
    service_account: str = "default"
    grace_s: float = 30
    """The termination grace that it asks for."""
    oom_at: float | None = None
    """When one of its containers was last killed for memory."""
    template: str | None = None
    """For a pod of `CreateJob`, the name of its PodTemplate, as `job` is of its Job."""
    job: str | None = None
    ended: Literal["succeeded", "failed", "oom"] | None = None
    revision: str | None = None
    """The `revision` of its Deployment or PodTemplate from which it was made."""
    resident: bool = False
    """Whether it belongs to its node, and stays through a hold: a DaemonSet's, a static one, or so marked."""
    address: str | None = None
    profile: PodProfile | None = None
    placeholder: str | None = None
    """For a placeholder, the `name` of its `Placeholders`. It then has no `deployment`."""
    plain_version: str | None = field(default=None, compare=False)
    """Its version, while it is gated and has nothing that `Admit` would have to read first."""
    failure: Failure | None = None
    """Why it is unschedulable, why a container cannot start or keeps crashing, or why a Job's pod failed."""
    crashed: bool = False
    """Whether its main container has exited and is waiting to be restarted, so that it does no work."""

    @property
    def passed_storage_limit(self) -> bool:
        """Whether it is a Deployment's, and the kubelet has evicted it for that.

        It shows as failed and as terminating, and holds no room, until an `Evict` with `is_replica`.
        """
        return self.ended is not None and self.job is None


@dataclass(frozen=True, slots=True)
class PodRejection:
    """Any pod that has failed with the reason `OutOfpods`, until it is deleted. The pod shows as gone."""

    namespace: str
    name: str
    uid: str
    node: str
    at: float
    """When the kubelet turned it away, or failing that when it was made. The same in every sight."""
    requests: Resources
    constraints: Constraints = field(default_factory=Constraints)
    resident: bool = False
    """As for `Pod`: no other node would do."""


@dataclass(frozen=True, slots=True)
class Placeholders:
    """A Deployment of pods that do nothing, with a low priority and no grace. Its namespace is the adapter's.

    A sight shows what `KeepPlaceholders` last wrote, with whatever admission or anyone else has changed.
    A change to anything but `replicas` and `owner` replaces all its pods, the old ones first.
    """

    name: str
    """A Headroom's, or `pod-slots:` and a number. The adapter makes a name for the Deployment from it."""
    replicas: int
    requests: tuple[tuple[str, int], ...]
    """Of one pod, as `Resources` but without `pods`, sorted. Only cores have fractions."""
    node_selector: tuple[tuple[str, str], ...] = ()
    """Sorted."""
    tolerations: tuple[Toleration, ...] = ()
    scheduler_name: str | None = None
    """`None` is the default scheduler."""
    avoid: tuple[str, ...] = ()
    """Found only in stored reports. Taints keep the pods off nodes."""
    owner: str | None = None
    """The uid of the Headroom called `name`, with which Kubernetes is to delete it."""

    @property
    def constraints(self) -> Constraints:
        return Constraints(dict(self.node_selector), tolerations=self.tolerations)


@dataclass(frozen=True, slots=True)
class Deployment:
    namespace: str
    name: str
    replicas: int
    requests: Resources
    """Of one pod, counted as for `Pod`."""
    constraints: Constraints = field(default_factory=Constraints)
    gated: bool = True
    """Whether its new pods get Sublet's scheduling gate."""
    rolling: bool = False
    """Whether a rollout is under way, during which lowering `replicas` can take any pod."""
    service_account: str = "default"
    revision: str | None = None
    """That of the pods which it is rolling towards, if known."""
    paused: bool = False
    """Whether its rollouts are."""
    released: bool = False
    """Whether it has been handed back, so that Sublet may change neither it nor its pods."""
    failure: Failure | None = None
    """Why its ReplicaSet cannot create a pod, as the condition `ReplicaFailure` says."""
    progress_deadline_s: float = PROGRESS_DEADLINE_S
    """How long one of its pods may take to become Ready."""
    gated_by: Literal["template", "webhook", "both"] = "template"
    """`both` is a Deployment of the webhook's whose template has the gate while the webhook is away."""
    paused_for_gate: bool = False
    """Whether Sublet has paused it to change its gate, and has not finished."""
    rolls_safely: bool = True
    """Whether its strategy leaves old pods alone until new ones are available."""
    recorded_workers: int | None = None
    """How many workers its label tells the failsafe to keep running."""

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
    """In the observer's reports, why a Job that was made from it cannot create its pod."""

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
    """A Kubernetes Event that tells what no status does: why a pod is stuck, or why a Job has no pod."""

    kind: Literal["Pod", "Job"]
    namespace: str
    name: str
    uid: str
    """These four name the object that it is about."""
    failure: Failure
    at: float
    """When it was last seen."""
    lasting: bool = False
    """Whether waiting will not mend it, as with a volume whose Secret does not exist."""


@dataclass(frozen=True, slots=True)
class PolicyObject:
    """A Grid, Tenant, Pool or Headroom as it is stored, valid or not."""

    kind: str
    namespace: str
    """Empty unless it is a Pool."""
    name: str
    uid: str
    generation: int
    spec: dict[str, Any]
    bound_to: tuple[str, ...] = ()
    """Of a Tenant, the namespaces that its status names."""
    in_system_namespace: bool = False
    created_at: float = 0


@dataclass(slots=True)
class ClusterDelta:
    """What has changed, with `None` for what is gone. All but nodes go by `namespace/name`."""

    full: bool = False
    """Whether this is everything, so that whatever it lacks is gone."""
    nodes: dict[str, Node | None] = field(default_factory=dict)
    pods: dict[str, Pod | None] = field(default_factory=dict)
    deployments: dict[str, Deployment | None] = field(default_factory=dict)
    templates: dict[str, Template | None] = field(default_factory=dict)
    resources: dict[str, PolicyObject | None] | None = None
    """By `kind/namespace/name`. `None` where none has changed, or the policy is not read from the cluster."""
    placeholders: dict[str, Placeholders | None] = field(default_factory=dict)
    """By their `name`. They are not among `deployments`, but their pods are among `pods`."""
    rejections: dict[str, PodRejection | None] = field(default_factory=dict)
    claims: dict[str, VolumeClaim | None] = field(default_factory=dict)
    budgets: dict[str, BlockingBudget | None] = field(default_factory=dict)
    warnings: dict[str, WarningEvent | None] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class UsageSample:
    at: float
    used: dict[str, float]
    """Cores and bytes."""


@dataclass(frozen=True, slots=True)
class Usage:
    """The latest samples that the cluster has of some nodes, by name."""

    nodes: Mapping[str, UsageSample] = field(default_factory=dict)
    pods: Mapping[str, UsageSample] | None = None
    """Of all pods, by `namespace/name`, if they were asked for."""
    trouble: str | None = None
    """Why some or all are missing."""

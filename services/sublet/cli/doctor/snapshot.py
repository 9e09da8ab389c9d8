"""What the doctor has read of a cluster. Objects are kept as Kubernetes' JSON."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from sublet.adapters.cluster.kubernetes.http.connection import Json, StatusError
from sublet.adapters.cluster.kubernetes.http.paths import POLICY_KINDS
from sublet.adapters.cluster.kubernetes.read.requests import pod_requests
from sublet.adapters.sources import SourceError
from sublet.api.policy import Policy, Pool
from sublet.api.policy.sources import SourceSpec
from sublet.controllers.framework.cache import at_least
from sublet.controllers.framework.cluster import Pod
from sublet.controllers.framework.resources import Resources
from sublet.controllers.wiring import SERVICES

OWN_LABEL = ("app.kubernetes.io/name", "sublet")
"""The chart puts it on Sublet's own Deployments and pods."""
DEFAULT_SERVICES = frozenset((*SERVICES, "gateway", "failsafe"))
"""The services that `sublet run` runs when none is named."""
ALL_SERVICES = DEFAULT_SERVICES | {"webhook"}
_IMPLIED_SERVICES = {"ledger": "intake", "actuator": "failsafe"}


class Reference(NamedTuple):
    """An object that a pod's spec names."""

    kind: str
    namespace: str
    name: str


class RbacRule(NamedTuple):
    verb: str
    resource: str
    """As kubectl writes it: `deployments.apps/scale`."""
    namespace: str = ""
    """Empty for the whole cluster."""
    name: str = ""


class Component:
    """A Deployment that runs some of Sublet's services."""

    def __init__(self, deployment: Json) -> None:
        self.deployment = deployment
        self.namespace: str = deployment["metadata"]["namespace"]
        self.name: str = deployment["metadata"]["name"]
        self.subject = f"Deployment {self.namespace}/{self.name}"
        self.pod_spec: Json = deployment["spec"]["template"]["spec"]
        self.account: str = self.pod_spec.get("serviceAccountName") or "default"
        runners = (each for each in self.pod_spec["containers"] if each.get("args", [])[:1] == ["run"])
        self.container: Json = next(runners, {})
        """The container that runs `sublet run`, or an empty object."""
        named = ALL_SERVICES.intersection(self.container.get("args", ()))
        implied = {_IMPLIED_SERVICES[each] for each in named & _IMPLIED_SERVICES.keys()}
        self.services = named | implied or DEFAULT_SERVICES
        self.is_dry_run = self.setting("SUBLET_DRY_RUN") == "true"
        self.uses_kafka = self.setting("SUBLET_BUS") != "memory"

    def setting(self, variable: str) -> str | None:
        return {each["name"]: each.get("value") for each in self.container.get("env", ())}.get(variable)


@dataclass(slots=True)
class PoolWorkload:
    """A pool whose Deployment or PodTemplate exists."""

    pool: Pool
    target: Json
    pods: list[Pod]
    admitted: Json | None = None
    """The spec of the pod that the API server made from the template in a dry run."""
    refusal: str | None = None
    """Why the API server refused that pod."""

    @property
    def template(self) -> Json:
        template: Json = (self.target["spec"] if self.pool.spec.target_ref else self.target)["template"]
        return template

    @property
    def spec(self) -> Json:
        return self.admitted or self.template["spec"]

    @property
    def requests(self) -> Resources:
        """What one pod requests after admission. Without a dry run, an existing pod shows that best."""
        return self.pods[-1].requests if self.pods and not self.admitted else pod_requests(self.spec)

    @property
    def size(self) -> Resources:
        """What one worker counts for against its tenant's reservation."""
        return at_least(self.requests, self.pool)


@dataclass(slots=True)
class SourceTrial:
    """How one of a pool's sources answered the doctor."""

    pool: Pool
    index: int
    spec: SourceSpec
    error: SourceError | None = None
    secret_is_withheld: bool = False
    """The doctor could not use its Secret, and so did not try it."""


@dataclass(slots=True)
class ClusterSnapshot:
    time: float
    version: Json
    lists: dict[str, list[Json]] = field(default_factory=dict)
    """Objects by kind. An unreadable kind has no key, so that no check reports its objects as missing."""
    pods: list[Pod] = field(default_factory=list)
    own_pods: list[Json] = field(default_factory=list)
    policy: Policy = field(default_factory=Policy)
    """The valid objects of the cluster, or the policy of a file."""
    policy_is_file: bool = False
    workloads: dict[str, PoolWorkload] = field(default_factory=dict)
    """By the pool's key."""
    selected: dict[str, list[Pod]] = field(default_factory=dict)
    """By the key of a Pool with a selector, its pods."""
    ungated_trials: set[str] = field(default_factory=set)
    """The keys of such Pools whose pod got no gate in a dry run."""
    referenced: dict[Reference, Json | None] = field(default_factory=dict)
    """`None` marks a missing object. Of a Secret or ConfigMap, only the names of its keys are kept."""
    denied: dict[tuple[str, str], set[RbacRule]] = field(default_factory=dict)
    """The permissions that each of Sublet's service accounts lacks, by its namespace and name."""
    source_trials: list[SourceTrial] = field(default_factory=list)
    metrics_fault: str | None = None
    """Why the metrics API cannot be read, if some grid needs it."""
    refused: dict[str, StatusError] = field(default_factory=dict)
    """The first refusal of each action, such as `list Node objects`."""

    def all(self, kind: str, namespace: str | None = None) -> list[Json]:
        objects = self.lists.get(kind, [])
        return [each for each in objects if namespace in (None, each["metadata"].get("namespace"))]

    @property
    def has_policy(self) -> bool:
        return self.policy_is_file or "Pool" in self.lists

    @property
    def policy_objects(self) -> list[Json]:
        return [each for kind in POLICY_KINDS for each in self.all(kind)]

    @property
    def components(self) -> list[Component]:
        labelled = (d for d in self.all("Deployment") if OWN_LABEL in d["metadata"].get("labels", {}).items())
        return [component for component in map(Component, labelled) if component.container]


def subject_of(pool: Pool) -> str:
    return f"Pool {pool.metadata.namespace}/{pool.name}"


def sources_of(policy: Policy) -> Iterator[tuple[Pool, int, SourceSpec]]:
    """The sources that Sublet itself reads, each with its place in its pool's list."""
    for pool in policy.pools:
        if pool.spec.sources_read_by == "sublet":
            yield from ((pool, index, spec) for index, spec in enumerate(pool.spec.sources))

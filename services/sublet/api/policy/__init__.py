"""The policy: Grids, Tenants, Pools and Headrooms, the same for `kubectl apply` and the offline commands."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import AfterValidator, ConfigDict, Field, model_validator

from sublet.api.policy.balance import Balance
from sublet.api.policy.base import Count, ObjectName, Spec
from sublet.api.policy.cron import Cron, TimeZone
from sublet.api.units import Duration, Name, Priority, Quantities

API_VERSION = "sublet.dev/v1alpha1"

_STANDARD_RESOURCES = ("cpu", "memory", "pods", "ephemeral-storage")


def _known_resources(amounts: Quantities) -> Quantities:
    for name in amounts:
        if name not in _STANDARD_RESOURCES and "/" not in name and not name.startswith("hugepages-"):
            raise ValueError(
                f"{name!r} is not a resource: use {', '.join(_STANDARD_RESOURCES)}, "
                "or an extended resource such as nvidia.com/gpu"
            )
    return amounts


Amounts = Annotated[Quantities, AfterValidator(_known_resources)]
ServiceAccount = Annotated[str, Field(pattern=r"^[-a-z0-9]+/[-a-z0-9.]+$", examples=["team-a/portal"])]


class Metadata(Spec):
    model_config = ConfigDict(extra="ignore")

    name: ObjectName
    namespace: ObjectName = "default"
    """Where a Pool's workers live. All other kinds are cluster-wide."""


class Object(Spec):
    api_version: Literal["sublet.dev/v1alpha1"]
    metadata: Metadata
    status: dict[str, Any] | None = Field(None, exclude=True)
    """Ignored, so that the output of `kubectl get` is a policy too."""

    @property
    def name(self) -> str:
        return self.metadata.name


class GridSpec(Spec):
    capacity: Amounts = {}
    """What the tenants share. Never more than the nodes have free for workers, which is the default."""
    grace: Duration = 180
    """How long a borrowed worker has between its notice and its eviction."""
    kill_after: Duration = 30
    """From SIGTERM to SIGKILL for a worker whose notice runs out. An idle one has its pod's own grace."""
    node_selector: dict[str, str] = {}
    """Labels that a node needs to belong to this grid. It belongs to the first grid that selects it."""
    elastic: bool = False
    """Whether a node autoscaler adds nodes for pending pods. The whole capacity then counts, and Kubernetes'
    scheduler chooses the nodes."""
    paused: bool = False
    """Whether all of its pools are paused, and no reclaim runs."""
    balance: Balance | None = None
    """Moves pods from hot nodes to cool ones, by what they really use."""

    @model_validator(mode="after")
    def _elastic_within_a_capacity(self) -> Self:
        if self.elastic and not self.capacity:
            raise ValueError("an elastic grid needs a capacity, since its nodes set no limit")
        return self


class Grid(Object):
    """A set of nodes and the capacity that its tenants share."""

    kind: Literal["Grid"]
    spec: GridSpec = GridSpec()


class Opening(Spec):
    cron: Cron
    """When it opens."""
    duration: Annotated[Duration, Field(ge=60)]
    """How long it stays open. At least a minute."""
    time_zone: TimeZone = "UTC"
    """That of `cron`, such as Europe/Paris."""


class Window(Opening):
    reserved: Amounts
    """The whole reservation while it is open."""


class TenantSpec(Spec):
    grid: ObjectName | None = None
    """Needed only when there are several grids."""
    reserved: Amounts = {}
    """What the tenant can always get back. A resource that is not named is not reserved. Together,
    reservations may not exceed the grid's capacity."""
    cores: Count | None = None
    """Overrides `reserved.cpu` outside the windows. `kubectl scale` sets it."""
    schedule: Annotated[tuple[Window, ...], Field(max_length=50)] = ()
    """The first window that is open replaces the reservation."""
    namespaces: tuple[ObjectName, ...] | None = None
    """Where its pools may live. The default is the namespaces of its first Pools, which its status shows."""
    tokens: tuple[Name, ...] | None = None
    """Those that its tasks and pools may carry. The default is any."""
    weight: float = Field(1, ge=0.001, le=1e6)
    """Its part of the spare room, relative to other borrowers."""
    borrow_limit: Amounts = {}
    """The most that it may hold beyond its reservation."""
    lend_limit: Amounts = {}
    """The most of its reservation that others may use."""
    grace: Duration | None = None
    """How long this tenant waits for lent room. The default is the grid's."""
    queue: Literal["external", "sublet"] = "external"
    """Who hands tasks to workers: the application's own queue, or Sublet's gateway."""
    lease: Annotated[Duration, Field(ge=1)] = 30
    """In Sublet's queue, how long a worker may be silent before its tasks are open again."""
    submitters: tuple[ServiceAccount, ...] = ()
    """Service accounts, as `namespace/name`, that may act for it at the gateway, beside its own workers.
    One that another tenant's pool runs as does not count."""
    task_expiry: Annotated[Duration, Field(gt=0)] = 7 * 86400
    """A task that nothing is heard of for this long ends `expired`, so make it longer than any wait or run.
    In Sublet's queue, a task expires only in a pool where none runs."""
    max_open_tasks: Annotated[Count, Field(ge=1)] = 5_000_000
    """While this many wait or run, another is refused as `TooManyTasks`."""

    def may_use(self, token: str | None) -> bool:
        return token is None or self.tokens is None or token in self.tokens

    @property
    def outside_windows(self) -> Quantities:
        return self.reserved if self.cores is None else self.reserved | {"cpu": self.cores}

    @property
    def override(self) -> str | None:
        """Says that `cores` hides another `reserved.cpu`, as it does when that is changed after a scale."""
        if self.cores is None or (written := self.reserved.get("cpu", self.cores)) == self.cores:
            return None
        return (
            f"spec.cores ({self.cores}), which kubectl scale sets, overrides spec.reserved.cpu "
            f"({written:.15g}). Remove spec.cores to put spec.reserved.cpu in force."
        )

    @property
    def reserved_at_most(self) -> Quantities:
        return self._of_all_reservations(max)

    @property
    def reserved_at_least(self) -> Quantities:
        return self._of_all_reservations(min)

    def _of_all_reservations(self, pick: Callable[[Iterable[float]], float]) -> Quantities:
        reservations = [self.outside_windows, *(window.reserved for window in self.schedule)]
        return {name: pick(r.get(name, 0) for r in reservations) for each in reservations for name in each}


class Tenant(Object):
    """An application with a reservation in one grid."""

    kind: Literal["Tenant"]
    spec: TenantSpec = TenantSpec()


class TargetRef(Spec):
    api_version: Literal["apps/v1"] = "apps/v1"
    kind: Literal["Deployment"] = "Deployment"
    name: ObjectName


class TemplateRef(Spec):
    name: ObjectName


class WorkerSpec(Spec):
    requests: Amounts = {}
    """What one worker takes. In a cluster, the pod template's requests are the default and the least.
    Simulations need it."""
    concurrency: Annotated[Count, Field(ge=1)] = 1
    """How many tasks one worker runs at once."""


class PoolSpec(Spec):
    tenant: ObjectName
    """Whose workers these are."""
    target_ref: TargetRef | None = None
    """The Deployment whose pods are the workers, in the Pool's namespace."""
    template_ref: TemplateRef | None = None
    """Or a PodTemplate there, from which each task gets a Job of its own. It needs `queue: sublet`."""
    worker: WorkerSpec = WorkerSpec()
    min_replicas: Count = 0
    """The workers that it wants even with no task."""
    max_replicas: Count | None = None
    """The most workers that it may have."""
    idle_after: Duration = 60
    """How long an idle worker stays when no other pool needs its room."""
    priority: Priority = Field(0, strict=True)
    """Among a tenant's pools, higher goes first."""
    kinds: tuple[Name, ...] = ()
    """The kinds of task that go here until their memory is known."""
    token: Name | None = None
    """The pool takes only tasks that carry this token, and they go nowhere else."""
    node_selector: dict[str, str] = {}
    """Labels that a node needs, beside the pod template's own selectors, node affinity and tolerations."""
    drains_on_sigterm: bool = False
    """Whether its workers answer SIGTERM by finishing what they have and taking nothing new."""
    paused: bool = False
    """Whether no worker is added, removed or replaced. A claimant still takes those that it borrows."""

    @model_validator(mode="after")
    def _minimum_within_maximum(self) -> Self:
        if self.max_replicas is not None and self.min_replicas > self.max_replicas:
            raise ValueError(f"minReplicas ({self.min_replicas}) is above maxReplicas ({self.max_replicas})")
        return self

    @model_validator(mode="after")
    def _one_source_of_workers(self) -> Self:
        if (self.target_ref is None) == (self.template_ref is None):
            raise ValueError("needs either targetRef or templateRef, and not both")
        if self.template_ref and (self.min_replicas or self.worker.concurrency > 1):
            raise ValueError(
                "templateRef makes a Job for each task, so minReplicas and concurrency do not apply"
            )
        return self


class Pool(Object):
    """A tenant's identical workers, with one queue."""

    kind: Literal["Pool"]
    spec: PoolSpec

    @cached_property
    def key(self) -> str:
        return key_of(self.spec.tenant, self.name)

    @cached_property
    def target(self) -> str:
        """Its Deployment or PodTemplate, as `namespace/name`."""
        reference = self.spec.target_ref or self.spec.template_ref
        assert reference is not None
        return key_of(self.metadata.namespace, reference.name)

    @property
    def target_kind(self) -> Literal["Deployment", "PodTemplate"]:
        return "Deployment" if self.spec.target_ref else "PodTemplate"


class TolerationSpec(Spec):
    key: str = ""
    operator: Literal["Equal", "Exists"] = "Equal"
    value: str = ""
    effect: Literal["", "NoSchedule", "PreferNoSchedule", "NoExecute"] = ""

    @model_validator(mode="after")
    def _as_kubernetes_demands(self) -> Self:
        if self.operator == "Exists" and self.value:
            raise ValueError("the operator Exists takes no value")
        if self.operator == "Equal" and not self.key:
            raise ValueError("needs a key, or the operator Exists")
        return self


SpareNodes = Annotated[Count, Field(le=5000)]


class HeadroomWindow(Opening):
    nodes: SpareNodes
    """The spare nodes while it is open."""


class HeadroomSpec(Spec):
    node_selector: dict[str, str] = {}
    """Labels that the spare nodes must have."""
    nodes: SpareNodes = 1
    """How many spare nodes are kept warm outside the windows, with one placeholder each."""
    requests: Amounts = {}
    """What one placeholder takes. The default is all of the least powerful node that is selected."""
    tolerations: Annotated[tuple[TolerationSpec, ...], Field(max_length=50)] = ()
    """As in a pod."""
    scheduler_name: ObjectName | None = None
    """That of the pods which are to displace the placeholders, if it is not the default scheduler."""
    schedule: Annotated[tuple[HeadroomWindow, ...], Field(max_length=50)] = ()
    """The first window that is open replaces `nodes`."""

    @model_validator(mode="after")
    def _requests_take_room(self) -> Self:
        if "pods" in self.requests:
            raise ValueError("requests cannot name pods: a placeholder is one pod")
        if self.requests and not any(self.requests.values()):
            raise ValueError("requests are all zero, so a placeholder would keep no room")
        return self


class Headroom(Object):
    """Spare nodes that are kept warm by placeholder pods, which yield to any other pod."""

    kind: Literal["Headroom"]
    spec: HeadroomSpec = HeadroomSpec()


AnyObject = Grid | Tenant | Pool | Headroom


def key_of(scope: str, name: str) -> str:
    """A name made unique by its tenant or namespace, neither of which can hold a slash."""
    return f"{scope}/{name}"


class Conflict(NamedTuple):
    """A field that is valid alone, but not beside the other objects."""

    culprit: AnyObject
    field: tuple[str, ...]
    message: str


class Policy(Spec):
    """All objects together."""

    grids: tuple[Grid, ...] = ()
    tenants: tuple[Tenant, ...] = ()
    pools: tuple[Pool, ...] = ()
    headrooms: tuple[Headroom, ...] = ()

    @cached_property
    def tenant_named(self) -> dict[str, Tenant]:
        return {tenant.name: tenant for tenant in self.tenants}

    @cached_property
    def pool_keyed(self) -> dict[str, Pool]:
        return {pool.key: pool for pool in self.pools}

    @cached_property
    def pools_of(self) -> dict[str, list[Pool]]:
        pools: dict[str, list[Pool]] = {tenant.name: [] for tenant in self.tenants}
        for pool in self.pools:
            pools.get(pool.spec.tenant, []).append(pool)
        return pools

    @cached_property
    def pools_in(self) -> dict[str, list[Pool]]:
        """By namespace."""
        pools: dict[str, list[Pool]] = {}
        for pool in self.pools:
            pools.setdefault(pool.metadata.namespace, []).append(pool)
        return pools

    @cached_property
    def grid_of(self) -> dict[str, Grid]:
        """By the tenant's name."""
        return {tenant.name: grid for grid in self.grids for tenant in self.tenants_of(grid)}

    @property
    def has_balance(self) -> bool:
        return any(grid.spec.balance for grid in self.grids)

    def uses_sublets_queue(self, tenant: str) -> bool:
        return (known := self.tenant_named.get(tenant)) is not None and known.spec.queue == "sublet"

    def tenants_of(self, grid: Grid) -> list[Tenant]:
        names = (grid.name, None) if len(self.grids) == 1 else (grid.name,)
        return [tenant for tenant in self.tenants if tenant.spec.grid in names]

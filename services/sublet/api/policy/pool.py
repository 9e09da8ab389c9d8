"""The Pool resource, which ties a tenant's queue to a Deployment or a PodTemplate, or selects its pods."""

from functools import cached_property
from itertools import combinations
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator
from pydantic.alias_generators import to_snake

from sublet.api.policy.base import Amounts, Count, Object, ObjectName, Spec, key_of
from sublet.api.policy.flavors import FlavorName
from sublet.api.policy.selectors import PodSelector
from sublet.api.policy.sources import SourceSpec
from sublet.api.policy.windows import TimeWindow
from sublet.api.units import Duration, Name, Priority

TargetKind = Literal["Deployment", "PodTemplate", "Pod"]
NEEDS_ONE_SOURCE = "needs exactly one of targetRef, templateRef and selector (selector: {} selects all pods)"
NOT_WITH_A_SELECTOR = ("sources", "minReplicas", "tasksPerWorker", "kinds", "drainsOnSigterm")


class TargetRef(Spec):
    api_version: Literal["apps/v1"] = "apps/v1"
    kind: Literal["Deployment"] = "Deployment"
    name: ObjectName


class TemplateRef(Spec):
    name: ObjectName


class WorkerSpec(Spec):
    requests: Amounts = {}
    """The resources of one worker. In a cluster, the pod template's requests are the default and the minimum.
    A simulation has no pod template, so it needs this field."""
    concurrency: Annotated[Count, Field(ge=1)] = 1
    """How many tasks one worker runs at once."""


class PoolWindow(TimeWindow):
    min_replicas: Count | None = None
    """The pool's minimum while the window is open. The default is the Pool's own, up to the window's
    maximum."""
    max_replicas: Count | None = None
    """The pool's maximum while the window is open. The default is the Pool's own, or the window's minimum if
    that is greater."""

    @model_validator(mode="after")
    def _sets_a_bound(self) -> Self:
        if self.min_replicas is None and self.max_replicas is None:
            raise ValueError("needs minReplicas, maxReplicas or both")
        _within_maximum("minReplicas", self.min_replicas, self.max_replicas)
        return self


def _within_maximum(name: str, least: int | None, most: int | None) -> None:
    if least is not None and most is not None and least > most:
        raise ValueError(f"{name} ({least}) is above maxReplicas ({most})")


class PoolSpec(Spec):
    tenant: ObjectName
    """The name of the Tenant that owns the pool."""
    target_ref: TargetRef | None = None
    """The Deployment, in the Pool's namespace, whose pods are the workers."""
    template_ref: TemplateRef | None = None
    """In place of `targetRef`, a PodTemplate in the Pool's namespace from which each task gets its own Job.
    The Tenant must have `queue: sublet`."""
    selector: PodSelector | None = None
    """In place of `targetRef`, a label selector for the tenant's own pods in the Pool's namespace, such as
    those of Jobs. Each is one task and its own worker. `{}` selects every pod that no other Pool has."""
    worker: WorkerSpec = WorkerSpec()
    sources: Annotated[tuple[SourceSpec, ...], Field(max_length=20)] = ()
    """The queues from which Sublet reads the pool's demand, so that it needs no events. Several add up."""
    sources_read_by: Literal["sublet", "bridge"] = "sublet"
    """Who reads `sources`. With `bridge`, Sublet leaves them to the team's `sublet bridge --pools`."""
    min_replicas: Count = 0
    """How many workers the pool asks for even when it has no tasks."""
    max_replicas: Count | None = None
    """The most workers that the pool may have."""
    tasks_per_worker: Annotated[Count, Field(ge=1)] | None = None
    """How many open tasks justify one worker. The default is `worker.concurrency`."""
    fallback_replicas: Count | None = None
    """The fewest workers that the pool asks for while a source cannot be read. By default it holds still."""
    schedule: Annotated[tuple[PoolWindow, ...], Field(max_length=50)] = ()
    """Windows with another minimum or maximum. If several are open, the first in the list
    applies."""
    idle_after: Duration = 60
    """How long an idle worker is kept, unless another pool needs its capacity."""
    priority: Priority = Field(0, strict=True)
    """Among a tenant's pools, those of a higher priority get capacity first."""
    kinds: tuple[Name, ...] = ()
    """The kinds of task that are routed to this pool until Sublet has learned how much memory they need."""
    token: Name | None = None
    """If set, the pool takes only tasks that carry this token, and those tasks go only to such pools."""
    node_selector: dict[str, str] = {}
    """The labels that a node needs, besides the pod template's own selectors, node affinity and
    tolerations."""
    flavors: Annotated[tuple[FlavorName, ...], Field(max_length=32)] = ()
    """The flavors on which its workers may run, best first. By default they may run on any node, and the
    order is the Grid's. The tenant's reservation in any of them is used before anything is borrowed."""
    drains_on_sigterm: bool = False
    """Whether the workers react to SIGTERM by finishing their current tasks and taking no new ones."""
    paused: bool = False
    """Whether Sublet stops adding, removing and replacing workers. Borrowed workers can still be
    reclaimed."""

    @model_validator(mode="after")
    def _minimum_within_maximum(self) -> Self:
        _within_maximum("minReplicas", self.min_replicas, self.max_replicas)
        _within_maximum("fallbackReplicas", self.fallback_replicas, self.max_replicas)
        return self

    @model_validator(mode="after")
    def _one_source_of_workers(self) -> Self:
        if sum(each is not None for each in (self.target_ref, self.template_ref, self.selector)) != 1:
            raise ValueError(NEEDS_ONE_SOURCE)
        if self.template_ref and (self.min_replicas or self.worker.concurrency > 1):
            raise ValueError(
                "templateRef makes a Job for each task, so minReplicas and concurrency do not apply"
            )
        if self.template_ref and (self.sources or self.tasks_per_worker):
            raise ValueError(
                "templateRef makes a Job for each task, so sources and tasksPerWorker do not apply"
            )
        if self.template_ref and any(window.min_replicas for window in self.schedule):
            raise ValueError(
                "templateRef makes a Job for each task, so a window's minReplicas does not apply"
            )
        return self

    @model_validator(mode="after")
    def _no_queue_for_own_pods(self) -> Self:
        if self.selector is None:
            return self
        given = {name: getattr(self, to_snake(name)) for name in NOT_WITH_A_SELECTOR}
        given["concurrency"] = self.worker.concurrency > 1
        given["a window's minReplicas"] = any(window.min_replicas for window in self.schedule)
        if name := next((name for name in given if given[name]), None):
            raise ValueError(f"each pod of a selector is one task, so {name} does not apply")
        return self

    @field_validator("flavors")
    @classmethod
    def _each_flavor_once(cls, flavors: tuple[str, ...]) -> tuple[str, ...]:
        if repeated := next((name for name in flavors if flavors.count(name) > 1), None):
            raise ValueError(f"names the flavor {repeated} twice")
        return flavors

    @field_validator("sources")
    @classmethod
    def _each_queue_once(cls, sources: tuple[SourceSpec, ...]) -> tuple[SourceSpec, ...]:
        for (first, one), (second, other) in combinations(enumerate(sources), 2):
            if one.overlaps(other):
                raise ValueError(
                    f"[{first}] and [{second}] name the same queue, whose tasks would count twice"
                )
        return sources

    @model_validator(mode="after")
    def _fallback_for_a_source(self) -> Self:
        if self.fallback_replicas is not None and not self.sources:
            raise ValueError("fallbackReplicas is for a source that cannot be read, and there are no sources")
        return self

    @property
    def tasks_for_a_worker(self) -> int:
        return self.tasks_per_worker or self.worker.concurrency

    @property
    def greatest_maximum(self) -> int | None:
        """The most workers that the pool may have at any time of its schedule, if there is a limit."""
        if self.max_replicas is None:
            return None
        return max([self.max_replicas, *(self.during(each).max_replicas or 0 for each in self.schedule)])

    def during(self, window: PoolWindow | None) -> Self:
        """The spec with the bounds that hold in that window, which is all that is left of its `schedule`."""
        if window is None:
            return self.model_copy(update={"schedule": ()}) if self.schedule else self
        least = self.min_replicas if window.min_replicas is None else window.min_replicas
        most = window.max_replicas
        if most is not None:
            least = min(least, most)
        elif self.max_replicas is not None:
            most = max(self.max_replicas, least)
        return self.model_copy(update={"min_replicas": least, "max_replicas": most, "schedule": (window,)})

    @property
    def target_kind(self) -> TargetKind:
        return self.target_ref.kind if self.target_ref else "PodTemplate" if self.template_ref else "Pod"


class Pool(Object):
    """One tenant's identical workers, which serve one queue, or else its own pods in a namespace."""

    kind: Literal["Pool"]
    spec: PoolSpec

    @cached_property
    def key(self) -> str:
        return key_of(self.spec.tenant, self.name)

    @cached_property
    def target(self) -> str:
        """The pool's Deployment or PodTemplate, as `namespace/name`. A selector's text is its name."""
        reference = self.spec.target_ref or self.spec.template_ref
        return key_of(self.metadata.namespace, reference.name if reference else str(self.spec.selector))

    @property
    def target_kind(self) -> TargetKind:
        return self.spec.target_kind

"""A controller's copy of the reports of the services that it watches, like a Kubernetes informer's cache.

Each step begins with `cache.read(inputs)`, which applies the reports and returns what changed. A table stays
empty unless the controller watches its sender. `messages/` says what each table holds. To add a table, give a
report and `_Tables` a field of the same name.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Generic, Never, TypeVar, get_args

from sublet.api.policy import Grid, Policy, Pool
from sublet.api.policy.flavors import flavor_of
from sublet.controllers.framework.cluster import Failure, Node, Placeholders, Pod, PodRejection
from sublet.controllers.framework.constraints import (
    FULL,
    LOCK,
    OWN_TAINTS,
    TOKEN,
    NodeTerms,
    Toleration,
    meets_terms,
    selects,
)
from sublet.controllers.framework.controller import WebhookState
from sublet.controllers.framework.keys import is_pod_set, name_of, pool_of, tenant_of
from sublet.controllers.framework.messages.balancer import BalancerReport, Move, NodeLoad
from sublet.controllers.framework.messages.departures import Departure
from sublet.controllers.framework.messages.gangs import (
    BROKEN_UP,
    Gang,
    GangAllocation,
    GangDelay,
    allocation_of,
)
from sublet.controllers.framework.messages.ledger import Activity, Demand, DemandReport, JobTask
from sublet.controllers.framework.messages.observer import (
    ClusterReport,
    PodSet,
    Target,
    ValidationResult,
    WorkerPod,
)
from sublet.controllers.framework.messages.scaler import (
    PlanReport,
    PodWait,
    PoolSummary,
    ReservationStatus,
    Seat,
)
from sublet.controllers.framework.messages.warmer import WarmerReport
from sublet.controllers.framework.replication import Delta, apply_delta
from sublet.controllers.framework.resources import ONE, Resources, thousandths
from sublet.controllers.framework.shapes import PodShape, TopologyPeers

Absent = TypeVar("Absent")


@dataclass(eq=False, repr=False)
class _Tables(Generic[Absent]):
    """The replicated tables. `Absent` is `None` where an entry can stand for a missing row, else `Never`."""

    # From the observer.
    validations: dict[str, ValidationResult | Absent] = field(default_factory=dict)
    nodes: dict[str, Node | Absent] = field(default_factory=dict)
    targets: dict[str, Target | Absent] = field(default_factory=dict)
    worker_pods: dict[str, WorkerPod | Absent] = field(default_factory=dict)
    placeholders: dict[str, Placeholders | Absent] = field(default_factory=dict)
    placeholder_pods: dict[str, Pod | Absent] = field(default_factory=dict)
    rejections: dict[str, PodRejection | Absent] = field(default_factory=dict)
    pod_sets: dict[str, PodSet | Absent] = field(default_factory=dict)
    shapes: dict[str, PodShape | Absent] = field(default_factory=dict)
    peers: dict[str, tuple[TopologyPeers, ...] | Absent] = field(default_factory=dict)
    # From the ledger.
    demand: dict[str, Demand | Absent] = field(default_factory=dict)
    activity: dict[str, Activity | Absent] = field(default_factory=dict)
    job_tasks: dict[str, JobTask | Absent] = field(default_factory=dict)
    gangs: dict[str, Gang | Absent] = field(default_factory=dict)
    # From the scaler.
    seats: dict[str, Seat | Absent] = field(default_factory=dict)
    departures: dict[str, Departure | Absent] = field(default_factory=dict)
    pool_summaries: dict[str, PoolSummary | Absent] = field(default_factory=dict)
    allocations: dict[str, GangAllocation | Absent] = field(default_factory=dict)
    delays: dict[str, GangDelay | Absent] = field(default_factory=dict)
    pods_ahead: dict[str, int | Absent] = field(default_factory=dict)
    clearances: dict[str, str | Absent] = field(default_factory=dict)
    reservations: dict[str, ReservationStatus | Absent] = field(default_factory=dict)
    pod_waits: dict[str, PodWait | Absent] = field(default_factory=dict)
    # From the balancer.
    moves: dict[str, Move | Absent] = field(default_factory=dict)
    node_loads: dict[str, NodeLoad | Absent] = field(default_factory=dict)


class CacheChanges(_Tables[None]):
    """For each table, the keys that one `Cache.read` changed, each with its previous row or `None`."""

    policy = False
    """Whether the policy changed. A full report that only repeats what is cached changes nothing."""
    templates = False
    """Whether a pool's target was added, deleted, released or taken back, or would make different pods."""
    warmer = False
    """Whether the warmer has reported."""


_TABLES = {each.name for each in fields(_Tables)} - {"validations"}
"""The tables that each report updates. Validations change only together with the policy."""
_Report = ClusterReport | DemandReport | PlanReport | BalancerReport
_TABLES_OF = {
    kind: [each.name for each in fields(kind) if each.name in _TABLES] for kind in get_args(_Report)
}


class Cache(_Tables[Never]):
    def __init__(self) -> None:
        super().__init__()
        self.policy = Policy()
        self.peaks: dict[str, Resources] = {}
        self.node_tokens: tuple[str, ...] = ()
        self.warmer: WarmerReport | None = None
        self.webhook = WebhookState("down")
        self.events_hidden = False
        """A copy of `Now.events_hidden`. A controller that calls `is_busy` must set it at each step."""
        self.tenants_behind: set[str] = set()
        """The tenants whose unread events may show any of their workers busy. Only the scaler sets this."""
        self._has_policy = False
        self._shard_of: dict[str, int] = {}

    def read(self, inputs: Iterable[object]) -> CacheChanges:
        """Apply the reports among the inputs, and return what they changed."""
        changes = CacheChanges()
        for report in inputs:
            if isinstance(report, _Report):
                self._apply(report, changes)
            elif isinstance(report, WarmerReport):
                self.warmer = report
                changes.warmer = True
            elif isinstance(report, WebhookState):
                self.webhook = report
        for key, old in changes.targets.items():
            changes.templates |= _template_of(old) != _template_of(self.targets.get(key))
        for key, shape in changes.shapes.items():
            changes.templates |= not is_pod_set(key) and shape != self.shapes.get(key)
        return changes

    def _apply(self, report: _Report, changes: CacheChanges) -> None:
        shard = None
        if isinstance(report, DemandReport):
            shard = report.shard
            for pool in report.demand:
                if pool not in self.demand:
                    self._shard_of[tenant_of(pool)] = shard
        elif isinstance(report, ClusterReport) and report.policy is not None:
            self._apply_policy(report.policy, report, changes)
        for name in _TABLES_OF[type(report)]:
            delta = getattr(report, name)
            if report.full:
                delta = self._resync_delta(getattr(self, name), delta, changes, shard)
            if delta:
                self._merge(name, delta, changes)

    def _apply_policy(self, policy: Policy, report: ClusterReport, changes: CacheChanges) -> None:
        known = (self.policy, self.validations, self.node_tokens, self.peaks)
        if self._has_policy and known == (policy, report.validations, report.tokens, report.peaks):
            return
        self._has_policy = changes.policy = True
        self.policy = policy
        self.node_tokens = report.tokens
        self.peaks = report.peaks
        self._merge("validations", self._resync_delta(self.validations, report.validations, changes), changes)

    def _resync_delta(
        self,
        table: Mapping[str, Any],
        rows: Mapping[str, Any],
        changes: CacheChanges,
        shard: int | None = None,
    ) -> Delta[Any]:
        """Turn a full report into a delta. A shard's report deletes only the rows of its own tenants."""
        owned = (key for key in table if shard is None or self._shard_of.get(tenant_of(key)) == shard)
        delta = {**dict.fromkeys(owned), **rows}
        # Under a new policy an unchanged row may mean something else, so every row counts as changed.
        return delta if changes.policy else {key: row for key, row in delta.items() if row != table.get(key)}

    def _merge(self, name: str, delta: Delta[Any], changes: CacheChanges) -> None:
        previous = apply_delta(getattr(self, name), delta)
        if earlier := getattr(changes, name):
            previous = earlier | {key: row for key, row in previous.items() if key not in earlier}
        setattr(changes, name, previous)

    def pool_for(self, key: str) -> Pool:
        """Return the Pool with this key, or the Pool of the pod set with this key."""
        return self.policy.pool_keyed[pool_of(key)]

    def planned_keys(self) -> list[str]:
        """Return the keys of all that the scaler plans: the pools without a selector, and the pod sets."""
        return [*(pool.key for pool in self.policy.pools if pool.spec.selector is None), *self.pod_sets]

    def template_of(self, key: str) -> Target | PodSet | None:
        return self.targets.get(key) or self.pod_sets.get(key)

    def selector_of(self, seat: Seat) -> tuple[tuple[str, str], ...]:
        """Return the node labels that the policy requires for the seat's pod."""
        pool = self.pool_for(seat.pool)
        grid, node = self.policy.grid_of[pool.spec.tenant].spec, self.nodes.get(seat.node)
        flavor = seat.flavor or (self.flavor_of(node) if node and pool.spec.flavors else None)
        of_flavor = next((each.node_selector for each in grid.flavors if each.name == flavor), {})
        labels = grid.node_selector | pool.spec.node_selector | of_flavor
        # A node may carry the token only as a taint, and would then never match the label.
        labelled = seat.token is not None and (node is None or TOKEN in node.labels)
        return tuple((labels | {TOKEN: seat.token or ""} if labelled else labels).items())

    def node_token(self, token: str | None) -> str | None:
        """Return the token if nodes carry it. Any other token only tells pools apart."""
        return token if token in self.node_tokens else None

    def grid_with(self, node: Node) -> Grid | None:
        return next(
            (grid for grid in self.policy.grids if selects(grid.spec.node_selector, node.labels)), None
        )

    def flavor_of(self, node: Node) -> str | None:
        return flavor_of(node.labels, grid.spec.flavors) if (grid := self.grid_with(node)) else None

    def suits(self, node: Node, key: str, token: str | None) -> bool:
        """Whether a pool's or pod set's workers for this token may run there, but for Sublet's taints."""
        if (pod := self.shapes.get(key) or self.template_of(key)) is None:
            return False
        pool = self.pool_for(key)
        if node.token != self.node_token(token):
            return False
        taints = [taint for taint in node.taints if taint.key not in (TOKEN, *OWN_TAINTS)]
        return (
            self.grid_with(node) is self.policy.grid_of[pool.spec.tenant]
            and selects(pool.spec.node_selector, node.labels)
            and (not pool.spec.flavors or self.flavor_of(node) in pool.spec.flavors)
            and pod.constraints.allow(node.name, node.labels, taints)
            and all(meets_terms(terms, node.name, node.labels) for terms in _volumes(pod))
        )

    def shape_of(self, pool: str) -> PodShape:
        if (shape := self.shapes.get(pool)) is not None:
            return shape
        target = self.template_of(pool)
        return PodShape(target.requests, target.constraints) if target else PodShape({"pods": ONE})

    def refusal_of(self, pool: str) -> Failure | None:
        """Return why Kubernetes refuses to create the pool's pods, if it does."""
        return target.failure if (target := self.targets.get(pool)) else None

    def pins(self, key: str, seat: Seat) -> bool:
        """Whether a seat's pod must run on the seat's node, even if volumes or other pods constrain it."""
        return allocation_of(key) is not None or (seat.pool in self.shapes and self.shapes[seat.pool].pinned)

    def is_outdated(self, worker_pod: WorkerPod) -> bool:
        target = self.targets.get(worker_pod.pool)
        return target is not None and target.outdates(worker_pod.pod)

    def is_waiting(self, worker_pod: WorkerPod) -> bool:
        """Whether the pod waits at the scheduling gate, and has its pool's current template."""
        pod = worker_pod.pod
        is_held_elsewhere = worker_pod.own is not None and pod.has_other_gates
        return pod.gated and pod.killed_at is None and not (is_held_elsewhere or self.is_outdated(worker_pod))

    def activity_of(self, key: str) -> Activity | None:
        """Return what a worker runs. A tenant's own pod is its own task, from when it has started."""
        worker_pod = self.worker_pods.get(key)
        if worker_pod is None or (own := worker_pod.own) is None:
            return self.activity.get(key)
        if (since := worker_pod.pod.started_at) is None:
            return Activity(priority=own.priority)
        return Activity((name_of(key),), own.priority, since, since)

    def awaits_clearance(self, key: str) -> bool:
        """Whether a notice must wait: as a SIGTERM it would end work for a claimant that may never run."""
        worker_pod, departure = self.worker_pods.get(key), self.departures.get(key)
        if worker_pod is None or departure is None or departure.claim is None or key in self.clearances:
            return False
        return departure.claim.has_claimant and self.policy.pool_keyed[worker_pod.pool].spec.drains_on_sigterm

    def is_busy(self, key: str) -> bool:
        """Whether removing this worker could lose work. If that is not known, the answer is yes."""
        worker_pod, activity = self.worker_pods[key], self.activity.get(key)
        if worker_pod.own is not None:
            pod, departure = worker_pod.pod, self.departures.get(key)
            is_called_off = departure is not None and departure.reason == BROKEN_UP and pod.started_at is None
            return not (worker_pod.own.preemptible and (pod.unschedulable or is_called_off))
        if activity is not None and activity.tasks:
            return True
        if worker_pod.allocation is not None or worker_pod.pod.crashed:
            return False
        if activity is not None and (activity.unsure or activity.has_work):
            return True
        if (self.events_hidden or self.tenants_behind) and self._may_have_unread_start(key):
            return True
        demand = self.demand.get(worker_pod.pool)
        is_named = activity is not None or (demand is not None and demand.polled and not demand.blind)
        if not is_named and worker_pod.is_adopted and worker_pod.pod.node is not None:
            # The pod ran before Sublet adopted it, and no event has named it yet.
            return True
        if demand is None or not (demand.blind and (worker_pod.pod.ready or worker_pod.was_ready)):
            return False
        spec = self.policy.pool_keyed[worker_pod.pool].spec
        return demand.presumes_busy(drains_on_sigterm=spec.drains_on_sigterm)

    def may_shed(self, key: str) -> bool:
        """Whether a draining worker gets SIGTERM at once, since its queue will never show it to be idle."""
        worker_pod = self.worker_pods[key]
        demand = self.demand.get(worker_pod.pool)
        if demand is None or not demand.sheds or worker_pod.allocation is not None:
            return False
        return demand.rebalances or not self.activity.get(key, Activity()).is_working

    def _may_have_unread_start(self, key: str) -> bool:
        tenant = tenant_of(key)
        is_hidden = self.events_hidden and self.uses_shared_topics(tenant)
        return (is_hidden or tenant in self.tenants_behind) and self.takes_external_tasks(key)

    def uses_shared_topics(self, tenant: str) -> bool:
        """Whether an open transaction on the shared topics can hide events of this tenant."""
        known = self.policy.tenant_named.get(tenant)
        return known is None or not known.spec.own_topic

    def takes_external_tasks(self, key: str) -> bool:
        """Whether an application's own queue may give this worker a task, without asking Sublet."""
        worker_pod = self.worker_pods[key]
        has_run = worker_pod.pod.node is not None and (worker_pod.pod.ready or worker_pod.was_ready)
        return has_run and self.serves_external_queue(key)

    def serves_external_queue(self, key: str) -> bool:
        """Like `takes_external_tasks`, but also true of a worker that is still starting."""
        worker_pod = self.worker_pods[key]
        is_shared = worker_pod.allocation is None and worker_pod.own is None
        return is_shared and not self.policy.uses_sublets_queue(tenant_of(key))

    def is_paused(self, pool: Pool) -> bool:
        return pool.spec.paused or self.is_frozen(pool)

    def is_frozen(self, pool: Pool) -> bool:
        """Whether Sublet must leave the pool alone, even for a reclaim."""
        return self.policy.grid_of[pool.spec.tenant].spec.paused or self.is_released(pool.key)

    def is_released(self, pool: str) -> bool:
        return pool in self.targets and self.targets[pool].released

    def requests_of(self, key: str) -> Resources:
        """Return a new worker's requests: the policy's, but no less than the scheduler will count."""
        requests, pool = self.shape_of(key).requests, self.pool_for(key)
        return requests if pool.spec.selector else at_least(requests, pool)

    def stated_requests_of(self, key: str) -> Resources:
        """Return the least that a worker counts as. A tenant's own pod has its own size, however small."""
        spec = self.pool_for(key).spec
        return {} if spec.selector else thousandths(spec.worker.requests)


def tolerations_for(key: str, seat: Seat) -> tuple[Toleration, ...]:
    """A gang's worker tolerates only its own hold's lock, and needs its node even if that is full."""
    tolerated = {TOKEN: seat.token, LOCK: allocation_of(key), FULL: "" if allocation_of(key) else None}
    return tuple(Toleration(taint, value) for taint, value in tolerated.items() if value is not None)


def at_least(requests: Resources, pool: Pool) -> Resources:
    stated = thousandths(pool.spec.worker.requests)
    return requests | {name: max(amount, requests.get(name, 0)) for name, amount in stated.items()}


def _volumes(pod: PodShape | Target | PodSet) -> tuple[NodeTerms, ...]:
    return pod.volumes if isinstance(pod, PodShape) else ()


def _template_of(target: Target | None) -> object:
    return target and (target.requests, target.constraints, target.released)

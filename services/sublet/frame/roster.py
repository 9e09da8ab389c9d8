"""A service's copy of what the services that it listens to have reported."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from sublet.cluster.constraints import (
    FULL,
    LOCK,
    OWN_TAINTS,
    TOKEN,
    NodeTerms,
    Toleration,
    meets_terms,
    selects,
)
from sublet.cluster.port import Deployment, Failure, Node, Placeholders, Pod, Rejection
from sublet.contract.policy import Grid, Policy, Pool, key_of
from sublet.frame.balancing import BalancerReport, Heat, Move
from sublet.frame.messages import (
    Activity,
    Assignment,
    ClusterReport,
    Demand,
    DemandReport,
    Departure,
    Member,
    PlanReport,
    ReservationStatus,
    Seat,
    Standing,
    Target,
    Verdict,
)
from sublet.frame.placing import Delay, Gang, Site, site_of
from sublet.frame.resources import ONE, Resources, thousandths
from sublet.frame.shapes import Peers, Shape
from sublet.frame.warming import WarmerReport

Row = TypeVar("Row")


@dataclass(slots=True)
class Changes:
    """The keys of the rows that some reports have changed, each with the row as it was before."""

    policy: bool = False
    """Whether the observer has reported everything anew."""
    verdicts: dict[str, Verdict | None] = field(default_factory=dict)
    nodes: dict[str, Node | None] = field(default_factory=dict)
    targets: dict[str, Target | None] = field(default_factory=dict)
    templates: bool = False
    """Whether a target has come or gone, or been released or taken back, or its new pods would differ."""
    members: dict[str, Member | None] = field(default_factory=dict)
    demand: dict[str, Demand | None] = field(default_factory=dict)
    activity: dict[str, Activity | None] = field(default_factory=dict)
    assignments: dict[str, Assignment | None] = field(default_factory=dict)
    seats: dict[str, Seat | None] = field(default_factory=dict)
    departures: dict[str, Departure | None] = field(default_factory=dict)
    standings: dict[str, Standing | None] = field(default_factory=dict)
    gangs: dict[str, Gang | None] = field(default_factory=dict)
    sites: dict[str, Site | None] = field(default_factory=dict)
    delays: dict[str, Delay | None] = field(default_factory=dict)
    moves: dict[str, Move | None] = field(default_factory=dict)
    heat: dict[str, Heat | None] = field(default_factory=dict)
    placeholders: dict[str, Placeholders | None] = field(default_factory=dict)
    placeholder_pods: dict[str, Pod | None] = field(default_factory=dict)
    rejections: dict[str, Rejection | None] = field(default_factory=dict)
    shapes: dict[str, Shape | None] = field(default_factory=dict)
    peers: dict[str, tuple[Peers, ...] | None] = field(default_factory=dict)
    pods_ahead: dict[str, int | None] = field(default_factory=dict)
    clearances: dict[str, str | None] = field(default_factory=dict)
    reservations: dict[str, ReservationStatus | None] = field(default_factory=dict)
    warmer: bool = False
    """Whether the warmer has reported."""


class Roster:
    def __init__(self) -> None:
        self.policy = Policy()
        self.nodes: dict[str, Node] = {}
        self.targets: dict[str, Target] = {}
        self.members: dict[str, Member] = {}
        self.demand: dict[str, Demand] = {}
        self.activity: dict[str, Activity] = {}
        self.assignments: dict[str, Assignment] = {}
        self.seats: dict[str, Seat] = {}
        self.departures: dict[str, Departure] = {}
        self.standings: dict[str, Standing] = {}
        self.gangs: dict[str, Gang] = {}
        self.sites: dict[str, Site] = {}
        self.delays: dict[str, Delay] = {}
        self.moves: dict[str, Move] = {}
        self.heat: dict[str, Heat] = {}
        self.placeholders: dict[str, Placeholders] = {}
        self.placeholder_pods: dict[str, Pod] = {}
        self.rejections: dict[str, Rejection] = {}
        self.shapes: dict[str, Shape] = {}
        self.peers: dict[str, tuple[Peers, ...]] = {}
        self.pods_ahead: dict[str, int] = {}
        self.clearances: dict[str, str] = {}
        self.reservations: dict[str, ReservationStatus] = {}
        self.peaks: dict[str, Resources] = {}
        self.warmer: WarmerReport | None = None
        self.verdicts: dict[str, Verdict] = {}
        self.node_tokens: tuple[str, ...] = ()
        self._shard_of: dict[str, int] = {}

    def read(self, inputs: Iterable[object]) -> Changes:
        """Apply the reports among the inputs."""
        changes = Changes()
        for report in inputs:
            if isinstance(report, DemandReport):
                self._read_demand(report, changes)
            elif isinstance(report, ClusterReport):
                if report.policy is not None:
                    self.policy, changes.policy = report.policy, True
                    _merge(self.verdicts, report.verdicts, changes.verdicts, full=True)
                    self.node_tokens, self.peaks = report.tokens, report.peaks
                _merge(self.nodes, report.nodes, changes.nodes, report.full)
                _merge(self.targets, report.targets, changes.targets, report.full)
                _merge(self.members, report.members, changes.members, report.full)
                _merge(self.placeholders, report.placeholders, changes.placeholders, report.full)
                _merge(self.placeholder_pods, report.placeholder_pods, changes.placeholder_pods, report.full)
                _merge(self.rejections, report.rejections, changes.rejections, report.full)
                _merge(self.shapes, report.shapes, changes.shapes, report.full)
                _merge(self.peers, report.peers, changes.peers, report.full)
            elif isinstance(report, PlanReport):
                _merge(self.seats, report.seats, changes.seats, report.full)
                _merge(self.departures, report.departures, changes.departures, report.full)
                _merge(self.standings, report.standings, changes.standings, report.full)
                _merge(self.sites, report.sites, changes.sites, report.full)
                _merge(self.delays, report.delays, changes.delays, report.full)
                _merge(self.pods_ahead, report.pods_ahead, changes.pods_ahead, report.full)
                _merge(self.clearances, report.clearances, changes.clearances, report.full)
                _merge(self.reservations, report.reservations, changes.reservations, report.full)
            elif isinstance(report, BalancerReport):
                _merge(self.moves, report.moves, changes.moves, report.full)
                _merge(self.heat, report.heat, changes.heat, report.full)
            elif isinstance(report, WarmerReport):
                self.warmer, changes.warmer = report, True
        for key, old in changes.targets.items():
            changes.templates |= _essence(old) != _essence(self.targets.get(key))
        changes.templates |= any(old != self.shapes.get(key) for key, old in changes.shapes.items())
        return changes

    def _read_demand(self, report: DemandReport, changes: Changes) -> None:
        for pool in report.pools:
            if pool not in self.demand:
                self._shard_of[tenant_of(pool)] = report.shard
        if report.full:
            _merge(self.demand, self._rows_of(report.shard, self.demand), changes.demand)
            _merge(self.activity, self._rows_of(report.shard, self.activity), changes.activity)
            _merge(self.assignments, self._rows_of(report.shard, self.assignments), changes.assignments)
            _merge(self.gangs, self._rows_of(report.shard, self.gangs), changes.gangs)
        _merge(self.demand, report.pools, changes.demand)
        _merge(self.activity, report.workers, changes.activity)
        _merge(self.assignments, report.assignments, changes.assignments)
        _merge(self.gangs, report.gangs, changes.gangs)

    def _rows_of(self, shard: int, keys: Iterable[str]) -> dict[str, None]:
        return {key: None for key in keys if self._shard_of.get(tenant_of(key)) == shard}

    def selector_of(self, seat: Seat) -> tuple[tuple[str, str], ...]:
        """The labels that the policy asks of a worker's node."""
        pool = self.policy.pool_keyed[seat.pool]
        labels = self.policy.grid_of[pool.spec.tenant].spec.node_selector | pool.spec.node_selector
        node = self.nodes.get(seat.node)
        # A node that has only the taint would never meet the label.
        labelled = seat.token is not None and (node is None or TOKEN in node.labels)
        return tuple((labels | {TOKEN: seat.token or ""} if labelled else labels).items())

    def node_token(self, token: str | None) -> str | None:
        """A token that no node carries only tells pools apart."""
        return token if token in self.node_tokens else None

    def grid_with(self, node: Node) -> Grid | None:
        return next(
            (grid for grid in self.policy.grids if selects(grid.spec.node_selector, node.labels)), None
        )

    def suits(self, node: Node, pool: Pool, token: str | None) -> bool:
        """Whether the pool's workers may run tasks with this token there, when the node is open."""
        if (pod := self.shapes.get(pool.key) or self.targets.get(pool.key)) is None:
            return False
        if node.token != self.node_token(token):
            return False
        taints = [taint for taint in node.taints if taint.key not in (TOKEN, *OWN_TAINTS)]
        return (
            self.grid_with(node) is self.policy.grid_of[pool.spec.tenant]
            and selects(pool.spec.node_selector, node.labels)
            and pod.constraints.allow(node.name, node.labels, taints)
            and all(meets_terms(terms, node.name, node.labels) for terms in _volumes(pod))
        )

    def shape_of(self, pool: str) -> Shape:
        if (shape := self.shapes.get(pool)) is not None:
            return shape
        target = self.targets.get(pool)
        return Shape(target.requests, target.constraints) if target else Shape({"pods": ONE})

    def refusal_of(self, pool: str) -> Failure | None:
        """Why Kubernetes will not create one of its pods."""
        return target.failure if (target := self.targets.get(pool)) else None

    def pins(self, key: str, seat: Seat) -> bool:
        """Whether a seat's pod must run on the seat's node, even if its volumes or other pods have a say."""
        return site_of(key) is not None or (seat.pool in self.shapes and self.shapes[seat.pool].pinned)

    def is_outdated(self, member: Member) -> bool:
        return outdates(self.targets.get(member.pool), member.pod)

    def is_waiting(self, member: Member) -> bool:
        """Whether it is a gated pod of its pool's current template."""
        return member.pod.gated and member.pod.killed_at is None and not self.is_outdated(member)

    def awaits_clearance(self, key: str) -> bool:
        """Whether a worker's notice would be a SIGTERM, which ends its work for a pod that may never run."""
        member, departure = self.members.get(key), self.departures.get(key)
        if member is None or departure is None or departure.claim is None or key in self.clearances:
            return False
        return not departure.claim.is_move and self.policy.pool_keyed[member.pool].spec.drains_on_sigterm

    def is_busy(self, key: str) -> bool:
        """Whether removing this worker could lose work. In doubt, it could."""
        member, activity = self.members[key], self.activity.get(key)
        if activity is not None and activity.tasks:
            return True
        if member.site is not None or member.pod.crashed:
            return False
        if activity is not None and activity.unsure:
            return True
        if activity is None and member.is_adopted and member.pod.node is not None:
            # It ran before Sublet took over, and no event has named it yet.
            return True
        demand = self.demand.get(member.pool)
        if demand is None or not (demand.blind and (member.pod.ready or member.was_ready)):
            return False
        # A count of waiting tasks says nothing of those that run, so such a worker is asked to finish.
        return demand.open > 0 or self.policy.pool_keyed[member.pool].spec.drains_on_sigterm

    def is_paused(self, pool: Pool) -> bool:
        return pool.spec.paused or self.is_frozen(pool)

    def is_frozen(self, pool: Pool) -> bool:
        """Whether not even a reclaim may touch it."""
        return self.policy.grid_of[pool.spec.tenant].spec.paused or self.is_released(pool.key)

    def is_released(self, pool: str) -> bool:
        return _is_released(self.targets.get(pool))

    def requests_of(self, pool: Pool) -> Resources:
        """What a new worker takes: what the policy says, but no less than the scheduler will count."""
        return at_least(self.shape_of(pool.key).requests, pool)


def outdates(target: Target | None, pod: Pod) -> bool:
    """Whether the pod was made from an earlier template, which is being replaced."""
    if isinstance(target, Deployment):
        return target.outdates(pod)
    return (
        target is not None and None not in (target.revision, pod.revision) and target.revision != pod.revision
    )


def tolerations_for(key: str, seat: Seat) -> tuple[Toleration, ...]:
    """A worker of a site may pass that site's lock and no other. It needs its node even if that is full."""
    passes = {TOKEN: seat.token, LOCK: site_of(key), FULL: "" if site_of(key) else None}
    return tuple(Toleration(taint, value) for taint, value in passes.items() if value is not None)


def at_least(requests: Resources, pool: Pool) -> Resources:
    stated = thousandths(pool.spec.worker.requests)
    return requests | {name: max(amount, requests.get(name, 0)) for name, amount in stated.items()}


def worker_key(pool: str, pod_name: str) -> str:
    return key_of(tenant_of(pool), pod_name)


def tenant_of(key: str) -> str:
    return key.partition("/")[0]


def name_of(key: str) -> str:
    return key.partition("/")[2]


def _volumes(pod: Shape | Target) -> tuple[NodeTerms, ...]:
    return pod.volumes if isinstance(pod, Shape) else ()


def _is_released(target: Target | None) -> bool:
    return isinstance(target, Deployment) and target.released


def _essence(target: Target | None) -> object:
    return target and (target.requests, target.constraints, _is_released(target))


def _merge(
    table: dict[str, Row], rows: Mapping[str, Row | None], before: dict[str, Row | None], full: bool = False
) -> None:
    if full:
        rows = {**dict.fromkeys(table), **rows}
    elif not rows:
        return
    for key, row in rows.items():
        before.setdefault(key, table.get(key))
        if row is None:
            table.pop(key, None)
        else:
            table[key] = row

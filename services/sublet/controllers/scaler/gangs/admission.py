"""Goes through the queue once in each plan, and either admits a gang or says why it waits."""

import heapq
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import chain

from sublet.api.events import Placement
from sublet.controllers.framework.messages.gangs import GangDelay
from sublet.controllers.framework.messages.scaler import ANY_NODE
from sublet.controllers.framework.resources import UNLIMITED
from sublet.controllers.scaler.cache.model import NodeInfo, PoolInfo, TenantInfo
from sublet.controllers.scaler.cache.state import GridState
from sublet.controllers.scaler.gangs.allocations import AllocationStore
from sublet.controllers.scaler.gangs.assignments import NodeAssignments
from sublet.controllers.scaler.gangs.feasibility import FeasibilityCache
from sublet.controllers.scaler.gangs.flavors import FlavorChooser
from sublet.controllers.scaler.gangs.holds import HeldNodes, drain_deadline
from sublet.controllers.scaler.gangs.own_limits import OwnGangLimits
from sublet.controllers.scaler.gangs.pending import GangQueue, LackOfNodes, Nodes, PendingGang
from sublet.controllers.scaler.quota.gangs import GangQuota, GangVerdict
from sublet.controllers.scaler.quota.tenant import TenantQuota
from sublet.controllers.scaler.sizes import Size, plus, times

OVERDUE_AFTER_S = 600
"""How long a gang waits before it may be admitted beyond its tenant's fair share."""
SEARCHED_IN_EVERY_PLAN = 20
"""How many of a tenant's gangs that lack nodes are searched for again in every plan."""
SEARCH_PAUSE_S = 0.1
"""Each further one waits this much longer than the one before, so many cost little more than a few."""
_NODES_PER_UNIT = 200
"""A pass over this many nodes costs one unit of the plan's budget."""

_MESSAGES = {
    "Paused": "Its pool is paused.",
    "PodFailed": "Its pool's pods cannot run. It goes on once one of them is Ready.",
    "ElasticGrid": "Its grid has become elastic.",
    "Yielded": "It has given way to other work, and will try again.",
    "NotEvaluated": "The reserver has not yet said which nodes match its select.",
    "NoNode": "Too few nodes suit its pool and token, and are large enough.",
    "NoMatch": "Too few of the nodes that suit it match its select with fresh readings.",
    "MaxReplicas": "Its pool's maxReplicas leaves too few workers beside its other placed tasks.",
    "NodesHeld": "The nodes that suit it are held, or kept for a task that goes before it.",
    "NodesReserved": "Another tenant's reserved workers could run nowhere else than on its nodes.",
    "AwaitingTurn": "Other tenants' tasks have the room now, and no later one that borrows gets it first.",
    "BehindOthers": "Its tenant's earlier tasks with a placement have the room.",
    "BeyondShare": "It needs more than its tenant's share.",
    "BehindPods": "Earlier pods of its Pool get the room first.",
    "NotPreemptible": "It is not preemptible, and its tenant's reservation has no room for it.",
}
_DELAYS = {reason: GangDelay(reason, message) for reason, message in _MESSAGES.items()}
_QueueHead = tuple[tuple[object, ...], PendingGang, Iterator[PendingGang]]
"""The rank of a tenant's next gang, that gang, and the rest of the tenant's queue."""


@dataclass
class GangAdmission:
    """Lasts for one plan. The admitted gangs end up in `assignments`, and their sizes in `quota`."""

    store: AllocationStore
    held_nodes: HeldNodes
    feasibility: FeasibilityCache
    quota: GangQuota
    assignments: NodeAssignments
    own_limits: OwnGangLimits
    state: GridState
    time: float

    def __post_init__(self) -> None:
        self._blocked_signatures: set[str] = set()
        self._have_nodes: set[tuple[str, str]] = set()
        """The shapes for which enough nodes were found."""
        self._flavors = FlavorChooser(
            self.state, self.store, self.feasibility, self._judge_variant, self.time
        )
        self._collecting: Counter[TenantInfo] = Counter()
        """By tenant, how many of the gangs that the last plan admitted are still to be tried."""
        self._lacking_nodes: Counter[str] = Counter()
        """By tenant, how many of its gangs so far lack nodes."""
        self.awaited: Counter[PoolInfo] = Counter()
        """By pool, the number of workers of its admitted gangs."""
        self.reserved: set[PendingGang] = set()
        """The gangs inside their team's or a department's reservation."""
        self.locked_out: dict[PendingGang, Nodes] = {}
        """The reserved gangs for which holds leave too few nodes, with the feasible ones."""
        self.backing_off: list[PendingGang] = []
        self.delays: dict[str, GangDelay] = {}
        self.retry_at: list[float] = []

    def run(self, queue: GangQueue) -> None:
        """Take each tenant's gangs in order. `_rank` says which tenant is next."""
        # A hold that is evicting goes first in its tenant's queue. If a task that it evicts could overtake
        # it, the two would take the node from each other for ever.
        evicting = dict.fromkeys(filter(self._is_evicting, queue.admitted))
        self._collecting.update(gang.pool.tenant for gang in queue.admitted)
        heads = []
        for tenant, gangs in queue.by_tenant.items():
            first = [hold for hold in evicting if hold.pool.tenant is tenant]
            heads += self._head(chain(first, (gang for gang in gangs if gang not in evicting)))
        heapq.heapify(heads)
        while heads:
            _, gang, rest = heapq.heappop(heads)
            self._collecting[gang.pool.tenant] -= gang.admitted
            if (reason := self._admit(gang)) is None:
                for part in gang.parts:
                    self.awaited[part.pool] += part.workers
                self.own_limits.on_admission(gang)
                if not gang.admitted:
                    self._charge(gang, gang.all_workers)
            else:
                self.delays[gang.key] = _DELAYS[reason]
                self.retry_at += gang.spec.since + OVERDUE_AFTER_S, self._overdue_at(gang)
            if gang.unschedulable if reason is None else reason != "Yielded":
                self._blocked_signatures.add(gang.signature)
            # A gang that waits for quota blocks its tenant's later ones, so that they cannot starve it.
            for head in () if reason in ("AwaitingTurn", "BehindOthers") else self._head(rest):
                heapq.heappush(heads, head)

    def _admit(self, gang: PendingGang) -> str | None:
        """Admit the gang, or return the reason why it waits."""
        for part in gang.parts:
            if part.variants:
                self._flavors.choose(part)
        if reason := self._precheck(gang):
            return reason
        size, count = self._minimum(gang)
        verdict = self._judge(gang, size, count)
        if verdict.admits and self.own_limits.lets_pods_go_first(gang):
            return "BehindPods"
        if verdict is GangVerdict.NEXT:
            self.quota.commit(gang.pool.tenant.quota, times(size, count))
        if not verdict.admits:
            return verdict.value
        return (self._assign_hold if gang.spec.placement.exclusive else self._assign_gang)(gang, verdict)

    def _precheck(self, gang: PendingGang) -> str | None:
        """Find a reason for which the gang must wait whatever its tenant's quota."""
        pool = gang.pool
        if pool.paused:
            return "Paused"
        if pool.pod_limit.is_failing and gang.workers and pool.pod_limit.pods < UNLIMITED:
            return "PodFailed"
        if ANY_NODE in pool.nodes.suitable and gang.spec.placement != Placement(count=gang.workers or 1):
            return "ElasticGrid"
        if gang.backoff_until > self.time:
            self.retry_at += gang.backoff_until, gang.min_backoff_until
            self.backing_off.append(gang)
            return "Yielded"
        if self._locked_nodes(gang) is None and (lack := self._lack_of_nodes(gang)):
            return lack
        if (limit := pool.spec.max_replicas) is not None:
            taken = sum(part.workers.dedicated + self.awaited[part] for part in gang.pool_parts)
            if taken + gang.all_workers > limit:
                return "MaxReplicas"
        return "NotPreemptible" if self.own_limits.passes_reservation(gang) else None

    def _lack_of_nodes(self, gang: PendingGang) -> str | None:
        if gang.shape in self._have_nodes or self._has_nodes(gang):
            self._have_nodes.add(gang.shape)
            gang.lack = None
            return None
        select, tenant = gang.spec.placement.select, gang.pool.tenant.name
        if select is None or not gang.domains(self._feasible(gang, use_select=False)):
            reason = "NoNode"
        else:
            reason = "NoMatch" if select in self.store.matches else "NotEvaluated"
        self._lacking_nodes[tenant] += 1
        if (further := self._lacking_nodes[tenant] - SEARCHED_IN_EVERY_PLAN) > 0:
            # With whole seconds, one plan serves several.
            until = math.ceil(self.time + further * SEARCH_PAUSE_S)
            gang.lack = LackOfNodes(reason, self.feasibility.versions, until)
            self._charge(gang, 1)
        return reason

    def _has_nodes(self, gang: PendingGang) -> bool:
        return all(part.domains(self._feasible(part)) for part in gang.parts)

    def _still_lacks_nodes(self, gang: PendingGang) -> bool:
        """Repeat the last finding without a search, unless the nodes have changed and its pause is over."""
        if (lack := gang.lack) is None:
            return False
        if lack.versions != self.feasibility.versions:
            if lack.until <= self.time:
                gang.lack = None
                return False
            self.retry_at.append(lack.until)
        self._lacking_nodes[gang.pool.tenant.name] += 1
        self._blocked_signatures.add(gang.signature)
        self.delays[gang.key] = _DELAYS[lack.reason]
        return True

    def _charge(self, gang: PendingGang, units: int) -> None:
        nodes = len(gang.pool.nodes.suitable)
        self.state.budget.spend(gang.pool.tenant.name, max(1, units) + nodes // _NODES_PER_UNIT)

    def _assign_gang(self, gang: PendingGang, verdict: GangVerdict) -> str | None:
        feasible = self._feasible(gang)
        self._commit(gang, verdict, gang.whole)
        if all(self.assignments.add_gang(part, self._feasible(part)) for part in gang.parts):
            return None
        for part in gang.parts:
            self.assignments.gangs.pop(part, None)
        if verdict.is_reserved:
            self.locked_out[gang] = feasible
        return "NodesHeld"

    def _assign_hold(self, hold: PendingGang, on_smallest_nodes: GangVerdict) -> str | None:
        """Try sets of nodes until one passes the quota at its real size, and is needed by nobody else."""
        assignments = self.assignments
        feasible = self._feasible(hold)
        reason = "NodesHeld"
        excluded = set[str]()
        for nodes in assignments.choices(hold, feasible, self._locked_nodes(hold), excluded):
            whole = reduce(plus, [node.size for node in nodes])
            verdict = self._judge(hold, tuple([amount // len(nodes) for amount in whole]), len(nodes))
            borrows = verdict is not GangVerdict.RESERVED
            if not verdict.admits:
                reason = "BeyondShare"
            elif borrows and (needed := assignments.needed_by_reservations(hold, nodes)):
                reason = "NodesReserved"
                excluded |= needed
            elif needed := assignments.needed_by_gangs(nodes):
                reason = "NodesHeld"
                excluded |= needed
            elif self.held_nodes.would_break_a_claim(nodes):
                self.quota.commit(hold.pool.tenant.quota, whole)
                return "AwaitingTurn"
            else:
                self._commit(hold, verdict, whole)
                assignments.add_hold(hold, nodes)
                return None
        is_reserved = on_smallest_nodes is GangVerdict.RESERVED
        if on_smallest_nodes.is_reserved and (timeout := hold.spec.placement.drain_timeout) is not None:
            self.retry_at.append(due := hold.spec.since + timeout)
            if due <= self.time:
                hold.stand_in.reserved_by = self._reserved_by(hold)
                self.locked_out[hold] = feasible
        # Later holds must leave these nodes to this one, unless it could never take them anyway.
        if reason == "NodesHeld" and (is_reserved or not assignments.always_crowds_out(hold, feasible)):
            assignments.off_limits.update(node for name, node in feasible.items() if name not in excluded)
        return reason

    def _judge(self, gang: PendingGang, size: Size, count: int) -> GangVerdict:
        overdue = self._overdue_at(gang) <= self.time
        return self.quota.judge(gang.pool.tenant.quota, size, count, overdue, gang.admitted)

    def _judge_variant(self, gang: PendingGang, variant: PendingGang) -> GangVerdict:
        return self._judge(gang, *self._minimum(variant))

    def _reserved_by(self, gang: PendingGang) -> TenantQuota | None:
        return self.quota.reserved_by(gang.pool.tenant.quota, times(*self._minimum(gang)))

    def _commit(self, gang: PendingGang, verdict: GangVerdict, whole: Size) -> None:
        team = gang.pool.tenant.quota
        # Nobody is evicted for pods that cannot run. They still get free room, as single ones do.
        is_futile = any(part.pool.pods and part.pool.pod_limit.is_failing for part in gang.parts)
        is_reserved = verdict.is_reserved and not is_futile
        for part in gang.parts:
            part.stand_in.reserved_by = self.quota.reserved_by(team, whole) if is_reserved else None
        if is_reserved:
            self.reserved.update(gang.parts)
        self.quota.commit(team, whole)
        gang.beyond_share = verdict is GangVerdict.OVERDUE and (gang.beyond_share or not gang.admitted)

    def _head(self, gangs: Iterator[PendingGang]) -> list[_QueueHead]:
        """Take the next gang that is worth trying from a tenant's queue, if there is one."""
        for gang in gangs:
            if gang.signature in self._blocked_signatures or self._still_lacks_nodes(gang):
                continue
            if gang.admitted or self.state.budget.allows(gang.pool.tenant.name):
                return [(self._rank(gang), gang, gangs)]
        return []

    def _rank(self, gang: PendingGang) -> tuple[object, ...]:
        """The order between tenants. Priorities do not count, or a tenant could raise its own to go first.

        A tenant that is collecting capacity keeps its turn, since what it collects counts as borrowed.
        """
        tenant = gang.pool.tenant
        levels = {self._reserved_by(each) for each in gang.variants or [gang] if self._feasible(each)}
        return (
            tenant.quota not in levels,
            not any(levels),
            not self._is_evicting(gang),
            gang.spec.since + OVERDUE_AFTER_S > self.time,
            not self._collecting[tenant],
            tenant.quota.turn(self.state.capacity.size),
            -tenant.quota.weight,
            *gang.order[1:],
        )

    def _is_evicting(self, gang: PendingGang) -> bool:
        allocation = self.store.by_gang.get(gang.key)
        return allocation is not None and drain_deadline(allocation) <= self.time

    def _overdue_at(self, gang: PendingGang) -> float:
        earliest = self.store.not_overdue_until.get(gang.pool.tenant.name, 0)
        return max(gang.spec.since + OVERDUE_AFTER_S, earliest)

    def _minimum(self, gang: PendingGang) -> tuple[Size, int]:
        """The size and number of a gang's workers, or of a hold's nodes if it gets the smallest."""
        if gang.spec.placement.exclusive:
            return self.feasibility.of(gang, self.time).smallest, gang.spec.placement.hosts or 1
        if len(gang.parts) > 1:
            return gang.whole, 1
        return gang.pool.size, gang.spec.placement.count

    def _feasible(self, gang: PendingGang, *, use_select: bool = True) -> Nodes:
        return self.feasibility.of(gang, self.time, use_select=use_select).nodes

    def _locked_nodes(self, hold: PendingGang) -> list[NodeInfo] | None:
        """The nodes that the hold is draining. That changes their readings, so `select` no longer applies."""
        if (allocation := self.store.by_gang.get(hold.key)) is None:
            return None
        feasible = self._feasible(hold, use_select=False)
        nodes = [feasible[name] for name in allocation.hosts if name in feasible]
        return nodes if len(nodes) == len(allocation.hosts) else None

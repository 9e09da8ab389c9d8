"""Closes the nodes of holds to new workers, counts them against the holder's quota, and drains them.

Whatever is free on such a node is set aside for its hold, and so is all that its workers free as they go.
A borrowed hold must end when it blocks a claimant that no other preemption would help.
"""

import math
from collections.abc import Collection, Mapping
from functools import reduce

from sublet.controllers.framework.messages.departures import CapacityClaim
from sublet.controllers.framework.messages.gangs import GangAllocation
from sublet.controllers.scaler.cache.grid import GridCache
from sublet.controllers.scaler.cache.model import NodeInfo, PoolInfo, WorkerInfo
from sublet.controllers.scaler.cache.state import GridState
from sublet.controllers.scaler.calendar import FOR_CLAIMS
from sublet.controllers.scaler.gangs.pending import Nodes, PendingGang
from sublet.controllers.scaler.preemption.victims import VictimSelector
from sublet.controllers.scaler.quota.claims import TrialUsage
from sublet.controllers.scaler.quota.gangs import can_lose_dedicated
from sublet.controllers.scaler.quota.tenant import TenantQuota
from sublet.controllers.scaler.sizes import Size, at_least_zero, exceeds, fits, how_many, plus


class HeldNodes:
    def __init__(self, grid: GridCache) -> None:
        self._grid = grid
        self._state = grid.state
        self._set_aside: dict[str, tuple[PoolInfo, NodeInfo, Size]] = {}

    def pool_of(self, hold: GangAllocation) -> PoolInfo:
        return self._grid.pools[hold.gang.pool]

    def nodes_of(self, hold: GangAllocation) -> list[NodeInfo]:
        return [self._grid.nodes.node(name) for name in hold.hosts]

    def size_of(self, hold: GangAllocation) -> Size:
        return reduce(plus, [node.size for node in self.nodes_of(hold)])

    def sync(self, holds: Collection[GangAllocation]) -> None:
        """Hold the nodes of these allocations, and no others."""
        pool_on = {name: self.pool_of(hold) for hold in holds for name in hold.hosts}
        for pool, node, size in self._set_aside.values():
            self._state.set_aside(pool, node, size, -1)
        for name in (*pool_on, *self._set_aside):
            self._grid.nodes.set_held(name, name in pool_on)
        self._set_aside.clear()
        for name, pool in pool_on.items():
            node = self._grid.nodes.node(name)
            self._set_aside[name] = (pool, node, at_least_zero(node.free))
            self._state.set_aside(*self._set_aside[name], +1)

    def would_break_a_claim(self, nodes: list[NodeInfo]) -> bool:
        """If all nodes add up to more than the capacity, a claim elsewhere may need what is free on these."""
        state = self._state
        free = reduce(plus, [at_least_zero(node.free) for node in nodes if not node.held], state.nothing)
        return any(free) and any(state.broken_bookings(state.capacity, FOR_CLAIMS, without=free))

    def drain(self, hold: GangAllocation, victims: VictimSelector, time: float) -> None:
        """Idle workers go at once, and busy ones as they finish. After a `drainTimeout` those get notice."""
        others = [worker for worker in self._other_workers(hold) if worker.stage.is_replica]
        for worker in filter(victims.may_leave, others):
            if not worker.busy:
                victims.remove(worker, "Held")
            elif worker.stage.takes_tasks:
                victims.drain(worker, "Held")
        if drain_deadline(hold) <= time:
            self._serve_notices(hold, [w for w in others if w.busy and victims.may_leave(w)], time)

    def _serve_notices(self, hold: GangAllocation, workers: list[WorkerInfo], time: float) -> None:
        """Give notice to the holder's own workers, and to those that other tenants borrow."""
        holder = self.pool_of(hold).tenant
        claim = CapacityClaim(hold.gang.pool, time, holder.grace_s, hold.gang.cause, "Hold")
        remaining = TrialUsage(after_notices=True)
        # Workers that already have notice come first, and then the usual order of victims applies.
        workers.sort(key=lambda w: (not w.stage.is_displaced, w.activity.priority, w.activity.work_at(time)))
        firsts = {worker.gang_pods or worker: worker for worker in reversed(workers)}
        for worker in [each for each in workers if firsts[each.gang_pods or each] is each]:
            quota = worker.pool.tenant.quota
            can_lose = can_lose_dedicated if worker.allocation else TrialUsage.can_lose
            if quota is holder.quota or can_lose(remaining, quota, worker.size, holder.quota):
                for each in worker.with_its_gang():
                    remaining.add(quota, each.size, -1)
                if not worker.stage.is_displaced:
                    self._state.displace(worker, claim)
            elif worker.stage.is_displaced:
                self._state.cancel_departure(worker, time)

    def withdraw_stale_notices(self, holds: Collection[GangAllocation], time: float) -> None:
        """Withdraw the notices of holds that have ended or have moved to other nodes."""
        evicting = {name for hold in holds if drain_deadline(hold) <= time for name in hold.hosts}
        for worker in [worker for pool in self._state.pools for worker in pool.workers.draining.values()]:
            is_for_a_hold = worker.claim is not None and worker.claim.reason == "Hold"
            if is_for_a_hold and not any(w.node and w.node.name in evicting for w in worker.with_its_gang()):
                self._state.cancel_departure(worker, time)

    def is_clear(self, hold: GangAllocation) -> bool:
        """Whether the nodes are empty, and the holder's other workers have left enough quota for them."""
        state = self._state
        pool = self.pool_of(hold)
        size = self.size_of(hold)
        is_overfull = any(exceeds(state.nothing, scope.free, size) for scope in state.scopes(pool, None))
        if is_overfull or self._other_workers(hold):
            return False
        others_wait = any(each.loans or each.claims for each in state.pools if each.tenant is not pool.tenant)
        return not (others_wait and pool.tenant.quota.exceeds_share(size))

    def _other_workers(self, hold: GangAllocation) -> list[WorkerInfo]:
        return [w for node in self.nodes_of(hold) for w in node.workers.values() if w.allocation != hold.id]


def drain_deadline(hold: GangAllocation) -> float:
    """When the hold stops waiting for busy workers to finish, and gives them notice. It may be never."""
    timeout = hold.gang.placement.drain_timeout
    return math.inf if timeout is None or hold.seated else hold.at + timeout


Holds = Mapping[str, GangAllocation]


def account_of(claimant: PoolInfo) -> TenantQuota:
    """The team or department whose reservation covers the next worker of a pool, or a gang's stand-in."""
    path = claimant.tenant.quota.path
    return claimant.reserved_by or next(
        (each for each in path if not each.would_borrow(claimant.size)), path[0]
    )


def victims_for_pools(holds: Holds, lacking: Mapping[PoolInfo, int], held: HeldNodes) -> dict[str, PoolInfo]:
    """Return each victim's key and its claimant. `lacking` is how many workers each claimant is short of."""
    victims: dict[str, PoolInfo] = {}
    remaining = TrialUsage(after_notices=True)
    for claimant, workers in lacking.items():
        account = account_of(claimant)
        for key, hold in _in_victim_order(holds):
            holder = held.pool_of(hold).tenant
            if workers <= 0 or key in victims or holder is claimant.tenant:
                continue
            size = held.size_of(hold)
            if can_lose_dedicated(remaining, holder.quota, size, account) and (
                gain := _gain(claimant, hold, held)
            ):
                victims[key] = claimant
                remaining.add(holder.quota, size, -1)
                workers -= gain
    return victims


def victims_for_gang(holds: Holds, gang: PendingGang, feasible: Nodes, held: HeldNodes) -> list[str]:
    """The borrowed holds whose end would give the gang enough nodes, or none if even all would not do."""
    victims: list[str] = []
    remaining = TrialUsage(after_notices=True)
    nodes = {name: node for name, node in feasible.items() if not node.held}
    for key, hold in _in_victim_order(holds):
        if gang.domains(nodes):
            break
        holder = held.pool_of(hold).tenant
        freed = {name: feasible[name] for name in hold.hosts if name in feasible}
        if not freed or holder is gang.pool.tenant:
            continue
        if can_lose_dedicated(remaining, holder.quota, size := held.size_of(hold), account_of(gang.stand_in)):
            victims.append(key)
            nodes |= freed
            remaining.add(holder.quota, size, -1)
    return victims if gang.domains(nodes) else []


def lacking_workers(gang: PendingGang, state: GridState) -> int:
    """For a reserved gang that could book nothing, how many of its workers the grid has no capacity for."""
    pool = gang.stand_in
    if pool.claims or account_of(pool).would_borrow(pool.size, gang.workers):
        return 0
    spare = state.spare(state.capacity, pool.tenant, FOR_CLAIMS, FOR_CLAIMS)
    return gang.workers - how_many(pool.size, spare)


def _in_victim_order(holds: Holds) -> list[tuple[str, GangAllocation]]:
    """Holds that already have notice come first, and then those that would lose the least work."""
    return sorted(holds.items(), key=lambda item: (item[1].deadline is None, item[1].seated, -item[1].at))


def _gain(claimant: PoolInfo, hold: GangAllocation, held: HeldNodes) -> int:
    """How many more workers the claimant could have: on the hold's nodes, or elsewhere with its capacity."""
    suitable = [node for node in held.nodes_of(hold) if node.name in claimant.nodes.suitable]
    if there := sum(how_many(claimant.size, node.size) for node in suitable):
        return there
    has_a_node = any(fits(claimant.size, node.free) for node in claimant.nodes.open.values())
    return how_many(claimant.size, held.size_of(hold)) if has_a_node else 0

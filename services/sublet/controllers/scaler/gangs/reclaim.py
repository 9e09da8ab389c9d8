"""Chooses the borrowed holds that must end, for claimants that no other preemption would help."""

from collections.abc import Mapping

from sublet.controllers.framework.messages.gangs import GangAllocation
from sublet.controllers.scaler.cache.model import PoolInfo
from sublet.controllers.scaler.cache.state import GridState
from sublet.controllers.scaler.calendar import FOR_CLAIMS
from sublet.controllers.scaler.gangs.holds import HeldNodes
from sublet.controllers.scaler.gangs.pending import Nodes, PendingGang
from sublet.controllers.scaler.quota.gangs import RemainingUsage
from sublet.controllers.scaler.sizes import fits, how_many

Holds = Mapping[str, GangAllocation]


def victims_for_pools(holds: Holds, lacking: Mapping[PoolInfo, int], held: HeldNodes) -> dict[str, PoolInfo]:
    """Return each victim's key and its claimant. `lacking` is how many workers each claimant is short of."""
    victims: dict[str, PoolInfo] = {}
    remaining = RemainingUsage(held.pool_of(hold).tenant.quota for hold in holds.values())
    candidates = _in_victim_order(holds)
    for claimant, workers in lacking.items():
        for key, hold in candidates:
            holder = held.pool_of(hold).tenant
            if workers <= 0 or key in victims or holder is claimant.tenant:
                continue
            if remaining.borrows(holder.quota, claimant.size) and (gain := _gain(claimant, hold, held)):
                victims[key] = claimant
                remaining.remove(holder.quota, held.size_of(hold))
                workers -= gain
    return victims


def victims_for_gang(holds: Holds, gang: PendingGang, feasible: Nodes, held: HeldNodes) -> list[str]:
    """The borrowed holds whose end would give the gang enough nodes, or none if even all would not do."""
    victims: list[str] = []
    remaining = RemainingUsage(held.pool_of(hold).tenant.quota for hold in holds.values())
    nodes = {name: node for name, node in feasible.items() if not node.held}
    for key, hold in _in_victim_order(holds):
        if gang.domains(nodes):
            break
        holder = held.pool_of(hold).tenant
        freed = {name: feasible[name] for name in hold.hosts if name in feasible}
        if freed and holder is not gang.pool.tenant and remaining.borrows(holder.quota, gang.pool.size):
            victims.append(key)
            nodes |= freed
            for node in freed.values():
                remaining.remove(holder.quota, node.size)
    return victims if gang.domains(nodes) else []


def lacking_workers(gang: PendingGang, state: GridState) -> int:
    """For a reserved gang that could book nothing, how many of its workers the grid has no capacity for."""
    pool = gang.stand_in
    if pool.claims or pool.tenant.quota.would_borrow(pool.size, gang.workers):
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

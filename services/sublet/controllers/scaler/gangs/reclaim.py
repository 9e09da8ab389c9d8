"""Chooses the borrowed holds that must end, for claimants that no other eviction would make room for."""

from collections.abc import Mapping
from functools import reduce

from sublet.controllers.framework.cache import Cache
from sublet.controllers.framework.messages.gangs import GangAllocation
from sublet.controllers.scaler.cache.model import PoolInfo, TenantInfo
from sublet.controllers.scaler.cache.state import GridState
from sublet.controllers.scaler.calendar import FOR_CLAIMS
from sublet.controllers.scaler.gangs.applicant import Applicant, Nodes
from sublet.controllers.scaler.gangs.holds import Holds
from sublet.controllers.scaler.sizes import Size, fits, how_many, minus


def holds_to_reclaim(
    allocations: Mapping[str, GangAllocation],
    lacking: Mapping[PoolInfo, int],
    pools: Mapping[str, PoolInfo],
    holds: Holds,
) -> dict[str, PoolInfo]:
    """By hold, its claimant. `lacking` is how many workers each is short of."""
    chosen: dict[str, PoolInfo] = {}
    keeping, order = _keeping(pools), _in_order(allocations)
    for claimant, workers in lacking.items():
        for key in order:
            holder, size = pools[allocations[key].gang.pool].tenant, holds.size_of(allocations[key])
            if workers <= 0 or key in chosen or holder is claimant.tenant:
                continue
            if holder.quota.borrows(claimant.size, keeping[holder]) and (
                gain := _gain(claimant, allocations[key], holds)
            ):
                chosen[key], keeping[holder], workers = claimant, minus(keeping[holder], size), workers - gain
    return chosen


def holds_in_the_way(
    gang: Applicant,
    candidates: Nodes,
    allocations: Mapping[str, GangAllocation],
    pools: Mapping[str, PoolInfo],
    cache: Cache,
) -> list[str]:
    """The borrowed holds without which a gang would have enough nodes. None, if even all would not do."""
    chosen: list[str] = []
    keeping = _keeping(pools)
    nodes = {name: node for name, node in candidates.items() if not node.held}
    for key in _in_order(allocations):
        holder = pools[allocations[key].gang.pool].tenant
        if gang.domains(nodes, cache):
            break
        freed = {name: candidates[name] for name in allocations[key].hosts if name in candidates}
        if freed and holder is not gang.host.tenant and holder.quota.borrows(gang.host.size, keeping[holder]):
            chosen.append(key)
            nodes |= freed
            keeping[holder] = reduce(minus, [node.size for node in freed.values()], keeping[holder])
    return chosen if gang.domains(nodes, cache) else []


def unclaimed(gang: Applicant, state: GridState) -> int:
    """How many workers of a reserved gang the grid has no room for, if no eviction makes it either."""
    pool, tenant = gang.pool, gang.pool.tenant
    if pool.claims or tenant.quota.would_borrow(pool.size, gang.workers):
        return 0
    return gang.workers - how_many(pool.size, state.spare(state.capacity, tenant, FOR_CLAIMS, FOR_CLAIMS))


def _keeping(pools: Mapping[str, PoolInfo]) -> dict[TenantInfo, Size]:
    return {pool.tenant: pool.tenant.quota.used_after_notices for pool in pools.values()}


def _in_order(allocations: Mapping[str, GangAllocation]) -> list[str]:
    """Those under notice first, then those that would lose least work."""
    return sorted(
        allocations,
        key=lambda key: (allocations[key].deadline is None, allocations[key].seated, -allocations[key].at),
    )


def _gain(claimant: PoolInfo, allocation: GangAllocation, holds: Holds) -> int:
    """How many more workers the claimant could have: on these nodes, or on others within the capacity."""
    suited = [node for node in holds.nodes_of(allocation) if node.name in claimant.nodes.suitable]
    if there := sum(how_many(claimant.size, node.size) for node in suited):
        return there
    has_a_node = any(fits(claimant.size, node.free) for node in claimant.nodes.open.values())
    return how_many(claimant.size, holds.size_of(allocation)) if has_a_node else 0

"""Finds the claims that another flavor would serve better than the one that the shares have chosen.

Shares know how much of each flavor there is, but not who is on which node. So a claim can fall on a flavor
where borrowers would lose their work, or where no eviction helps, while the same reservation covers a flavor
that has room. A reserved share can also fall on a flavor that a sibling holds, where it is no claim at all.
The plan then divides the capacity once more, with a cap on the parts that are found here.
"""

from collections.abc import Iterable, Sequence

from sublet.controllers.scaler.cache.model import PoolInfo
from sublet.controllers.scaler.cache.state import GridState
from sublet.controllers.scaler.calendar import FOR_CLAIMS, NOW, SOMEDAY
from sublet.controllers.scaler.quota.tenant import TenantQuota
from sublet.controllers.scaler.scheduling.node_search import NodeSearch

Caps = dict[PoolInfo, int]
"""The most workers that each of these parts may be dealt."""


def evicting_needlessly(state: GridState, time: float) -> Caps:
    """The parts that wait for busy borrowers, though their reservation has free room in another flavor."""
    caps, soon = {}, time + state.kill_after_s
    for part in state.dirty.pools:
        if part.claims and part.whole.is_split and part.claims[-1].due > soon:
            path = part.tenant.quota.path
            # A department's room is no substitute for the team's, since a sibling may take it back.
            nearest = next((n for n, level in enumerate(path) if level.has_room_by_name(part.size)), 0)
            others = _covered_siblings(part, path[: nearest + 1])
            if any(NodeSearch(state, other, NOW, FOR_CLAIMS).without_victims() for other in others):
                caps[part] = part.workers.replicas + sum(claim.due <= soon for claim in part.claims)
    return caps


def without_a_place(unplaced: Sequence[PoolInfo]) -> Caps:
    """The parts for which no eviction would free enough, and whose Pool can claim another flavor."""
    return {
        part: part.workers.replicas + len(part.claims)
        for part in unplaced
        if any(other not in unplaced for other in _covered_siblings(part, part.tenant.quota.path))
    }


def waiting_for_turns(state: GridState) -> Caps:
    """The parts that are not sure to get their reserved share, and whose Pool can claim another flavor."""
    caps = {}
    # What a plan has put off is no sign that the flavor lacks room.
    for part in () if state.budget.deferred else state.dirty.pools:
        if part.whole.is_split and part.sizing.covered > part.workers.replicas:
            sure = part.workers.replicas + len(part.claims) + sum(loan.due != SOMEDAY for loan in part.loans)
            if sure < part.sizing.covered and _covered_siblings(part, part.tenant.quota.path):
                caps[part] = sure
    return caps


def _covered_siblings(part: PoolInfo, levels: Iterable[TenantQuota]) -> list[PoolInfo]:
    return [
        other
        for level in levels
        for other in part.whole.parts
        if other is not part and other.nodes.max_workers > other.workers.replicas + len(other.claims)
        if level.has_room_by_name(other.size, 1 + len(other.claims))
    ]

"""Finds the borrowers that must give their place to a pool with no worker, though they have no other place.

Shares count amounts and not nodes, so two borrowers can both be inside their shares and fit only on the same
node. They then take turns there, as their tasks finish.
"""

from collections.abc import Callable

from sublet.controllers.scaler.cache.model import NodeInfo, PoolInfo, WorkerInfo
from sublet.controllers.scaler.cache.state import GridState
from sublet.controllers.scaler.calendar import EVER, SOMEDAY
from sublet.controllers.scaler.preemption.victims import CapacityTier, VictimSelector
from sublet.controllers.scaler.quota.history import HALF_LIFE_S
from sublet.controllers.scaler.scheduling.move_trial import Vacancy
from sublet.controllers.scaler.scheduling.scale_up import ScaleUp
from sublet.controllers.scaler.sizes import fits

_TIER = CapacityTier.FAIR_SHARE


def waits_behind_long_tasks(pool: PoolInfo, time: float) -> bool:
    """Whether the pool has no worker, and the room that it has booked may be a very long time coming."""
    if pool.whole.replicas or pool.claims or not pool.loans or pool.loans[0].due != SOMEDAY:
        return False
    awaited = (w for loan in pool.loans for w in loan.node.workers.values() if w.stage.is_marked)
    return any(worker.busy and worker.activity.since < time - HALF_LIFE_S for worker in awaited)


def take_turn(
    state: GridState,
    victims: VictimSelector,
    pool: PoolInfo,
    may_go: Callable[[WorkerInfo], bool],
    time: float,
) -> Vacancy | None:
    """Like a `MoveTrial`, this leaves the departures and the booking in the state, for the caller to undo."""
    if pool.whole.replicas or any(part.claims or part.loans for part in pool.whole.parts):
        return None
    checkpoint, found = state.checkpoint(), []
    for node in pool.nodes.open.values():
        workers = [w for w in node.workers.values() if may_go(w) and w.stage.is_running and not w.allocation]
        if fits(pool.size, node.size) and (movers := _clear(state, victims, pool, node, workers)):
            found.append(Vacancy(node, movers))
        state.undo(checkpoint)
    # A worker whose task began long ago may be one that never finishes.
    found.sort(key=lambda each: (-min(w.activity.since for w in each.movers), len(each.movers)))
    for vacancy in found:
        have_gone = all(victims.remove(worker, "RoomNeeded", _TIER) for worker in vacancy.movers)
        if have_gone and ScaleUp(state, victims, None, pool, _TIER, time).add():
            return vacancy
        victims.undo(checkpoint)
    return None


def _clear(
    state: GridState, victims: VictimSelector, pool: PoolInfo, node: NodeInfo, workers: list[WorkerInfo]
) -> list[WorkerInfo]:
    """Remove as many of these workers as it takes for the pool's to fit. Return none if that fails."""
    movers = []
    for worker in sorted(filter(victims.is_candidate, workers), key=lambda worker: -worker.activity.since):
        axes = zip(pool.size, node.spare(EVER, EVER), worker.size, strict=True)
        if any(need and frees and have < need for need, have, frees in axes) and _borrows(worker.pool, pool):
            checkpoint = state.checkpoint()
            if victims.remove(worker, "RoomNeeded", _TIER) and _comes_before(state, pool, worker.pool):
                movers.append(worker)
            else:
                state.undo(checkpoint)
    return movers if fits(pool.size, node.spare(EVER, EVER)) else []


def _borrows(holder: PoolInfo, pool: PoolInfo) -> bool:
    keeps_minimum = holder.workers.staying > holder.sizing.minimum
    return keeps_minimum and holder.tenant.quota.can_lose(holder.size, pool.tenant.quota)


def _comes_before(state: GridState, pool: PoolInfo, holder: PoolInfo) -> bool:
    """Whether the pool would get the place first, now that neither of them has it."""
    if holder.tenant is pool.tenant:
        return pool.spec.priority >= holder.spec.priority
    return pool.tenant.quota.turn(state.capacity.size) < holder.tenant.quota.turn(state.capacity.size)

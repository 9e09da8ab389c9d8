"""Removes workers whose capacity nobody has asked for: those that are long idle, or beyond a limit.

Each public function takes the first part of a Pool, and looks at all of its parts.
"""

import math
from collections.abc import Sequence

from sublet.controllers.framework.controller import IN_TRANSIT_S, Now, earliest
from sublet.controllers.scaler.cache.model import PoolInfo, WorkerInfo
from sublet.controllers.scaler.cache.state import GridState
from sublet.controllers.scaler.calendar import EVER
from sublet.controllers.scaler.preemption.victims import VictimSelector
from sublet.controllers.scaler.sizes import exceeds


def scale_down(
    state: GridState, pool: PoolInfo, victims: VictimSelector, finished: Sequence[WorkerInfo], now: Now
) -> float | None:
    """`finished` are the workers that have just finished a task. Return when to run again."""
    if pool.demand.holds:
        return None
    due, whole, may_ask = None, pool.whole, pool.drains_blindly or pool.spec.drains_on_sigterm
    if pool.spec.flavors:
        _retire_misplaced(pool, victims, finished)
    for part in whole.parts:
        if part.workers.replicas > part.sizing.share and (part.workers.idle or finished or may_ask):
            asked = (
                [worker for worker in part.workers.all.values() if worker.must_be_asked] if may_ask else []
            )
            asked.sort(key=lambda worker: worker.activity.has_work)
            _enforce_limits(state, part, victims, asked or finished)
    if whole.replicas > whole.share and not pool.demand.polled:
        due = _remove_long_idle(state, pool, victims, now)
    if pool.demand.has_waiting_tasks and not pool.demand.presumed_busy:
        _drain_passed_over(pool, victims)
    return due


def drain_surplus(pool: PoolInfo, victims: VictimSelector, since: list[float], now: Now) -> float | None:
    """Where workers may never be seen idle for long, retire those that have been too many for `idleAfter`.

    `since` is updated to say, for each surplus worker, since when the pool has had that many too many. The
    readings of a queue jump about, so there each worker has its own time, and one low reading stops none.
    """
    whole, polled = pool.whole, pool.demand.polled
    surplus = max(0, whole.staying - max(whole.needed - len(whole.draining()), whole.min_replicas))
    del since[surplus:]
    since += [since[0] if since and not polled else now.time] * (surplus - len(since))
    if count := sum(_has_passed(time + pool.spec.idle_after, pool, now) for time in since):
        for worker in _sheddable(pool, victims)[-count:]:
            victims.retire(worker, "Idle")
        del since[:count]
    return _deadline(since[0] + pool.spec.idle_after, now) if since else None


def _borrowed_first(pool: PoolInfo) -> Sequence[PoolInfo]:
    """The Pool's parts in the order in which they shrink: borrowed flavors, and then those it likes least."""
    if not pool.whole.is_split:
        return pool.whole.parts
    return sorted(pool.whole.parts, key=lambda part: pool.tenant.quota.borrows(part.size))[::-1]


def _retire_misplaced(pool: PoolInfo, victims: VictimSelector, finished: Sequence[WorkerInfo]) -> None:
    """Workers on a flavor that the Pool does not list go as they finish their tasks."""
    idle = [worker for part in pool.whole.parts for worker in part.workers.idle.values()]
    for worker in (*idle, *(each for each in finished if each.pool.whole is pool.whole and each.busy)):
        if worker.is_misplaced and worker.stage.is_running and victims.is_candidate(worker):
            victims.retire(worker, "FlavorNotListed")


def _sheddable(pool: PoolInfo, victims: VictimSelector) -> list[WorkerInfo]:
    """The workers that may be stopped as surplus. The last is the first to go."""
    within_share, beyond_share = [], []
    for part in _borrowed_first(pool)[::-1]:
        workers = [w for w in part.workers.all.values() if w.stage.is_running and not w.allocation]
        within_share += workers[: part.sizing.share]
        beyond_share += workers[part.sizing.share :]
    staying = within_share + beyond_share
    if not pool.demand.polled:
        return [worker for worker in staying if worker.busy]
    staying = [
        w for w in staying if victims.may_leave(w) and (pool.demand.rebalances or not w.activity.is_working)
    ]
    return sorted(staying, key=lambda worker: (not worker.busy, not worker.activity.is_working))


def _remove_long_idle(state: GridState, pool: PoolInfo, victims: VictimSelector, now: Now) -> float | None:
    """Remove the idle workers that the pool has not needed for `idleAfter`. Return when the next is due."""
    # A worker may have taken a task that still seems to wait, and the ledger needs a moment to suspect that.
    idle_after_s = pool.spec.idle_after + (IN_TRANSIT_S if pool.demand.has_waiting_tasks else 0)
    whole, due = pool.whole, None
    surplus = whole.replicas - max(whole.needed, whole.min_replicas)
    for part in _borrowed_first(pool):
        # A borrowed worker whose time has yet to come is not passed over for a reserved one.
        waiting, kept = 0, part.sizing.share if whole.is_split else part.sizing.minimum
        for worker in part.workers.idle.values():
            if surplus <= 0 or part.workers.staying - waiting <= kept:
                break
            if not (worker.stage.is_running and victims.is_candidate(worker)):
                continue
            if not _has_passed(at := worker.idle_since + idle_after_s, pool, now):
                due = earliest([due, _deadline(at, now)])
                if not whole.is_split:
                    return due
                surplus, waiting = surplus - 1, waiting + 1
            elif state.budget.allows(pool.tenant.name):
                is_removed = victims.remove(worker, "Idle")
                state.budget.spend(pool.tenant.name, is_removed)
                surplus -= is_removed
            else:
                return None
    return due


def _has_passed(due: float, pool: PoolInfo, now: Now) -> bool:
    """Any unread event of the tenant may be a task for the workers that seem to be spare."""
    return due <= now.watermark and pool.tenant.name not in now.lagging


def _deadline(due: float, now: Now) -> float | None:
    """A time that has passed waits only for a lagging tenant, whose catching up brings a plan."""
    return due if due > now.watermark else None


def _drain_passed_over(pool: PoolInfo, victims: VictimSelector) -> None:
    """Drain workers that only may be busy, since they are known to be idle only once they take no task."""
    # `needed` counts these workers as busy. Twice enough are kept, because a drain cannot be taken back.
    enough = math.ceil(pool.demand.open_tasks / pool.spec.tasks_for_a_worker)
    kept = max(2 * enough, pool.whole.min_replicas, pool.whole.minimum)
    for worker in pool.whole.workers() if pool.whole.staying > kept else ():
        if worker.activity.passed_over and worker.stage.is_running and victims.is_candidate(worker):
            victims.drain(worker, "Idle")
            if pool.whole.staying <= kept:
                return


def _enforce_limits(
    state: GridState, pool: PoolInfo, victims: VictimSelector, finished: Sequence[WorkerInfo]
) -> None:
    """A limit never justifies an eviction, so workers go as they finish their tasks."""
    if not _is_beyond_a_limit(state, pool):
        return
    for worker in (*pool.workers.idle.values(), *(w for w in finished if w.pool is pool and w.busy)):
        if worker.stage.is_running and victims.is_candidate(worker):
            # The next plan will no longer know that a busy worker has just finished a task.
            if not (worker.busy or state.budget.allows(pool.tenant.name)):
                return
            state.budget.spend(pool.tenant.name, victims.retire(worker, "OverLimit"))
            if not _is_beyond_a_limit(state, pool):
                return


def _is_beyond_a_limit(state: GridState, pool: PoolInfo) -> bool:
    """The limits are `maxReplicas`, the tenant's borrow limit, others' lend limits, and the capacity."""
    if pool.workers.staying <= pool.sizing.share:
        return False
    if pool.workers.staying > pool.max_replicas:
        return True
    if not pool.tenant.quota.borrows(pool.size):
        return False
    spares = (state.spare(scope, pool.tenant, EVER, EVER) for scope in state.scopes(pool, None))
    return any(exceeds(state.nothing, spare, pool.size) for spare in spares)

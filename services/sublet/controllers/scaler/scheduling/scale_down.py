"""Workers that go although nobody has asked for their room: idle for long enough, or beyond a limit."""

import math
from collections.abc import Sequence

from sublet.controllers.framework.controller import IN_TRANSIT_S, Now
from sublet.controllers.scaler.cache.model import PoolInfo, WorkerInfo
from sublet.controllers.scaler.cache.state import GridState
from sublet.controllers.scaler.calendar import EVER, FOR_CLAIMS
from sublet.controllers.scaler.preemption.victims import VictimSelector
from sublet.controllers.scaler.sizes import exceeds


def remove_long_idle(pool: PoolInfo, donors: VictimSelector, heard: float) -> float | None:
    """Remove the idle workers that the pool has not needed for `idleAfter`. Return when the next is due."""
    # A worker may have taken a task that seems to wait. The ledger needs a moment to miss its start.
    idle_after_s = pool.spec.idle_after + (IN_TRANSIT_S if pool.has_waiting_tasks else 0)
    for worker in pool.idle.values():
        if pool.replicas <= max(pool.needed, pool.min_replicas) or pool.staying <= pool.minimum:
            break
        if worker.departure is None and donors.is_open(worker):
            if (due := worker.idle_since + idle_after_s) > heard:
                return due
            donors.remove(worker, FOR_CLAIMS, "Idle")
    return None


def drain_passed_over(pool: PoolInfo, donors: VictimSelector) -> None:
    """Such a worker can be known to be idle only once it takes no new task."""
    if pool.presumed_busy or not pool.has_waiting_tasks:
        return
    # `needed` counts these workers as busy. The margin is because a drain cannot be taken back.
    kept = max(2 * math.ceil(pool.open_tasks / pool.spec.worker.concurrency), pool.min_replicas, pool.minimum)
    for worker in list(pool.workers.values()) if pool.staying > kept else ():
        if worker.activity.passed_over and worker.departure is None and donors.is_open(worker):
            donors.tell(worker, "Idle")
            if pool.staying <= kept:
                return


def drain_surplus(pool: PoolInfo, donors: VictimSelector, now: Now) -> float | None:
    """Where none is ever seen idle, workers that have been too many for `idleAfter` are asked to finish."""
    surplus = pool.staying - max(pool.needed - len(pool.draining), pool.min_replicas)
    if surplus <= 0:
        pool.surplus_since = None
        return None
    if pool.surplus_since is None:
        pool.surplus_since = now.time
    if (due := pool.surplus_since + pool.spec.idle_after) > now.watermark:
        return due
    for worker in [w for w in pool.workers.values() if w.busy and not (w.departure or w.allocation)][
        -surplus:
    ]:
        donors.tell(worker, "Idle")
    pool.surplus_since = None
    return None


def return_within_limits(
    room: GridState, pool: PoolInfo, donors: VictimSelector, stirred: Sequence[WorkerInfo]
) -> None:
    """A limit never justifies an eviction: workers go as they finish their tasks."""
    stirred = list(pool.workers.values()) if pool.drains_unseen else stirred
    if not ((pool.idle or stirred) and _is_beyond_a_limit(room, pool)):
        return
    for worker in (*pool.idle.values(), *(w for w in stirred if w.pool is pool and w.busy)):
        if worker.departure is None and donors.is_open(worker):
            if worker.busy:
                donors.tell(worker, "OverLimit")
            else:
                donors.remove(worker, FOR_CLAIMS, "OverLimit")
            if not _is_beyond_a_limit(room, pool):
                return


def _is_beyond_a_limit(room: GridState, pool: PoolInfo) -> bool:
    """Its maximum, its tenant's borrow limit, another tenant's lend limit, or the capacity."""
    if pool.staying <= pool.share:
        return False
    if pool.staying > pool.max_replicas:
        return True
    tenant = pool.tenant
    return tenant.borrows(pool.size, tenant.used) and any(
        exceeds(room.nothing, room.spare(place, tenant, EVER, EVER), pool.size)
        for place in room.places(pool, None)
    )

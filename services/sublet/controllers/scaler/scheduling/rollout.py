"""Makes way for the pods of a new template.

A Deployment waits for new pods to be available before it deletes old ones, and a pool that has all its
workers gives new pods no seat. So the scaler retires outdated workers itself, which frees seats for new ones.
"""

import math
from collections.abc import Container

from sublet.controllers.framework.cache import Cache
from sublet.controllers.framework.messages.departures import CapacityClaim, Trigger
from sublet.controllers.scaler.cache.grid import GridCache
from sublet.controllers.scaler.cache.model import PoolInfo, WorkerInfo
from sublet.controllers.scaler.preemption.victims import VictimSelector

MAX_UNAVAILABLE = 0.25
"""The part of a pool that may be on its way out or in. A template that never gets Ready stops there."""


def retire_outdated(pool: PoolInfo, cache: Cache, victims: VictimSelector, unproven: Container[str]) -> None:
    """Idle workers go at once, and busy ones when they have finished. None goes if no new one could run.

    A new pod is `unproven` until it has stayed Ready, since one with no probe is Ready before each crash.
    """
    if not any(part.nodes.max_workers for part in pool.whole.parts):
        return
    workers, outdated, unavailable = pool.whole.workers(), [], 0
    for worker in workers:
        if (seen := cache.worker_pods.get(worker.key)) is None or not cache.is_outdated(seen):
            unavailable += not worker.ready or worker.key in unproven
        elif worker.stage.is_running:
            outdated.append(worker)
        else:
            unavailable += not worker.stage.is_stuck
    allowed = math.ceil(MAX_UNAVAILABLE * len(workers)) - unavailable
    for worker in sorted(outdated, key=lambda w: (w.busy, len(w.activity.tasks), w.activity.since)):
        if allowed > 0 and victims.is_candidate(worker):
            allowed -= victims.retire(worker, "Outdated")


def serve_rollout_notices(grid: GridCache, pool: PoolInfo, cache: Cache, time: float) -> None:
    """Without task starts, no worker is ever seen to finish, so an outdated one gets a deadline."""
    state, grace_s = grid.state, grid.policy.spec.grace
    is_halted = pool.paused or pool.pod_limit.is_failing
    is_blind = pool.demand.presumed_busy and not (is_halted or pool.drains_blindly)
    # A queue's consumer does not learn that it is draining, so under load it would never fall idle.
    keeps_taking = not (is_halted or pool.demand.rebalances or pool.spec.drains_on_sigterm)
    for worker in pool.whole.draining():
        if is_halted and worker.claim is not None and worker.claim.reason == "Rollout":
            state.transition(worker, Trigger.DRAIN, time, reason="Outdated")
        elif (is_blind or (worker.activity.has_work and keeps_taking)) and _needs_notice(worker, cache, time):
            state.displace(worker, CapacityClaim(pool.key, time, grace_s, pool.demand.cause, "Rollout"))


def _needs_notice(worker: WorkerInfo, cache: Cache, time: float) -> bool:
    """A draining worker takes no more tasks, so it must go even if the rollout is undone."""
    if worker.departure is None or not worker.stage.is_draining or worker.killed_at is not None:
        return False
    if not worker.busy or worker.activity.tasks or worker.budgeted or worker.protected_until > time:
        return False
    return worker.departure.reason == "Outdated" or cache.is_outdated(cache.worker_pods[worker.key])

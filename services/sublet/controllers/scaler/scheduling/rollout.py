"""Makes way for the pods of a new template.

A Deployment waits for new pods to be available before it takes old ones, and a pool that has all its workers
gives new pods no seat. So the scaler retires outdated workers itself, and their room seats the new ones.
"""

import math
from collections.abc import Container

from sublet.controllers.framework.cache import Cache
from sublet.controllers.framework.cluster import Deployment
from sublet.controllers.framework.messages.departures import Departure, RoomClaim, Stage
from sublet.controllers.framework.messages.observer import Target
from sublet.controllers.scaler.cache.model import PoolInfo, WorkerInfo
from sublet.controllers.scaler.cache.state import GridState
from sublet.controllers.scaler.calendar import FOR_CLAIMS, SOMEDAY
from sublet.controllers.scaler.preemption.victims import VictimSelector, displaced

AT_A_TIME = 0.25
"""The part of a pool that may be on its way out or in. So a template that never gets ready stops there."""


def is_rolling(target: Target | None) -> bool:
    return target is not None and target.rolling and target.gated


def retire_outdated(pool: PoolInfo, cache: Cache, donors: VictimSelector, unproven: Container[str]) -> None:
    """Idle workers go at once, and busy ones when they have finished. None goes if no new one could run.

    A new pod is `unproven` until it has stayed Ready, since one with no probe is Ready before each crash.
    """
    if not (
        pool.rolling and pool.reach.ceiling and isinstance(target := cache.targets[pool.key], Deployment)
    ):
        return
    outdated, changing = [], 0
    for key, worker in pool.workers.items():
        if (worker_pod := cache.worker_pods.get(key)) is None or not target.outdates(worker_pod.pod):
            changing += not worker.ready or key in unproven
        elif worker.departure is None:
            outdated.append(worker)
        else:
            changing += worker.stage != "stuck"
    allowed = math.ceil(AT_A_TIME * len(pool.workers)) - changing
    for worker in sorted(
        outdated, key=lambda each: (each.busy, len(each.activity.tasks), each.activity.since)
    ):
        if allowed <= 0:
            return
        if donors.is_open(worker):
            allowed -= (
                donors.tell(worker, "Outdated")
                if worker.busy
                else donors.remove(worker, FOR_CLAIMS, "Outdated")
            )


def serve_rollout_notices(room: GridState, pool: PoolInfo, cache: Cache, grace_s: float, time: float) -> None:
    """Where no start is reported, a worker is never seen to finish. So an outdated one gets a deadline."""
    is_halted = pool.paused or pool.is_failing
    is_blind = pool.presumed_busy and not (is_halted or pool.drains_unseen)
    for worker in list(pool.draining.values()):
        if is_halted and worker.claim is not None and worker.claim.reason == "Rollout":
            room.depart(worker, Departure(Stage.DRAINING, time, SOMEDAY, reason="Outdated"))
        elif is_blind and _awaits_notice(worker, cache, time):
            room.depart(worker, displaced(RoomClaim(pool.key, time, grace_s, pool.cause, "Rollout")))


def _awaits_notice(worker: WorkerInfo, cache: Cache, time: float) -> bool:
    """One that was told to finish takes no more tasks, and so it goes even if the rollout is undone."""
    if worker.departure is None or worker.stage != "draining" or worker.killed_at is not None:
        return False
    if not worker.busy or worker.activity.tasks or worker.budgeted or worker.protected_until > time:
        return False
    return worker.departure.reason == "Outdated" or cache.is_outdated(cache.worker_pods[worker.key])

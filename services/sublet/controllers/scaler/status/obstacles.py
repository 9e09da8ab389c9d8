"""Why a pool does not have the workers that its tasks call for, where waiting will not change that."""

from sublet.api.units import format_time
from sublet.controllers.framework.cache import Cache
from sublet.controllers.framework.controller import OperatorWarning
from sublet.controllers.framework.failures import quote
from sublet.controllers.framework.keys import name_of
from sublet.controllers.scaler.cache.grid import GridCache
from sublet.controllers.scaler.cache.model import PoolInfo
from sublet.controllers.scaler.pod_health.monitor import HealthMonitor
from sublet.controllers.scaler.scheduling.shares import wanted

_MESSAGES = {
    "NoTarget": "there is no {pool.target_kind} {pool.target}.",
    "Released": "Deployment {pool.target} is left alone until its label sublet.dev/released is removed.",
    "NoNode": "its grid has no schedulable node, or none that suits its selectors, tolerations and volumes.",
    "TooLarge": "its worker fits none of its nodes, once what other pods use there is taken off.",
    "NoVictims": "evicting borrowed workers would not free enough for its worker on any node that suits it.",
    "NodesHeld": "nodes that it could use are being kept for a task with a placement.",
    "NoStartEvents": "no task-started names its pods, so all count as busy while a task is open.",
}


def obstacle(
    pool: PoolInfo, cache: Cache, survey: GridCache, monitor: HealthMonitor, *, unplaced: bool
) -> OperatorWarning | None:
    if pool.key not in cache.targets:
        reason = "NoTarget"
    elif cache.is_released(pool.key):
        reason = "Released"
    elif trouble := _trouble(pool, cache, monitor) or (unplaced and _slow_victim(pool, cache, survey)):
        return OperatorWarning(trouble.reason, f"Pool {pool.key}: {trouble.message}")
    elif (unplaced or pool.needed > pool.replicas >= pool.reach.ceiling) and (
        nodes := survey.shunned_by(pool)
    ):
        node = min(nodes, key=nodes.__getitem__)
        message = f"it avoids node {node} until {format_time(nodes[node])}, since a pod could not run there."
        return OperatorWarning("NodeAvoided", f"Pool {pool.key}: {message}")
    elif pool.needed > pool.replicas and not pool.reach.suited:
        reason = "NoNode"
    elif survey.terrain.fits_nowhere(pool):
        reason = "TooLarge"
    elif unplaced:
        reason = "NodesHeld" if len(pool.reach.nodes) < len(pool.reach.suited) else "NoVictims"
    elif (
        pool.presumed_busy
        and not pool.drains_unseen
        and (pool.busy - pool.dedicated - 1) * pool.spec.worker.concurrency >= pool.open_tasks
    ):
        reason = "NoStartEvents"
    else:
        return None
    return OperatorWarning(
        reason, f"Pool {pool.key}: " + _MESSAGES[reason].format(pool=cache.policy.pool_keyed[pool.key])
    )


def _trouble(pool: PoolInfo, cache: Cache, monitor: HealthMonitor) -> OperatorWarning | None:
    if failure := monitor.failure_of(pool.key):
        return OperatorWarning("PodFailed", f"a pod cannot run. {quote(failure)}")
    if (refusal := cache.refusal_of(pool.key)) and (pool.unbound or wanted(pool) > pool.replicas):
        return OperatorWarning("PodRefused", f"a pod cannot be created. {quote(refusal)}")
    return None


def _slow_victim(claimant: PoolInfo, cache: Cache, survey: GridCache) -> OperatorWarning | None:
    """The borrowed worker that will be the first to free room that nothing can hurry."""
    slow = [
        (worker.killed_at, worker.key)
        for pool in survey.room.agenda.pools
        if pool.tenant.borrows(pool.size, pool.tenant.used) or pool.tenant is claimant.tenant
        for worker in pool.workers.values()
        if worker.killed_at is not None and worker.stage in ("draining", "stuck")
        if worker.node is not None and worker.node.name in claimant.reach.suited
    ]
    if not slow:
        return None
    killed_at, key = min(slow)
    pod = f"{cache.worker_pods[key].pod.namespace}/{name_of(key)}"
    return OperatorWarning(
        "Terminating", f"it waits for pod {pod}, whose termination grace ends at {format_time(killed_at)}."
    )

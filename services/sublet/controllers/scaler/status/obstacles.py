"""Finds why a pool lacks the workers that its tasks call for, where waiting will not change that."""

from sublet.api.units import format_time
from sublet.controllers.framework.cache import Cache
from sublet.controllers.framework.controller import OperatorWarning
from sublet.controllers.framework.failures import quote
from sublet.controllers.framework.keys import name_of
from sublet.controllers.scaler.cache.grid import GridCache
from sublet.controllers.scaler.cache.model import PoolInfo
from sublet.controllers.scaler.cache.state import GridState
from sublet.controllers.scaler.pod_health.monitor import HealthMonitor

_MESSAGES = {
    "NoTarget": "there is no {pool.target_kind} {pool.target}.",
    "Released": "Deployment {pool.target} is left alone until its label sublet.dev/released is removed.",
    "NoNode": "its grid has no schedulable node, or none that suits its selectors, tolerations and volumes.",
    "TooLarge": "its worker fits none of its nodes, once what other pods use there is taken off.",
    "NoVictims": "evicting borrowed workers would not free enough for its worker on any node that suits it.",
    "NodesHeld": "nodes that it could use are being kept for a task with a placement.",
    "NoStartEvents": "no task-started names its pods, so all count as busy while a task is open.",
}


def find_obstacle(
    pool: PoolInfo, cache: Cache, grid: GridCache, monitor: HealthMonitor, *, unplaced: bool
) -> OperatorWarning | None:
    """`unplaced` says that the pool has a claim for which no eviction would free enough."""
    workers, nodes, lacks = pool.workers, pool.nodes, pool.sizing.needed > pool.workers.replicas
    message = None
    if pool.key not in cache.targets:
        reason = "NoTarget"
    elif cache.is_released(pool.key):
        reason = "Released"
    elif failure := monitor.failure_of(pool.key):
        reason, message = "PodFailed", f"a pod cannot run. {quote(failure)}"
    elif (refusal := cache.refusal_of(pool.key)) and (
        workers.unbound or pool.wanted_workers() > workers.replicas
    ):
        reason, message = "PodRefused", f"a pod cannot be created. {quote(refusal)}"
    elif unplaced and (message := _slow_victim(pool, cache, grid.state)):
        reason = "Terminating"
    elif (unplaced or (lacks and workers.replicas >= nodes.max_workers)) and (
        until := grid.nodes.avoided_by(pool)
    ):
        reason, node = "NodeAvoided", min(until, key=until.__getitem__)
        message = f"it avoids node {node} until {format_time(until[node])}, since a pod could not run there."
    elif lacks and not nodes.suitable:
        reason = "NoNode"
    elif grid.nodes.fits_nowhere(pool):
        reason = "TooLarge"
    elif unplaced:
        reason = "NodesHeld" if len(nodes.open) < len(nodes.suitable) else "NoVictims"
    elif (
        pool.demand.presumed_busy
        and not pool.drains_blindly
        and (workers.busy - workers.dedicated - 1) * pool.spec.worker.concurrency >= pool.demand.open_tasks
    ):
        reason = "NoStartEvents"
    else:
        return None
    message = message or _MESSAGES[reason].format(pool=cache.policy.pool_keyed[pool.key])
    return OperatorWarning(reason, f"Pool {pool.key}: {message}")


def _slow_victim(claimant: PoolInfo, cache: Cache, state: GridState) -> str | None:
    """Describe the terminating pod that will be the first to free capacity, and that nothing can hurry."""
    slow = [
        (worker.killed_at, worker.key)
        for pool in state.dirty.pools
        if pool.tenant.quota.yields_to(claimant.tenant.quota, pool.size)
        for worker in pool.workers.all.values()
        if worker.killed_at is not None and (worker.stage.is_draining or worker.stage.is_stuck)
        if worker.node is not None and worker.node.name in claimant.nodes.suitable
    ]
    if not slow:
        return None
    killed_at, key = min(slow)
    pod = f"{cache.worker_pods[key].pod.namespace}/{name_of(key)}"
    return f"it waits for pod {pod}, whose termination grace ends at {format_time(killed_at)}."

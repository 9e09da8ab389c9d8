"""Why a pool does not have the workers that its tasks call for, where waiting will not change that."""

from sublet.frame.core import Remark
from sublet.frame.roster import Roster
from sublet.scaler.parts import Pool
from sublet.scaler.terrain import Terrain

_MESSAGES = {
    "NoTarget": "there is no {pool.target_kind} {pool.target}.",
    "Released": "Deployment {pool.target} is left alone until its label sublet.dev/released is removed.",
    "NoNode": "its grid has no schedulable node, or none that suits its selectors and tolerations.",
    "TooLarge": "its worker fits none of its nodes, once what other pods use there is taken off.",
    "NoVictims": "evicting borrowed workers would not free enough for its worker on any node.",
    "NodesHeld": "nodes that it could use are being kept for a task with a placement.",
    "NoStartEvents": "no task-started names its pods, so all count as busy while a task is open.",
}


def obstacle(pool: Pool, roster: Roster, terrain: Terrain, *, unplaced: bool) -> Remark | None:
    if pool.key not in roster.targets:
        reason = "NoTarget"
    elif roster.is_released(pool.key):
        reason = "Released"
    elif pool.needed > pool.replicas and not pool.reach.suited:
        reason = "NoNode"
    elif terrain.fits_nowhere(pool):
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
    return Remark(
        reason, f"Pool {pool.key}: " + _MESSAGES[reason].format(pool=roster.policy.pool_keyed[pool.key])
    )

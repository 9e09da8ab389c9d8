"""Works out which of the workers that pools lack are claims, and on whose reservation."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator

from sublet.controllers.framework.resources import UNLIMITED
from sublet.controllers.scaler.cache.model import PoolInfo
from sublet.controllers.scaler.quota.claims import TrialUsage
from sublet.controllers.scaler.quota.tenant import TenantQuota

Claimants = dict[PoolInfo, list[TenantQuota]]
"""For each further worker of a pool, the account that claims it: its team's first, then its departments'."""

# Minimums come first. Then come the claims that exist, so that a newcomer does not restart their grace.
_GOALS: tuple[Callable[[PoolInfo], int], ...] = (
    lambda pool: pool.sizing.minimum,
    lambda pool: pool.workers.replicas + len(pool.claims),
    lambda pool: UNLIMITED,
)


def claimable(pools: Collection[PoolInfo]) -> Claimants:
    """`pools` must include every pool that is below its share, since they draw on the same departments."""
    lacking = [pool for pool in pools if pool.sizing.share > pool.workers.replicas and not _is_futile(pool)]
    claimants: Claimants = {pool: [] for pool in lacking}
    trial = _usage_before_claims(pools if lacking else ())
    unclaimed = {pool: pool.sizing.share - pool.workers.replicas for pool in lacking}
    for level, alike in in_order_of_claims(lacking, lambda pool, _: unclaimed[pool] > 0):
        for goal in _GOALS:
            for pool in alike:
                wanted = min(goal(pool) - pool.workers.replicas - len(claimants[pool]), unclaimed[pool])
                if level.children:
                    wanted = min(wanted, pool.sizing.covered - pool.workers.replicas - len(claimants[pool]))
                if wanted > 0 and (count := trial.take(pool.tenant.quota, level, pool.size, wanted)):
                    claimants[pool] += [level] * count
                    unclaimed[pool] -= count
    return claimants


def _usage_before_claims(pools: Iterable[PoolInfo]) -> TrialUsage:
    """Count the room in departments' reservations that is changing hands, and so is not there to claim.

    A claim that took precedence over a team's surplus reserved workers would evict an outsider in their
    place. One that took the room which has just been freed for a starving pool would undo each of its turns.
    """
    usage = TrialUsage()
    for pool in pools:
        if (department := (team := pool.tenant.quota).parent) is None:
            continue
        if (surplus := pool.workers.busy - pool.sizing.share) > 0 and not team.borrows(pool.size):
            usage.put_ahead(team, pool.size, surplus)
        if pool.whole.turn is pool and _is_about_to_borrow(pool):
            usage.add(department, pool.size)
    return usage


def _is_about_to_borrow(pool: PoolInfo) -> bool:
    """Whether room beyond its share is nominated for the pool, and no task has to finish there first."""
    if pool.sizing.share or pool.workers.replicas or not pool.nominated_nodes:
        return False
    there = (worker for node in pool.nominated_nodes for worker in node.workers.values())
    return not any(worker.busy and worker.departure for worker in there)


def in_order_of_claims(
    pools: Iterable[PoolInfo], asks: Callable[[PoolInfo, TenantQuota], bool]
) -> Iterator[tuple[TenantQuota, list[PoolInfo]]]:
    """Each reservation with pools that have equal precedence in it: teams first, then departments upwards.

    A pool goes on to the next level only while it `asks` for more, so most never reach a department.
    """
    waiting: defaultdict[TenantQuota, list[PoolInfo]] = defaultdict(list)
    for pool in pools:
        waiting[pool.tenant.quota].append(pool)
    levels = list(waiting)
    while levels:
        for level in levels:
            asking = [pool for pool in waiting.pop(level) if asks(pool, level)]
            for alike in _by_precedence(level, asking):
                yield level, alike
            if level.parent and (asking := [pool for pool in asking if asks(pool, level.parent)]):
                waiting[level.parent] += asking
        deepest = max([len(level.path) for level in waiting], default=0)
        levels = [level for level in waiting if len(level.path) == deepest]


def _by_precedence(level: TenantQuota, pools: list[PoolInfo]) -> list[list[PoolInfo]]:
    """The pools that the reservation covers, in groups of equal precedence, and in those by priority."""
    covered = [pool for pool in pools if level.covers(pool.size)]
    if len(covered) < 2:
        return [covered] if covered else []
    groups: defaultdict[int, list[PoolInfo]] = defaultdict(list)
    for pool in sorted(covered, key=lambda pool: -pool.spec.priority):
        groups[level.precedence(pool.size)].append(pool)
    return [groups[precedence] for precedence in sorted(groups, reverse=True)]


def _is_futile(pool: PoolInfo) -> bool:
    """A failing pod set claims nothing. It still takes free room, as its other pods may be of a sound Job."""
    return pool.pods is not None and pool.pod_limit.is_failing

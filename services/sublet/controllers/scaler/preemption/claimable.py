"""Works out which of the workers that pools lack are claims, and on whose reservation."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import groupby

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


def claimable(pools: Iterable[PoolInfo]) -> Claimants:
    """`pools` must include every pool that is below its share, since they draw on the same departments."""
    lacking = [pool for pool in pools if pool.sizing.share > pool.workers.replicas]
    claimants: Claimants = {pool: [] for pool in lacking}
    trial = TrialUsage()
    for level, alike in in_order_of_claims(lacking):
        for goal in _GOALS:
            for pool in alike:
                wanted = min(goal(pool), pool.sizing.share) - pool.workers.replicas - len(claimants[pool])
                claimants[pool] += [level] * trial.take(pool.tenant.quota, level, pool.size, wanted)
    return claimants


def in_order_of_claims(pools: Iterable[PoolInfo]) -> list[tuple[TenantQuota, list[PoolInfo]]]:
    """Each reservation with pools that have equal precedence in it: teams first, then departments upwards."""
    covered: defaultdict[TenantQuota, list[PoolInfo]] = defaultdict(list)
    for pool in sorted(pools, key=lambda pool: -pool.spec.priority):
        for level in pool.tenant.quota.path:
            if level.covers(pool.size):
                covered[level].append(pool)
    order = []
    for level in sorted(covered, key=lambda level: (bool(level.children), -len(level.path))):
        precedence = {pool: -level.precedence(pool.size) for pool in covered[level]}.__getitem__
        order += [
            (level, list(alike)) for _, alike in groupby(sorted(covered[level], key=precedence), precedence)
        ]
    return order

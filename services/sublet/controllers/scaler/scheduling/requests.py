"""Turns a Pool's demand into requests for quota, one for each of its flavor parts."""

from collections.abc import Mapping

from sublet.controllers.scaler.cache.model import PoolInfo
from sublet.controllers.scaler.cache.whole_pool import WholePool
from sublet.controllers.scaler.quota.pool_allocator import FlavorPart, PoolRequest

Requests = tuple[PoolRequest, ...]


def usable_workers(pool: WholePool) -> int:
    """The workers that the Pool has a use for, and can get to run. Dedicated workers come on top."""
    if pool.first.paused:
        return pool.replicas - pool.dedicated
    limit = pool.first.pod_limit
    most = min(pool.max_replicas, limit.pods) - pool.dedicated
    return max(0, min(max(pool.workers_for_tasks(), limit.keeps_retry_pod), most))


def requests_of(pool: WholePool, workers: int, recent: float, caps: Mapping[PoolInfo, int]) -> Requests:
    # A share that the pool's nodes could never hold would only keep capacity from others.
    most = [
        max(caps.get(p, p.nodes.max_workers), p.workers.replicas) - p.workers.dedicated for p in pool.parts
    ]
    minimum = max(0, min(pool.min_replicas, sum(most), pool.max_replicas - pool.dedicated))
    request = PoolRequest(pool.first.size, pool.first.spec.priority, minimum, min(workers, sum(most)), recent)
    if not pool.is_split:
        return (request,)
    kept = _kept_in_their_flavors(pool, max(workers, minimum) + pool.dedicated)
    requests = []
    for place, part in enumerate(pool.parts):
        running = min(kept[part] - part.workers.dedicated, most[place])
        requests.append(
            request._replace(size=part.size, part=FlavorPart(place, len(most), running, most[place]))
        )
    return tuple(requests)


def _kept_in_their_flavors(pool: WholePool, wanted: int) -> dict[PoolInfo, int]:
    """All busy workers, and then as far as they are wanted: reserved idle ones, other idle ones, and claims.

    A claim that went to another flavor would have to begin its grace again.
    """
    quota, kept = pool.first.tenant.quota, {part: part.workers.busy for part in pool.parts}
    left = wanted - pool.busy
    goals = [
        (p, min(p.workers.replicas, quota.reserved_workers(p.size))) for p in kept if quota.covers(p.size)
    ]
    goals += [(part, part.workers.replicas) for part in kept]
    goals += [(part, part.workers.replicas + len(part.claims)) for part in kept]
    for part, goal in goals:
        more = max(0, min(left, goal - kept[part]))
        kept[part] += more
        left -= more
    return kept


def backlog_beyond_share(pool: WholePool, old: Requests, new: Requests) -> float:
    """How many times the share both requests want, or 0 if they differ in more than their workers."""
    if tuple([each._replace(workers=new[0].workers) for each in old]) != new:
        return 0
    have = sum(
        max(p.sizing.share, r.part.running if r.part else 0) for p, r in zip(pool.parts, new, strict=True)
    )
    return min(old[0].workers, new[0].workers) / (have + 1)

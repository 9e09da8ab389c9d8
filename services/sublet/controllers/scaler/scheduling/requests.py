"""Turns a Pool's demand into requests for quota, one for each of its flavor parts.

A part makes a second request for the workers whose size is not that of a new one. If they counted at the new
size, a pool whose pods have grown would seem to fill a reservation that it does not.
"""

from collections.abc import Mapping, Sequence

from sublet.controllers.scaler.cache.model import PoolInfo
from sublet.controllers.scaler.cache.whole_pool import WholePool
from sublet.controllers.scaler.quota.pool_allocator import FlavorPart, PoolRequest
from sublet.controllers.scaler.sizes import Size, fits, times, total

Requests = tuple[PoolRequest, ...]


def usable_workers(pool: WholePool) -> int:
    """The workers that the Pool has a use for, and can get to run. Dedicated workers come on top."""
    if pool.first.paused:
        return pool.replicas - pool.dedicated
    limit = pool.first.pod_limit
    most = min(pool.max_replicas, limit.pods) - pool.dedicated
    return max(0, min(max(pool.workers_for_tasks(), limit.keeps_retry_pod), most))


def requests_of(pool: WholePool, workers: int, recent: float, caps: Mapping[PoolInfo, int]) -> Requests:
    most = [max(caps.get(p, _most_on_nodes(p)), p.workers.replicas) - p.workers.dedicated for p in pool.parts]
    minimum = max(0, min(pool.min_replicas, sum(most), pool.max_replicas - pool.dedicated))
    request = PoolRequest(pool.first.size, pool.first.spec.priority, minimum, min(workers, sum(most)), recent)
    if pool.first.pods and pool.first.pods.place:
        request = request._replace(queue=pool.first.pods.place)
    if not (pool.is_split or pool.first.workers.other_sizes):
        return (request,)
    kept = _kept_in_their_flavors(pool, max(workers, minimum) + pool.dedicated)
    kinds: list[tuple[Size, int, int, bool]] = []
    for part, limit in zip(pool.parts, most, strict=True):
        running = min(kept[part] - part.workers.dedicated, limit)
        if others := min(running, sum(part.workers.other_sizes.values())):
            kinds.append((_mean(part.workers.other_sizes), others, others, False))
        kinds.append((part.size, running - others, limit - others, others > 0))
    return tuple(
        [
            request._replace(size=size, part=FlavorPart(place, len(kinds), running, limit, continues))
            for place, (size, running, limit, continues) in enumerate(kinds)
        ]
    )


def by_part(requests: Requests, counts: Sequence[int]) -> list[int]:
    """Turn a number of workers for each request into one for each part."""
    sums: list[int] = []
    for request, count in zip(requests, counts, strict=True):
        sums.append(count + (sums.pop() if request.part and request.part.continues else 0))
    return sums


def _most_on_nodes(part: PoolInfo) -> int:
    """A share that the part's nodes could never hold would only keep capacity from others."""
    if not (sizes := part.workers.other_sizes):
        return min(part.nodes.max_workers, part.most_workers)
    return part.nodes.max_workers + sum([count for size, count in sizes.items() if not fits(part.size, size)])


def _mean(sizes: Mapping[Size, int]) -> Size:
    """One size stands for all, since a vertical autoscaler can give every pod its own."""
    workers = sum(sizes.values())
    summed = total([times(size, count) for size, count in sizes.items()], len(next(iter(sizes))))
    return tuple([amount // workers for amount in summed])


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
    running = by_part(new, [each.part.running if each.part else 0 for each in new])
    have = sum(map(max, [part.sizing.share for part in pool.parts], running))
    return min(old[0].workers, new[0].workers) / (have + 1)

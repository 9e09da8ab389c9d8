"""Works out how many workers each of a tenant's pod sets wants, and its place in its Pool's queue.

Two limits hold gated pods back before any share is dealt: the Pool's `maxReplicas`, and for pods that are not
preemptible the tenant's reservation. Such pods come first in the reservation, as they are the last victims.
"""

import heapq
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, islice, repeat

from sublet.controllers.framework.keys import pool_of
from sublet.controllers.framework.resources import UNLIMITED
from sublet.controllers.scaler.cache.model import PodQueue, PoolInfo, TenantInfo
from sublet.controllers.scaler.cache.state import GridState
from sublet.controllers.scaler.preemption.unpreemptible import is_contested, unpreemptible_usage
from sublet.controllers.scaler.quota.queue_order import QueuePlace
from sublet.controllers.scaler.sizes import fits, how_many, plus


@dataclass(eq=False, slots=True)
class _Waiting:
    """The gated pods of one set that have no seat."""

    pool: PoolInfo
    pods: PodQueue
    seated: int
    """How many of the set's gated pods have one."""
    running: int
    """The set's workers that have a pod, or are about to get one of those."""
    allowed: int

    @classmethod
    def of(cls, pool: PoolInfo, pods: PodQueue) -> "_Waiting":
        whole = pool.whole
        seats = sum(not seat.allocation for seat in whole.empty_seats())
        seated = min(seats, len(pods.gated))
        can_run = any(part.nodes.max_workers for part in whole.parts)
        for part in whole.parts:
            part.most_workers = UNLIMITED
        running = whole.replicas - whole.dedicated - seats + seated
        waiting = len(pods.gated) - seated if can_run and not pods.in_gangs else 0
        return cls(pool, pods, seated, running, waiting)

    def ranks(self) -> Iterator[int]:
        return islice(self.pods.gated, self.seated, self.seated + self.allowed)

    def limit_to(self, allowed: int, reason: str) -> None:
        if allowed < self.allowed:
            self.allowed = allowed
            self.pods.limit = None if allowed else reason


def review_queues(tenant: TenantInfo, state: GridState) -> None:
    sets = [_Waiting.of(pool, pool.pods) for pool in tenant.pools if pool.pods and pool.is_first]
    for each in sets:
        each.pods.limit = None
        if each.pods.behind is not None:
            each.limit_to(max(0, bisect_left(each.pods.gated, each.pods.behind) - each.seated), "BehindGang")
    guarded = [each for each in sets if not each.pods.preemptible and is_contested(each.pool, state)]
    if guarded:
        _limit_to_reservation(tenant, guarded)
    for key, group in groupby(sets, lambda each: pool_of(each.pool.key)):
        of_pool = list(group)
        if (most := of_pool[0].pool.spec.max_replicas) is not None:
            _limit_to_maximum(of_pool, most)
        for each in of_pool:
            each.pods.wanted, each.pods.place = each.running + each.allowed, None
        if len(active := [each for each in of_pool if each.pods.wanted]) > 1:
            _place(key, active, state)


def _in_order(sets: Iterable[_Waiting]) -> Iterator[tuple[int, int]]:
    """Yield each waiting pod's rank, with the index of its set."""
    return heapq.merge(*(zip(each.ranks(), repeat(index)) for index, each in enumerate(sets)))


def _limit_to_reservation(tenant: TenantInfo, sets: Sequence[_Waiting]) -> None:
    """A pod that does not fit is passed over, or a notebook that never ends could hold up all later ones."""
    used, allowed = unpreemptible_usage(tenant), [0] * len(sets)
    if tenant.awaited_unpreemptible:
        used = plus(used, tenant.awaited_unpreemptible)
    heads = [(rank, index) for index, each in enumerate(sets) for rank in islice(each.ranks(), 1)]
    heapq.heapify(heads)
    for part in (part for each in sets for part in each.pool.whole.parts):
        part.most_workers = part.workers.replicas
    while heads:
        each = sets[index := heapq.heappop(heads)[1]]
        usable = (part for part in each.pool.whole.parts if part.most_workers < part.nodes.max_workers)
        if fitting := next((part for part in usable if tenant.quota.room_by_name(part.size, used)), None):
            used = plus(used, fitting.size)
            fitting.most_workers += 1
            allowed[index] += 1
            if allowed[index] < each.allowed:
                heapq.heappush(heads, (each.pods.gated[each.seated + allowed[index]], index))
    for each, count in zip(sets, allowed, strict=True):
        each.limit_to(count, "NotPreemptible")


def _limit_to_maximum(sets: Sequence[_Waiting], most: int) -> None:
    awaited = sum(part.sizing.awaited for each in sets for part in each.pool.whole.parts)
    room = max(0, most - awaited - sum(each.running + each.pool.whole.dedicated for each in sets))
    if room < sum(each.allowed for each in sets):
        allowed = [0] * len(sets)
        for _, index in islice(_in_order(sets), room):
            allowed[index] += 1
        for each, count in zip(sets, allowed, strict=True):
            each.limit_to(count, "MaxReplicas")


def _place(pool: str, sets: Sequence[_Waiting], state: GridState) -> None:
    """If smaller pods wait behind the first one, no running pod is ahead of it.

    The first pod then has a share at once, and collects the room that the smaller ones would otherwise take.
    """
    waiting = [each for each in sets if each.allowed]
    head = min(waiting, key=lambda each: next(each.ranks()), default=None)
    can_be_overtaken = head is not None and not all(fits(head.pool.size, each.pool.size) for each in waiting)
    for each in sets:
        could_run = max(how_many(part.size, state.capacity.size) for part in each.pool.whole.parts)
        ranks = tuple(each.pods.gated[each.seated : each.seated + min(each.allowed, could_run + 1)])
        older = bisect_left(each.pods.admitted, next(head.ranks())) if head else each.running
        ahead = each.seated + (0 if can_be_overtaken else older)
        each.pods.place = QueuePlace(pool, min(ahead, each.running), each.running, each is head, ranks)

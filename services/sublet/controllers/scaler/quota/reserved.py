"""What each team and department has before anybody borrows from outside it.

A team has what it wants of its reservation. A department has what its children have, and deals the rest of
its reservation among them. Each result is cached, so a change costs only the path from its team to the top.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from sublet.controllers.framework.resources import UNLIMITED
from sublet.controllers.scaler.quota.borrowers import (
    Borrower,
    DepartmentBorrower,
    Standing,
    TeamBorrower,
    TieBreak,
)
from sublet.controllers.scaler.quota.demand import Entitlement, Quota, TenantDemand
from sublet.controllers.scaler.quota.fair_share import water_fill
from sublet.controllers.scaler.quota.pool_allocator import PoolAllocator
from sublet.controllers.scaler.quota.usage import dominant_share, group_of, inside
from sublet.controllers.scaler.sizes import Size, at_least_zero, minus, plus, total


@dataclass(frozen=True, eq=False, slots=True)
class Guaranteed:
    entitlement: Entitlement
    used: Size
    held_back: Size
    """What the tenant uses, and what lend limits keep beyond that."""
    excess: Size
    """What the tenant has committed beyond its reservation."""
    dealt: Size
    """What a department has dealt among its children, beyond what they hold back themselves."""
    borrower: Borrower | None
    """Set if the tenant, or any team below it, wants more than that team's reservation."""
    tie: TieBreak
    sizes: frozenset[Size]
    """The workers that those teams want."""


@lru_cache(maxsize=8192)
def for_team(index: int, demand: TenantDemand, capacity: Size, booked: Size, free: Size) -> Guaranteed:
    """`booked` is not 0 for each resource that anybody reserves."""
    quota, requests, nothing = demand.quota, demand.requests, (0,) * len(capacity)
    pools = _allocator(demand)
    excess, free = minus(demand.committed, pools.used), minus(free, pools.used)
    ranks = [group_of(each.size, quota.reserved).bit_count() for each in requests]
    minimums = [0] * len(requests)
    for rank in sorted(set(ranks) - {0}, reverse=True):
        pools.excluded = frozenset(i for i, each in enumerate(ranks) if each != rank)
        # Minimums take no turns, or idle workers would be replaced for ever.
        pools.requests = [each._replace(recent=0) if each.recent else each for each in requests]
        free = pools.take_all([each.minimum for each in requests], free)
        pools.requests = requests
        minimums = [pools.counts[i] if each == rank else minimums[i] for i, each in enumerate(ranks)]
        free = pools.take_all([each.workers for each in requests], free)
    used = pools.used
    entitlement = _entitlement(quota, used, booked, tuple(minimums), tuple(pools.counts))
    held_back = tuple(map(max, used, entitlement.unlent))
    pools = PoolAllocator(
        requests, pools.counts, plus(used, excess), entitlement.limit, minus(held_back, used)
    )
    sizes = pools.wanted_sizes()
    tie = _tie(index, demand, sizes, capacity, demand.since)
    standing = Standing(_or(quota.reserved, used), capacity, quota.weight, demand.recent, tie)
    borrower = TeamBorrower(pools, standing) if sizes else None
    return Guaranteed(entitlement, used, held_back, excess, nothing, borrower, tie, sizes)


@lru_cache(maxsize=2048)
def for_department(
    index: int,
    demand: TenantDemand,
    children: tuple[Guaranteed, ...],
    capacity: Size,
    booked: Size,
    free: Size,
) -> Guaranteed:
    """`free` is the most that the department may deal."""
    quota, axes = demand.quota, len(capacity)
    used = total([child.used for child in children], axes)
    held = total([child.held_back for child in children], axes)
    excess = total([child.excess for child in children], axes)
    unused = [None if own is None else max(0, own - n) for own, n in zip(quota.reserved, held, strict=True)]
    # The children's gangs and holds come first in the department's reservation, as they do in a team's.
    committed = inside(excess, unused)
    used, excess = plus(used, committed), minus(excess, committed)
    limit = plus(_or(quota.reserved, (0,) * axes), quota.borrow_limit)
    room = at_least_zero(minus(tuple(map(min, _or(unused, free), free)), plus(committed, excess)))

    members = dict(enumerate(child.borrower for child in children if child.borrower))
    before, left = total([each.used for each in members.values()], axes), room
    sizes = frozenset[Size]().union(*[child.sizes for child in children])
    for rank in sorted({group_of(size, quota.reserved).bit_count() for size in sizes} - {0}, reverse=True):
        members = {i: each.only(quota.reserved, rank) for i, each in members.items()}
        left = water_fill(members, left, minus(limit, plus(used, excess)) if quota.limits_borrowing else None)
        after = total([each.used for each in members.values()], axes)
        used, before = plus(used, minus(after, before)), after

    dealt = plus(committed, minus(room, left))
    entitlement, held = _entitlement(quota, used, booked, (), ()), plus(held, dealt)
    held_back = tuple(map(max, held, entitlement.unlent))
    since = min([child.tie.since for child in children if child.borrower], default=0)
    tie, borrower = _tie(index, demand, sizes, capacity, since), None
    if members:
        borrower = DepartmentBorrower(
            Standing(_or(quota.reserved, used), capacity, quota.weight, demand.recent, tie),
            limit if quota.limits_borrowing else None,
            plus(used, excess),
            minus(held_back, held),
            tuple([each.only(quota.reserved, 0) for each in members.values()]),
        )
    return Guaranteed(entitlement, used, held_back, excess, dealt, borrower, tie, sizes)


@lru_cache(maxsize=8192)
def contender(index: int, demand: TenantDemand, short: tuple[bool, ...]) -> TeamBorrower:
    """The team as it competes for a resource that is too short for everybody's reserved workers.

    Its level is the part of its reservation that it has. In a tie, a team that holds what is `short` keeps
    it, since a change of hands could cost an eviction each time.
    """
    pools, reserved = _allocator(demand), demand.quota.reserved
    pools.requests = [
        each._replace(workers=max(each.minimum, each.workers), recent=0) for each in demand.requests
    ]
    pools.excluded = frozenset(
        i for i, each in enumerate(demand.requests) if not group_of(each.size, reserved)
    )
    nothing = pools.withheld
    return TeamBorrower(
        pools,
        Standing(
            nothing,
            _or(reserved, nothing),
            1,
            0,
            TieBreak(-sum(map(min, demand.holding, short)), 0, demand.since, index),
        ),
    )


def _allocator(demand: TenantDemand) -> PoolAllocator:
    """Hands out the reservation, after what the team's gangs and holds have of it."""
    quota, counts = demand.quota, [0] * len(demand.requests)
    used, limit = inside(demand.committed, quota.reserved), _or(quota.reserved, quota.borrow_limit)
    return PoolAllocator(demand.requests, counts, used, limit, (0,) * len(used))


def _entitlement(
    quota: Quota, used: Size, booked: Size, minimums: Sequence[int], shares: Sequence[int]
) -> Entitlement:
    # Of a resource that the reservation does not name, the tenant is due what its reserved workers use. If
    # nobody reserves that resource, nobody can reclaim it, so any amount of it counts as reserved.
    unnamed = tuple([amount if anybody else UNLIMITED for amount, anybody in zip(used, booked, strict=True)])
    named = _or(quota.reserved, (0,) * len(used))
    limit, unlent = plus(named, quota.borrow_limit), at_least_zero(minus(named, quota.lend_limit))
    return Entitlement(minimums, shares, _or(quota.reserved, unnamed), limit, unlent)


def _tie(index: int, demand: TenantDemand, sizes: frozenset[Size], capacity: Size, since: float) -> TieBreak:
    biggest = max([dominant_share(size, capacity) for size in sizes], default=0)
    return TieBreak(-biggest, -demand.quota.weight, since, index)


def _or(reserved: Sequence[int | None], otherwise: Size) -> Size:
    return tuple([other if own is None else own for own, other in zip(reserved, otherwise, strict=True)])

"""Divides a grid's capacity among pools: first what each tenant has reserved, then fair shares of the rest.

The result depends only on quotas and demand, and not on the workers that run. A plan then moves workers
towards it.
"""

from collections.abc import Sequence
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from sublet.controllers.framework.resources import UNLIMITED
from sublet.controllers.scaler.quota.fair_share import Borrower, water_fill
from sublet.controllers.scaler.quota.pool_allocator import PoolAllocator, PoolRequest
from sublet.controllers.scaler.sizes import Size, at_least_zero, exceeds, fits, minus, plus, times, total


class Quota(NamedTuple):
    reserved: tuple[int | None, ...]
    """The reservation in force, with `None` for a resource that it does not name."""
    weight: float
    borrow_limit: Size
    lend_limit: Size

    def covers(self, size: Size) -> bool:
        """Whether the reservation names any resource that a worker of this size requests."""
        return _names_any(self.reserved, size)


class TenantDemand(NamedTuple):
    quota: Quota
    requests: tuple[PoolRequest, ...]
    committed: Size
    """What the tenant's gangs and holds have before anything is divided, whether reserved or borrowed."""


class Entitlement(NamedTuple):
    """What one tenant gets. `minimums` and `shares` have a number of workers for each of its pools."""

    minimums: Sequence[int]
    """As much of each `minReplicas` as lies inside the reservation."""
    shares: Sequence[int]
    reservation: Size
    """What the tenant may reclaim, and beyond which it borrows."""
    limit: Size
    """The most that the tenant may hold."""
    unlent: Size
    """What stays the tenant's own even while it is unused."""


class GangFit(NamedTuple):
    is_fair: bool
    """Whether the gang lies inside its tenant's fair share."""
    must_wait: bool
    """Whether other tenants' gangs borrow capacity that the gang needs."""


class _Guaranteed(NamedTuple):
    """What a tenant has before it borrows."""

    entitlement: Entitlement
    used: Size
    held_back: Size
    """What the tenant uses, and what its lend limit keeps beyond that."""
    excess: Size
    """What the tenant has committed beyond its reservation."""
    borrower: Borrower | None
    """Set if the tenant wants more."""


def divide(capacity: Size, tenants: Sequence[TenantDemand]) -> list[Entitlement]:
    """A tie goes to the bigger worker, then to the tenant that comes first."""
    guaranteed, spare = _reserve(capacity, tenants)
    borrowers = {i: each.borrower for i, each in enumerate(guaranteed) if each.borrower}
    excess = total([each.excess for each in guaranteed], len(capacity))
    water_fill(borrowers, at_least_zero(minus(spare, excess)))
    result = [each.entitlement for each in guaranteed]
    for i, borrower in borrowers.items():
        result[i] = Entitlement(result[i].minimums, tuple(borrower.allocator.counts), *result[i][2:])
    return result


def fit_gang(
    capacity: Size, tenants: Sequence[TenantDemand], index: int, size: Size, count: int
) -> GangFit | None:
    """Judge `count` more workers of tenant `index`. Return `None` if they need what others reserve."""
    quota, _, committed = tenants[index]
    demands = list(tenants)
    demands[index] = TenantDemand(quota, (), plus(committed, times(size, count)))
    guaranteed, unreserved = _reserve(capacity, demands)
    excesses = [each.excess for each in guaranteed]
    if not fits(excesses[index], unreserved):
        return None
    # What the others' gangs borrow is left out of the division: they have their turn before or after.
    demands = [d._replace(committed=minus(d.committed, e)) for d, e in zip(demands, excesses, strict=True)]
    demands[index] = TenantDemand(quota, (PoolRequest(size, 0, 0, count),), committed)
    is_fair = divide(capacity, demands)[index].shares[0] == count
    return GangFit(is_fair, exceeds(total(excesses, len(capacity)), unreserved, size))


def _reserve(capacity: Size, tenants: Sequence[TenantDemand]) -> tuple[list[_Guaranteed], Size]:
    """Give each tenant what it wants of its reservation. Also return the capacity that is left to lend."""
    booked, order = _booked(tuple([demand.quota.reserved for demand in tenants]))
    guaranteed = [_guarantee(demand, capacity, booked, capacity) for demand in tenants]
    if not fits(total([each.used for each in guaranteed], len(capacity)), capacity):
        free = capacity
        for i in order:
            if not fits(guaranteed[i].used, free):
                guaranteed[i] = _guarantee(tenants[i], capacity, booked, free)
            free = minus(free, guaranteed[i].used)
    return guaranteed, minus(capacity, total([each.held_back for each in guaranteed], len(capacity)))


@lru_cache(maxsize=16)
def _booked(reservations: tuple[tuple[int | None, ...], ...]) -> tuple[Size, list[int]]:
    """The sum of the reservations, and the order in which tenants take theirs.

    Tenants that name every resource that anyone reserves go first, so the others cannot take those resources.
    """
    booked = tuple(sum(filter(None, axis)) for axis in zip(*reservations, strict=True))
    vague = [any(a is None and total for a, total in zip(each, booked, strict=True)) for each in reservations]
    return booked, sorted(range(len(reservations)), key=vague.__getitem__)


@lru_cache(maxsize=8192)
def _guarantee(demand: TenantDemand, capacity: Size, booked: Size, free: Size) -> _Guaranteed:
    quota, requests, committed = demand
    reserved, nothing = quota.reserved, (0,) * len(capacity)
    inside = _inside(committed, reserved)
    pools = PoolAllocator(requests, [0] * len(requests), inside, _or(reserved, quota.borrow_limit), nothing)
    free = pools.take_all([each.minimum * quota.covers(each.size) for each in requests], minus(free, inside))
    minimums = tuple(pools.counts)
    pools.take_all([each.workers * quota.covers(each.size) for each in requests], free)
    used, named = pools.used, _or(reserved, nothing)
    # Of a resource that the reservation does not name, the tenant is due what its reserved workers use. If
    # nobody reserves that resource, nobody can reclaim it, so any amount of it counts as reserved.
    unnamed = tuple(amount if total else UNLIMITED for amount, total in zip(used, booked, strict=True))
    limit, unlent = plus(named, quota.borrow_limit), at_least_zero(minus(named, quota.lend_limit))
    entitlement = Entitlement(minimums, tuple(pools.counts), _or(reserved, unnamed), limit, unlent)
    held_back, excess = tuple(map(max, used, unlent)), minus(committed, inside)
    borrower = None
    if any(each.workers > share for each, share in zip(requests, pools.counts, strict=True)):
        pools = PoolAllocator(requests, pools.counts, plus(used, excess), limit, minus(held_back, used))
        borrower = Borrower(pools, _or(reserved, used), capacity, quota.weight)
    return _Guaranteed(entitlement, used, held_back, excess, borrower)


@lru_cache(maxsize=8192)
def _names_any(reserved: tuple[int | None, ...], size: Size) -> bool:
    return any(need and amount is not None for need, amount in zip(size, reserved, strict=True))


def _inside(size: Size, reserved: Sequence[int | None]) -> Size:
    """As much of `size` as a reservation covers. An unnamed resource is covered in the same proportion."""
    axes = list(zip(size, reserved, strict=True))
    part = min([Fraction(min(most, n), n) for n, most in axes if n and most is not None], default=0)
    return tuple(int(n * part) if most is None else min(n, most) for n, most in axes)


def _or(reserved: Sequence[int | None], otherwise: Size) -> Size:
    return tuple(other if own is None else own for own, other in zip(reserved, otherwise, strict=True))

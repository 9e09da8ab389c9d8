"""What each pool is due: first what its tenant has reserved, then a fair part of the rest."""

from collections.abc import Sequence
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from sublet.controllers.framework.resources import UNLIMITED
from sublet.controllers.scaler.quota.fair_share import Borrower, deal
from sublet.controllers.scaler.quota.pool_allocator import PoolAllocator, PoolRequest
from sublet.controllers.scaler.sizes import Size, at_least_zero, fits, minus, plus, total


class Quota(NamedTuple):
    """One tenant's. The reservation is the one in force, and `None` in a resource that it does not name."""

    reserved: tuple[int | None, ...]
    weight: float
    borrow_limit: Size
    lend_limit: Size

    def covers(self, size: Size) -> bool:
        """Whether the reservation names anything that this worker requests."""
        return _names_any(self.reserved, size)


class TenantDemand(NamedTuple):
    """One tenant in a deal."""

    terms: Quota
    asks: tuple[PoolRequest, ...]
    committed: Size
    """What it has before any deal, whether that is reserved or borrowed."""


class Entitlement(NamedTuple):
    """One tenant's, with a number for each of its pools."""

    minimums: Sequence[int]
    """As much of each minimum as lies inside the reservation."""
    shares: Sequence[int]
    reservation: Size
    """What it may claim, and beyond which it borrows."""
    limit: Size
    """The most that it may hold."""
    unlent: Size
    """What is its own even when it does not use it."""


class _Own(NamedTuple):
    """What a tenant has before it borrows."""

    due: Entitlement
    used: Size
    held_back: Size
    """What it uses, and what it keeps beyond that."""
    excess: Size
    """What it has committed beyond its reservation."""
    borrower: Borrower | None
    """If it wants more."""


class Leeway(NamedTuple):
    """What a grid has once every tenant has what it wants of its reservation."""

    unreserved: Size
    excesses: list[Size]
    """By tenant, what it has committed of that."""


def divide(capacity: Size, tenants: Sequence[TenantDemand]) -> list[Entitlement]:
    """A tie goes to the bigger worker, then to the tenant that comes first."""
    owns, spare = _reserve(capacity, tenants)
    borrowers = {i: own.borrower for i, own in enumerate(owns) if own.borrower}
    deal(borrowers, at_least_zero(minus(spare, total([own.excess for own in owns], len(capacity)))))
    dues = [own.due for own in owns]
    for i, borrower in borrowers.items():
        dues[i] = Entitlement(dues[i].minimums, tuple(borrower.hand.counts), *dues[i][2:])
    return dues


def leeway(capacity: Size, tenants: Sequence[TenantDemand]) -> Leeway:
    owns, spare = _reserve(capacity, tenants)
    return Leeway(spare, [own.excess for own in owns])


def _reserve(capacity: Size, tenants: Sequence[TenantDemand]) -> tuple[list[_Own], Size]:
    booked, order = _booked(tuple([party.terms.reserved for party in tenants]))
    owns, room = [_own(party, capacity, booked, capacity) for party in tenants], capacity
    if not fits(total([own.used for own in owns], len(capacity)), capacity):
        for i in order:
            if not fits(owns[i].used, room):
                owns[i] = _own(tenants[i], capacity, booked, room)
            room = minus(room, owns[i].used)
    return owns, minus(capacity, total([own.held_back for own in owns], len(capacity)))


@lru_cache(maxsize=16)
def _booked(reservations: tuple[tuple[int | None, ...], ...]) -> tuple[Size, list[int]]:
    """The sum of the reservations, and the order in which tenants take theirs.

    Those who name all that anyone reserves go first, so the others cannot take what these have reserved.
    """
    booked = tuple(sum(filter(None, axis)) for axis in zip(*reservations, strict=True))
    vague = [any(a is None and total for a, total in zip(each, booked, strict=True)) for each in reservations]
    return booked, sorted(range(len(reservations)), key=vague.__getitem__)


@lru_cache(maxsize=8192)
def _own(party: TenantDemand, capacity: Size, booked: Size, room: Size) -> _Own:
    terms, asks, committed = party
    reserved, nothing = terms.reserved, (0,) * len(capacity)
    inside = _inside(committed, reserved)
    room = minus(room, inside)
    hand = PoolAllocator(asks, [0] * len(asks), inside, _or(reserved, terms.borrow_limit), nothing)
    covered = [terms.covers(ask.size) for ask in asks]
    room = hand.take_all([ask.minimum * each for ask, each in zip(asks, covered, strict=True)], room)
    minimums = tuple(hand.counts)
    hand.take_all([ask.workers * each for ask, each in zip(asks, covered, strict=True)], room)
    # Where it names nothing, it is due what its reserved workers use. What nobody has reserved is nobody's
    # to take back, so any amount of that is inside a reservation.
    unnamed = tuple(used if total else UNLIMITED for used, total in zip(hand.used, booked, strict=True))
    named = _or(reserved, nothing)
    unlent = at_least_zero(minus(named, terms.lend_limit))
    due = Entitlement(
        minimums, tuple(hand.counts), _or(reserved, unnamed), plus(named, terms.borrow_limit), unlent
    )
    used, held_back, excess = hand.used, tuple(map(max, hand.used, unlent)), minus(committed, inside)
    borrower = None
    if any(ask.workers > share for ask, share in zip(asks, due.shares, strict=True)):
        hand = PoolAllocator(asks, hand.counts, plus(used, excess), due.limit, minus(held_back, used))
        borrower = Borrower(hand, _or(reserved, used), capacity, terms.weight)
    return _Own(due, used, held_back, excess, borrower)


@lru_cache(maxsize=8192)
def _names_any(reserved: tuple[int | None, ...], size: Size) -> bool:
    return any(need and amount is not None for need, amount in zip(size, reserved, strict=True))


def _inside(size: Size, reserved: Sequence[int | None]) -> Size:
    """As much as a reservation covers. Of a resource that it does not name, that is the same part."""
    parts = [
        Fraction(min(most, n), n) for n, most in zip(size, reserved, strict=True) if n and most is not None
    ]
    part = min(parts, default=0)
    return tuple(
        int(n * part) if most is None else min(n, most) for n, most in zip(size, reserved, strict=True)
    )


def _or(reserved: Sequence[int | None], otherwise: Size) -> Size:
    return tuple(
        other if amount is None else amount for amount, other in zip(reserved, otherwise, strict=True)
    )

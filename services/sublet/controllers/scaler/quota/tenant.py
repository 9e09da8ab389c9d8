"""One tenant's quota account, like a ClusterQueue's usage in Kueue's cache.

Code outside this package reports usage to the account and asks it questions. That code never compares usage
with a reservation or a limit itself.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce

from sublet.api.policy import TenantSpec
from sublet.controllers.framework.resources import UNLIMITED, Resources, thousandths
from sublet.controllers.scaler.calendar import NOW, Calendar
from sublet.controllers.scaler.quota.entitlements import Entitlement, Quota, TenantDemand
from sublet.controllers.scaler.quota.pool_allocator import PoolRequest
from sublet.controllers.scaler.sizes import Size, along, exceeds, fits, how_many, minus, plus, times


@dataclass(slots=True)
class QuotaBudget:
    """Unused quota, which is handed out to a tenant's pools one after the other."""

    _left: Size

    def take(self, size: Size, workers: int) -> int:
        """Take quota for as many of these workers as fit, and return their number."""
        if workers <= 0 or not fits(size, self._left):
            return 0
        count = min(workers, how_many(size, self._left))
        self._left = minus(self._left, times(size, count))
        return count


class TenantQuota:
    def __init__(self, spec: TenantSpec, axes: Sequence[str]) -> None:
        self._axes = axes
        nothing: Size = (0,) * len(axes)
        self._terms = Quota(
            reserved=tuple(map(thousandths(spec.reserved).get, axes)),
            weight=spec.weight,
            borrow_limit=along(axes, thousandths(spec.borrow_limit), UNLIMITED),
            lend_limit=along(axes, thousandths(spec.lend_limit), UNLIMITED),
        )
        """The tenant's weight and limits, and as much of its reservation as is in force."""
        self.entitlement = Entitlement([], [], nothing, nothing, nothing)
        self.used = nothing
        """The requests of all the tenant's workers but those that are exiting."""
        self.noticed = nothing
        """The part of `used` that is under notice for a reclaim."""
        self.committed = nothing
        """What the tenant's gangs and holds have been granted. They come before its pools."""
        self._share = nothing
        self.has_lend_limit = bool(spec.lend_limit)
        self._unlent = Calendar(nothing)
        """What the tenant does not lend, less what it holds, over time."""
        self.withheld: list[tuple[float, Size]] = []
        """The changes over time in the capacity that the lend limit keeps empty for the tenant."""

    # Changes

    def put_in_force(self, reserved: Resources) -> bool:
        """Replace the reservation with the part of it that is in force. Return whether that is a change."""
        before = self._terms
        self._terms = before._replace(reserved=tuple(map(reserved.get, self._axes)))
        return self._terms != before

    def commit(self, committed: Size) -> bool:
        """Set what the tenant's gangs and holds have. Return whether that is a change."""
        before, self.committed = self.committed, committed
        return committed != before

    def entitle(self, entitlement: Entitlement, worker_sizes: Iterable[Size]) -> None:
        if self.has_lend_limit:
            self.count_unlent(NOW, minus(entitlement.unlent, self.entitlement.unlent), +1)
        self.entitlement = entitlement
        self._share = reduce(plus, map(times, worker_sizes, entitlement.shares), self.committed)

    def count_used(self, size: Size, sign: int) -> None:
        self.used = (plus if sign > 0 else minus)(self.used, size)

    def count_noticed(self, size: Size, sign: int) -> None:
        self.noticed = (plus if sign > 0 else minus)(self.noticed, size)

    def count_unlent(self, time: float, size: Size, sign: int) -> None:
        """For a tenant with a lend limit, record that it frees (+1) or takes (-1) capacity at this time."""
        self._unlent.add(time, size, sign)
        self.withheld = self._unlent.above_zero()

    # What is reserved

    def covers(self, size: Size) -> bool:
        return self._terms.covers(size)

    def claimable(self) -> QuotaBudget:
        """The part of the reservation that the tenant does not use, and may take back from borrowers."""
        entitlement = self.entitlement
        return QuotaBudget(minus(tuple(map(min, entitlement.reservation, entitlement.limit)), self.used))

    def undelivered(self, not_running: Iterable[Size]) -> QuotaBudget:
        """The part of the reservation that is unused, or is used only by workers that do not run."""
        return QuotaBudget(reduce(plus, not_running, minus(self.entitlement.reservation, self.used)))

    def has_unused_reservation(self) -> bool:
        axes = zip(self._terms.reserved, self.used, strict=True)
        unused = [used < reserved for reserved, used in axes if reserved is not None]
        return bool(unused) and all(unused)

    def reserved_workers(self, size: Size) -> int:
        return how_many(size, self.entitlement.reservation)

    def reserves_gang(self, size: Size, committed: Size) -> bool:
        """Whether a gang of this total size lies inside the reservation, on top of what is `committed`."""
        after = plus(committed, size)
        axes = zip(size, after, self._terms.reserved, self.entitlement.reservation, strict=True)
        inside = all(not need or named is None or used <= most for need, used, named, most in axes)
        return inside and self.covers(size) and not self.passes_limit(size, after)

    def oversized_request(self, size: Size) -> tuple[str, int, int] | None:
        """The first resource of which one worker requests more than is reserved, with both amounts."""
        for resource, need, reserved in zip(self._axes, size, self._terms.reserved, strict=True):
            if reserved and need > reserved:
                return resource, need, reserved
        return None

    # What is borrowed

    @property
    def used_after_notices(self) -> Size:
        return minus(self.used, self.noticed)

    def borrows(self, size: Size, used: Size | None = None) -> bool:
        """Whether a worker of this size is borrowed, now or while the tenant has `used` that much."""
        return exceeds(used or self.used, self.entitlement.reservation, size) or not self._terms.covers(size)

    def borrows_without(self, size: Size, left_out: Iterable[Size]) -> bool:
        return self.borrows(size, reduce(minus, left_out, self.used))

    def would_borrow(self, size: Size, workers: int = 1) -> bool:
        return self.borrows(size, plus(self.used, times(size, workers)))

    def yields_to(self, requester: "TenantQuota | None", size: Size) -> bool:
        """Whether a worker of this size must make way: it is borrowed, or the requester is its own tenant."""
        return requester is self or self.borrows(size)

    def can_lose(self, size: Size, *, above_share: bool) -> bool:
        """Whether one more such worker may get notice. With `above_share` it must pass the fair share too."""
        kept = minus(self.used, self.noticed)
        return self.borrows(size, kept) and (not above_share or exceeds(kept, self._share, size))

    def borrows_all_noticed(self, sizes: Iterable[Size]) -> bool:
        """A quick, sufficient test that the noticed workers, which have these sizes, are all borrowed."""
        kept, reservation = minus(self.used, self.noticed), self.entitlement.reservation
        return all(
            any(need and left >= most for need, left, most in zip(size, kept, reservation, strict=False))
            for size in sizes
        )

    def first_unborrowed(self, sizes: Iterable[Size]) -> int | None:
        """If workers of these sizes go one by one, the index of the first that is no longer borrowed."""
        used = self.used
        for index, size in enumerate(sizes):
            if not self.borrows(size, used):
                return index
            used = minus(used, size)
        return None

    # Shares and limits

    def demand(self, requests: tuple[PoolRequest, ...]) -> TenantDemand:
        return TenantDemand(self._terms, requests, self.committed)

    def weighted(self, workers: int) -> float:
        return workers / self._terms.weight

    def is_within_share(self) -> bool:
        return fits(self.used, self._share)

    def exceeds_share(self, size: Size) -> bool:
        return exceeds(self.used, self._share, size)

    def is_at_limit(self, size: Size) -> bool:
        """Whether one more worker of this size would pass the borrow limit."""
        return not fits(size, minus(self.entitlement.limit, self.used))

    def passes_limit(self, size: Size, used: Size) -> bool:
        return exceeds(used, self.entitlement.limit, size)

    def would_withhold(self, size: Size, spare: Size) -> bool:
        """Whether the lend limit would keep all that the tenant frees of a resource that a worker lacks."""
        axes = zip(size, spare, self.used, self.entitlement.unlent, strict=False)
        return any(have < need and 0 < used <= unlent for need, have, used, unlent in axes)

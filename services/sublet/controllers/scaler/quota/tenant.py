"""The quota account of one team or department, like a ClusterQueue's or a Cohort's usage in Kueue's cache.

Code outside this package reports usage to the account and asks it questions. That code never compares usage
with a reservation or a limit itself. What a team uses also counts in each department above it.
"""

from collections.abc import Iterable, Sequence
from functools import reduce

from sublet.api.policy import TenantSpec
from sublet.controllers.framework.resources import UNLIMITED, Resources, thousandths
from sublet.controllers.scaler.calendar import NOW, Calendar
from sublet.controllers.scaler.quota.demand import Entitlement, Quota, TenantDemand
from sublet.controllers.scaler.quota.pool_allocator import PoolRequest
from sublet.controllers.scaler.quota.usage import GroupedUsage, dominant_share, group_of
from sublet.controllers.scaler.sizes import (
    Size,
    along,
    at_least_zero,
    exceeds,
    fits,
    how_many,
    minus,
    plus,
    times,
)

Changes = list[tuple[float, Size]]
"""By how much an amount changes, at each of these times."""


class TenantQuota:
    def __init__(
        self,
        name: str,
        spec: TenantSpec,
        reserved: Resources,
        axes: Sequence[str],
        parent: "TenantQuota | None",
    ) -> None:
        self.name = name
        self.parent = parent
        self.path: tuple[TenantQuota, ...] = (self, *parent.path) if parent else (self,)
        """This account, and then its departments', nearest first."""
        self.children: list[TenantQuota] = []
        if parent:
            parent.children.append(self)
        self._axes = axes
        self._groups: dict[Size, int] = {}
        nothing: Size = (0,) * len(axes)
        self._terms = Quota(
            reserved=tuple(map(reserved.get, axes)),
            weight=spec.weight,
            borrow_limit=along(axes, thousandths(spec.borrow_limit), UNLIMITED),
            lend_limit=along(axes, thousandths(spec.lend_limit), UNLIMITED),
        )
        """The tenant's weight and limits, and as much of its reservation as is in force."""
        self.only_of_others: Sequence[int] = ()
        """The axes of the resources that other tenants reserve, and that this one's reservation lacks."""
        self.entitlement = Entitlement([], [], nothing, nothing, nothing)
        self.usage = GroupedUsage(nothing)
        """The requests of all the tenant's workers but those that are exiting."""
        self.usage_after_notices = GroupedUsage(nothing)
        """The same, without the workers that are under notice for a reclaim."""
        self.committed = nothing
        """What the tenant's gangs and holds have been granted. They come before its pools."""
        self._share = nothing
        self._recent = 0.0
        """The dominant share that the tenant has borrowed of late."""
        self._limits_borrowing = bool(spec.borrow_limit)
        self.limits_lending = bool(spec.lend_limit)
        self.has_lend_limit: bool = self.limits_lending or bool(parent and parent.has_lend_limit)
        """Whether the tenant or any department above it limits its lending."""
        self.withholding_children: dict[TenantQuota, None] = {}
        """The children that limit their lending, or have a tenant below them that does."""
        for level in self.path if self.limits_lending else ():
            if level.parent:
                level.parent.withholding_children[level] = None
        self._unlent = Calendar(nothing)
        """What the tenant does not lend, less what it holds and what its children withhold, over time."""
        self.withheld: Changes = []
        """The changes over time in the capacity that the lend limit keeps empty for the tenant."""

    @property
    def used(self) -> Size:
        return self.usage.total

    @property
    def used_after_notices(self) -> Size:
        return self.usage_after_notices.total

    @property
    def in_force(self) -> Size:
        return tuple([amount or 0 for amount in self._terms.reserved])

    @property
    def holding(self) -> tuple[bool, ...]:
        return () if self.children else tuple(map(bool, self.used))

    @property
    def noticed(self) -> Size:
        return minus(self.usage.total, self.usage_after_notices.total)

    # Changes

    def put_in_force(self, reserved: Resources) -> bool:
        """Replace the reservation with the part of it that is in force. Return whether that is a change."""
        before = self._terms
        self._terms = before._replace(reserved=tuple(map(reserved.get, self._axes)))
        self._forget_answers()
        return self._terms != before

    def commit(self, committed: Size) -> bool:
        """Set what a team's gangs and holds have, and return whether it is new. A department has the sum."""
        if self.children or committed == self.committed:
            return False
        growth = minus(committed, self.committed)
        for level in self.path:
            level.committed = plus(level.committed, growth)
        return True

    def remember(self, recent: float) -> bool:
        """Set the dominant share that the tenant has borrowed of late. Return whether that is a change."""
        before, self._recent = self._recent, recent
        return recent != before

    def entitle(self, entitlement: Entitlement, worker_sizes: Iterable[Size]) -> Changes:
        """Return the changes in what lend limits withhold from the grid."""
        unlent = minus(entitlement.unlent, self.entitlement.unlent)
        self.entitlement = entitlement
        self._forget_answers()
        if not self.children:
            share = reduce(plus, map(times, worker_sizes, entitlement.shares), self.committed)
            growth = minus(share, self._share)
            for level in self.path:
                level._share = plus(level._share, growth)
        if not any(unlent):
            return []
        withheld = self._count_unlent([(NOW, unlent)])
        return withheld + self.parent._count_taken(withheld) if self.parent else withheld

    def _forget_answers(self) -> None:
        self.usage.forget_answers()
        self.usage_after_notices.forget_answers()

    def count_used(self, size: Size, sign: int) -> None:
        for level in self.path:
            group = level.group_of(size)
            level.usage.add(group, size, sign)
            level.usage_after_notices.add(group, size, sign)

    def count_noticed(self, size: Size, sign: int) -> None:
        for level in self.path:
            level.usage_after_notices.add(level.group_of(size), size, -sign)

    def count_freed(self, time: float, size: Size, sign: int) -> Changes:
        """The team frees (+1) or takes (-1) capacity. Return the changes in what lend limits withhold."""
        return self._count_taken([(time, times(size, -sign))])

    def _count_taken(self, taken: Changes) -> Changes:
        withheld: Changes = []
        for level in self.path:
            if level.limits_lending:
                withheld += level._count_unlent([(at, times(size, -1)) for at, size in taken + withheld])
        return withheld

    def _count_unlent(self, changes: Changes) -> Changes:
        for time, size in changes:
            self._unlent.add(time, size, +1)
        before, self.withheld = self.withheld, self._unlent.above_zero()
        return [] if before == self.withheld else [(at, times(n, -1)) for at, n in before] + self.withheld

    # What is reserved

    def covers(self, size: Size) -> bool:
        return self.group_of(size) > 0

    def group_of(self, size: Size) -> int:
        if (group := self._groups.get(size)) is None:
            group = self._groups[size] = group_of(size, self._terms.reserved)
        return group

    def precedence(self, size: Size) -> int:
        """Workers that request more of the reserved resources come first in the reservation."""
        return self.group_of(size).bit_count()

    def room_for(self, size: Size, usage: GroupedUsage) -> int:
        """How many more such workers the reservation covers, on top of this usage."""
        if (room := usage.answers.room.get(size)) is None:
            most = tuple(map(min, self.entitlement.reservation, self.entitlement.limit))
            group = self.group_of(size)
            room = group and how_many(size, minus(most, usage.counted_against(group, self._terms.reserved)))
            usage.answers.room[size] = room
        return room

    def has_room_by_name(self, size: Size, workers: int = 1) -> bool:
        """Whether so many more such workers fit in the amounts that the reservation names."""
        known = self.usage.answers.fits_by_name
        if (size, workers) not in known:
            known[size, workers] = self.covers(size) and self._fits_by_name(size, workers)
        return known[size, workers]

    def _fits_by_name(self, size: Size, workers: int) -> bool:
        reserved = self._terms.reserved
        after = plus(self.usage.counted_against(self.group_of(size), reserved), times(size, workers))
        axes = zip(size, after, reserved, strict=True)
        return all(not need or most is None or used <= most for need, used, most in axes)

    def room_by_name(self, size: Size, used: Size) -> int:
        """How many such workers fit beside `used` in the amounts that the reservation names.

        None does if it requests a resource that only others reserve, since they may take that back.
        """
        if any(size[axis] for axis in self.only_of_others):
            return 0
        axes = zip(size, used, self._terms.reserved, strict=True)
        rooms = [(most - n) // need for need, n, most in axes if need and most is not None]
        return max(0, min(rooms, default=0))

    def room_below_limit(self, size: Size, usage: GroupedUsage) -> int:
        if not self._limits_borrowing:
            return UNLIMITED
        return how_many(size, minus(self.entitlement.limit, usage.total))

    def department_with_room(self, size: Size) -> "TenantQuota | None":
        """The highest department above whose reservation covers one more such worker, once notices end."""
        above = reversed(self.path[1:])
        return next((each for each in above if each.room_for(size, each.usage_after_notices)), None)

    def has_unused_reservation(self) -> bool:
        axes = zip(self._terms.reserved, self.used, strict=True)
        unused = [used < reserved for reserved, used in axes if reserved]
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

    def borrows(self, size: Size, used: Size | None = None) -> bool:
        """Whether a worker of this size is borrowed at this level, now or if only `used` counted."""
        if used is None:
            return self.borrows_with(size, self.usage)
        return exceeds(used, self.entitlement.reservation, size) or not self.covers(size)

    def borrows_with(self, size: Size, usage: GroupedUsage) -> bool:
        if (borrowed := usage.answers.borrowed.get(size)) is None:
            group = self.group_of(size)
            counted = usage.counted_against(group, self._terms.reserved)
            borrowed = not group or exceeds(counted, self.entitlement.reservation, size)
            usage.answers.borrowed[size] = borrowed
        return borrowed

    def borrows_without(self, size: Size, left_out: Iterable[Size]) -> bool:
        usage = self.usage.copy()
        for each in left_out:
            usage.add(self.group_of(each), each, -1)
        return self.borrows_with(size, usage)

    def would_borrow(self, size: Size, workers: int = 1, *, after_notices: bool = False) -> bool:
        usage = self.usage_after_notices if after_notices else self.usage
        if workers and not self._limits_borrowing:
            return self.room_for(size, usage) < workers
        usage = usage.copy()
        usage.add(self.group_of(size), size, workers)
        return self.borrows_with(size, usage)

    def levels_against(self, claimant: "TenantQuota | None") -> Sequence["TenantQuota"]:
        """The levels at which a worker must be borrowed to be this claimant's victim. With none, it never is.

        The claimant is the team or department whose reservation is claimed. `None` stands for any outsider.
        """
        if claimant is None or self.parent is None:
            return self.path
        if claimant in self.path:
            return (self,) if claimant is self else ()
        return [level for level in self.path if level not in claimant.path]

    def yields_to(self, requester: "TenantQuota | None", size: Size) -> bool:
        """Whether a worker of this size must make way: it is borrowed, or the requester is its own tenant."""
        levels = self.levels_against(requester)
        return requester is self or (bool(levels) and all(level.borrows(size) for level in levels))

    def can_lose(
        self, size: Size, claimant: "TenantQuota | None" = None, *, above_share: bool = False
    ) -> bool:
        """Whether one more such worker may get notice. With `above_share` it must pass the fair share too."""
        levels = self.levels_against(claimant)
        for level in levels:
            if not level.borrows_with(size, level.usage_after_notices):
                return False
        return bool(levels) and (not above_share or exceeds(self.used_after_notices, self._share, size))

    def first_unborrowed(self, groups: Iterable[Sequence[Size]]) -> int | None:
        """If these groups of workers go one by one, the index of the first that has no borrowed worker."""
        usage = self.usage.copy()
        for index, sizes in enumerate(groups):
            if not any(self.borrows_with(size, usage) for size in sizes):
                return index
            for size in sizes:
                usage.add(self.group_of(size), size, -1)
        return None

    # Shares and limits

    def demand(self, requests: tuple[PoolRequest, ...], parent: int | None, since: float) -> TenantDemand:
        return TenantDemand(self._terms, requests, self.committed, parent, self._recent, since, self.holding)

    @property
    def weight(self) -> float:
        return self._terms.weight

    def borrowed_share(self, capacity: Size) -> float:
        """The dominant share of the capacity that the tenant uses beyond its reservation."""
        usage, known = self.usage, self.usage.answers
        if known.borrowed_share is None or known.borrowed_share[0] != capacity:
            beyond = dominant_share(at_least_zero(minus(usage.total, self.entitlement.reservation)), capacity)
            known.borrowed_share = capacity, max(beyond, dominant_share(usage.groups.get(0, ()), capacity))
        return known.borrowed_share[1]

    def turn(self, capacity: Size) -> list[float]:
        """A sort key: who borrows least for their weight, now and of late, at each level from the top."""
        return [(each.borrowed_share(capacity) + each._recent) / each.weight for each in reversed(self.path)]

    def is_within_share(self) -> bool:
        return fits(self.used, self._share)

    def exceeds_share(self, size: Size) -> bool:
        return exceeds(self.used, self._share, size)

    def limit_in_the_way(self, size: Size) -> "TenantQuota | None":
        """The nearest level whose borrow limit one more worker of this size would pass."""
        return next((level for level in self.path if not level.room_below_limit(size, level.usage)), None)

    def passes_limit(self, size: Size, used: Size) -> bool:
        return exceeds(used, self.entitlement.limit, size)

    def would_withhold(self, size: Size, spare: Size, requester: "TenantQuota | None" = None) -> bool:
        """Whether a lend limit would keep all that the tenant frees of a resource that a worker lacks."""
        return any(
            have < need and 0 < used <= unlent
            for level in self.levels_against(requester)
            for need, have, used, unlent in zip(
                size, spare, level.used, level.entitlement.unlent, strict=False
            )
        )

"""A team or a department at one point of a division, with the worker that it would get next.

A borrower never changes: a step gives a new one. Steps are cached, and one division is much like the last, so
a subtree in which nothing has changed only follows the steps that it took before.
"""

import math
from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple, TypeAlias

from sublet.controllers.framework.resources import UNLIMITED
from sublet.controllers.scaler.quota.pool_allocator import PoolAllocator
from sublet.controllers.scaler.quota.usage import Reserved, dominant_share, group_of
from sublet.controllers.scaler.sizes import Size, at_least_zero, fits, minus, plus

_ROUNDING = 1e-6
_CACHED_STEPS = 32768


class TieBreak(NamedTuple):
    """The lowest goes first: the bigger worker, the greater weight, and then who has wanted longest."""

    minus_worker: float
    minus_weight: float
    since: float
    tenant: int


Turn = tuple[float, TieBreak]


@dataclass(frozen=True, eq=False, slots=True)
class Standing:
    """What decides a borrower's turn, apart from what it uses."""

    base: Size
    """What it can use without borrowing."""
    capacity: Size
    weight: float
    recent: float
    tie: TieBreak

    def level(self, used: Size) -> float:
        """The dominant share that it borrows now, plus what it has borrowed of late, for its weight."""
        axes = zip(used, self.base, self.capacity, strict=False)
        now = max([(n - own) / whole for n, own, whole in axes if n > own and whole], default=0)
        # Levels that are equal but for the error of the arithmetic must tie.
        return round((now + self.recent) / self.weight, 14)


class TeamBorrower:
    def __init__(self, allocator: PoolAllocator, standing: Standing) -> None:
        self.allocator = allocator
        self.tenant = standing.tie.tenant
        self.used = allocator.used
        self._standing = standing
        self.wants = allocator.find_round((UNLIMITED,) * len(self.used))
        if not self.wants:
            return
        self.worker = allocator.requests[allocator.round[0]].size
        self.level = standing.level(self.used)
        self.turn: Turn = self.level, standing.tie
        self.rise = dominant_share(allocator.step, standing.capacity) / standing.weight
        """The most by which one round raises the level."""
        axes = zip(self.used, standing.base, standing.capacity, allocator.step, strict=True)
        self._lines = [
            (whole * standing.weight / step, (used - own + whole * standing.recent) / step)
            for used, own, whole, step in axes
            if step and whole
        ]
        smallest = tuple(map(min, zip(*(request.size for request in allocator.requests), strict=True)))
        self.least = at_least_zero(minus(smallest, allocator.withheld))
        """No worker can be had with less that is free."""

    def within(self, free: Size, allowed: Size | None) -> "TeamBorrower | None":
        """This borrower without the workers that no longer fit, or `None` if it wants no other.

        What lend limits withhold for a borrower comes on top of `free`, but not of what borrow limits allow.
        """
        if not self.wants:
            return None
        allocator = self.allocator
        if fits(allocator.step, free) and (allowed is None or fits(allocator.step, allowed)):
            return self
        if not fits(self.least, free):
            return None
        room = _room(free, allocator.withheld, allowed)
        too_big = [i for i, request in enumerate(allocator.requests) if not fits(request.size, room)]
        narrowed = self._without(allocator.excluded.union(too_big))
        return narrowed if narrowed.wants else None

    def only(self, reserved: Reserved, precedence: int) -> "TeamBorrower":
        """This borrower with just the workers that request at least so many of the reserved resources."""
        groups = [group_of(request.size, reserved) for request in self.allocator.requests]
        return self._without(frozenset(i for i, group in enumerate(groups) if group.bit_count() < precedence))

    def rounds_up_to(self, level: float) -> int:
        """An upper bound on the number of rounds that would begin at this level or below."""
        if self.level - level > _ROUNDING * self.rise:
            return 0
        most = min([slope * level - offset for slope, offset in self._lines], default=UNLIMITED)
        return math.floor(most + _ROUNDING) + 1

    @lru_cache(maxsize=_CACHED_STEPS)  # noqa: B019 (it is bounded)
    def after(self, rounds: int | None = None) -> tuple["TeamBorrower", Size]:
        """This borrower after so many more rounds, or after one more worker, and the capacity taken."""
        allocator, nothing = self.allocator.copy(), (0,) * len(self.used)
        left = allocator.take_one(nothing) if rounds is None else allocator.take_rounds(rounds, nothing)
        return TeamBorrower(allocator, self._standing), minus(nothing, left)

    @property
    def teams(self) -> Sequence["TeamBorrower"]:
        return (self,)

    def _without(self, excluded: frozenset[int]) -> "TeamBorrower":
        return self if excluded == self.allocator.excluded else self._excluding(excluded)

    @lru_cache(maxsize=_CACHED_STEPS)  # noqa: B019 (it is bounded)
    def _excluding(self, excluded: frozenset[int]) -> "TeamBorrower":
        allocator = self.allocator.copy()
        allocator.excluded = excluded
        return TeamBorrower(allocator, self._standing)


class DepartmentBorrower:
    """Gives its next worker to the child whose turn it is."""

    def __init__(
        self,
        standing: Standing,
        limit: Size | None,
        used: Size,
        withheld: Size,
        children: tuple["Borrower", ...],
        queue: tuple[tuple[Turn, int], ...] | None = None,
    ) -> None:
        self._standing = standing
        self._limit = limit
        self.used = used
        self.withheld = withheld
        """Unused capacity that only this department may take, because of its own lend limit."""
        self.children = children
        self._queue = _queue_of(children) if queue is None else queue
        """The children that can still get a worker, in the order of their turns."""
        self.wants = bool(self._queue)
        if self.wants:
            self.worker: Size = children[self._queue[0][1]].worker
            self.turn: Turn = standing.level(used), standing.tie

    def bounds(self, free: Size, allowed: Size | None) -> tuple[Size, Size | None]:
        """What is free and allowed for the children, given what is for the department."""
        if self._limit is not None:
            own = minus(self._limit, self.used)
            allowed = own if allowed is None else tuple(map(min, own, allowed))
        return plus(free, self.withheld), allowed

    def within(self, free: Size, allowed: Size | None) -> "DepartmentBorrower | None":
        if not self.wants:
            return None
        if allowed is None and self.is_unlimited() and fits(self.worker, free):
            return self
        if not fits(self.least, free):
            return None
        free, allowed = self.bounds(free, allowed)
        first = self.children[self._queue[0][1]]
        if (narrowed := first.within(free, allowed)) is first:
            return self
        able = (narrowed, *[self.children[i].within(free, allowed) for _, i in self._queue[1:]])
        return self._narrowed(able) if any(able) else None

    @cached_property
    def least(self) -> Size:
        each = zip(*[self.children[i].least for _, i in self._queue], strict=True)
        return at_least_zero(minus(tuple(map(min, each)), self.withheld))

    def is_unlimited(self) -> bool:
        """Whether no department has a borrow limit, from here down to the team whose turn it is."""
        first = self.children[self._queue[0][1]]
        return self._limit is None and (isinstance(first, TeamBorrower) or first.is_unlimited())

    @lru_cache(maxsize=_CACHED_STEPS)  # noqa: B019 (it is bounded)
    def only(self, reserved: Reserved, precedence: int) -> "DepartmentBorrower":
        children = tuple([child.only(reserved, precedence) for child in self.children])
        return DepartmentBorrower(self._standing, self._limit, self.used, self.withheld, children)

    @lru_cache(maxsize=_CACHED_STEPS)  # noqa: B019 (it is bounded)
    def after(self) -> tuple["DepartmentBorrower", Size]:
        i, queue = self._queue[0][1], self._queue[1:]
        child, taken = self.children[i].after()
        if child.wants:
            at = bisect(queue, (child.turn, i))
            queue = (*queue[:at], (child.turn, i), *queue[at:])
        return self.having((*self.children[:i], child, *self.children[i + 1 :]), self.worker, taken, queue)

    def having(
        self,
        children: tuple["Borrower", ...],
        size: Size,
        taken: Size,
        queue: tuple[tuple[Turn, int], ...] | None = None,
    ) -> tuple["DepartmentBorrower", Size]:
        """The department once its children have got `size`, and what it has `taken` from outside itself."""
        withheld = self.withheld
        if any(withheld):
            own = tuple(map(min, taken, withheld))
            withheld, taken = minus(withheld, own), minus(taken, own)
        used = plus(self.used, size)
        return DepartmentBorrower(self._standing, self._limit, used, withheld, children, queue), taken

    @cached_property
    def teams(self) -> Sequence[TeamBorrower]:
        return [team for child in self.children for team in child.teams]

    @lru_cache(maxsize=_CACHED_STEPS)  # noqa: B019 (it is bounded)
    def _narrowed(self, able: tuple["Borrower | None", ...]) -> "DepartmentBorrower":
        children, queue = list(self.children), []
        for (_, i), child in zip(self._queue, able, strict=True):
            if child:
                children[i] = child
                queue.append((child.turn, i))
        return DepartmentBorrower(
            self._standing, self._limit, self.used, self.withheld, tuple(children), tuple(queue)
        )


Borrower: TypeAlias = TeamBorrower | DepartmentBorrower


def _queue_of(children: Sequence[Borrower]) -> tuple[tuple[Turn, int], ...]:
    return tuple(sorted([(child.turn, i) for i, child in enumerate(children) if child.wants]))


def _room(free: Size, withheld: Size, allowed: Size | None) -> Size:
    free = plus(free, withheld)
    return free if allowed is None else tuple(map(min, free, allowed))

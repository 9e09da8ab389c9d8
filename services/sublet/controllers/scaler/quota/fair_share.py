"""Divides unused capacity among borrowers by weighted dominant resource fairness (DRF).

The rule is to give one worker at a time to the tenant that borrows least for its weight. The result here is
exactly that, but long stretches are skipped by bisection. One division is much like the last, so each
tenant's steps are also cached.
"""

import math
from bisect import bisect_left
from collections.abc import Collection
from functools import lru_cache
from heapq import heapify, heappop, heappush

from sublet.controllers.framework.resources import UNLIMITED
from sublet.controllers.scaler.quota.pool_allocator import PoolAllocator
from sublet.controllers.scaler.sizes import Size, at_least_zero, fits, how_many, minus, times

_ROUNDING = 1e-6


class Borrower:
    """One tenant at one point of a division. Neither it nor its allocator ever changes."""

    def __init__(
        self, allocator: PoolAllocator, base: Size, capacity: Size, weight: float, free: Size | None = None
    ) -> None:
        self.allocator = allocator
        self._base = base
        self._capacity = capacity
        self._weight = weight
        self.wants = allocator.find_round((UNLIMITED,) * len(base) if free is None else free)
        if not self.wants:
            return
        axes = [
            (used - beyond, most * weight, step)
            for used, beyond, most, step in zip(allocator.used, base, capacity, allocator.step, strict=True)
        ]
        self.level = max([0, *[borrowed / whole for borrowed, whole, _ in axes if whole]])
        """The dominant share of what the tenant borrows beyond `base`, divided by its weight."""
        self.turn = self.level, -self._dominant_share(allocator.requests[allocator.round[0]].size)
        self.rise = self._dominant_share(allocator.step) / weight
        """The most by which one round raises the level."""
        self._lines = [(whole / step, borrowed / step) for borrowed, whole, step in axes if step]
        smallest = tuple(map(min, zip(*(request.size for request in allocator.requests), strict=True)))
        self._least = at_least_zero(minus(smallest, allocator.withheld))

    def within(self, free: Size) -> "Borrower | None":
        """This borrower with a next round that fits in `free`, or `None` if it wants no worker that fits."""
        if not self.wants or fits(self.allocator.step, free):
            return self if self.wants else None
        if not fits(self._least, free):
            return None
        narrowed = Borrower(self.allocator.copy(), self._base, self._capacity, self._weight, free)
        return narrowed if narrowed.wants else None

    def rounds_up_to(self, level: float) -> int:
        """An upper bound on the number of rounds that would begin at this level or below."""
        if self.level - level > _ROUNDING * self.rise:
            return 0
        return math.floor(min([slope * level - offset for slope, offset in self._lines]) + _ROUNDING) + 1

    @lru_cache(maxsize=16384)  # noqa: B019 (it is bounded)
    def after(self, rounds: int | None) -> tuple["Borrower", Size]:
        """This borrower after so many more rounds, or after one more worker, and the capacity taken."""
        allocator, nothing = self.allocator.copy(), (0,) * len(self._base)
        left = allocator.take_one(nothing) if rounds is None else allocator.take_rounds(rounds, nothing)
        return Borrower(allocator, self._base, self._capacity, self._weight), minus(nothing, left)

    def _dominant_share(self, size: Size) -> float:
        parts = [amount / most for amount, most in zip(size, self._capacity, strict=True) if most]
        return max(parts, default=0)


def water_fill(borrowers: dict[int, Borrower], free: Size) -> None:
    """Replace each borrower with its state once `free` is divided. A tie goes to the lowest number."""
    able = _able(borrowers, borrowers, free)
    while able:
        for i, rounds in _rounds_to_skip(able, free).items():
            borrowers[i], taken = able[i].after(rounds)
            free = minus(free, taken)
        turns = [(each.turn, i) for i, each in _able(borrowers, able, free).items()]
        heapify(turns)
        single_steps = 3 * len(turns)
        while turns and single_steps:
            turn, i = heappop(turns)
            if (each := borrowers[i].within(free)) and each.turn == turn:
                borrowers[i], taken = each.after(None)
                free = minus(free, taken)
                single_steps -= 1
                # The tenant's next worker may be of another pool, and be the bigger one in a tie.
                each = borrowers[i].within(free)
            if each:
                heappush(turns, (each.turn, i))
        able = _able(borrowers, [i for _, i in turns], free)


def _able(borrowers: dict[int, Borrower], among: Collection[int], free: Size) -> dict[int, Borrower]:
    return {i: each for i in among if (each := borrowers[i].within(free))}


def _rounds_to_skip(borrowers: dict[int, Borrower], free: Size) -> dict[int, int]:
    """Each borrower's rounds below the highest level that all can reach without running out of capacity."""
    everyone = borrowers.values()
    fitting = {step: how_many(step, free) for step in {each.allocator.step for each in everyone}}
    most = max([min(each.allocator.rounds, fitting[each.allocator.step]) for each in everyone])
    if len(borrowers) == 1:
        return dict.fromkeys(borrowers, most)
    lowest, rise = min([each.level for each in everyone]), min([each.rise for each in everyone])

    def is_too_high(rises: int) -> bool:
        level, totals = lowest + rises * rise, dict.fromkeys(fitting, 0)
        for each in everyone:
            allocator, rounds = each.allocator, each.rounds_up_to(level)
            if rounds > allocator.rounds:
                if len(allocator.requests) > 1:
                    return True  # The tenant's later workers are of another size.
                rounds = allocator.rounds
            totals[allocator.step] += rounds
            if totals[allocator.step] > fitting[allocator.step]:
                return True
        left = free
        for step, rounds in totals.items():
            left = minus(left, times(step, rounds))
        return min(left) < 0

    if (rises := bisect_left(range(most + 2), True, key=is_too_high) - 1) < 0:
        return {}
    level, skipped = lowest + rises * rise, {}
    for i, each in borrowers.items():
        # A round of several workers may straddle the level, so it is left to be handed out one by one.
        straddles = len(each.allocator.round) > 1
        if (rounds := min(each.rounds_up_to(level) - straddles, each.allocator.rounds)) > 0:
            skipped[i] = rounds
    return skipped

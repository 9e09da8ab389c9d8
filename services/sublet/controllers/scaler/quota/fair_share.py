"""Deals what no tenant uses of its own: one worker at a time, to whoever borrows least for its weight.

The result is exactly that of such a deal, but long stretches of it are skipped by bisection. And one deal
is much like the last, so a tenant's moves are worked out once and then remembered.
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
    """One tenant at one point of a deal. It never changes, and nor does its hand."""

    def __init__(
        self, hand: PoolAllocator, base: Size, capacity: Size, weight: float, room: Size | None = None
    ) -> None:
        self.hand, self._base, self._capacity, self._weight = hand, base, capacity, weight
        self.wants = hand.line_up((UNLIMITED,) * len(base) if room is None else room)
        if not self.wants:
            return
        axes = [
            (used - beyond, most * weight, step)
            for used, beyond, most, step in zip(hand.used, base, capacity, hand.step, strict=True)
        ]
        self.level = max([0, *[borrowed / whole for borrowed, whole, _ in axes if whole]])
        self.turn = self.level, -self._part(hand.asks[hand.round[0]].size)
        self.rise = self._part(hand.step) / weight
        """The most by which a round raises its level."""
        self._lines = [(whole / step, borrowed / step) for borrowed, whole, step in axes if step]
        smallest = tuple(map(min, zip(*(ask.size for ask in hand.asks), strict=True)))
        self._least = at_least_zero(minus(smallest, hand.kept))

    def within(self, room: Size) -> "Borrower | None":
        """Lined up for no more room than this, if it wants a worker that fits."""
        if not self.wants or fits(self.hand.step, room):
            return self if self.wants else None
        if not fits(self._least, room):
            return None
        narrowed = self._with(self.hand.copy(), room)
        return narrowed if narrowed.wants else None

    def rounds_up_to(self, level: float) -> int:
        """No fewer than the rounds that would begin at this level or below."""
        if self.level - level > _ROUNDING * self.rise:
            return 0
        return math.floor(min([slope * level - offset for slope, offset in self._lines]) + _ROUNDING) + 1

    @lru_cache(maxsize=16384)  # noqa: B019 (it is bounded)
    def after(self, rounds: int | None) -> tuple["Borrower", Size]:
        """With so many rounds more, or else one worker more. Also the room that this takes."""
        hand, nothing = self.hand.copy(), (0,) * len(self._base)
        left = hand.take_one(nothing) if rounds is None else hand.take_rounds(rounds, nothing)
        return self._with(hand), minus(nothing, left)

    def _with(self, hand: PoolAllocator, room: Size | None = None) -> "Borrower":
        return Borrower(hand, self._base, self._capacity, self._weight, room)

    def _part(self, size: Size) -> float:
        """Of the capacity, in the dominant resource."""
        parts = [amount / most for amount, most in zip(size, self._capacity, strict=True) if most]
        return max(parts, default=0)


def deal(borrowers: dict[int, Borrower], room: Size) -> None:
    """Each borrower is replaced by what it is at the end. A tie goes to the lowest number."""
    able = _able(borrowers, borrowers, room)
    while able:
        for i, rounds in _rounds_to_skip(able, room).items():
            borrowers[i], taken = able[i].after(rounds)
            room = minus(room, taken)
        turns = [(each.turn, i) for i, each in _able(borrowers, able, room).items()]
        heapify(turns)
        deals = 3 * len(turns)
        while turns and deals:
            turn, i = heappop(turns)
            if (each := borrowers[i].within(room)) and each.turn == turn:
                borrowers[i], taken = each.after(None)
                room, deals = minus(room, taken), deals - 1
                # Its next worker may be another pool's, and be the bigger one in a tie.
                each = borrowers[i].within(room)
            if each:
                heappush(turns, (each.turn, i))
        able = _able(borrowers, [i for _, i in turns], room)


def _able(borrowers: dict[int, Borrower], among: Collection[int], room: Size) -> dict[int, Borrower]:
    return {i: each for i in among if (each := borrowers[i].within(room))}


def _rounds_to_skip(borrowers: dict[int, Borrower], room: Size) -> dict[int, int]:
    """Every round that lies below a level which all can reach without running out of room."""
    everyone = borrowers.values()
    room_for = {step: how_many(step, room) for step in {each.hand.step for each in everyone}}
    most = max([min(each.hand.rounds, room_for[each.hand.step]) for each in everyone])
    if len(borrowers) == 1:
        return dict.fromkeys(borrowers, most)
    lowest, rise = min([each.level for each in everyone]), min([each.rise for each in everyone])

    def is_too_high(rises: int) -> bool:
        level, totals = lowest + rises * rise, dict.fromkeys(room_for, 0)
        for each in everyone:
            hand, rounds = each.hand, each.rounds_up_to(level)
            if rounds > hand.rounds:
                if len(hand.asks) > 1:
                    return True  # Its later workers are of another size.
                rounds = hand.rounds
            totals[hand.step] += rounds
            if totals[hand.step] > room_for[hand.step]:
                return True
        left = room
        for step, rounds in totals.items():
            left = minus(left, times(step, rounds))
        return min(left) < 0

    if (rises := bisect_left(range(most + 2), True, key=is_too_high) - 1) < 0:
        return {}
    level, skipped = lowest + rises * rise, {}
    for i, each in borrowers.items():
        # A round of several workers may straddle the level, so it is left to be dealt one at a time.
        if (rounds := min(each.rounds_up_to(level) - (len(each.hand.round) > 1), each.hand.rounds)) > 0:
            skipped[i] = rounds
    return skipped

"""Divides unused capacity among borrowers by weighted dominant resource fairness (DRF).

The rule is to give one worker at a time to the borrower that borrows least for its weight, now and of late. A
department passes it on to a child by the same rule. The result here is exactly that, but among teams long
stretches are skipped by bisection.
"""

from bisect import bisect_left
from collections.abc import Iterable
from heapq import heapify, heappop, heappush

from sublet.controllers.scaler.quota.borrowers import Borrower, DepartmentBorrower, TeamBorrower
from sublet.controllers.scaler.sizes import Size, how_many, minus, times, total

_STEPS_AMONG_DEPARTMENTS = 64
"""After so many single steps it is worth looking whether the rest can be skipped."""


def water_fill(borrowers: dict[int, Borrower], free: Size, allowed: Size | None = None) -> Size:
    """Replace each borrower with its state once `free` is divided, and return what is left of that.

    `allowed` is what the borrow limits of the departments above them still allow.
    """

    def advance(i: int, borrower: Borrower, taken: Size) -> None:
        nonlocal free, allowed
        free = minus(free, taken)
        if allowed is not None:
            allowed = minus(allowed, minus(borrower.used, borrowers[i].used))
        borrowers[i] = borrower

    def able_among(indexes: Iterable[int]) -> dict[int, Borrower]:
        return {i: each for i in indexes if (each := borrowers[i].within(free, allowed))}

    able = able_among(borrowers)
    while able:
        teams = {i: each for i, each in able.items() if isinstance(each, TeamBorrower)}
        if len(teams) == len(able):
            bound = free if allowed is None else tuple(map(min, free, allowed))
            for i, rounds in _rounds_to_skip(teams, bound).items():
                advance(i, *teams[i].after(rounds))
            able = able_among(able)
        elif len(able) == 1:
            ((i, department),) = able.items()
            assert isinstance(department, DepartmentBorrower)
            advance(i, *_fill_alone(department, free, allowed))
            break
        turns = [(each.turn, i) for i, each in able.items()]
        heapify(turns)
        single_steps = (
            3 * len(turns) if len(teams) == len(able) else _STEPS_AMONG_DEPARTMENTS + 3 * len(turns)
        )
        while turns and single_steps:
            _, i = heappop(turns)
            if each := borrowers[i].within(free, allowed):
                advance(i, *each.after())
                single_steps -= 1
                if borrowers[i].wants:
                    heappush(turns, (borrowers[i].turn, i))
        able = able_among([i for _, i in turns])
    return free


def _fill_alone(department: DepartmentBorrower, free: Size, allowed: Size | None) -> tuple[Borrower, Size]:
    """A department that has no rival left divides the rest among its children in one go."""
    children = dict(enumerate(department.children))
    free, allowed = department.bounds(free, allowed)
    taken = minus(free, water_fill(children, free, allowed))
    size = total(
        [minus(children[i].used, each.used) for i, each in enumerate(department.children)], len(free)
    )
    return department.having(tuple(children.values()), size, taken)


def _rounds_to_skip(borrowers: dict[int, TeamBorrower], free: Size) -> dict[int, int]:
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

"""Resource vectors. A `Size` has one amount for each resource that a grid's workers request (its axes)."""

import operator
from collections.abc import Iterable, Sequence

from sublet.controllers.framework.resources import UNLIMITED, Resources

Size = tuple[int, ...]


def along(axes: Sequence[str], resources: Resources, default: int = 0) -> Size:
    return tuple([resources.get(axis, default) for axis in axes])


def plus(a: Size, b: Size) -> Size:
    return tuple(map(operator.add, a, b))


def minus(a: Size, b: Size) -> Size:
    return tuple(map(operator.sub, a, b))


def times(size: Size, count: int) -> Size:
    return tuple([amount * count for amount in size])


def total(sizes: Iterable[Size], axes: int) -> Size:
    return tuple(map(sum, zip((0,) * axes, *sizes, strict=True)))


def at_least_zero(size: Size) -> Size:
    return tuple([amount if amount > 0 else 0 for amount in size])


def fits(size: Size, free: Size) -> bool:
    """A shortage of a resource that the worker does not request does not matter."""
    for need, have in zip(size, free, strict=False):  # noqa: SIM110 (the hottest loop of a plan)
        if need > have and need:
            return False
    return True


def how_many(size: Size, free: Size) -> int:
    counts = [have // need for need, have in zip(size, free, strict=False) if need]
    return max(0, min(counts, default=UNLIMITED))


def exceeds(used: Size, bound: Size, size: Size) -> bool:
    """Whether `used` is above `bound` in any resource that a worker of this size requests."""
    for need, amount, most in zip(size, used, bound, strict=False):  # noqa: SIM110 (as in `fits`)
        if amount > most and need:
            return True
    return False

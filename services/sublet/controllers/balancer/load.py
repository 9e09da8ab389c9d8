"""Load and marks, each as six amounts: cpu, memory and pods in total, and then the same of prod pods."""

from collections.abc import Mapping, Sequence
from operator import add, sub

from sublet.api.policy.balance import MEASURED, Balance
from sublet.controllers.framework.messages.balancer import Overload
from sublet.controllers.framework.resources import ONE, UNLIMITED

Load = tuple[int, ...]
"""In thousandths, as `Resources` are."""

NOTHING: Load = (0,) * 6
PART: dict[Overload, range] = {"NodeOverloaded": range(3), "ProdOverloaded": range(3, 6)}
"""In the order in which they are dealt with."""

_WHOLE = 10**9
"""Shares of a node are whole numbers too, so that a running sum of them never drifts."""


def plus(load: Load, other: Load) -> Load:
    return tuple(map(add, load, other))


def minus(load: Load, other: Load) -> Load:
    return tuple(map(sub, load, other))


def load_of(usage: Mapping[str, float], *, prod: bool) -> Load:
    """Of one pod."""
    cpu, memory = round(usage.get("cpu", 0) * ONE), round(usage.get("memory", 0) * ONE)
    return (cpu, memory, ONE, cpu, memory, ONE) if prod else (cpu, memory, ONE, 0, 0, 0)


def shares_of(load: Load, size: Load) -> Load:
    return tuple(-(-used * _WHOLE // whole) if whole else 0 for used, whole in zip(load, size, strict=True))


def above(load: Load, marks: Load, overload: Overload) -> list[int]:
    """The places of the amounts that are."""
    return [at for at in PART[overload] if load[at] > marks[at]]


def overload_of(load: Load, high: Load) -> Overload | None:
    return next((overload for overload in PART if above(load, high, overload)), None)


def describe(load: Load, high: Load, size: Load) -> str:
    """The first mark that it is above: `prod cpu is at 62%, above its mark of 50%`."""
    at = next(at for at, used in enumerate(load) if used > high[at])
    used, mark = (round(100 * amounts[at] / size[at], 1) for amounts in (load, high))
    return f"{'prod ' * (at >= 3)}{MEASURED[at % 3]} is at {used:g}%, above its mark of {mark:g}%"


class Marks:
    """A grid's marks, given the mean of its nodes' shares."""

    def __init__(self, balance: Balance, mean: Load) -> None:
        def shares(total: Mapping[str, float], prod: Mapping[str, float], side: int) -> list[int | None]:
            percents = [marks.get(name) for marks in (total, prod) for name in MEASURED]
            base, sign = (mean, side) if balance.use_deviation_thresholds else (NOTHING, 1)
            return [
                None if percent is None else min(max(start + sign * round(percent * _WHOLE / 100), 0), _WHOLE)
                for percent, start in zip(percents, base, strict=True)
            ]

        self._low = shares(balance.low_thresholds, balance.prod_low_thresholds, -1)
        self._high = shares(balance.high_thresholds, balance.prod_high_thresholds, 1)

    def low(self, size: Load) -> Load:
        return _amounts(self._low, size)

    def high(self, size: Load) -> Load:
        return _amounts(self._high, size)


def _amounts(shares: Sequence[int | None], size: Load) -> Load:
    return tuple(
        UNLIMITED if share is None else whole * share // _WHOLE
        for share, whole in zip(shares, size, strict=True)
    )

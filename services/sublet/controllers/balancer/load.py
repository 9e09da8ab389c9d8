"""Arithmetic on loads and thresholds.

Each is six amounts: the cpu, memory and pod count of all pods, and then the same three of the prod pods.
"""

from collections.abc import Mapping, Sequence
from operator import add, gt, sub

from sublet.api.policy.balance import MEASURED, Balance
from sublet.controllers.framework.messages.balancer import Overload
from sublet.controllers.framework.resources import ONE, UNLIMITED

Load = tuple[int, ...]
"""In thousandths, as `Resources` are."""

NO_LOAD: Load = (0,) * 6
INDEXES: dict[Overload, range] = {"NodeOverloaded": range(3), "ProdOverloaded": range(3, 6)}
"""The amounts that each kind of overload looks at. A round handles the kinds in this order."""

_WHOLE = 10**9
"""A share of a node is an integer in billionths, so that a running sum of shares never drifts."""


def plus(load: Load, other: Load) -> Load:
    return tuple(map(add, load, other))


def minus(load: Load, other: Load) -> Load:
    return tuple(map(sub, load, other))


def load_of(usage: Mapping[str, float], *, prod: bool) -> Load:
    """The load of one pod."""
    cpu = round(usage.get("cpu", 0) * ONE)
    memory = round(usage.get("memory", 0) * ONE)
    return (cpu, memory, ONE, cpu, memory, ONE) if prod else (cpu, memory, ONE, 0, 0, 0)


def shares_of(load: Load, size: Load) -> Load:
    return tuple(-(-used * _WHOLE // total) if total else 0 for used, total in zip(load, size, strict=True))


def above(load: Load, thresholds: Load, overload: Overload) -> list[int]:
    """The indexes of the amounts that exceed their thresholds."""
    return [index for index in INDEXES[overload] if load[index] > thresholds[index]]


def overload_of(load: Load, high: Load) -> Overload | None:
    return next((overload for overload in INDEXES if above(load, high, overload)), None)


def describe(load: Load, high: Load, size: Load) -> str:
    """Describe the first threshold that is exceeded: `prod cpu is at 62%, above its mark of 50%`."""
    index = next(index for index, used in enumerate(load) if used > high[index])
    used, threshold = (round(100 * amounts[index] / size[index], 1) for amounts in (load, high))
    return f"{'prod ' * (index >= 3)}{MEASURED[index % 3]} is at {used:g}%, above its mark of {threshold:g}%"


class Thresholds:
    """A grid's thresholds. With `useDeviationThresholds` they are relative to the mean load of its nodes."""

    def __init__(self, balance: Balance, mean: Load) -> None:
        def shares(total: Mapping[str, float], prod: Mapping[str, float], side: int) -> list[int | None]:
            percents = [thresholds.get(name) for thresholds in (total, prod) for name in MEASURED]
            base, sign = (mean, side) if balance.use_deviation_thresholds else (NO_LOAD, 1)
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

    def is_hot(self, load: Load, size: Load) -> bool:
        return any(map(gt, load, self.high(size)))


def _amounts(shares: Sequence[int | None], size: Load) -> Load:
    return tuple(
        UNLIMITED if share is None else total * share // _WHOLE
        for share, total in zip(shares, size, strict=True)
    )

"""How the benchmarks write what they have measured several times."""

import statistics
from collections.abc import Iterable


def spread(values: Iterable[float], unit_format: str = "{:.2f} s") -> str:
    """Such as `0.66 s (0.62 to 1.34)`: the median, the least and the most."""
    measured, number = sorted(values), unit_format[: unit_format.index("}") + 1]
    middle = unit_format.format(statistics.median(measured))
    return f"{middle} ({number.format(measured[0])} to {number.format(measured[-1])})"


def percentile(values: Iterable[float], rank: int) -> float:
    return statistics.quantiles(values, n=100, method="inclusive")[rank - 1]

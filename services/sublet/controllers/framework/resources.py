"""Amounts of resources, in whole thousandths so that sums are exact."""

import math
from collections.abc import Mapping

Resources = dict[str, int]
"""Thousandths of a core, a byte or a piece, by resource name. A missing name means zero."""

ONE = 1000
UNLIMITED = 10**24


def thousandths(quantities: Mapping[str, float]) -> Resources:
    """Round up, as Kubernetes does, but ignore the rounding error of a float such as 1.1 * 1000."""
    return {name: math.ceil(round(amount * ONE, 6)) for name, amount in quantities.items()}


def quantities(amounts: Resources) -> dict[str, float]:
    return {name: amount / ONE for name, amount in amounts.items()}

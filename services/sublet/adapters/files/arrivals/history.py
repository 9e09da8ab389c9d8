"""What the readers of past arrivals return."""

from collections.abc import Mapping
from typing import NamedTuple


class Arrival(NamedTuple):
    time: float
    duration: float
    """The seconds from the pod being ready until it was gone."""
    requests: Mapping[str, float]
    line: int


class ArrivalHistory(NamedTuple):
    arrivals: list[Arrival]
    caveats: list[str]
    """One sentence for each gap in the file, which says what was assumed."""

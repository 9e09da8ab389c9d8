"""What the readers of past arrivals return."""

from collections.abc import Mapping
from typing import NamedTuple

from sublet.adapters.files.fields import parse_memory
from sublet.api.units import quoted

_LEAST_MEMORY_BYTES = 10**6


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


def parse_memory_size(value: object) -> float:
    """Refuses a tiny size, since `4` written for 4 GiB would silently fit any number of pods on a node."""
    if 0 < (size := parse_memory(value)) < _LEAST_MEMORY_BYTES:
        raise ValueError(f"{quoted(value)} means bytes. Add a unit, such as Mi or Gi")
    return size

"""Pods that were asked for in the past."""

from collections.abc import Mapping
from typing import NamedTuple

from sublet.adapters.files.cells import parse_memory
from sublet.api.units import quoted

_LEAST_MEMORY_BYTES = 10**6


class Arrival(NamedTuple):
    time: float
    duration: float
    """From ready until gone."""
    requests: Mapping[str, float]
    line: int


class History(NamedTuple):
    arrivals: list[Arrival]
    caveats: list[str]
    """A sentence for each thing that the file left open, and what was made of it."""


def parse_memory_size(value: object) -> float:
    """`4` for 4 GiB would quietly fit any number of pods on a node."""
    if 0 < (size := parse_memory(value)) < _LEAST_MEMORY_BYTES:
        raise ValueError(f"{quoted(value)} means bytes. Add a unit, such as Mi or Gi")
    return size

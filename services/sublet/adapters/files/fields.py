"""Parses the fields that workloads and past arrivals have in common."""

from collections.abc import Callable
from datetime import UTC
from typing import Any

from sublet.api.units import parse_duration, parse_memory, parse_time, quoted

# An offset this large would be 31 years, so such a number must be a Unix time.
_EARLIEST_UNIX_TIME = 10**9
_LEAST_MEMORY_BYTES = 10**6


class Timestamp(float):
    """A Unix time, as opposed to an offset in seconds from the start of the file."""


def require(row: dict[str, Any], fields: tuple[str, ...]) -> None:
    for field in fields:
        if field not in row:
            raise ValueError(f"{field} is missing. Fill it in, or remove the row.")


def take(row: dict[str, Any], field: str, parse: Callable[[object], float]) -> float:
    """Remove a field from the row and parse it. An error names the field."""
    try:
        return parse(row.pop(field))
    except ValueError as error:
        raise ValueError(f"{field}: {error}.") from None


def parse_moment(value: object) -> float:
    if isinstance(value, str) and (":" in value or value.count("-") > 1):
        return Timestamp(parse_time(value, assumed_zone=UTC))
    seconds = parse_duration(value)
    return Timestamp(seconds) if seconds >= _EARLIEST_UNIX_TIME else seconds


def parse_memory_size(value: object) -> float:
    """Refuses a tiny size, since `4` written for 4 GiB would silently fit any number of pods on a node."""
    if 0 < (size := parse_memory(value)) < _LEAST_MEMORY_BYTES:
        raise ValueError(f"{quoted(value)} means bytes. Add a unit, such as Mi or Gi")
    return size

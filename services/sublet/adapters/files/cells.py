"""The values that workloads and past arrivals both hold."""

from collections.abc import Callable
from datetime import UTC
from typing import Any

from sublet.api.units import parse_duration, parse_quantity, parse_time, quoted

# No file waits 31 years for a row, so a larger number is a Unix time.
_EARLIEST_UNIX_TIME = 10**9


class Timestamp(float):
    """A moment that counts from the Unix epoch, and not from the file's own start."""


def take(row: dict[str, Any], field: str, parse: Callable[[object], float]) -> float:
    try:
        return parse(row.pop(field))
    except ValueError as error:
        raise ValueError(f"{field}: {error}.") from None


def parse_moment(value: object) -> float:
    if isinstance(value, str) and (":" in value or value.count("-") > 1):
        return Timestamp(parse_time(value, assumed_zone=UTC))
    seconds = parse_duration(value)
    return Timestamp(seconds) if seconds >= _EARLIEST_UNIX_TIME else seconds


def parse_memory(value: object) -> float:
    if isinstance(value, str) and value.endswith("m"):
        raise ValueError(f"{quoted(value)} means thousandths of a byte. Write M or Mi")
    return parse_quantity(value)

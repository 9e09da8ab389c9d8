"""Splits a span of time into hours, days or months, in a given time zone."""

from datetime import datetime, timedelta, tzinfo
from typing import Literal

Unit = Literal["hour", "day", "month"]

MOST_PERIODS = 100_000


def edges(start: float, end: float, unit: Unit | None, zone: tzinfo) -> list[float]:
    """Return `start`, `end`, and every time between them at which a period begins."""
    found = [start]
    while unit and (edge := _next(found[-1], unit, zone)) < end:
        found.append(edge)
        if len(found) > MOST_PERIODS:
            raise ValueError(f"That is more than {MOST_PERIODS:,} periods. Narrow it with --from and --to.")
    return [*found, end]


def _next(time: float, unit: Unit, zone: tzinfo) -> float:
    local = datetime.fromtimestamp(time, zone)
    if unit == "hour":
        # Count elapsed time, so that the hour that repeats when summer time ends is a period of its own.
        return time // 1 - local.minute * 60 - local.second + 3600
    day = local.date() + timedelta(days=1)
    if unit == "month":
        day = (local.date().replace(day=28) + timedelta(days=4)).replace(day=1)
    return datetime(day.year, day.month, day.day, tzinfo=zone).timestamp()

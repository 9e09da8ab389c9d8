"""Recurring windows, which open on a cron schedule in a time zone."""

import math
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Annotated
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError
from pydantic import AfterValidator, Field

from sublet.api.units import parse_zone

_DAYS = ["SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"]
_DAY_RANGE = re.compile(r"([0-7]|[A-Z]{3})-([0-7]|[A-Z]{3})")


def _unwrapped(days: str) -> str:
    """Cron has no range across the end of the week, so `FRI-MON` is rewritten as `5-7,0-1`."""
    if match := _DAY_RANGE.fullmatch(days.upper()):
        first, last = (str(_DAYS.index(day)) if day in _DAYS else day for day in match.groups())
        if (first + last).isdecimal() and first > last:
            return f"{first}-7,0-{last}"
    return days


def _standard_cron(cron: str) -> str:
    *times, days = cron.split()
    return " ".join([*times, ",".join(map(_unwrapped, days.split(",")))])


def _valid_cron(cron: str) -> str:
    if len(cron.split()) != 5:
        raise ValueError(
            f"{cron!r} does not have five fields: minute, hour, day of month, month, day of week"
        )
    try:
        CronSim(_standard_cron(cron), datetime(2000, 1, 1, tzinfo=UTC))
    except CronSimError as error:
        raise ValueError(f"{cron!r} is not a cron expression: {str(error).lower()}") from None
    return cron


Cron = Annotated[str, Field(max_length=200), AfterValidator(_valid_cron)]
TimeZone = Annotated[str, Field(max_length=64), AfterValidator(lambda name: parse_zone(name).key)]


def window_at(cron: str, zone: str, duration_s: float, time: float) -> tuple[bool, float]:
    """Whether the window is open, and the next time at which that may change.

    The duration is elapsed time, so when clocks change, a window still opens once and keeps its length.
    """
    opens = next(
        (start for start in _starts(cron, zone, time - duration_s) if start + duration_s > time), math.inf
    )
    return (True, opens + duration_s) if opens <= time else (False, opens)


def _starts(cron: str, zone: str, after: float) -> Iterator[float]:
    return (
        start.timestamp()
        for start in CronSim(_standard_cron(cron), datetime.fromtimestamp(after, ZoneInfo(zone)))
    )

"""Reads past arrivals from CSV."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from sublet.adapters.files.arrivals.history import Arrival, ArrivalHistory
from sublet.adapters.files.errors import BadInputError, Problem, Problems
from sublet.adapters.files.fields import Timestamp, parse_memory_size, parse_moment, require, take
from sublet.adapters.files.formats.csv_table import Columns, rows_in
from sublet.api.units import parse_duration, parse_quantity

_RESOURCES = {"cpu": parse_quantity, "memory": parse_memory_size}
_REQUIRED = ("arrival", "duration")
_ALL = (*_REQUIRED, *_RESOURCES)
_ARRIVAL_NAMES = ("arrival time", "arrival s", "submit", "start", "start time", "timestamp", "time")
_SYNONYMS = dict.fromkeys(_ARRIVAL_NAMES, "arrival") | {
    "duration s": "duration",
    "duration (s)": "duration",
    "duration seconds": "duration",
    "cores": "cpu",
    "cpus": "cpu",
    "mem": "memory",
}
_COLUMNS = Columns(_REQUIRED, known=_ALL, numeric=_ALL, synonyms=_SYNONYMS)
_RECENT_DAY_NUMBERS = range(40_000, 55_000)
"""A spreadsheet's serial day numbers for the years 2009 to 2050."""
_MOST_DAYS = 1000


def read(path: Path, lines: list[str], requests: Mapping[str, float]) -> ArrivalHistory:
    arrivals: list[Arrival] = []
    with Problems() as problems:
        for line, row in rows_in(lines, _COLUMNS, partial(problems.add, path)):
            try:
                arrivals.append(_arrival(line, row, requests))
            except ValueError as error:
                problems.add(path, line, str(error))
    if not arrivals:
        raise BadInputError(Problem(path, None, "There are no arrivals: no row follows the header."))
    has_timestamps = isinstance(arrivals[0].time, Timestamp)
    if odd := next((each for each in arrivals if isinstance(each.time, Timestamp) != has_timestamps), None):
        message = "arrival: seconds and timestamps are mixed. Use one or the other in every row."
        raise BadInputError(Problem(path, odd.line, message))
    if _are_day_numbers([each.time for each in arrivals]):
        message = (
            "arrival: these look like a spreadsheet's day numbers. "
            "Format the column as date and time, or count seconds from 0."
        )
        raise BadInputError(Problem(path, arrivals[0].line, message))
    return ArrivalHistory(arrivals, [])


def _are_day_numbers(times: list[float]) -> bool:
    """Whether these look like serial day numbers. Read as seconds, a month would last half a minute."""
    first = min(times)
    last = max(times)
    return int(first) in _RECENT_DAY_NUMBERS and 0 < last - first < _MOST_DAYS and any(t % 1 for t in times)


def _arrival(line: int, row: dict[str, Any], requests: Mapping[str, float]) -> Arrival:
    require(row, _REQUIRED)
    time = take(row, "arrival", parse_moment)
    duration = take(row, "duration", parse_duration)
    own = {name: take(row, name, parse) for name, parse in _RESOURCES.items() if name in row}
    return Arrival(time, duration, {**requests, **own} if own else requests, line)

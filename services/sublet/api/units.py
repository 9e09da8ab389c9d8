"""Parses and formats the quantities, durations and times in events and policies."""

import json
import math
import re
from datetime import UTC, datetime, tzinfo
from decimal import Decimal
from functools import lru_cache
from typing import Annotated
from zoneinfo import ZoneInfo

from pydantic import Field, PlainValidator, StringConstraints, WithJsonSchema

_NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)"

_SUFFIXES = {
    **{suffix: Decimal(1000) ** power for power, suffix in enumerate(["n", "u", "m", "", *"kMGTPE"], -3)},
    **{f"{prefix}i": Decimal(1024) ** power for power, prefix in enumerate("KMGTPE", 1)},
}
_QUANTITY = re.compile(rf"^([+-]?{_NUMBER}(?:[eE][+-]?[0-9]{{1,2}})?)([KMGTPE]i|[numkMGTPE]?)$")

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_SPAN = re.compile(rf"({_NUMBER})(ms|s|m|h|d)")
_DURATION = re.compile(rf"^-?(?:{_NUMBER}|(?:{_SPAN.pattern})+)$")

_LONGEST_TEXT = 64
LARGEST_QUANTITY = 2**63
LONGEST_NAME = 253
_LONGEST_DURATION_S = 100 * 365 * 86400
_LATEST_TIME = datetime(9000, 1, 1, tzinfo=UTC).timestamp()  # Leaves room to add any duration.


def parse_quantity(value: object) -> float:
    """Cores, bytes or a count, from a number or a Kubernetes quantity such as `500m` or `2Gi`."""
    number = _quantity_in(value) if isinstance(value, str) and len(value) <= _LONGEST_TEXT else value
    return _bounded(number, value, "a quantity, such as 2, 500m or 4Gi", LARGEST_QUANTITY)


@lru_cache(maxsize=1024)  # A stream of events repeats a few sizes, and exact arithmetic is slow.
def _quantity_in(text: str) -> float | None:
    match = _QUANTITY.match(text.strip())
    return float(Decimal(match[1]) * _SUFFIXES[match[2]]) if match else None


def parse_memory(value: object) -> float:
    if isinstance(value, str) and value.endswith("m"):
        raise ValueError(f"{quoted(value)} means thousandths of a byte. Write M or Mi")
    return parse_quantity(value)


def parse_duration(value: object) -> float:
    """Seconds, from a number or a string such as `90s`, `3m` or `1h30m`."""
    number = value
    if isinstance(value, str) and len(value) <= _LONGEST_TEXT and _DURATION.match(text := value.strip()):
        spans = _SPAN.findall(text) or [(text.lstrip("-"), "s")]
        seconds = sum(float(amount) * _SECONDS[unit] for amount, unit in spans)
        number = -seconds if text.startswith("-") else seconds
    return _bounded(number, value, "a duration, such as 90, 90s or 1h30m", _LONGEST_DURATION_S)


def _bounded(number: object, written: object, expected: str, largest: int) -> float:
    if type(number) is int and 0 <= number <= largest:
        return number
    if isinstance(number, float) and 0 <= number <= largest:
        return int(number) if number.is_integer() else float(number)
    if isinstance(number, bool) or not isinstance(number, int | float) or number != number:
        raise ValueError(f"{quoted(written)} is not {expected}")
    raise ValueError(f"{quoted(written)} is {'negative' if number < 0 else 'too large'}")


def quoted(value: object) -> str:
    """Shows a JSON or YAML value in an error message: shortened, and on one line."""
    match value:
        case dict():
            return "a mapping"
        case list():
            return "a list"
        case None | bool():
            return json.dumps(value)
        case float() if math.isnan(value):
            return "NaN"
        case int() if abs(value) >= 10**_LONGEST_TEXT:
            return "a number of that length"
        case str():
            text = value if len(value) <= _LONGEST_TEXT else f"{value[:_LONGEST_TEXT]}..."
            return json.dumps(text, ensure_ascii=not text.isprintable())
    return f"{value!s:.{_LONGEST_TEXT}}"


def format_duration(seconds: float) -> str:
    """The spelling that `parse_duration` reads back, to the millisecond: 5400 is `1h30m`."""
    minutes, rest = divmod(round(seconds, 3), 60)
    parts = zip((*divmod(int(minutes), 60), round(rest, 3)), "hms", strict=True)
    return "".join(f"{amount:.15g}{unit}" for amount, unit in parts if amount) or "0s"


def format_quantity(resource: str, amount: float) -> str:
    """Bytes are shown in GiB, as in `1.5Gi`."""
    in_bytes = resource.partition("@")[0] in ("memory", "ephemeral-storage")
    return f"{round(amount / 2**30, 3):.15g}Gi" if in_bytes else f"{amount:.15g}"


def format_bytes(size: float) -> str:
    """The spelling that `parse_quantity` reads back, to three decimals: `384Mi`."""
    unit, name = next((each for each in ((2**30, "Gi"), (2**20, "Mi")) if size >= each[0]), (2**10, "Ki"))
    return f"{round(size / unit, 3):.15g}{name}"


def to_datetime(seconds: float) -> datetime:
    """The moment that lies `seconds` after the Unix epoch. Inside Sublet, every time is such a number."""
    return datetime.fromtimestamp(seconds, UTC)


def parse_time(value: object, assumed_zone: tzinfo | None = None) -> float:
    """Unix time from an RFC 3339 string. The string may omit its zone only if `assumed_zone` is given."""
    try:
        moment = datetime.fromisoformat(value.upper() if isinstance(value, str) else "")
    except ValueError:
        raise ValueError(f"{quoted(value)} is not a time, such as 2026-01-31T08:00:00Z") from None
    if moment.tzinfo is None:
        if assumed_zone is None:
            raise ValueError(f"{quoted(value)} has no time zone, such as Z or +01:00")
        moment = moment.replace(tzinfo=assumed_zone)
    if not 0 <= (seconds := moment.timestamp()) < _LATEST_TIME:
        raise ValueError(f"{quoted(value)} is not between the years 1970 and 9000")
    return seconds


def parse_zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(f"{name!r} is not a time zone, such as Europe/Paris") from None


def format_time(seconds: float) -> str:
    """RFC 3339 with a fixed length, so that sorting the strings sorts the times."""
    return to_datetime(seconds).isoformat(timespec="microseconds").replace("+00:00", "Z")


def _number_or(pattern: re.Pattern[str]) -> WithJsonSchema:
    return WithJsonSchema(
        {"anyOf": [{"type": "number", "minimum": 0}, {"type": "string", "pattern": pattern.pattern}]}
    )


Quantity = Annotated[float, PlainValidator(parse_quantity), _number_or(_QUANTITY)]
Memory = Annotated[float, PlainValidator(parse_memory), _number_or(_QUANTITY)]
Duration = Annotated[float, PlainValidator(parse_duration), _number_or(_DURATION)]
Name = Annotated[str, StringConstraints(min_length=1, max_length=LONGEST_NAME)]
Priority = Annotated[int, Field(ge=-(2**31), lt=2**31)]
Quantities = dict[Name, Quantity]

"""Formats names, numbers and times for people. A name may hold any character, and must stay text."""

import textwrap
from collections.abc import Iterable
from datetime import datetime, tzinfo

from sublet.api.units import format_duration

LINE_WIDTH = 100

_MOST_NAMES = 5


def printable(text: str) -> str:
    """Escape line breaks, terminal controls and changes of writing direction, as in `\\n` and `\\x1b`."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def wrapped(*paragraphs: str) -> str:
    return "\n".join(textwrap.fill(each, LINE_WIDTH, break_on_hyphens=False) for each in paragraphs)


def timestamp(time: float, zone: tzinfo) -> str:
    return f"{datetime.fromtimestamp(time, zone):%Y-%m-%d %H:%M:%S %Z}"


def duration(seconds: float) -> str:
    return format_duration(round(max(0, seconds)))


def number(amount: float) -> str:
    return f"{amount:z,.3f}".rstrip("0").rstrip(".")


def counted(amount: float, noun: str) -> str:
    return f"{number(amount)} {noun}{'' if amount == 1 else 's'}"


def listed(names: Iterable[str]) -> str:
    """Join names as in "a, b and c". A long list ends in "and 12 more"."""
    every = list(names)
    if len(every) > _MOST_NAMES:
        every[_MOST_NAMES - 1 :] = [f"{len(every) - _MOST_NAMES + 1:,} more"]
    return " and ".join(filter(None, [", ".join(every[:-1]), *every[-1:]]))

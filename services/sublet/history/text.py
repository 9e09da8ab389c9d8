"""Names, numbers and times, as they are shown. A name may hold anything, and must stay text."""

import csv
import io
from collections.abc import Iterable, Sequence
from datetime import datetime, tzinfo
from typing import get_args

from sublet.api.events import Eviction, Notice
from sublet.api.units import format_duration
from sublet.controllers.framework.balancing import Overload

Cell = str | float | None

_FORMULA_SIGNS = ("=", "+", "-", "@")
_MOST_NAMES = 5


def plain(text: str) -> str:
    """With line breaks, terminal escapes and changes of direction spelt out, as in `\\n` and `\\x1b`."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def moment(time: float, zone: tzinfo) -> str:
    return f"{datetime.fromtimestamp(time, zone):%Y-%m-%d %H:%M:%S %Z}"


def span(seconds: float) -> str:
    return format_duration(round(max(0, seconds)))


def number(amount: float) -> str:
    return f"{amount:z,.3f}".rstrip("0").rstrip(".")


def counted(amount: float, noun: str) -> str:
    return f"{number(amount)} {noun}{'' if amount == 1 else 's'}"


def listed(names: Iterable[str]) -> str:
    every = list(names)
    if len(every) > _MOST_NAMES:
        every[_MOST_NAMES - 1 :] = [f"{len(every) - _MOST_NAMES + 1:,} more"]
    return " and ".join(filter(None, [", ".join(every[:-1]), *every[-1:]]))


def table(headings: Sequence[str], rows: Iterable[Sequence[Cell]], decimals: int | None = None) -> str:
    """Numbers go to the right, and `None` is a question mark."""
    cells = list(rows)
    lines = [list(headings), *([_shown(cell, decimals) for cell in row] for row in cells)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    sides = ["<" if any(isinstance(row[n], str) for row in cells) else ">" for n in range(len(headings))]
    layouts = [f"{side}{width}" for side, width in zip(sides, widths, strict=True)]
    return "\n".join("  ".join(map(format, line, layouts)).rstrip() for line in lines)


def as_csv(headings: Sequence[str], rows: Iterable[Sequence[Cell]]) -> str:
    """Text that a spreadsheet would take for a formula gets an apostrophe before it."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(headings)
    writer.writerows([_defused(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    return text.getvalue()


def _shown(cell: Cell, decimals: int | None) -> str:
    if cell is None:
        return "?"
    if isinstance(cell, str):
        return plain(cell)
    return number(cell) if decimals is None else f"{cell:z,.{decimals}f}"


def _defused(text: str) -> str:
    return f"'{plain(text)}" if text.lstrip().startswith(_FORMULA_SIGNS) else plain(text)


def author_of(event: Notice | Eviction) -> str:
    """For whom, or by whom, a worker is taken away."""
    return event.claimant or ("the balancer" if event.reason in get_args(Overload) else "Sublet")

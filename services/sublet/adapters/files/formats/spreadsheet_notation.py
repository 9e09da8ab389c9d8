"""Reads numbers and dates as spreadsheets write them in any locale, and refuses what is ambiguous.

A file does not name its locale, so the decimal mark and the order of day and month are inferred from its
cells. dateutil and Babel do not fit: they guess at ambiguous cells, or need to be told the locale.
"""

import re
from collections.abc import Iterable
from functools import cached_property
from itertools import islice
from typing import Any

from sublet.api.units import quoted

_ONE_MARK = re.compile(r"[0-9]+([.,])[0-9]+")
_NUMBER = re.compile(
    r"(?P<sign>[+-]?)(?P<digits>[0-9.,'\u2019\s]*[0-9])\s*(?P<unit>[eE][+-]?[0-9]+|[a-zA-Z]*)"
)
_AMBIGUOUS = re.compile(r"[1-9][0-9]{0,2}([.,])[0-9]{3}")
_DIGITS = {
    point: re.compile(
        rf"(?P<whole>[0-9]*|[1-9][0-9]{{0,2}}(?:[{other}'\u2019\s][0-9]{{2,3}})*[{other}'\u2019\s][0-9]{{3}})"
        rf"(?:[{point}](?P<fraction>[0-9]+))?"
    )
    for point, other in (".,", ",.")
}
_ELAPSED = re.compile(r"([0-9]{1,6}):([0-5][0-9]):([0-5][0-9](?:[.,][0-9]+)?)")
_DATE = re.compile(
    r"(?P<first>[0-9]{1,4})(?P<mark>[./-])(?P<second>[0-9]{1,2})(?P=mark)(?P<third>[0-9]{4}|[0-9]{1,2})"
    r"(?:[,T\s]+(?P<hour>[0-9]{1,2})(?P<rest>:[0-9]{2}(?::[0-9]{2}(?:[.,][0-9]+)?)?)\s*(?P<half>[AP]M)?"
    r"\s*(?:UTC|GMT)?(?P<zone>Z|[+-][0-9:]{2,5})?)?",
    re.IGNORECASE,
)
_MOST_SAMPLES = 50_000


class Notation:
    """How one file writes its values. An ambiguous cell is read in the style of the unambiguous ones."""

    def __init__(self, delimiter: str, samples: Iterable[str]) -> None:
        # Spreadsheets separate cells with semicolons in locales whose decimal mark is a comma.
        self._usual_point = "," if delimiter == ";" else "."
        self._unread_samples = samples

    def read(self, cell: str) -> float | str:
        """A number, or a quantity or time as `api.units` spells it. Any other text is returned unchanged."""
        if cell.isdecimal() and len(cell) < 20:
            return int(cell)
        if (plain := _ONE_MARK.fullmatch(cell)) and (
            not _AMBIGUOUS.fullmatch(cell) or self._point_for(plain) == plain[1]
        ):
            return float(cell.replace(",", "."))
        if date := _DATE.fullmatch(cell):
            return self._iso_time(date)
        if number := _NUMBER.fullmatch(cell.replace("\N{MINUS SIGN}", "-")):
            return self._number(number)
        if elapsed := _ELAPSED.fullmatch(cell):
            return int(elapsed[1]) * 3600 + int(elapsed[2]) * 60 + float(elapsed[3].replace(",", "."))
        return cell

    def read_fields(self, row: dict[str, Any], fields: Iterable[str]) -> dict[str, Any]:
        """Replace the cells of these fields, where the row has them. An error names the field."""
        for field in fields:
            if field in row:
                try:
                    row[field] = self.read(row[field])
                except ValueError as error:
                    raise ValueError(f"{field}: {error}") from None
        return row

    def _number(self, number: re.Match[str]) -> float | str:
        sign, digits, unit = number.groups()
        ambiguous = None if unit[1:].lstrip("+-").isdigit() else _AMBIGUOUS.fullmatch(digits)
        for point in self._point_for(ambiguous) if ambiguous else ".,":
            if parts := _DIGITS[point].fullmatch(digits):
                whole = "".join(filter(str.isdigit, parts["whole"]))
                text = f"{sign}{whole}.{parts['fraction']}" if parts["fraction"] else f"{sign}{whole}"
                try:
                    return float(text + unit) if parts["fraction"] or unit else int(text)
                except ValueError:
                    return text + unit
        return number[0]

    def _point_for(self, number: re.Match[str]) -> str:
        digits = number[0]
        mark = number[1]
        if len(self._points) == 1:
            return self._points
        if not self._points and mark == self._usual_point:
            return mark
        thousands = digits.replace(mark, "")
        decimal = digits.replace(mark, self._usual_point)
        raise ValueError(
            f"{quoted(digits)} could have thousands or decimals. Write {thousands} or {decimal}0."
        )

    def _iso_time(self, date: re.Match[str]) -> str:
        year = date["first"]
        month = date["second"]
        day = date["third"]
        if len(year) < 4:
            year = day if len(day) == 4 else f"20{day}"
            day, month = (date["first"], month) if self._is_day_first(date) else (month, date["first"])
        hour = int(date["hour"] or 0)
        if date["half"]:
            hour = hour % 12 + (12 if date["half"].upper() == "PM" else 0)
        return f"{year}-{month:0>2}-{day:0>2}T{hour:02}{date['rest'] or ':00'}{date['zone'] or ''}"

    def _is_day_first(self, date: re.Match[str]) -> bool:
        if len(self._day_orders) == 1:
            return True in self._day_orders
        if not self._day_orders and (date["mark"] == "." or int(date["first"]) == int(date["second"])):
            return True
        raise ValueError(
            f"{quoted(date[0])} could start with the day or the month. Write it as 2026-01-31 08:00."
        )

    @cached_property
    def _samples(self) -> list[str]:
        informative = (cell for cell in map(str.strip, self._unread_samples) if cell and not cell.isdecimal())
        return list(islice(informative, _MOST_SAMPLES))

    @cached_property
    def _points(self) -> str:
        """The decimal marks that are proven by unambiguous cells, such as 0,5 or 1.234.567."""
        numbers = (number["digits"] for number in map(_NUMBER.fullmatch, self._samples) if number)
        fitting = ([point for point, pattern in _DIGITS.items() if pattern.fullmatch(n)] for n in numbers)
        return "".join({points[0] for points in fitting if len(points) == 1})

    @cached_property
    def _day_orders(self) -> set[bool]:
        """Whether the day comes first, for each order that a day above 12 proves."""
        dates = [date for date in map(_DATE.fullmatch, self._samples) if date and len(date["first"]) < 4]
        return {
            int(date["first"]) > 12 for date in dates if max(int(date["first"]), int(date["second"])) > 12
        }

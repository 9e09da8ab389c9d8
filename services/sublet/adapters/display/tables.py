"""Lays out every table that a command prints: as aligned text with rich, or as CSV."""

import csv
import io
from collections.abc import Iterable, Sequence

from sublet.adapters.display.text import number, printable

Cell = str | float | None

_FORMULA_SIGNS = ("=", "+", "-", "@")
_NO_WIDTH_LIMIT = 10**9
_RULES = "    \n    \n----\n    \n----\n    \n    \n    \n"
"""A rich box with no borders, and dashes below the headings and between sections."""


def table(
    headings: Sequence[str],
    *sections: Iterable[Sequence[Cell]],
    ruled: bool = False,
    align: str | None = None,
    decimals: int | None = None,
) -> str:
    """Return the rows of all `sections` as plain text, which is the same on a terminal and in a pipe.

    No value is wrapped, cut or read as markup, and `None` is shown as a question mark. `align` has a `<` or
    a `>` for each column. By default, columns of text go to the left and columns of numbers to the right.
    """
    # Importing rich takes time that a command which prints JSON need not spend.
    from rich.box import Box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    grid = Table(box=Box(_RULES) if ruled else None, show_edge=False, pad_edge=False)
    grid.padding = (0, 1 if ruled else 2, 0, 0)
    blocks = [columns for rows in sections if (columns := list(zip(*rows, strict=True)))]
    for n, heading in enumerate(headings):
        is_left = align[n] == "<" if align else any(isinstance(c, str) for each in blocks for c in each[n])
        grid.add_column(Text(heading), justify="left" if is_left else "right", no_wrap=True)
    for columns in blocks:
        # One tall row for each section is laid out three times as fast as its rows one by one.
        cells = (Text("\n".join(_formatted(cell, decimals) for cell in column)) for column in columns)
        grid.add_row(*cells, end_section=True)
    lines = Console(width=_NO_WIDTH_LIMIT, height=1, legacy_windows=False).render_lines(grid, pad=False)
    return "\n".join("".join(segment.text for segment in line).rstrip() for line in lines)


def as_csv(headings: Sequence[str], rows: Iterable[Sequence[Cell]]) -> str:
    """Text that a spreadsheet would take for a formula gets an apostrophe before it."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(headings)
    writer.writerows([_escaped(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    return text.getvalue()


def _formatted(cell: Cell, decimals: int | None) -> str:
    if cell is None:
        return "?"
    if isinstance(cell, str):
        return printable(cell)
    return number(cell) if decimals is None else f"{cell:z,.{decimals}f}"


def _escaped(text: str) -> str:
    return f"'{printable(text)}" if text.lstrip().startswith(_FORMULA_SIGNS) else printable(text)

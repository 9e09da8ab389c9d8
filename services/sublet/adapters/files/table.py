"""The rows of a CSV file, whether a program wrote it or a spreadsheet saved it."""

import csv
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

from sublet.adapters.files.headers import possible_headers
from sublet.adapters.files.notation import Notation
from sublet.api.units import quoted
from sublet.api.validation import closest

Refuse = Callable[[int, str], None]


@dataclass(frozen=True, slots=True)
class Columns:
    required: tuple[str, ...]
    known: tuple[str, ...]
    """The required ones too. Any other column is ignored."""
    numeric: tuple[str, ...]
    """Those that hold numbers or dates. The first is a required one."""
    stand_ins: Mapping[str, str] = field(default_factory=dict)
    """Other names, each with the column that it means if that is missing. The best comes first."""

    def named_by(self, cells: list[str]) -> list[str]:
        names = [cell.strip().lstrip("# ").lower() for cell in cells]
        for written, meant in self.stand_ins.items():
            if meant not in names:
                names = [meant if re.sub("[_-]", " ", name) == written else name for name in names]
        return names


class _Header(NamedTuple):
    columns: Columns
    line: int
    delimiter: str
    names: list[str]

    @property
    def known(self) -> int:
        return len(set(self.names).intersection(self.columns.known))


def rows_in(lines: list[str], columns: Columns, refuse: Refuse) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each row with its first line, and with no entry for an empty cell."""
    header = max(
        _possible_headers(lines, columns), key=lambda each: each.known, default=_Header(columns, 1, ",", [])
    )
    if complaints := list(_complaints_about(header)):
        for complaint in complaints:
            refuse(header.line, complaint)
        return
    known = [(name, index) for index, name in enumerate(header.names) if name in columns.known]
    numeric = [(name, index) for name, index in known if name in columns.numeric]
    unchecked = _rows(lines, header, lambda line, message: None)
    notation = Notation(header.delimiter, (cells[index] for _, cells in unchecked for _, index in numeric))
    for line, cells in _rows(lines, header, refuse):
        row: dict[str, Any] = {name: cell for name, index in known if (cell := cells[index].strip())}
        try:
            for name, _ in numeric:
                if name in row:
                    row[name] = notation.read(row[name])
        except ValueError as error:
            refuse(line, f"{name}: {error}")
        else:
            yield line, row


def misspellings(written: Collection[str], known: Iterable[str]) -> Iterator[tuple[str, str]]:
    """(written, meant) for names that would otherwise be ignored as extra ones."""
    unknown = [name for name in written if name not in known]
    for meant in known:
        if meant not in written and (name := closest(meant, unknown, likeness=0.8)):
            yield name, meant


def _possible_headers(lines: list[str], columns: Columns) -> Iterator[_Header]:
    for line, delimiter, cells in possible_headers(lines):
        yield _Header(columns, line, delimiter, columns.named_by(cells))


def _complaints_about(header: _Header) -> Iterator[str]:
    required, known = header.columns.required, header.columns.known
    if header.known == 0:
        yield f"There is no header with the columns {', '.join(required)}."
        return
    misspelt = {meant: written for written, meant in misspellings(header.names, known)}
    extra = [name for name in header.names if name not in known]
    for name in known:
        if header.names.count(name) > 1:
            yield f"There is more than one column {name}."
        elif name in required and name not in header.names:
            written = closest(name, extra, likeness=0.4)
            yield f"The column {name} is missing." + (
                f" Is it {quoted(written)}? Rename it." if written else ""
            )
        elif name in misspelt:
            yield f'The column {quoted(misspelt[name])} would be ignored. Name it "{name}", or remove it.'


def _rows(lines: list[str], header: _Header, refuse: Refuse) -> Iterator[tuple[int, list[str]]]:
    """Each row that holds data, with its first line and as many cells as the header has."""
    # One cell clears most rows of being filler, which is far quicker than a look at all of them.
    width, number_at = len(header.names), header.names.index(header.columns.numeric[0])
    rest = (f"{text}\n" for text in islice(lines, header.line, None))
    reader = csv.reader(rest, delimiter=header.delimiter, skipinitialspace=True)
    next_line = header.line + 1
    try:
        for cells in reader:
            last_line = header.line + reader.line_num
            if last_line == len(lines) and cells and cells[-1].endswith("\n"):
                raise csv.Error  # Strict mode would say so too, but it refuses a space after a quoted cell.
            line, next_line = next_line, last_line + 1
            if len(cells) != width:
                if _is_filler(cells, header):
                    continue
                if "".join(cells[width:]).strip():
                    refuse(line, _too_many_cells(cells, header))
                    continue
                cells += [""] * (width - len(cells))
            if cells[number_at][:1].isdigit() or not _is_filler(cells, header):
                yield line, cells
    except csv.Error:
        refuse(next_line, "A cell never ends. Look for a quotation mark that is not closed.")


def _is_filler(cells: list[str], header: _Header) -> bool:
    """An empty row, a comment, or the header once more."""
    filled = [cell.strip() for cell in cells if cell.strip()]
    is_comment = 0 < len(filled) < len(header.columns.required) and filled[0].startswith("#")
    return not filled or is_comment or header.columns.named_by(cells) == header.names


def _too_many_cells(cells: list[str], header: _Header) -> str:
    return (
        f"This row has {len(cells)} cells, but the header has {len(header.names)}. "
        f"Put quotation marks around a value that holds {quoted(header.delimiter)}."
    )

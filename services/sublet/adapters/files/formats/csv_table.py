"""Reads the rows of a CSV file, whether a program wrote it or a spreadsheet saved it."""

import csv
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

from sublet.adapters.files.errors import Refuse
from sublet.adapters.files.formats.spreadsheet_notation import Notation
from sublet.api.units import quoted
from sublet.api.validation import closest

_DELIMITERS = ",;\t|"
_DECLARED_DELIMITER = re.compile(r'"?sep=(.)"?[,;\s]*', re.IGNORECASE)
_LONGEST_PREAMBLE_LINES = 100


@dataclass(frozen=True, slots=True)
class Columns:
    required: tuple[str, ...]
    known: tuple[str, ...]
    """All columns that are read, including the required ones. Any other column is ignored."""
    numeric: tuple[str, ...]
    """The columns that hold numbers or dates. The first of them must be a required one."""
    synonyms: Mapping[str, str] = field(default_factory=dict)
    """Maps other names to the column that they stand for if it is missing, in order of preference."""

    def named_by(self, cells: list[str]) -> list[str]:
        names = [cell.strip().lstrip("# ").lower() for cell in cells]
        for written, meant in self.synonyms.items():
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
    """Each row with the number of its first line. Empty cells are left out."""
    headers = (_Header(columns, n, by, columns.named_by(cells)) for n, by, cells in possible_headers(lines))
    header = max(headers, key=lambda each: each.known, default=_Header(columns, 1, ",", []))
    if errors := list(_errors_in(header)):
        for message in errors:
            refuse(header.line, message)
        return
    known = [(name, index) for index, name in enumerate(header.names) if name in columns.known]
    numeric = {name: index for name, index in known if name in columns.numeric}
    unchecked = _rows(lines, header, lambda line, message: None)
    notation = Notation(header.delimiter, (cells[i] for _, cells in unchecked for i in numeric.values()))
    for line, cells in _rows(lines, header, refuse):
        row = {name: cell for name, index in known if (cell := cells[index].strip())}
        try:
            yield line, notation.read_fields(row, numeric)
        except ValueError as error:
            refuse(line, str(error))


def possible_headers(lines: list[str]) -> Iterator[tuple[int, str, list[str]]]:
    """Each (line number, delimiter, cells) that could be the header, since a title may stand above it."""
    declared = _DECLARED_DELIMITER.fullmatch(lines[0]) if lines else None
    for line, text in enumerate(lines[:_LONGEST_PREAMBLE_LINES], 1):
        for delimiter in declared[1] if declared else _DELIMITERS:
            try:
                cells = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])
            except (csv.Error, ValueError):
                continue
            yield line, delimiter, cells


def misspellings(written: Collection[str], known: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Pairs of (written, meant) for names that look misspelt, and would otherwise be ignored."""
    unknown = [name for name in written if name not in known]
    for meant in known:
        if meant not in written and (name := closest(meant, unknown, likeness=0.8)):
            yield name, meant


def _errors_in(header: _Header) -> Iterator[str]:
    required = header.columns.required
    known = header.columns.known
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
            hint = f" Is it {quoted(written)}? Rename it." if written else ""
            yield f"The column {name} is missing.{hint}"
        elif name in misspelt:
            yield f'The column {quoted(misspelt[name])} would be ignored. Name it "{name}", or remove it.'


def _rows(lines: list[str], header: _Header, refuse: Refuse) -> Iterator[tuple[int, list[str]]]:
    """Each row that holds data, with its first line and as many cells as the header has."""
    # A row whose first numeric cell starts with a digit is data. That test is far quicker than `_is_filler`.
    width = len(header.names)
    number_at = header.names.index(header.columns.numeric[0])
    rest = (f"{text}\n" for text in islice(lines, header.line, None))
    reader = csv.reader(rest, delimiter=header.delimiter, skipinitialspace=True)
    next_line = header.line + 1
    try:
        for cells in reader:
            last_line = header.line + reader.line_num
            if last_line == len(lines) and cells and cells[-1].endswith("\n"):
                raise csv.Error  # An unclosed quote. Strict mode would also reject a space after a cell.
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
    """Whether the row is empty, a comment, or a repeat of the header."""
    filled = [cell.strip() for cell in cells if cell.strip()]
    is_comment = 0 < len(filled) < len(header.columns.required) and filled[0].startswith("#")
    return not filled or is_comment or header.columns.named_by(cells) == header.names


def _too_many_cells(cells: list[str], header: _Header) -> str:
    return (
        f"This row has {len(cells)} cells, but the header has {len(header.names)}. "
        f"Put quotation marks around a value that holds {quoted(header.delimiter)}."
    )

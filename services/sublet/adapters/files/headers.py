"""Where a table's header may be, behind whatever stands above it, and what parts its cells."""

import csv
import re
from collections.abc import Iterator

_DELIMITERS = ",;\t|"
_DECLARED_DELIMITER = re.compile(r'"?sep=(.)"?[,;\s]*', re.IGNORECASE)
_LONGEST_PREAMBLE_LINES = 100


def possible_headers(lines: list[str]) -> Iterator[tuple[int, str, list[str]]]:
    """Each with its line, its delimiter and its cells."""
    declared = _DECLARED_DELIMITER.fullmatch(lines[0]) if lines else None
    for line, text in enumerate(lines[:_LONGEST_PREAMBLE_LINES], 1):
        for delimiter in declared[1] if declared else _DELIMITERS:
            try:
                cells = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])
            except (csv.Error, ValueError):
                continue
            yield line, delimiter, cells

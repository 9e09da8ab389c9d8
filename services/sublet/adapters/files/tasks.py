"""Reads the tasks of `sublet submit --file`. They will really run, so an unknown field is an error."""

import csv
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from uuid import uuid4

from sublet.adapters.files.errors import BadInputError, Problem, Problems, Refuse
from sublet.adapters.files.formats.csv_table import possible_headers
from sublet.adapters.files.formats.json_lines import is_json_lines, objects_in
from sublet.adapters.files.formats.spreadsheet_notation import Notation
from sublet.adapters.files.formats.text import read_lines
from sublet.api.envelope import UnreadableError, validate
from sublet.api.events import Placement, TaskSubmitted
from sublet.api.gateway import why_too_large
from sublet.api.units import parse_memory, quoted
from sublet.api.validation import closest, did_you_mean

Row = dict[str, Any]

_RESOURCES = ("cpu", "memory")
_PLACEMENT = ("select", "count", "topology", "exclusive", "drainTimeout")
_NUMERIC = (*_RESOURCES, "priority", "maxAttempts", "timeout", "count", "drainTimeout")
_FIELDS = (
    *(field.alias or name for name, field in TaskSubmitted.model_fields.items() if name != "own_pod"),
    *_RESOURCES,
    *_PLACEMENT,
)
_FIELD_BY_SPELLING = {field.lower(): field for field in _FIELDS} | {"id": "task"}
_TOTALS = ("total", "totals", "grand total", "sum")


def read_tasks(path: Path, defaults: Mapping[str, Any]) -> list[TaskSubmitted]:
    """The tasks in the file's order. The format, JSON lines or CSV, is detected, so a pipe works too."""
    lines = read_lines(path)
    tasks = []
    line_of: dict[tuple[str, str], int] = {}
    read = _json_rows if is_json_lines(path, lines) else _table_rows
    with Problems() as problems:
        for line, row in read(lines, lambda line, message: problems.add(path, line, message)):
            try:
                tasks.append(task := task_from(row, defaults))
                if (first := line_of.setdefault((task.tenant, task.task), line)) != line:
                    raise ValueError(f"task: {quoted(task.task)} is also on line {first}.")
            except ValueError as error:
                problems.add(path, line, str(error))
    if not tasks:
        raise BadInputError(Problem(path, None, "There are no tasks."))
    return tasks


def task_from(row: Mapping[str, Any], defaults: Mapping[str, Any]) -> TaskSubmitted:
    """Build a task, or raise `ValueError`. Fields of `requests` and `placement` may be at the top level."""
    fields = {"task": uuid4().hex, **defaults, **row}
    if isinstance(requests := row.get("requests", {}), dict):
        fields["requests"] = _among(_RESOURCES, defaults) | requests | _among(_RESOURCES, row)
    if isinstance(written := row.get("placement", {}), dict):
        placement = _among(_PLACEMENT, defaults) | _placement_from(written) | _among(_PLACEMENT, row)
        fields["placement"] = placement or None
    try:
        task = validate(TaskSubmitted, fields)
        message = why_too_large("payload", task.payload)
    except UnreadableError as error:
        raise ValueError(str(error)) from None
    except TypeError as error:
        raise ValueError(f"payload cannot be written as JSON: {error}.") from None
    if message:
        raise ValueError(message)
    try:
        parse_memory((fields["requests"] or {}).get("memory", 0))
    except ValueError as error:
        raise ValueError(f"memory: {error}.") from None
    # Columns that only say "one worker, not exclusive" do not ask for a dedicated worker.
    is_ordinary = "placement" not in row and task.placement == Placement()
    return task.model_copy(update={"placement": None}) if is_ordinary else task


def _among(names: tuple[str, ...], fields: Mapping[str, Any]) -> Row:
    return {name: fields[name] for name in names if name in fields}


def _placement_from(written: Row) -> Row:
    for name in written:
        if _field_for(name) not in _PLACEMENT:
            hint = did_you_mean(closest(name, _PLACEMENT))
            raise ValueError(f"{quoted(name)} is not a field of a placement.{hint}")
    return {_field_for(name) or name: value for name, value in written.items() if value is not None}


def _field_for(written: str) -> str | None:
    return _FIELD_BY_SPELLING.get("".join(filter(str.isalnum, written)).lower())


def _errors_in(names: list[str]) -> Iterator[str]:
    fields = [_field_for(name) for name in names]
    for index, (name, field) in enumerate(zip(names, fields, strict=True)):
        if field is None:
            hint = did_you_mean(closest(name, _FIELDS)) or " What the worker needs goes in payload."
            yield f"{quoted(name)} is not a field of a task.{hint}"
        elif field in fields[:index]:
            yield f"{field} is given twice."


def _json_rows(lines: list[str], refuse: Refuse) -> Iterator[tuple[int, Row]]:
    for line, row in objects_in(lines, refuse):
        if message := next(_errors_in(list(row)), None):
            refuse(line, message)
        else:
            yield line, {_field_for(name) or name: value for name, value in row.items() if value is not None}


def _table_rows(lines: list[str], refuse: Refuse) -> Iterator[tuple[int, Row]]:
    start, delimiter, header = max(
        ((line, by, [cell.strip() for cell in cells]) for line, by, cells in possible_headers(lines)),
        key=lambda each: sum(map(bool, map(_field_for, each[2]))),
        default=(1, ",", []),
    )
    fields = [_field_for(name) for name in header]
    errors = list(_errors_in([name for name in header if name]))
    if errors or not any(fields):
        for message in errors if any(fields) else ["There is no header, such as task,tenant,payload."]:
            refuse(start, message)
        return
    rows = []
    for line, cells in _cells(lines, start, delimiter, refuse):
        if [_field_for(cell) for cell in cells] == fields and sum(map(bool, fields)) > 1:
            continue  # The header is repeated, as happens when files are concatenated.
        filled = {index: cell for index, cell in enumerate(cells) if cell.strip()}
        row = {field: filled[index] for index, field in enumerate(fields) if field and index in filled}
        if len(row) < len(filled):
            advice = f"Put quotation marks around a value that holds {quoted(delimiter)}."
            refuse(line, f"A cell has no column. {advice}")
        elif len(cells) == 1 < len(fields) and filled:
            refuse(line, f"This row has one cell, but the header has {len(fields)}.")
        elif filled and cells[0].strip(" :").lower() in _TOTALS and "payload" not in row:
            refuse(line, "This looks like a row of totals. Remove it, or give the task another name.")
        elif filled:
            rows.append((line, row))
    notation = Notation(delimiter, (row[name] for _, row in rows for name in _NUMERIC if name in row))
    for line, row in rows:
        trimmed = {name: cell if name == "payload" else cell.strip() for name, cell in row.items()}
        try:
            yield line, notation.read_fields(trimmed, [name for name in row if name in _NUMERIC])
        except ValueError as error:
            refuse(line, str(error))


def _cells(lines: list[str], start: int, delimiter: str, refuse: Refuse) -> Iterator[tuple[int, list[str]]]:
    """Each row after line `start`, with the line on which it begins."""
    rest = (f"{text}\n" for text in lines[start:])
    reader = csv.reader(rest, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = start + 1
    try:
        for cells in reader:
            yield line, cells
            line = start + reader.line_num + 1
    except csv.Error:
        refuse(line, "A cell is too long or badly quoted. Inside quotation marks, write each one twice.")

"""Tasks for `sublet submit`, as JSON lines or CSV. They will really run, so no field is ignored."""

import csv
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any
from uuid import uuid4

from sublet.adapters.files.cells import parse_memory
from sublet.adapters.files.errors import BadInputError, Problem, Problems
from sublet.adapters.files.headers import possible_headers
from sublet.adapters.files.notation import Notation
from sublet.adapters.files.records import NOT_ONE_A_LINE, opens_a_document, records_in
from sublet.adapters.files.text import read_lines
from sublet.adapters.files.workload import json_lines
from sublet.api.envelope import UnreadableError, parse_object, validate
from sublet.api.events import Placement, TaskSubmitted
from sublet.api.gateway import why_too_large
from sublet.api.units import quoted
from sublet.api.validation import closest, did_you_mean

Row = dict[str, Any]
Refuse = Callable[[int, str], None]

_RESOURCES = ("cpu", "memory")
_PLACEMENT = ("select", "count", "topology", "exclusive", "drainTimeout")
_NUMERIC = (*_RESOURCES, "priority", "maxAttempts", "timeout", "count", "drainTimeout")
_FIELDS = (
    *(field.alias or name for name, field in TaskSubmitted.model_fields.items()),
    *_RESOURCES,
    *_PLACEMENT,
)
_FIELD_SPELT = {field.lower(): field for field in _FIELDS} | {"id": "task"}
_TOTALS = ("total", "totals", "grand total", "sum")


def read_tasks(path: Path, defaults: Mapping[str, Any]) -> list[TaskSubmitted]:
    """In the file's order. The content tells the format, so a pipe serves as well as a file."""
    lines, tasks, line_of = read_lines(path), [], dict[tuple[str, str], int]()
    read = _json_rows if json_lines.recognises(lines) or ".jsonl" in path.suffixes else _table_rows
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
    """From the event's fields. Those of `requests` and `placement` may stand alone. Raises `ValueError`."""
    fields = {"task": uuid4().hex, **defaults, **row}
    if isinstance(requests := row.get("requests", {}), dict):
        fields["requests"] = _among(_RESOURCES, defaults) | requests | _among(_RESOURCES, row)
    if isinstance(written := row.get("placement", {}), dict):
        placement = _among(_PLACEMENT, defaults) | _placement_from(written) | _among(_PLACEMENT, row)
        fields["placement"] = placement or None
    try:
        task = validate(TaskSubmitted, fields)
        complaint = why_too_large("payload", task.payload)
    except UnreadableError as error:
        raise ValueError(str(error)) from None
    except TypeError as error:
        raise ValueError(f"payload cannot be written as JSON: {error}.") from None
    if complaint:
        raise ValueError(complaint)
    try:
        parse_memory((fields["requests"] or {}).get("memory", 0))
    except ValueError as error:
        raise ValueError(f"memory: {error}.") from None
    # Columns that only say "one worker, not exclusive" are no wish for a worker of the task's own.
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
    return _FIELD_SPELT.get("".join(filter(str.isalnum, written)).lower())


def _complaints_about(names: list[str]) -> Iterator[str]:
    fields = [_field_for(name) for name in names]
    for index, (name, field) in enumerate(zip(names, fields, strict=True)):
        if field is None:
            hint = did_you_mean(closest(name, _FIELDS)) or " What the worker needs goes in payload."
            yield f"{quoted(name)} is not a field of a task.{hint}"
        elif field in fields[:index]:
            yield f"{field} is given twice."


def _json_rows(lines: list[str], refuse: Refuse) -> Iterator[tuple[int, Row]]:
    for line, text in records_in(lines):
        if opens_a_document(text):
            refuse(line, NOT_ONE_A_LINE)
            return
        try:
            row = parse_object(text.encode())
        except UnreadableError as error:
            refuse(line, str(error))
            continue
        if complaint := next(_complaints_about(list(row)), None):
            refuse(line, complaint)
        else:
            yield line, {_field_for(name) or name: value for name, value in row.items() if value is not None}


def _table_rows(lines: list[str], refuse: Refuse) -> Iterator[tuple[int, Row]]:
    start, delimiter, header = max(
        ((line, by, [cell.strip() for cell in cells]) for line, by, cells in possible_headers(lines)),
        key=lambda each: sum(map(bool, map(_field_for, each[2]))),
        default=(1, ",", []),
    )
    fields = [_field_for(name) for name in header]
    complaints = list(_complaints_about([name for name in header if name]))
    if complaints or not any(fields):
        for complaint in complaints if any(fields) else ["There is no header, such as task,tenant,payload."]:
            refuse(start, complaint)
        return
    rows = []
    for line, cells in _cells(lines, start, delimiter, refuse):
        if [_field_for(cell) for cell in cells] == fields and sum(map(bool, fields)) > 1:
            continue  # The header again, as in files that were joined.
        filled = {index: cell for index, cell in enumerate(cells) if cell.strip()}
        if any(index >= len(fields) or fields[index] is None for index in filled):
            refuse(
                line,
                f"A cell has no column. Put quotation marks around a value that holds {quoted(delimiter)}.",
            )
        elif len(cells) == 1 < len(fields) and filled:
            refuse(line, f"This row has one cell, but the header has {len(fields)}.")
        elif (
            filled
            and cells[0].strip(" :").lower() in _TOTALS
            and "payload" not in (fields[i] for i in filled)
        ):
            refuse(line, "This looks like a row of totals. Remove it, or give the task another name.")
        elif filled:
            rows.append((line, {fields[index] or "": cell for index, cell in filled.items()}))
    notation = Notation(delimiter, (row[name] for _, row in rows for name in _NUMERIC if name in row))
    for line, row in rows:
        try:
            yield line, {name: _value_of(name, cell, notation) for name, cell in row.items()}
        except ValueError as error:
            refuse(line, str(error))


def _value_of(field: str, cell: str, notation: Notation) -> object:
    if field not in _NUMERIC:
        return cell if field == "payload" else cell.strip()
    try:
        return notation.read(cell.strip())
    except ValueError as error:
        raise ValueError(f"{field}: {error}") from None


def _cells(lines: list[str], start: int, delimiter: str, refuse: Refuse) -> Iterator[tuple[int, list[str]]]:
    """Each row after line `start`, with the line on which it begins."""
    rest = (f"{text}\n" for text in lines[start:])
    reader, line = csv.reader(rest, delimiter=delimiter, skipinitialspace=True, strict=True), start + 1
    try:
        for cells in reader:
            yield line, cells
            line = start + reader.line_num + 1
    except csv.Error:
        refuse(line, "A cell is too long or badly quoted. Inside quotation marks, write each one twice.")

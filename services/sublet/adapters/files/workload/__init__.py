"""Reads the tasks that a simulation submits, from CSV, JSON lines or a Standard Workload Format log."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

from sublet.adapters.files.errors import Problems
from sublet.adapters.files.formats.csv_table import Columns, misspellings, rows_in
from sublet.adapters.files.formats.json_lines import is_json_lines, objects_in
from sublet.adapters.files.formats.text import read_lines
from sublet.adapters.files.workload import swf
from sublet.adapters.files.workload.builder import (
    DEFAULT_START,
    REQUIRED,
    Workload,
    WorkloadBuilder,
    WorkloadTask,
)
from sublet.api.events import TaskSubmitted
from sublet.api.policy import Policy
from sublet.api.units import quoted
from sublet.api.validation import did_you_mean

__all__ = ["DEFAULT_START", "Workload", "WorkloadTask", "read_workload"]

_COLUMNS = Columns(
    REQUIRED,
    known=(*REQUIRED, "cpu", "memory", "kind", "key", "pool", "priority"),
    numeric=("submit", "duration", "cpu", "memory", "priority"),
)
_POD_COLUMNS = Columns(
    REQUIRED, known=(*_COLUMNS.known, "count", "preemptible"), numeric=(*_COLUMNS.numeric, "count")
)
"""With a policy that has no selector, a table's columns of these names are somebody else's."""
_JSON_FIELDS = (*_COLUMNS.known, *(field.alias or name for name, field in TaskSubmitted.model_fields.items()))


def read_workload(path: Path, policy: Policy, start: float | None = None) -> Workload:
    """The tasks sorted by submission. The format is detected from the content, so a pipe works too.

    `start` is the time of `submit` 0. It defaults to the earliest timestamp, or else to `DEFAULT_START`.
    """
    lines = read_lines(path)
    with Problems() as problems, _collector_paused():
        tasks = WorkloadBuilder(path, policy, start, problems)
        if is_json_lines(path, lines):
            _read_json_lines(lines, tasks)
        elif swf.recognises(lines) or ".swf" in path.suffixes:
            swf.read(lines, tasks)
        else:
            for line, row in rows_in(
                lines, _POD_COLUMNS if policy.selector_pools_in else _COLUMNS, tasks.refuse
            ):
                tasks.add(line, row)
    return tasks.workload()


def _read_json_lines(lines: list[str], tasks: WorkloadBuilder) -> None:
    """Unlike a CSV row, a JSON line can hold any field of `task-submitted`."""
    for line, written in objects_in(lines, tasks.refuse):
        row = {field: value for field, value in written.items() if value is not None}
        if "id" not in row and "task" in row:
            row["id"] = row["task"]
        if message := _error_in(tuple(row)):
            tasks.refuse(line, message)
        else:
            tasks.add(line, row)


@lru_cache(maxsize=256)
def _error_in(fields: tuple[str, ...]) -> str | None:
    for written, meant in misspellings(fields, _JSON_FIELDS):
        return f"{quoted(written)} is not a field.{did_you_mean(meant)}"
    return None


@contextmanager
def _collector_paused() -> Iterator[None]:
    """The garbage collector's repeated scans of a million new tasks would double the reading time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()

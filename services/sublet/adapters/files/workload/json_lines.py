"""A workload with one JSON object a line, which can hold any field of `task-submitted`."""

from functools import lru_cache

from sublet.adapters.files.records import NOT_ONE_A_LINE, opens_a_document, records_in
from sublet.adapters.files.table import misspellings
from sublet.adapters.files.workload.tasks import COLUMNS, TaskList
from sublet.api.envelope import UnreadableError, parse_object
from sublet.api.events import TaskSubmitted
from sublet.api.units import quoted
from sublet.api.validation import did_you_mean

_FIELDS = (*COLUMNS, *(field.alias or name for name, field in TaskSubmitted.model_fields.items()))


def recognises(lines: list[str]) -> bool:
    _, first = next(records_in(lines), (0, ""))
    return first.startswith("{") or opens_a_document(first)


def read(lines: list[str], tasks: TaskList) -> None:
    for line, text in records_in(lines):
        if opens_a_document(text):
            tasks.refuse(line, NOT_ONE_A_LINE)
            return
        try:
            row = {field: value for field, value in parse_object(text.encode()).items() if value is not None}
        except UnreadableError as error:
            tasks.refuse(line, str(error))
            continue
        if "id" not in row and "task" in row:
            row["id"] = row["task"]
        if complaint := _complaint_about(tuple(row)):
            tasks.refuse(line, complaint)
        else:
            tasks.add(line, row)


@lru_cache(maxsize=256)
def _complaint_about(fields: tuple[str, ...]) -> str | None:
    for written, meant in misspellings(fields, _FIELDS):
        return f"{quoted(written)} is not a field.{did_you_mean(meant)}"
    return None

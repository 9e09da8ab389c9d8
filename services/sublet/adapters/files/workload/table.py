"""A workload as CSV."""

from sublet.adapters.files.table import Columns, rows_in
from sublet.adapters.files.workload.tasks import COLUMNS, REQUIRED, TaskList

_COLUMNS = Columns(REQUIRED, known=COLUMNS, numeric=("submit", "duration", "cpu", "memory", "priority"))


def read(lines: list[str], tasks: TaskList) -> None:
    for line, row in rows_in(lines, _COLUMNS, tasks.refuse):
        tasks.add(line, row)

"""Turns recorded events into the rows of a workload file, for `sublet record --workload`."""

from collections import Counter
from typing import Any

from sublet.api import exact_json
from sublet.api.events import TaskSubmitted
from sublet.api.units import format_time
from sublet.history.reading.disk_sorter import DiskSorter
from sublet.history.state.tasks import TrackedTask
from sublet.history.state.view import InstallationView

_NOT_IN_A_ROW: dict[str, Any] = {"task": True, "tenant": True, "payload": True, "own_pod": {"pod_set": True}}


class WorkloadExtractor:
    """Extracts the tasks that were submitted from `start` until before `end`, whenever they ended."""

    def __init__(self, start: float, end: float, sorter: DiskSorter) -> None:
        self._start = start
        self._end = end
        self._sorter = sorter
        self.kept = 0
        self.left_out: Counter[str] = Counter()
        """The number of tasks that were skipped, by reason."""
        self._view = InstallationView()
        self.on_event = self._view.on_event
        self._view.tasks.on_forget = self._extract

    def close(self) -> None:
        for task in self._view.tasks.known.values():
            self._extract(task)

    def _extract(self, task: TrackedTask) -> None:
        if not self._start <= (task.submitted_at if task.submission else task.since) < self._end:
            return
        if task.submission is None:
            self.left_out["with no task-submitted"] += 1
        elif task.state != "ended":
            self.left_out[f"still {task.state}"] += 1
        elif task.outcome != "succeeded":
            self.left_out[f"that ended {task.outcome}"] += 1
        elif task.started_at is None:
            self.left_out["with no task-started"] += 1
        else:
            row = _row(task, task.submission, duration_s=max(0, task.since - task.started_at))
            if self._sorter.add(task.key.encode(), task.submitted_at, task.number, row):
                self.kept += 1
            else:
                self.left_out["whose id an earlier task has"] += 1


def _row(task: TrackedTask, submission: TaskSubmitted, duration_s: float) -> bytes:
    row = {
        "id": task.name,
        "tenant": task.tenant,
        "submit": format_time(task.submitted_at),
        "duration": round(duration_s, 6),
        **({} if task.peak_memory is None else {"memory": task.peak_memory}),
        **submission.model_dump(mode="json", exclude_defaults=True, exclude=_NOT_IN_A_ROW),
        **({} if submission.payload is None else {"payload": submission.payload}),
    }
    return exact_json.dumps(row)

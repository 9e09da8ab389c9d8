"""The tasks of a recording, as the rows of a workload."""

from collections import Counter
from collections.abc import Callable

from sublet.api import exact_json
from sublet.api.envelope import Envelope
from sublet.api.events import TaskSubmitted
from sublet.api.units import format_time
from sublet.history.state.tasks import TrackedTask
from sublet.history.state.view import InstallationView

Keep = Callable[[bytes, float, int, bytes], bool]
"""Takes a row's identity, time, place among those of that time, and JSON. Returns whether it is new."""


class WorkloadExtractor:
    """Takes the tasks that were submitted from `start` until before `end`, whenever they ended."""

    def __init__(self, start: float, end: float, keep: Keep) -> None:
        self._start, self._end, self._keep = start, end, keep
        self.kept = 0
        self.left_out: Counter[str] = Counter()
        """By why."""
        self._view = InstallationView()
        self._view.tasks.on_forget = self._take

    def on_event(self, envelope: Envelope) -> None:
        self._view.on_event(envelope)

    def close(self) -> None:
        for task in self._view.tasks.known.values():
            self._take(task)

    def _take(self, task: TrackedTask) -> None:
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
            if self._keep(task.key.encode(), task.submitted_at, task.number, row):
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
        **submission.model_dump(mode="json", exclude_defaults=True, exclude={"task", "tenant", "payload"}),
        **({} if submission.payload is None else {"payload": submission.payload}),
    }
    return exact_json.dumps(row)

"""Workloads: the tasks that a simulation submits, from CSV, JSON lines or a Standard Workload Format log."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sublet.adapters.files.errors import Problems
from sublet.adapters.files.text import read_lines
from sublet.adapters.files.workload import json_lines, swf, table
from sublet.adapters.files.workload.tasks import DEFAULT_START, TaskList, Workload, WorkloadTask
from sublet.api.policy import Policy

__all__ = ["DEFAULT_START", "Workload", "WorkloadTask", "read_workload"]


def read_workload(path: Path, policy: Policy, start: float | None = None) -> Workload:
    """The tasks by time of submission. The content tells the format, so a pipe serves as well as a file.

    `start` is the time of `submit` 0. It defaults to the earliest timestamp, else to `DEFAULT_START`.
    """
    lines = read_lines(path)
    with Problems() as problems, _collector_paused():
        tasks = TaskList(path, policy, start, problems)
        if json_lines.recognises(lines) or ".jsonl" in path.suffixes:
            json_lines.read(lines, tasks)
        elif swf.recognises(lines) or ".swf" in path.suffixes:
            swf.read(lines, tasks)
        else:
            table.read(lines, tasks)
    return tasks.workload()


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Searching a million new tasks for cycles, again and again, takes as long as reading them."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()

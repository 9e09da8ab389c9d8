"""Builds a workload from rows of any format, and checks each task against the policy."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime
from operator import attrgetter
from pathlib import Path
from typing import Any

from sublet.adapters.files.errors import BadInputError, Problem, Problems
from sublet.adapters.files.fields import Timestamp, parse_moment, require, take
from sublet.adapters.files.workload.own_pods import as_pods, selector_pool_of
from sublet.api.envelope import UnreadableError, validate
from sublet.api.events import TaskSubmitted
from sublet.api.policy import Policy
from sublet.api.units import format_time, parse_duration, parse_memory, parse_quantity, quoted
from sublet.api.validation import closest, did_you_mean

DEFAULT_START = datetime(2026, 1, 1, tzinfo=UTC).timestamp()

REQUIRED = ("id", "tenant", "submit", "duration")


@dataclass(slots=True)
class WorkloadTask:
    submit: float
    """Seconds after the workload's start."""
    duration: float
    memory: float | None
    """The task's true peak in bytes, which Sublet learns only when the task ends."""
    event: TaskSubmitted
    """It has `own_pod` only if it goes to a Pool with a selector, and then names that Pool."""


@dataclass(frozen=True, slots=True)
class Workload:
    start: float
    tasks: list[WorkloadTask]
    skipped: int = 0
    """How many jobs of a log are left out because they never ran."""


class WorkloadBuilder:
    """Collects and checks the tasks of one file."""

    def __init__(self, path: Path, policy: Policy, start: float | None, problems: Problems) -> None:
        self._policy = policy
        teams = (name for name in policy.pools_of if name not in policy.children_of)
        self.pools_of = {team: {pool.name for pool in policy.pools_of[team]} for team in teams}
        self.skipped = 0
        self._path = path
        self._start = start
        self._problems = problems
        self._tasks: list[WorkloadTask] = []
        self._line_of: dict[str, dict[str, int]] = {tenant: {} for tenant in self.pools_of}
        self._has_timestamps: bool | None = None
        self._reported: set[str] = set()

    def add(self, line: int, row: dict[str, Any]) -> None:
        """Add the task in a row, which has no entries for empty cells. This modifies the row."""
        try:
            task = _task(row)
            self._check_names(line, task.event)
            self._check_time(task.submit)
            if self._policy.selector_pools_in and (pool := selector_pool_of(task.event, self._policy)):
                task.event = as_pods(task.event, row, pool)
            elif task.event.own_pod:
                task.event = task.event.model_copy(update={"own_pod": None})
        except (ValueError, UnreadableError) as error:
            self.refuse(line, str(error))
        else:
            self._tasks.append(task)

    def refuse(self, line: int | None, message: str) -> None:
        """Report each message once, or a tenant that is misspelt in every row would hide other problems."""
        if message not in self._reported:
            self._reported.add(message)
            self._problems.add(self._path, line, message)

    def workload(self) -> Workload:
        if not self._tasks:
            raise BadInputError(Problem(self._path, None, "The workload has no tasks."))
        tasks = sorted(self._tasks, key=attrgetter("submit"))
        start = self._start
        if self._has_timestamps:
            start = float(tasks[0].submit) if start is None else start
            for task in tasks:
                task.submit = round(task.submit - start, 6)
        return Workload(DEFAULT_START if start is None else start, tasks, self.skipped)

    def _check_names(self, line: int, event: TaskSubmitted) -> None:
        tenant = event.tenant
        if refusal := self._policy.why_no_tasks(tenant):
            raise ValueError(f"tenant: {refusal}")
        if (pools := self.pools_of.get(tenant)) is None:
            hint = _choices(tenant, self.pools_of)
            raise ValueError(f"tenant: the policy has no Tenant named {quoted(tenant)}.{hint}")
        for pool in [event.pool] if isinstance(event.pool, str) else event.pool or ():
            if pool not in pools:
                hint = _choices(pool, pools)
                raise ValueError(f"pool: Tenant {tenant} has no Pool named {quoted(pool)}.{hint}")
        if (first := self._line_of[tenant].setdefault(event.task, line)) != line:
            raise ValueError(f"id: Tenant {tenant} already has a task {quoted(event.task)}, on line {first}.")

    def _check_time(self, submit: float) -> None:
        is_timestamp = isinstance(submit, Timestamp)
        if self._has_timestamps is None:
            self._has_timestamps = is_timestamp
        elif is_timestamp != self._has_timestamps:
            raise ValueError("submit: seconds and timestamps are mixed. Use one or the other in every row.")
        if is_timestamp and self._start is not None and submit < self._start:
            raise ValueError(f"submit is before the start, {format_time(self._start)}. Start earlier.")


def _task(row: dict[str, Any]) -> WorkloadTask:
    require(row, REQUIRED)
    submit = take(row, "submit", parse_moment)
    duration = take(row, "duration", parse_duration)
    memory = take(row, "memory", parse_memory) if "memory" in row else None
    if "cpu" in row and isinstance(requests := row.get("requests", {}), dict):
        row["requests"] = {**requests, "cpu": take(row, "cpu", parse_quantity)}
    row["task"] = row.pop("id")
    return WorkloadTask(submit, duration, memory, validate(TaskSubmitted, row))


def _choices(name: str, names: Collection[str]) -> str:
    hint = did_you_mean(closest(name, sorted(names)))
    return hint or (f" It has {', '.join(sorted(names))}." if 0 < len(names) <= 10 else "")

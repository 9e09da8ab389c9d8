"""Reads the Parallel Workloads Archive's Standard Workload Format: 18 numbers a job, and -1 for unknown."""

import math
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from sublet.adapters.files.workload.builder import WorkloadBuilder
from sublet.api.units import quoted

_UNKNOWN = -1
# A job that was swapped out has one line for each part, beside the line for the whole.
_PARTIAL_STATUSES = (2, 3, 4)


class _SwfJob(NamedTuple):
    number: float
    submit_s: float
    wait_s: float
    run_s: float
    processors: float
    cpu_time_s: float
    memory_per_processor_kib: float
    requested_processors: float
    requested_time_s: float
    requested_memory_kib: float
    status: float
    user: float
    group: float
    executable: float
    queue: float
    partition: float
    preceding_job: float
    think_time_s: float


def recognises(lines: list[str]) -> bool:
    _, fields = next(_records(lines), (0, []))
    return len(fields) == len(_SwfJob._fields) and fields[0].isdigit() and fields[1].lstrip("-")[:1].isdigit()


def read(lines: list[str], tasks: WorkloadBuilder) -> None:
    for line, fields in _records(lines):
        try:
            job = _job(fields)
            if job.status in _PARTIAL_STATUSES:
                continue
            if _UNKNOWN in (job.submit_s, job.run_s):
                tasks.skipped += 1
            else:
                tasks.add(line, _row(job, tasks.pools_of))
        except ValueError as error:
            tasks.refuse(line, str(error))


def _records(lines: list[str]) -> Iterator[tuple[int, list[str]]]:
    for line, text in enumerate(lines, 1):
        if fields := text.partition(";")[0].split():
            yield line, fields


def _job(fields: list[str]) -> _SwfJob:
    if len(fields) != len(_SwfJob._fields):
        raise ValueError(f"A job has {len(_SwfJob._fields)} fields, but this line has {len(fields)}.")
    numbers = []
    for position, field in enumerate(fields, 1):
        try:
            number = float(field)
        except ValueError:
            number = math.nan
        if not math.isfinite(number):
            raise ValueError(f"Field {position}: {quoted(field)} is not a number.")
        numbers.append(number)
    return _SwfJob(*numbers)


def _row(job: _SwfJob, tenants: Collection[str]) -> dict[str, Any]:
    row: dict[str, Any] = {
        "id": f"{job.number:.0f}",
        "tenant": _tenant(job, tenants),
        "submit": job.submit_s,
        "duration": job.run_s,
    }
    processors = job.processors if job.processors > 0 else job.requested_processors
    if processors > 0:
        row["cpu"] = processors
    if job.memory_per_processor_kib > 0:
        row["memory"] = job.memory_per_processor_kib * 1024 * max(processors, 1)
    if job.executable != _UNKNOWN:
        row["kind"] = f"executable-{job.executable:.0f}"
    return row


def _tenant(job: _SwfJob, tenants: Collection[str]) -> str:
    owners = (("user", job.user), ("group", job.group))
    names = [*(f"{kind}-{number:.0f}" for kind, number in owners if number != _UNKNOWN), "other"]
    for name in names:
        if name in tenants:
            return name
    if len(tenants) == 1:
        return next(iter(tenants))
    raise ValueError(f"No tenant takes this job. The policy needs a Tenant named {' or '.join(names)}.")

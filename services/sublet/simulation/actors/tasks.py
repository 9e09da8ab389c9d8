"""What the actors agree on about a simulated task: where it runs, how it ends, and its events."""

import math
from typing import Literal

from sublet.adapters.files.workload import WorkloadTask
from sublet.api import events
from sublet.api.policy import Pool, Tenant


def is_placed(task: events.TaskSubmitted, pool: Pool) -> bool:
    """Whether the task gets dedicated workers. A token that its pool lacks can only belong to a node."""
    has_placement = task.placement is not None and task.placement != events.Placement()
    return has_placement or (task.token is not None and task.token != pool.spec.token)


def outcome_in(pool: Pool, task: WorkloadTask) -> Literal["succeeded", "oom"]:
    requests = task.event.requests if task.event.own_pod else pool.spec.worker.requests
    limit = (requests.get("memory") or math.inf) / pool.spec.worker.concurrency
    return "oom" if task.memory and task.memory > limit else "succeeded"


def ends_task(event: events.TaskFinished | events.TaskEnded, tenant: Tenant) -> bool:
    """Sublet's own queue may retry after a `task-finished`, so only `task-ended` ends its tasks."""
    is_final = event.outcome != "evicted" and tenant.spec.queue == "external"
    return is_final or isinstance(event, events.TaskEnded)


def started(task: events.TaskEvent, worker: str, attempt: int) -> events.TaskStarted:
    return events.TaskStarted(task=task.task, tenant=task.tenant, worker=worker, attempt=attempt)


def finished(
    task: events.TaskEvent, worker: str, attempt: int, outcome: events.Outcome, peak: float | None
) -> events.TaskFinished:
    return events.TaskFinished(
        task=task.task, tenant=task.tenant, worker=worker, attempt=attempt, outcome=outcome, peak_memory=peak
    )

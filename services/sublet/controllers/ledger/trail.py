"""Follows a task whose trace is sampled, to say how long it waited and ran. No event tells that."""

from sublet.api.envelope import Cause, is_sampled
from sublet.controllers.framework.controller import TaskSpan
from sublet.controllers.framework.keys import name_of, tenant_of
from sublet.controllers.ledger.task import Task, Trail


def begin(task: Task, cause: Cause, at: float) -> None:
    task.trail = Trail(cause.traceparent, "wait", at) if is_sampled(cause.traceparent) else None


def traced(task: Task | None, cause: Cause) -> Cause:
    """Whatever happens to a task belongs to the trace in which it was submitted."""
    return Cause(cause.id, task.trail.traceparent) if task and task.trail else cause


def routed(key: str, task: Task, trail: Trail, reason: str, at: float) -> TaskSpan:
    return _spell(key, task, Trail(trail.traceparent, "route", at), at)._replace(reason=reason)


def advance(key: str, task: Task, trail: Trail, at: float) -> list[TaskSpan]:
    """Bring the trail up to the task's state, and return the spell that this ends."""
    # A start is dated by the worker's clock, and can be read before the submission.
    at = max(trail.since, task.at if task.state == "running" else at)
    if task.state == "running":
        task.trail = Trail(trail.traceparent, "run", at, task.pool, task.worker, task.attempt)
    else:
        task.trail = Trail(trail.traceparent, "wait", at) if task.is_open else None
    if task.trail and task.trail.is_like(trail):
        task.trail = trail
        return []
    outcome = task.ending.outcome if task.ending else "interrupted" if trail.stage == "run" else None
    return [_spell(key, task, trail, at, outcome)]


def _spell(key: str, task: Task, trail: Trail, until: float, outcome: str | None = None) -> TaskSpan:
    pool = trail.pool or task.pool
    return TaskSpan(
        trail.stage,
        trail.traceparent,
        trail.since,
        until,
        tenant_of(key),
        name_of(key),
        pool and name_of(pool),
        trail.worker,
        trail.attempt,
        outcome,
    )

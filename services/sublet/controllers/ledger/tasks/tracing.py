"""Records how long a task in a sampled trace waited and ran, as spans. No single event shows that."""

from sublet.api.envelope import Cause, is_sampled
from sublet.controllers.framework.controller import TaskSpan
from sublet.controllers.framework.keys import name_of, tenant_of
from sublet.controllers.ledger.tasks.record import TaskRecord, TraceState


def begin_trace(task: TaskRecord, cause: Cause, at: float) -> None:
    task.trace = TraceState(cause.traceparent, "wait", at) if is_sampled(cause.traceparent) else None


def traced(task: TaskRecord | None, cause: Cause) -> Cause:
    """Whatever happens to a task belongs to the trace in which the task was submitted."""
    return Cause(cause.id, task.trace.traceparent) if task and task.trace else cause


def route_span(key: str, task: TaskRecord, trace: TraceState, reason: str, at: float) -> TaskSpan:
    return _span(key, task, TraceState(trace.traceparent, "route", at), at, None)._replace(reason=reason)


def advance_trace(key: str, task: TaskRecord, trace: TraceState, at: float) -> list[TaskSpan]:
    """Bring the trace up to the task's state, and return the span that this closes, if any."""
    # A start is dated by the worker's clock, and can be read before the submission.
    at = max(trace.since, task.at if task.state == "running" else at)
    new = TraceState(trace.traceparent, "wait", at) if task.is_open else None
    if task.state == "running":
        new = TraceState(trace.traceparent, "run", at, task.pool, task.worker, task.attempt)
    if new and (new.stage, new.worker, new.attempt) == (trace.stage, trace.worker, trace.attempt):
        return []
    task.trace = new
    outcome = task.ending.outcome if task.ending else "interrupted" if trace.stage == "run" else None
    return [_span(key, task, trace, at, outcome)]


def _span(key: str, task: TaskRecord, trace: TraceState, until: float, outcome: str | None) -> TaskSpan:
    pool = trace.pool or task.pool
    subject = (tenant_of(key), name_of(key), pool and name_of(pool), trace.worker, trace.attempt)
    return TaskSpan(trace.stage, trace.traceparent, trace.since, until, *subject, outcome)

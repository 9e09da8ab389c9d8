"""What can be asked over HTTP. The server and the OpenAPI description are both made from `ROUTES`."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, JsonValue

from sublet.api import gateway
from sublet.api.events import Placement, TaskFinished, TaskStarted, TaskSubmitted
from sublet.controllers.framework.messages.requests import (
    Cancelled,
    CancelTasks,
    ClaimTask,
    FinishAttempt,
    Finished,
    IdentifyWorker,
    ListHolds,
    PublishEvent,
    ReleaseHold,
    RenewHold,
    RenewLease,
    WatchTask,
)
from sublet.servers.gateway.line import Line, cut, unless_refused
from sublet.servers.gateway.refusals import RefusedError

CONTESTED_PAUSE_S = 0.1
"""Long enough for the scaler to see a worker idle, and hand its room to a claimant."""


async def submit(line: Line, task: TaskSubmitted) -> gateway.TaskStatus:
    """Submit a task. A repeat changes nothing, and another task under its name is refused."""
    _check_size("PayloadTooLarge", "payload", task.payload)
    status = await line.ask(task.tenant, PublishEvent(task, line.traceparent), gateway.TaskStatus)
    if status.outcome == "refused":
        raise RefusedError(status.reason or "Refused", status.message or "No pool can take this task.")
    return status


async def submit_batch(line: Line, batch: gateway.Batch) -> gateway.BatchStatus:
    """Submit many tasks. If one is not valid, none is submitted."""
    for index, task in enumerate(batch.tasks):
        _check_size("PayloadTooLarge", f"tasks[{index}].payload", task.payload)

    async def status_of(task: TaskSubmitted) -> gateway.TaskStatus:
        answer = await line.exchange.ask(task.tenant, PublishEvent(task, line.traceparent), line.caller)
        # A pod that is only new must try the whole batch again.
        if isinstance(answer, gateway.Refusal) and answer.reason != "UnknownPod":
            return gateway.TaskStatus(
                task=task.task, tenant=task.tenant, state="ended", outcome="refused", **answer.model_dump()
            )
        return unless_refused(answer, gateway.TaskStatus)

    return gateway.BatchStatus(tasks=await asyncio.gather(*map(status_of, batch.tasks)))


async def status(line: Line, query: gateway.TaskQuery) -> gateway.TaskStatus:
    """How a task stands: at once, or when it has ended or the wait is over."""
    watch = WatchTask(query.task, cut(query.wait))
    ended = await line.wait(query.tenant, watch, gateway.TaskStatus) if query.wait else None
    return ended or await line.ask(query.tenant, WatchTask(query.task), gateway.TaskStatus)


async def cancel(line: Line, wish: gateway.Cancellation) -> gateway.CancelledTasks:
    """Cancel a task, or every open task of a job."""
    cancelled = await line.ask(wish.tenant, CancelTasks(wish.task, wish.job), Cancelled)
    return gateway.CancelledTasks(tasks=cancelled.tasks)


async def started(line: Line, event: TaskStarted) -> gateway.TaskStatus:
    """For an application with its own queue: a worker has taken a task."""
    return await line.ask(event.tenant, PublishEvent(event, line.traceparent), gateway.TaskStatus)


async def finished(line: Line, event: TaskFinished) -> gateway.TaskStatus:
    """For an application with its own queue: an attempt is over."""
    return await line.ask(event.tenant, PublishEvent(event, line.traceparent), gateway.TaskStatus)


async def who_am_i(line: Line, query: gateway.WorkerQuery) -> gateway.WorkerStatus:
    """The calling worker's name, tenant, pool and concurrency."""
    return await line.ask("", IdentifyWorker(query.worker), gateway.WorkerStatus)


async def claim(line: Line, wish: gateway.Claim) -> gateway.Lease | None:
    """Take the next task of the worker's pool. After any answer but a lease, ask again with the same id."""
    return await line.wait(wish.tenant, ClaimTask(wish.worker, wish.claim, cut(wish.wait)), gateway.Lease)


async def renew(line: Line, held: gateway.RenewalRequest) -> gateway.Renewal:
    """Extend a lease at once, and answer when the worker's deadline changes or the wait is over."""
    attempt = (held.worker, held.task, held.attempt)
    deadline = held.deadline.timestamp() if held.deadline else None
    watch = RenewLease(*attempt, deadline, cut(held.wait))
    news = await line.wait(held.tenant, watch, gateway.Renewal) if held.wait else None
    # Silence does not prove that the lease still stands.
    return news or await line.ask(held.tenant, RenewLease(*attempt), gateway.Renewal)


async def finish(line: Line, report: gateway.Report) -> gateway.Receipt:
    """End an attempt, and optionally claim the next task."""
    _check_size("ResultTooLarge", "result", report.result)
    question = FinishAttempt(
        report.worker,
        report.task,
        report.attempt,
        report.outcome,
        report.peak_memory,
        report.result,
        report.message,
        report.next.claim if report.next else None,
    )
    finished = await line.ask(report.tenant, question, Finished)
    if finished.contested:
        await asyncio.sleep(CONTESTED_PAUSE_S)
    if report.next is None or finished.next is not None:
        return gateway.Receipt(next=finished.next)
    take = ClaimTask(report.worker, report.next.claim, cut(report.next.wait))
    answer = await line.exchange.wait(report.tenant, take, line.caller)
    # A refusal would hide that the report was taken. The worker meets it when it claims again.
    return gateway.Receipt(next=answer if isinstance(answer, gateway.Lease) else None)


async def hold(line: Line, task: TaskSubmitted) -> gateway.HoldStatus:
    """Ask for whole nodes, with no worker on them. The hold lasts while it is renewed."""
    placement = (task.placement or Placement()).model_copy(update={"exclusive": True, "bare": True})
    # A second attempt would give the holder other nodes than those on which it is at work.
    await submit(line, task.model_copy(update={"placement": placement, "max_attempts": 1}))
    return await line.ask(task.tenant, RenewHold(task.task), gateway.HoldStatus)


async def renew_hold(line: Line, held: gateway.HoldRenewal) -> gateway.HoldStatus:
    """Extend a hold's lease at once, and answer when the hold changes or the wait is over."""
    watch = RenewHold(held.task, held.known, cut(held.wait))
    news = await line.wait(held.tenant, watch, gateway.HoldStatus) if held.wait else None
    return news or await line.ask(held.tenant, RenewHold(held.task), gateway.HoldStatus)


async def release_hold(line: Line, held: gateway.HoldRelease) -> gateway.HoldStatus:
    """Give the nodes back, or stop waiting for them."""
    return await line.ask(held.tenant, ReleaseHold(held.task, held.outcome), gateway.HoldStatus)


async def break_hold(line: Line, held: gateway.NamedHold) -> gateway.HoldStatus:
    """End any hold of the tenant's, and cancel its task."""
    return await line.ask(held.tenant, ReleaseHold(held.task, "cancelled"), gateway.HoldStatus)


async def holds(line: Line, query: gateway.HoldQuery) -> gateway.HoldList:
    """The tenant's holds that have not ended, those of exclusive tasks too."""
    return await line.ask(query.tenant, ListHolds(), gateway.HoldList)


class Route(NamedTuple):
    method: Literal["GET", "POST"]
    """`GET` takes its fields from the query, since a name need not be fit for a path."""
    path: str
    handle: Callable[[Line, Any], Awaitable[BaseModel | None]]
    """Its annotations give the models of the request and the answer."""


ROUTES = (
    Route("POST", "/v1/tasks", submit),
    Route("POST", "/v1/tasks/batch", submit_batch),
    Route("GET", "/v1/tasks", status),
    Route("POST", "/v1/tasks/cancel", cancel),
    Route("POST", "/v1/tasks/started", started),
    Route("POST", "/v1/tasks/finished", finished),
    Route("GET", "/v1/worker", who_am_i),
    Route("POST", "/v1/leases/claim", claim),
    Route("POST", "/v1/leases/renew", renew),
    Route("POST", "/v1/leases/finish", finish),
    Route("POST", "/v1/holds", hold),
    Route("GET", "/v1/holds", holds),
    Route("POST", "/v1/holds/renew", renew_hold),
    Route("POST", "/v1/holds/release", release_hold),
    Route("POST", "/v1/holds/break", break_hold),
)


def model_of(route: Route) -> type[BaseModel]:
    _line, model, _answer = route.handle.__annotations__.values()
    assert issubclass(model, BaseModel)
    return model  # type: ignore[no-any-return]


def _check_size(reason: str, field: str, value: JsonValue) -> None:
    if complaint := gateway.why_too_large(field, value):
        raise RefusedError(reason, complaint)

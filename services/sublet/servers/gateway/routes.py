"""The HTTP handlers. The server and the OpenAPI document are both built from `ROUTES` and its docstrings."""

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
from sublet.servers.gateway.refusals import RefusalError
from sublet.servers.gateway.request_context import RequestContext, capped_wait, unless_refused

CONTESTED_PAUSE_S = 0.1
"""Long enough for the scaler to see a worker idle, and give its resources to a claimant."""


async def submit(context: RequestContext, task: TaskSubmitted) -> gateway.TaskStatus:
    """Submit a task. A repeat changes nothing, and another task under its name is refused."""
    _check_size("PayloadTooLarge", "payload", task.payload)
    status = await context.call(task.tenant, PublishEvent(task, context.traceparent), gateway.TaskStatus)
    if status.outcome == "refused":
        raise RefusalError(status.reason or "Refused", status.message or "No pool can take this task.")
    return status


async def submit_batch(context: RequestContext, batch: gateway.Batch) -> gateway.BatchStatus:
    """Submit many tasks. If one is not valid, none is submitted."""
    for index, task in enumerate(batch.tasks):
        _check_size("PayloadTooLarge", f"tasks[{index}].payload", task.payload)

    async def status_of(task: TaskSubmitted) -> gateway.TaskStatus:
        request = PublishEvent(task, context.traceparent)
        answer = await context.ledger.call(task.tenant, request, context.caller)
        # A pod that the observer has not reported yet must retry the whole batch.
        if isinstance(answer, gateway.Refusal) and answer.reason != "UnknownPod":
            return gateway.TaskStatus(
                task=task.task, tenant=task.tenant, state="ended", outcome="refused", **answer.model_dump()
            )
        return unless_refused(answer, gateway.TaskStatus)

    return gateway.BatchStatus(tasks=await asyncio.gather(*map(status_of, batch.tasks)))


async def status(context: RequestContext, query: gateway.TaskQuery) -> gateway.TaskStatus:
    """Get a task's status: at once, or when it has ended or the wait is over."""
    watch = WatchTask(query.task, capped_wait(query.wait))
    ended = await context.long_poll(query.tenant, watch, gateway.TaskStatus) if query.wait else None
    return ended or await context.call(query.tenant, WatchTask(query.task), gateway.TaskStatus)


async def cancel(context: RequestContext, body: gateway.Cancellation) -> gateway.CancelledTasks:
    """Cancel a task, or every open task of a job."""
    cancelled = await context.call(body.tenant, CancelTasks(body.task, body.job), Cancelled)
    return gateway.CancelledTasks(tasks=cancelled.tasks)


async def started(context: RequestContext, event: TaskStarted) -> gateway.TaskStatus:
    """For an application with its own queue: a worker has taken a task."""
    return await context.call(event.tenant, PublishEvent(event, context.traceparent), gateway.TaskStatus)


async def finished(context: RequestContext, event: TaskFinished) -> gateway.TaskStatus:
    """For an application with its own queue: an attempt is over."""
    return await context.call(event.tenant, PublishEvent(event, context.traceparent), gateway.TaskStatus)


async def who_am_i(context: RequestContext, query: gateway.WorkerQuery) -> gateway.WorkerStatus:
    """The calling worker's name, tenant, pool and concurrency."""
    return await context.call("", IdentifyWorker(query.worker), gateway.WorkerStatus)


async def claim(context: RequestContext, body: gateway.Claim) -> gateway.Lease | None:
    """Take the next task of the worker's pool. After any answer but a lease, ask again with the same id."""
    request = ClaimTask(body.worker, body.claim, capped_wait(body.wait))
    return await context.long_poll(body.tenant, request, gateway.Lease)


async def renew(context: RequestContext, body: gateway.RenewalRequest) -> gateway.Renewal:
    """Extend a lease at once, and answer when the worker's deadline changes or the wait is over."""
    attempt = (body.worker, body.task, body.attempt)
    deadline = body.deadline.timestamp() if body.deadline else None
    watch = RenewLease(*attempt, deadline, capped_wait(body.wait))
    reply = await context.long_poll(body.tenant, watch, gateway.Renewal) if body.wait else None
    # A timeout does not prove that the lease is still valid.
    return reply or await context.call(body.tenant, RenewLease(*attempt), gateway.Renewal)


async def finish(context: RequestContext, report: gateway.Report) -> gateway.Receipt:
    """End an attempt, and optionally claim the next task."""
    _check_size("ResultTooLarge", "result", report.result)
    request = FinishAttempt(
        report.worker,
        report.task,
        report.attempt,
        report.outcome,
        report.peak_memory,
        report.result,
        report.message,
        report.next.claim if report.next else None,
    )
    finished = await context.call(report.tenant, request, Finished)
    if finished.contested:
        await asyncio.sleep(CONTESTED_PAUSE_S)
    if report.next is None or finished.next is not None:
        return gateway.Receipt(next=finished.next)
    next_claim = ClaimTask(report.worker, report.next.claim, capped_wait(report.next.wait))
    answer = await context.ledger.long_poll(report.tenant, next_claim, context.caller)
    # A refusal would hide that the outcome was accepted. The worker gets it with its next claim.
    return gateway.Receipt(next=answer if isinstance(answer, gateway.Lease) else None)


async def hold(context: RequestContext, task: TaskSubmitted) -> gateway.HoldStatus:
    """Ask for whole nodes, with no worker on them. The hold lasts while it is renewed."""
    placement = (task.placement or Placement()).model_copy(update={"exclusive": True, "bare": True})
    # A second attempt would give the holder different nodes from those that it is using.
    await submit(context, task.model_copy(update={"placement": placement, "max_attempts": 1}))
    return await context.call(task.tenant, RenewHold(task.task), gateway.HoldStatus)


async def renew_hold(context: RequestContext, body: gateway.HoldRenewal) -> gateway.HoldStatus:
    """Extend a hold's lease at once, and answer when the hold changes or the wait is over."""
    watch = RenewHold(body.task, body.known, capped_wait(body.wait))
    reply = await context.long_poll(body.tenant, watch, gateway.HoldStatus) if body.wait else None
    return reply or await context.call(body.tenant, RenewHold(body.task), gateway.HoldStatus)


async def release_hold(context: RequestContext, body: gateway.HoldRelease) -> gateway.HoldStatus:
    """Give the nodes back, or stop waiting for them."""
    return await context.call(body.tenant, ReleaseHold(body.task, body.outcome), gateway.HoldStatus)


async def break_hold(context: RequestContext, body: gateway.NamedHold) -> gateway.HoldStatus:
    """End any hold of the tenant's, and cancel its task."""
    return await context.call(body.tenant, ReleaseHold(body.task, "cancelled"), gateway.HoldStatus)


async def holds(context: RequestContext, query: gateway.HoldQuery) -> gateway.HoldList:
    """The tenant's holds that have not ended, those of exclusive tasks too."""
    return await context.call(query.tenant, ListHolds(), gateway.HoldList)


class Endpoint(NamedTuple):
    method: Literal["GET", "POST"]
    """`GET` takes its fields from the query, since a task's name may not be valid in a path."""
    path: str
    handle: Callable[[RequestContext, Any], Awaitable[BaseModel | None]]
    """Its annotations give the models of the request and the answer."""


ROUTES = (
    Endpoint("POST", "/v1/tasks", submit),
    Endpoint("POST", "/v1/tasks/batch", submit_batch),
    Endpoint("GET", "/v1/tasks", status),
    Endpoint("POST", "/v1/tasks/cancel", cancel),
    Endpoint("POST", "/v1/tasks/started", started),
    Endpoint("POST", "/v1/tasks/finished", finished),
    Endpoint("GET", "/v1/worker", who_am_i),
    Endpoint("POST", "/v1/leases/claim", claim),
    Endpoint("POST", "/v1/leases/renew", renew),
    Endpoint("POST", "/v1/leases/finish", finish),
    Endpoint("POST", "/v1/holds", hold),
    Endpoint("GET", "/v1/holds", holds),
    Endpoint("POST", "/v1/holds/renew", renew_hold),
    Endpoint("POST", "/v1/holds/release", release_hold),
    Endpoint("POST", "/v1/holds/break", break_hold),
)


def model_of(route: Endpoint) -> type[BaseModel]:
    _line, model, _answer = route.handle.__annotations__.values()
    assert issubclass(model, BaseModel)
    return model  # type: ignore[no-any-return]


def _check_size(reason: str, field: str, value: JsonValue) -> None:
    if complaint := gateway.why_too_large(field, value):
        raise RefusalError(reason, complaint)

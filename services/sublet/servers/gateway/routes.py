"""The HTTP handlers. The server and the OpenAPI document are both built from `ROUTES` and its docstrings."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, TypeVar

from pydantic import BaseModel, JsonValue

from sublet.api import gateway
from sublet.api.events import AnyTaskEvent, Placement, TaskFinished, TaskStarted, TaskSubmitted
from sublet.controllers.framework.cluster import Identity
from sublet.controllers.framework.messages import requests
from sublet.controllers.framework.messages.requests import ReplyBody, RequestBody
from sublet.servers.gateway.ledger_client import LedgerClient, LongPoll
from sublet.servers.gateway.refusals import RefusalError

CONTESTED_PAUSE_S = 0.1
"""Long enough for the scaler to see a worker idle, and give its resources to a claimant."""


Expected = TypeVar("Expected")


@dataclass(frozen=True, slots=True)
class RequestContext:
    """Calls the ledger on behalf of the authenticated caller."""

    ledger: LedgerClient
    caller: Identity | None
    traceparent: str | None

    async def call(self, tenant: str, body: RequestBody, expected: type[Expected]) -> Expected:
        return _unless_refused(await self.ledger.call(tenant, body, self.caller), expected)

    async def publish(self, event: AnyTaskEvent) -> gateway.TaskStatus:
        request = requests.PublishEvent(event, self.traceparent)
        return await self.call(event.tenant, request, gateway.TaskStatus)

    async def long_poll(self, tenant: str, body: LongPoll, expected: type[Expected]) -> Expected | None:
        answer = await self.ledger.long_poll(tenant, body, self.caller)
        return None if answer is None else _unless_refused(answer, expected)

    async def watch(self, tenant: str, body: LongPoll, expected: type[Expected]) -> Expected:
        """Wait for a change, and else ask for the current state, which a timeout does not prove."""
        reply = await self.long_poll(tenant, body, expected) if body.wait_s else None
        return reply or await self.call(tenant, replace(body, wait_s=0), expected)


def _unless_refused(answer: ReplyBody, expected: type[Expected]) -> Expected:
    if isinstance(answer, gateway.Refusal):
        raise RefusalError(answer.reason, answer.message)
    assert isinstance(answer, expected)
    return answer


async def submit(context: RequestContext, task: TaskSubmitted) -> gateway.TaskStatus:
    """Submit a task. A repeat changes nothing, and another task under its name is refused."""
    _check_size("PayloadTooLarge", "payload", task.payload)
    status = await context.publish(task)
    if status.outcome == "refused":
        raise RefusalError(status.reason or "Refused", status.message or "No pool can take this task.")
    return status


async def submit_batch(context: RequestContext, batch: gateway.Batch) -> gateway.BatchStatus:
    """Submit many tasks. If one is not valid, none is submitted."""
    for index, task in enumerate(batch.tasks):
        _check_size("PayloadTooLarge", f"tasks[{index}].payload", task.payload)

    async def status_of(task: TaskSubmitted) -> gateway.TaskStatus:
        request = requests.PublishEvent(task, context.traceparent)
        answer = await context.ledger.call(task.tenant, request, context.caller)
        # A pod that the observer has not reported yet must retry the whole batch.
        if isinstance(answer, gateway.Refusal) and answer.reason != "UnknownPod":
            return gateway.TaskStatus(
                task=task.task, tenant=task.tenant, state="ended", outcome="refused", **answer.model_dump()
            )
        return _unless_refused(answer, gateway.TaskStatus)

    return gateway.BatchStatus(tasks=await asyncio.gather(*map(status_of, batch.tasks)))


async def status(context: RequestContext, query: gateway.TaskQuery) -> gateway.TaskStatus:
    """Get a task's status: at once, or when it has ended or the wait is over."""
    return await context.watch(query.tenant, requests.WatchTask(query.task, query.wait), gateway.TaskStatus)


async def cancel(context: RequestContext, body: gateway.Cancellation) -> gateway.CancelledTasks:
    """Cancel a task, or every open task of a job."""
    cancelled = await context.call(body.tenant, requests.CancelTasks(body.task, body.job), requests.Cancelled)
    return gateway.CancelledTasks(tasks=cancelled.tasks)


async def started(context: RequestContext, event: TaskStarted) -> gateway.TaskStatus:
    """For an application with its own queue: a worker has taken a task."""
    return await context.publish(event)


async def finished(context: RequestContext, event: TaskFinished) -> gateway.TaskStatus:
    """For an application with its own queue: an attempt is over."""
    return await context.publish(event)


async def who_am_i(context: RequestContext, query: gateway.WorkerQuery) -> gateway.WorkerStatus:
    """The calling worker's name, tenant, pool and concurrency."""
    return await context.call("", requests.IdentifyWorker(query.worker), gateway.WorkerStatus)


async def claim(context: RequestContext, body: gateway.Claim) -> gateway.Lease | None:
    """Take the next task of the worker's pool. After any answer but a lease, ask again with the same id."""
    request = requests.ClaimTask(body.worker, body.claim, body.wait)
    return await context.long_poll(body.tenant, request, gateway.Lease)


async def renew(context: RequestContext, body: gateway.RenewalRequest) -> gateway.Renewal:
    """Extend a lease at once, and answer when the worker's deadline changes or the wait is over."""
    deadline = body.deadline.timestamp() if body.deadline else None
    request = requests.RenewLease(body.worker, body.task, body.attempt, deadline, body.wait)
    return await context.watch(body.tenant, request, gateway.Renewal)


async def finish(context: RequestContext, report: gateway.Report) -> gateway.Receipt:
    """End an attempt, and optionally claim the next task."""
    _check_size("ResultTooLarge", "result", report.result)
    request = requests.FinishAttempt(
        report.worker,
        report.task,
        report.attempt,
        report.outcome,
        report.peak_memory,
        report.result,
        report.message,
        report.next.claim if report.next else None,
    )
    finished = await context.call(report.tenant, request, requests.Finished)
    if finished.contested:
        await asyncio.sleep(CONTESTED_PAUSE_S)
    if report.next is None or finished.next is not None:
        return gateway.Receipt(next=finished.next)
    next_claim = requests.ClaimTask(report.worker, report.next.claim, report.next.wait)
    answer = await context.ledger.long_poll(report.tenant, next_claim, context.caller)
    # A refusal would hide that the outcome was accepted. The worker gets it with its next claim.
    return gateway.Receipt(next=answer if isinstance(answer, gateway.Lease) else None)


async def hold(context: RequestContext, task: TaskSubmitted) -> gateway.HoldStatus:
    """Ask for whole nodes, with no worker on them. The hold lasts while it is renewed."""
    placement = (task.placement or Placement()).model_copy(update={"exclusive": True, "bare": True})
    # A second attempt would give the holder different nodes from those that it is using.
    await submit(context, task.model_copy(update={"placement": placement, "max_attempts": 1}))
    return await context.call(task.tenant, requests.RenewHold(task.task), gateway.HoldStatus)


async def renew_hold(context: RequestContext, body: gateway.HoldRenewal) -> gateway.HoldStatus:
    """Extend a hold's lease at once, and answer when the hold changes or the wait is over."""
    request = requests.RenewHold(body.task, body.known, body.wait)
    return await context.watch(body.tenant, request, gateway.HoldStatus)


async def release_hold(context: RequestContext, body: gateway.HoldRelease) -> gateway.HoldStatus:
    """Give the nodes back, or stop waiting for them."""
    return await context.call(body.tenant, requests.ReleaseHold(body.task, body.outcome), gateway.HoldStatus)


async def break_hold(context: RequestContext, body: gateway.NamedHold) -> gateway.HoldStatus:
    """End any hold of the tenant's, and cancel its task."""
    return await context.call(body.tenant, requests.ReleaseHold(body.task, "cancelled"), gateway.HoldStatus)


async def holds(context: RequestContext, query: gateway.HoldQuery) -> gateway.HoldList:
    """The tenant's holds that have not ended, those of exclusive tasks too."""
    return await context.call(query.tenant, requests.ListHolds(), gateway.HoldList)


class Endpoint(NamedTuple):
    method: Literal["GET", "POST"]
    """`GET` takes its fields from the query, since a task's name may not be valid in a path."""
    path: str
    handle: Callable[[RequestContext, Any], Awaitable[BaseModel | None]]
    """Its annotations give the models of the request and the answer."""

    @property
    def model(self) -> type[BaseModel]:
        model: type[BaseModel] = list(self.handle.__annotations__.values())[1]
        return model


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


def _check_size(reason: str, field: str, value: JsonValue) -> None:
    if complaint := gateway.why_too_large(field, value):
        raise RefusalError(reason, complaint)

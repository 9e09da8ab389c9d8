"""The HTTP handlers. The server and the OpenAPI document are both built from `ROUTES` and its docstrings."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel

from sublet.api import gateway
from sublet.api.events import Placement, TaskFinished, TaskStarted, TaskSubmitted
from sublet.controllers.framework.messages import requests
from sublet.controllers.framework.messages.requests import ReplyBody
from sublet.servers.gateway.context import RequestContext, unless_refused
from sublet.servers.gateway.flow_control import Traffic
from sublet.servers.gateway.parsing import check_size
from sublet.servers.gateway.reading import HEAD_BYTES
from sublet.servers.gateway.refusals import RefusalError

CONTESTED_PAUSE_S = 0.1
"""Long enough for the scaler to see a worker idle, and give its resources to a claimant."""


async def submit(context: RequestContext, task: TaskSubmitted) -> gateway.TaskStatus:
    """Submit a task. A repeat changes nothing, and another task under its name is refused."""
    check_size("PayloadTooLarge", "payload", task.payload)
    status = await context.publish(task)
    if status.outcome == "refused":
        raise RefusalError(status.reason or "Refused", status.message or "No pool can take this task.")
    return status


async def submit_batch(context: RequestContext, batch: gateway.Batch) -> gateway.BatchStatus:
    """Submit many tasks. If one is not valid, none is submitted."""

    def status_of(task: TaskSubmitted, answer: ReplyBody) -> gateway.TaskStatus:
        # A pod that the observer has not reported yet must retry the whole batch.
        if isinstance(answer, gateway.Refusal) and answer.reason != "UnknownPod":
            return gateway.TaskStatus(
                task=task.task, tenant=task.tenant, state="ended", outcome="refused", **answer.model_dump()
            )
        return unless_refused(answer, gateway.TaskStatus)

    answers = await context.publish_batch(batch.tasks)
    return gateway.BatchStatus(tasks=list(map(status_of, batch.tasks, answers)))


async def status(context: RequestContext, query: gateway.TaskQuery) -> gateway.TaskStatus:
    """Get a task's status: at once, or when it has ended or the wait is over."""
    return await context.watch(query.tenant, requests.WatchTask(query.task, query.wait), gateway.TaskStatus)


async def cancel(context: RequestContext, body: gateway.Cancellation) -> gateway.CancelledTasks:
    """Cancel a task, or every open task of a job."""
    request = requests.CancelTasks(body.task, body.job, body.id)
    cancelled = await context.call(body.tenant, request, requests.Cancelled)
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
    check_size("ResultTooLarge", "result", report.result)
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
    # A large result holds memory until the answer, and other workers' results may be waiting for that.
    longest_s = gateway.SHORTEST_WAIT_S if context.sizes[0] > HEAD_BYTES else gateway.LONGEST_WAIT_S
    next_claim = requests.ClaimTask(report.worker, report.next.claim, min(report.next.wait, longest_s))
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
    traffic: Traffic

    @property
    def model(self) -> type[BaseModel]:
        model: type[BaseModel] = list(self.handle.__annotations__.values())[1]
        return model


ROUTES = (
    Endpoint("POST", "/v1/tasks", submit, Traffic.SUBMISSIONS),
    Endpoint("POST", "/v1/tasks/batch", submit_batch, Traffic.SUBMISSIONS),
    Endpoint("GET", "/v1/tasks", status, Traffic.QUERIES),
    Endpoint("POST", "/v1/tasks/cancel", cancel, Traffic.WORK),
    Endpoint("POST", "/v1/tasks/started", started, Traffic.WORK),
    Endpoint("POST", "/v1/tasks/finished", finished, Traffic.WORK),
    Endpoint("GET", "/v1/worker", who_am_i, Traffic.WORK),
    Endpoint("POST", "/v1/leases/claim", claim, Traffic.WORK),
    Endpoint("POST", "/v1/leases/renew", renew, Traffic.WORK),
    Endpoint("POST", "/v1/leases/finish", finish, Traffic.WORK),
    Endpoint("POST", "/v1/holds", hold, Traffic.SUBMISSIONS),
    Endpoint("GET", "/v1/holds", holds, Traffic.QUERIES),
    Endpoint("POST", "/v1/holds/renew", renew_hold, Traffic.WORK),
    Endpoint("POST", "/v1/holds/release", release_hold, Traffic.WORK),
    Endpoint("POST", "/v1/holds/break", break_hold, Traffic.WORK),
)

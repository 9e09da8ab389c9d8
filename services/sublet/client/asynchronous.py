"""The client that submits tasks and holds nodes. It can also report on the tasks of an external queue."""

import math
import os
import socket
import time
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager
from typing import Any, Self, TypeVar, Unpack
from uuid import uuid4

from pydantic import BaseModel, ValidationError

from sublet.api import gateway
from sublet.api.events import Outcome, Placement, TaskFinished, TaskStarted, TaskSubmitted
from sublet.api.gateway import HoldStatus, TaskStatus
from sublet.api.validation import field_errors
from sublet.client.connection import LONG_POLL_S, Connection
from sublet.client.errors import HoldLostError, RefusedError, SubletError
from sublet.client.holds import Hold, HoldLease, OnChange
from sublet.client.options import Access, HoldOptions, PlacementOptions, TaskOptions
from sublet.client.task import outcome_of

Model = TypeVar("Model", bound=BaseModel)


class AsyncClient:
    """Use it in `async with`, or `close` it. Any call may raise `RefusedError` or `UnavailableError`."""

    def __init__(self, **access: Unpack[Access]) -> None:
        self._connection = Connection(access)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._connection.close()

    async def submit(self, tenant: str, **options: Unpack[TaskOptions]) -> TaskStatus:
        """Return once the task is stored. A retry has no effect. Another task of that name is refused."""
        return await self._connection.call("POST", "/v1/tasks", _submission(tenant, options), TaskStatus)

    async def submit_many(self, tenant: str, tasks: Iterable[TaskOptions]) -> list[TaskStatus]:
        """Validate all tasks, then submit them. A task that Sublet refuses has the outcome `refused`.

        An error says how far it got, in its `submitted` and `unconfirmed`.
        """
        statuses: list[TaskStatus] = []
        for batch in _batches([_submission(tenant, options) for options in tasks]):
            try:
                answer = await self._connection.call("POST", "/v1/tasks/batch", batch, gateway.BatchStatus)
            except SubletError as error:
                error.submitted = statuses
                error.unconfirmed = [task.task for task in batch.tasks if error.in_doubt]
                raise
            statuses += answer.tasks
        return statuses

    async def status(self, tenant: str, task: str) -> TaskStatus:
        query = _checked(gateway.TaskQuery, tenant=tenant, task=task)
        return await self._connection.call("GET", "/v1/tasks", query, TaskStatus)

    async def wait(self, tenant: str, task: str, timeout: float | None = None) -> TaskStatus:
        """Return the task once it has ended, with any outcome, or raise `TimeoutError` after `timeout`."""
        give_up_at = time.monotonic() + (math.inf if timeout is None else timeout)
        while True:
            wait_s = round(max(min(give_up_at - time.monotonic(), LONG_POLL_S), 0), 3)
            query = _checked(gateway.TaskQuery, tenant=tenant, task=task, wait=wait_s)
            status = await self._connection.call("GET", "/v1/tasks", query, TaskStatus)
            if status.state == "ended":
                return status
            if time.monotonic() >= give_up_at:
                raise TimeoutError(f"Task {task} is still {status.state}.")

    async def cancel(self, tenant: str, task: str | None = None, *, job: str | None = None) -> int:
        """Cancel a task or a whole job. Returns how many tasks were open."""
        body = _checked(gateway.Cancellation, tenant=tenant, task=task, job=job, id=uuid4().hex)
        return (await self._connection.call("POST", "/v1/tasks/cancel", body, gateway.CancelledTasks)).tasks

    @asynccontextmanager
    async def running(
        self, tenant: str, task: str, *, worker: str | None = None, attempt: int | None = None
    ) -> AsyncIterator[None]:
        """Report that this worker is busy while the block runs, for an application with its own queue."""
        worker = worker or os.environ.get("SUBLET_WORKER") or socket.gethostname()
        started = _checked(TaskStarted, tenant=tenant, task=task, worker=worker, attempt=attempt)
        await self._connection.call("POST", "/v1/tasks/started", started, TaskStatus)
        outcome: Outcome = "succeeded"
        try:
            yield
        except BaseException as error:
            outcome = outcome_of(error)
            raise
        finally:
            finished = TaskFinished(**started.model_dump(), outcome=outcome)
            await self._connection.call("POST", "/v1/tasks/finished", finished, TaskStatus)

    @asynccontextmanager
    async def hold(
        self,
        tenant: str,
        *,
        wait: float | None = None,
        on_change: OnChange | None = None,
        **options: Unpack[HoldOptions],
    ) -> AsyncIterator[Hold]:
        """Hold whole nodes while the block runs. Raise `TimeoutError` if they take over `wait` seconds.

        The block is not interrupted if the hold is lost, but leaving it then raises `HoldLostError`.
        """
        lease = HoldLease(self._connection, _hold_submission(tenant, options), on_change)
        try:
            yield (hold := await lease.acquire(wait))
        except BaseException as error:
            await lease.release("failed" if isinstance(error, Exception) else "cancelled")
            raise
        await lease.release("succeeded")
        if hold.lost:
            raise HoldLostError(f"The hold was lost. {hold.lost}")

    async def holds(self, tenant: str) -> list[HoldStatus]:
        """List the holds that have not ended, in the order in which they are served."""
        query = _checked(gateway.HoldQuery, tenant=tenant)
        return (await self._connection.call("GET", "/v1/holds", query, gateway.HoldList)).holds

    async def break_hold(self, tenant: str, task: str) -> HoldStatus:
        """End a hold, whoever asked for it, and cancel its task."""
        request = _checked(gateway.NamedHold, tenant=tenant, task=task)
        return await self._connection.call("POST", "/v1/holds/break", request, HoldStatus)


def _batches(tasks: Iterable[TaskSubmitted]) -> Iterator[gateway.Batch]:
    batch: list[TaskSubmitted] = []
    size_bytes = 0
    for task in tasks:
        batch.append(task)
        size_bytes += len(task.model_dump_json(exclude_defaults=True).encode())
        if len(batch) == gateway.LARGEST_BATCH or size_bytes > gateway.LARGEST_BODY_BYTES // 2:
            yield gateway.Batch(tasks=batch)
            batch = []
            size_bytes = 0
    if batch:
        yield gateway.Batch(tasks=batch)


def _submission(tenant: str, options: Mapping[str, Any]) -> TaskSubmitted:
    _check_names("task", options, TaskOptions.__annotations__)
    if isinstance(placement := options.get("placement"), Mapping):
        _check_names("placement", placement, Placement.model_fields)
    # The client names the task, and not the gateway, so that a retry submits the same task.
    task = _checked(TaskSubmitted, **{"tenant": tenant, "task": uuid4().hex, **options})
    try:
        problem = gateway.why_too_large("payload", task.payload)
    except TypeError as error:
        raise RefusedError("InvalidData", f"payload cannot be written as JSON: {error}.") from None
    if problem:
        raise RefusedError("PayloadTooLarge", problem)
    try:
        if task.placement and task.placement.select:
            task.placement.select.encode()
    except UnicodeEncodeError:
        raise RefusedError("InvalidData", "placement.select is not valid UTF-8.") from None
    return task


def _hold_submission(tenant: str, options: Mapping[str, Any]) -> TaskSubmitted:
    _check_names("hold", options, HoldOptions.__annotations__)
    rest = dict(options)
    placement = {name: rest.pop(name) for name in PlacementOptions.__annotations__ if name in rest}
    # The name is random, since two callers who chose the same name would share one hold unknowingly.
    return _submission(tenant, rest | {"task": f"hold-{uuid4().hex[:12]}", "placement": placement})


def _check_names(owner: str, given: Mapping[str, Any], known: Mapping[str, Any]) -> None:
    if unknown := given.keys() - known.keys():
        raise TypeError(f"A {owner} has no option {min(unknown)!r}.")


def _checked(model: type[Model], **fields: object) -> Model:
    """Validate a request locally, and raise the error that the gateway would give."""
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        raise RefusedError("InvalidData", field_errors(error, model, fields)[0].message) from None

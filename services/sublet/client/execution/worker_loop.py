"""The worker's main loop. Each slot claims a task, renews the lease while it runs, and reports the result."""

import asyncio
import logging
import os
import signal
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, TypeVar
from uuid import uuid4

from sublet.api import gateway
from sublet.api.gateway import Lease, WorkerStatus
from sublet.client.connection import Connection
from sublet.client.errors import RefusedError, SubletError, UnavailableError
from sublet.client.task import AttemptResult, RunningAttempt

Result = TypeVar("Result")

_CLAIM_WAIT_S = 25
_NEXT_WAIT_S = 1
"""The wait for a next task that a report asks for. It is short, since a stopping worker must wait it out."""
_FIRST_RENEWAL_S = 0.2
"""A task that ends within this time needs no renewal."""
_RETRY_AFTER_S = 0.5
_LAST_REPORT_S = 3
_TIMEOUT_MARGIN_S = 1
"""The ledger enforces a task's timeout. The worker does so this much later, in case it was not told."""

log = logging.getLogger("sublet.worker")


@dataclass
class WorkerLoop:
    connection: Connection
    begin: Callable[[Lease, int], RunningAttempt]
    """Creates an attempt from its lease and the number of tasks that the worker runs at once."""
    name: str | None
    grace_s: float

    def __post_init__(self) -> None:
        self._stopping = asyncio.Event()
        self._out_of_time = asyncio.Event()
        self._stop_by: datetime | None = None
        self._notices: dict[RunningAttempt, datetime | None] = {}
        self._last_logged = ""

    def stop(self, grace_s: float | None = None) -> None:
        """Take no new task. Running tasks get a notice, and are handed back at its deadline."""
        grace_s = self.grace_s if grace_s is None else grace_s
        due = datetime.now(UTC) + timedelta(seconds=grace_s)
        self._stop_by = min(due, self._stop_by or due)
        self._stopping.set()
        asyncio.get_running_loop().call_later(grace_s, self._out_of_time.set)
        for attempt, deadline in self._notices.items():
            self._set_deadline(attempt, deadline)

    async def run_until_signalled(self) -> None:
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGTERM, self.stop)
        loop.add_signal_handler(signal.SIGINT, self.stop, 0)
        await self.run()

    async def run(self) -> None:
        """Work until stopped, or until the gateway refuses the worker permanently."""
        query = gateway.WorkerQuery(worker=self.name or os.environ.get("SUBLET_WORKER") or None)
        try:
            asking = self._retry(lambda: self.connection.call("GET", "/v1/worker", query, WorkerStatus))
            if me := await _until_event(self._stopping, asking):
                log.info(
                    "Worker %s of %s/%s runs %d at a time.", me.worker, me.tenant, me.pool, me.concurrency
                )
                async with asyncio.TaskGroup() as slots:
                    for _ in range(me.concurrency):
                        slots.create_task(self._run_slot(me))
        except* SubletError as errors:
            failure = errors.exceptions[0]
        else:
            return
        finally:
            await self.connection.close()
        raise failure

    async def _run_slot(self, me: WorkerStatus) -> None:
        # A claim's id is reused until it yields a lease, so a retry recovers a lease whose response was lost.
        claim = uuid4().hex
        lease: Lease | None = None
        while lease := lease or await _until_event(self._stopping, self._claim(me, claim)):
            claim = uuid4().hex
            result = AttemptResult("evicted") if self._stopping.is_set() else await self._attempt(me, lease)
            lease = await self._report(me, lease, result, claim) if result else None
            if me.single_task:
                return
        if me.single_task:
            # If a Job's pod exited with status 0, its task would count as succeeded.
            raise SubletError("The worker was stopped before its task began.")

    async def _claim(self, me: WorkerStatus, claim: str) -> Lease:
        request = gateway.Claim(tenant=me.tenant, worker=me.worker, claim=claim, wait=_CLAIM_WAIT_S)
        poll = partial(self.connection.poll, "POST", "/v1/leases/claim", request, Lease)
        while True:
            if lease := await self._retry(poll):
                return lease

    async def _attempt(self, me: WorkerStatus, lease: Lease) -> AttemptResult | None:
        """Run one attempt. Return `None` if the lease was lost, since there is then nothing to report."""
        attempt = self.begin(lease, me.concurrency)
        self._notices[attempt] = None
        running = asyncio.create_task(attempt.run())
        renewing = asyncio.create_task(self._renew_until_lost(me, lease, attempt))
        evicted = asyncio.create_task(self._out_of_time.wait())
        timeout_s = lease.timeout and lease.timeout + _TIMEOUT_MARGIN_S
        try:
            done, _ = await asyncio.wait(
                [running, renewing, evicted], timeout=timeout_s, return_when="FIRST_COMPLETED"
            )
        finally:
            del self._notices[attempt]
            await _cancel(running, renewing, evicted)
        if running in done:
            return running.result()
        if renewing in done:
            log.info("Task %r is stopped. %s", lease.task, renewing.result())
            return None
        if done:
            return AttemptResult("evicted")
        return AttemptResult("failed", message=f"It ran for over {lease.timeout:g} s.")

    async def _renew_until_lost(self, me: WorkerStatus, lease: Lease, attempt: RunningAttempt) -> str:
        """Renew the lease until it is lost, and return why. An unreachable gateway does not end the lease."""
        await asyncio.sleep(_FIRST_RENEWAL_S)
        request = gateway.RenewalRequest(
            tenant=me.tenant,
            worker=me.worker,
            task=lease.task,
            attempt=lease.attempt,
            wait=min(lease.lease / 3, _CLAIM_WAIT_S),
        )
        while True:
            try:
                renewal = await self.connection.call("POST", "/v1/leases/renew", request, gateway.Renewal)
            except SubletError as error:
                if isinstance(error, RefusedError) and error.reason != "Unauthenticated":
                    return error.message
                await self._log_and_pause(error)
                continue
            if renewal.deadline != request.deadline and attempt in self._notices:
                self._set_deadline(attempt, renewal.deadline)
            wait_s = min(renewal.lease / 3, _CLAIM_WAIT_S)
            request = request.model_copy(update={"deadline": renewal.deadline, "wait": wait_s})

    def _set_deadline(self, attempt: RunningAttempt, deadline: datetime | None) -> None:
        self._notices[attempt] = deadline
        attempt.set_deadline(min(filter(None, (deadline, self._stop_by)), default=None))

    async def _report(
        self, me: WorkerStatus, lease: Lease, result: AttemptResult, claim: str
    ) -> Lease | None:
        """Returns the next lease, if one came with the receipt."""
        if problem := gateway.why_too_large("The result", result.result):
            result = AttemptResult("failed", None, problem, result.peak_memory)
        is_last = me.single_task or self._stopping.is_set()
        report = gateway.Report(
            tenant=me.tenant,
            worker=me.worker,
            task=lease.task,
            attempt=lease.attempt,
            outcome=result.outcome,
            peak_memory=result.peak_memory,
            result=result.result,
            message=result.message
            and result.message.encode(errors="replace").decode()[: gateway.LONGEST_MESSAGE],
            next=None if is_last else gateway.NextClaim(claim=claim, wait=_NEXT_WAIT_S),
        )
        finish = partial(self.connection.call, "POST", "/v1/leases/finish", report, gateway.Receipt)
        renewing = asyncio.create_task(self._renew_while_reporting(me, lease))
        try:
            receipt = await _until_event(self._out_of_time, self._retry(finish), _LAST_REPORT_S)
        except RefusedError as error:
            log.warning("The outcome of task %r does not count. %s", lease.task, error.message)
            return None
        finally:
            renewing.cancel()
        return receipt.next if receipt else None

    async def _renew_while_reporting(self, me: WorkerStatus, lease: Lease) -> None:
        """A large result may have to wait at the gateway, and counts only while the lease lasts."""
        request = gateway.RenewalRequest(
            tenant=me.tenant, worker=me.worker, task=lease.task, attempt=lease.attempt
        )
        while True:
            await asyncio.sleep(lease.lease / 4)
            with suppress(SubletError):
                await self.connection.call("POST", "/v1/leases/renew", request, gateway.Renewal)

    async def _retry(self, call: Callable[[], Awaitable[Result]]) -> Result:
        """Retry a call while its error may be transient.

        The ledger may not have seen a new pod yet. A retired worker does not exit, since its container would
        only be restarted. It asks again, because its removal may be cancelled.
        """
        while True:
            try:
                result = await call()
            except (UnavailableError, RefusedError) as error:
                if isinstance(error, RefusedError) and error.reason not in ("UnknownWorker", "Retired"):
                    raise
                await self._log_and_pause(error)
            else:
                self._last_logged = ""
                return result

    async def _log_and_pause(self, error: SubletError) -> None:
        if self._last_logged != (problem := str(error)):
            log.log(logging.INFO if isinstance(error, RefusedError) else logging.WARNING, "%s", problem)
        self._last_logged = problem
        await asyncio.sleep(max(_RETRY_AFTER_S, error.retry_after))


async def _until_event(
    event: asyncio.Event, work: Coroutine[Any, Any, Result], then_s: float = 0
) -> Result | None:
    """The work's result, or `None` if it is not done `then_s` after the event."""
    working = asyncio.create_task(work)
    waiting = asyncio.create_task(event.wait())
    if event.is_set() and not then_s:
        # Cancel the work before its first step, which would be enough to send a claim.
        working.cancel()
    try:
        await asyncio.wait([working, waiting], return_when="FIRST_COMPLETED")
        if then_s and not working.done():
            await asyncio.wait([working], timeout=then_s)
    finally:
        await _cancel(working, waiting)
    return None if working.cancelled() else working.result()


async def _cancel(*tasks: asyncio.Future[Any]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)

"""A worker's life: in each of its slots it claims a task, keeps the lease while that runs, and reports."""

import asyncio
import logging
import os
import signal
from collections.abc import Awaitable, Callable, Coroutine
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar
from uuid import uuid4

from sublet.api import gateway
from sublet.client.connection import Connection
from sublet.client.errors import RefusedError, SubletError, UnavailableError
from sublet.client.task import Ending, Run

Result = TypeVar("Result")

_CLAIM_WAIT_S = 25
_NEXT_WAIT_S = 1
"""Short, since a worker that is stopping sits it out to learn that its report was taken."""
_FIRST_RENEWAL_S = 0.2
"""A task that is over by then costs no renewal."""
_ASK_AGAIN_S = 0.5
_LAST_REPORT_S = 3
_TIMEOUT_MARGIN_S = 1
"""The ledger ends an attempt that is out of time. The worker does so only if it does not hear of that."""

log = logging.getLogger("sublet.worker")


class Slots:
    def __init__(
        self,
        connection: Connection,
        begin: Callable[[gateway.Lease, int], Run],
        name: str | None,
        grace_s: float,
    ) -> None:
        """`begin` is also told how many tasks the worker runs at once."""
        self._connection, self._begin, self._grace_s = connection, begin, grace_s
        self._name = name or os.environ.get("SUBLET_WORKER") or None
        self._stopping, self._out_of_time = asyncio.Event(), asyncio.Event()
        self._stop_by: datetime | None = None
        self._notices: dict[Run, datetime | None] = {}
        self._complaint = ""

    def stop(self, grace_s: float | None = None) -> None:
        """Take no new task. Those that run get a notice, and are handed back when it is due."""
        grace_s = self._grace_s if grace_s is None else grace_s
        due = datetime.now(UTC) + timedelta(seconds=grace_s)
        self._stop_by = min(due, self._stop_by or due)
        self._stopping.set()
        asyncio.get_running_loop().call_later(grace_s, self._out_of_time.set)
        for run, deadline in self._notices.items():
            self._warn(run, deadline)

    async def run_until_signalled(self) -> None:
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGTERM, self.stop)
        loop.add_signal_handler(signal.SIGINT, self.stop, 0)
        await self.run()

    async def run(self) -> None:
        """Until stopped, or until the gateway refuses the worker for good."""
        query = gateway.WorkerQuery(worker=self._name)
        try:
            asking = self._insist(
                lambda: self._connection.call("GET", "/v1/worker", query, gateway.WorkerStatus)
            )
            if me := await _unless(self._stopping, asking):
                log.info(
                    "Worker %s of %s/%s runs %d at a time.", me.worker, me.tenant, me.pool, me.concurrency
                )
                async with asyncio.TaskGroup() as slots:
                    for _ in range(me.concurrency):
                        slots.create_task(self._fill(me))
        except* SubletError as errors:
            failure = errors.exceptions[0]
        else:
            return
        finally:
            await self._connection.close()
        raise failure

    async def _fill(self, me: gateway.WorkerStatus) -> None:
        # The id lasts until it brings a lease, so a lease whose answer was lost is picked up again.
        claim = uuid4().hex
        lease: gateway.Lease | None = None
        while lease := lease or await _unless(self._stopping, self._claim(me, claim)):
            claim = uuid4().hex
            ending = Ending("evicted") if self._stopping.is_set() else await self._attempt(me, lease)
            lease = await self._report(me, lease, ending, claim) if ending else None
            if me.single_task:
                return
        if me.single_task:
            # A Job's pod that exits quietly would pass for a task that has succeeded.
            raise SubletError("The worker was stopped before its task began.")

    async def _claim(self, me: gateway.WorkerStatus, claim: str) -> gateway.Lease:
        wish = gateway.Claim(tenant=me.tenant, worker=me.worker, claim=claim, wait=_CLAIM_WAIT_S)
        while True:
            if lease := await self._insist(
                lambda: self._connection.poll("POST", "/v1/leases/claim", wish, gateway.Lease)
            ):
                return lease

    async def _attempt(self, me: gateway.WorkerStatus, lease: gateway.Lease) -> Ending | None:
        """`None` if the lease is lost, so that there is nothing to report."""
        run = self._begin(lease, me.concurrency)
        self._notices[run] = None
        performing, keeping = (
            asyncio.create_task(run.perform()),
            asyncio.create_task(self._keep(me, lease, run)),
        )
        evicted = asyncio.create_task(self._out_of_time.wait())
        timeout_s = lease.timeout and lease.timeout + _TIMEOUT_MARGIN_S
        try:
            done, _ = await asyncio.wait(
                [performing, keeping, evicted], timeout=timeout_s, return_when="FIRST_COMPLETED"
            )
        finally:
            del self._notices[run]
            await _end(performing, keeping, evicted)
        if performing in done:
            return performing.result()
        if keeping in done:
            log.info("Task %r is stopped. %s", lease.task, keeping.result())
            return None
        return (
            Ending("evicted") if done else Ending("failed", message=f"It ran for over {lease.timeout:g} s.")
        )

    async def _keep(self, me: gateway.WorkerStatus, lease: gateway.Lease, run: Run) -> str:
        """Renews the lease until it is lost, and says why it was. A gateway that is away loses nothing."""
        await asyncio.sleep(_FIRST_RENEWAL_S)
        wish = gateway.RenewalRequest(
            tenant=me.tenant,
            worker=me.worker,
            task=lease.task,
            attempt=lease.attempt,
            wait=min(lease.lease / 3, _CLAIM_WAIT_S),
        )
        while True:
            try:
                renewal = await self._connection.call("POST", "/v1/leases/renew", wish, gateway.Renewal)
            except SubletError as error:
                if isinstance(error, RefusedError) and error.reason != "Unauthenticated":
                    return error.message
                await self._bear_with(error)
                continue
            if renewal.deadline != wish.deadline and run in self._notices:
                self._warn(run, renewal.deadline)
            wait_s = min(renewal.lease / 3, _CLAIM_WAIT_S)
            wish = wish.model_copy(update={"deadline": renewal.deadline, "wait": wait_s})

    def _warn(self, run: Run, deadline: datetime | None) -> None:
        self._notices[run] = deadline
        run.warn(min(filter(None, (deadline, self._stop_by)), default=None))

    async def _report(
        self, me: gateway.WorkerStatus, lease: gateway.Lease, ending: Ending, claim: str
    ) -> gateway.Lease | None:
        """Returns the next lease, if one came with the receipt."""
        if complaint := gateway.why_too_large("The result", ending.result):
            ending = Ending("failed", None, complaint, ending.peak_memory)
        is_last = me.single_task or self._stopping.is_set()
        report = gateway.Report(
            tenant=me.tenant,
            worker=me.worker,
            task=lease.task,
            attempt=lease.attempt,
            outcome=ending.outcome,
            peak_memory=ending.peak_memory,
            result=ending.result,
            message=ending.message
            and ending.message.encode(errors="replace").decode()[: gateway.LONGEST_MESSAGE],
            next=None if is_last else gateway.NextClaim(claim=claim, wait=_NEXT_WAIT_S),
        )
        reporting = self._insist(
            lambda: self._connection.call("POST", "/v1/leases/finish", report, gateway.Receipt)
        )
        try:
            receipt = await _unless(self._out_of_time, reporting, _LAST_REPORT_S)
        except RefusedError as error:
            log.warning("The outcome of task %r does not count. %s", lease.task, error.message)
            return None
        return receipt.next if receipt else None

    async def _insist(self, call: Callable[[], Awaitable[Result]]) -> Result:
        """Waits out what may pass.

        The ledger may not have seen a new pod yet. A retired worker stays, since its container would only
        be restarted, and asks again, since it may be kept after all.
        """
        while True:
            try:
                result = await call()
            except UnavailableError as error:
                await self._bear_with(error)
            except RefusedError as error:
                if error.reason not in ("UnknownWorker", "Retired"):
                    raise
                await self._bear_with(error)
            else:
                self._complaint = ""
                return result

    async def _bear_with(self, error: SubletError) -> None:
        if self._complaint != (complaint := str(error)):
            log.log(logging.INFO if isinstance(error, RefusedError) else logging.WARNING, "%s", complaint)
        self._complaint = complaint
        await asyncio.sleep(_ASK_AGAIN_S)


async def _unless(
    event: asyncio.Event, work: Coroutine[Any, Any, Result], then_s: float = 0
) -> Result | None:
    """The work's result, or `None` if it is not done `then_s` after the event."""
    working, waiting = asyncio.create_task(work), asyncio.create_task(event.wait())
    if event.is_set() and not then_s:
        working.cancel()  # Before its first step, which would be enough to send a claim.
    try:
        await asyncio.wait([working, waiting], return_when="FIRST_COMPLETED")
        if then_s and not working.done():
            await asyncio.wait([working], timeout=then_s)
    finally:
        await _end(working, waiting)
    return None if working.cancelled() else working.result()


async def _end(*tasks: asyncio.Future[Any]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)

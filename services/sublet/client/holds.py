"""Acquires, renews and releases a bare hold: whole nodes, on which Sublet starts no workers."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from sublet.api.events import TaskSubmitted
from sublet.api.gateway import SHORTEST_WAIT_S, HoldRelease, HoldRenewal, HoldStatus, ReleaseOutcome
from sublet.client.connection import LONG_POLL_S, Connection
from sublet.client.errors import RefusedError, SubletError, UnavailableError

OnChange = Callable[[HoldStatus], object]
"""Called with each change of a hold until its holder releases it, so `ended` means that the hold is lost."""

_RELEASE_TIMEOUT_S = 5
"""The release is not worth a long wait, since the hold also ends when its lease expires."""
_RETRY_AFTER_S = 0.5

log = logging.getLogger("sublet.hold")


@dataclass
class Hold:
    """Whole nodes, on which nothing else runs."""

    task: str
    """Its name, as `holds` lists it."""
    nodes: list[str]
    deadline: datetime | None = None
    """When the nodes will be taken back, while it is under notice. A notice can be withdrawn."""
    lost: str | None = None
    """Why the hold was lost, if it was."""


class HoldLease:
    def __init__(self, connection: Connection, task: TaskSubmitted, on_change: OnChange | None) -> None:
        self._connection = connection
        self._task = task
        self._on_change = on_change
        self._hold = Hold(task.task, [])
        self._status: HoldStatus | None = None
        self._renewed_at = 0.0
        """When the last successful call was sent. The lease began no earlier than that."""
        self._renewing: asyncio.Task[None] | None = None

    async def acquire(self, wait_s: float | None) -> Hold:
        """Wait until the hold is granted, and then renew it in the background."""
        status = await self._call("/v1/holds", self._task)
        with suppress(TimeoutError):
            async with asyncio.timeout(wait_s):
                while status.state in ("waiting", "draining"):
                    status = await self._renew(status)
        if status.state == "ended":
            raise RefusedError(status.reason or "Ended", status.message or "The hold has ended.")
        if status.state != "granted":
            raise TimeoutError(f"The nodes were not granted within {wait_s:g} s. {explained(status)}")
        self._hold.nodes = status.nodes
        self._renewing = asyncio.create_task(self._keep_renewing(status))
        return self._hold

    async def release(self, outcome: ReleaseOutcome) -> None:
        """Release the hold. This never raises, since that would hide the holder's own exception."""
        if self._renewing:
            self._renewing.cancel()
        outcome = outcome if self._renewing else "cancelled"
        request = HoldRelease(tenant=self._task.tenant, task=self._task.task, outcome=outcome)
        try:
            async with asyncio.timeout(_RELEASE_TIMEOUT_S):
                status = await self._connection.call("POST", "/v1/holds/release", request, HoldStatus)
        except (SubletError, TimeoutError):
            if self._status and self._status.state != "ended":
                log.warning("Hold %s could not be released, and will end with its lease.", request.task)
        else:
            if status.outcome != request.outcome:
                self._hold.lost = self._hold.lost or explained(status)

    async def _keep_renewing(self, granted: HoldStatus) -> None:
        status = granted
        while (status.state, status.nodes) == ("granted", granted.nodes):
            try:
                async with asyncio.timeout_at(self._renewed_at + status.lease):
                    status = await self._renew_with_retries(status)
            except TimeoutError:
                status = _ended(status, "LeaseLost", f"It could not be renewed for {status.lease:g} s.")
            except SubletError as error:
                status = _ended(status, "LeaseLost", str(error))
        if status.state != "ended":
            status = _ended(status, "NodesLost", "Its nodes were taken away.")
        self._hold.lost = explained(status)
        self._update(status)

    async def _renew_with_retries(self, known: HoldStatus) -> HoldStatus:
        """Retry beyond the connection's `patience`, since the lease may be longer than that."""
        while True:
            try:
                return await self._renew(known)
            except UnavailableError as error:
                await asyncio.sleep(max(_RETRY_AFTER_S, error.retry_after))

    async def _renew(self, known: HoldStatus) -> HoldStatus:
        wait_s = min(known.lease / 4, LONG_POLL_S)
        # The gateway would round this wait up, which could use up so short a lease.
        if wait_s < SHORTEST_WAIT_S:
            await asyncio.sleep(wait_s)
            wait_s = 0
        request = HoldRenewal(tenant=known.tenant, task=known.task, known=known, wait=wait_s)
        return await self._call("/v1/holds/renew", request)

    async def _call(self, path: str, request: TaskSubmitted | HoldRenewal) -> HoldStatus:
        began_at = asyncio.get_running_loop().time()
        status = await self._connection.call("POST", path, request, HoldStatus)
        self._renewed_at = began_at
        self._update(status)
        return status

    def _update(self, status: HoldStatus) -> None:
        if self._on_change and status != self._status:
            # Schedule the callback, so that an error in it cannot stop the renewals.
            asyncio.get_running_loop().call_soon(self._on_change, status)
        self._status = status
        self._hold.deadline = status.deadline


def explained(status: HoldStatus) -> str:
    return f"{status.reason}: {status.message}" if status.reason else f"It is {status.state}."


def _ended(status: HoldStatus, reason: str, message: str) -> HoldStatus:
    return status.model_copy(update={"state": "ended", "reason": reason, "message": message})

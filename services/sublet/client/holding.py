"""A bare hold, from the request to the release."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from sublet.api.events import TaskSubmitted
from sublet.api.gateway import SHORTEST_WAIT_S, HoldRelease, HoldRenewal, HoldStatus, ReleaseOutcome
from sublet.client.connection import LONG_POLL_S, Connection
from sublet.client.errors import HoldLostError, RefusedError, SubletError, UnavailableError

OnChange = Callable[[HoldStatus], object]
"""Is told of each change in a hold until its holder lets go, so `ended` means that it is lost."""

_RELEASE_WITHIN_S = 5
"""The lease would end it anyway."""
_ASK_AGAIN_S = 0.5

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
    """Why the nodes are no longer its own."""


class Keeper:
    def __init__(self, connection: Connection, task: TaskSubmitted, on_change: OnChange | None) -> None:
        self._connection, self._task, self._on_change = connection, task, on_change
        self._hold = Hold(task.task, [])
        self._status: HoldStatus | None = None
        self._renewed_at = 0.0
        """When the last call that was answered had begun. The lease runs from no earlier."""
        self._keeping: asyncio.Task[None] | None = None

    async def acquire(self, wait_s: float | None) -> Hold:
        """From then on it is renewed in the background."""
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
        self._keeping = asyncio.create_task(self._keep(status))
        return self._hold

    async def release(self, outcome: ReleaseOutcome) -> None:
        """Raises nothing of its own, which would hide why the holder is leaving."""
        if self._keeping:
            self._keeping.cancel()
        wish = HoldRelease(
            tenant=self._task.tenant, task=self._task.task, outcome=outcome if self._keeping else "cancelled"
        )
        try:
            async with asyncio.timeout(_RELEASE_WITHIN_S):
                status = await self._connection.call("POST", "/v1/holds/release", wish, HoldStatus)
        except (SubletError, TimeoutError):
            if self._status and self._status.state != "ended":
                log.warning("Hold %s could not be released, and will end with its lease.", wish.task)
        else:
            if status.outcome != wish.outcome:
                self._hold.lost = self._hold.lost or explained(status)

    def raise_if_lost(self) -> None:
        if self._hold.lost:
            raise HoldLostError(f"The hold was lost. {self._hold.lost}")

    async def _keep(self, granted: HoldStatus) -> None:
        status = granted
        while (status.state, status.nodes) == ("granted", granted.nodes):
            try:
                async with asyncio.timeout_at(self._renewed_at + status.lease):
                    status = await self._renew_insistently(status)
            except TimeoutError:
                status = _ended(status, "LeaseLost", f"It could not be renewed for {status.lease:g} s.")
            except SubletError as error:
                status = _ended(status, "LeaseLost", str(error))
        if status.state != "ended":
            status = _ended(status, "NodesLost", "Its nodes were taken away.")
        self._hold.lost = explained(status)
        self._note(status)

    async def _renew_insistently(self, known: HoldStatus) -> HoldStatus:
        """A lease may be longer than the client's patience."""
        while True:
            with suppress(UnavailableError):
                return await self._renew(known)
            await asyncio.sleep(_ASK_AGAIN_S)

    async def _renew(self, known: HoldStatus) -> HoldStatus:
        wait_s = min(known.lease / 4, LONG_POLL_S)
        if wait_s < SHORTEST_WAIT_S:  # The gateway would stretch it, and use up a lease that is so short.
            await asyncio.sleep(wait_s)
            wait_s = 0
        wish = HoldRenewal(tenant=known.tenant, task=known.task, known=known, wait=wait_s)
        return await self._call("/v1/holds/renew", wish)

    async def _call(self, path: str, wish: TaskSubmitted | HoldRenewal) -> HoldStatus:
        began_at = asyncio.get_running_loop().time()
        status = await self._connection.call("POST", path, wish, HoldStatus)
        self._renewed_at = began_at
        self._note(status)
        return status

    def _note(self, status: HoldStatus) -> None:
        if self._on_change and status != self._status:
            # Not called from here, where an error in it would stop the renewals.
            asyncio.get_running_loop().call_soon(self._on_change, status)
        self._status, self._hold.deadline = status, status.deadline


def explained(status: HoldStatus) -> str:
    return f"{status.reason}: {status.message}" if status.reason else f"It is {status.state}."


def _ended(status: HoldStatus, reason: str, message: str) -> HoldStatus:
    return status.model_copy(update={"state": "ended", "reason": reason, "message": message})

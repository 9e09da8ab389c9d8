"""Times an owner's reclaims, of one worker each, as a consumer of Sublet's events sees them."""

import asyncio
import time
from typing import Any, NamedTuple

from loadtest.stack.rigs.rig import Rig
from loadtest.stack.rigs.topics import name_of, seconds


class Reclaim(NamedTuple):
    to_notice_s: float
    """From the task's submission."""
    to_eviction_s: float
    """From the notice's deadline."""


class Owner:
    """Submits tasks at a steady pace, so that some submission and some deadline meet a flood at its worst."""

    def __init__(self, rig: Rig, tenant: str) -> None:
        self._rig = rig
        self._tenant = tenant
        self._submitted_at: list[float] = []
        self._notices: dict[str, tuple[float, float]] = {}
        """By victim, when its notice arrived, and its deadline."""
        self._evicted_at: dict[str, float] = {}

    async def follow(self) -> None:
        """Note when each notice and eviction arrives, until cancelled."""
        async for event in self._rig.topics.read(["notice", "eviction"]):
            if name_of(event) == "eviction":
                self._evicted_at.setdefault(event["data"]["worker"], time.time())
            elif (notice := event["data"])["state"] == "served":
                self._notices.setdefault(notice["worker"], (time.time(), seconds(notice["deadline"])))

    async def reclaim_until(self, work: asyncio.Future[Any], every_s: float) -> list[Reclaim]:
        """Submit tasks until the work is done, and wait for the evictions.

        One call uses all but one of the reserved cores at most, so that a reclaim can still follow a restart.
        """
        first, reserved = len(self._submitted_at), self._rig.layout.reserved[self._tenant]
        most = max(reserved - 1, first + 1)
        while not work.done() and len(self._submitted_at) < most:
            self._submitted_at.append(time.time())
            self._rig.applications[self._tenant].submit(1)
            await asyncio.wait([work], timeout=every_s)
        await work
        tasks = len(self._submitted_at)
        await self._rig.until(
            f"{tasks} notices, each with its eviction",
            lambda: len(self._notices) == tasks and self._evicted_at.keys() == self._notices.keys(),
        )
        pairs = zip(self._submitted_at, self._notices.items(), strict=True)
        return [
            Reclaim(noticed_at - submitted_at, self._evicted_at[victim] - deadline)
            for submitted_at, (victim, (noticed_at, deadline)) in pairs
        ][first:]

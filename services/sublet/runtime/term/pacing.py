"""Keeps the services of one process from holding their event loop one after another.

A full report of a large grid reaches every service at the same moment. Each could decode it and step in the
same turn of the loop, which would together outlast a consumer group's session.
"""

import asyncio
import math
from collections.abc import Iterator
from contextlib import contextmanager

from sublet.controllers.framework.messages.ledger import DemandReport
from sublet.controllers.framework.messages.observer import ClusterReport
from sublet.controllers.framework.messages.scaler import PlanReport
from sublet.runtime.framing import Frame
from sublet.runtime.wire import MESSAGES, WireMessage, unwrap

LONG_STEP_S = 0.2
PAUSE_S = 0.02
"""No step begins this soon after a long one, which is enough for a heartbeat to be sent or answered."""
SHARED_FROM_BYTES = 256 * 1024
SHARED_FOR_S = 10


class StepPacer:
    def __init__(self) -> None:
        self._resume_at = -math.inf

    async def wait(self) -> None:
        loop = asyncio.get_running_loop()
        while (left_s := self._resume_at - loop.time()) > 0:  # noqa: ASYNC110 (the end moves)
            await asyncio.sleep(left_s)

    @contextmanager
    def stepping(self) -> Iterator[None]:
        clock = asyncio.get_running_loop().time
        began = clock()
        yield
        if (ended := clock()) - began >= LONG_STEP_S:
            self._resume_at = ended + PAUSE_S


class SharedReports:
    """Decodes a large report once for all its readers. As in a simulation, no controller changes a report."""

    def __init__(self) -> None:
        self._decoded: dict[Frame, WireMessage] = {}

    def unwrap(self, frame: Frame) -> WireMessage:
        is_report = MESSAGES.get(frame.kind) in (ClusterReport, DemandReport, PlanReport)
        if not is_report or len(frame.body) < SHARED_FROM_BYTES:
            return unwrap(frame)
        if frame not in self._decoded:
            self._decoded[frame] = unwrap(frame)
            asyncio.get_running_loop().call_later(SHARED_FOR_S, self._decoded.pop, frame)
        return self._decoded[frame]

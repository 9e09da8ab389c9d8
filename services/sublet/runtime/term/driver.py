"""Steps a controller for one term, and carries out its outputs.

Each step's changes go to the journal first. Only then are events published and calls made, so a crash can
repeat an effect but never lose one, and a deposed leader finds out before it acts.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from sublet.adapters.bus.timing import until_tick_s
from sublet.controllers.framework.cluster import Admit, Call, CallResult, Evict, Scale
from sublet.controllers.framework.controller import (
    AT_ONCE,
    LATE_AFTER_S,
    STALE_AFTER_S,
    Controller,
    Emit,
    Input,
    Message,
    NodeReading,
    Now,
    Output,
)
from sublet.controllers.framework.store import TrackedStore
from sublet.controllers.wiring import SERVICES, Service, upstream_of
from sublet.runtime.context import RuntimeContext
from sublet.runtime.journal import Journal
from sublet.runtime.telemetry.registry import LeaderMetrics
from sublet.runtime.telemetry.tracing import spans_of
from sublet.runtime.term.decision_log import DecisionLog
from sublet.runtime.term.inbox import Inbox
from sublet.runtime.term.positions import SteppedPositions
from sublet.runtime.term.publisher import Publisher
from sublet.runtime.wire import Watermark

_REST_S = 0.005
"""The pause between two slices of large work, in which the process's other services have the event loop."""


@dataclass
class Driver:
    context: RuntimeContext
    service: Service
    controller: Controller
    store: TrackedStore
    inbox: Inbox
    journal: Journal
    publisher: Publisher
    tasks: asyncio.TaskGroup
    metrics: LeaderMetrics | None = None
    on_outputs: Callable[[list[Output]], None] | None = None
    _positions: SteppedPositions = field(default_factory=SteppedPositions)
    _last_mark: Watermark = field(default_factory=lambda: Watermark(0))
    """How far the input was applied at the last step."""
    _watermark_requested_at: float = 0
    _heartbeat_due: float = 0
    _outbox_is_open: bool = False
    """Whether the journal's last entry has events that a successor would publish again."""
    _has_late_notice: bool = False
    """A late notice must stay in the journal's outbox until the controller has seen the `LateNotice`."""
    _is_stopping: bool = False

    async def run(self) -> None:
        loop = asyncio.create_task(self._loop())
        try:
            await asyncio.shield(loop)
        except asyncio.CancelledError:
            await self._hand_over(loop)
            raise

    async def _loop(self) -> None:
        log = DecisionLog(self.service, self.context.clock())
        is_upstream = any(self.service in upstream_of(other) for other in SERVICES.values())
        while self._has_late_notice or not self._is_stopping:
            await self.context.pacer.wait()
            inputs: list[Input] = []
            if not self._is_paused():
                inputs = self.inbox.take()
                self._positions.advance(self.inbox.positions.take_changes())
            await self._step(inputs, log, sends_watermarks=is_upstream)
            if not self._has_late_notice:
                await self._maintain_journal()
            await self._wait_for_work()
        await self.journal.append({}, self._positions.take_unjournalled())

    async def _step(self, inputs: list[Input], log: DecisionLog, *, sends_watermarks: bool) -> None:
        time = self.context.clock()
        now = self.inbox.now(time)
        self._has_late_notice = False
        log.on_watermarks(self.inbox.watermarks, time)
        last, mark = self._last_mark, Watermark(now.watermark, now.hidden_since, now.lagging, now.lag_causes)
        has_advanced = (
            mark.watermark > last.watermark
            or mark.lagging != last.lagging
            or mark.lag_causes != last.lag_causes
        )
        if not (inputs or has_advanced or self.controller.next_deadline() == AT_ONCE):
            return
        was_paused = self._is_paused()
        with self.context.pacer.stepping():
            outputs = self.controller.step(inputs, now)
        if was_paused or self._is_paused():
            # The watermark waits for the step after the last slice, which takes the input that has come.
            mark, has_advanced = last, False
            self.inbox.changed.set()
        if self.metrics:
            self.metrics.on_step(inputs, outputs, now)
        if spans := spans_of(self.service.name):
            outputs = spans.trace(outputs, time, self.context.clock(), self.context.topics.of_event)
        watermarks = [mark] if sends_watermarks and has_advanced else []
        await self._carry_out([*outputs, *watermarks], now)
        log.on_outputs(outputs)
        if self.on_outputs:
            self.on_outputs(outputs)
        self._last_mark = mark

    def _is_paused(self) -> bool:
        """Whether the controller is between two slices of one decision. Its input then stays in the inbox."""
        return self.service.defers_input and self.controller.next_deadline() == AT_ONCE

    async def _carry_out(self, outputs: list[Output | Watermark], now: Now) -> None:
        rows, encode = self.store.take_changes(), self.publisher.encode
        outbox = [encode(each.event, now.time, *each.cause) for each in outputs if isinstance(each, Emit)]
        readings = [encode(each.event, each.time) for each in outputs if isinstance(each, NodeReading)]
        messages = [each for each in outputs if isinstance(each, Message | Watermark)]
        calls = [each for each in outputs if isinstance(each, Call)]
        # A step that changed no row can safely be repeated, so its offsets wait for the next heartbeat.
        if rows:
            await self.journal.append(rows, self._positions.take_unjournalled(), outbox)
        elif outbox or calls:
            # Services drop a deposed leader's messages, but applications and Kubernetes would obey it.
            await self.journal.confirm()
        for call in calls:
            self.tasks.create_task(self._call(call, now.watermark))
        await self.publisher.publish([*outbox, *readings], messages)
        if rows:
            self._outbox_is_open = bool(outbox)
        if self.context.clock() > now.time + LATE_AFTER_S and (late := self.publisher.late_notices(outbox)):
            self.inbox.put(late.values())
            self._has_late_notice = True

    async def _call(self, call: Call, watermark: float) -> None:
        """Give up a call that admits, evicts or scales once the input that it rests on is stale.

        While such a call is delayed, an idle worker may take a task, or a successor reuse the seat or pod.
        """
        assert self.context.cluster is not None
        left_s = (
            watermark + STALE_AFTER_S - self.context.clock()
            if isinstance(call, Admit | Evict | Scale)
            else None
        )
        result = CallResult(
            call, "failed", "The call was delayed until the input that it rests on was stale."
        )
        if left_s is None or left_s > 0:
            with suppress(TimeoutError):
                async with asyncio.timeout(left_s):
                    result = await self.context.cluster.call(call)
        self.inbox.put([result])

    async def _maintain_journal(self) -> None:
        # Only a write shows that the journal is lost or has a new leader, so an idle leader writes too.
        # Under load, the next step's entry closes the outbox at no cost.
        if self._until_heartbeat_s() <= 0 or (self._outbox_is_open and self.inbox.is_empty):
            self._heartbeat_due = asyncio.get_running_loop().time() + until_tick_s(self.context.heartbeat_s)
            self._outbox_is_open = False
            await self.journal.append({}, self._positions.take_unjournalled())
        await self.journal.compact(self.store.slices, self._positions.all)

    async def _wait_for_work(self) -> None:
        """Wait for input, a heartbeat or a deadline. At a deadline, ask upstream for a fresh watermark."""
        if self._is_paused():
            await asyncio.sleep(_REST_S)
            return
        wait_s, deadline, time = (
            self._until_heartbeat_s(),
            self.controller.next_deadline(),
            self.context.clock(),
        )
        if deadline == AT_ONCE:
            wait_s = _REST_S
        elif deadline is not None and deadline > max(self._last_mark.watermark, self._watermark_requested_at):
            if deadline <= time:
                self._watermark_requested_at = time
                await self.publisher.request_resync()
            else:
                wait_s = min(wait_s, deadline - time)
        if not self.inbox.turns.is_empty:
            wait_s = 0
        # With input at hand, the wait below would not let the event loop run.
        await asyncio.sleep(0)
        await self.inbox.changed.wait(0 if self.journal.is_compacting else wait_s)

    async def _hand_over(self, loop: asyncio.Task[None]) -> None:
        """Finish the step and journal its offsets, so that the successor repeats nothing.

        If anything fails here, the journal is left as a crash would leave it.
        """
        if not self.context.hand_over_s:
            loop.cancel()
            return
        self._is_stopping = True
        self.inbox.changed.set()
        with suppress(Exception):
            async with asyncio.timeout(self.context.hand_over_s):
                await loop

    def _until_heartbeat_s(self) -> float:
        return self._heartbeat_due - asyncio.get_running_loop().time()

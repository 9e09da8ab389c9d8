"""Steps a core for one term. What it decides goes to the journal first, and then to the bus and cluster."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from sublet.adapters.bus.ticks import until_tick_s
from sublet.controllers.framework.bus import Partition
from sublet.controllers.framework.cluster import Admit, Call, CallResult, Evict, Scale
from sublet.controllers.framework.controller import (
    LATE_AFTER_S,
    STALE_AFTER_S,
    Controller,
    Emit,
    Message,
    NodeReading,
    Now,
    Output,
)
from sublet.controllers.framework.store import TrackedStore
from sublet.controllers.wiring import SERVICES, Service, upstream_of
from sublet.runtime.commentary import Commentary
from sublet.runtime.inbox import Inbox
from sublet.runtime.journal import Journal
from sublet.runtime.publisher import Publisher
from sublet.runtime.setting import Setting
from sublet.runtime.telemetry.board import Dials
from sublet.runtime.telemetry.tracing import spans_of
from sublet.runtime.wire import ResyncRequest, Watermark


@dataclass
class Driver:
    setting: Setting
    service: Service
    core: Controller
    store: TrackedStore
    inbox: Inbox
    journal: Journal
    publisher: Publisher
    tasks: asyncio.TaskGroup
    dials: Dials | None = None
    _heard: float = 0
    _asked_at: float = 0
    _beat_due: float = 0
    _outbox_is_open: bool = False
    """Whether the journal's last entry has events that a successor would publish again."""
    _is_late: bool = False
    """Whether the outbox has a late notice. Nothing may close it until the core has heard of that."""
    _is_leaving: bool = False

    async def run(self) -> None:
        turns = asyncio.create_task(self._take_turns())
        try:
            await asyncio.shield(turns)
        except asyncio.CancelledError:
            await self._hand_over(turns)
            raise

    async def _take_turns(self) -> None:
        commentary = Commentary(self.service, self.setting.clock())
        is_awaited = any(self.service in upstream_of(other) for other in SERVICES.values())
        positions: Mapping[Partition, int] = {}
        while self._is_late or not self._is_leaving:
            positions = await self._take_turn(commentary, is_awaited)
            await self._rest()
        await self.journal.append({}, positions)

    async def _take_turn(self, commentary: Commentary, is_awaited: bool) -> Mapping[Partition, int]:
        """Returns how far the input has been dealt with."""
        inputs, positions, time = self.inbox.take(), dict(self.inbox.positions), self.setting.clock()
        now = Now(time, min(time, self.inbox.heard_all), self.inbox.hidden_since)
        self._is_late = False
        commentary.on_sources(self.inbox.heard, time)
        if inputs or now.watermark > self._heard:
            outputs = self.core.step(inputs, now)
            if self.dials:
                self.dials.on_step(inputs, outputs, now)
            if spans := spans_of(self.service.name):
                outputs = spans.trace(outputs, time, self.setting.clock(), self.setting.topics.of_event)
            pulse = (
                [Watermark(now.watermark, now.hidden_since)]
                if is_awaited and now.watermark > self._heard
                else []
            )
            await self._carry_out([*outputs, *pulse], positions, now)
            commentary.on_outputs(outputs)
            self._heard = now.watermark
        if self._is_late:
            return positions
        # Only a write shows that the journal is lost or a successor's, so an idle leader writes too.
        # Under load, the next step's entry closes the outbox at no cost.
        if self._until_beat_s() <= 0 or (self._outbox_is_open and self.inbox.is_empty):
            self._put_off_beat()
            self._outbox_is_open = False
            await self.journal.append({}, positions)
        await self.journal.compact(self.store.slices, positions)
        return positions

    async def _hand_over(self, turns: asyncio.Task[None]) -> None:
        """Finishes the turn and notes that it has, so that the successor repeats nothing.

        Whatever goes wrong here, the journal is left as a crash would leave it.
        """
        if not self.setting.hand_over_s:
            turns.cancel()
            return
        self._is_leaving = True
        self.inbox.changed.ring()
        with suppress(Exception):
            async with asyncio.timeout(self.setting.hand_over_s):
                await turns

    async def _carry_out(
        self, outputs: list[Output | Watermark], positions: Mapping[Partition, int], now: Now
    ) -> None:
        rows = self.store.take_changes()
        letters = [self.publisher.letter(each, now.time) for each in outputs if isinstance(each, Emit)]
        readings = [self.publisher.reading(each) for each in outputs if isinstance(each, NodeReading)]
        calls = [each for each in outputs if isinstance(each, Call)]
        # A step that changed no row can simply be taken again, so its place is only noted at the next beat.
        if rows:
            await self.journal.append(rows, positions, letters)
        elif letters or calls:
            # Services drop a deposed leader's messages, but applications and Kubernetes would obey it.
            await self.journal.confirm()
        for call in calls:
            self.tasks.create_task(self._call(call, now.watermark))
        await self.publisher.publish(
            [*letters, *readings], [each for each in outputs if isinstance(each, Message | Watermark)]
        )
        if rows:
            self._outbox_is_open = bool(letters)
        if self.setting.clock() > now.time + LATE_AFTER_S and (late := self.publisher.late(letters)):
            self.inbox.put(late.values())
            self._is_late = True

    async def _call(self, call: Call, heard: float) -> None:
        """While a call is held up, an idle worker may take a task, or a successor reuse the room or pod."""
        assert self.setting.cluster is not None
        is_perishable = isinstance(call, Admit | Evict | Scale)
        left_s = heard + STALE_AFTER_S - self.setting.clock() if is_perishable else None
        answer = CallResult(call, "failed", "It was held up until what it rests on was stale.")
        if left_s is None or left_s > 0:
            with suppress(TimeoutError):
                async with asyncio.timeout(left_s):
                    answer = await self.setting.cluster.call(call)
        self.inbox.put([answer])

    async def _rest(self) -> None:
        """Until there is input, a beat or a deadline. A deadline passes only once the sources have spoken."""
        wait_s, deadline, time = self._until_beat_s(), self.core.next_deadline(), self.setting.clock()
        if deadline is not None and deadline > max(self._heard, self._asked_at):
            if deadline <= time:
                self._asked_at = time
                await self.publisher.ask(ResyncRequest())
            else:
                wait_s = min(wait_s, deadline - time)
        await self.inbox.changed.wait(0 if self.journal.is_compacting else wait_s)

    def _put_off_beat(self) -> None:
        self._beat_due = asyncio.get_running_loop().time() + until_tick_s(self.setting.beat_s)

    def _until_beat_s(self) -> float:
        return self._beat_due - asyncio.get_running_loop().time()

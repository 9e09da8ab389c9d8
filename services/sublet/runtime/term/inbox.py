"""Buffers a controller's inputs between two steps, with the offsets and watermarks that belong to them."""

import asyncio
from collections.abc import Container, Iterable, Mapping
from typing import Protocol

from sublet.adapters.bus.timing import Wakeup
from sublet.controllers.framework.bus import Partition
from sublet.controllers.framework.controller import Input, LagCause, Now
from sublet.runtime.term.positions import Positions
from sublet.runtime.term.turns import TURN_EVENTS, RoundRobin
from sublet.runtime.wire import Watermark

CAPACITY = 1000
"""Readers pause once the buffered input weighs as much as this many small events."""


class Backlog(Protocol):
    """Input that waits in lanes, and so may be older than the watermark."""

    def after_turns(self) -> None:
        """Bring the inbox's positions up to date."""

    def applied_until(self) -> Iterable[tuple[str, float]]:
        """Name each tenant that may have input left, with the time up to which it has none."""

    def lag_causes(self) -> Mapping[str, LagCause]: ...


class Inbox:
    def __init__(self, positions: Mapping[Partition, int], turn_events: int = TURN_EVENTS) -> None:
        self.positions = Positions(positions)
        """After `take`, the offsets at which reading would resume once the taken inputs are processed."""
        self.watermarks: dict[str, float] = {}
        """By source, the time up to which all its input has been put here or in a lane."""
        self._stable: dict[str, float] = {}
        """Like `watermarks`, but held back by open transactions."""
        self.turns = RoundRobin(turn_events)
        self.backlogs: list[Backlog] = []
        self.tenants: Container[str] | None = None
        """If set, no other tenant is said to lag. Events can name any number of tenants that do not exist."""
        self.watermark_requested = asyncio.Event()
        self.changed = Wakeup()
        self._lagging: dict[str, dict[str, float]] = {}
        self._lag_causes: dict[str, Mapping[str, LagCause]] = {}
        """Both are by source, and then by tenant."""
        self._inputs: list[Input] = []
        self._size = 0.0
        self._has_space = asyncio.Event()
        self._has_space.set()
        self._was_taken = asyncio.Event()

    def put(self, inputs: Iterable[Input], size: float = 1) -> None:
        self._inputs += inputs
        self._size += size
        self.changed.set()
        if self._size >= CAPACITY:
            self._has_space.clear()

    def advance_watermark(self, source: str, watermark: float, hidden_since: float | None = None) -> None:
        before = self.watermark
        stable = watermark if hidden_since is None else hidden_since
        self._stable[source] = max(stable, self._stable.get(source, 0))
        self.watermarks[source] = max(watermark, self.watermarks[source])
        if self.watermark > before:
            self.changed.set()

    def follow(self, source: str, message: Watermark) -> None:
        """Take an upstream service's watermark. No time goes back, though a new leader's start over."""
        before, reached = self._lagging.get(source, {}), self.watermarks[source]
        self.advance_watermark(source, message.watermark, message.hidden_since)
        times = {
            tenant: max(message.lagging.get(tenant, message.watermark), before.get(tenant, reached))
            for tenant in (*before, *message.lagging)
        }
        lagging = {tenant: time for tenant, time in times.items() if time < self.watermarks[source]}
        if lagging != before or message.lag_causes != self._lag_causes.get(source, {}):
            self._lagging[source], self._lag_causes[source] = lagging, message.lag_causes
            self.changed.set()

    @property
    def watermark(self) -> float:
        return min(self.watermarks.values(), default=0)

    @property
    def hidden_since(self) -> float | None:
        stable = min(self._stable.values(), default=0)
        return stable if stable < self.watermark else None

    def written_after(self, sender: str) -> float:
        """The time from which the sender's next message may hold input. A gateway sends no watermarks."""
        return self._stable.get(sender, 0) if sender in self.watermarks else self.watermark

    def now(self, time: float) -> Now:
        """How far the input has been applied, once all that was taken is."""
        watermark = min(time, self.watermark)
        lagging: dict[str, float] = {}
        upstream = (each.items() for each in self._lagging.values())
        for times in (*upstream, *(each.applied_until() for each in self.backlogs)):
            for tenant, until in times:
                if until < lagging.get(tenant, watermark) and (
                    self.tenants is None or tenant in self.tenants
                ):
                    lagging[tenant] = until
        causes: dict[str, LagCause] = {}
        for each in (*self._lag_causes.values(), *(each.lag_causes() for each in self.backlogs)):
            causes.update(each)
        return Now(time, watermark, self.hidden_since, lagging, causes)

    @property
    def is_empty(self) -> bool:
        return not self._inputs and self.turns.is_empty

    async def wait_for_space(self) -> None:
        await self._has_space.wait()

    async def wait_until_taken(self) -> None:
        if self._inputs:
            self._was_taken.clear()
            await self._was_taken.wait()

    def take(self) -> list[Input]:
        """Take all the buffered inputs, and a turn from the lanes."""
        inputs, self._inputs = self._inputs + self.turns.take(), []
        for backlog in self.backlogs:
            backlog.after_turns()
        self._size = 0
        self.changed.is_set = False
        self._has_space.set()
        self._was_taken.set()
        return inputs

"""Where a term's sources put what they have read, and its loop finds it all at once."""

import asyncio
from collections.abc import Iterable, Mapping

from sublet.adapters.bus.bell import Bell
from sublet.controllers.framework.bus import Partition
from sublet.controllers.framework.controller import Input

_FULL = 5000


class Inbox:
    def __init__(self, positions: Mapping[Partition, int]) -> None:
        self._inputs: list[Input] = []
        self._weight = 0
        self.positions = dict(positions)
        """Where reading would resume once all the inputs so far are dealt with."""
        self.heard: dict[str, float] = {}
        """By source, the time up to which all that it said is among the inputs so far."""
        self._stable: dict[str, float] = {}
        """The same, but an open transaction holds it back."""
        self.changed, self._has_space = Bell(), asyncio.Event()
        self._has_space.set()
        self._was_taken = asyncio.Event()

    def put(self, inputs: Iterable[Input], weight: int = 1) -> None:
        self._inputs += inputs
        self._weight += weight
        self.changed.ring()
        if self._weight >= _FULL:
            self._has_space.clear()

    def vouch(self, source: str, heard: float, hidden_since: float | None = None) -> None:
        before = self.heard_all
        stable = heard if hidden_since is None else hidden_since
        self._stable[source] = max(stable, self._stable.get(source, 0))
        self.heard[source] = max(heard, self.heard[source])
        if self.heard_all > before:
            self.changed.ring()

    @property
    def heard_all(self) -> float:
        return min(self.heard.values(), default=0)

    @property
    def hidden_since(self) -> float | None:
        stable = min(self._stable.values(), default=0)
        return stable if stable < self.heard_all else None

    @property
    def is_empty(self) -> bool:
        return not self._inputs

    async def space(self) -> None:
        await self._has_space.wait()

    async def taken(self) -> None:
        """Until the core has stepped with all that is here now."""
        if self._inputs:
            self._was_taken.clear()
            await self._was_taken.wait()

    def take(self) -> list[Input]:
        inputs, self._inputs, self._weight = self._inputs, [], 0
        self.changed.has_rung = False
        self._has_space.set()
        self._was_taken.set()
        return inputs

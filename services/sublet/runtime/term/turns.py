"""A round robin over the lanes that have input waiting, so that a backlog delays only its own tenant."""

from collections import deque
from typing import Protocol

from sublet.controllers.framework.controller import Input

TURN_EVENTS = 150
"""The size of one turn. Input is weighed in small events, so a large event counts as several."""
_TURNS_PER_STEP = 4


class Lane(Protocol):
    @property
    def is_empty(self) -> bool: ...

    def take_turn(self, inputs: list[Input], events: float) -> float:
        """Decode input into the list until it weighs `events` or more, and return what it weighs."""


class RoundRobin:
    def __init__(self, turn_events: int) -> None:
        self._turn_events = turn_events
        self._new: deque[Lane] = deque()
        self._served: deque[Lane] = deque()
        """The lanes that had input left after a turn. A new lane goes before them, as in FQ-CoDel."""

    @property
    def is_empty(self) -> bool:
        return not (self._new or self._served)

    def join(self, lane: Lane) -> None:
        """Call this when an empty lane gets input."""
        self._new.append(lane)

    def take(self) -> list[Input]:
        """Give each lane at most one turn, until the step is full."""
        inputs: list[Input] = []
        again: list[Lane] = []
        left: float = _TURNS_PER_STEP * self._turn_events
        for lanes in (self._new, self._served):
            # Each kind has a turn in every step, so that a stream of new lanes starves no backlog.
            left = max(left, 1)
            while lanes and left > 0:
                left -= (lane := lanes.popleft()).take_turn(inputs, self._turn_events)
                if not lane.is_empty:
                    again.append(lane)
        self._served += again
        return inputs

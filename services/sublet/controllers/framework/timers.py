"""Deadlines for a controller, which has no clock and never sleeps.

A controller returns `Timers.next_due()` from `next_deadline`. The runtime steps it when the watermark has
reached that time, and the step handles the keys that `Timers.pop_due(now.watermark)` yields. Timers are not
stored, so a controller sets them again from its tables when it starts.
"""

import heapq
import math
from collections.abc import Hashable, Iterator
from itertools import count, repeat
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)

_SPARE_ENTRIES = 100
"""The heap is rebuilt once its obsolete entries outnumber the live ones by this many."""


class Timers(Generic[Key]):
    """At most one deadline for each key. Every operation takes amortised logarithmic time.

    Equal deadlines fire in the order of their keys, which survives a restart. With `fifo` they fire in the
    order in which they were set, and keys need not be comparable.
    """

    def __init__(self, *, fifo: bool = False) -> None:
        self._live: dict[Key, tuple[float, int, Key]] = {}
        self._heap: list[tuple[float, int, Key]] = []
        self._serials: Iterator[int] = count() if fifo else repeat(0)

    def __contains__(self, key: Key) -> bool:
        return key in self._live

    def __len__(self) -> int:
        return len(self._live)

    def set(self, key: Key, due: float | None) -> None:
        """Replace the key's deadline. `None` or infinity cancels it."""
        if due is None or due == math.inf:
            self.cancel(key)
        elif (entry := (due, next(self._serials), key)) != self._live.get(key):
            self._live[key] = entry
            heapq.heappush(self._heap, entry)
            if len(self._heap) > 2 * len(self._live) + _SPARE_ENTRIES:
                self._heap = sorted(self._live.values())

    def cancel(self, key: Key) -> None:
        self._live.pop(key, None)

    def next_due(self) -> float | None:
        while self._heap:
            entry = self._heap[0]
            if self._live.get(entry[2]) is entry:
                return entry[0]
            heapq.heappop(self._heap)
        return None

    def pop_due(self, time: float) -> Iterator[Key]:
        """Remove and yield each key that is due by `time`, earliest first. The loop may change timers."""
        return self._pop_due(time) if self._heap and self._heap[0][0] <= time else iter(())

    def _pop_due(self, time: float) -> Iterator[Key]:
        while (due := self.next_due()) is not None and due <= time:
            key = heapq.heappop(self._heap)[2]
            del self._live[key]
            yield key

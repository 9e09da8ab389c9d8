"""Times at which to look at something again."""

import heapq

STALE_ENTRIES = 100
"""A heap is rebuilt when it has this many more stale entries than live ones."""


class Alarms:
    """At most one for each key. No call looks at them all, except to tidy up after as many changes."""

    def __init__(self) -> None:
        self._time_of: dict[str, float] = {}
        self._heap: list[tuple[float, str]] = []

    def set(self, key: str, time: float) -> None:
        if self._time_of.get(key) == time:
            return
        self._time_of[key] = time
        heapq.heappush(self._heap, (time, key))
        if len(self._heap) > 2 * len(self._time_of) + STALE_ENTRIES:
            self._heap = sorted((time, key) for key, time in self._time_of.items())

    def clear(self, key: str) -> None:
        self._time_of.pop(key, None)

    def next_due(self) -> float | None:
        while self._heap:
            time, key = self._heap[0]
            if self._time_of.get(key) == time:
                return time
            heapq.heappop(self._heap)
        return None

    def take(self, heard: float) -> str | None:
        """The key of the earliest alarm, which is cleared, if that is due."""
        if (due := self.next_due()) is None or due > heard:
            return None
        key = heapq.heappop(self._heap)[1]
        del self._time_of[key]
        return key

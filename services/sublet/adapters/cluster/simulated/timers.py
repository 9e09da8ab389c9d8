"""Timers with exponential backoff, for simulated pods and controllers."""

import heapq
import itertools
import math


class BackoffTimers:
    """A pod's timer is its next attempt to start, or its exit. A controller's timer is its next retry."""

    def __init__(self) -> None:
        self._heap: list[tuple[float, int, str]] = []
        self._current: dict[str, int] = {}
        self._serials = itertools.count()
        self._delays: dict[str, float] = {}

    def set(self, pod: str, due: float) -> None:
        if due == math.inf:
            self.cancel(pod)
        else:
            serial = self._current[pod] = next(self._serials)
            heapq.heappush(self._heap, (due, serial, pod))

    def cancel(self, pod: str) -> None:
        self._current.pop(pod, None)

    def back_off(self, key: str, now: float, first_s: float, longest_s: float) -> None:
        """Set the timer for twice as long as the last time."""
        self._delays[key] = min(2 * self._delays[key], longest_s) if key in self._delays else first_s
        self.set(key, now + self._delays[key])

    def forget(self, key: str) -> None:
        """Cancel the timer, and reset its backoff."""
        self.cancel(key)
        self._delays.pop(key, None)

    def next_due(self) -> float | None:
        while self._heap:
            due, serial, pod = self._heap[0]
            if self._current.get(pod) == serial:
                return due
            heapq.heappop(self._heap)
        return None

    def pop(self) -> str:
        """Remove and return the key whose time `next_due` has just returned."""
        pod = heapq.heappop(self._heap)[2]
        del self._current[pod]
        return pod

"""Timers with exponential backoff, for simulated pods and controllers."""

from sublet.controllers.framework.timers import Timers


class BackoffTimers(Timers[str]):
    """A pod's timer is its next attempt to start, or its exit. A controller's timer is its next retry."""

    def __init__(self) -> None:
        super().__init__(fifo=True)
        self._delays: dict[str, float] = {}

    def back_off(self, key: str, now: float, first_s: float, longest_s: float) -> None:
        """Set the timer for twice as long as the last time."""
        self._delays[key] = min(2 * self._delays[key], longest_s) if key in self._delays else first_s
        self.set(key, now + self._delays[key])

    def forget(self, key: str) -> None:
        """Cancel the timer, and reset its backoff."""
        self.cancel(key)
        self._delays.pop(key, None)

"""Shows on standard error how far a long simulation is."""

import sys
import time

from sublet.api.envelope import Envelope
from sublet.api.events import TaskFinished

_QUIET_FOR_S = 2


class Progress:
    def __init__(self, tasks: int) -> None:
        self._tasks, self._done = tasks, 0
        self._on_terminal = sys.stderr.isatty()
        self._next_at = time.monotonic() + _QUIET_FOR_S

    def on_event(self, envelope: Envelope) -> None:
        if isinstance(envelope.event, TaskFinished) and envelope.event.outcome != "evicted":
            self._done += 1
            if (now := time.monotonic()) >= self._next_at:
                self._next_at = now + (0.2 if self._on_terminal else 5)
                line = f"Simulating: {min(self._done, self._tasks):,} of {self._tasks:,} tasks"
                print(line, end="\r" if self._on_terminal else "\n", file=sys.stderr, flush=True)

    def clear(self) -> None:
        if self._on_terminal:
            print("\x1b[K", end="", file=sys.stderr, flush=True)

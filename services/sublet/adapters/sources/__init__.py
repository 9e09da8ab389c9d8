"""Sources read a queue's depth from outside, for an application that publishes no task events.

A new kind of source is one file here with a class that implements `Source`. `servers/bridge.py` polls it.
"""

from typing import NamedTuple, Protocol


class SourceError(Exception):
    """A source has no count that can be trusted. The text is one line, and stays the same for one cause."""


class TaskCounts(NamedTuple):
    waiting: int
    running: int | None = None


class Source(Protocol):
    async def read(self) -> TaskCounts:
        """Return the queue's current depth. Raise `SourceError` rather than guess."""

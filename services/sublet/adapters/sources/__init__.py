"""Sources read a queue's depth from outside, for an application that publishes no task events.

Each kind of source is a class that implements `Source`. `sublet bridge` builds one from its flags, and
`servers/bridge.py` polls it.
"""

from contextlib import AbstractAsyncContextManager
from typing import NamedTuple, Protocol


class SourceError(Exception):
    """A source has no count that can be trusted. The text is one line, and stays the same for one cause."""


class TaskCounts(NamedTuple):
    waiting: int
    running: int | None = None


class Source(AbstractAsyncContextManager[object], Protocol):
    """Entering a source opens its client, and must succeed even while the queue is unreachable."""

    async def read(self) -> TaskCounts:
        """Return the queue's current depth. Raise `SourceError` rather than guess."""

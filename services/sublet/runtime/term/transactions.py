"""Tracks how far applications' open Kafka transactions hide the records of event topics.

A read-committed consumer stops at the first record of an open transaction, so every producer's later records
in that partition are hidden too. A busy transactional producer nearly always has a transaction open. So a
partition counts as read up to a time once the consumer has passed the high watermark of that time.
"""

from collections.abc import Mapping
from typing import NamedTuple

from sublet.controllers.framework.bus import Partition


class _Hidden(NamedTuple):
    since: float
    """All that was written before this time has been read."""
    seen_at: float
    high_watermark: int
    """The partition's high watermark at `seen_at`."""


class OpenTransactions:
    def __init__(self) -> None:
        self._hidden: dict[Partition, _Hidden] = {}
        self._checked_at = 0.0
        """A new leader cannot know for how long a transaction has been open, and assumes the worst."""

    def update(
        self, high_watermarks: Mapping[Partition, int], positions: Mapping[Partition, int], time: float
    ) -> None:
        """The high watermarks were fetched at `time`, and every committed record has been read since."""
        for partition, end in high_watermarks.items():
            earlier, position = self._hidden.get(partition), positions[partition]
            if position >= end:
                self._hidden.pop(partition, None)
            elif earlier is None:
                self._hidden[partition] = _Hidden(self._checked_at, time, end)
            elif position >= earlier.high_watermark:
                self._hidden[partition] = _Hidden(earlier.seen_at, time, end)
        self._checked_at = time

    @property
    def hidden_since(self) -> float | None:
        return min((each.since for each in self._hidden.values()), default=None)

    def seen_at(self) -> dict[Partition, float]:
        """Return when the records that are still hidden were first noticed, by partition."""
        return {partition: each.seen_at for partition, each in self._hidden.items()}

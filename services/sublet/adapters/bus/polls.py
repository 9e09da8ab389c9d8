"""The limits of one poll, on either bus. They bound a step, and the memory that its input takes."""

from collections.abc import Iterable

from sublet.controllers.framework.bus import Record

MAX_POLL_RECORDS = 5000
MAX_POLL_BYTES = 2 * 2**20
"""A poll ends with the record that reaches this."""
_HEADER_BYTES = 100
"""About what a header takes in memory. On the wire it may take only two bytes."""


class Poll:
    """Collects the records of one poll."""

    def __init__(self) -> None:
        self.records: list[Record] = []
        self._bytes = 0

    @property
    def is_full(self) -> bool:
        return len(self.records) >= MAX_POLL_RECORDS or self._bytes >= MAX_POLL_BYTES

    def take(self, source: Iterable[Record]) -> bool:
        """Take records until the poll is full, and return whether the source ran out first."""
        records = self.records
        for record in source:
            records.append(record)
            self._bytes += len(record.value)
            for name, value in record.headers:
                self._bytes += _HEADER_BYTES + len(name) + len(value)
            if self._bytes >= MAX_POLL_BYTES or len(records) >= MAX_POLL_RECORDS:
                return False
        return True

"""Tells records from the offsets that no consumer is given: transaction markers and aborted records.

A consumer commits the offset after its last record, so the marker after it would be a lag of one for ever.
Only the headers of batches are read. No record is decompressed or parsed.
"""

import struct
from collections.abc import Iterable
from typing import NamedTuple

_HEADER = struct.Struct(">qi4xb4xhi16xq6xi")
"""A batch's base offset, length, format, attributes, last offset delta, producer and number of records."""
_BEFORE_LENGTH_ENDS = 12
_FORMAT_AT, _FORMAT_WITH_TRANSACTIONS = 16, 2
_TRANSACTIONAL, _CONTROL = 0x10, 0x20


class LogScan(NamedTuple):
    offset: int
    """From where the scan began up to this offset, there is nothing for a consumer."""
    has_record: bool = False
    """Whether the scan ended at a record, and not for lack of data."""
    is_assumed: bool = False
    """Whether a record is only assumed, because the topic may not be read."""


def scan(offset: int, data: bytes, aborted: Iterable[tuple[int, int]]) -> LogScan:
    """Scan a fetch from `offset`. `aborted` has the producer and first offset of each aborted transaction."""
    upcoming = sorted(aborted, key=lambda transaction: transaction[1], reverse=True)
    aborting: set[int] = set()
    at = 0
    while at + _FORMAT_AT < len(data):
        if data[at + _FORMAT_AT] < _FORMAT_WITH_TRANSACTIONS:
            return LogScan(offset, has_record=True)
        if at + _HEADER.size > len(data):
            break
        base, length, _, attributes, last_delta, producer, records = _HEADER.unpack_from(data, at)
        while upcoming and upcoming[-1][1] <= base + last_delta:
            aborting.add(upcoming.pop()[0])
        if attributes & _CONTROL:
            aborting.discard(producer)
        # Compaction can leave a batch with no records.
        elif records and not (attributes & _TRANSACTIONAL and producer in aborting):
            return LogScan(max(offset, base), has_record=True)
        offset = max(offset, base + last_delta + 1)
        at += max(_BEFORE_LENGTH_ENDS + length, _HEADER.size)
    return LogScan(offset)

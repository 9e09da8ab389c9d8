"""Unpacks the record batches of a fetch, and survives one that cannot be unpacked.

A broker limits only the compressed size of a batch, and a megabyte of zstd can hold many gigabytes. It also
accepts a header's name that is not UTF-8. aiokafka would fail on such a batch at every attempt, and so would
stop everyone who shares the partition.
"""

import mmap
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import cramjam

from sublet.api.envelope import UNREADABLE_BATCH
from sublet.controllers.framework.bus import Partition, Record

LARGEST_BATCH_BYTES = 64 * 2**20
"""The limit for a batch once it is decompressed. Producers by default stay near a sixtieth of this."""


class _BatchTooLargeError(Exception):
    pass


class _StandIn(NamedTuple):
    """Takes the place of the last record of a batch that cannot be read to its end."""

    offset: int
    timestamp: int
    headers: list[tuple[str, bytes]]
    value: None = None


class CheckedBatches:
    """Wraps aiokafka's `MemoryRecords`."""

    def __init__(self, batches: Any) -> None:
        self._batches = batches
        self.has_next = batches.has_next

    def next_batch(self) -> Any:
        batch = self._batches.next_batch()
        return batch if batch.is_control_batch else _CheckedBatch(batch)


class _CheckedBatch:
    def __init__(self, batch: Any) -> None:
        self._batch = batch

    def __getattr__(self, name: str) -> Any:
        return getattr(self._batch, name)

    def __iter__(self) -> Iterator[Any]:
        return records_in(self._batch)


def records_in(batch: Any) -> Iterator[Any]:
    """Yield the records of one of aiokafka's batches, and a stand-in for those that cannot be read."""
    record = None
    try:
        for record in batch:
            yield record
    except _BatchTooLargeError:
        why = f"their batch does not decompress within the limit of {LARGEST_BATCH_BYTES:,} bytes"
    except UnicodeDecodeError:
        why = "the first has a header whose name is not UTF-8, which hides the rest of its batch"
    else:
        return
    first, last = record.offset + 1 if record else batch.base_offset, batch.next_offset - 1
    message = f"The records from offset {first} to {last} cannot be read: {why}."
    yield _StandIn(last, batch.max_timestamp, [(UNREADABLE_BATCH, message.encode())])


def to_record(partition: Partition, record: Any) -> Record:
    headers = tuple([(name, value or b"") for name, value in record.headers]) if record.headers else ()
    return Record(partition, record.offset, record.timestamp / 1000, record.value or b"", headers)


def _decompress(into: Callable[[Any, Any], int], compressed: Any) -> bytes:
    # An anonymous mapping takes memory only for the pages that are written.
    with mmap.mmap(-1, LARGEST_BATCH_BYTES) as buffer:
        try:
            return buffer[: into(compressed, buffer)]
        except cramjam.DecompressionError:
            raise _BatchTooLargeError from None


BOUNDED_DECODERS = {
    "gzip_decode": partial(_decompress, cramjam.gzip.decompress_into),
    "lz4_decode": partial(_decompress, cramjam.lz4.decompress_into),
    "zstd_decode": partial(_decompress, cramjam.zstd.decompress_into),
}
"""By the name of the function that each replaces in aiokafka. Snappy cannot expand more than 22 times."""

"""Unpacks the record batches of a fetch, and survives one that cannot be unpacked.

A broker limits only the compressed size of a batch, and a megabyte of zstd can hold many gigabytes. It also
accepts a header's name that is not UTF-8. aiokafka would fail on such a batch at every attempt, and so would
stop everyone who shares the partition. And it builds all of a record's headers, each of which can take two
bytes in the batch and a hundred in memory, so it is left to parse only small batches.
"""

import mmap
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import cramjam
from aiokafka.codec import snappy_decode
from aiokafka.record.memory_records import MemoryRecords
from aiokafka.record.util import decode_varint

from sublet.api.envelope import MOST_HEADERS, UNREADABLE_BATCH
from sublet.controllers.framework.bus import Partition, Record

LARGEST_BATCH_BYTES = 64 * 2**20
"""The limit for a batch once it is decompressed. Producers by default stay near a sixtieth of this."""
_SMALL_BATCH_BYTES = 2**20
"""The most that aiokafka may parse, once it is decompressed."""
_LENGTH = slice(8, 12)
"""Where a batch says how many more bytes it has."""
_BASE_OFFSET, _CHECKSUM, _LAST_OFFSET_DELTA = slice(0, 8), slice(17, 21), slice(23, 27)
_BATCH_HEADER_BYTES = 61


class _BatchTooLargeError(Exception):
    pass


class _PlainRecord(NamedTuple):
    """Has what `to_record` needs of one of aiokafka's records."""

    offset: int
    timestamp: int
    headers: list[tuple[str, bytes]]
    value: bytes = b""


class FirstBatch(NamedTuple):
    next_offset: int
    checksum: bytes


def first_batch_of(data: bytes) -> FirstBatch:
    """Identify the first batch of a fetch without unpacking it."""
    last_offset = int.from_bytes(data[_BASE_OFFSET]) + int.from_bytes(data[_LAST_OFFSET_DELTA])
    return FirstBatch(last_offset + 1, data[_CHECKSUM])


class CheckedBatches:
    """Takes the place of aiokafka's `MemoryRecords`."""

    def __init__(self, data: bytes | None) -> None:
        data = data or b""  # The protocol allows null for no records.
        self._unread = memoryview(data)
        self._batches: Any = MemoryRecords(data)
        self.has_next = self._batches.has_next
        self.size_in_bytes = self._batches.size_in_bytes

    def next_batch(self) -> Any:
        batch = self._batches.next_batch()
        size = _LENGTH.stop + int.from_bytes(self._unread[_LENGTH])
        data, self._unread = self._unread[:size], self._unread[size:]
        return batch if batch.is_control_batch else _CheckedBatch(batch, data)


class _CheckedBatch:
    def __init__(self, batch: Any, data: memoryview) -> None:
        self._batch = batch
        self._data = data

    def __getattr__(self, name: str) -> Any:
        return getattr(self._batch, name)

    def __iter__(self) -> Iterator[Any]:
        batch, done = self._batch, 0
        if len(self._data) <= _SMALL_BATCH_BYTES:
            with suppress(UnicodeDecodeError, _BatchTooLargeError):
                for record in batch:
                    yield record
                    done += 1
                return
        try:
            yield from _records_after(done, batch, self._data)
        except _BatchTooLargeError:
            last = batch.next_offset - 1
            message = (
                f"The records from offset {batch.base_offset} to {last} cannot be read: "
                f"their batch does not decompress within the limit of {LARGEST_BATCH_BYTES:,} bytes."
            )
            yield _PlainRecord(last, batch.max_timestamp, [(UNREADABLE_BATCH, message.encode())])


def _records_after(done: int, batch: Any, data: memoryview) -> Iterator[_PlainRecord]:
    """Parse the rest of a batch that is large, or that has a header whose name is not UTF-8."""
    decode = _DECODERS[batch.compression_type]
    body, end = bytearray(decode(data[_BATCH_HEADER_BYTES:], LARGEST_BATCH_BYTES)), 0
    for _ in range(done):
        end = sum(decode_varint(body, end))
    while end < len(body):
        length, at = decode_varint(body, end)
        end = at + length
        time_delta, at = decode_varint(body, at + 1)
        offset_delta, at = decode_varint(body, at)
        value, at = _field(body, _field(body, at)[1])
        count, at = decode_varint(body, at)
        headers = []
        # One header past the limit is enough to have the record refused.
        for _ in range(min(count, MOST_HEADERS + 1)):
            name, at = _field(body, at)
            content, at = _field(body, at)
            headers.append((name.decode(errors="replace"), content))
        time = batch.max_timestamp if batch.timestamp_type else batch.first_timestamp + time_delta
        yield _PlainRecord(batch.base_offset + offset_delta, time, headers, value)


def _field(body: bytearray, at: int) -> tuple[bytes, int]:
    """Read bytes that follow their length, and say where they end. A null has a length of -1."""
    length, start = decode_varint(body, at)
    end = start + max(length, 0)
    return bytes(body[start:end]), end


def to_record(partition: Partition, record: Any) -> Record:
    headers = tuple([(name, value or b"") for name, value in record.headers]) if record.headers else ()
    return Record(partition, record.offset, record.timestamp / 1000, record.value or b"", headers)


def _decompress(into: Callable[[Any, Any], int], compressed: Any, most_bytes: int) -> bytes:
    # An anonymous mapping takes memory only for the pages that are written.
    with mmap.mmap(-1, min(most_bytes, LARGEST_BATCH_BYTES)) as buffer:
        try:
            return buffer[: into(compressed, buffer)]
        except cramjam.DecompressionError:
            raise _BatchTooLargeError from None


def _decompress_snappy(compressed: Any, most_bytes: int) -> bytes:
    """Snappy cannot expand more than 22 times, so it is enough to check afterwards."""
    if len(body := snappy_decode(compressed)) > most_bytes:
        raise _BatchTooLargeError
    return bytes(body)


_DECODERS: list[Callable[..., bytes]] = [
    lambda data, most_bytes: bytes(data),
    partial(_decompress, cramjam.gzip.decompress_into),
    _decompress_snappy,
    partial(_decompress, cramjam.lz4.decompress_into),
    partial(_decompress, cramjam.zstd.decompress_into),
]
"""By Kafka's number for the codec."""
BOUNDED_DECODERS = {
    f"{codec}_decode": partial(decode, most_bytes=_SMALL_BATCH_BYTES)
    for codec, decode in zip(("gzip", "snappy", "lz4", "zstd"), _DECODERS[1:], strict=True)
}
"""By the name of the function that each replaces in aiokafka."""

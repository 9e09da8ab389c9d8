"""Frames Sublet's own messages and journal entries as Kafka records.

The header `sublet` of each record gives the format, kind, sender, epoch, part number and count of parts. A
large frame is split over several records. The epoch lets a reader drop what a deposed leader still writes.
"""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from pydantic import ValidationError

from sublet.controllers.framework.bus import Outgoing, Partition, Record

FORMAT = 1
"""The version of the journals and internal topics. Every later release must still read this one."""

PART_BYTES = 512 * 1024


class FormatError(Exception):
    """This version cannot read a record. Trying again would not help."""


def unreadable(what: str, cause: str | ValidationError) -> FormatError:
    """Build the error for a record that holds a kind or value which only a later version knows."""
    if isinstance(cause, ValidationError):
        first = cause.errors()[0]
        cause = f"{'.'.join(map(str, first['loc']))}: {first['msg'].removeprefix('Value error, ')}"
    return FormatError(
        f"{what} cannot be read: {cause}. A newer Sublet probably wrote it: run that version here too."
    )


class Frame(NamedTuple):
    kind: str
    sender: str
    """`service/shard`."""
    epoch: int
    body: bytes
    tenant: str | None = None
    """The one tenant whose events or requests the body holds, so that a reader can queue it undecoded."""


def pack(partition: Partition, frame: Frame) -> Iterator[Outgoing]:
    starts = range(0, len(frame.body) or 1, PART_BYTES)
    for part, start in enumerate(starts, 1):
        header = f"{FORMAT} {frame.kind} {frame.sender} {frame.epoch} {part} {len(starts)}"
        value = frame.body[start : start + PART_BYTES]
        headers = [("sublet", header.encode())]
        if frame.tenant is not None:
            headers.append(("tenant", frame.tenant.encode()))
        yield Outgoing(partition.topic, value, headers=headers, partition=partition.number)


class Unpacker:
    """Reassembles frames from records, and drops the frames of a deposed leader."""

    def __init__(self) -> None:
        self._epochs: dict[tuple[Partition, str], int] = {}
        self._parts: dict[tuple[Partition, str], list[Record]] = {}

    def add(self, record: Record) -> Frame | None:
        if (found := self.add_unjoined(record)) is None:
            return None
        return found[0]._replace(body=b"".join(found[1]))

    def add_unjoined(self, record: Record) -> tuple[Frame, deque[bytes]] | None:
        """Like `add`, but the frame's body is left in parts beside it."""
        kind, sender, epoch, part, parts = _parse_header(record)
        if kind == "fence":
            # A leader's epoch is the offset of its fence, so no two leaders have the same.
            epoch = record.offset
        source = (record.partition, sender)
        if epoch < self._epochs.get(source, 0):
            return None
        self._epochs[source] = epoch
        earlier = self._parts.pop(source, [])
        records = [*earlier, record] if part > 1 else [record]
        if len(records) != part:
            return None  # Reading began in the middle of this frame.
        if part < parts:
            self._parts[source] = records
            return None
        tenant = dict(record.headers).get("tenant")
        frame = Frame(kind, sender, epoch, b"", None if tenant is None else tenant.decode())
        return frame, deque(each.value for each in records)

    def unfinished(self) -> dict[Partition, int]:
        """Return the offset at which the earliest incomplete frame begins in each partition."""
        firsts = sorted((records[0] for records in self._parts.values()), key=lambda first: -first.offset)
        return {first.partition: first.offset for first in firsts}


def _parse_header(record: Record) -> tuple[str, str, int, int, int]:
    place = f"Record {record.offset} of {record.partition.topic}, partition {record.partition.number},"
    header = dict(record.headers).get("sublet", b"")
    match header.decode().split() if header.isascii() else []:
        case [version, *_] if version.isdecimal() and int(version) > FORMAT:
            raise FormatError(
                f"{place} has format {version}, and this Sublet reads {FORMAT}: run a newer one."
            )
        case [_, kind, sender, epoch, part, parts] if (epoch + part + parts).isdecimal():
            return kind, sender, int(epoch), int(part), int(parts)
    raise FormatError(f"{place} was not written by Sublet.")

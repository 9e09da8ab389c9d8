"""How Sublet's own records are framed: who wrote them, in which format, and in how many parts."""

from collections.abc import Iterator
from typing import NamedTuple

from pydantic import ValidationError

from sublet.controllers.framework.bus import Outgoing, Partition, Record

FORMAT = 1
"""Of the journals and the internal topics. A later format must still open this one."""

PART_BYTES = 512 * 1024


class FormatError(Exception):
    """A record is not one that this version can read. Trying again would not help."""


def unreadable(what: str, cause: str | ValidationError) -> FormatError:
    """The error for a record of this format that holds something which a later version has added."""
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


def pack(partition: Partition, frame: Frame) -> Iterator[Outgoing]:
    starts = range(0, len(frame.body) or 1, PART_BYTES)
    for part, start in enumerate(starts, 1):
        label = f"{FORMAT} {frame.kind} {frame.sender} {frame.epoch} {part} {len(starts)}"
        value = frame.body[start : start + PART_BYTES]
        yield Outgoing(
            partition.topic, value, headers=[("sublet", label.encode())], partition=partition.number
        )


class Unpacker:
    """Puts frames together again, and drops those of a leader that had been replaced."""

    def __init__(self) -> None:
        self._epochs: dict[tuple[Partition, str], int] = {}
        self._parts: dict[tuple[Partition, str], list[Record]] = {}

    def add(self, record: Record) -> Frame | None:
        kind, sender, epoch, part, parts = _label(record)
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
            return None  # Reading began in the middle of it.
        if part < parts:
            self._parts[source] = records
            return None
        return Frame(kind, sender, epoch, b"".join(each.value for each in records))

    def unfinished(self) -> dict[Partition, int]:
        """Where the frames that are not whole yet begin."""
        firsts = sorted((records[0] for records in self._parts.values()), key=lambda first: -first.offset)
        return {first.partition: first.offset for first in firsts}


def _label(record: Record) -> tuple[str, str, int, int, int]:
    place = f"Record {record.offset} of {record.partition.topic}, partition {record.partition.number},"
    label = dict(record.headers).get("sublet", b"")
    match label.decode().split() if label.isascii() else []:
        case [version, *_] if version.isdecimal() and int(version) > FORMAT:
            raise FormatError(
                f"{place} has format {version}, and this Sublet reads {FORMAT}: run a newer one."
            )
        case [_, kind, sender, epoch, part, parts] if (epoch + part + parts).isdecimal():
            return kind, sender, int(epoch), int(part), int(parts)
    raise FormatError(f"{place} was not written by Sublet.")

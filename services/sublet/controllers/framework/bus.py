"""What Sublet needs from a bus. No call hangs: each answers, or raises `BusError`, within a deadline."""

from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple, Protocol

Headers = Sequence[tuple[str, bytes]]


class BusError(Exception):
    """The bus is away or has refused. The text is one line that names the cause."""


class RecordsLostError(BusError):
    """A position lies outside what its partition holds."""


class ForbiddenError(BusError):
    """A permission is missing, which no retry will cure."""


class Partition(NamedTuple):
    topic: str
    number: int


class Outgoing(NamedTuple):
    topic: str
    value: bytes
    key: bytes | None = None
    headers: Headers = ()
    partition: int | None = None
    """Chosen by the key when left out."""


class Record(NamedTuple):
    partition: Partition
    offset: int
    time: float
    value: bytes
    """Empty for a null value."""
    headers: Headers

    @property
    def place(self) -> str:
        """It serves as the id of an event that has none."""
        return f"{self.partition.topic}-{self.partition.number}@{self.offset}"


class Topic(NamedTuple):
    name: str
    partitions: int
    retention_s: float | None
    """How long records stay. With `None` they stay until they are trimmed, whatever their size.

    It is infinite for a topic that is limited by size alone.
    """
    compacted: bool = False
    identity: int = 0
    """Tells it from an earlier topic of its name. It is 0 where the bus cannot."""


class Reader(Protocol):
    async def poll(self, timeout_s: float) -> list[Record]:
        """The next committed records, in order within each partition, as soon as there are any.

        Empty after the timeout, which a silent outage also causes. Cancelling it loses no record.
        """

    @property
    def positions(self) -> Mapping[Partition, int]:
        """The next offset to read in each partition, as of the last poll, past transaction markers."""


class Bus(Protocol):
    async def send(self, records: Sequence[Outgoing]) -> list[int]:
        """Store the records, in order within each partition, and return their offsets.

        After an error any of them may have been stored, or may yet be. The bus stays usable. A record must
        be under 1 MiB.
        """

    def read(self, positions: Mapping[Partition, int]) -> AbstractAsyncContextManager[Reader]:
        """Read these partitions from these offsets."""

    async def bounds(self, partitions: Collection[Partition]) -> dict[Partition, range]:
        """The offsets that a reader can get from each partition now. They stop at an open transaction."""

    async def high_watermarks(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        """The offset of each partition's next record. Only an open transaction puts it beyond `bounds`."""

    async def trim(self, partition: Partition, before: int) -> None:
        """Drop the records below an offset."""

    def join_group(
        self, group: str, topic: str
    ) -> AbstractAsyncContextManager[AsyncIterator[frozenset[int]]]:
        """Join a group that deals out a topic's partitions, and yield this member's whenever they change.

        The first deal is always yielded, even an empty one. A member keeps what it has where it can, and has
        nothing while it is cut off. Leaving hands its partitions on at once, and dying within ten seconds.
        Two members can briefly believe that they have the same one.
        """

    async def commit_offsets(self, group: str, positions: Mapping[Partition, int]) -> None:
        """Tell the bus's own tools how far this member of a group has read. It is never read back."""

    async def describe(self, names: Collection[str]) -> dict[str, Topic]:
        """Those of the topics that exist, as they are now."""

    async def create(self, topics: Collection[Topic]) -> None:
        """Create the topics, ready for use. One that exists is left as it is."""

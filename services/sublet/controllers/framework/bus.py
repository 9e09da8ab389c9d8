"""The interface to Kafka, which `adapters/bus` implements for real and in memory.

No call hangs: each one returns or raises `BusError` within a deadline.
"""

from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple, Protocol

Headers = Sequence[tuple[str, bytes]]


class BusError(Exception):
    """The bus is unreachable or has refused a call. The text is one line that names the cause."""


class RecordsLostError(BusError):
    """An offset is out of its partition's range."""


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
    """By default the key chooses the partition."""


class Record(NamedTuple):
    partition: Partition
    offset: int
    time: float
    value: bytes
    """A null value reads as empty."""
    headers: Headers

    @property
    def place(self) -> str:
        """The record's topic, partition and offset, which serve as the id of an event that has none."""
        return f"{self.partition.topic}-{self.partition.number}@{self.offset}"


class Topic(NamedTuple):
    name: str
    partitions: int
    retention_s: float | None
    """`None` keeps records until they are trimmed. Infinity means that only `retention.bytes` limits them."""
    compacted: bool = False
    identity: int = 0
    """The topic ID, which differs once a topic is recreated. It is 0 on a bus that has no IDs."""


class Reader(Protocol):
    async def poll(self, timeout_s: float) -> list[Record]:
        """Return the next committed records, in order within each partition, as soon as there are any.

        A poll is bounded in records and in bytes, and no partition's backlog holds up the others for long.
        The list is empty after the timeout, even if an outage is the cause. Cancelling loses no record.
        """

    @property
    def positions(self) -> Mapping[Partition, int]:
        """The next offset to read in each partition, as of the last poll, past transaction markers."""


class Fetched(NamedTuple):
    """One partition's answer to a fetch."""

    records: list[Record]
    offsets: range
    """From the offset that was asked for to the next one to ask for, past transaction markers."""
    last_stable: int
    high_watermark: int


class Fetcher(Protocol):
    async def fetch(
        self, positions: Mapping[Partition, int], wait_s: float = 0
    ) -> dict[Partition, Fetched | BusError]:
        """Fetch a few megabytes of committed records at most. The first partitions have priority.

        Unlike a `Reader`, this keeps no position, and an error concerns only its own partition. Without
        `wait_s`, every partition has an answer. With it, the call is a long poll, and only one may run at a
        time. It returns once any broker has something to say, which may be in answer to an earlier call.
        """


class Bus(Protocol):
    async def send(self, records: Sequence[Outgoing]) -> list[int]:
        """Store the records, in order within each partition, and return their offsets.

        After an error, any record may have been stored or may yet be. Each must be under 1 MiB.
        """

    def read(self, positions: Mapping[Partition, int]) -> AbstractAsyncContextManager[Reader]:
        """Read these partitions from these offsets, outside any consumer group."""

    def fetcher(self) -> AbstractAsyncContextManager[Fetcher]:
        """Fetch from partitions that change from call to call, on connections that nobody else waits for."""

    async def bounds(self, partitions: Collection[Partition]) -> dict[Partition, range]:
        """Return each partition's range from the log start offset to the last stable offset."""

    async def high_watermarks(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        """Return each partition's high watermark, which only an open transaction puts beyond `bounds`."""

    async def trim(self, partition: Partition, before: int) -> None:
        """Drop the records below an offset."""

    def join_group(
        self, group: str, topic: str
    ) -> AbstractAsyncContextManager[AsyncIterator[frozenset[int]]]:
        """Join a consumer group, and yield this member's first assignment and then every change.

        Assignment is sticky, and a member that is cut off has no partitions. They move at once when a member
        leaves, and within ten seconds when it dies. Two members can briefly both believe that they own one.
        """

    async def commit_offsets(self, group: str, positions: Mapping[Partition, int]) -> None:
        """Commit offsets so that Kafka's tools can show the lag. Sublet never reads them back."""

    async def describe(self, names: Collection[str]) -> dict[str, Topic]:
        """Describe the named topics, leaving out those that do not exist."""

    async def create(self, topics: Collection[Topic]) -> None:
        """Create the topics, and wait until they can be used. An existing topic is left as it is."""

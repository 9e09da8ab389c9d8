"""The journal is one shard's write-ahead log in a Kafka partition. It also fences deposed leaders.

Each entry holds the rows that a step changed, the input offsets, and an outbox with the events that the step
is about to publish, so the three never disagree. A new leader writes a fence, whose offset is its epoch.
Readers ignore entries of an earlier epoch that land after the fence. A leader learns that it is deposed from
a gap before the offset of its own next entry, and so before it acts on that entry.

To compact the journal, the leader writes a bookmark, copies every row after it in ordinary entries, a few
between any two steps, and then trims up to the bookmark. A bookmark is an empty snapshot of epoch 0, which no
leader has. So readers ignore it like a deposed leader's entry until the trim makes it the first record. A
version that knows only whole snapshots reads it in the same way.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import orjson

from sublet.api.exact_json import to_stored
from sublet.controllers.framework.bus import Bus, BusError, Partition, RecordsLostError
from sublet.controllers.framework.packed import BATCH_BYTES, PackedRows
from sublet.controllers.framework.store import Saved
from sublet.runtime.framing import Frame, Unpacker, pack, unreadable
from sublet.runtime.journal_entries import JournalEntry, OutboxRecord, pieces_of

_COMPACT_AFTER_BYTES = 256 * 1024
_QUICKLY_READ_BYTES = 16 * 2**20
"""Up to this size a log may far outweigh its rows, since a restore hardly notices it."""
_LEAST_COPIED_BYTES = 256 * 1024
"""How much a compaction copies between two steps, at least."""
_RECORD_OVERHEAD_BYTES = 100
_READ_TIMEOUT_S = 10
_BOOKMARK_EPOCH = 0
_COPY = b'{"copy":true,'
"""How a compaction's entries begin. A reader that has the whole state skips them unread."""
_ENTRY_KINDS = ("fence", "step", "snapshot")


class DeposedError(Exception):
    """Another process has become this shard's leader."""


class JournalLostError(BusError):
    """The journal no longer holds all of the state."""


@dataclass(slots=True)
class JournalState:
    rows: Saved = field(default_factory=dict)
    packed: PackedRows | None = None
    """The service's large tables. Their rows go here as they are read, and not in `rows`."""
    positions: dict[Partition, int] = field(default_factory=dict)
    outbox: list[OutboxRecord] = field(default_factory=list)
    """Events that the last leader may not have lived to publish."""

    is_whole: bool = True
    """False from a bookmark until the end of the copy that follows it."""
    copied_bytes: int = 0
    """The size of all rows at the last compaction."""

    def apply(self, frame: Frame, parts: deque[bytes]) -> Iterator[None]:
        """Apply an entry, and yield between its pieces."""
        if frame.kind not in _ENTRY_KINDS:
            raise unreadable(f"The journal of {frame.sender}", f"the kind {frame.kind!r} is unknown")
        if frame.kind == "fence":
            return
        if self.is_whole and parts[0].startswith(_COPY):
            self.outbox = []
            return
        if frame.kind == "snapshot":
            self.rows, self.is_whole, self.copied_bytes = {}, True, sum(map(len, parts))
            if self.packed is not None:
                self.packed.clear()
        for number, piece in enumerate(pieces_of(parts)):
            if number:
                yield
            self._apply_piece(piece)

    def _apply_piece(self, entry: JournalEntry) -> None:
        if entry.bookmark:
            self.is_whole = False
        if entry.copied is not None:
            self.is_whole, self.copied_bytes = True, entry.copied
        if self.packed is not None:
            self.packed.restore({name: entry.rows.pop(name, {}) for name in self.packed.columns})
        for name, changes in entry.rows.items():
            table = self.rows.setdefault(name, {})
            for key, row in changes.items():
                if (text := bytes(row)) == b"null":
                    table.pop(key, None)
                else:
                    table[key] = text
        self.positions.update({Partition(topic, number): offset for topic, number, offset in entry.positions})
        self.outbox = entry.outbox


@dataclass(slots=True)
class _Compaction:
    slices: Iterator[Saved]
    bookmark: int | None = None
    size_bytes: int = 0


class Journal:
    def __init__(self, bus: Bus, partition: Partition, sender: str) -> None:
        self._bus = bus
        self._partition = partition
        self.sender = sender
        self._unpacker = Unpacker()
        self._next_offset = 0
        self._log_bytes = self._copied_bytes = self._appended_bytes = 0
        self._compaction: _Compaction | None = None
        self.epoch = 0

    async def take_over(
        self, tables: Collection[str] | None = None, packed: PackedRows | None = None
    ) -> JournalState:
        """Restore the state and write a fence. Write nothing to a journal with an unknown record or table."""
        state = JournalState(packed=packed)
        bounds = (await self._bus.bounds([self._partition]))[self._partition]
        self._next_offset = bounds.start
        kinds = await self._restore(state, bounds.stop)
        has_beginning = "snapshot" in kinds or (not bounds.start and kinds[:1] == ["fence"])
        if bounds.stop and not (has_beginning and state.is_whole):
            raise self.loss()
        self._check_tables(state, tables)
        await self._fence(state)
        # The previous leader may have written more, up to the fence.
        self._check_tables(state, tables)
        self._copied_bytes = state.copied_bytes
        return state

    def _check_tables(self, state: JournalState, known: Collection[str] | None) -> None:
        """The next compaction would drop the rows of a table that the service does not open."""
        for name, rows in state.rows.items():
            if rows and known is not None and name not in known:
                raise unreadable(f"The journal of {self.sender}", f"the table {name!r} is unknown")

    async def start_over(self) -> JournalState:
        """Like `take_over`, for a journal that has lost records. The rest of the old state is dropped."""
        self._unpacker = Unpacker()
        self._next_offset = (await self._bus.bounds([self._partition]))[self._partition].stop
        await self._bus.trim(self._partition, self._next_offset)
        await self._fence(JournalState())
        await self._write([self._entry({}, {}, kind="snapshot")])
        return JournalState()

    async def is_empty(self) -> bool:
        return not (await self._bus.bounds([self._partition]))[self._partition].stop

    def loss(self) -> JournalLostError:
        topic, number = self._partition
        return JournalLostError(
            f"Records are gone from {topic}, partition {number}: it was recreated, or has lost its oldest."
        )

    async def _fence(self, state: JournalState) -> None:
        fence = Frame("fence", self.sender, 0, b"")
        (self.epoch,) = await self._bus.send(list(pack(self._partition, fence)))
        await self._restore(state, self.epoch + 1)
        if self.epoch == _BOOKMARK_EPOCH:
            await self._fence(state)

    async def _restore(self, state: JournalState, end: int) -> list[str]:
        """Apply the entries before `end` to the state, and return the kind of each."""
        kinds, busy_bytes = [], 0

        async def take(frame: Frame, parts: deque[bytes]) -> None:
            """Pause now and then, so that the other services of this process go on deciding."""
            nonlocal busy_bytes
            kinds.append(frame.kind)
            self._log_bytes += (size := sum(map(len, parts)) + _RECORD_OVERHEAD_BYTES)
            for _ in state.apply(frame, parts):
                await asyncio.sleep(0)
            if (busy_bytes := busy_bytes + size) >= BATCH_BYTES:
                busy_bytes = 0
                await asyncio.sleep(0)

        await self._read(end, take)
        return kinds

    async def append(
        self, rows: Saved, positions: Mapping[Partition, int], outbox: Sequence[OutboxRecord] = ()
    ) -> None:
        await self._write([entry := self._entry(rows, positions, outbox)])
        self._appended_bytes += _size_of(entry)

    async def confirm(self) -> None:
        """Raise `DeposedError` unless this is still the leader. It also marks the outbox as published."""
        await self.append({}, {})

    @property
    def is_large(self) -> bool:
        return self._log_bytes > _QUICKLY_READ_BYTES

    @property
    def is_compacting(self) -> bool:
        return self._compaction is not None

    async def compact(
        self, slices: Callable[[], Iterator[Saved]], positions: Mapping[Partition, int]
    ) -> None:
        """Start or continue a compaction once the log outweighs the rows by enough. This bounds restart time.

        Each call copies three times what was appended since the last, so no flood can outrun it.
        """
        due_bytes, self._appended_bytes = max(_LEAST_COPIED_BYTES, 3 * self._appended_bytes), 0
        if self._compaction is None:
            most_bytes = max(self._copied_bytes * 4 // 3, min(3 * self._copied_bytes, _QUICKLY_READ_BYTES))
            if self._log_bytes <= _COMPACT_AFTER_BYTES + most_bytes:
                return
            self._compaction = _Compaction(slices())
        copy, entries = self._compaction, []
        while due_bytes > 0 and (rows := next(copy.slices, None)) is not None:
            entries.append(entry := self._entry(rows, {}, copy=True))
            due_bytes -= _size_of(entry)
            copy.size_bytes += _size_of(entry)
        if is_done := due_bytes > 0:
            entries.append(self._entry({}, positions, copied=copy.size_bytes))
        if copy.bookmark is not None:
            await self._write(entries)
        elif (bookmark := await self._write_after_bookmark(entries)) is not None:
            copy.bookmark = bookmark
        else:
            self._compaction = None
            return
        if is_done:
            self._compaction = None
            self._copied_bytes = copy.size_bytes
            await self._bus.trim(self._partition, copy.bookmark)

    async def _write_after_bookmark(self, entries: Sequence[Frame]) -> int | None:
        """Return the bookmark's offset, or `None` if a trim would revive a deposed leader's next entry."""
        bookmark = self._entry({}, {}, kind="snapshot", bookmark=True)._replace(epoch=_BOOKMARK_EPOCH)
        log_bytes = self._log_bytes
        first, second, *_ = await self._write([bookmark, *entries])
        if second != first + 1:
            return None
        self._log_bytes -= log_bytes
        return first

    def _entry(
        self,
        rows: Saved,
        positions: Mapping[Partition, int],
        outbox: Sequence[OutboxRecord] = (),
        kind: str = "step",
        **notes: int,
    ) -> Frame:
        places = [(*partition, offset) for partition, offset in positions.items()]
        body = orjson.dumps({**notes, "rows": rows, "positions": places, "outbox": outbox})
        return Frame(kind, self.sender, self.epoch, to_stored(body))

    async def _write(self, entries: Sequence[Frame]) -> list[int]:
        offsets = await self._bus.send([record for each in entries for record in pack(self._partition, each)])
        if offsets[0] < self._next_offset:
            raise self.loss()
        if offsets[-1] != self._next_offset + len(offsets) - 1:
            await self._look_for_successor(offsets[-1])
        self._next_offset = offsets[-1] + 1
        self._log_bytes += sum(map(_size_of, entries))
        return offsets

    async def _look_for_successor(self, end: int) -> None:
        """Another process has written here. Raise `DeposedError` unless that was a former leader."""
        deposed = DeposedError(f"A later epoch has replaced this leader's, {self.epoch}.")

        async def check(other: Frame, parts: deque[bytes]) -> None:
            if other.epoch > self.epoch:
                raise deposed

        try:
            await self._read(end, check)
        except RecordsLostError:
            # Only a leader trims.
            raise deposed from None

    async def _read(self, end: int, take: Callable[[Frame, deque[bytes]], Awaitable[None]]) -> None:
        if self._next_offset >= end:
            return
        async with self._bus.read({self._partition: self._next_offset}) as reader:
            while self._next_offset < end:
                if not (records := await reader.poll(_READ_TIMEOUT_S)):
                    raise BusError(
                        f"Reading {self._partition.topic} stalled at offset {self._next_offset} of {end}."
                    )
                for record in records:
                    if record.offset < end and (entry := self._unpacker.add_unjoined(record)):
                        await take(*entry)
                self._next_offset = min(end, records[-1].offset + 1)


def _size_of(entry: Frame) -> int:
    return len(entry.body) + _RECORD_OVERHEAD_BYTES

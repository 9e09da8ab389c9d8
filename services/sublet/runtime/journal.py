"""One shard's durable state, and the proof that this process is its leader.

Each entry holds the rows that a step changed, how far its inputs had been read, and the events that it is
about to publish, so the three never disagree. A new leader writes a fence, and entries of an earlier epoch
that land after it count for nothing. A leader learns that it has been replaced from the offset of its own
next entry, before it acts on that entry.

To compact it, the leader writes a bookmark, copies every row behind it in ordinary entries, a few between
any two steps, and then trims up to the bookmark. That is an empty snapshot of epoch 0, which no leader has.
So it is dropped as a predecessor's late word for as long as any entry is in front of it, and counts only once
it is the first. A version that knows only whole snapshots reads it in the same way.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import orjson
from pydantic_core import to_json

from sublet.controllers.framework.bus import Bus, BusError, Partition, RecordsLostError
from sublet.controllers.framework.store import Saved
from sublet.runtime.framing import Frame, Unpacker, pack, unreadable

_COMPACT_AFTER_BYTES = 256 * 1024
_LEAST_COPIED_BYTES = 512 * 1024
"""Between two steps."""
_RECORD_OVERHEAD_BYTES = 100
_PATIENCE_S = 10
_BOOKMARK_EPOCH = 0
_ENTRY_KINDS = ("fence", "step", "snapshot")

Letter = tuple[str, str, str]
"""A public event: its topic, key and text."""


class DeposedError(Exception):
    """Another process has become this shard's leader."""


class JournalLostError(BusError):
    """The journal no longer holds all of the state."""


@dataclass(slots=True)
class State:
    rows: Saved = field(default_factory=dict)
    positions: dict[Partition, int] = field(default_factory=dict)
    outbox: list[Letter] = field(default_factory=list)
    """Events that the last leader may not have lived to publish."""

    is_whole: bool = True
    """Whether no rows can have been in records that are gone."""
    copied_bytes: int = 0
    """The size of all rows, when they were last written out."""

    def apply(self, frame: Frame) -> None:
        if frame.kind not in _ENTRY_KINDS:
            raise unreadable(f"The journal of {frame.sender}", f"the kind {frame.kind!r} is unknown")
        if frame.kind == "fence":
            return
        entry = orjson.loads(frame.body)
        if frame.kind == "snapshot":
            self.rows, self.is_whole, self.copied_bytes = {}, "bookmark" not in entry, len(frame.body)
        if "copied" in entry:
            self.is_whole, self.copied_bytes = True, entry["copied"]
        for name, changes in entry["rows"].items():
            table = self.rows.setdefault(name, {})
            for key, row in changes.items():
                if row is None:
                    table.pop(key, None)
                else:
                    table[key] = to_json(row)
        self.positions.update(
            {Partition(topic, number): offset for topic, number, offset in entry["positions"]}
        )
        self.outbox = [tuple(letter) for letter in entry["outbox"]]


@dataclass(slots=True)
class _Copy:
    slices: Iterator[Saved]
    bookmark: int | None = None
    size_bytes: int = 0


class Journal:
    def __init__(self, bus: Bus, partition: Partition, sender: str) -> None:
        self._bus, self._partition, self._sender = bus, partition, sender
        self._unpacker = Unpacker()
        self._next = 0
        self._held_bytes = self._copied_bytes = self._unmatched_bytes = 0
        self._copy: _Copy | None = None
        self.epoch = 0

    async def take_over(self, tables: Collection[str] | None = None) -> State:
        """Nothing is written until what is there has proved readable, and has rows only in these tables."""
        state, bounds = State(), (await self._bus.bounds([self._partition]))[self._partition]
        self._next = bounds.start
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

    def _check_tables(self, state: State, known: Collection[str] | None) -> None:
        """The next compaction would drop the rows of a table that the service does not open."""
        for name, rows in state.rows.items():
            if rows and known is not None and name not in known:
                raise unreadable(f"The journal of {self._sender}", f"the table {name!r} is unknown")

    async def start_over(self) -> State:
        """In place of `take_over`, where records are gone. What is left of the old state is dropped."""
        self._unpacker = Unpacker()
        self._next = (await self._bus.bounds([self._partition]))[self._partition].stop
        await self._bus.trim(self._partition, self._next)
        await self._fence(State())
        await self._write([self._entry({}, {}, kind="snapshot")])
        return State()

    async def is_blank(self) -> bool:
        return not (await self._bus.bounds([self._partition]))[self._partition].stop

    def loss(self) -> JournalLostError:
        topic, number = self._partition
        return JournalLostError(
            f"Records are gone from {topic}, partition {number}: it was made anew, or has lost its oldest."
        )

    async def _fence(self, state: State) -> None:
        (self.epoch,) = await self._bus.send(
            list(pack(self._partition, Frame("fence", self._sender, 0, b"")))
        )
        await self._restore(state, self.epoch + 1)
        if self.epoch == _BOOKMARK_EPOCH:
            await self._fence(state)

    async def _restore(self, state: State, end: int) -> list[str]:
        """Returns the kind of each entry."""
        kinds = []

        def take(frame: Frame) -> None:
            kinds.append(frame.kind)
            state.apply(frame)
            self._held_bytes += _weight(frame)

        await self._read(end, take)
        return kinds

    async def append(
        self, rows: Saved, positions: Mapping[Partition, int], outbox: Sequence[Letter] = ()
    ) -> None:
        await self._write([entry := self._entry(rows, positions, outbox)])
        self._unmatched_bytes += _weight(entry)

    async def confirm(self) -> None:
        """Raise `DeposedError` unless this is still the leader. It also marks the outbox as published."""
        await self.append({}, {})

    @property
    def is_compacting(self) -> bool:
        return self._copy is not None

    async def compact(
        self, slices: Callable[[], Iterator[Saved]], positions: Mapping[Partition, int]
    ) -> None:
        """Copy some more rows, if the entries outweigh them. This bounds size and restart time.

        It copies at least as much as was appended since the last call, so no flood can outrun it.
        """
        due_bytes, self._unmatched_bytes = max(_LEAST_COPIED_BYTES, self._unmatched_bytes), 0
        if self._copy is None:
            if self._held_bytes <= _COMPACT_AFTER_BYTES + 3 * self._copied_bytes:
                return
            self._copy = _Copy(slices())
        copy, entries = self._copy, []
        while due_bytes > 0 and (rows := next(copy.slices, None)) is not None:
            entries.append(entry := self._entry(rows, {}))
            due_bytes -= _weight(entry)
            copy.size_bytes += _weight(entry)
        if is_done := due_bytes > 0:
            entries.append(self._entry({}, positions, copied=copy.size_bytes))
        if copy.bookmark is not None:
            await self._write(entries)
        elif (bookmark := await self._write_behind_bookmark(entries)) is not None:
            copy.bookmark = bookmark
        else:
            self._copy = None
            return
        if is_done:
            self._copy, self._copied_bytes = None, copy.size_bytes
            await self._bus.trim(self._partition, copy.bookmark)

    async def _write_behind_bookmark(self, entries: Sequence[Frame]) -> int | None:
        """Returns its offset, unless a predecessor's entry is right behind it: that would come to count."""
        bookmark = self._entry({}, {}, kind="snapshot", bookmark=True)._replace(epoch=_BOOKMARK_EPOCH)
        held_bytes = self._held_bytes
        first, second, *_ = await self._write([bookmark, *entries])
        if second != first + 1:
            return None
        self._held_bytes -= held_bytes
        return first

    def _entry(
        self,
        rows: Saved,
        positions: Mapping[Partition, int],
        outbox: Sequence[Letter] = (),
        kind: str = "step",
        **notes: int,
    ) -> Frame:
        places = [(*partition, offset) for partition, offset in positions.items()]
        body = orjson.dumps({"rows": rows, "positions": places, "outbox": outbox, **notes})
        return Frame(kind, self._sender, self.epoch, body)

    async def _write(self, entries: Sequence[Frame]) -> list[int]:
        offsets = await self._bus.send([record for each in entries for record in pack(self._partition, each)])
        if offsets[0] < self._next:
            raise self.loss()
        if offsets[-1] != self._next + len(offsets) - 1:
            await self._look_for_successor(offsets[-1])
        self._next = offsets[-1] + 1
        self._held_bytes += sum(map(_weight, entries))
        return offsets

    async def _look_for_successor(self, end: int) -> None:
        """Somebody else has written. It may only have been a predecessor, late."""
        deposed = DeposedError(f"A later epoch has replaced this leader's, {self.epoch}.")

        def check(other: Frame) -> None:
            if other.epoch > self.epoch:
                raise deposed

        try:
            await self._read(end, check)
        except RecordsLostError:
            # Only a leader trims.
            raise deposed from None

    async def _read(self, end: int, take: Callable[[Frame], None]) -> None:
        if self._next >= end:
            return
        async with self._bus.read({self._partition: self._next}) as reader:
            while self._next < end:
                if not (records := await reader.poll(_PATIENCE_S)):
                    raise BusError(
                        f"Reading {self._partition.topic} stalled at offset {self._next} of {end}."
                    )
                for record in records:
                    if record.offset < end and (frame := self._unpacker.add(record)):
                        take(frame)
                self._next = min(end, records[-1].offset + 1)


def _weight(entry: Frame) -> int:
    return len(entry.body) + _RECORD_OVERHEAD_BYTES

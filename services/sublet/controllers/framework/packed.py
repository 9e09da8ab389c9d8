"""Tables with millions of rows, which stay encoded in memory and are decoded only while they are in use.

Tables that share their keys are packed together, so a key costs one `bytes` object: the JSON of its row in
each table, as the journal has it. Text that most rows repeat is abbreviated to a control character, which
JSON never contains. Such rows are small, the garbage collector does not visit them, and a restore or a
compaction copies them without parsing them.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain, repeat
from operator import add
from typing import Any, Generic, NamedTuple, Protocol, Self, TypeVar, runtime_checkable
from weakref import WeakValueDictionary

import msgspec
from orjson import Fragment
from pydantic import TypeAdapter

from sublet.api.exact_json import INTERNAL

Row = TypeVar("Row")
Summary = TypeVar("Summary")
Openings = Callable[[Iterable[str]], list[bytes]]
"""Gives the text with which each key's row usually begins, for rows that repeat their key."""


class Abbreviations(NamedTuple):
    texts: Sequence[bytes] = ()
    openings: Openings | None = None


Layout = Mapping[str, Abbreviations]
"""The tables that are packed together, each with what to abbreviate. None of this is stored."""

BATCH_BYTES = 128 * 1024
"""How much of a table is read or copied at once."""

_ABSENT = b"null"
_SEPARATOR = b"\0"
_OPENING = b"\1"
_ABBREVIATIONS = [bytes([code]) for code in range(2, 32) if chr(code) not in "\t\n\r"]
_OVERHEAD_BYTES = 130
"""The headers of a key and of its rows, their padding, and their entry in a dictionary."""
_RECENT_ROWS = 64
"""How many rows of a table stay decoded although nothing uses them, since a step reads one several times."""


@runtime_checkable
class SelfEncoding(Protocol):
    """A row that reads and writes its own JSON, so that it can leave a part of it unparsed."""

    def to_json(self) -> bytes: ...

    @classmethod
    def from_json(cls, text: bytes) -> Self: ...


@dataclass(frozen=True, slots=True)
class _Column:
    """One table's place among the rows of a key."""

    index: int
    pairs: Sequence[tuple[bytes, bytes]]
    openings: Openings | None

    def shorten(self, key: str, text: bytes) -> bytes:
        if self.openings and text.startswith(opening := self.openings((key,))[0]):
            text = _OPENING + text[len(opening) :]
        return self._shorten_texts(text)

    def shorten_all(self, keys: Sequence[str], texts: Iterable[bytes]) -> list[bytes]:
        if self.openings:
            rows = _SEPARATOR.join(texts).split(_SEPARATOR)
            rests = map(bytes.removeprefix, rows, self.openings(keys))
            texts = [row if row == rest else _OPENING + rest for row, rest in zip(rows, rests, strict=True)]
        return self._shorten_texts(_SEPARATOR.join(texts)).split(_SEPARATOR)

    def _shorten_texts(self, text: bytes) -> bytes:
        for long, short in self.pairs:
            text = text.replace(long, short)
        return text

    def expand(self, key: str, text: bytes) -> bytes:
        text = self._expand_texts(text)
        return text.replace(_OPENING, self.openings((key,))[0]) if self.openings else text

    def expand_all(self, keys: Sequence[str], texts: Iterable[bytes]) -> Iterable[bytes]:
        rows = self._expand_texts(_SEPARATOR.join(texts)).split(_SEPARATOR)
        return map(bytes.replace, rows, repeat(_OPENING), self.openings(keys)) if self.openings else rows

    def _expand_texts(self, text: bytes) -> bytes:
        for long, short in self.pairs:
            text = text.replace(short, long)
        return text


class PackedBatch(NamedTuple):
    keys: list[str]
    packs: list[bytes]
    columns: list[tuple[bytes, ...]]

    @classmethod
    def of(cls, keys: list[str], packs: list[bytes]) -> Self:
        return cls(keys, packs, list(zip(*map(bytes.split, packs, repeat(_SEPARATOR)), strict=True)))

    def sizes(self) -> Iterator[int]:
        """Each key's `size_of`."""
        if not "".join(self.keys).isascii():
            return map(_size_of, self.keys, self.packs)
        return map(add, map(add, map(len, self.keys), map(len, self.packs)), repeat(_OVERHEAD_BYTES))


def _size_of(key: str, pack: bytes) -> int:
    # Any other text takes up to four bytes for a character, and as many again once it has been encoded.
    return _OVERHEAD_BYTES + len(key) * (1 if key.isascii() else 8) + len(pack)


class PackedRows:
    def __init__(self, layout: Layout) -> None:
        self.columns = {
            name: _Column(index, list(zip(texts, _ABBREVIATIONS, strict=False)), openings)
            for index, (name, (texts, openings)) in enumerate(layout.items())
        }
        self.row_types: dict[str, type] = {}
        self.changes: dict[str, dict[str, Fragment | None]] | None = None
        """The rows that have changed, if a store has asked for them."""
        self.on_resize: Callable[[str, int], None] = lambda key, change: None
        """Called after a write, with the change in `size_of` its key."""
        self._packs: dict[str, bytes] = {}
        self._empty = _SEPARATOR.join([_ABSENT] * len(layout))

    def __len__(self) -> int:
        return len(self._packs)

    def __iter__(self) -> Iterator[str]:
        return iter(self._packs)

    def table(self, name: str, row_type: type[Row]) -> "PackedTable[Row]":
        """Open one of the tables. Its rows must allow weak references."""
        self.row_types[name] = row_type
        return PackedTable(self, name, row_type)

    def size_of(self, key: str) -> int:
        """The resident bytes of a key and its rows."""
        return _size_of(key, self._packs[key])

    def read(self, key: str, index: int) -> bytes:
        pack = self._packs.get(key)
        return _ABSENT if pack is None else pack.split(_SEPARATOR)[index]

    def write(self, key: str, texts: Mapping[str, bytes | None]) -> None:
        """Store a key's rows, given as JSON by table. A row that exists is changed only through its table."""
        rows = (before := self._packs.get(key, self._empty)).split(_SEPARATOR)
        for name, text in texts.items():
            column = self.columns[name]
            rows[column.index] = _ABSENT if text is None else column.shorten(key, text)
            if self.changes is not None:
                self.changes.setdefault(name, {})[key] = None if text is None else Fragment(text)
            if not column.index:
                # Inserted afresh, the key is the object that the caller indexes, and is not held twice.
                self._packs.pop(key, None)
        self._packs[key] = after = _SEPARATOR.join(rows)
        if after == self._empty:
            del self._packs[key]
        self.on_resize(key, len(after) - len(before))

    def restore(self, tables: Mapping[str, Mapping[str, Any]]) -> None:
        """Apply stored changes, before any table is opened. Each is a buffer of JSON, or of `null`."""
        changes = [tables.get(name, {}) for name in self.columns]
        if not (keys := list(dict.fromkeys(chain(*changes)))):
            return
        befores = list(map(self._packs.get, keys))
        columns = []
        for column, rows in zip(self.columns.values(), changes, strict=True):
            unchanged: Iterable[bytes] = repeat(_ABSENT)
            if len(rows) < len(keys) and any(befores):
                unchanged = [each.split(_SEPARATOR)[column.index] if each else _ABSENT for each in befores]
            columns.append(column.shorten_all(keys, map(rows.get, keys, unchanged)))
        packs = list(map(_SEPARATOR.join, zip(*columns, strict=True)))
        self._packs.update(zip(keys, packs, strict=False))
        if self._empty in packs:
            for key in (key for key, pack in zip(keys, packs, strict=False) if pack == self._empty):
                del self._packs[key]

    def clear(self) -> None:
        self._packs.clear()

    def batches(self, keys: Iterable[str] | None = None) -> Iterator[PackedBatch]:
        """Group all keys, or those of `keys` that have rows when their turn comes, into small batches."""
        found = self._packs.items() if keys is None else ((key, self._packs.get(key)) for key in keys)
        batch, packs, size = [], [], 0
        for key, pack in found:
            if pack is not None:
                batch.append(key)
                packs.append(pack)
                if (size := size + len(pack) + _OVERHEAD_BYTES) >= BATCH_BYTES:
                    yield PackedBatch.of(batch, packs)
                    batch, packs, size = [], [], 0
        if batch:
            yield PackedBatch.of(batch, packs)

    def slices(self) -> Iterator[dict[str, dict[str, Fragment]]]:
        """Yield all rows in batches. The tables may change between two batches."""
        for keys, _, columns in self.batches(list(self._packs)):
            tables = {}
            for name, column in self.columns.items():
                rows = zip(keys, column.expand_all(keys, columns[column.index]), strict=True)
                tables[name] = {key: Fragment(text) for key, text in rows if text != _ABSENT}
            yield {name: rows for name, rows in tables.items() if rows}


class PackedTable(MutableMapping[str, Row], Generic[Row]):
    """A row is the same object for as long as anything refers to it. Assign it again after changing it."""

    def __init__(self, rows: PackedRows, name: str, row_type: type[Row]) -> None:
        self._rows = rows
        self._name = name
        self._column = rows.columns[name]
        self._encode, self._decode = _codec_of(row_type)  # type: ignore[arg-type]
        self._decoded: WeakValueDictionary[str, Row] = WeakValueDictionary()
        self._recent: deque[Row] = deque(maxlen=_RECENT_ROWS)

    def summaries(self, batch: PackedBatch, summary: type[Summary]) -> list[Summary | None]:
        """Read a batch of rows as a `msgspec.Struct` with a few of their fields, which is much faster.

        The fields that repeat the key are left empty.
        """
        text = self._column.expand("", b",".join(batch.columns[self._column.index]))
        summaries: list[Summary | None] = _decoder_of(summary).decode(b"[%b]" % text)  # type: ignore[arg-type]
        return summaries

    def get(self, key: str, default: Any = None, /) -> Any:
        if (text := self._rows.read(key, self._column.index)) == _ABSENT:
            return default
        if (row := self._decoded.get(key)) is None:
            self._keep(key, row := self._decode(self._column.expand(key, text)))
        return row

    def _keep(self, key: str, row: Row) -> None:
        self._decoded[key] = row
        self._recent.append(row)

    def __getitem__(self, key: str) -> Row:
        row: Row | None = self._decoded.get(key) or self.get(key)
        if row is None:
            raise KeyError(key)
        return row

    def __contains__(self, key: object) -> bool:
        return isinstance(key, str) and self._rows.read(key, self._column.index) != _ABSENT

    def __setitem__(self, key: str, row: Row) -> None:
        if self._decoded.get(key) is not row:
            self._keep(key, row)
        self._rows.write(key, {self._name: self._encode(row)})

    def __delitem__(self, key: str) -> None:
        if key not in self:
            raise KeyError(key)
        self._decoded.pop(key, None)
        self._rows.write(key, {self._name: None})

    def __iter__(self) -> Iterator[str]:
        return filter(self.__contains__, self._rows)

    def __len__(self) -> int:
        """This reads every row, so it is not for use in a step."""
        return sum(1 for _ in self)


@cache
def _codec_of(row_type: Any) -> tuple[Callable[[Any], bytes], Callable[[bytes], Any]]:
    if issubclass(row_type, SelfEncoding):
        return row_type.to_json, row_type.from_json
    adapter = TypeAdapter(row_type)
    return (
        partial(adapter.serializer.to_json, by_alias=True, exclude_defaults=True, context=INTERNAL),
        partial(adapter.validator.validate_json, context=INTERNAL),
    )


@cache
def _decoder_of(summary: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(list[summary | None])

"""A controller's durable state: named tables, which it uses as dictionaries.

After each step the runtime writes the changed rows to the service's journal, and a new leader gets the tables
back. Table names and the keys of row fields are stored, so they must never change.
"""

from collections.abc import Container, ItemsView, Iterator, MutableMapping, ValuesView
from functools import cache
from typing import Any, Generic, Protocol, TypeVar

import orjson
from pydantic import TypeAdapter
from pydantic_core import from_json

from sublet.api.exact_json import INTERNAL
from sublet.controllers.framework.packed import BATCH_BYTES, Layout, PackedRows

Row = TypeVar("Row")
Saved = dict[str, dict[str, Any]]
"""Rows as JSON, by table and key. In a set of changes, `None` is a deleted row.

A row may be text instead of objects: `bytes` as it is read, and an `orjson.Fragment` to be written.
"""

_ROWS_AT_ONCE = 250


class Store(Protocol):
    def table(self, name: str, row_type: type[Row]) -> MutableMapping[str, Row]:
        """Open a table with its stored rows. After changing a row in place, assign it again to store it."""

    def packed(self, layout: Layout) -> PackedRows:
        """Open the controller's large tables, which share their keys."""


def keep_only(keys: Container[str], *tables: MutableMapping[str, Any]) -> None:
    """Delete every row whose key is not one of these."""
    for table in tables:
        for key in [key for key in table if key not in keys]:
            del table[key]


class MemoryStore:
    """A store for a run that is never restarted, such as a simulation."""

    def table(self, name: str, row_type: type[Row]) -> MutableMapping[str, Row]:
        return {}

    def packed(self, layout: Layout) -> PackedRows:
        return PackedRows(layout)


class TrackedStore:
    """A store that tracks changed rows for the journal."""

    def __init__(self, saved: Saved, packed: PackedRows | None = None) -> None:
        """`packed` has the rows that the journal's reader has packed already, so they are not in `saved`."""
        self._saved = saved
        self._packed = packed
        self._tables: dict[str, _Table[Any]] = {}

    def table(self, name: str, row_type: type[Row]) -> MutableMapping[str, Row]:
        table = self._tables[name] = _Table(row_type, dict(self._saved.pop(name, {})))
        return table

    def packed(self, layout: Layout) -> PackedRows:
        if self._packed is None:
            self._packed = PackedRows(layout)
            tables = {name: self._saved.pop(name, {}).items() for name in layout}
            self._packed.restore({name: {k: _text(row) for k, row in rows} for name, rows in tables.items()})
        self._packed.changes = {}
        return self._packed

    def take_changes(self) -> Saved:
        changes = {name: table.take_changes() for name, table in self._tables.items() if table.changed}
        if self._packed is not None and self._packed.changes:
            changes, self._packed.changes = changes | self._packed.changes, {}
        return changes

    def slices(self) -> Iterator[Saved]:
        """Yield all rows in batches, for compaction. Steps may change the tables between two batches."""
        for name, table in self._tables.items():
            yield from ({name: rows} for rows in table.slices())
        if self._packed is not None:
            yield from self._packed.slices()


@cache
def _adapter_of(row_type: Any) -> TypeAdapter[Any]:
    return TypeAdapter(dict[str, row_type | None])


def _parsed(row: object) -> object:
    return from_json(row) if type(row) is bytes else row


def _text(row: object) -> bytes:
    return row if type(row) is bytes else orjson.dumps(row)


class _Table(MutableMapping[str, Row], Generic[Row]):
    def __init__(self, row_type: Any, saved: dict[str, Any]) -> None:
        """Each saved row is parsed in place, so that a large table is never in memory twice."""
        self._adapter = _adapter_of(row_type)
        self.rows: dict[str, Row] = saved
        self.changed: dict[str, Row | None] = {}
        for keys in self.batches():
            rows = {key: _parsed(saved[key]) for key in keys}
            self.rows.update(self._adapter.validate_python(rows, context=INTERNAL))

    def batches(self) -> Iterator[list[str]]:
        keys = list(self.rows)
        return (keys[first : first + _ROWS_AT_ONCE] for first in range(0, len(keys), _ROWS_AT_ONCE))

    def slices(self) -> Iterator[dict[str, Any]]:
        rows, size = {}, 0
        for key in filter(self.rows.__contains__, list(self.rows)):
            rows[key] = orjson.Fragment(text := orjson.dumps(self.dump({key: self.rows[key]})[key]))
            if (size := size + len(key) + len(text)) >= BATCH_BYTES or len(rows) == _ROWS_AT_ONCE:
                yield rows
                rows, size = {}, 0
        if rows:
            yield rows

    def take_changes(self) -> dict[str, Any]:
        changed, self.changed = self.changed, {}
        return self.dump(changed)

    def dump(self, rows: object) -> dict[str, Any]:
        dumped: dict[str, Any] = self._adapter.dump_python(
            rows, mode="json", by_alias=True, exclude_defaults=True, context=INTERNAL
        )
        return dumped

    def __getitem__(self, key: str) -> Row:
        return self.rows[key]

    # The inherited versions of the next four methods call `__getitem__`, which is too slow for hot paths.

    def __contains__(self, key: object) -> bool:
        return key in self.rows

    def get(self, key: str, default: Any = None, /) -> Any:
        return self.rows.get(key, default)

    def items(self) -> ItemsView[str, Row]:
        return self.rows.items()

    def values(self) -> ValuesView[Row]:
        return self.rows.values()

    def __setitem__(self, key: str, row: Row) -> None:
        self.rows[key] = self.changed[key] = row

    def __delitem__(self, key: str) -> None:
        del self.rows[key]
        self.changed[key] = None

    def __iter__(self) -> Iterator[str]:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)

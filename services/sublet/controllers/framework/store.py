"""A controller's durable state: named tables, which it uses as dictionaries.

After each step the runtime writes the changed rows to the service's journal, and a new leader gets the tables
back. Table names and the keys of row fields are stored, so they must never change.
"""

from collections.abc import Container, ItemsView, Iterator, MutableMapping, ValuesView
from functools import cache
from typing import Any, Generic, Protocol, TypeVar

from pydantic import TypeAdapter
from pydantic_core import from_json

from sublet.api.exact_json import INTERNAL

Row = TypeVar("Row")
Saved = dict[str, dict[str, Any]]
"""Rows as JSON, by table and key. In a set of changes, `None` is a deleted row.

A row that is not parsed yet may be the `bytes` of its JSON, which take a third of the memory.
"""

_ROWS_AT_ONCE = 250


class Store(Protocol):
    def table(self, name: str, row_type: type[Row]) -> MutableMapping[str, Row]:
        """Open a table with its stored rows. After changing a row in place, assign it again to store it."""


def keep_only(keys: Container[str], *tables: MutableMapping[str, Any]) -> None:
    """Delete every row whose key is not one of these."""
    for table in tables:
        for key in [key for key in table if key not in keys]:
            del table[key]


class MemoryStore:
    """A store for a run that is never restarted, such as a simulation."""

    def table(self, name: str, row_type: type[Row]) -> MutableMapping[str, Row]:
        return {}


class TrackedStore:
    """A store that tracks changed rows for the journal."""

    def __init__(self, saved: Saved) -> None:
        self._saved = saved
        self._tables: dict[str, _Table[Any]] = {}

    def table(self, name: str, row_type: type[Row]) -> MutableMapping[str, Row]:
        table = self._tables[name] = _Table(row_type, dict(self._saved.pop(name, {})))
        return table

    def take_changes(self) -> Saved:
        return {name: table.take_changes() for name, table in self._tables.items() if table.changed}

    def slices(self) -> Iterator[Saved]:
        """Yield all rows in batches, for compaction. Steps may change the tables between two batches."""
        for name, table in self._tables.items():
            for keys in table.batches():
                yield {name: table.dump({key: table.rows[key] for key in keys if key in table.rows})}


@cache
def _adapter_of(row_type: Any) -> TypeAdapter[Any]:
    return TypeAdapter(dict[str, row_type | None])


def _parsed(row: object) -> object:
    return from_json(row) if type(row) is bytes else row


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

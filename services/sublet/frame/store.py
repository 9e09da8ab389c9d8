"""A service's durable state: named tables, whose changes the runtime writes to the service's journal."""

from collections.abc import Iterator, MutableMapping
from functools import cache
from typing import Any, Generic, Protocol, TypeVar

from pydantic import TypeAdapter

Row = TypeVar("Row")
Saved = dict[str, dict[str, Any]]
"""Rows as JSON, by table and key. Among changes, `None` is a deleted row."""


class Store(Protocol):
    def table(self, name: str, row_type: type[Row]) -> MutableMapping[str, Row]:
        """The table as it was left. A row that is changed in place must be assigned again."""


class ForgetfulStore:
    """For a run that is never restarted."""

    def table(self, name: str, row_type: type[Row]) -> MutableMapping[str, Row]:
        return {}


class TrackedStore:
    """Knows which rows have changed since it was last asked."""

    def __init__(self, saved: Saved) -> None:
        self._saved = saved
        self._tables: dict[str, _Table[Any]] = {}

    def table(self, name: str, row_type: type[Row]) -> MutableMapping[str, Row]:
        table = self._tables[name] = _Table(row_type, self._saved.pop(name, {}))
        return table

    def take_changes(self) -> Saved:
        return {name: table.take_changes() for name, table in self._tables.items() if table.changed}

    def everything(self) -> Saved:
        return {name: table.dump(table.rows) for name, table in self._tables.items()}


@cache
def _adapter_of(row_type: Any) -> TypeAdapter[Any]:
    return TypeAdapter(dict[str, row_type | None])


class _Table(MutableMapping[str, Row], Generic[Row]):
    def __init__(self, row_type: type[Row], saved: dict[str, Any]) -> None:
        self._adapter = _adapter_of(row_type)
        self.rows: dict[str, Row] = self._adapter.validate_python(saved)
        self.changed: dict[str, Row | None] = {}

    def take_changes(self) -> dict[str, Any]:
        changed, self.changed = self.changed, {}
        return self.dump(changed)

    def dump(self, rows: object) -> dict[str, Any]:
        dumped: dict[str, Any] = self._adapter.dump_python(rows, mode="json", exclude_defaults=True)
        return dumped

    def __getitem__(self, key: str) -> Row:
        return self.rows[key]

    # The mixins for these two would go through `KeyError`, on the hottest path of all.

    def __contains__(self, key: object) -> bool:
        return key in self.rows

    def get(self, key: str, default: Any = None, /) -> Any:
        return self.rows.get(key, default)

    def __setitem__(self, key: str, row: Row) -> None:
        self.rows[key] = self.changed[key] = row

    def __delitem__(self, key: str) -> None:
        del self.rows[key]
        self.changed[key] = None

    def __iter__(self) -> Iterator[str]:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)

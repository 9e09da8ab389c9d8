"""A table whose changes the scaler reports."""

from collections.abc import Mapping, MutableMapping
from typing import Generic, TypeVar

Row = TypeVar("Row")


class Reported(Generic[Row]):
    def __init__(self, rows: MutableMapping[str, Row]) -> None:
        self.rows = rows
        self._changes: dict[str, Row | None] = {}

    def put(self, key: str, row: Row | None) -> None:
        if row == self.rows.get(key):
            return
        self._changes[key] = row
        if row is None:
            del self.rows[key]
        else:
            self.rows[key] = row

    def replace(self, rows: Mapping[str, Row]) -> None:
        for key in [*self.rows, *rows]:
            self.put(key, rows.get(key))

    def take(self, *, full: bool) -> dict[str, Row | None]:
        changes, self._changes = self._changes, {}
        return dict(self.rows) if full else changes

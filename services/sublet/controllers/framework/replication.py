"""Replicates a table from the controller that owns it to the controllers that watch it.

This works like list and watch in Kubernetes. The owner reports a delta, which maps each changed key to its
new row, or to `None` if the row was deleted. On a resync it reports every row instead. Applying a delta twice
does no harm, and a follower that has just started needs only one full report.
"""

from collections.abc import Mapping, MutableMapping
from typing import Generic, TypeVar

Row = TypeVar("Row")
Delta = dict[str, Row | None]


class ReplicatedTable(Generic[Row]):
    """The owner's side, which tracks the changes since the last report.

    Pass it a table of the store to make the rows durable. Read `rows` directly, but write through `put`.
    """

    def __init__(self, rows: MutableMapping[str, Row] | None = None) -> None:
        self.rows: MutableMapping[str, Row] = {} if rows is None else rows
        self._delta: Delta[Row] = {}

    def put(self, key: str, row: Row | None) -> bool:
        """Set a row, or delete it with `None`. Return whether that changed the table."""
        if row == self.rows.get(key):
            return False
        self._delta[key] = row
        if row is None:
            del self.rows[key]
        else:
            self.rows[key] = row
        return True

    def replace(self, rows: Mapping[str, Row]) -> None:
        """Make the table hold exactly these rows."""
        for key in [*self.rows, *rows]:
            self.put(key, rows.get(key))

    def take_delta(self, *, full: bool = False) -> Delta[Row]:
        """Return what the next report must hold: the changed rows, or all rows if the report is `full`."""
        delta, self._delta = self._delta, {}
        return dict(self.rows) if full else delta


def apply_delta(replica: MutableMapping[str, Row], delta: Mapping[str, Row | None]) -> Delta[Row]:
    """The follower's side: update its copy, and return the previous row of each key in the delta."""
    previous: Delta[Row] = {}
    for key, row in delta.items():
        previous[key] = replica.get(key)
        if row is None:
            replica.pop(key, None)
        else:
            replica[key] = row
    return previous

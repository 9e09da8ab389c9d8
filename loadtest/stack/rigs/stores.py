"""A service's state as a successor would find it, with no journal in between."""

import json
from collections import defaultdict

from sublet.controllers.framework.store import Saved, TrackedStore


def rows_of(store: TrackedStore) -> Saved:
    saved: Saved = defaultdict(dict)
    for part in store.slices():
        for table, rows in part.items():
            saved[table] |= rows
    return saved


class SavedRows:
    """Knows only the changes that its store has reported, so a row that changed unnoticed is lost."""

    def __init__(self) -> None:
        self.tables: Saved = {}
        self._store = TrackedStore({})

    def save(self) -> None:
        for table, changes in self._store.take_changes().items():
            rows = self.tables.get(table, {}) | changes
            self.tables[table] = {key: row for key, row in rows.items() if row is not None}

    def reopen(self) -> TrackedStore:
        """A successor's store: what was last saved, after a trip through JSON."""
        self._store = TrackedStore(json.loads(json.dumps(self.tables)))
        return self._store

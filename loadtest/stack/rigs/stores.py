"""A controller's stored state as a new leader would find it, without a journal."""

import json
from collections import defaultdict

import orjson

from sublet.controllers.framework.store import Saved, TrackedStore


def as_objects(rows: Saved) -> Saved:
    """Parse the rows that a store gives as text."""
    parsed: Saved = json.loads(orjson.dumps(rows))
    return parsed


def rows_of(store: TrackedStore) -> Saved:
    saved: Saved = defaultdict(dict)
    for part in store.slices():
        for table, rows in as_objects(part).items():
            saved[table] |= rows
    return saved


class SavedRows:
    """Keeps only the changes that its store has reported, so an untracked change is lost, as in a crash."""

    def __init__(self) -> None:
        self.tables: Saved = {}
        self._store = TrackedStore({})

    def save(self) -> None:
        for table, changes in as_objects(self._store.take_changes()).items():
            rows = self.tables.get(table, {}) | changes
            self.tables[table] = {key: row for key, row in rows.items() if row is not None}

    def reopen(self) -> TrackedStore:
        """Return a new leader's store: the rows that were last saved, after a round trip through JSON."""
        self._store = TrackedStore(json.loads(json.dumps(self.tables)))
        return self._store

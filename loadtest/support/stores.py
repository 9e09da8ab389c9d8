"""A service's state as a successor would find it, with no journal in between."""

from collections import defaultdict

from sublet.frame.store import Saved, TrackedStore


def rows_of(store: TrackedStore) -> Saved:
    saved: Saved = defaultdict(dict)
    for part in store.slices():
        for table, rows in part.items():
            saved[table] |= rows
    return saved

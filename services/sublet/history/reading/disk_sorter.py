"""Sorts more rows than fit in memory, and drops duplicates."""

import sqlite3
from collections.abc import Iterator
from hashlib import blake2b


class DiskSorter:
    """SQLite keeps an unnamed database in a small cache, and spills the rest to an unlinked file."""

    def __init__(self) -> None:
        self._database = sqlite3.connect("")
        self._database.execute("CREATE TABLE rows (identity UNIQUE, time, rank, kind, body)")
        self._database.execute("CREATE INDEX in_order ON rows (time, rank)")

    def add(self, identity: bytes, time: float, rank: int, body: bytes, kind: str = "") -> bool:
        """Return whether this is the first row with its identity."""
        row = (blake2b(identity, digest_size=16).digest(), time, rank, kind, body)
        return self._database.execute("INSERT OR IGNORE INTO rows VALUES (?, ?, ?, ?, ?)", row).rowcount > 0

    def rows(self, kind: str | None = None) -> Iterator[bytes]:
        """Yield the bodies by time, then by rank, then in the order in which they were added."""
        query = "SELECT body FROM rows WHERE ?1 IS NULL OR kind = ?1 ORDER BY time, rank, rowid"
        return (body for (body,) in self._database.execute(query, (kind,)))

    def close(self) -> None:
        self._database.close()

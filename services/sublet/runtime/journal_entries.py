"""Reads a journal entry, and leaves its rows as text."""

import msgspec

OutboxRecord = tuple[str, str, str]
"""The topic, key and text of a public event."""


class JournalEntry(msgspec.Struct):
    rows: dict[str, dict[str, msgspec.Raw]]
    positions: list[tuple[str, int, int]]
    outbox: list[OutboxRecord]
    bookmark: bool = False
    copied: int | None = None


read_entry = msgspec.json.Decoder(JournalEntry).decode

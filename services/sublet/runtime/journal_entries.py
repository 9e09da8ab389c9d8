"""Reads a journal entry, and leaves its rows as text.

An earlier version's step or snapshot can hold hundreds of megabytes. Such an entry is read in pieces, and
each of its parts is let go once it has been read, so that it is neither held twice nor parsed in one go.
"""

import json
from collections import deque
from collections.abc import Iterator

import msgspec

from sublet.api.exact_json import from_stored
from sublet.controllers.framework.packed import BATCH_BYTES

OutboxRecord = tuple[str, str, str]
"""The topic, key and text of a public event."""

_MOST_PARTS_AT_ONCE = 8


class JournalEntry(msgspec.Struct):
    rows: dict[str, dict[str, msgspec.Raw]] = {}
    positions: list[tuple[str, int, int]] = []
    outbox: list[OutboxRecord] = []
    bookmark: bool = False
    copied: int | None = None


_decode = msgspec.json.Decoder(JournalEntry).decode
_scan = json.JSONDecoder(parse_int=len).raw_decode
"""Only finds the end of a value. Python would refuse to convert a very long integer."""


def pieces_of(parts: deque[bytes]) -> Iterator[JournalEntry]:
    """Consume an entry's parts, and yield entries that together have the same effect."""
    if len(parts) <= _MOST_PARTS_AT_ONCE:
        yield _decode(from_stored(b"".join(parts)))
        return
    text, others = _JsonStream(parts), {}
    for field in text.members():
        if field != "rows":
            others[field] = text.value()
            continue
        for table in text.members():
            rows, size = {}, 0
            for key in text.members():
                rows[key] = row = msgspec.Raw(from_stored(bytes(text.value())))
                if (size := size + len(key) + len(row)) >= BATCH_BYTES:
                    yield JournalEntry({table: rows})
                    rows, size = {}, 0
            yield JournalEntry({table: rows})
    yield _decode(msgspec.json.encode(others))


class _JsonStream:
    """JSON without whitespace. It is held as Latin-1, in which a part can end anywhere."""

    def __init__(self, parts: deque[bytes]) -> None:
        self._parts = parts
        self._text = ""
        self._at = 0

    def members(self) -> Iterator[str]:
        """Yield an object's keys. The caller must read each one's value."""
        while self._take() != "}":
            if self._peek() != "}":
                key = msgspec.json.decode(self.value(), type=str)
                self._take()
                yield key

    def value(self) -> msgspec.Raw:
        while True:
            try:
                end = _scan(self._text, self._at)[1]
            except json.JSONDecodeError:
                end = len(self._text)
            # Without a delimiter after it, a number may go on in the next part.
            if self._text.startswith((",", ":", "}"), end):
                start, self._at = self._at, end
                return msgspec.Raw(self._text[start:end].encode("latin-1"))
            self._read_on()

    def _peek(self) -> str:
        if self._at == len(self._text):
            self._read_on()
        return self._text[self._at]

    def _take(self) -> str:
        character = self._peek()
        self._at += 1
        return character

    def _read_on(self) -> None:
        """At least double the unread text, so that a large value is scanned only a few times."""
        unread = self._text[self._at :]
        more = self._parts.popleft()
        while self._parts and len(more) < len(unread):
            more += self._parts.popleft()
        self._text, self._at = unread + more.decode("latin-1"), 0

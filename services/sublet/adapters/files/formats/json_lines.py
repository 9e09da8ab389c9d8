"""Reads JSON lines: one object a line, with blank lines and comments allowed between them."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from sublet.adapters.files.errors import Refuse
from sublet.api.envelope import UnreadableError, parse_object

Parsed = TypeVar("Parsed")


def is_json_lines(path: Path, lines: list[str]) -> bool:
    _, first = next(records_in(lines), (0, ""))
    return first.startswith("{") or _opens_a_document(first) or ".jsonl" in path.suffixes


def records_in(lines: list[str]) -> Iterator[tuple[int, str]]:
    """Each line that is neither blank nor a comment, with its number."""
    for line, text in enumerate(map(str.strip, lines), 1):
        if text and not text.startswith(("#", "//")):
            yield line, text


def parse_records(
    lines: list[str], parse: Callable[[int, bytes], Parsed], refuse: Refuse
) -> Iterator[Parsed]:
    """Apply `parse` to each record's line number and text, and refuse the records that it cannot read."""
    for line, text in records_in(lines):
        if _opens_a_document(text):
            refuse(line, "Write one JSON object a line, with no array around them. jq -c converts a file.")
            return
        try:
            yield parse(line, text.encode())
        except UnreadableError as error:
            refuse(line, str(error))


def objects_in(lines: list[str], refuse: Refuse) -> Iterator[tuple[int, dict[str, Any]]]:
    return parse_records(lines, lambda line, text: (line, parse_object(text)), refuse)


def _opens_a_document(text: str) -> bool:
    """Whether this starts an array or an indented object, which deserves one error and not one a line."""
    return text in ("{", "[") or text.startswith("[{")

"""Files with one JSON object a line."""

from collections.abc import Iterator

_COMMENT = ("#", "//")

NOT_ONE_A_LINE = "Write one JSON object a line, with no array around them. jq -c converts a file."


def records_in(lines: list[str]) -> Iterator[tuple[int, str]]:
    """Each line that is neither blank nor a comment, with its number."""
    for line, text in enumerate(map(str.strip, lines), 1):
        if text and not text.startswith(_COMMENT):
            yield line, text


def opens_a_document(text: str) -> bool:
    """Whether this starts an array or an indented object, of which every line would be refused alone."""
    return text in ("{", "[") or text.startswith("[{")

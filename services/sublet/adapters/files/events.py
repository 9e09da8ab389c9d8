"""Event files: structured CloudEvents, one a line, as `sublet simulate --events` writes them."""

from collections.abc import Iterator
from operator import attrgetter
from pathlib import Path

from sublet.adapters.files.errors import Problems
from sublet.adapters.files.records import NOT_ONE_A_LINE, opens_a_document, records_in
from sublet.adapters.files.text import read_lines
from sublet.api.envelope import Envelope, UnreadableError, decode


def read_events(path: Path) -> list[Envelope]:
    """The events by time. Those of one instant keep the file's order."""
    return sorted(events_in(path), key=attrgetter("time"))


def events_in(path: Path) -> Iterator[Envelope]:
    """In the file's order. What is wrong with it is raised at its end."""
    with Problems() as problems:
        for line, text in records_in(read_lines(path)):
            if opens_a_document(text):
                problems.add(path, line, NOT_ONE_A_LINE)
                break
            try:
                yield decode(text.encode(), id=f"line-{line}")
            except UnreadableError as error:
                problems.add(path, line, str(error))

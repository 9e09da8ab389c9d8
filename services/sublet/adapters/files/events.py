"""Reads event files: structured CloudEvents, one a line, as `sublet simulate --events` writes them."""

from collections.abc import Iterator
from functools import partial
from operator import attrgetter
from pathlib import Path

from sublet.adapters.files.errors import Problems
from sublet.adapters.files.formats.json_lines import parse_records
from sublet.adapters.files.formats.text import read_lines
from sublet.api.envelope import Envelope, decode


def read_events(path: Path) -> list[Envelope]:
    """The events sorted by time. Events with the same time keep the file's order."""
    return sorted(events_in(path), key=attrgetter("time"))


def events_in(path: Path) -> Iterator[Envelope]:
    """The events in the file's order. Problems are raised after the last one."""
    with Problems() as problems:
        refuse = partial(problems.add, path)
        yield from parse_records(read_lines(path), lambda line, text: decode(text, id=f"line-{line}"), refuse)

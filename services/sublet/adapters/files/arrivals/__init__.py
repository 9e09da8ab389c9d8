"""Past arrivals for `sublet estimate`, from CSV or from a JupyterHub log."""

from collections.abc import Mapping
from operator import attrgetter
from pathlib import Path

from sublet.adapters.files.arrivals import hub_log, table
from sublet.adapters.files.arrivals.history import Arrival, History
from sublet.adapters.files.text import read_lines

__all__ = ["Arrival", "History", "read_arrivals"]


def read_arrivals(path: Path, requests: Mapping[str, float]) -> History:
    """At least one arrival, by time, with the first at 0. `requests` serves where the file gives none."""
    lines = read_lines(path)
    read = hub_log.read if hub_log.recognises(lines) or ".log" in path.suffixes else table.read
    arrivals, caveats = read(path, lines, requests)
    arrivals.sort(key=attrgetter("time"))
    first = arrivals[0].time
    return History([each._replace(time=round(each.time - first, 6)) for each in arrivals], caveats)

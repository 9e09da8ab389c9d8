"""Reads past pod arrivals for `sublet estimate`, from CSV (`table`) or from a JupyterHub log (`hub_log`)."""

from collections.abc import Mapping
from operator import attrgetter
from pathlib import Path

from sublet.adapters.files.arrivals import hub_log, table
from sublet.adapters.files.arrivals.history import Arrival, ArrivalHistory
from sublet.adapters.files.formats.text import read_lines

__all__ = ["Arrival", "ArrivalHistory", "read_arrivals"]


def read_arrivals(path: Path, requests: Mapping[str, float]) -> ArrivalHistory:
    """At least one arrival, sorted by time and starting at 0. `requests` fills in what the file omits."""
    lines = read_lines(path)
    read = hub_log.read if hub_log.recognises(lines) or ".log" in path.suffixes else table.read
    arrivals, caveats = read(path, lines, requests)
    arrivals.sort(key=attrgetter("time"))
    first = arrivals[0].time
    return ArrivalHistory([each._replace(time=round(each.time - first, 6)) for each in arrivals], caveats)

"""Reads past arrivals from a JupyterHub log, with or without a prefix from kubectl, Docker or journald."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import UTC
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from sublet.adapters.files.arrivals.history import Arrival, ArrivalHistory
from sublet.adapters.files.errors import BadInputError, Problem
from sublet.api.units import parse_time

_COLOUR = re.compile(r"(?:\x1b|\\u001b|#033)(?:\[[0-9;]*m|\(B)|\x0f")
_ENTRY = re.compile(r"\[[DIWEC]\s+(\d{4}-\d\d-\d\d\s+\d\d:\d\d:\d\d(?:[.,]\d+)?)\s[^\]]{1,100}\]\s+(.*)")
_NAME = r"(?P<name>.{1,400}?)"
_STARTED = re.compile(rf"User {_NAME}(?: server)? took (?P<seconds>\d{{1,7}}(?:\.\d+)?) seconds to start")
_GAVE_UP = re.compile(rf"{_NAME}'s server (?:failed to start in|never showed up at) ")
_UNROUTED = re.compile(rf"Removing user {_NAME} from proxy \(\S*?/user/[^/]+/(?P<server>[^/)]*)")
_FOUND_GONE = re.compile(rf"{_NAME} appears to have stopped while the Hub was down")
_STOPPED = re.compile(rf"User {_NAME} server (?:took [\d.]+ seconds to stop|stopped, with exit code)")

_CAVEATS = {
    "running": "Servers that still run when the log ends, and are taken to stop then",
    "restarted": "Servers that start again with no stop in the log, and are taken to run until then",
    "unstarted": "Stops with no start in the log, which are left out",
    "failed": "Starts that the hub gave up on, which are left out since they have no duration",
}


class _LogEntry(NamedTuple):
    time: float
    line: int
    message: str


class _HubServers:
    """Pairs each server's start with its stop. A named server is `user:server`, as in the log."""

    def __init__(self, requests: Mapping[str, float]) -> None:
        self.arrivals: list[Arrival] = []
        self.caveats: Counter[str] = Counter()
        self._requests = requests
        self._running: dict[str, tuple[_LogEntry, float]] = {}

    def start(self, name: str, entry: _LogEntry, took_s: float) -> None:
        asked_at = entry.time - took_s
        if name in self._running:
            self.caveats["restarted"] += 1
            self.stop(name, asked_at)
        self._running[name] = entry, asked_at

    def stop(self, name: str, time: float) -> None:
        if name not in self._running:
            self.caveats["unstarted"] += 1
            return
        ready, asked_at = self._running.pop(name)
        duration = round(max(time - ready.time, 0), 3)
        self.arrivals.append(Arrival(asked_at, duration, self._requests, ready.line))

    def stop_one_of(self, user: str, time: float) -> None:
        """Stop the user's default server, or else the oldest of the user's named ones."""
        named = (name for name in self._running if name.startswith(f"{user}:"))
        self.stop(user if user in self._running else next(named, user), time)

    def stop_all(self, time: float) -> None:
        self.caveats["running"] = len(self._running)
        for name in list(self._running):
            self.stop(name, time)


def recognises(lines: list[str]) -> bool:
    return any(map(_entry_in, lines))


def read(path: Path, lines: list[str], requests: Mapping[str, float]) -> ArrivalHistory:
    entries = sorted(_entries(path, lines))
    servers = _HubServers(requests)
    # Only the proxy's line tells which of a user's servers stopped, but a filtered log may lack it.
    has_routes = any(_UNROUTED.match(entry.message) for entry in entries)
    for entry in entries:
        if found := _STARTED.match(entry.message):
            servers.start(found["name"], entry, float(found["seconds"]))
        elif found := _UNROUTED.match(entry.message):
            servers.stop(f"{found['name']}:{unquote(found['server'])}".removesuffix(":"), entry.time)
        elif found := _FOUND_GONE.match(entry.message):
            servers.stop(found["name"], entry.time)
        elif not has_routes and (found := _STOPPED.match(entry.message)):
            servers.stop_one_of(found["name"], entry.time)
        elif _GAVE_UP.match(entry.message):
            servers.caveats["failed"] += 1
    if entries:
        servers.stop_all(entries[-1].time)
    if not servers.arrivals:
        raise BadInputError(Problem(path, None, f"There are no arrivals: {_why_none(entries, servers)}"))
    counts = servers.caveats
    return ArrivalHistory(
        servers.arrivals, [f"{text}: {counts[k]:,}." for k, text in _CAVEATS.items() if counts[k]]
    )


def _entry_in(text: str) -> re.Match[str] | None:
    return _ENTRY.search(_COLOUR.sub("", text))


def _entries(path: Path, lines: list[str]) -> Iterator[_LogEntry]:
    """Yields each entry once, since logs that were fetched daily and then concatenated overlap."""
    seen = set()
    for line, text in enumerate(lines, 1):
        if (found := _entry_in(text)) is None:
            continue
        stamp, message = (" ".join(part.split()) for part in found.groups())
        if (stamp, message) not in seen:
            seen.add((stamp, message))
            try:
                yield _LogEntry(parse_time(stamp, assumed_zone=UTC), line, message)
            except ValueError as error:
                raise BadInputError(Problem(path, line, f"{error}.")) from None


def _why_none(entries: list[_LogEntry], servers: _HubServers) -> str:
    if not entries:
        return 'no line is JupyterHub\'s, which begin like "[I 2026-01-31 08:00:00.000 JupyterHub base:1]".'
    if servers.caveats["failed"]:
        return "the hub gave up on every start in this log."
    return (
        'no line says "User NAME took N seconds to start". '
        "Use the hub's own log, at level INFO, from a time when servers started."
    )

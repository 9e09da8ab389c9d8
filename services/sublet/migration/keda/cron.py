"""Turns a cron trigger, which has a start and an end, into windows, which have a start and a duration."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta, tzinfo
from itertools import islice, pairwise
from typing import Any

from cronsim import CronSim, CronSimError

from sublet.api.units import format_duration, parse_zone
from sublet.migration.manifest import Fields

# A leap year and a common one show every length that a month can have.
_SINCE, _TWO_YEARS = datetime(2024, 1, 1, tzinfo=UTC), 366 + 365
_MOST_STARTS = 8 * 24 * 60
_DAYS = ("MON", "TUE", "WED", "THU", "FRI", "SAT", "SUN")


def windows_of(metadata: Fields) -> list[dict[str, Any]]:
    """Windows that are open whenever the trigger is active."""
    try:
        zone = parse_zone(metadata.required("timezone"))
    except ValueError:
        raise metadata.refusal("timezone", "This is not a time zone, such as Europe/Paris.") from None
    start, end = _expression(metadata, "start"), _expression(metadata, "end")
    if start == end:
        raise metadata.refusal("end", "This should differ from the start.")
    is_weekly = start.split()[2:4] == end.split()[2:4] == ["*", "*"]
    spans = list(_spans(start, end, _SINCE, 7 if is_weekly else _TWO_YEARS))
    all_lengths = {seconds for _, seconds in spans}
    *times, day_of_month, month, _ = start.split()
    durations = {start: all_lengths}
    if len(all_lengths) > 1 and day_of_month == "*":
        # A night that starts on Friday may last until Monday, so such days get windows of their own.
        days_with: dict[frozenset[float], list[str]] = {}
        for number, day in enumerate(_DAYS):
            if lengths := frozenset(seconds for opens, seconds in spans if opens.weekday() == number):
                days_with.setdefault(lengths, []).append(day)
        if len(days_with) > 1:
            durations = {
                " ".join([*times, "*", month, ",".join(days)]): set(lengths)
                for lengths, days in days_with.items()
            }
    if any(len(lengths) > 1 for lengths in durations.values()):
        advice = (
            "The time from start to end varies, so the window has the longest. Check the Pool's schedule."
        )
        metadata.remark("end", advice)
    elif set(_lengths_as_clocks_change(start, end, zone, max(all_lengths))) - all_lengths:
        advice = "When the clocks change, the window keeps its length. Add an hour if it must not end early."
        metadata.remark("end", advice)
    replicas = metadata.count("desiredReplicas")
    return [
        {
            "cron": cron,
            "duration": format_duration(max(lengths)),
            "timeZone": zone.key,
            "minReplicas": replicas,
        }
        for cron, lengths in durations.items()
    ]


def _expression(metadata: Fields, name: str) -> str:
    fields = metadata.required(name).replace("?", "*").split()
    try:
        CronSim(cron := " ".join(fields), _SINCE)
    except CronSimError:
        fields = []
    if len(fields) != 5:
        raise metadata.refusal(name, 'This should be a cron expression of five fields, such as "0 8 * * *".')
    if "*" not in (fields[2], fields[4]) and "*" in fields[2] + fields[4]:
        advice = "KEDA and Sublet combine a step of days with the other day field differently. List the days."
        raise metadata.refusal(name, advice)
    return cron


def _spans(start: str, end: str, since: datetime, days: int) -> Iterator[tuple[datetime, float]]:
    """The first start and all others within these days, each with the seconds until the next end."""
    closes, last = since, since + timedelta(days)
    for opens in islice(CronSim(start, since), _MOST_STARTS):
        if closes <= opens:
            closes = next(CronSim(end, opens), opens)
        yield opens, closes.timestamp() - opens.timestamp()
        if opens > last:
            return


def _lengths_as_clocks_change(start: str, end: str, zone: tzinfo, longest_s: float) -> Iterator[float]:
    days = [_SINCE.replace(tzinfo=zone) + timedelta(day) for day in range(366)]
    before = 1 + int(longest_s // 86400)
    for today, tomorrow in pairwise(days):
        if today.utcoffset() != tomorrow.utcoffset():
            yield from (seconds for _, seconds in _spans(start, end, today - timedelta(before), before + 1))

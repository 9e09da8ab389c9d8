"""Where `status`, `explain`, `usage` and `record` get their events: from Kafka, or from a recorded file."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import tzinfo
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING

import click

from sublet.cli.shared.errors import CommandError, InputError
from sublet.cli.shared.event_loop import until_stopped
from sublet.cli.shared.kafka import KafkaFlags, kafka_bus, kafka_options
from sublet.cli.shared.options import FILE, on_command_line, option_group

if TYPE_CHECKING:
    from sublet.api.envelope import Envelope
    from sublet.api.events import Event
    from sublet.history.reading.archive import Archive
    from sublet.history.state.view import InstallationView

    Kinds = Callable[[Collection[str]], Collection[type[Event]]]


class SourceFlags(KafkaFlags):
    events: Path | None
    topic_prefix: str


def _zone(name: str) -> tzinfo:
    from sublet.api.units import parse_zone

    return parse_zone(name)


zone_option = click.option(
    "--time-zone",
    "zone",
    type=_zone,
    metavar="NAME",
    default="UTC",
    show_default=True,
    help="The time zone of the output, and of times that are given without one.",
)
at_option = click.option("--at", metavar="TIME", help="Show an earlier time, not now or the file's end.")
period_options = option_group(
    click.option("--from", "start", metavar="TIME", help="The start, as in 2026-03-02 or 2026-03-02T08:00."),
    click.option("--to", "end", metavar="TIME", help="The end of the period, which is not included."),
)
source_options = option_group(
    click.option("--events", type=FILE, help="Read a file from `record` or `simulate --events`, not Kafka."),
    kafka_options,
)
"""A command receives these as the keywords of `SourceFlags`."""


def time_in(zone: tzinfo, flag: str, text: str | None) -> float | None:
    from sublet.api.units import parse_time

    try:
        return None if text is None else parse_time(text, assumed_zone=zone)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint=flag) from None


def period_in(zone: tzinfo, start: str | None, end: str | None) -> tuple[float, float]:
    first = time_in(zone, "--from", start)
    last = time_in(zone, "--to", end)
    period = first or 0, float("inf") if last is None else last
    if period[0] >= period[1]:
        raise click.UsageError("--from must be before --to.")
    return period


def new_view(policy: Path | None) -> InstallationView:
    from sublet.adapters.files.policy import read_policy
    from sublet.history.state.view import InstallationView

    return InstallationView(read_policy(policy) if policy else None)


@dataclass(frozen=True, slots=True)
class EventHistory:
    archive: Archive
    now: float
    """The current time, or for a file the time of its last event."""
    answered: Collection[str] = ()
    """The services that have sent their current reports."""

    def events(self, view: InstallationView, at: float | None) -> Iterator[Envelope]:
        """The events up to `at`. The services' reports describe the present, so `at` turns them off."""
        from sublet.api.units import format_time

        if at is not None and at < self.archive.first < float("inf"):
            raise InputError(f"--at is before the first event, at {format_time(self.archive.first)}.")
        events = self.archive.with_initial_state(view.cache, self.now)
        yield from takewhile(lambda envelope: at is None or envelope.time <= at, events)
        view.reporting = self.answered if at is None else ()


@contextmanager
def open_history(
    flags: SourceFlags, view: InstallationView | None, kinds: Kinds | None = None, *, payloads: bool = False
) -> Iterator[EventHistory]:
    """Read all events. The services' reports go into `view`, and `kinds` picks the topics by who answered."""
    from sqlite3 import OperationalError

    from sublet.history.reading.archive import Archive

    path = flags["events"]
    if not (path or flags["kafka"]):
        raise click.UsageError("Name an installation with --kafka HOST:PORT, or a file with --events.")
    try:
        with closing(Archive(payloads=payloads)) as archive:
            yield _from_file(path, archive) if path else _from_kafka(flags, archive, view, kinds)
    except OperationalError as error:
        raise CommandError(
            f"Could not sort the events: {error}. Set TMPDIR to a folder with space."
        ) from None


def _from_file(path: Path, archive: Archive) -> EventHistory:
    from sublet.adapters.files.events import events_in

    if on_command_line("kafka"):
        raise click.UsageError("Give --kafka or --events, and not both.")
    for envelope in events_in(path):
        archive.add(envelope)
    if archive.first > archive.last:
        raise InputError(f"{path}: The file has no events.")
    return EventHistory(archive, archive.last)


def _from_kafka(
    flags: SourceFlags, archive: Archive, view: InstallationView | None, kinds: Kinds | None
) -> EventHistory:
    from time import time as now

    from sublet.history.reading.reports import ReportReader
    from sublet.history.reading.topics import KINDS, PublicTopicReader
    from sublet.runtime.topics import Topics

    unopened = kafka_bus(flags)
    topics = Topics(flags["topic_prefix"])

    async def read_all() -> EventHistory:
        async with unopened as bus:
            public = PublicTopicReader(bus, topics)
            asking = view or (new_view(None) if await public.needs_policy() else None)
            answered = await ReportReader(bus, topics, asking).gather() if asking else []
            await public.copy(kinds(answered) if kinds else KINDS, archive, asking.policy if asking else None)
            return EventHistory(archive, now(), answered)

    if (history := until_stopped(read_all())) is None:
        raise click.Abort
    return history

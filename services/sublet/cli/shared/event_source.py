"""What the commands that read events have in common: an installation or a file to read them from."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import click

from sublet.cli.shared.event_loop import until_stopped
from sublet.cli.shared.kafka import KafkaFlags, kafka_bus, kafka_options
from sublet.cli.shared.options import FILE, Command, CommandError, reading_files

if TYPE_CHECKING:
    from datetime import tzinfo

    from sublet.api.envelope import Envelope
    from sublet.api.events import Event
    from sublet.history.reading.archive import Archive
    from sublet.history.state.view import InstallationView

    Kinds = Callable[[Collection[str]], Collection[type[Event]]]


class SourceFlags(KafkaFlags):
    events: Path | None
    topic_prefix: str


def source_options(command: Command) -> Command:
    """They arrive as the keywords of `SourceFlags`."""
    events = click.option(
        "--events", type=FILE, help="Read this file, from `record` or `simulate --events`, and not Kafka."
    )
    return events(kafka_options(command))


def _zone(name: str) -> tzinfo:
    from zoneinfo import ZoneInfo

    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise click.BadParameter(f"{name!r} is not a time zone, such as Europe/Paris") from None


policy_option = click.option("--policy", type=FILE, help="The default is to ask the installation for it.")
zone_option = click.option(
    "--time-zone",
    "zone",
    type=_zone,
    metavar="NAME",
    default="UTC",
    show_default=True,
    help="Of the times that are shown, and of those given without one.",
)
at_option = click.option(
    "--at", metavar="TIME", help="As things stood then. The default is now, or a file's end."
)


def period_options(command: Command) -> Command:
    start = click.option("--from", "start", metavar="TIME", help="Such as 2026-03-02 or 2026-03-02T08:00.")
    return start(
        click.option("--to", "end", metavar="TIME", help="Up to then, and not including it.")(command)
    )


def time_in(zone: tzinfo, flag: str, text: str | None) -> float | None:
    from sublet.api.units import parse_time

    try:
        return None if text is None else parse_time(text, assumed_zone=zone)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint=flag) from None


def period_in(zone: tzinfo, start: str | None, end: str | None) -> tuple[float, float]:
    first, last = time_in(zone, "--from", start), time_in(zone, "--to", end)
    period = first or 0, float("inf") if last is None else last
    if period[0] >= period[1]:
        raise click.UsageError("--from must be before --to.")
    return period


def new_view(policy: Path | None) -> InstallationView:
    from sublet.adapters.files.policy import read_policy
    from sublet.history.state.view import InstallationView

    with reading_files():
        return InstallationView(read_policy(policy) if policy else None)


@dataclass(frozen=True, slots=True)
class Source:
    archive: Archive
    now: float
    """The present, or the time of a file's last event."""
    answered: Collection[str] = ()
    """The services that have reported."""

    def history(self, view: InstallationView, at: float | None) -> Iterator[Envelope]:
        """The events up to `at`. After the last, reports count if they are of the same moment."""
        from itertools import takewhile

        from sublet.api.units import format_time

        if at is not None and at < self.archive.first < float("inf"):
            raise CommandError(f"--at is before the first event, at {format_time(self.archive.first)}.", 2)
        events = self.archive.with_initial_state(view.cache, self.now)
        yield from takewhile(lambda envelope: at is None or envelope.time <= at, events)
        view.reporting = self.answered if at is None else ()


@contextmanager
def opened(
    flags: SourceFlags, view: InstallationView | None, kinds: Kinds | None = None, *, payloads: bool = False
) -> Iterator[Source]:
    """An installation's reports go to the `chronicle`. `kinds` picks the topics, given who has answered."""
    from sublet.history.reading.archive import Archive

    with _room_to_sort(), closing(Archive(payloads=payloads)) as archive:
        if flags["events"]:
            yield _from_file(flags["events"], archive)
        elif flags["kafka"]:
            yield _from_kafka(flags, archive, view, kinds)
        else:
            raise click.UsageError("Name an installation with --kafka HOST:PORT, or a file with --events.")


@contextmanager
def _room_to_sort() -> Iterator[None]:
    from sqlite3 import OperationalError

    try:
        yield
    except OperationalError as error:
        raise CommandError(f"Could not sort the events: {error}. Set TMPDIR to a folder with room.") from None


def _from_file(path: Path, archive: Archive) -> Source:
    from sublet.adapters.files.events import events_in

    if click.get_current_context().get_parameter_source("kafka") == click.core.ParameterSource.COMMANDLINE:
        raise click.UsageError("Give --kafka or --events, and not both.")
    with reading_files():
        for envelope in events_in(path):
            archive.add(envelope)
    if archive.first > archive.last:
        raise CommandError(f"{path}: The file has no events.", 2)
    return Source(archive, archive.last)


def _from_kafka(
    flags: SourceFlags, archive: Archive, view: InstallationView | None, kinds: Kinds | None
) -> Source:
    from time import time as now

    from sublet.history.reading.reports import ReportReader
    from sublet.history.reading.topics import KINDS, copy
    from sublet.runtime.topics import Topics

    unopened, topics, read = kafka_bus(flags), Topics(flags["topic_prefix"]), []

    async def read_all() -> None:
        async with unopened as bus:
            answered = await ReportReader(bus, topics, view).gather() if view else []
            await copy(bus, topics, kinds(answered) if kinds else KINDS, archive)
            read.append(Source(archive, now(), answered))

    until_stopped(read_all())
    if not read:
        raise click.Abort
    return read[0]

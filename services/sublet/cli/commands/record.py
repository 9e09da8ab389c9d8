"""`sublet record`, which exports an installation's events or tasks."""

from __future__ import annotations

import sys
from contextlib import closing, nullcontext
from datetime import tzinfo
from pathlib import Path
from typing import IO, TYPE_CHECKING, Unpack

import click

from sublet.cli.shared import event_source
from sublet.cli.shared.errors import CommandError, writing
from sublet.cli.shared.options import FILE, flag

if TYPE_CHECKING:
    from sublet.history.reading.archive import Archive


@click.command()
@click.argument("file", type=FILE, default="-")
@flag("--workload", help="Write the successful tasks as JSON lines for `simulate`.")
@event_source.period_options
@flag("--payloads", help="Include payloads from Kafka, also in dead letters.")
@event_source.zone_option
@event_source.source_options
def record(
    file: Path,
    workload: bool,
    start: str | None,
    end: str | None,
    payloads: bool,
    zone: tzinfo,
    **flags: Unpack[event_source.SourceFlags],
) -> None:
    """Export an installation's events for `replay` and `audit`, or its tasks for `simulate`.

    FILE is standard output by default. The events are sorted by time, and duplicates are left out.
    """
    since, until = event_source.period_in(zone, start, end)
    with (
        # The source is opened first, so that a mistake there does not truncate an earlier recording.
        event_source.open_history(flags, None, payloads=payloads) as source,
        nullcontext() if file == Path("-") else writing(file, inputs=(flags["events"],)) as output,
    ):
        write = _write_workload if workload else _write_events
        written, summary = write(source.archive, since, until, output or sys.stdout.buffer)
    if not written:
        raise CommandError(
            f"There is nothing to record in that period. {summary}" if start or end else summary
        )
    click.echo(summary, err=True)


def _write_events(archive: Archive, since: float, until: float, output: IO[bytes]) -> tuple[int, str]:
    from sublet.adapters.display.text import counted
    from sublet.api.envelope import encode

    written = 0
    for envelope in archive:
        if since <= envelope.time < until:
            output.writelines((encode(envelope), b"\n"))
            written += 1
    dropped = {
        "repeat": archive.repeats,
        "unreadable record": archive.unreadable,
        "misplaced event": archive.misplaced,
    }
    return written, _summary(
        counted(written, "event"), [counted(n, what) for what, n in dropped.items() if n]
    )


def _write_workload(archive: Archive, since: float, until: float, output: IO[bytes]) -> tuple[int, str]:
    from sublet.adapters.display.text import counted
    from sublet.history.reading.disk_sorter import DiskSorter
    from sublet.history.workload import WorkloadExtractor

    with closing(DiskSorter()) as sorter:
        extractor = WorkloadExtractor(since, until, sorter)
        for envelope in archive:
            extractor.on_event(envelope)
        extractor.close()
        output.writelines(row + b"\n" for row in sorter.rows())
    left_out = [f"{counted(tasks, 'task')} {why}" for why, tasks in extractor.left_out.most_common()]
    return extractor.kept, _summary(counted(extractor.kept, "task"), left_out)


def _summary(written: str, left_out: list[str]) -> str:
    return f"Wrote {written}." + (f" Left out: {', '.join(left_out)}." if left_out else "")

"""`sublet usage`, which totals each tenant's core-hours for chargeback."""

from __future__ import annotations

from datetime import datetime, tzinfo
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

import click

from sublet.cli.shared import event_source
from sublet.cli.shared.errors import InputError
from sublet.cli.shared.options import flag, policy_option

if TYPE_CHECKING:
    from sublet.adapters.display.tables import Cell
    from sublet.history.usage import Unit, UsageRow

_TODAYS_POLICY = "Today's reservations stand for the whole time. To follow schedules, give --policy."


@click.command()
@event_source.period_options
@click.option(
    "--by", type=click.Choice(["hour", "day", "month"]), help="Split the totals into these periods."
)
@flag("--csv", "in_csv", help="Print CSV.")
@event_source.zone_option
@policy_option
@event_source.source_options
def usage(
    start: str | None,
    end: str | None,
    by: Unit | None,
    in_csv: bool,
    zone: tzinfo,
    policy: Path | None,
    **flags: Unpack[event_source.SourceFlags],
) -> None:
    """Count each tenant's reserved, used, busy, lent, borrowed and lost core-hours."""
    from sublet.adapters.display.text import printable, timestamp
    from sublet.history.usage import UsageCounter, period_edges

    since, until = event_source.period_in(zone, start, end)
    view = event_source.new_view(policy)
    with event_source.open_history(flags, view) as source:
        if not view.policy.tenants:
            raise InputError("No policy with tenants is known, and so no reservation. Give --policy FILE.")
        first = min(source.archive.start, source.now)
        covered = f"The events cover {timestamp(first, zone)} to {timestamp(source.now, zone)}"
        if max(since, first) >= min(until, source.now):
            raise InputError(f"{covered}, which leaves no time to count.")
        try:
            counter = UsageCounter(view, period_edges(max(since, first), min(until, source.now), by, zone))
        except ValueError as error:
            raise InputError(error) from None
        for envelope in source.events(view, None):
            counter.on_event(envelope)
        rows = counter.close(source.now)
    click.echo(_as_csv(rows, zone) if in_csv else _as_table(rows, zone), nl=not in_csv)
    notes = [*counter.unknown, *([] if policy else [_TODAYS_POLICY])]
    if (start and since < first) or (end and until > source.now):
        notes.append(f"{covered}, and no other time is counted.")
    for note in notes:
        click.echo(printable(note), err=True)


def _as_table(rows: list[UsageRow], zone: tzinfo) -> str:
    from sublet.adapters.display.tables import table
    from sublet.adapters.display.text import timestamp
    from sublet.history.usage import MEASURES

    cells: list[tuple[Cell, ...]] = [
        (timestamp(row.start, zone), row.tenant, *row.core_hours.values()) for row in rows
    ]
    headings = ["From", "Tenant", *map(str.capitalize, MEASURES)]
    return f"Core-hours until {timestamp(rows[-1].end, zone)}\n\n{table(headings, cells, decimals=2)}"


def _as_csv(rows: list[UsageRow], zone: tzinfo) -> str:
    from sublet.adapters.display.tables import as_csv
    from sublet.history.usage import MEASURES

    def stamp(time: float) -> str:
        return datetime.fromtimestamp(time, zone).isoformat(timespec="seconds")

    cells: list[tuple[Cell, ...]] = [
        (stamp(row.start), stamp(row.end), row.tenant, *(round(h, 6) for h in row.core_hours.values()))
        for row in rows
    ]
    return as_csv(["from", "to", "tenant", *MEASURES], cells)

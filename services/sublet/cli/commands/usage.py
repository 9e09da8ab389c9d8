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
    from sublet.api.policy import Policy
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
    click.echo(_as_csv(rows, zone, view.policy) if in_csv else _as_table(rows, zone), nl=not in_csv)
    notes = [*counter.unknown, *([] if policy else [_TODAYS_POLICY])]
    if (start and since < first) or (end and until > source.now):
        notes.append(f"{covered}, and no other time is counted.")
    for note in notes:
        click.echo(printable(note), err=True)


def _as_table(rows: list[UsageRow], zone: tzinfo) -> str:
    from sublet.accounting.amounts import display_unit
    from sublet.adapters.display.tables import table
    from sublet.adapters.display.text import timestamp
    from sublet.history.usage import MEASURES

    cores: list[tuple[Cell, ...]] = []
    others: list[tuple[Cell, ...]] = []
    for row in rows:
        names = timestamp(row.start, zone), row.position.indented(row.tenant)
        if row.resource == "cpu":
            cores.append((*names, *row.hours.values()))
        else:
            resource, unit = display_unit(row.resource)
            others.append((*names, resource, *(hours / unit for hours in row.hours.values())))
    measures = [each.capitalize() for each in MEASURES]
    parts = [
        f"Core-hours until {timestamp(rows[-1].end, zone)}",
        table(["From", "Tenant", *measures], cores, decimals=2),
    ]
    if others:
        parts += ["Hours by flavor", table(["From", "Tenant", "Resource", *measures], others, decimals=2)]
    return "\n\n".join(parts)


def _as_csv(rows: list[UsageRow], zone: tzinfo, policy: Policy) -> str:
    """The columns depend on the policy alone, so that the files of several periods can be joined."""
    from sublet.adapters.display.tables import as_csv
    from sublet.history.usage import MEASURES

    def stamp(time: float) -> str:
        return datetime.fromtimestamp(time, zone).isoformat(timespec="seconds")

    def cells(row: UsageRow) -> list[Cell]:
        values: dict[str, Cell] = {
            "from": stamp(row.start),
            "to": stamp(row.end),
            "tenant": row.tenant,
            **{measure: round(hours, 6) for measure, hours in row.hours.items()},
            "kind": "department" if row.position.is_department else "team",
            "parent": row.position.parent or "",
            "resource": row.resource,
        }
        return [values[heading] for heading in headings]

    headings = ["from", "to", "tenant", *MEASURES]
    headings += ["kind", "parent"] if policy.children_of else []
    headings += ["resource"] if any(map(policy.flavored_resources, policy.grids)) else []
    return as_csv(headings, map(cells, rows))

"""A status as HTML tables. Every cell is escaped in one place, `_cell`."""

from collections.abc import Iterator, Mapping, Sequence
from html import escape

from sublet.adapters.display.text import duration
from sublet.history.status import InstallationStatus

Cell = str | float | None

MOST_ROWS = 200
_FIGURES = {
    *("Reserved", "In force", "Held", "Borrowed", "Waiting tasks"),
    *("Workers", "Starting", "Failing", "Busy", "Wanted", "Share"),
}


def standing(status: InstallationStatus) -> Iterator[str]:
    yield _section(
        "Tenants",
        [
            {
                "Tenant": each.name,
                "Reserved": each.reserved,
                "In force": each.in_force,
                "Held": each.held,
                "Borrowed": each.borrowed,
                "Waiting tasks": each.waiting,
                "Why": each.message,
            }
            for each in status.tenants
        ],
    )
    yield _section(
        "Pools",
        [
            {
                "Pool": f"{each.tenant}/{each.name}",
                "Workers": each.workers,
                "Starting": each.starting,
                "Failing": each.failing,
                "Busy": each.busy,
                "Wanted": each.wanted,
                "Share": each.share,
                "Waiting tasks": each.waiting,
                "Why": each.message,
            }
            for each in status.pools
        ],
    )


def under_way(status: InstallationStatus) -> Iterator[str]:
    yield _section(
        "Open notices",
        [
            {
                "Worker": each.worker,
                "Pool": f"{each.tenant}/{each.pool}",
                "Claimant": each.claimant,
                "Reason": each.reason,
                "Time left": duration(each.deadline - status.time),
            }
            for each in status.notices
        ],
    )
    yield _section(
        "Holds",
        [
            {
                "Task": each.task,
                "Tenant": each.tenant,
                "State": each.state,
                "For": duration(status.time - each.since),
                "Nodes": ", ".join(each.nodes),
                "Why": each.message,
            }
            for each in status.holds
        ],
    )
    yield _section("Hot nodes", [{"Node": each.name, "Why": each.message} for each in status.hot_nodes])


def _section(title: str, rows: Sequence[Mapping[str, Cell]]) -> str:
    body = _table(title, rows[:MOST_ROWS]) if rows else "<p>None.</p>"
    rest = f"<p>And {len(rows) - MOST_ROWS:,} more.</p>" if len(rows) > MOST_ROWS else ""
    return f'<section id="{title.lower().replace(" ", "-")}"><h2>{title}</h2>{body}{rest}</section>'


def _table(title: str, rows: Sequence[Mapping[str, Cell]]) -> str:
    headings = "".join(_cell("th", heading, heading) for heading in rows[0])
    body = "\n".join(
        f"<tr>{''.join(_cell('td' if n else 'th', *cell) for n, cell in enumerate(row.items()))}</tr>"
        for row in rows
    )
    return (
        f'<div class="scroll" tabindex="0" role="region" aria-label="{title}">'
        f"<table><thead><tr>{headings}</tr></thead><tbody>{body}</tbody></table></div>"
    )


def _cell(tag: str, heading: str, value: Cell) -> str:
    kind = "figure" if heading in _FIGURES else "sentence" if heading == "Why" else "name"
    text = f"{value:,.10g}" if isinstance(value, int | float) else escape(value or "\N{EN DASH}")
    return f'<{tag} class="{kind}">{text}</{tag}>'

"""A status, for a terminal and for programs."""

import json
from collections import Counter
from dataclasses import asdict
from datetime import tzinfo

from pydantic.alias_generators import to_camel

from sublet.adapters.display.tables import Cell, table
from sublet.adapters.display.text import duration, listed, printable, timestamp
from sublet.api.units import format_time
from sublet.history.status import InstallationStatus

_TIMES = ("time", "deadline", "since")


def as_tables(status: InstallationStatus, zone: tzinfo) -> str:
    # A reclaim serves hundreds of notices at once.
    notices = Counter(
        (n.tenant, n.pool, n.claimant or "-", n.reason, int(n.deadline)) for n in status.notices
    )
    sections: dict[tuple[str, ...], list[tuple[Cell, ...]]] = {
        ("Tenant", "Reserved cores", "In force", "Held", "Borrowed", "Waiting tasks"): [
            (t.name, t.reserved, t.in_force, t.held, t.borrowed, t.waiting) for t in status.tenants
        ],
        ("Reservation", "Overdue pool", "Reason", "Why"): [
            (t.name, t.overdue_pool or "-", t.reason, t.message) for t in status.tenants if t.reason
        ],
        (
            "Pool",
            "Workers",
            "Starting",
            "Failing",
            "Busy",
            "Noticed",
            "Wanted",
            "Share",
            "Waiting tasks",
            "Standing",
        ): [
            (
                f"{p.tenant}/{p.name}",
                p.workers,
                p.starting,
                p.failing,
                p.busy,
                p.noticed,
                p.wanted,
                p.share,
                p.waiting,
                p.reason,
            )
            for p in status.pools
        ],
        ("Under notice", "Workers", "Claimant", "Reason", "Deadline", "Left"): [
            (
                f"{tenant}/{pool}",
                workers,
                claimant,
                reason,
                timestamp(due, zone),
                duration(due - int(status.time)),
            )
            for (tenant, pool, claimant, reason, due), workers in notices.items()
        ],
        ("Hold", "State", "Since", "Nodes", "Why"): [
            (f"{h.tenant}/{h.task}", h.state, timestamp(h.since, zone), listed(h.nodes) or "-", h.message)
            for h in status.holds
        ],
        ("Hot node", "Reason", "Why"): [(node.name, node.reason, node.message) for node in status.hot_nodes],
    }
    tables = [table(headings, rows) for headings, rows in sections.items() if rows]
    unknown = "\n".join(map(printable, status.unknown))
    return "\n\n".join(filter(None, [f"At {timestamp(status.time, zone)}", *tables, unknown]))


def as_json(status: InstallationStatus) -> str:
    """On one line, and in ASCII, so that no name can steer a terminal."""
    return json.dumps(asdict(status, dict_factory=_object))


def _object(fields: list[tuple[str, object]]) -> dict[str, object]:
    return {
        to_camel(name): format_time(value) if name in _TIMES and isinstance(value, int | float) else value
        for name, value in fields
    }

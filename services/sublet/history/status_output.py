"""Prints a status as tables or as JSON."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from datetime import tzinfo
from operator import attrgetter

from pydantic.alias_generators import to_camel

from sublet.accounting.tree import TreePosition
from sublet.adapters.display.tables import Cell, table
from sublet.adapters.display.text import duration, listed, printable, timestamp
from sublet.api.units import format_time
from sublet.history.status import InstallationStatus

_TIMES = ("time", "deadline", "since", "opens", "closes")
_ONLY_IF_SET = ("flavors", "windows", "department", "flavor")


def as_tables(status: InstallationStatus, zone: tzinfo) -> str:
    tables = [table(headings, rows) for headings, rows in _sections(status, zone) if rows]
    unknown = "\n".join(map(printable, status.unknown))
    return "\n\n".join(filter(None, [f"At {timestamp(status.time, zone)}", *tables, unknown]))


def _sections(status: InstallationStatus, zone: tzinfo) -> Iterator[tuple[list[str], list[Sequence[Cell]]]]:
    headings = ["Tenant", "Reserved cores", "In force", "Held", "Borrowed", "Waiting tasks"]
    amounts = attrgetter("reserved", "in_force", "held", "borrowed", "waiting")
    yield headings, [(t.position.indented(t.name), *amounts(t)) for t in status.tenants]

    rows: list[Sequence[Cell]] = []
    for flavor in status.flavors:
        resource, shown = flavor.shown()
        rows.append((flavor.position.indented(flavor.tenant), resource, *shown))
    yield ["By flavor", "Resource", "Reserved", "In force", "Held", "Borrowed"], rows

    rows = [
        (w.tenant, timestamp(w.opens, zone), timestamp(w.closes, zone), w.amounts()) for w in status.windows
    ]
    yield ["Window", "From", "Until", "Reserved"], rows

    headings = ["Reservation", "Overdue pool", "Reason", "Why"]
    yield headings, [(t.name, t.overdue_pool or "-", t.reason, t.message) for t in status.tenants if t.reason]

    counts = ("workers", "starting", "failing", "busy", "noticed", "wanted", "share")
    headings = ["Pool", *map(str.capitalize, counts), "Waiting tasks", "Standing"]
    cells = attrgetter(*counts, "waiting", "reason")
    yield headings, [(f"{pool.tenant}/{pool.name}", *cells(pool)) for pool in status.pools]

    # A reclaim serves hundreds of notices at once, so notices that differ only by worker share a row.
    notices = Counter((n.victim(), n.claim(), n.reason, int(n.deadline)) for n in status.notices)
    rows = [
        (pool, workers, claimant or "-", reason, timestamp(due, zone), duration(due - int(status.time)))
        for (pool, claimant, reason, due), workers in notices.items()
    ]
    yield ["Under notice", "Workers", "Claimant", "Reason", "Deadline", "Left"], rows

    rows = [
        (f"{h.tenant}/{h.task}", h.state, timestamp(h.since, zone), listed(h.nodes) or "-", h.message)
        for h in status.holds
    ]
    yield ["Hold", "State", "Since", "Nodes", "Why"], rows
    yield ["Hot node", "Reason", "Why"], [(n.name, n.reason, n.message) for n in status.hot_nodes]


def as_json(status: InstallationStatus) -> str:
    """Return one line of ASCII, so that no name can send control codes to a terminal."""
    in_tree = any(tenant.position.is_department for tenant in status.tenants)
    return json.dumps(asdict(status, dict_factory=lambda fields: _object(fields, in_tree)))


def _object(fields: list[tuple[str, object]], in_tree: bool) -> dict[str, object]:
    """The keys of departments, flavors and dated windows appear only where a policy has those."""
    document: dict[str, object] = {}
    for name, value in fields:
        if isinstance(value, TreePosition):
            document |= value.as_json() if in_tree else {}
        elif name in _TIMES and isinstance(value, int | float):
            document[name] = format_time(value)
        elif value or name not in _ONLY_IF_SET:
            document[to_camel(name)] = value
    return document

"""Prints a simulation's results as a table or as JSON. The HTML report shows the same rows."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import NamedTuple

import orjson
from pydantic.alias_generators import to_camel

from sublet.accounting.amounts import display_unit
from sublet.accounting.tree import TreePosition
from sublet.adapters.display.tables import table
from sublet.adapters.display.text import LINE_WIDTH, counted, number, printable, wrapped
from sublet.api.units import format_time
from sublet.simulation.results.model import (
    Comparison,
    Figures,
    FlavorFigures,
    NodeGroupHours,
    RunResult,
    TenantResult,
)

MEASURES: dict[str, Callable[[Figures], str]] = {
    "Mean delay": lambda figures: _seconds(figures.mean_delay_s),
    "p95 delay": lambda figures: _seconds(figures.p95_delay_s),
    "Utilisation": lambda figures: _percent(figures.utilisation, 1),
    "Evictions": lambda figures: f"{figures.evictions:,}",
    "Lost work": lambda figures: _percent(figures.lost_work, 2),
    "Longest wait": lambda figures: _seconds(figures.longest_reserved_wait_s),
}
TENANT_HEADINGS = ("Tenant", "Tasks", "Lending", *MEASURES)
FLAVOR_HEADINGS = ("Tenant", "Resource", "Lending", "Peak", "Reserved hours", "Used hours", "Borrowed hours")
FLAVOR_NOTE = "Hours are of one unit of the resource, as in GPU-hours, over the whole length of each run."
DEPARTMENT_NOTE = (
    "A department's figures cover all its teams. A wait for room that only the department reserves counts "
    "for the department."
)
NODE_HEADINGS = ("Node group", "Lending", "Peak nodes", "Node-hours", "Always on", "Saved")
NODE_NOTE = "Node-hours include start-up. Always on is the peak number of nodes for the whole run."

_TENANT_NOTE = "Longest wait is for reserved room. Delay is finish - submit - duration."


class ComparedRow(NamedTuple):
    """A name, the cells that both runs share, and the cells with lending on and off."""

    name: str
    common: list[str]
    on: list[str]
    off: list[str]
    position: TreePosition = TreePosition()


def tenant_rows(comparison: Comparison) -> Iterator[ComparedRow]:
    """Yield a row for each tenant, and then the total."""
    fixed = {tenant.name: tenant.figures for tenant in comparison.fixed.tenants}
    pairs = [(t.name, t.position, t.figures, fixed[t.name]) for t in comparison.lending.tenants]
    total = ("All tenants", TreePosition(), comparison.lending.total, comparison.fixed.total)
    for name, position, *runs in (*pairs, total):
        on, off = ([show(figures) for show in MEASURES.values()] for figures in runs)
        yield ComparedRow(name, [f"{runs[0].tasks:,}"], on, off, position)


def flavor_rows(comparison: Comparison) -> Iterator[ComparedRow]:
    """Yield a row for each flavored resource that a tenant reserves or uses."""

    def cells(figures: FlavorFigures, unit: int) -> list[str]:
        hours = (figures.reserved_hours, figures.used_hours, figures.borrowed_hours)
        return [number(figures.peak / unit), *(f"{each / unit:,.2f}" for each in hours)]

    for lending, fixed in zip(comparison.lending.tenants, comparison.fixed.tenants, strict=True):
        for resource, on in lending.flavors.items():
            off = fixed.flavors[resource]
            if on.reserved_hours or on.peak or off.peak:
                heading, unit = display_unit(resource)
                yield ComparedRow(
                    lending.name, [heading], cells(on, unit), cells(off, unit), lending.position
                )


def node_rows(comparison: Comparison) -> Iterator[ComparedRow]:
    def cells(group: NodeGroupHours) -> list[str]:
        saved = 1 - group.node_hours / group.always_on_hours if group.always_on_hours else None
        hours = (f"{each:,.1f}" for each in (group.node_hours, group.always_on_hours))
        return [f"{group.peak_nodes:,}", *hours, _percent(saved, 0)]

    for lending, fixed in zip(comparison.lending.node_groups, comparison.fixed.node_groups, strict=True):
        yield ComparedRow(lending.name, [], cells(lending), cells(fixed))


def caveats(comparison: Comparison) -> Iterator[str]:
    """Yield a sentence for everything that makes the figures look better than the run was."""
    for setting, run in (("on", comparison.lending), ("off", comparison.fixed)):
        if unfinished := run.total.unfinished:
            teams = (t for t in run.tenants if t.figures.unfinished and not t.position.is_department)
            whose = ", ".join(f"{t.name}: {t.figures.unfinished:,}" for t in teams)
            yield (
                f"With lending {setting}, {counted(unfinished, 'task')} never finished ({whose}). "
                "The delays cover finished tasks only."
            )
        if others := [(name, n) for name, n in sorted(run.outcomes.items()) if n and name != "succeeded"]:
            endings = ", ".join(f"{counted(count, 'task')} ended {name}" for name, count in others)
            yield f"With lending {setting}, {endings}."


def as_table(comparison: Comparison) -> str:
    notes = [_TENANT_NOTE, *[DEPARTMENT_NOTE] * comparison.lending.has_departments, *caveats(comparison)]
    parts = [_tenant_table(comparison), wrapped(*notes)]
    if rows := list(flavor_rows(comparison)):
        headings = [heading.replace(" ", "\n") for heading in FLAVOR_HEADINGS]
        parts += [_table(headings, map(_indented, rows), names=2), FLAVOR_NOTE]
    if comparison.lending.node_groups:
        parts += [_table(NODE_HEADINGS, node_rows(comparison)), NODE_NOTE]
    return "\n\n".join(parts)


def _tenant_table(comparison: Comparison) -> str:
    *tenants, total = map(_indented, tenant_rows(comparison))
    headings = [heading.replace(" ", "\n") for heading in TENANT_HEADINGS]

    def lines_with(longest_name: int) -> list[str]:
        rows = [row if len(row.name) <= longest_name else row._replace(name="") for row in tenants]
        return _table(headings, rows, [total]).splitlines()

    # A name that is cut short might be taken for another, so one that does not fit gets a line of its own.
    longest_name = LINE_WIDTH - max(map(len, lines_with(0))) + len(total.name)
    lines = lines_with(longest_name)
    headings_height = 3
    for n, row in reversed(list(enumerate(tenants))):
        if len(row.name) > longest_name:
            lines.insert(headings_height + 2 * n, printable(row.name))
    return "\n".join(lines)


def _indented(row: ComparedRow) -> ComparedRow:
    return row._replace(name=row.position.indented(row.name))


def _table(headings: Sequence[str], *sections: Iterable[ComparedRow], names: int = 1) -> str:
    def lines(rows: Iterable[ComparedRow]) -> Iterator[list[str]]:
        for name, common, on, off, _ in rows:
            yield [name, *common, "on", *on]
            yield ["", *[""] * len(common), "off", *off]

    return table(headings, *map(lines, sections), ruled=True, align=("<" * names).ljust(len(headings), ">"))


def _seconds(value_s: float | None) -> str:
    if value_s is None:
        return "-"
    return f"{value_s:z,.0f} s" if value_s >= 10 else f"{round(value_s, 1):zg} s"


def _percent(fraction: float | None, decimals: int) -> str:
    return "-" if fraction is None else f"{fraction:z,.{decimals}%}"


def as_json(comparison: Comparison) -> bytes:
    return json_document({"lending": _run(comparison.lending), "fixed": _run(comparison.fixed)})


def _run(run: RunResult) -> dict[str, object]:
    return {
        "start": format_time(run.start),
        **json_numbers({"duration_s": run.duration_s, "capacity_cores": run.capacity_cores}),
        "outcomes": dict(sorted(run.outcomes.items())),
        "total": json_numbers(asdict(run.total)),
        "tenants": {tenant.name: _tenant(tenant, run.has_departments) for tenant in run.tenants},
        "nodeGroups": {group.name: json_numbers(asdict(group)) for group in run.node_groups},
    }


def _tenant(tenant: TenantResult, in_tree: bool) -> dict[str, object]:
    document: dict[str, object] = {**json_numbers(asdict(tenant.figures))}
    if in_tree:
        document |= tenant.position.as_json()
    if tenant.flavors:
        document["flavors"] = {name: json_numbers(asdict(each)) for name, each in tenant.flavors.items()}
    return document


def json_numbers(fields: Mapping[str, float | str | None]) -> dict[str, float | None]:
    """Keep the numeric fields, in camel case, without the noise that sums leave in a float's last digits."""
    return {to_camel(key): n and round(n, 6) for key, n in fields.items() if not isinstance(n, str)}


def json_document(document: object) -> bytes:
    return orjson.dumps(document, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE)

"""A simulation's figures, for a terminal and for programs."""

import textwrap
from collections.abc import Callable, Iterator
from dataclasses import asdict
from typing import NamedTuple

import orjson
from pydantic.alias_generators import to_camel

from sublet.api.units import format_time
from sublet.simulation.results.model import Comparison, Figures, NodeGroupHours, RunResult

_WIDTH = 100
_GAP = "  "


class Column(NamedTuple):
    heading: str
    meaning: str
    show: Callable[[Figures], str]


def _seconds(value_s: float | None) -> str:
    if value_s is None:
        return "-"
    return f"{value_s:z,.0f} s" if value_s >= 10 else f"{round(value_s, 1):zg} s"


def _percent(fraction: float | None, decimals: int) -> str:
    return "-" if fraction is None else f"{fraction:z,.{decimals}%}"


TASKS = Column("Tasks", "How many were submitted.", lambda figures: f"{figures.tasks:,}")
MEASURES = (
    Column(
        "Mean delay",
        "A task's finish, less its submission and its own duration.",
        lambda figures: _seconds(figures.mean_delay_s),
    ),
    Column(
        "p95 delay",
        "The delay that 95% of the tasks stayed within.",
        lambda figures: _seconds(figures.p95_delay_s),
    ),
    Column(
        "Utilisation",
        "Busy cores over the capacity, or over a tenant's reservation, which borrowing takes past 100%.",
        lambda figures: _percent(figures.utilisation, 1),
    ),
    Column(
        "Evictions",
        "Workers that were taken away at the deadline of their notice.",
        lambda figures: f"{figures.evictions:,}",
    ),
    Column(
        "Lost work",
        "The time that evicted attempts ran, over all task time.",
        lambda figures: _percent(figures.lost_work, 2),
    ),
    Column(
        "Longest wait",
        "The longest that a tenant waited for room that it had reserved.",
        lambda figures: _seconds(figures.longest_reserved_wait_s),
    ),
)


def side_by_side(comparison: Comparison) -> Iterator[tuple[str, Figures, Figures]]:
    """Each tenant and then the whole grid: the name, the figures with lending, and those without."""
    fixed = {tenant.name: tenant.figures for tenant in comparison.fixed.tenants}
    for tenant in comparison.lending.tenants:
        yield tenant.name, tenant.figures, fixed[tenant.name]
    yield "All tenants", comparison.lending.total, comparison.fixed.total


NODE_HEADINGS = ("Node group", "Lending", "Peak nodes", "Node-hours", "Always on", "Saved")
NODE_NOTE = "Node-hours include start-up. Always on is the peak number of nodes for the whole run."


def node_rows(comparison: Comparison) -> Iterator[tuple[str, list[str], list[str]]]:
    """Each node group: the name, the cells with lending, and those without."""

    def cells(group: NodeGroupHours) -> list[str]:
        saved = 1 - group.node_hours / group.always_on_hours if group.always_on_hours else None
        hours = (f"{each:,.1f}" for each in (group.node_hours, group.always_on_hours))
        return [f"{group.peak_nodes:,}", *hours, _percent(saved, 0)]

    for lending, fixed in zip(comparison.lending.node_groups, comparison.fixed.node_groups, strict=True):
        yield lending.name, cells(lending), cells(fixed)


def caveats(comparison: Comparison) -> Iterator[str]:
    """A sentence for everything that makes the figures look better than the run was."""
    for setting, run in (("on", comparison.lending), ("off", comparison.fixed)):
        if unfinished := run.total.unfinished:
            whose = [
                f"{each.name}: {each.figures.unfinished:,}" for each in run.tenants if each.figures.unfinished
            ]
            yield (
                f"With lending {setting}, {_tasks(unfinished)} never finished ({', '.join(whose)}). "
                "The delays cover finished tasks only."
            )
        others = sorted(
            (name, count) for name, count in run.outcomes.items() if count and name != "succeeded"
        )
        if others:
            endings = ", ".join(f"{_tasks(count)} ended {name}" for name, count in others)
            yield f"With lending {setting}, {endings}."


def _tasks(count: int) -> str:
    return "1 task" if count == 1 else f"{count:,} tasks"


def as_table(comparison: Comparison) -> str:
    headings = ["Tenant", TASKS.heading, "Lending", *(column.heading for column in MEASURES)]
    rows = [[heading.rpartition(" ")[half] for heading in headings] for half in (0, 2)]
    for name, lending, fixed in side_by_side(comparison):
        rows.append([name, TASKS.show(lending), "on", *(column.show(lending) for column in MEASURES)])
        rows.append(["", "", "off", *(column.show(fixed) for column in MEASURES)])
    name_width, *widths = (max(map(len, cells)) for cells in zip(*rows, strict=True))
    figures_width = sum(len(_GAP) + width for width in widths)
    name_width = min(name_width, max(_WIDTH - figures_width, 0))

    def line(name: str, *cells: str) -> str:
        # A name that is cut short might be taken for another, so a long one gets a line of its own.
        lead = name.ljust(name_width) if len(name) <= name_width else f"{name}\n{' ' * name_width}"
        return _GAP.join([lead, *map(str.rjust, cells, widths)])

    lines = [line(*row) for row in rows]
    rule = "-" * (name_width + figures_width)
    notes = ["Longest wait is for reserved room. Delay is finish - submit - duration.", *caveats(comparison)]
    wrapped = (textwrap.fill(note, _WIDTH, break_on_hyphens=False) for note in notes)
    return "\n".join(
        [*lines[:2], rule, *lines[2:-2], rule, *lines[-2:], "", *wrapped, *_node_table(comparison)]
    )


def _node_table(comparison: Comparison) -> list[str]:
    if not comparison.lending.node_groups:
        return []
    rows = [list(NODE_HEADINGS)]
    for name, lending, fixed in node_rows(comparison):
        rows += [[name, "on", *lending], ["", "off", *fixed]]
    name_width, *widths = (max(map(len, cells)) for cells in zip(*rows, strict=True))
    head, *body = (
        _GAP.join([name.ljust(name_width), *map(str.rjust, cells, widths)]) for name, *cells in rows
    )
    return ["", head, "-" * len(head), *body, "", NODE_NOTE]


def as_json(comparison: Comparison) -> bytes:
    document = {"lending": _run(comparison.lending), "fixed": _run(comparison.fixed)}
    return orjson.dumps(document, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE)


def _run(run: RunResult) -> dict[str, object]:
    return {
        "start": format_time(run.start),
        "durationS": _rounded(run.duration_s),
        "capacityCores": _rounded(run.capacity_cores),
        "outcomes": dict(sorted(run.outcomes.items())),
        "total": _figures(run.total),
        "tenants": {tenant.name: _figures(tenant.figures) for tenant in run.tenants},
        "nodeGroups": {group.name: _node_group(group) for group in run.node_groups},
    }


def _node_group(group: NodeGroupHours) -> dict[str, float | None]:
    return {
        "nodeHours": _rounded(group.node_hours),
        "peakNodes": group.peak_nodes,
        "alwaysOnHours": _rounded(group.always_on_hours),
    }


def _figures(figures: Figures) -> dict[str, float | None]:
    return {to_camel(name): _rounded(value) for name, value in asdict(figures).items()}


def _rounded(value: float | None) -> float | None:
    """Without the noise that sums of floats leave in the last digits."""
    return None if value is None else round(value, 6)

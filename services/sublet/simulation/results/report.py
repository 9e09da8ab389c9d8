"""A simulation as one HTML page that needs no script and nothing from outside."""

from collections.abc import Iterator
from html import escape
from importlib.resources import files
from string import Template

from sublet.api.units import format_duration, to_datetime
from sublet.simulation.charts.sheet import count_of, plots, style
from sublet.simulation.results.model import Comparison, Figures, RunResult
from sublet.simulation.results.summary import (
    MEASURES,
    NODE_HEADINGS,
    NODE_NOTE,
    TASKS,
    caveats,
    node_rows,
    side_by_side,
)


def as_html(comparison: Comparison, title: str) -> str:
    run = comparison.lending
    page = Template(files(__package__).joinpath("report.html").read_text(encoding="utf-8"))
    return page.substitute(
        title=escape(title),
        style=style(),
        scope=_scope(run),
        headlines="\n".join(_headlines(run.total, comparison.fixed.total)),
        caveats="\n".join(f'<p class="caveat">{escape(caveat)}</p>' for caveat in caveats(comparison)),
        charts=plots(run.tenants, max(run.duration_s, 1)),
        headings="".join(f'<th scope="col">{column.heading}</th>' for column in MEASURES),
        rows="\n".join(_rows(comparison)),
        nodes=_nodes(comparison) if run.node_groups else "",
        glossary="\n".join(f"<dt>{column.heading}</dt><dd>{column.meaning}</dd>" for column in MEASURES),
    )


def _scope(run: RunResult) -> str:
    return (
        f"{count_of(run.total.tasks, 'task')} of {count_of(len(run.tenants), 'tenant')} "
        f"on {count_of(run.capacity_cores, 'core')}, over {format_duration(round(run.duration_s))} "
        f"from {to_datetime(run.start):%Y-%m-%d %H:%M} UTC."
    )


def _headlines(lending: Figures, fixed: Figures) -> Iterator[str]:
    for column in MEASURES:
        yield (
            f"<div><dt>{column.heading}</dt><dd><b>{column.show(lending)}</b></dd>"
            f"<dd>Lending off: {column.show(fixed)}</dd></div>"
        )


def _rows(comparison: Comparison) -> Iterator[str]:
    def cells(figures: Figures) -> str:
        return "".join(f"<td>{column.show(figures)}</td>" for column in MEASURES)

    for name, lending, fixed in side_by_side(comparison):
        yield (
            f'<tbody><tr><th scope="rowgroup" rowspan="2">{escape(name)}</th>'
            f'<td rowspan="2">{TASKS.show(lending)}</td><td>on</td>{cells(lending)}</tr>'
            f'<tr class="off"><td>off</td>{cells(fixed)}</tr></tbody>'
        )


def _nodes(comparison: Comparison) -> str:
    def cells(texts: list[str]) -> str:
        return "".join(f"<td>{text}</td>" for text in texts)

    headings = "".join(f'<th scope="col">{heading}</th>' for heading in NODE_HEADINGS)
    rows = "\n".join(
        f'<tbody><tr><th scope="rowgroup" rowspan="2">{escape(name)}</th><td>on</td>{cells(lending)}</tr>'
        f'<tr class="off"><td>off</td>{cells(fixed)}</tr></tbody>'
        for name, lending, fixed in node_rows(comparison)
    )
    return (
        f'<section><h2>Nodes</h2><p>{NODE_NOTE}</p><div class="scroll" tabindex="0">'
        f"<table><thead><tr>{headings}</tr></thead>{rows}</table></div></section>"
    )

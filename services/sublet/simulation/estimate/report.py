"""An estimate as one HTML page, in the style of a simulation's."""

import math
from collections.abc import Iterator
from html import escape
from importlib.resources import files
from string import Template

from sublet.adapters.display.charts import round_step
from sublet.simulation.charts.sheet import style
from sublet.simulation.estimate.advice import advise
from sublet.simulation.estimate.model import Estimate, Trial
from sublet.simulation.estimate.summary import NOTE, PEAK, Measure, measures, rows, scope, verdict

_PLOT_TOP_PX, _PLOT_HEIGHT_PX, _AXIS_HEIGHT_PX = 22, 130, 22
_PLOT_FLOOR_PX = _PLOT_TOP_PX + _PLOT_HEIGHT_PX
_MOST_LABELLED_BARS = 8


def as_html(estimate: Estimate, title: str) -> str:
    page = files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    best, columns = advise(estimate).trial, measures(estimate.terms)
    headings, *body = rows(estimate)
    return Template(page).substitute(
        title=escape(title),
        style=style(),
        scope=scope(estimate),
        verdict="\n".join(f'<p class="verdict">{sentence}</p>' for sentence in verdict(estimate)),
        headlines="\n".join(
            f"<div><dt>{column.heading}</dt><dd><b>{column.show(best)}</b></dd>"
            f"<dd>With none: {column.show(estimate.trials[0])}</dd></div>"
            for column in columns
        ),
        caveats="\n".join(f'<p class="caveat">{escape(caveat)}</p>' for caveat in estimate.caveats),
        charts="\n".join(_chart(estimate, column, best) for column in columns if column is not PEAK),
        note=NOTE,
        headings="".join(f'<th scope="col">{heading}</th>' for heading in headings),
        rows="\n".join(
            f'<tbody><tr><th scope="row">{name}</th><td>{"</td><td>".join(cells)}</td></tr></tbody>'
            for name, *cells in body
        ),
    )


def _chart(estimate: Estimate, measure: Measure, best: Trial) -> str:
    trials = [*estimate.trials, estimate.minimum_of_one]
    most = max(map(measure.of, trials)) or 1
    step = round_step(most / 4)
    top = math.ceil(round(most / step, 6)) * step
    return (
        f"<figure><figcaption><h3>{measure.heading}</h3></figcaption>"
        f'<svg class="chart" role="img" aria-label="{measure.heading} by number of spare nodes" '
        f'height="{_PLOT_FLOOR_PX + _AXIS_HEIGHT_PX}">'
        f"{''.join([*_axis(measure, step, top), *_bars(trials, measure, top, best)])}</svg></figure>"
    )


def _axis(measure: Measure, step: float, top: float) -> Iterator[str]:
    for index in range(round(top / step) + 1):
        value = index * step
        y = f"{_PLOT_FLOOR_PX - _PLOT_HEIGHT_PX * value / top:.0f}"
        label = f"{value * 100:g}%" if "%" in measure.spelling else f"{value:,.10g}"
        yield f'<line class="rule" x2="100%" y1="{y}" y2="{y}"/><text class="y" x="-6" y="{y}">{label}</text>'


def _bars(trials: list[Trial], measure: Measure, top: float, best: Trial) -> Iterator[str]:
    slot = 1 / len(trials)
    for index, trial in enumerate(trials):
        middle, height = (index + 0.5) * slot, _PLOT_HEIGHT_PX * measure.of(trial) / top
        y, x = _PLOT_FLOOR_PX - height, f"{middle:.2%}"
        kind = "minimum" if trial.min_nodes else "recommended" if trial is best else "spare"
        yield (
            f'<rect class="{kind}" x="{middle - 0.3 * slot:.2%}" width="{0.6 * slot:.2%}" y="{y:.1f}" '
            f'height="{height:.1f}"><title>{measure.show(trial)}</title></rect>'
        )
        name = "min" if trial.min_nodes else trial.spare_nodes
        yield f'<text class="x" x="{x}" y="{_PLOT_FLOOR_PX + 17}">{name}</text>'
        if trial is best or len(trials) <= _MOST_LABELLED_BARS:
            yield f'<text class="x value" x="{x}" y="{y - 5:.1f}">{measure.show(trial)}</text>'

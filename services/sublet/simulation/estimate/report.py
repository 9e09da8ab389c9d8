"""Renders an estimate as one HTML page, with a bar chart for each measure."""

from sublet.adapters.display.charts import ValueAxis
from sublet.adapters.display.html import render
from sublet.simulation.estimate import summary
from sublet.simulation.estimate.model import Estimate, Trial

_PLOT_TOP_PX = 22


def as_html(estimate: Estimate, title: str) -> str:
    trials = [*estimate.trials, estimate.minimum_of_one]
    axes = {each: _axis(each, trials) for each in summary.measures(estimate.options) if each != summary.PEAK}
    values = {"estimate": estimate, "trials": trials, "axes": axes, "summary": summary}
    return render("simulation/estimate/report.html", title=f"Spare nodes for {title}", **values)


def _axis(measure: summary.Measure, trials: list[Trial]) -> ValueAxis:
    def label(value: float, _: float) -> str:
        return f"{value * 100:g}%" if measure == summary.PAST_TIMEOUT else f"{value:,.10g}"

    return ValueAxis(max(map(measure.of, trials)) or 1, _PLOT_TOP_PX, label)

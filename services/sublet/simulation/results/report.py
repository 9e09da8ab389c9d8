"""Renders a simulation's results as one HTML page that needs no script and loads nothing."""

from sublet.adapters.display.charts import core_charts
from sublet.adapters.display.html import render
from sublet.api.units import to_datetime
from sublet.simulation.results import summary
from sublet.simulation.results.model import Comparison


def as_html(comparison: Comparison, title: str) -> str:
    run = comparison.lending
    roles = {tenant.name: tenant.position.roles for tenant in run.tenants}
    charts = core_charts(run.tenants, max(run.duration_s, 1), None, roles)
    values = {"comparison": comparison, "run": run, "start": to_datetime(run.start), "charts": charts}
    return render("simulation/results/report.html", title=title, summary=summary, **values)

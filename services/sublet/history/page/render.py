"""A chronicle as one HTML page, in the style of a simulation's report."""

from collections.abc import Iterator, Mapping, Sequence
from html import escape
from importlib.resources import files
from itertools import pairwise
from string import Template

from sublet.adapters.display.charts import TenantTimeline
from sublet.api.units import to_datetime
from sublet.history.page.tables import standing, under_way
from sublet.history.state.series import Point
from sublet.history.state.view import InstallationView
from sublet.history.status import InstallationStatus, status_of
from sublet.simulation.charts.sheet import plots

SPANS_S = {"10m": 600, "1h": 3600, "24h": 86400}
DEFAULT_SPAN = "1h"

_SHORTEST_SPAN_S = 60
_MOST_CHARTS = 24


def as_html(view: InstallationView | None, doubt: str | None, now: float, span: str) -> str:
    """`doubt` says why the chronicle may be behind."""
    page = Template(files(__package__).joinpath("page.html").read_text(encoding="utf-8"))
    return page.substitute(
        state="stale" if doubt else "live",
        sign=f"Stale. {escape(doubt)}" if doubt else "Live",
        time=f"{to_datetime(now):%Y-%m-%d %H:%M:%S}",
        parts="\n".join(_parts(view, now, span)) if view else "",
    )


def _parts(view: InstallationView, now: float, span: str) -> Iterator[str]:
    status = status_of(view, now)
    yield f'<dl id="headlines" class="headlines">{"".join(_headlines(status))}</dl>'
    caveats = "".join(f'<p class="caveat">{escape(sentence)}</p>' for sentence in status.unknown)
    yield f'<div id="caveats">{caveats}</div>'
    yield _history(view.series(now), now, span)
    yield from standing(status)
    yield from under_way(status)


def _headlines(status: InstallationStatus) -> Iterator[str]:
    def total(amounts: Sequence[float | None]) -> str:
        return "Unknown" if None in amounts else f"{sum(filter(None, amounts)):,.10g}"

    figures = {
        "Cores held": total([each.held for each in status.tenants]),
        "Cores borrowed": total([each.borrowed for each in status.tenants]),
        "Waiting tasks": total([each.waiting for each in status.tenants]),
        "Open notices": f"{len(status.notices):,}",
        "Holds": f"{len(status.holds):,}",
        "Hot nodes": f"{len(status.hot_nodes):,}",
    }
    return (f"<div><dt>{heading}</dt><dd><b>{figure}</b></dd></div>" for heading, figure in figures.items())


def _history(series: Mapping[str, list[Point]], now: float, span: str) -> str:
    first = min((points[0].time for points in series.values() if points), default=now)
    start = max(now - SPANS_S[span], min(first, now - _SHORTEST_SPAN_S))
    stretches = [_stretch(tenant, points, start) for tenant, points in series.items()]
    largest = sorted(stretches, key=lambda each: -max((cores for _, cores in each.cores), default=0))
    shown = sorted(largest[:_MOST_CHARTS], key=lambda each: each.name)
    links = "".join(
        f'<a href="?span={each}" aria-current="{str(each == span).lower()}">{each}</a>' for each in SPANS_S
    )
    whose = "each tenant" if len(shown) == len(series) else f"each of the {len(shown)} largest tenants"
    return (
        f'<section id="history"><h2>Cores over time</h2><nav aria-label="Span">{links}</nav>'
        f"<p>What {whose} held. Times are UTC.</p></section>"
        f'<div id="plots">{plots(shown, now - start, start)}</div>'
    )


def _stretch(tenant: str, points: Sequence[Point], start: float) -> TenantTimeline:
    """The last point before the start still holds at it, and a reservation is older than any event."""
    holding = [each for each, following in pairwise(points) if following.time > start] + [*points[-1:]]
    inside = [each for each in holding if each.time >= start]
    return TenantTimeline(
        tenant,
        reserved=[(each.time - start if n else 0, each.reserved) for n, each in enumerate(holding)],
        cores=[(each.time - start, each.held) for each in holding],
        notices=[(each.time - start, each.notices) for each in inside],
        evictions=[(each.time - start, each.evictions) for each in inside],
    )

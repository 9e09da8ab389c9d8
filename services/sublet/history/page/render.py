"""Renders the view of an installation as the live page."""

from collections.abc import Sequence
from datetime import UTC
from functools import partial
from itertools import pairwise

from sublet.adapters.display.charts import CoreChart, TenantTimeline, core_charts
from sublet.adapters.display.html import render
from sublet.adapters.display.text import timestamp
from sublet.history.state.series import Point
from sublet.history.state.view import InstallationView
from sublet.history.status import status_of

SPANS_S = {"10m": 600, "1h": 3600, "24h": 86400}
DEFAULT_SPAN = "1h"

_SHORTEST_SPAN_S = 60
_MOST_CHARTS = 24


def as_html(view: InstallationView | None, stale_reason: str | None, now: float, span: str) -> str:
    page = partial(render, "history/page/page.html", stale_reason=stale_reason, time=timestamp(now, UTC))
    if view is None:
        return page(status=None)
    status = status_of(view, now)
    charts = _charts(view, now, SPANS_S[span])
    teams = [each for each in status.tenants if not each.position.is_department]
    totals = {
        "Cores held": _total([each.held for each in teams]),
        "Cores borrowed": _total([each.borrowed for each in teams]),
        "Waiting tasks": sum(each.waiting for each in teams),
        "Open notices": len(status.notices),
        "Holds": len(status.holds),
        "Hot nodes": len(status.hot_nodes),
    }
    return page(
        status=status,
        totals=totals,
        charts=charts,
        spans=SPANS_S,
        span=span,
        timestamp=partial(timestamp, zone=UTC),
    )


def _total(amounts: Sequence[float | None]) -> float | None:
    return None if None in amounts else sum(filter(None, amounts))


def _charts(view: InstallationView, now: float, span_s: float) -> list[CoreChart]:
    series = view.series(now)
    first = min((points[0].time for points in series.values() if points), default=now)
    start = max(now - span_s, min(first, now - _SHORTEST_SPAN_S))
    timelines = [_timeline(tenant, points, start) for tenant, points in series.items()]
    largest = sorted(timelines, key=lambda each: -max((cores for _, cores in each.cores), default=0))
    roles = {each.name: view.tree.position(each.name).roles for each in largest[:_MOST_CHARTS]}
    return core_charts([each for each in timelines if each.name in roles], now - start, start, roles)


def _timeline(tenant: str, points: Sequence[Point], start: float) -> TenantTimeline:
    """Include the last point before `start`, which still applies. The reservation predates every event."""
    shown = [each for each, following in pairwise(points) if following.time > start] + [*points[-1:]]
    inside = [each for each in shown if each.time >= start]
    return TenantTimeline(
        tenant,
        reserved=[(each.time - start if n else 0, each.reserved) for n, each in enumerate(shown)],
        cores=[(each.time - start, each.held) for each in shown],
        notices=[(each.time - start, each.notices) for each in inside],
        evictions=[(each.time - start, each.evictions) for each in inside],
    )

"""Computes the geometry of the SVG charts in charts.html. A chart's size does not grow with its time span.

Labels and markers are placed in percent and only the areas are stretched, so text is legible at any width.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from heapq import merge
from itertools import groupby, pairwise
from operator import add
from typing import NamedTuple

from sublet.adapters.display.text import counted, duration, number
from sublet.api.units import format_duration, to_datetime

Steps = list[tuple[float, float]]
"""(seconds after the start, value) in time order. Each value holds until the next; before the first, 0."""
Counts = list[tuple[float, int]]
"""(seconds after the start, number of events)."""

_COLUMNS = 900
_LEVELS = 300
_PLOT_TOP_PX = 38
_PLOT_HEIGHT_PX = 130
_MOST_MARKERS = 50
_FEW_MARKERS = 5
_WIDEST_SHARED_SCALE = 3
_TIME_STEPS_S = (1, 2, 5, 10, 15, 30, *(60 * m for m in (1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720)))
_DAY_S = 86400


@dataclass(frozen=True, slots=True)
class TenantTimeline:
    name: str
    reserved: Steps
    cores: Steps
    notices: Counts
    evictions: Counts


class ValueAxis:
    """A vertical axis from 0 to a round `top` that is at least `most`. `label` takes a value and `top`."""

    def __init__(self, most: float, top_px: int, label: Callable[[float, float], str]) -> None:
        step = _round_step(most / 4)
        steps = math.ceil(round(most / step, 6))
        self.top = steps * step
        self.top_px = top_px
        self.floor_px = top_px + _PLOT_HEIGHT_PX
        self.ticks = [(round(self.y(n * step)), label(n * step, self.top)) for n in range(steps + 1)]

    def y(self, value: float) -> float:
        return self.floor_px - _PLOT_HEIGHT_PX * value / self.top


class Bands(NamedTuple):
    """Mean cores in each column of a chart. A mean keeps every area proportional to its core time."""

    reserved: list[float]
    own: list[float]
    borrowed: list[float]

    @property
    def tops(self) -> list[float]:
        return list(map(add, self.reserved, self.borrowed))


class CoreChart(NamedTuple):
    name: str
    caption: list[str]
    axis: ValueAxis
    outlines: dict[str, str]
    times: list[tuple[str, str]]
    markers: list[tuple[object, ...]]
    columns: int = _COLUMNS
    levels: int = _LEVELS


def core_charts(
    tenants: Sequence[TenantTimeline], span_s: float, start: float | None, roles: Mapping[str, list[str]]
) -> list[CoreChart]:
    """Lay out each tenant's cores over time. With a `start`, times are in UTC and not counted from 0.

    A tenant's caption begins with its `roles`.
    """
    all_bands = [bands_of(tenant, span_s) for tenant in tenants]
    scales = [max(*bands.tops, 1) for bands in all_bands]
    # Charts compare best on one scale, unless that would flatten the smallest tenant.
    if scales and max(scales) <= _WIDEST_SHARED_SCALE * min(scales):
        scales = [max(scales)] * len(scales)
    charts = []
    times = list(_time_ticks(span_s, start))
    for tenant, bands, most_cores in zip(tenants, all_bands, scales, strict=True):
        axis = ValueAxis(most_cores, _PLOT_TOP_PX, _cores_label)
        areas = {"borrowed": bands.tops, "lent": bands.reserved, "own": bands.own}
        outlines = {kind: _outline(cores, axis.top) for kind, cores in areas.items()}
        markers = [*_markers(tenant.notices, "notice", 9, span_s, start)]
        markers += _markers(tenant.evictions, "eviction", 25, span_s, start)
        charts.append(
            CoreChart(tenant.name, [*roles[tenant.name], *_caption(tenant)], axis, outlines, times, markers)
        )
    return charts


def bands_of(tenant: TenantTimeline, span_s: float) -> Bands:
    bands = Bands([0.0] * _COLUMNS, [0.0] * _COLUMNS, [0.0] * _COLUMNS)
    for (since_s, cores, reserved), (until_s, _, _) in pairwise([*_states(tenant), (span_s, 0, 0)]):
        left, right = (min(max(time_s / span_s, 0), 1) * _COLUMNS for time_s in (since_s, until_s))
        for column in range(math.floor(left), math.ceil(right)):
            part = min(right, column + 1) - max(left, column)
            bands.reserved[column] += part * reserved
            bands.own[column] += part * min(cores, reserved)
            bands.borrowed[column] += part * max(cores - reserved, 0)
    return bands


def _states(tenant: TenantTimeline) -> Iterator[tuple[float, float, float]]:
    """Yield (time, cores, reserved) whenever either amount changes."""
    state = [0.0, 0.0]
    cores = ((time_s, 0, value) for time_s, value in tenant.cores)
    for time_s, index, value in merge(cores, ((time_s, 1, value) for time_s, value in tenant.reserved)):
        state[index] = value
        yield time_s, state[0], state[1]


def _caption(tenant: TenantTimeline) -> Iterator[str]:
    reserved = sorted({cores for _, cores in tenant.reserved}) or [0]
    least = f"{number(reserved[0])} to " if len(reserved) > 1 else ""
    yield f"reserves {least}{counted(reserved[-1], 'core')}"
    yield f"peak {number(max((cores for _, cores in tenant.cores), default=0))}"
    for noun, counts in (("notice", tenant.notices), ("eviction", tenant.evictions)):
        if total := sum(count for _, count in counts):
            yield counted(total, noun)


def _cores_label(cores: float, top_cores: float) -> str:
    return f"{cores / 1000:g}k" if top_cores >= 10_000 and cores else f"{cores:,g}"


def _outline(cores: Sequence[float], top_cores: float) -> str:
    # Rounding twice keeps a float's last digit from deciding a level, which would make a flat line ragged.
    levels = (round(round(_LEVELS * (1 - each / top_cores), 3)) for each in cores)
    return "M0 " + "V".join(f"{level}h{len(list(run))}" for level, run in groupby(levels))


def _time_ticks(span_s: float, start: float | None) -> Iterator[tuple[str, str]]:
    least_s = span_s / 6
    step_s = next((s for s in _TIME_STEPS_S if s >= least_s), None) or _DAY_S * _round_step(least_s / _DAY_S)
    first_s = -(start or 0) % step_s
    for index in range(int((span_s - first_s) / step_s) + 1):
        time_s = first_s + index * step_s
        if start is not None:
            label = f"{to_datetime(round(start + time_s)):{'%H:%M:%S' if step_s < 60 else '%H:%M'}}"
        elif index:
            label = f"{time_s / _DAY_S:g}d" if step_s >= _DAY_S else format_duration(time_s)
        else:
            label = "0"
        yield f"{time_s / span_s:.2%}", label


def _markers(
    counts: Counts, kind: str, y: int, span_s: float, start: float | None
) -> Iterator[tuple[object, ...]]:
    """Merge markers that would overlap. A few markers get a line each, and a count where it fits."""
    groups: list[tuple[float, float, int]] = []
    for time_s, count in sorted(each for each in counts if each[1]):
        if groups and time_s - groups[-1][0] < span_s / _MOST_MARKERS:
            groups[-1] = (groups[-1][0], time_s, groups[-1][2] + count)
        else:
            groups.append((time_s, time_s, count))
    has_line = len(groups) <= _FEW_MARKERS
    for (first_s, last_s, count), (next_s, _, _) in pairwise([*groups, (span_s * 1.05, 0, 0)]):
        ends = (duration(s) if start is None else f"{to_datetime(start + s):%T}" for s in (first_s, last_s))
        x = f"{min(first_s / span_s, 1):.2%}"
        has_label = has_line and next_s - first_s > span_s / 6
        yield kind, x, y, count, " to ".join(dict.fromkeys(ends)), has_line, has_label


def _round_step(least: float) -> float:
    """Return the smallest of ..., 0.5, 1, 2, 5, 10, ... that is not below `least`."""
    power = 10.0 ** math.floor(math.log10(least))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least)

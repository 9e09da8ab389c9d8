"""One tenant's cores over time, as SVG. Its size does not grow with the length of the run.

Labels and marks are placed in percent and only the areas are stretched, so text stays legible at any width.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from heapq import merge
from html import escape
from itertools import groupby, pairwise

from sublet.api.units import format_duration, to_datetime

Steps = list[tuple[float, float]]
"""(seconds after the start, value) in time order. Each value holds until the next; before the first, 0."""

Marks = list[tuple[float, int]]
"""(seconds after the start, how many)."""

_COLUMNS = 900
_LEVELS = 300
_MARK_BINS = 50
_FEW_MARKS = 5
_PLOT_TOP_PX, _PLOT_HEIGHT_PX, _AXIS_HEIGHT_PX = 38, 130, 22
_PLOT_FLOOR_PX = _PLOT_TOP_PX + _PLOT_HEIGHT_PX
_TIME_STEPS_S = (1, 2, 5, 10, 15, 30, *(60 * m for m in (1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720)))
_DAY_S = 86400


@dataclass(frozen=True, slots=True)
class TenantTimeline:
    """A tenant's past, or a part of it."""

    name: str
    reserved: Steps
    cores: Steps
    notices: Marks
    evictions: Marks


@dataclass(frozen=True, slots=True)
class Bands:
    """Mean cores in each column of a chart. A mean keeps every area true to the core time behind it."""

    reserved: list[float]
    own: list[float]
    borrowed: list[float]

    @property
    def tops(self) -> list[float]:
        return [reserved + borrowed for reserved, borrowed in zip(self.reserved, self.borrowed, strict=True)]


def bands_of(tenant: TenantTimeline, duration_s: float) -> Bands:
    bands = Bands([0.0] * _COLUMNS, [0.0] * _COLUMNS, [0.0] * _COLUMNS)
    for (since_s, cores, reserved), (until_s, _, _) in pairwise([*_states(tenant), (duration_s, 0, 0)]):
        left, right = (min(max(time_s / duration_s, 0), 1) * _COLUMNS for time_s in (since_s, until_s))
        for column in range(math.floor(left), math.ceil(right)):
            part = min(right, column + 1) - max(left, column)
            bands.reserved[column] += part * reserved
            bands.own[column] += part * min(cores, reserved)
            bands.borrowed[column] += part * max(cores - reserved, 0)
    return bands


def _states(tenant: TenantTimeline) -> Iterator[tuple[float, float, float]]:
    """(time, cores, reserved) whenever either changes."""
    state = [0.0, 0.0]
    changes = (
        [(time_s, index, value) for time_s, value in steps]
        for index, steps in enumerate((tenant.cores, tenant.reserved))
    )
    for time_s, index, value in merge(*changes):
        state[index] = value
        yield time_s, state[0], state[1]


def draw(
    tenant: TenantTimeline, bands: Bands, duration_s: float, most_cores: float, start: float | None
) -> str:
    """With a `start`, times are the clock's, in UTC."""
    step_cores = round_step(most_cores / 4)
    top_cores = math.ceil(round(most_cores / step_cores, 6)) * step_cores
    label = escape(f"Cores of {tenant.name} over time, against its reservation")
    return "".join(
        [
            f'<svg class="chart" role="img" aria-label="{label}" '
            f'height="{_PLOT_FLOOR_PX + _AXIS_HEIGHT_PX}">',
            *_core_axis(step_cores, top_cores),
            _areas(bands, top_cores),
            *_time_axis(duration_s, start),
            *_marks(tenant.notices, "notice", 9, duration_s, start),
            *_marks(tenant.evictions, "eviction", 25, duration_s, start),
            "</svg>",
        ]
    )


def _areas(bands: Bands, top_cores: float) -> str:
    """Three areas from the floor, each painted over the last, so that only the difference stays in sight."""
    reserved, own, tops = (_outline(cores, top_cores) for cores in (bands.reserved, bands.own, bands.tops))
    floor = f"V{_LEVELS}H0Z"
    return (
        f'<svg y="{_PLOT_TOP_PX}" height="{_PLOT_HEIGHT_PX}" viewBox="0 0 {_COLUMNS} {_LEVELS}" '
        'preserveAspectRatio="none">'
        f'<path class="borrowed" d="{tops}{floor}"/><path class="lent" d="{reserved}{floor}"/>'
        f'<path class="own" d="{own}{floor}"/><path class="reserved" d="{reserved}"/></svg>'
    )


def _outline(cores: Sequence[float], top_cores: float) -> str:
    # Rounding twice keeps a float's last digit from deciding a level, which would fray a flat line.
    levels = (round(round(_LEVELS * (1 - each / top_cores), 3)) for each in cores)
    return "M0 " + "V".join(f"{level}h{len(list(run))}" for level, run in groupby(levels))


def _core_axis(step_cores: float, top_cores: float) -> Iterator[str]:
    for index in range(round(top_cores / step_cores) + 1):
        cores = index * step_cores
        y = f"{_PLOT_TOP_PX + _PLOT_HEIGHT_PX * (1 - cores / top_cores):.0f}"
        label = f"{cores / 1000:g}k" if top_cores >= 10_000 and cores else f"{cores:,g}"
        yield f'<line class="rule" x2="100%" y1="{y}" y2="{y}"/><text class="y" x="-6" y="{y}">{label}</text>'


def _time_axis(duration_s: float, start: float | None) -> Iterator[str]:
    least_s = duration_s / 6
    if least_s > _TIME_STEPS_S[-1]:
        step_s = _DAY_S * round_step(least_s / _DAY_S)
    else:
        step_s = next(each for each in _TIME_STEPS_S if each >= least_s)
    y, first_s = _PLOT_FLOOR_PX, -(start or 0) % step_s
    for index in range(int((duration_s - first_s) / step_s) + 1):
        time_s = first_s + index * step_s
        x = f"{time_s / duration_s:.2%}"
        if start is not None:
            label = f"{to_datetime(round(start + time_s)):{'%H:%M:%S' if step_s < 60 else '%H:%M'}}"
        elif index:
            label = f"{time_s / _DAY_S:g}d" if step_s >= _DAY_S else format_duration(time_s)
        else:
            label = "0"
        yield f'<line class="tick" x1="{x}" x2="{x}" y1="{y}" y2="{y + 4}"/>'
        yield f'<text class="x" x="{x}" y="{y + 17}">{label}</text>'


def _marks(marks: Marks, kind: str, y: int, duration_s: float, start: float | None) -> Iterator[str]:
    """Marks that would cover each other become one, and its count is written out where there is room."""
    clusters: list[tuple[float, float, int]] = []
    for time_s, count in sorted(mark for mark in marks if mark[1]):
        if clusters and time_s - clusters[-1][0] < duration_s / _MARK_BINS:
            clusters[-1] = (clusters[-1][0], time_s, clusters[-1][2] + count)
        else:
            clusters.append((time_s, time_s, count))
    for (first_s, last_s, count), (next_s, _, _) in pairwise([*clusters, (duration_s * 1.05, 0, 0)]):
        x = f"{min(first_s / duration_s, 1):.2%}"
        when = " to ".join(dict.fromkeys(_moment(each, start) for each in (first_s, last_s)))
        tip = f"{count:,} {kind}{'s' * (count > 1)} at {when}"
        yield f'<use href="#{kind}" x="{x}" y="{y}"><title>{tip}</title></use>'
        if len(clusters) <= _FEW_MARKS:
            yield f'<line class="{kind}" x1="{x}" x2="{x}" y1="{y + 6}" y2="{_PLOT_FLOOR_PX}"/>'
            if next_s - first_s > duration_s / 6:
                yield f'<text class="{kind}" x="{x}" dx="9" y="{y}">{count:,}</text>'


def _moment(time_s: float, start: float | None) -> str:
    return format_duration(round(time_s)) if start is None else f"{to_datetime(start + time_s):%H:%M:%S}"


def round_step(least: float) -> float:
    """The smallest of ..., 0.5, 1, 2, 5, 10, ... that is not below `least`."""
    power = 10.0 ** math.floor(math.log10(least))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least)

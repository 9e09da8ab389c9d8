"""A time series of one tenant's recent past, downsampled for the live page's charts."""

from typing import NamedTuple

MOST_POINTS = 600
SPAN_S = 86400
RESOLUTION_S = 1


class Point(NamedTuple):
    """The amounts apply until the next point. The counts are of events from this point until the next."""

    time: float
    held: float
    """`held` and `reserved` are cores, and are 0 where unknown."""
    reserved: float
    notices: int = 0
    evictions: int = 0


class Series:
    """Keeps at most `MOST_POINTS` over the last `SPAN_S`, by merging older points in pairs."""

    def __init__(self) -> None:
        self.points: list[Point] = []

    def add(self, point: Point) -> None:
        points = self.points
        if points and point.time < points[-1].time + RESOLUTION_S:
            points[-1] = _merged(points[-1], point)
        elif not points or point[1:] != (*points[-1][1:3], 0, 0):
            points.append(point)
        while len(points) > 1 and points[1].time <= point.time - SPAN_S:
            del points[0]
        if len(points) > MOST_POINTS:
            half = MOST_POINTS // 2
            points[:half] = map(_merged, points[:half:2], points[1:half:2])


def _merged(first: Point, second: Point) -> Point:
    return second._replace(
        time=first.time, notices=first.notices + second.notices, evictions=first.evictions + second.evictions
    )

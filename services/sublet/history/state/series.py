"""One tenant's recent past, in a bounded number of points."""

from typing import NamedTuple

MOST_POINTS = 600
SPAN_S = 86400
GRAIN_S = 1


class Point(NamedTuple):
    """The amounts hold until the next point. The counts are of what happened from this one until then."""

    time: float
    held: float
    """Cores, as is `reserved`. Each is 0 where it is unknown."""
    reserved: float
    waiting: int
    """Tasks."""
    notices: int = 0
    evictions: int = 0


class Series:
    """At most `MOST_POINTS`, over the last `SPAN_S`. The older they are, the further apart."""

    def __init__(self) -> None:
        self.points: list[Point] = []

    def add(self, point: Point) -> None:
        points = self.points
        if points and point.time < points[-1].time + GRAIN_S:
            points[-1] = _joined(points[-1], point)
        elif not points or point[1:] != (*points[-1][1:4], 0, 0):
            points.append(point)
        while len(points) > 1 and points[1].time <= point.time - SPAN_S:
            del points[0]
        if len(points) > MOST_POINTS:
            half = MOST_POINTS // 2
            points[:half] = map(_joined, points[:half:2], points[1:half:2])


def _joined(first: Point, second: Point) -> Point:
    return second._replace(
        time=first.time, notices=first.notices + second.notices, evictions=first.evictions + second.evictions
    )

"""The free capacity of a node, a grid or a borrow limit, now and at each moment to come.

A departing worker adds its capacity at the time when it will be gone at the latest. A booking takes capacity
at the time when it is due. Nobody may take capacity if that leaves a later moment short, and that one check
keeps the promise to a claimant. With 1 core free, a victim of 1 core that is due at 210, and a claimant's
worker of 2 cores that is booked for 210:

    time    now   210
    free    1     0     No core is spare from now on, so the free core is kept for the claimant.

Whatever has a calendar is a scope. A booking inside a reservation is a claim, and has a real due time. Any
other booking is a loan, which has no deadline, so it gets a time in the far future that puts it after every
claim. A search respects only the bookings up to its horizon, which is how a claim overrules a loan.
"""

import math
import operator
from bisect import bisect_left, bisect_right
from itertools import accumulate, islice

from sublet.controllers.scaler.sizes import Size, minus, plus

NOW = -math.inf
AFTER_CLAIMS = 1e18
"""The due time of a loan whose capacity is on the way."""
SOMEDAY = 2e18
"""When a worker goes that is never evicted, and when a booking is due that waits for it."""

EVER = math.inf
FOR_CLAIMS = AFTER_CLAIMS / 2
"""A claimant's horizon, which lies between the claims and the loans. A borrower's horizon is `EVER`."""


class Calendar:
    def __init__(self, free: Size) -> None:
        self._times = [NOW]
        self._changes = [[0] for _ in free]
        """For each resource, by how much the free amount changes at each of these times."""
        self.free = free

    def add(self, time: float, size: Size, sign: int) -> None:
        if time == NOW:
            self.free = (plus if sign > 0 else minus)(self.free, size)
            return
        at = bisect_left(self._times, time)
        if at == len(self._times) or self._times[at] != time:
            self._times.insert(at, time)
            for axis in self._changes:
                axis.insert(at, 0)
        for axis, amount in zip(self._changes, size, strict=False):
            axis[at] += sign * amount
        if not any([axis[at] for axis in self._changes]):  # noqa: C419
            del self._times[at]
            for axis in self._changes:
                del axis[at]

    def spare(self, start: float, end: float) -> Size:
        """The least that is free at any moment from `start` to `end`, both included."""
        if len(self._times) == 1:
            return self.free
        first, last = bisect_right(self._times, start) - 1, bisect_right(self._times, end)
        return plus(self.free, tuple([min(islice(accumulate(axis), first, last)) for axis in self._changes]))

    def above_zero(self) -> list[tuple[float, Size]]:
        """The changes of a calendar that has this one's free capacity where that is positive, and else 0."""
        axes = zip(self.free, self._changes, strict=True)
        levels = [[0, *[max(0, free + change) for change in accumulate(axis)]] for free, axis in axes]
        changes = zip(*[map(operator.sub, axis[1:], axis) for axis in levels], strict=False)
        return [(time, change) for time, change in zip(self._times, changes, strict=False) if any(change)]

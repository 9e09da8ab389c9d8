"""Follows the tenants' schedules, to find a moment at which the reservations do not fit."""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

from sublet.api.policy import Conflict, Grid, Policy, Tenant, TenantSpec
from sublet.api.policy.bookings import Bookings
from sublet.api.policy.schedule import reserved_at
from sublet.api.units import Quantities, format_time

_YEAR_S = 366 * 86400


def overbooked_by_schedules(policy: Policy, start: float) -> Iterator[Conflict]:
    """For each grid, the conflicts of the first moment from `start` on that has any.

    The dates of windows cut the future into periods. All of them are checked, however far ahead. Within a
    period, recurring windows are followed for a year.
    """
    for grid in policy.grids:
        tenants = policy.tenants_of(grid)
        if any(tenant.spec.schedule for tenant in tenants):
            yield from _first_overbooking(policy, grid, tenants, start)


def _first_overbooking(policy: Policy, grid: Grid, tenants: list[Tenant], start: float) -> list[Conflict]:
    changing: defaultdict[float, list[Tenant]] = defaultdict(list, {start: tenants})
    for tenant in tenants:
        for date in {date for each in tenant.spec.schedule for date in each.dates or () if date > start}:
            changing[date].append(tenant)
    at_worst, timeline = Bookings(policy, grid), _Reservations(Bookings(policy, grid), tenants, start)
    may_conflict = False
    for begin, end in pairwise([*sorted(changing), math.inf]):
        # An update reports only on the paths that it changes, so a doubt is checked again in full.
        updated = tenants if may_conflict else changing[begin]
        may_conflict = bool(at_worst.update({each.name: _possible(each.spec, begin) for each in updated}))
        if may_conflict and (conflicts := timeline.follow(begin, min(end, begin + _YEAR_S))):
            return conflicts
    return []


def _possible(tenant: TenantSpec, time: float) -> list[Quantities]:
    """The reservations that the tenant may have from `time` until the next date in its schedule."""
    possible = []
    for window in tenant.schedule:
        if window.dates is None:
            possible.append(window.reserved)
        elif window.state_at(time)[0]:
            return [*possible, window.reserved]
    return [*possible, tenant.outside_windows]


class _Reservations:
    def __init__(self, bookings: Bookings, tenants: list[Tenant], start: float) -> None:
        self._start = start
        self._bookings = bookings
        self._tenants = tenants
        self._changes = [(-math.inf, number) for number in range(len(tenants))]

    def follow(self, begin: float, end: float) -> list[Conflict]:
        if begin > self._start:
            # Catch up first, so that the blame goes to a tenant whose reservation grows at `begin`.
            self._advance(max(self._start, begin - 1))
        time = begin
        while time < end:
            if conflicts := self._advance(time):
                windows = (window for tenant in self._tenants for window in tenant.spec.schedule)
                if time == self._start and not any(window.state_at(time)[0] for window in windows):
                    return [_outside_windows(each) for each in conflicts]
                return [_at(time, each) for each in conflicts]
            time = self._changes[0][0]
        return []

    def _advance(self, time: float) -> list[Conflict]:
        changed = {}
        while self._changes[0][0] <= time:
            tenant = self._tenants[number := self._changes[0][1]]
            reserved, until = reserved_at(tenant.spec, time)
            changed[tenant.name] = [reserved]
            heapq.heapreplace(self._changes, (until, number))
        return self._bookings.update(changed)


def _outside_windows(conflict: Conflict) -> Conflict:
    """The usual reservations do not fit, so neither a schedule nor a moment is to blame."""
    message = f"while no window is open, {conflict.message}"
    return conflict._replace(message=f"{message}. {conflict.detail}" if conflict.detail else message)


def _at(time: float, conflict: Conflict) -> Conflict:
    assert isinstance(conflict.culprit, Tenant)
    message = f"at {format_time(time)}, {conflict.message}"
    if conflict.detail:
        message += f". {conflict.detail}. To make room, give tenants windows that reserve less at that time"
    field = ("spec", "schedule") if conflict.culprit.spec.schedule else conflict.field
    return conflict._replace(field=field, message=message)

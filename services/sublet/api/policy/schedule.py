"""Evaluates the schedules of Tenants, Pools and Headrooms at a given time."""

import heapq
import math
from collections.abc import Iterable, Iterator
from typing import TypeVar

from sublet.api.policy import Conflict, Grid, HeadroomSpec, Policy, PoolSpec, Tenant, TenantSpec
from sublet.api.policy.conflicts import overbooking
from sublet.api.policy.cron import CronWindow, window_at
from sublet.api.units import Quantities, format_time

_YEAR_S = 366 * 86400
AnyWindow = TypeVar("AnyWindow", bound=CronWindow)


def reserved_at(tenant: TenantSpec, time: float) -> tuple[Quantities, float]:
    """The tenant's reservation at `time`, and the earliest time at which it may change."""
    window, until = _first_open(tenant.schedule, time)
    return window.reserved if window else tenant.outside_windows, until


def spare_at(headroom: HeadroomSpec, time: float) -> tuple[int, float]:
    """The number of spare nodes at `time`, and the earliest time at which it may change."""
    window, until = _first_open(headroom.schedule, time)
    return (window or headroom).nodes, until


def pool_at(pool: PoolSpec, time: float) -> tuple[PoolSpec, float]:
    """The pool with its minimum and maximum at `time`, and the earliest time at which they may change."""
    window, until = _first_open(pool.schedule, time)
    return pool.during(window), until


def _first_open(schedule: Iterable[AnyWindow], time: float) -> tuple[AnyWindow | None, float]:
    until = math.inf
    for window in schedule:
        is_open, changes = window_at(window.cron, window.time_zone, window.duration, time)
        until = min(until, changes)
        if is_open:
            return window, until
    return None, until


def policy_at(policy: Policy, time: float) -> tuple[Policy, float]:
    """The policy with all schedules resolved for `time`, and the earliest time at which it may change."""
    tenants = []
    until = math.inf
    for tenant in policy.tenants:
        reserved, changes = reserved_at(tenant.spec, time)
        spec = tenant.spec.model_copy(update={"reserved": reserved, "schedule": (), "cores": None})
        tenants.append(tenant.model_copy(update={"spec": spec}))
        until = min(until, changes)
    headrooms = []
    for headroom in policy.headrooms:
        nodes, changes = spare_at(headroom.spec, time)
        spare = headroom.spec.model_copy(update={"nodes": nodes, "schedule": ()})
        headrooms.append(headroom.model_copy(update={"spec": spare}))
        until = min(until, changes)
    # A Pool stays as it is written, since a task may wait for a window that allows it more workers.
    windows = {}
    for pool in policy.pools:
        window, changes = _first_open(pool.spec.schedule, time)
        if window is not None:
            windows[pool.key] = window
        until = min(until, changes)
    resolved = Policy(grids=policy.grids, tenants=tenants, pools=policy.pools, headrooms=headrooms)
    return resolved.model_copy(update={"open_windows": windows}), until


def overbooked_in_a_year(policy: Policy, start: float) -> Iterator[Conflict]:
    """For each grid, the first moment in the next year at which the reservations exceed its capacity."""
    for grid in policy.grids:
        tenants = policy.tenants_of(grid)
        if overbooking(grid, [(tenant, tenant.spec.reserved_at_most) for tenant in tenants]):
            yield from _first_overbooking(grid, tenants, start)


def _first_overbooking(grid: Grid, tenants: list[Tenant], start: float) -> Iterator[Conflict]:
    changes = [(start, number) for number in range(len(tenants))]
    reservations: dict[int, Quantities] = {}
    while (time := changes[0][0]) < start + _YEAR_S:
        while changes[0][0] == time:
            number = changes[0][1]
            reservations.pop(number, None)
            reservations[number], until = reserved_at(tenants[number].spec, time)
            heapq.heapreplace(changes, (until, number))
        # The tenant whose reservation changed last comes last in the dict, so the conflict names it.
        if conflict := overbooking(grid, [(tenants[number], each) for number, each in reservations.items()]):
            assert isinstance(conflict.culprit, Tenant)
            field = ("spec", "schedule") if conflict.culprit.spec.schedule else conflict.field
            yield conflict._replace(field=field, message=f"at {format_time(time)}, {conflict.message}")
            return

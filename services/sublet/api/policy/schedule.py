"""Evaluates the schedules of Tenants, Pools and Headrooms at a given time."""

import math
from collections.abc import Iterable
from typing import TypeVar

from sublet.api.policy import HeadroomSpec, Policy, PoolSpec, TenantSpec
from sublet.api.policy.flavors import with_totals
from sublet.api.policy.tenant import greatest_of
from sublet.api.policy.windows import TimeWindow
from sublet.api.units import Quantities

AnyWindow = TypeVar("AnyWindow", bound=TimeWindow)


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
        is_open, changes = window.state_at(time)
        until = min(until, changes)
        if is_open:
            return window, until
    return None, until


def policy_at(policy: Policy, time: float) -> tuple[Policy, float]:
    """The policy with all schedules resolved for `time`, and the earliest time at which it may change.

    Each tenant also has the `grid` and `grace` that it inherits.
    """
    tenants = []
    until = math.inf
    for tenant in policy.tenants:
        reserved, changes = reserved_at(tenant.spec, time)
        resolved_fields = {"reserved": reserved, "schedule": (), "cores": None}
        spec = tenant.spec.model_copy(update=resolved_fields | policy.inherited[tenant.name]._asdict())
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


def peak_reservations(policy: Policy, time: float) -> dict[str, Quantities]:
    """For each tenant with a schedule, the most that it reserves from `time` on, with totals of flavors."""
    peaks = {}
    for tenant in (tenant for tenant in policy.tenants if tenant.spec.schedule):
        flavors = grid.spec.flavors if (grid := policy.grid_of.get(tenant.name)) else ()
        ahead = [window.reserved for window in tenant.spec.schedule if not window.is_over(time)]
        peaks[tenant.name] = greatest_of(
            [with_totals(r, flavors) for r in (tenant.spec.outside_windows, *ahead)]
        )
    return peaks

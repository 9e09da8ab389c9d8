"""Builds the snapshot of an installation that `sublet status` and the live page show.

Amounts are cores unless a row names a resource, `waiting` counts tasks, times are seconds since the epoch,
and `None` means unknown. A department's row covers its whole subtree.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from sublet.accounting.amounts import display_unit
from sublet.accounting.tree import TreePosition
from sublet.api.policy import key_of
from sublet.api.policy.flavors import split_flavor
from sublet.api.units import Quantities, format_quantity
from sublet.controllers.framework.keys import name_of, tenant_of
from sublet.history.accounts import lending_accounts
from sublet.history.state.view import InstallationView


@dataclass(frozen=True, slots=True)
class TenantRow:
    """`borrowed` is what the tenant holds beyond the part of its reservation that is in force.

    `overdue_pool` names a pool that has waited for reserved cores longer than promised. `reason` and
    `message` say why, or else why a part of the reservation is not in force.
    """

    name: str
    position: TreePosition
    reserved: float | None
    in_force: float | None
    held: float | None
    borrowed: float | None
    waiting: int
    overdue_pool: str | None = None
    reason: str | None = None
    message: str | None = None


@dataclass(frozen=True, slots=True)
class FlavorRow:
    tenant: str
    position: TreePosition
    resource: str
    """A `RESOURCE@FLAVOR`, or that resource in all flavors together."""
    reserved: float
    in_force: float
    held: float
    borrowed: float

    def shown(self) -> tuple[str, list[float]]:
        """Return the resource and the amounts, in the unit that people read."""
        heading, unit = display_unit(self.resource)
        return heading, [each / unit for each in (self.reserved, self.in_force, self.held, self.borrowed)]


@dataclass(frozen=True, slots=True)
class WindowRow:
    """A window between two dates that is open, or still to come."""

    tenant: str
    opens: float
    closes: float
    reserved: Quantities

    def amounts(self) -> str:
        amounts = (
            f"{name}: {format_quantity(split_flavor(name)[0], n)}" for name, n in self.reserved.items()
        )
        return ", ".join(amounts) or "nothing"


@dataclass(frozen=True, slots=True)
class PoolRow:
    tenant: str
    name: str
    workers: int
    """This includes the workers that are starting or leaving."""
    starting: int
    failing: int
    """The workers whose pods cannot start, or keep crashing."""
    busy: int
    noticed: int
    waiting: int
    wanted: int | None = None
    """`wanted` and `share` count workers. They and the reason come from the scaler's report."""
    share: int | None = None
    reason: str | None = None
    message: str | None = None


@dataclass(frozen=True, slots=True)
class NoticeRow:
    tenant: str
    pool: str
    worker: str
    claimant: str | None
    reason: str
    deadline: float
    department: str | None = None
    flavor: str | None = None

    def victim(self) -> str:
        return f"{self.tenant}/{self.pool}" + (f" on {self.flavor}" if self.flavor else "")

    def claim(self) -> str | None:
        return f"{self.claimant} for {self.department}" if self.department else self.claimant


@dataclass(frozen=True, slots=True)
class HoldRow:
    tenant: str
    task: str
    state: str
    """`waiting`, `draining` or `granted`."""
    nodes: list[str]
    since: float
    message: str


@dataclass(frozen=True, slots=True)
class HotNodeRow:
    name: str
    reason: str
    message: str


@dataclass(frozen=True, slots=True)
class InstallationStatus:
    time: float
    tenants: list[TenantRow]
    flavors: list[FlavorRow]
    windows: list[WindowRow]
    pools: list[PoolRow]
    notices: list[NoticeRow]
    holds: list[HoldRow]
    hot_nodes: list[HotNodeRow]
    unknown: list[str]
    """One sentence for each thing that could not be found out."""


def status_of(view: InstallationView, now: float) -> InstallationStatus:
    loads = view.cache.node_loads if "balancer" in view.reporting else {}
    pool_keys = [key_of(tenant, pool) for tenant in view.tenants() for pool in view.pools_of(tenant)]
    return InstallationStatus(
        time=now,
        tenants=[tenant_row(view, tenant, now) for tenant in view.tenants()],
        flavors=[row for tenant in view.tenants() for row in flavor_rows(view, tenant, now)],
        windows=[row for tenant in view.tenants() for row in window_rows(view, tenant, now)],
        pools=list(pool_rows(view)),
        notices=open_notices(view),
        holds=sorted(_holds(view), key=lambda hold: hold.since),
        hot_nodes=[HotNodeRow(name, n.reason, n.message) for name, n in sorted(loads.items()) if n.over],
        unknown=[
            *_missing_reports(view),
            *filter(None, map(view.lag_warning, view.tenants())),
            *filter(None, map(view.demand_warning, pool_keys)),
            *unknown_sizes(view),
        ],
    )


def tenant_row(view: InstallationView, tenant: str, now: float) -> TenantRow:
    subtree = view.tree.subtree(tenant)
    position = view.tree.position(tenant)
    waiting = sum(view.waiting(each).total() for each in subtree)
    whole = view.reserved(tenant, now), view.in_force(tenant, now)
    reserved, in_force = (None if each is None else each.get("cpu", 0) for each in whole)
    held = borrowed = None
    if in_force is not None and not any(map(view.unsized_pools, subtree)):
        held, borrowed = _held_and_borrowed(view, tenant, now)["cpu"]
    reported = view.reservation(tenant)
    if view.policy.tenants and tenant not in view.policy.tenant_named:
        # The tenant has been deleted, so its last `reservation` event no longer applies.
        return TenantRow(tenant, position, None, None, held, None, waiting)
    if reported is None or (reported.overdue_pool is None and reported.in_force == reported.reserved):
        return TenantRow(tenant, position, reserved, in_force, held, borrowed, waiting)
    why = reported.overdue_pool, reported.reason, reported.message
    return TenantRow(tenant, position, reserved, in_force, held, borrowed, waiting, *why)


def flavor_rows(view: InstallationView, tenant: str, now: float) -> Iterator[FlavorRow]:
    """Yield a row for each resource and flavor that the tenant reserves or holds."""
    reserved = view.reserved(tenant, now) or {}
    in_force = view.in_force(tenant, now) or {}
    names = view.flavored_names(tenant)
    usage = _held_and_borrowed(view, tenant, now) if names else {}
    for name in names:
        amounts = reserved.get(name, 0), in_force.get(name, 0), *usage[name]
        if any(amounts):
            yield FlavorRow(tenant, view.tree.position(tenant), name, *amounts)


def window_rows(view: InstallationView, tenant: str, now: float) -> Iterator[WindowRow]:
    known = view.policy.tenant_named.get(tenant)
    for window in known.spec.schedule if known else ():
        if (dates := window.dates) and not window.is_over(now):
            yield WindowRow(tenant, *dates, window.reserved)


def _held_and_borrowed(view: InstallationView, tenant: str, now: float) -> dict[str, tuple[float, float]]:
    accounts = lending_accounts(view, view.tree.subtree(tenant), now, capacity={})
    return {name: (each[tenant].used, round(each[tenant].borrowed, 3)) for name, each in accounts.items()}


def pool_rows(view: InstallationView) -> Iterator[PoolRow]:
    workers = view.workers.present()
    running = set(view.tasks.on_worker)
    if "ledger" in view.reporting:
        running = {key for key, activity in view.cache.activity.items() if activity.tasks}
    running |= view.named_busy()
    starting = Counter(worker.pool_key for worker in workers if worker.state == "starting")
    failing = Counter(worker.pool_key for worker in workers if worker.failure)
    started = Counter(worker.pool_key for worker in workers if worker.state != "starting")
    busy = Counter(worker.pool_key for worker in workers if worker.key in running)
    noticed = Counter(worker.pool_key for worker in workers if worker.notice and not worker.evicted)
    pool_summaries = view.cache.pool_summaries if "scaler" in view.reporting else {}
    for tenant in view.tenants():
        waiting = view.waiting(tenant)
        sizes = view.workers.sizes.get(tenant, Counter())
        for pool in view.pools_of(tenant):
            reported = pool_summaries.get(key := key_of(tenant, pool))
            if reported:
                # Prefer the scaler's count, which the Pool's status in Kubernetes shows too.
                busy[key] = min(reported.busy, sizes[pool])
            elif view.is_presumed_busy(key):
                busy[key] = started[key]
            counts = sizes[pool], starting[key], failing[key], busy[key], noticed[key], waiting[pool]
            plan = (reported.wanted, reported.share, reported.reason, reported.message) if reported else ()
            yield PoolRow(tenant, pool, *counts, *plan)


def open_notices(view: InstallationView) -> list[NoticeRow]:
    notices = [
        NoticeRow(
            each.tenant,
            each.pool,
            each.worker,
            each.claimant,
            each.reason,
            each.deadline.timestamp(),
            each.department,
            worker.shape.flavor,
        )
        for worker in view.workers.present()
        if (each := worker.notice) and not worker.evicted
    ]
    return sorted(notices, key=lambda notice: (notice.deadline, notice.tenant, notice.worker))


def unknown_sizes(view: InstallationView) -> Iterator[str]:
    """Yield a sentence for each pool or held node whose cores cannot be counted."""
    if not view.policy.tenants:
        return
    for tenant in sorted(view.workers.sizes):
        for pool in view.unsized_pools(tenant):
            key = key_of(tenant, pool)
            yield f"The cores of pool {key} are unknown: the policy gives it no worker.requests.cpu."
    for _, hold in view.holds.values():
        for node in hold.nodes:
            if hold.state == "granted" and node not in view.node_sizes:
                yield f"The size of the held node {node} is unknown, so only its workers count."


def _holds(view: InstallationView) -> Iterator[HoldRow]:
    for since, hold in view.holds.values():
        yield HoldRow(hold.tenant, hold.task, hold.state, hold.nodes, since, hold.message)
    if "ledger" in view.reporting:
        asked = {key: gang.since for key, gang in view.cache.gangs.items() if gang.placement.exclusive}
    else:
        waiting = (task for task in view.tasks.known.values() if task.state == "waiting")
        asked = {task.key: task.since for task in waiting if task.placement and task.placement.exclusive}
    delays = view.cache.delays if "scaler" in view.reporting else {}
    for key in sorted(asked.keys() - view.holds.keys()):
        why = delays[key].message if key in delays else "It has no nodes yet."
        yield HoldRow(tenant_of(key), name_of(key), "waiting", [], asked[key], why)


def _missing_reports(view: InstallationView) -> Iterator[str]:
    if not view.policy.tenants:
        yield "No policy is known, so reservations and sizes are only as events say. Give one with --policy."
    if "ledger" not in view.reporting:
        yield "With no report from the ledger, tasks are counted from their events."
    if "scaler" not in view.reporting:
        yield "With no report from the scaler, the pools' shares are unknown."
    if "balancer" not in view.reporting and view.policy.has_balance:
        yield "With no report from the balancer, hot nodes are unknown."

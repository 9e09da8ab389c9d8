"""One grid's capacity: who holds it now, who is giving it up, and to whom it is promised.

`GridState` is the only writer of departures, bookings and everything that is counted from them. A plan does
not copy the state to try something out. It takes a `checkpoint`, makes changes, and may `undo` them.
"""

import math
from bisect import bisect_left, insort
from collections.abc import Iterator, Mapping, Sequence
from operator import attrgetter
from typing import TypeVar

from sublet.controllers.framework.messages.departures import CapacityClaim, Departure, Trigger, stage_of
from sublet.controllers.framework.work_budget import WorkBudget
from sublet.controllers.scaler.cache.dirty import DirtyTenants
from sublet.controllers.scaler.cache.free_nodes import FreeNodeIndex
from sublet.controllers.scaler.cache.model import (
    Booking,
    GangPods,
    NodeInfo,
    PoolInfo,
    Scope,
    TenantInfo,
    WorkerInfo,
)
from sublet.controllers.scaler.cache.topology import TopologyFilter
from sublet.controllers.scaler.calendar import EVER, FOR_CLAIMS, NOW, SOMEDAY
from sublet.controllers.scaler.quota.demand import Entitlement
from sublet.controllers.scaler.quota.tenant import Changes
from sublet.controllers.scaler.sizes import Size, exceeds, fits, minus, plus

by_due = attrgetter("due")
Dated = TypeVar("Dated", WorkerInfo, Booking)
UndoStep = tuple[WorkerInfo, Departure | None] | tuple[Booking, int]
"""A worker with its earlier departure, or a booking to add (+1) or drop (-1)."""


class GridState:
    def __init__(self, axes: Sequence[str], tenants: Sequence[TenantInfo], kill_after_s: float) -> None:
        self.axes = axes
        self.tenants = tenants
        self.tenant_named = {tenant.name: tenant for tenant in tenants}
        """Teams and departments. A department has no pools."""
        self._limits = {
            tenant: tuple(filter(None, [self.tenant_named[q.name].borrow_limit for q in tenant.quota.path]))
            for tenant in tenants
        }
        self.limited = {tenant for tenant in tenants if self._limits[tenant] or tenant.quota.has_lend_limit}
        """The tenants that have a borrow limit or a lend limit, or are below a department that has."""
        self.kill_after_s = kill_after_s
        self.shortest_grace_s = min((tenant.grace_s for tenant in tenants), default=0)
        self.nothing: Size = (0,) * len(axes)
        self.roots = [tenant.quota for tenant in tenants if tenant.parent is None]
        self._index_pools()
        self.capacity = Scope(self.nothing)
        self.nodes: dict[str, NodeInfo] = {}
        """`NodeCache` adds and deletes these."""
        self.workers: dict[str, WorkerInfo] = {}
        self.dedicated: dict[str, WorkerInfo] = {}
        self.topology: TopologyFilter | None = None
        """An elastic grid has none, since kube-scheduler chooses its nodes."""
        self.booked: dict[Scope, None] = {}
        self.gangs: list[PoolInfo] = []
        """One stand-in pool for each admitted gang, with that gang's bookings. Written by `GangScheduler`."""
        self.changed_gangs: dict[str, None] = {}
        """The gangs of own pods in which a pod has changed. `OwnGangs` takes these out."""
        self.dirty = DirtyTenants(tenants)
        self.stale_sizing = dict.fromkeys(self.pools)
        """The pools whose need for workers may have changed since the shares were last updated."""
        self.with_new_pools: dict[TenantInfo, None] = {}
        """The tenants that have gained or lost a pod set since then."""
        self.budget = WorkBudget(math.inf)
        """How many more workers the plan may add or remove. `GridPlanner` renews it for each plan."""
        self.nodes_searched = 0
        """A running count, by which the budget is charged for searches. Written by `NodeSearch`."""
        self.gaining_nodes: list[NodeInfo] = []
        """Each node whose calendar has gained capacity since the last commit, as often as it has."""
        self._undo_log: list[UndoStep] = []
        self._has_lend_limits = any(tenant.quota.has_lend_limit for tenant in tenants)
        self.free_nodes = FreeNodeIndex(self._smallest)

    def _index_pools(self) -> None:
        self.pools = [pool for tenant in self.tenants for pool in tenant.pools]
        self.pool_rank = {pool: rank for rank, pool in enumerate(self.pools)}
        self.sizes_below = {tenant.quota: set[Size]() for tenant in self.tenants if tenant.quota.children}
        """For each department, the sizes of its teams' new workers."""
        for pool in self.pools:
            for department in pool.tenant.quota.path[1:]:
                self.sizes_below[department].add(pool.size)
        self.sizes = {pool.size for pool in self.pools}
        self._smallest = tuple(map(min, zip(*self.sizes, strict=True)))

    # Queries

    def spare(self, scope: Scope, tenant: TenantInfo, start: float, end: float) -> Size:
        """What a tenant can take in a scope from `start` on, without breaking a booking until `end`."""
        if scope is not self.capacity or not tenant.quota.has_lend_limit:
            return scope.spare(start, end)
        own = [change for level in tenant.quota.path for change in level.withheld]
        self._withhold(own, -1)
        spare = scope.spare(start, end)
        self._withhold(own, +1)
        return spare

    def has_spare(self) -> bool:
        """Whether some tenant might find unpromised capacity for the smallest worker."""
        return bool(self.free_nodes) and (
            self._has_lend_limits or fits(self._smallest, self.capacity.spare(NOW, EVER))
        )

    def scopes(self, pool: PoolInfo, node: NodeInfo | None) -> tuple[Scope, ...]:
        limits = self._limits[pool.tenant]
        return (self.capacity, *limits) if node is None else (node, self.capacity, *limits)

    def broken_bookings(
        self, scope: Scope, end: float, start: float = NOW, without: Size | None = None
    ) -> Iterator[Booking]:
        """Yield each pool's last booking in this span, if the scope, less `without`, cannot keep them all."""
        for pool, bookings in scope.bookings.items():
            first, last = bisect_left(bookings, start, key=by_due), bisect_left(bookings, end, key=by_due) - 1
            if first <= last:
                spare = self.spare(scope, pool.tenant, bookings[first].due, bookings[last].due)
                if exceeds(without or self.nothing, spare, pool.size):
                    yield bookings[last]

    def notice_due(self, claim: CapacityClaim) -> float:
        return claim.deadline + self.kill_after_s

    # Decisions, which can be undone

    def checkpoint(self) -> int:
        return len(self._undo_log)

    def undo(self, checkpoint: int) -> None:
        while len(self._undo_log) > checkpoint:
            match self._undo_log.pop():
                case WorkerInfo() as worker, Departure() | None as departure:
                    self._set_departure(worker, departure)
                case Booking() as booking, int(sign):
                    self._count_booking(booking, sign)

    def commit(self) -> list[WorkerInfo | Booking]:
        """Make all decisions final, and return the workers and bookings that they changed."""
        changed = [subject for subject, _ in self._undo_log]
        self._undo_log.clear()
        self.gaining_nodes.clear()
        return changed

    def transition(
        self,
        worker: WorkerInfo,
        trigger: Trigger,
        since: float = 0,
        due: float = SOMEDAY,
        claim: CapacityClaim | None = None,
        reason: str = "",
        kill_by: float | None = None,
    ) -> None:
        """Move a worker to the stage that the transition table gives. The rest describes its `Departure`."""
        stage, had_notice = worker.stage.after(trigger), worker.stage.has_notice
        self.load(worker, None if stage.is_running else Departure(stage, since, due, claim, reason, kill_by))
        if worker.gang and (stage.has_notice or (had_notice and stage.is_replica)):
            self.share_notice(worker)

    def share_notice(self, worker: WorkerInfo) -> None:
        """All of a gang's pods have the same notice, or none has any."""
        notice = worker.departure if worker.stage.has_notice else None
        for each in worker.with_its_gang():
            if each.departure != notice and (notice or each.stage.has_notice) and each is not worker:
                self.load(each, notice)

    def load(self, worker: WorkerInfo, departure: Departure | None) -> None:
        """Give a worker the departure that was stored for it. Any new stage comes from `transition`."""
        self._undo_log.append((worker, worker.departure))
        self._set_departure(worker, departure)

    def serve_notice(self, worker: WorkerInfo, claim: CapacityClaim) -> None:
        if claim.reason == "Reclaim":
            self.transition(worker, Trigger.RECLAIM, claim.since, self.notice_due(claim), claim)
        else:
            self.displace(worker, claim)

    def displace(self, worker: WorkerInfo, claim: CapacityClaim) -> None:
        self.transition(worker, Trigger.DISPLACE, claim.since, claim=claim)

    def remove(self, worker: WorkerInfo, reason: str, time: float) -> None:
        self.transition(worker, Trigger.REMOVE, time, time + self.kill_after_s, worker.claim, reason)

    def remove_idle(self, worker: WorkerInfo, reason: str, time: float, *, claimed: bool) -> None:
        """An idle worker may have taken a task unseen, so its pod gets its own termination grace.

        If its capacity is `claimed`, that grace ends in time for every claimant. The capacity is then
        expected after `killAfter`, since a worker that really is idle exits at once.
        """
        if worker.grace_s is None or worker.allocation is not None:
            self.remove(worker, reason, time)
            return
        due, kill_by = time + worker.grace_s, SOMEDAY
        if claimed:
            due = time + self.kill_after_s
            notices = (pool.workers.noticed[0].due for pool in self.dirty.pools if pool.workers.noticed)
            kill_by = min(due + self.shortest_grace_s, *notices, SOMEDAY)
        self.transition(worker, Trigger.REMOVE, time, due, worker.claim, reason, kill_by)

    def cancel_departure(self, worker: WorkerInfo, time: float) -> None:
        trigger = Trigger.CANCEL_AFTER_DRAIN if worker.told_to_drain else Trigger.CANCEL
        reason = worker.departure.reason if worker.departure and worker.stage.is_draining else ""
        self.transition(worker, trigger, time, reason=reason)

    def book(self, booking: Booking) -> None:
        self._undo_log.append((booking, -1))
        self._count_booking(booking, +1)

    def unbook(self, booking: Booking) -> None:
        self._undo_log.append((booking, +1))
        self._count_booking(booking, -1)

    # Facts, which cannot be undone

    def set_pools(self, pools: Mapping[TenantInfo, list[PoolInfo]]) -> None:
        """Pod sets come and go between two rebuilds. One that goes must have no worker and no booking."""
        for tenant, latest in pools.items():
            for pool in set(tenant.pools).difference(latest):
                self.stale_sizing.pop(pool, None)
                self.dirty.pin(pool, False)
            tenant.pools = sorted(latest, key=attrgetter("key"))
            self.stale_sizing.update(dict.fromkeys(tenant.pools))
            self.dirty.on_new_pools(tenant)
            self.with_new_pools[tenant] = None
        self._index_pools()
        self.free_nodes.set_smallest(self._smallest, self.nodes.values())

    def add_worker(self, worker: WorkerInfo) -> None:
        key, workers = worker.key, worker.pool.workers
        worker.scopes = self.scopes(worker.pool, worker.node)
        self.workers[key] = workers.all[key] = workers.unbound[key] = worker
        if not worker.busy:
            workers.idle[key] = worker
        if worker.allocation is not None:
            self.dedicated[key] = worker
        if worker.gang is not None:
            gang = worker.pool.tenant.gangs.setdefault(worker.gang, GangPods())
            gang.workers[key] = worker
            gang.unpreemptible += not worker.pool.is_preemptible
        if worker.node is not None:
            worker.node.workers[key] = worker
        self._count_presence(worker, +1)

    def delete_worker(self, worker: WorkerInfo) -> None:
        workers = worker.pool.workers
        for index in (self.workers, self.dedicated, workers.all, workers.idle, workers.unbound):
            index.pop(worker.key, None)
        if worker.node is not None:
            del worker.node.workers[worker.key]
        if worker.gang is not None:
            gang = worker.pool.tenant.gangs[worker.gang]
            del gang.workers[worker.key]
            gang.unpreemptible -= not worker.pool.is_preemptible
            if not gang.workers:
                del worker.pool.tenant.gangs[worker.gang]
        self._count_presence(worker, -1)

    def set_bound(self, worker: WorkerInfo) -> None:
        worker.pool.workers.unbound.pop(worker.key, None)

    def set_busy(self, worker: WorkerInfo, busy: bool, time: float) -> None:
        workers = worker.pool.workers
        if worker.stage.is_replica:
            workers.busy += busy - worker.busy
        worker.busy = busy
        worker.idle_since = time
        self.stale_sizing[worker.pool] = None
        workers.idle.pop(worker.key, None)
        if not busy:
            workers.idle[worker.key] = worker

    def inherit_idle_times(self, earlier: "GridState") -> None:
        """Keep idle timers running across a rebuild, or a policy that changes often would stop scale-down."""
        for key, worker in self.workers.items():
            if (old := earlier.workers.get(key)) and (old.busy, old.ready) == (worker.busy, worker.ready):
                worker.idle_since = old.idle_since
        for pool in self.pools:
            pool.workers.idle = dict(sorted(pool.workers.idle.items(), key=lambda item: item[1].idle_since))

    def set_aside(self, pool: PoolInfo, node: NodeInfo, size: Size, sign: int) -> None:
        """Start (+1) or stop (-1) counting capacity that no worker uses as the pool's own."""
        pool.workers.held = (plus if sign > 0 else minus)(pool.workers.held, size)
        pool.tenant.quota.count_used(size, sign)
        self._count(self.scopes(pool, node), pool.tenant, NOW, size, -sign)
        self.dirty.add(pool.tenant)
        self.free_nodes.update(node)

    def resize(self, scope: Scope, size: Size) -> None:
        scope.add(NOW, minus(size, scope.size), +1)
        scope.size = size
        if isinstance(scope, NodeInfo):
            self.free_nodes.update(scope)
        elif scope is self.capacity:
            self.dirty.add_all()

    def entitle(self, tenant: TenantInfo, entitlement: Entitlement, worker_sizes: Sequence[Size]) -> None:
        self._withhold(tenant.quota.entitle(entitlement, worker_sizes), +1)
        self.dirty.add(tenant)
        if tenant.borrow_limit is not None:
            self.resize(tenant.borrow_limit, entitlement.limit)

    # Counting. A sign of +1 counts something in, and -1 counts it out again.

    def _count(self, scopes: Sequence[Scope], tenant: TenantInfo, time: float, size: Size, sign: int) -> None:
        for scope in scopes:
            scope.add(time, size, sign)
        if sign > 0 and isinstance(scopes[0], NodeInfo):
            self.gaining_nodes.append(scopes[0])
        if tenant.quota.has_lend_limit:
            self._withhold(tenant.quota.count_freed(time, size, sign), +1)

    def _withhold(self, changes: Changes, sign: int) -> None:
        """Whatever a tenant neither lends nor uses at some moment is off the grid's calendar then."""
        for time, change in changes:
            self.capacity.add(time, change, -sign)

    def _set_departure(self, worker: WorkerInfo, departure: Departure | None) -> None:
        self._count_stage(worker, -1)
        worker.departure = departure
        worker.stage = stage_of(departure)
        self._count_stage(worker, +1)

    def _count_presence(self, worker: WorkerInfo, sign: int) -> None:
        workers = worker.pool.workers
        workers.held = (plus if sign > 0 else minus)(workers.held, worker.size)
        self._count(worker.scopes, worker.pool.tenant, NOW, worker.size, -sign)
        self._count_stage(worker, sign)

    def _count_stage(self, worker: WorkerInfo, sign: int) -> None:
        workers, tenant, stage = worker.pool.workers, worker.pool.tenant, worker.stage
        self.stale_sizing[worker.pool] = None
        self.dirty.add(tenant)
        if worker.gang is not None:
            self.changed_gangs[worker.gang] = None
        if not stage.is_exiting:
            tenant.quota.count_used(worker.size, sign)
        if stage.is_replica:
            _count_replica(worker, sign)
        if stage.frees_capacity:
            self._count(worker.scopes, tenant, worker.due, worker.size, sign)
            if worker.node is not None:
                worker.node.departures += sign
        if stage.is_running:
            workers.staying += sign
        elif stage.is_noticed:
            tenant.quota.count_noticed(worker.size, sign)
            _update_sorted(workers.noticed, worker, sign)
        elif stage.is_marked:
            _update_sorted(workers.marked, worker, sign)
        elif stage.is_unhurried and sign > 0:
            workers.draining[worker.key] = worker
        elif stage.is_unhurried:
            del workers.draining[worker.key]
        if worker.node is not None:
            self.free_nodes.update(worker.node)

    def _count_booking(self, booking: Booking, sign: int) -> None:
        pool = booking.pool
        self.dirty.add(pool.tenant)
        _update_sorted(pool.claims if booking.due < FOR_CLAIMS else pool.loans, booking, sign)
        scopes = self.scopes(pool, booking.node)
        self._count(scopes, pool.tenant, booking.due, pool.size, -sign)
        for scope in scopes:
            _update_sorted(scope.bookings.setdefault(pool, []), booking, sign)
            if not scope.bookings[pool]:
                del scope.bookings[pool]
            if scope.bookings:
                self.booked[scope] = None
            else:
                del self.booked[scope]


def _count_replica(worker: WorkerInfo, sign: int) -> None:
    workers = worker.pool.workers
    workers.replicas += sign
    workers.busy += sign * worker.busy
    if worker.allocation is not None:
        workers.dedicated += sign
    elif worker.size != worker.pool.size and (count := workers.other_sizes.pop(worker.size, 0) + sign):
        workers.other_sizes[worker.size] = count


def _update_sorted(items: list[Dated], item: Dated, sign: int) -> None:
    if sign > 0:
        insort(items, item, key=by_due)
    elif items[-1] is item:
        items.pop()
    else:
        items.remove(item)

"""One grid's room: who holds it now, who is giving it up, and to whom it is promised.

A plan tries things out. It takes a `checkpoint`, changes departures and bookings, and can `undo` them.
"""

from bisect import bisect_left, insort
from collections.abc import Iterator, Sequence
from typing import TypeVar

from sublet.controllers.framework.messages.departures import Departure, Stage
from sublet.controllers.scaler.cache.dirty import DirtyTenants
from sublet.controllers.scaler.cache.free_nodes import FreeNodeIndex
from sublet.controllers.scaler.cache.model import (
    GOING,
    OUT,
    Booking,
    NodeInfo,
    PoolInfo,
    Scope,
    TenantInfo,
    WorkerInfo,
    by_due,
)
from sublet.controllers.scaler.cache.topology import TopologyFilter
from sublet.controllers.scaler.calendar import EVER, FOR_CLAIMS, NOW, SOMEDAY
from sublet.controllers.scaler.quota.entitlements import Entitlement
from sublet.controllers.scaler.sizes import Size, fits, minus, plus

Dated = TypeVar("Dated", WorkerInfo, Booking)
Step = tuple[WorkerInfo, Departure | None] | tuple[Booking, int]
"""What undoes a change: a worker's earlier departure, or a booking to add or drop."""


class GridState:
    def __init__(self, axes: Sequence[str], tenants: Sequence[TenantInfo], kill_after_s: float) -> None:
        self.axes, self.tenants, self.kill_after_s = axes, tenants, kill_after_s
        self.shortest_grace_s = min((tenant.grace_s for tenant in tenants), default=0)
        self.nothing: Size = (0,) * len(axes)
        self.pools = [pool for tenant in tenants for pool in tenant.pools]
        self.grid = Scope(self.nothing)
        self.reservable = self.nothing
        """The capacity, and the grid's nodes that are merely unused."""
        self.nodes: dict[str, NodeInfo] = {}
        self.topology: TopologyFilter | None = None
        """An elastic grid has none, since the scheduler chooses its nodes."""
        self.booked: dict[Scope, None] = {}
        self.gangs: list[PoolInfo] = []
        """Each stands for the workers of one task that waits, and has their bookings."""
        self.dedicated: dict[str, WorkerInfo] = {}
        self.steps: list[Step] = []
        self.altered = dict.fromkeys(self.pools)
        """The pools whose needs may have changed since the shares were last updated."""
        self.agenda = DirtyTenants(tenants)
        self._has_lend_limits = any(tenant.unlent for tenant in tenants)
        self._smallest = tuple(map(min, zip(*(pool.size for pool in self.pools), strict=True)))
        self.vacancies = FreeNodeIndex(self._smallest)

    # What is there

    def spare(self, place: Scope, tenant: TenantInfo, start: float, end: float) -> Size:
        """What a tenant can take at a place from `start` on, and leave nobody short until `end`."""
        if place is not self.grid or not tenant.kept:
            return place.spare(start, end)
        self._keep(tenant, +1)
        spare = place.spare(start, end)
        self._keep(tenant, -1)
        return spare

    def has_spare(self) -> bool:
        """Whether the smallest worker might have room that is promised to nobody, for some tenant."""
        return bool(self.vacancies) and (
            self._has_lend_limits or fits(self._smallest, self.grid.spare(NOW, EVER))
        )

    def places(self, pool: PoolInfo, node: NodeInfo | None) -> tuple[Scope, ...]:
        return tuple([place for place in (node, self.grid, pool.tenant.limit) if place is not None])

    def short(
        self, place: Scope, end: float, start: float = NOW, without: Size | None = None
    ) -> Iterator[Booking]:
        """Each pool's last booking in this span, if the place cannot keep them all without that much room."""
        for pool, bookings in place.bookings.items():
            first, last = bisect_left(bookings, start, key=by_due), bisect_left(bookings, end, key=by_due) - 1
            if first <= last:
                spare = self.spare(place, pool.tenant, bookings[first].due, bookings[last].due)
                if any(
                    need and have < lost
                    for need, have, lost in zip(pool.size, spare, without or self.nothing, strict=False)
                ):
                    yield bookings[last]

    # Changes that can be undone

    def checkpoint(self) -> int:
        return len(self.steps)

    def undo(self, checkpoint: int) -> None:
        while len(self.steps) > checkpoint:
            match self.steps.pop():
                case WorkerInfo() as worker, Departure() | None as departure:
                    self._set_departure(worker, departure)
                case Booking() as booking, int(sign):
                    self._count_booking(booking, sign)

    def depart(self, worker: WorkerInfo, departure: Departure | None) -> None:
        self.steps.append((worker, worker.departure))
        self._set_departure(worker, departure)

    def send_off(self, worker: WorkerInfo, reason: str, time: float) -> None:
        self.depart(worker, Departure(Stage.REMOVED, time, time + self.kill_after_s, worker.claim, reason))

    def send_off_idle(self, worker: WorkerInfo, reason: str, time: float, *, claimed: bool) -> None:
        """It may have taken a task unseen, so it has its own termination grace.

        If its room is `claimed`, that grace ends in time for every claimant, and the room is expected after
        `killAfter`, since a worker that really is idle exits at once.
        """
        if worker.grace_s is None or worker.allocation is not None:
            self.send_off(worker, reason, time)
            return
        due, kill_by = time + worker.grace_s, SOMEDAY
        if claimed:
            due = time + self.kill_after_s
            notices = (pool.noticed[0].due for pool in self.agenda.pools if pool.noticed)
            kill_by = min(due + self.shortest_grace_s, *notices, SOMEDAY)
        self.depart(worker, Departure(Stage.REMOVED, time, due, worker.claim, reason, kill_by))

    def pardon(self, worker: WorkerInfo, time: float) -> None:
        reason = worker.departure.reason if worker.departure and worker.stage == "draining" else ""
        self.depart(worker, Departure(Stage.DRAINING, time, SOMEDAY, reason=reason) if worker.told else None)

    def book(self, booking: Booking) -> None:
        self.steps.append((booking, -1))
        self._count_booking(booking, +1)

    def unbook(self, booking: Booking) -> None:
        self.steps.append((booking, +1))
        self._count_booking(booking, -1)

    # Facts

    def add(self, worker: WorkerInfo) -> None:
        worker.places = self.places(worker.pool, worker.node)
        worker.pool.workers[worker.key] = worker
        if not worker.busy:
            worker.pool.idle[worker.key] = worker
        if worker.allocation is not None:
            self.dedicated[worker.key] = worker
        if worker.node is not None:
            worker.node.workers[worker.key] = worker
        self._count_presence(worker, +1)

    def remove(self, worker: WorkerInfo) -> None:
        del worker.pool.workers[worker.key]
        worker.pool.idle.pop(worker.key, None)
        self.dedicated.pop(worker.key, None)
        if worker.node is not None:
            del worker.node.workers[worker.key]
        self._count_presence(worker, -1)

    def set_aside(self, pool: PoolInfo, node: NodeInfo, size: Size, sign: int) -> None:
        """Count room that no worker uses as the pool's own, or no longer."""
        change = plus if sign > 0 else minus
        pool.held, pool.tenant.used = change(pool.held, size), change(pool.tenant.used, size)
        self._count(self.places(pool, node), pool.tenant, NOW, size, -sign)
        self.agenda.add(pool.tenant)
        self.vacancies.file(node)

    def set_busy(self, worker: WorkerInfo, busy: bool, time: float) -> None:
        if worker.is_replica:
            worker.pool.busy += busy - worker.busy
        worker.busy, worker.idle_since = busy, time
        self.altered[worker.pool] = None
        worker.pool.idle.pop(worker.key, None)
        if not busy:
            worker.pool.idle[worker.key] = worker

    def resize(self, place: Scope, size: Size) -> None:
        place.add(NOW, minus(size, place.size), +1)
        place.size = size
        if isinstance(place, NodeInfo):
            self.vacancies.file(place)
        elif place is self.grid:
            self.agenda.add_all()

    def set_due(self, tenant: TenantInfo, due: Entitlement) -> None:
        self._count_unlent(tenant, NOW, minus(due.unlent, tenant.due.unlent), +1)
        tenant.due = due
        self.agenda.add(tenant)
        if tenant.limit is not None:
            self.resize(tenant.limit, due.limit)

    # Counting

    def _count(self, places: Sequence[Scope], tenant: TenantInfo, time: float, size: Size, sign: int) -> None:
        for place in places:
            place.add(time, size, sign)
        self._count_unlent(tenant, time, size, sign)

    def _count_unlent(self, tenant: TenantInfo, time: float, size: Size, sign: int) -> None:
        """Whatever a tenant neither lends nor uses, at any moment, is off the grid's calendar then."""
        if tenant.unlent is not None:
            self._keep(tenant, +1)
            tenant.unlent.add(time, size, sign)
            tenant.kept = tenant.unlent.above_zero()
            self._keep(tenant, -1)

    def _keep(self, tenant: TenantInfo, sign: int) -> None:
        for time, change in tenant.kept:
            self.grid.add(time, change, sign)

    def _set_departure(self, worker: WorkerInfo, departure: Departure | None) -> None:
        self._count_stage(worker, -1)
        worker.departure = departure
        self._count_stage(worker, +1)

    def _count_presence(self, worker: WorkerInfo, sign: int) -> None:
        worker.pool.held = (plus if sign > 0 else minus)(worker.pool.held, worker.size)
        self._count(worker.places, worker.pool.tenant, NOW, worker.size, -sign)
        self._count_stage(worker, sign)

    def _count_stage(self, worker: WorkerInfo, sign: int) -> None:
        pool, tenant, stage = worker.pool, worker.pool.tenant, worker.stage
        change = plus if sign > 0 else minus
        self.altered[pool] = None
        self.agenda.add(tenant)
        if stage not in OUT:
            tenant.used = change(tenant.used, worker.size)
        if worker.is_replica:
            pool.replicas += sign
            pool.busy += sign * worker.busy
            pool.dedicated += sign * (worker.allocation is not None)
        if stage is not None and stage != "stuck":
            self._count(worker.places, tenant, worker.due, worker.size, sign)
            if worker.node is not None:
                worker.node.departures += sign
        if stage == "noticed":
            tenant.noticed = change(tenant.noticed, worker.size)
        if stage in ("noticed", "marked"):
            _enlist(pool.noticed if stage == "noticed" else pool.marked, worker, sign)
        elif stage in GOING and sign > 0:
            pool.draining[worker.key] = worker
        elif stage in GOING:
            del pool.draining[worker.key]
        if worker.node is not None:
            self.vacancies.file(worker.node)

    def _count_booking(self, booking: Booking, sign: int) -> None:
        pool = booking.pool
        self.agenda.add(pool.tenant)
        _enlist(pool.claims if booking.due < FOR_CLAIMS else pool.loans, booking, sign)
        places = self.places(pool, booking.node)
        self._count(places, pool.tenant, booking.due, pool.size, -sign)
        for place in places:
            _enlist(place.bookings.setdefault(pool, []), booking, sign)
            if not place.bookings[pool]:
                del place.bookings[pool]
            if place.bookings:
                self.booked[place] = None
            else:
                del self.booked[place]


def _enlist(items: list[Dated], item: Dated, sign: int) -> None:
    if sign > 0:
        insort(items, item, key=by_due)
    elif items[-1] is item:
        items.pop()
    else:
        items.remove(item)

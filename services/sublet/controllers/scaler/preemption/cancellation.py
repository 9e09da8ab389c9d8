"""A notice, or a mark for a borrower's sake, stands only while it is justified and needed."""

from collections.abc import Container

from sublet.controllers.scaler.cache.model import PoolInfo, Scope, TenantInfo, WorkerInfo
from sublet.controllers.scaler.cache.state import GridState
from sublet.controllers.scaler.calendar import EVER, FOR_CLAIMS
from sublet.controllers.scaler.sizes import Size, minus


def first_unborrowed(tenant: TenantInfo) -> WorkerInfo | None:
    """The first noticed worker that will not be borrowed any more when those before it have gone."""
    rest = minus(tenant.used, tenant.noticed)
    sizes = {worker.size for pool in tenant.pools for worker in pool.noticed[:1]}
    if all(_still_borrows(tenant, size, rest) for size in sizes):
        return None
    used = tenant.used
    for worker in sorted((w for pool in tenant.pools for w in pool.noticed), key=lambda w: (w.due, w.size)):
        if not tenant.borrows(worker.size, used):
            return worker
        used = minus(used, worker.size)
    return None


def _still_borrows(tenant: TenantInfo, size: Size, rest: Size) -> bool:
    return any(
        need and left >= reserved
        for need, left, reserved in zip(size, rest, tenant.due.reservation, strict=False)
    )


def drop_unjustified(room: GridState, tenant: TenantInfo, time: float) -> list[WorkerInfo]:
    """Pardon the workers that the tenant no longer has to give up, and return them."""
    pardoned = []
    for pool in tenant.pools:
        while pool.frozen and pool.noticed:
            pardoned.append(pool.noticed[-1])
            room.pardon(pool.noticed[-1], time)
        while pool.marked and (pool.paused or pool.staying < pool.share):
            pardoned.append(pool.marked[-1])
            room.pardon(pool.marked[-1], time)
    while any(tenant.noticed) and (worker := first_unborrowed(tenant)):
        pardoned.append(worker)
        room.pardon(worker, time)
    return pardoned


def drop_unneeded(room: GridState, time: float, *, notices: bool) -> None:
    """Pardon every worker whose room no booking relies on, latest deadline first."""
    queues = {p: list(marks) for p in room.agenda.pools if (marks := p.noticed if notices else p.marked)}
    _drop(room, time, queues, FOR_CLAIMS if notices else EVER)


def drop_own_unneeded(room: GridState, claimant: PoolInfo, time: float, but: Container[str] = ()) -> None:
    """When a claimant needs less, it is its own notices that go, not a later one of another claimant."""
    queues = {
        p: [w for w in p.noticed if w.claim and w.claim.pool == claimant.key and w.key not in but]
        for p in room.agenda.pools
    }
    _drop(room, time, queues, FOR_CLAIMS)


def _drop(room: GridState, time: float, queues: dict[PoolInfo, list[WorkerInfo]], horizon: float) -> None:
    cursors = {pool: len(marks) - 1 for pool, marks in queues.items() if marks}
    # Room that is needed at some time is needed if it comes earlier too, so one refusal answers for the rest.
    tight: set[tuple[Scope, Size]] = set()
    repelling = _repelling(room) if cursors and horizon == FOR_CLAIMS else ()
    while cursors:
        pool = max(cursors, key=lambda pool: (queues[pool][cursors[pool]].due, _shortfall(pool)))
        worker = queues[pool][cursors[pool]]
        needed_at = _needed_at(room, worker, horizon, tight)
        if needed_at is None and worker not in repelling:
            room.pardon(worker, time)
        cursors[pool] -= 1
        if cursors[pool] < 0 or (needed_at is room.grid and worker.size == queues[pool][0].size):
            del cursors[pool]


def _repelling(room: GridState) -> set[WorkerInfo]:
    """The workers that must go before a claimant's pod may run where it is booked."""
    if (topology := room.topology) is None:
        return set()
    repellers = {pool: topology.repellers(pool) for pool in room.agenda.pools if pool.peers and pool.claims}
    return {w for pool, on in repellers.items() for each in pool.claims for w in on.get(each.node.name, ())}


def _shortfall(pool: PoolInfo) -> int:
    return pool.share - pool.staying


def _needed_at(
    room: GridState, worker: WorkerInfo, horizon: float, tight: set[tuple[Scope, Size]]
) -> Scope | None:
    if worker.pool.tenant.unlent is not None:
        # Some of its room may only be kept for its own tenant, so arithmetic will not do.
        checkpoint, due = room.checkpoint(), worker.due
        room.depart(worker, None)
        short = next(
            (place for place in reversed(worker.places) if any(room.short(place, horizon, due))), None
        )
        room.undo(checkpoint)
        return short
    for place in reversed(worker.places):
        if (place, worker.size) in tight or any(room.short(place, horizon, worker.due, worker.size)):
            tight.add((place, worker.size))
            return place
    return None

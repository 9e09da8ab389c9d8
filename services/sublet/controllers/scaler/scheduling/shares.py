"""How many workers each pool needs, what its share is, and how many more it may claim."""

import math

from sublet.controllers.framework.resources import UNLIMITED
from sublet.controllers.scaler.cache.model import PoolInfo, TenantInfo
from sublet.controllers.scaler.cache.state import GridState
from sublet.controllers.scaler.quota.entitlements import Entitlement, TenantDemand, divide
from sublet.controllers.scaler.quota.in_force import Reservations
from sublet.controllers.scaler.quota.pool_allocator import PoolRequest
from sublet.controllers.scaler.sizes import Size, how_many, minus, plus, times


def for_tasks(pool: PoolInfo) -> int:
    """The workers that it has a use for, and that it can get to run. Dedicated workers come on top."""
    if pool.paused:
        return pool.replicas - pool.dedicated
    return max(
        0,
        min(
            max(demanded(pool), pool.keeps_retry_pod), min(pool.max_replicas, pool.pod_limit) - pool.dedicated
        ),
    )


def wanted(pool: PoolInfo) -> int:
    """All the workers that it would have if nothing were in its way."""
    return max(demanded(pool) + pool.dedicated, min(pool.spec.min_replicas, pool.max_replicas))


def demanded(pool: PoolInfo) -> int:
    """Enough for its open tasks, and at least its busy workers.

    A draining worker takes nothing new, so its empty slots do not count.
    """
    tasks, draining = pool.open_tasks, 0
    for worker in pool.draining.values():
        if worker.allocation is None:
            tasks, draining = tasks - len(worker.activity.tasks), draining + worker.busy
    workers = max(
        draining + math.ceil(max(0, tasks) / pool.spec.worker.concurrency),
        0 if pool.drains_unseen else pool.busy - pool.dedicated,
    )
    return max(0, min(workers, pool.max_replicas - pool.dedicated))


class ShareUpdater:
    """Keeps the shares of one grid current, and works them out again only when they could differ."""

    def __init__(self, room: GridState, reservations: Reservations) -> None:
        self._room, self._reservations = room, reservations
        self._capacity = room.nothing
        self._recommitted = True
        self._asks = {pool: PoolRequest(pool.size, pool.spec.priority, 0, 0) for pool in room.pools}
        self._dedicated = dict.fromkeys(room.pools, 0)

    def parties(self) -> list[TenantDemand]:
        return [
            TenantDemand(t.terms, tuple([self._asks[p] for p in t.pools]), t.committed)
            for t in self._room.tenants
        ]

    def commit(self, tenant: TenantInfo, committed: Size) -> None:
        if tenant.committed != committed:
            tenant.committed, self._recommitted = committed, True

    def update(self, time: float) -> None:
        room = self._room
        if self._reservations.settle(time):
            self._recommitted = True
        needs, room.altered = {pool: for_tasks(pool) for pool in room.altered}, {}
        telling = [pool for pool, workers in needs.items() if self._ask(pool, workers)]
        recommitted, self._recommitted = self._recommitted, False
        if telling or recommitted or self._capacity != room.grid.size:
            self._capacity = room.grid.size
            for tenant, due in zip(room.tenants, divide(room.grid.size, self.parties()), strict=True):
                if due != tenant.due or recommitted:
                    self._settle(tenant, due)
        for pool, workers in needs.items():
            pool.needed = max(workers, pool.minimum) + pool.dedicated
            room.agenda.add(pool.tenant)

    def _ask(self, pool: PoolInfo, workers: int) -> bool:
        """Note what a pool asks for. Return whether that could change the shares."""
        # A share that its nodes could never hold would only keep room from others.
        most, old = (
            max(0, pool.reach.ceiling - pool.dedicated, pool.replicas - pool.dedicated),
            self._asks[pool],
        )
        if self._dedicated[pool] != pool.dedicated:
            self._dedicated[pool], self._recommitted = pool.dedicated, True
        new = self._asks[pool] = PoolRequest(
            old.size,
            old.priority,
            max(0, min(pool.min_replicas, most, pool.max_replicas - pool.dedicated)),
            min(workers, most),
        )
        # To a pool that is left wanting, the length of its backlog makes no difference.
        return new != old and (new.minimum != old.minimum or min(old.workers, new.workers) <= pool.share)

    def _settle(self, tenant: TenantInfo, due: Entitlement) -> None:
        self._room.set_due(tenant, due)
        tenant.share = tenant.committed
        for pool, minimum, share in zip(tenant.pools, due.minimums, due.shares, strict=True):
            pool.minimum, pool.share = minimum, share + pool.dedicated
            pool.needed = max(for_tasks(pool), minimum) + pool.dedicated
            tenant.share = plus(tenant.share, times(pool.size, share))


def claimable(tenant: TenantInfo) -> dict[PoolInfo, int]:
    """How many more workers of each pool the tenant's reservation has room for."""
    counts = dict.fromkeys(tenant.pools, 0)
    if lacking := [p for p in tenant.pools if p.share > p.replicas and tenant.terms.covers(p.size)]:
        left = minus(tuple(map(min, tenant.due.reservation, tenant.due.limit)), tenant.used)
        # Minimums first. Then what is already claimed, so that a newcomer does not restart its grace.
        lacking.sort(key=lambda pool: -pool.spec.priority)
        for bound in (lambda p: p.minimum - p.replicas, lambda p: len(p.claims), lambda p: UNLIMITED):
            for pool in lacking:
                wanted = min(bound(pool), pool.share - pool.replicas) - counts[pool]
                more = max(0, min(wanted, how_many(pool.size, left)))
                counts[pool] += more
                left = minus(left, times(pool.size, more))
    return counts

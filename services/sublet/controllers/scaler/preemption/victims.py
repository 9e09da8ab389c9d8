"""Who may give up room for whom, and who goes first."""

import heapq
from collections import Counter, deque
from collections.abc import Iterator
from enum import Enum
from functools import cached_property

from sublet.controllers.framework.messages.departures import Departure, RoomClaim, Stage
from sublet.controllers.scaler.cache.model import PoolInfo, TenantInfo, WorkerInfo
from sublet.controllers.scaler.cache.state import GridState
from sublet.controllers.scaler.calendar import AFTER_CLAIMS, EVER, FOR_CLAIMS, SOMEDAY
from sublet.controllers.scaler.preemption.cancellation import drop_unjustified, first_unborrowed
from sublet.controllers.scaler.sizes import exceeds, minus


class PriorityTier(Enum):
    """With what right a pool asks for one more worker."""

    RESERVATION = "It may have any borrowed worker's room, and busy ones get notice."
    SHARE = "It may have the room of a pool above its share, as that pool's workers finish."
    BACKLOG = "It may have the room of workers that no task needs."

    @property
    def horizon(self) -> float:
        return FOR_CLAIMS if self is PriorityTier.RESERVATION else EVER


class VictimSelector:
    """Lasts for one plan."""

    def __init__(self, room: GridState, time: float) -> None:
        self._room, self._time = room, time
        self._victims: dict[TenantInfo, deque[WorkerInfo]] = {}
        self._lightest: dict[PoolInfo, deque[WorkerInfo]] = {}

    @cached_property
    def _crew_sizes(self) -> Counter[str | None]:
        """To evict one worker of a gang ends them all."""
        return Counter(worker.allocation for worker in self._room.dedicated.values())

    # Idle workers

    def idle(self, right: PriorityTier, receiver: PoolInfo) -> Iterator[WorkerInfo]:
        """Those that no task needs come first, then those of pools above their share."""
        pools = [
            p
            for p in self._room.agenda.pools
            if p.idle and p is not receiver and self.yields(p, right, receiver)
        ]
        pools = [pool for pool in pools if not self._would_be_kept(pool.tenant, receiver)]
        if right is PriorityTier.RESERVATION:
            # Each refusal would cost the claimant a few more seconds.
            pools = [pool for pool in pools if pool.budget_refused_until <= self._time]
        pools.sort(key=lambda pool: (pool.replicas <= pool.needed, pool.share - pool.staying))
        return (
            w
            for pool in pools
            for w in pool.idle.values()
            if w.stage in (None, "marked") and self.is_open(w, right)
        )

    def _would_be_kept(self, tenant: TenantInfo, receiver: PoolInfo) -> bool:
        """Whether the tenant's lend limit would keep all that it frees of something the receiver lacks."""
        if tenant.unlent is None or tenant is receiver.tenant:
            return False
        spare = self._room.spare(self._room.grid, receiver.tenant, AFTER_CLAIMS, AFTER_CLAIMS)
        axes = zip(receiver.size, spare, tenant.used, tenant.due.unlent, strict=False)
        return any(have < need and 0 < used <= unlent for need, have, used, unlent in axes)

    def yields(self, pool: PoolInfo, right: PriorityTier, receiver: PoolInfo | None) -> bool:
        """Whether a pool must give up one more worker if that worker is idle."""
        keeping = pool.staying + len(pool.marked)
        if keeping <= pool.minimum:
            return False
        if pool.replicas > pool.needed:
            return True
        tenant = pool.tenant
        if right is PriorityTier.RESERVATION:
            return tenant.borrows(pool.size, tenant.used)
        if right is PriorityTier.BACKLOG or keeping <= pool.share:
            return False
        return (receiver is not None and receiver.tenant is tenant) or tenant.borrows(pool.size, tenant.used)

    def remove(
        self, worker: WorkerInfo, horizon: float, reason: str = "RoomNeeded", *, claimed: bool = False
    ) -> bool:
        """Send an idle worker away, unless that would break a promise.

        It would if its tenant then borrowed too little for a notice that a claimant relies on elsewhere.
        That claimant would have to begin its grace again, so the idle worker waits for the deadline instead.
        """
        checkpoint = self._room.checkpoint()
        self._room.send_off_idle(worker, reason, self._time, claimed=claimed or worker.stage == "noticed")
        return self._keeps_promises(worker, horizon, checkpoint)

    def give_up(self, worker: WorkerInfo, right: PriorityTier) -> bool:
        """Remove an idle worker for one that is asked for with this right."""
        return self.remove(worker, right.horizon, claimed=right is PriorityTier.RESERVATION)

    def tell(self, worker: WorkerInfo, reason: str = "RoomNeeded") -> bool:
        """Have a busy worker finish what it has and take nothing new."""
        if worker.allocation is not None:
            return False
        checkpoint = self._room.checkpoint()
        self._room.depart(worker, Departure(Stage.DRAINING, self._time, SOMEDAY, reason=reason))
        return self._keeps_promises(worker, EVER, checkpoint)

    def _keeps_promises(self, worker: WorkerInfo, horizon: float, checkpoint: int) -> bool:
        room = self._room
        pardoned = drop_unjustified(room, worker.pool.tenant, self._time)
        if any(any(room.short(place, horizon)) for each in pardoned for place in each.places):
            room.undo(checkpoint)
            return False
        return True

    def is_open(self, worker: WorkerInfo, right: PriorityTier | None = None) -> bool:
        """Whether it may go for another worker's sake. Room on a held node would be of no use to that one."""
        return self.may_leave(worker, right) and not (worker.node and worker.node.held)

    def may_leave(self, worker: WorkerInfo, right: PriorityTier | None = None) -> bool:
        pool = worker.pool
        return not (
            (pool.frozen if right is PriorityTier.RESERVATION else pool.paused) or self.is_protected(worker)
        )

    def is_protected(self, worker: WorkerInfo) -> bool:
        return worker.budgeted or worker.protected_until > self._time

    def undo(self, checkpoint: int) -> None:
        """Take back the choice of several donors, so that they can be chosen again."""
        self._room.undo(checkpoint)
        self._victims.clear()
        self._lightest.clear()

    # Busy workers, for a claimant

    def victims(self, *, above_share: bool) -> Iterator[WorkerInfo]:
        """Inside a tenant, lowest priority first. Then, and between tenants, least work lost."""
        tenants = self._room.agenda.tenants if above_share else self._room.tenants
        tenants = [t for t in tenants if any(p.busy and self._may_lose(p, above_share) for p in t.pools)]
        queues = [self._unnoticed(tenant, above_share) for tenant in tenants]
        return heapq.merge(*queues, key=self._loss) if len(queues) != 1 else queues[0]

    def noticed_after(self, due: float) -> list[WorkerInfo]:
        """A claimant with a short grace may need what is left over from another claimant's victim."""
        noticed = (worker for pool in self._room.agenda.pools for worker in pool.noticed)
        return [worker for worker in noticed if worker.due > due and not self.is_protected(worker)]

    def protected(self) -> list[WorkerInfo]:
        """The borrowed workers that only a disruption budget keeps from a claimant, idle ones first."""
        workers = [
            worker
            for pool in self._room.pools
            if not pool.frozen and self._may_lose(pool, above_share=False)
            for worker in pool.workers.values()
            if self.is_protected(worker) or (not worker.busy and pool.budget_refused_until > self._time)
            if _can_be_noticed(worker) and not (worker.node and worker.node.held)
        ]
        return sorted(workers, key=lambda worker: (worker.busy, self._eviction_order(worker)))

    def notice(self, worker: WorkerInfo, claim: RoomClaim, *, above_share: bool) -> bool:
        room, checkpoint = self._room, self._room.checkpoint()
        if worker.stage != "noticed" and not self._may_lose(worker.pool, above_share):
            return False
        departure = under_notice(claim, room)
        if worker.killed_at is not None and worker.killed_at > departure.due:
            return False
        room.depart(worker, departure)
        if first_unborrowed(worker.pool.tenant) is None:
            return True
        room.undo(checkpoint)
        return False

    @staticmethod
    def _may_lose(pool: PoolInfo, above_share: bool) -> bool:
        if pool.replicas - len(pool.noticed) <= pool.minimum and not pool.dedicated:
            return False
        tenant = pool.tenant
        keeping = minus(tenant.used, tenant.noticed)
        return tenant.borrows(pool.size, keeping) and (
            not above_share or exceeds(keeping, tenant.share, pool.size)
        )

    def _unnoticed(self, tenant: TenantInfo, above_share: bool) -> Iterator[WorkerInfo]:
        if (queue := self._victims.get(tenant)) is None:
            workers = (worker for pool in tenant.pools for worker in pool.workers.values())
            busy = [
                worker for worker in workers if worker.busy and self.is_open(worker, PriorityTier.RESERVATION)
            ]
            queue = self._victims[tenant] = deque(sorted(busy, key=self._eviction_order))
        while queue and not _can_be_noticed(queue[0]):
            queue.popleft()
        pools = {pool for pool in tenant.pools if self._may_lose(pool, above_share)}
        return (worker for worker in queue if worker.pool in pools and _can_be_noticed(worker))

    def _eviction_order(self, worker: WorkerInfo) -> tuple[bool, int, float, str]:
        """Pools whose budget has just refused come last. The name makes the order total."""
        refused, work_s = self._loss(worker)
        return (refused, worker.activity.priority, work_s, worker.key)

    def _loss(self, worker: WorkerInfo) -> tuple[bool, float]:
        # Of a worker that is only presumed busy, all that is known is since when.
        work_s = (
            worker.activity.work_at(self._time) if worker.activity.tasks else self._time - worker.idle_since
        )
        if worker.allocation is not None:
            work_s *= self._crew_sizes[worker.allocation]
        return worker.pool.budget_refused_until > self._time, work_s

    # Busy workers, for a pool below its share

    def surplus(self, receiver: PoolInfo) -> Iterator[WorkerInfo]:
        pools = [pool for pool in self._room.agenda.pools if pool.busy and self._has_surplus(pool, receiver)]
        for pool in sorted(pools, key=lambda pool: pool.share - pool.staying):
            if (queue := self._lightest.get(pool)) is None:
                unmarked = [w for w in pool.workers.values() if w.busy and w.departure is None]
                queue = self._lightest[pool] = deque(sorted(unmarked, key=lambda w: len(w.activity.tasks)))
            while queue and queue[0].departure is not None:
                queue.popleft()
            yield from (worker for worker in queue if worker.departure is None and self.is_open(worker))

    def mark(self, worker: WorkerInfo, receiver: PoolInfo) -> bool:
        if has_surplus := self._has_surplus(worker.pool, receiver):
            self._room.depart(worker, Departure(Stage.MARKED, self._time, SOMEDAY))
        return has_surplus

    def _has_surplus(self, pool: PoolInfo, receiver: PoolInfo) -> bool:
        return (
            pool.staying > pool.share
            and pool is not receiver
            and self.yields(pool, PriorityTier.SHARE, receiver)
        )


def under_notice(claim: RoomClaim, room: GridState) -> Departure:
    if claim.reason != "Reclaim":
        return displaced(claim)
    return Departure(Stage.NOTICED, claim.since, claim.since + claim.grace_s + room.kill_after_s, claim)


def displaced(claim: RoomClaim) -> Departure:
    return Departure(Stage.DISPLACED, claim.since, SOMEDAY, claim)


def reason_for(departure: Departure) -> str:
    """Why a worker goes that has finished in its own time."""
    if (claim := departure.claim) is not None and claim.reason != "Reclaim":
        return {"Hold": "Held", "Rollout": "Outdated"}.get(claim.reason, "Moved")
    return departure.reason or "RoomNeeded"


def _can_be_noticed(worker: WorkerInfo) -> bool:
    return worker.stage in (None, "marked", "draining", "displaced")

"""Chooses the victims of a preemption: which workers may be taken, and in what order.

A tenant that reclaims its reservation takes, in this order (`ScaleUp.add` tries one after the other):

1. Idle workers, since they lose no work. Those that no task needs go first (`idle`).
2. Busy workers that are borrowed (`borrowed`). A tenant never loses a worker that its reservation covers.
3. Workers that a disruption budget protects, after a second grace (`protected`).

Among busy workers, `VictimOrder` decides. `NodeSearch` then finds those that free enough on a suitable node.

A pool that only wants its fair share evicts nobody. It marks workers, which go when they fall idle.
"""

from collections import deque
from collections.abc import Iterator
from enum import Enum
from functools import cached_property, partial

from sublet.controllers.framework.messages.departures import CapacityClaim, Trigger
from sublet.controllers.scaler.cache.model import PoolInfo, TenantInfo, WorkerInfo
from sublet.controllers.scaler.cache.state import GridState
from sublet.controllers.scaler.calendar import AFTER_CLAIMS, EVER, FOR_CLAIMS
from sublet.controllers.scaler.preemption.cancellation import cancel_unjustified, first_unborrowed
from sublet.controllers.scaler.preemption.victim_order import VictimOrder


class CapacityTier(Enum):
    """The ground on which a pool asks for one more worker, which decides whose capacity it may take."""

    GUARANTEED = "Inside the reservation: any borrowed worker's, and busy workers get notice."
    FAIR_SHARE = "Inside the fair share: that of pools above their share, as their workers finish."
    BACKFILL = "Beyond the share: only that of workers which no task needs."

    @cached_property
    def horizon(self) -> float:
        """The tier must respect all bookings that are due before this time."""
        return FOR_CLAIMS if self is CapacityTier.GUARANTEED else EVER


class VictimSelector:
    """Lasts for one plan. Each method that starts a departure returns whether the rules allowed it."""

    def __init__(self, state: GridState, time: float) -> None:
        self._state = state
        self._time = time
        self.order = VictimOrder(state, time)
        self._by_victim_order: dict[TenantInfo, deque[WorkerInfo]] = {}
        self._by_task_count: dict[PoolInfo, deque[WorkerInfo]] = {}

    # Candidates, best first

    def idle(self, tier: CapacityTier, requester: PoolInfo) -> Iterator[WorkerInfo]:
        """Idle workers that no task needs, and then those of the pools that are most above their share."""
        pools = [
            pool
            for pool in self._state.dirty.pools
            if pool.workers.idle and pool is not requester and self.must_yield(pool, tier, requester)
            if not self._would_be_withheld(pool.tenant, requester)
            # Each refusal by a disruption budget would cost a claimant a few more seconds.
            if tier is not CapacityTier.GUARANTEED or pool.budget_refused_until <= self._time
        ]
        pools.sort(key=lambda pool: (pool.workers.replicas <= pool.sizing.needed, pool.below_share))
        workers = (worker for pool in pools for worker in pool.workers.idle.values())
        return (worker for worker in workers if worker.stage.takes_tasks and self.is_candidate(worker, tier))

    def borrowed(self, grace_s: float) -> Iterator[WorkerInfo]:
        """Busy workers that a claimant with this grace may take."""
        queues = [
            self._borrowed_by(tenant)
            for tenant in self._state.tenants
            if any(pool.workers.busy and _can_lose(pool) for pool in tenant.pools)
        ]
        return self.order.merge(queues, grace_s)

    def _borrowed_by(self, tenant: TenantInfo) -> Iterator[WorkerInfo]:
        if (queue := self._by_victim_order.get(tenant)) is None:
            workers = (worker for pool in tenant.pools for worker in pool.workers.all.values() if worker.busy)
            busy = filter(partial(self.is_candidate, tier=CapacityTier.GUARANTEED), workers)
            queue = self._by_victim_order[tenant] = deque(sorted(busy, key=self.order.inside_tenant))
        while queue and not queue[0].stage.is_preemptible:
            queue.popleft()
        pools = {pool for pool in tenant.pools if _can_lose(pool)}
        return (worker for worker in queue if worker.pool in pools and worker.stage.is_preemptible)

    def noticed_after(self, due: float) -> list[WorkerInfo]:
        """A claimant with a short grace may need what is left over from another claimant's victim."""
        noticed = (worker for pool in self._state.dirty.pools for worker in pool.workers.noticed)
        return [worker for worker in noticed if worker.due > due and not self._is_protected(worker)]

    def protected(self, grace_s: float) -> list[WorkerInfo]:
        """The borrowed workers that only a disruption budget keeps from a claimant, idle ones first."""
        queues = (sorted(self._protected_of(t), key=self.order.inside_tenant) for t in self._state.tenants)
        return sorted(self.order.merge(list(filter(None, queues)), grace_s), key=lambda worker: worker.busy)

    def _protected_of(self, tenant: TenantInfo) -> Iterator[WorkerInfo]:
        return (
            worker
            for pool in tenant.pools
            if not pool.frozen and _can_lose(pool)
            for worker in pool.workers.all.values()
            if self._is_protected(worker) or (not worker.busy and pool.budget_refused_until > self._time)
            if worker.stage.is_preemptible and not (worker.node and worker.node.held)
        )

    def above_share(self, requester: PoolInfo) -> Iterator[WorkerInfo]:
        """Busy workers to mark for a pool below its share. Those with the fewest tasks fall idle soonest."""
        pools = [p for p in self._state.dirty.pools if p.workers.busy and self._has_surplus(p, requester)]
        for pool in sorted(pools, key=lambda pool: pool.below_share):
            if (queue := self._by_task_count.get(pool)) is None:
                busy = [w for w in pool.workers.all.values() if w.busy and w.stage.is_running]
                queue = self._by_task_count[pool] = deque(sorted(busy, key=lambda w: len(w.activity.tasks)))
            while queue and not queue[0].stage.is_running:
                queue.popleft()
            yield from (worker for worker in queue if worker.stage.is_running and self.is_candidate(worker))

    # Who may be taken

    def must_yield(self, pool: PoolInfo, tier: CapacityTier, requester: PoolInfo | None) -> bool:
        """Whether a pool must give up one more worker if that worker is idle."""
        keeping = pool.workers.staying + len(pool.workers.marked)
        if keeping <= pool.sizing.minimum:
            return False
        if pool.workers.replicas > pool.sizing.needed:
            return True
        if tier is CapacityTier.GUARANTEED:
            return pool.tenant.quota.borrows(pool.size)
        if tier is CapacityTier.BACKFILL or keeping <= pool.sizing.share:
            return False
        return pool.tenant.quota.yields_to(requester.tenant.quota if requester else None, pool.size)

    def is_candidate(self, worker: WorkerInfo, tier: CapacityTier | None = None) -> bool:
        """Whether a worker may go for another's sake. Capacity on a held node is of no use to others."""
        return self.may_leave(worker, tier) and not (worker.node and worker.node.held)

    def may_leave(self, worker: WorkerInfo, tier: CapacityTier | None = None) -> bool:
        pool = worker.pool
        is_stopped = pool.paused and (pool.frozen or tier is not CapacityTier.GUARANTEED)
        return not (is_stopped or self._is_protected(worker))

    def _is_protected(self, worker: WorkerInfo) -> bool:
        return worker.budgeted or worker.protected_until > self._time

    def _has_surplus(self, pool: PoolInfo, requester: PoolInfo) -> bool:
        is_above_share = pool.below_share < 0 and pool is not requester
        return is_above_share and self.must_yield(pool, CapacityTier.FAIR_SHARE, requester)

    def _would_be_withheld(self, tenant: TenantInfo, requester: PoolInfo) -> bool:
        if not tenant.quota.has_lend_limit or tenant is requester.tenant:
            return False
        spare = self._state.spare(self._state.capacity, requester.tenant, AFTER_CLAIMS, AFTER_CLAIMS)
        return tenant.quota.would_withhold(requester.size, spare)

    # Taking a worker

    def notice(self, worker: WorkerInfo, claim: CapacityClaim) -> bool:
        state, checkpoint = self._state, self._state.checkpoint()
        if not (worker.stage.is_noticed or _can_lose(worker.pool)):
            return False
        if worker.killed_at is not None and worker.killed_at > state.notice_due(claim):
            return False
        state.serve_notice(worker, claim)
        if first_unborrowed(worker.pool.tenant) is None:
            return True
        state.undo(checkpoint)
        return False

    def mark(self, worker: WorkerInfo, requester: PoolInfo) -> bool:
        if has_surplus := self._has_surplus(worker.pool, requester):
            self._state.transition(worker, Trigger.MARK, self._time)
        return has_surplus

    def preempt_idle(self, worker: WorkerInfo, tier: CapacityTier) -> bool:
        return self.remove(worker, "RoomNeeded", tier)

    def remove(self, worker: WorkerInfo, reason: str, tier: CapacityTier | None = None) -> bool:
        """Remove an idle worker. There is a `tier` only if some pool has just asked for its capacity."""
        checkpoint, claimed = self._state.checkpoint(), tier is CapacityTier.GUARANTEED
        self._state.remove_idle(worker, reason, self._time, claimed=claimed or worker.stage.is_noticed)
        return self._keep_if_harmless(worker, tier.horizon if tier else FOR_CLAIMS, checkpoint)

    def drain(self, worker: WorkerInfo, reason: str = "RoomNeeded") -> bool:
        """Have a busy worker finish its tasks and take no new one."""
        if worker.allocation is not None:
            return False
        checkpoint = self._state.checkpoint()
        self._state.transition(worker, Trigger.DRAIN, self._time, reason=reason)
        return self._keep_if_harmless(worker, EVER, checkpoint)

    def retire(self, worker: WorkerInfo, reason: str) -> bool:
        return self.drain(worker, reason) if worker.busy else self.remove(worker, reason)

    def undo(self, checkpoint: int) -> None:
        """Take back the choice of several victims, so that they can be chosen again."""
        self._state.undo(checkpoint)
        self._by_victim_order.clear()
        self._by_task_count.clear()

    def _keep_if_harmless(self, worker: WorkerInfo, horizon: float, checkpoint: int) -> bool:
        """Undo a departure that leaves its tenant borrowing too little for a notice that a booking needs.

        That claimant would have to begin its grace again, so this worker waits for the deadline instead.
        """
        state = self._state
        reprieved = cancel_unjustified(state, worker.pool.tenant, self._time)
        if any(any(state.broken_bookings(scope, horizon)) for each in reprieved for scope in each.scopes):
            state.undo(checkpoint)
            return False
        return True


def _can_lose(pool: PoolInfo) -> bool:
    """Whether one more of the pool's workers may get notice."""
    workers = pool.workers
    if workers.replicas - len(workers.noticed) <= pool.sizing.minimum and not workers.dedicated:
        return False
    return pool.tenant.quota.can_lose(pool.size, above_share=False)

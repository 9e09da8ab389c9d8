"""Chooses the victims of a preemption: which workers may be taken, and in what order.

A tenant that reclaims its reservation takes, in this order (`ScaleUp.add` tries one after the other):

1. Idle workers, since they lose no work. Those that no task needs go first (`idle`).
2. Busy workers that are borrowed (`borrowed`). A tenant never loses a worker that its reservation covers.
3. Workers that a disruption budget protects, after a second grace (`protected`).

Among busy workers, `VictimOrder` decides. `NodeSearch` then finds those that free enough on a suitable node.

In a tree, a worker must be borrowed at each level below the ancestor that it shares with the claimant, and a
department takes nothing from its own teams (`departments.py`).

A pool that only wants its fair share evicts nobody. It marks workers, which go when they fall idle.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum
from functools import cached_property, partial

from sublet.controllers.framework.messages.departures import CapacityClaim, Trigger
from sublet.controllers.scaler.cache.model import GangPods, PoolInfo, TenantInfo, WorkerInfo
from sublet.controllers.scaler.cache.state import GridState
from sublet.controllers.scaler.calendar import AFTER_CLAIMS, EVER, FOR_CLAIMS, SOMEDAY
from sublet.controllers.scaler.preemption.accounts import ClaimAccounts, claiming_pools, named_account
from sublet.controllers.scaler.preemption.cancellation import cancel_unjustified, first_unborrowed
from sublet.controllers.scaler.preemption.departments import DepartmentNotices
from sublet.controllers.scaler.preemption.grounds import Ground
from sublet.controllers.scaler.preemption.unpreemptible import is_shielded_by_its_gang
from sublet.controllers.scaler.preemption.victim_order import VictimOrder
from sublet.controllers.scaler.quota.claims import TrialUsage
from sublet.controllers.scaler.quota.tenant import TenantQuota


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
        self.accounts = ClaimAccounts(state)
        self._departments = DepartmentNotices(state)
        self._by_victim_order: dict[TenantInfo, deque[WorkerInfo]] = {}
        self._by_task_count: dict[PoolInfo, deque[WorkerInfo]] = {}
        self._idle_pools: dict[CapacityTier, tuple[int, list[PoolInfo]]] = {}
        self._protected_gangs: dict[GangPods, bool] = {}
        self._unhurried: dict[WorkerInfo, None] = {}
        """The workers of departments that this plan has removed for room, with a long termination grace."""
        self.kept: set[WorkerInfo] = set()
        """The workers that go for nobody's fair share in this plan, since that would cause an eviction."""

    # Candidates, best first

    def idle(self, tier: CapacityTier, requester: PoolInfo, account: TenantQuota) -> Iterator[WorkerInfo]:
        """Idle workers that no task needs, and then those of the pools that are most above their share."""
        pools = [
            pool
            for pool in self._with_idle_to_spare(tier)
            if pool is not requester and self.must_yield(pool, tier, account)
            if not self._would_be_withheld(pool.tenant, requester)
            if tier is CapacityTier.GUARANTEED or not would_get_it_back(pool)
            # Each refusal by a disruption budget would cost a claimant a few more seconds.
            if tier is not CapacityTier.GUARANTEED or pool.budget_refused_until <= self._time
        ]
        pools.sort(key=lambda pool: (pool.workers.replicas <= pool.sizing.needed, pool.below_share))
        workers = (worker for pool in pools for worker in pool.workers.idle.values())
        return (worker for worker in workers if worker.stage.takes_tasks and self.is_candidate(worker, tier))

    def _with_idle_to_spare(self, tier: CapacityTier) -> list[PoolInfo]:
        """Every waiting pool asks this in every plan, and most idle workers are only starting."""
        dirty = self._state.dirty
        changes, pools = self._idle_pools.get(tier, (-1, []))
        if changes != dirty.changes:
            pools = [pool for pool in dirty.pools if pool.workers.idle and _has_too_many(pool, tier)]
            self._idle_pools[tier] = dirty.changes, pools
        return pools

    def grounds(self, claimant: PoolInfo, account: TenantQuota) -> Iterator[Ground]:
        """Yield ever wider sets of victims for a claim on this account.

        While a department has room for the claimed worker, a victim inside it would claim that room at once,
        and cause a second eviction. So outsiders go first. Last come the workers that a department borrows
        only once the claims between its own teams are counted.
        """
        if account.parent is not None:
            usage = self._departments.usage_after_claims(account)
            for level in reversed(account.path[1:]):
                if usage.has_room(level, claimant.size):
                    yield Ground(level)
        yield Ground(account)
        if roots := {p.tenant.quota.path[-1] for p in claiming_pools(self._state) if p.tenant.parent}:
            yield Ground(account, {root: self._departments.usage_after_notices(root) for root in roots})

    def borrowed(self, claimant: PoolInfo, ground: Ground) -> Iterator[WorkerInfo]:
        """Busy workers that a claimant may take. To evict its own on another flavor would gain it nothing."""
        pools: defaultdict[TenantInfo, set[PoolInfo]] = defaultdict(set)
        for pool in ground.likely_pools(self._state):
            if pool.workers.busy and pool.whole is not claimant.whole and ground.covers(pool):
                pools[pool.tenant].add(pool)
        queues = [self._borrowed_by(tenant, own) for tenant, own in pools.items()]
        return self._in_order_for(claimant, queues)

    def _in_order_for(
        self, claimant: PoolInfo, queues: Sequence[Iterable[WorkerInfo]]
    ) -> Iterator[WorkerInfo]:
        """A gang that lacks pods would only end itself by taking the room of those that it has."""
        if claimant.for_gang is not None:
            queues = [(worker for worker in queue if worker.gang != claimant.for_gang) for queue in queues]
        return self.order.merge(queues, claimant.tenant.grace_s)

    def _borrowed_by(self, tenant: TenantInfo, pools: set[PoolInfo]) -> Iterator[WorkerInfo]:
        if (queue := self._by_victim_order.get(tenant)) is None:
            workers = (worker for pool in tenant.pools for worker in pool.workers.all.values() if worker.busy)
            busy = filter(partial(self.is_candidate, tier=CapacityTier.GUARANTEED), workers)
            queue = self._by_victim_order[tenant] = deque(sorted(busy, key=self.order.inside_tenant))
        while queue and not queue[0].stage.is_preemptible:
            queue.popleft()
        return (worker for worker in queue if worker.pool in pools and worker.stage.is_preemptible)

    def noticed_after(self, due: float) -> list[WorkerInfo]:
        """A claimant with a short grace may need what is left over from another claimant's victim."""
        noticed = (worker for pool in self._state.dirty.pools for worker in pool.workers.noticed)
        return [worker for worker in noticed if worker.due > due and not self._is_protected(worker)]

    def protected(self, claimant: PoolInfo, account: TenantQuota) -> list[WorkerInfo]:
        """The borrowed workers that only a disruption budget keeps from a claimant, idle ones first."""
        ground, by_tenant = Ground(account), defaultdict[TenantInfo, list[WorkerInfo]](list)
        for pool in ground.likely_pools(self._state):
            if not pool.frozen and ground.covers(pool):
                by_tenant[pool.tenant] += self._protected_of(pool)
        queues = [sorted(workers, key=self.order.inside_tenant) for workers in by_tenant.values() if workers]
        return sorted(self._in_order_for(claimant, queues), key=lambda worker: worker.busy)

    def _protected_of(self, pool: PoolInfo) -> Iterator[WorkerInfo]:
        return (
            worker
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

    def must_yield(self, pool: PoolInfo, tier: CapacityTier, account: TenantQuota | None) -> bool:
        """Whether a pool must give up one more idle worker to this account, or else to anyone who waits."""
        if not _has_too_many(pool, tier):
            return False
        if pool.workers.replicas > pool.sizing.needed:
            return True
        team = pool.tenant.quota
        if tier is not CapacityTier.GUARANTEED:
            if pool.whole.turn:
                return False
            if account is team:
                return True
        if not team.borrows(pool.size):
            return False
        if team.parent is None:
            return True
        return any(
            team.yields_to(each, pool.size) for each in ([account] if account else self._waiting(tier))
        )

    def _waiting(self, tier: CapacityTier) -> list[TenantQuota]:
        state = self._state
        if tier is CapacityTier.GUARANTEED:
            return [account for pool in claiming_pools(state) for account in self.accounts.distinct(pool)]
        return [pool.tenant.quota for pool in (*state.dirty.pools, *state.gangs) if pool.loans]

    def is_candidate(self, worker: WorkerInfo, tier: CapacityTier | None = None) -> bool:
        """Whether a worker may go for another's sake. Capacity on a held node is of no use to others."""
        if tier is not CapacityTier.GUARANTEED and worker in self.kept:
            return False
        return self.may_leave(worker, tier) and not (worker.node and worker.node.held)

    def may_leave(self, worker: WorkerInfo, tier: CapacityTier | None = None) -> bool:
        pool = worker.pool
        is_stopped = pool.paused and (pool.frozen or tier is not CapacityTier.GUARANTEED)
        return not (is_stopped or self._is_protected(worker))

    def _is_protected(self, worker: WorkerInfo) -> bool:
        if worker.gang is None or (gang := worker.gang_pods) is None:
            return worker.budgeted or worker.protected_until > self._time
        if gang not in self._protected_gangs:
            self._protected_gangs[gang] = any(
                w.budgeted or w.protected_until > self._time for w in gang.present()
            )
        return self._protected_gangs[gang]

    def _has_surplus(self, pool: PoolInfo, requester: PoolInfo) -> bool:
        is_above_share = pool.below_share < 0 and pool is not requester
        return is_above_share and self.must_yield(pool, CapacityTier.FAIR_SHARE, requester.tenant.quota)

    def _would_be_withheld(self, tenant: TenantInfo, requester: PoolInfo) -> bool:
        if not tenant.quota.has_lend_limit or tenant is requester.tenant:
            return False
        spare = self._state.spare(self._state.capacity, requester.tenant, AFTER_CLAIMS, AFTER_CLAIMS)
        return tenant.quota.would_withhold(requester.size, spare, requester.tenant.quota)

    # Taking a worker

    def notice(self, worker: WorkerInfo, claim: CapacityClaim, ground: Ground | None = None) -> bool:
        ground = ground or Ground(named_account(self._state, claim))
        if not (
            worker.stage.is_noticed or (ground.covers(worker.pool) and not is_shielded_by_its_gang(worker))
        ):
            return False
        if worker.killed_at is not None and worker.killed_at > self._state.notice_due(claim):
            return False
        return self.serve(worker, claim)

    def serve(self, worker: WorkerInfo, claim: CapacityClaim) -> bool:
        """Serve a notice, or serve it again, unless it or another would then not be justified."""
        state, tenant, checkpoint = self._state, worker.pool.tenant, self._state.checkpoint()
        if not tenant.quota.levels_against(named_account(state, claim)):
            return False
        state.serve_notice(worker, claim)
        for each in worker.with_its_gang():
            self._departments.watch(each)
        if first_unborrowed(tenant) is None and self._departments.first_unjustified(tenant.quota) is None:
            return True
        state.undo(checkpoint)
        return False

    def cancel_unjustified(self, tenants: Sequence[TenantInfo]) -> list[WorkerInfo]:
        """Cancel the departures that these tenants and their departments need not make, and return them."""
        return list(self._reprieve(tenants))

    def _reprieve(self, tenants: Sequence[TenantInfo]) -> Iterator[WorkerInfo]:
        for tenant in tenants:
            yield from cancel_unjustified(self._state, tenant, self._time)
        yield from self._departments.cancel_unjustified((each.quota for each in tenants), self._time)

    def mark(self, worker: WorkerInfo, requester: PoolInfo) -> bool:
        if has_surplus := self._has_surplus(worker.pool, requester):
            self._state.transition(worker, Trigger.MARK, self._time)
        return has_surplus

    def preempt_idle(self, worker: WorkerInfo, tier: CapacityTier) -> bool:
        return self.remove(worker, "RoomNeeded", tier)

    def remove(self, worker: WorkerInfo, reason: str, tier: CapacityTier | None = None) -> bool:
        """Remove an idle worker. There is a `tier` only if some pool has just asked for its capacity."""
        checkpoint = self._state.checkpoint()
        claimed = tier is CapacityTier.GUARANTEED or worker.stage.is_noticed or self._makes_a_claim(worker)
        self._state.remove_idle(worker, reason, self._time, claimed=claimed)
        if reason == "RoomNeeded" and worker.pool.tenant.parent:
            self._hurry_earlier_removals()
            if not claimed and self._outlasts_a_claim(worker):
                self._unhurried[worker] = None
        return self._keep_if_harmless(worker, tier.horizon if tier else FOR_CLAIMS, checkpoint)

    def _hurry_earlier_removals(self) -> None:
        """Several workers together may leave room for a claim that none of them leaves alone."""
        for worker in self._unhurried:
            gone = worker.departure
            if gone and worker.stage.is_removed and gone.kill_by == SOMEDAY and self._makes_a_claim(worker):
                self._state.remove_idle(worker, gone.reason, self._time, claimed=True)

    def _outlasts_a_claim(self, worker: WorkerInfo) -> bool:
        state = self._state
        return worker.grace_s is not None and worker.grace_s > state.kill_after_s + state.shortest_grace_s

    def _makes_a_claim(self, worker: WorkerInfo) -> bool:
        """Whether a waiting pool could claim the room that the worker leaves in a reservation above both.

        If that room were free later than the claim is due, an outsider would be evicted in its place.
        """
        state, team = self._state, worker.pool.tenant.quota
        if not self._outlasts_a_claim(worker):
            return False
        usage = TrialUsage()
        usage.add(team, worker.size, -1 if worker.stage.is_replica else 0)
        return any(
            level in team.path and usage.has_room(level, pool.size)
            for pool in state.dirty.pools
            if pool is not worker.pool and pool.sizing.share > pool.workers.replicas + len(pool.claims)
            for level in pool.tenant.quota.path
        )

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
        for reprieved in self._reprieve([worker.pool.tenant]):
            if any(any(state.broken_bookings(scope, horizon)) for scope in reprieved.scopes):
                state.undo(checkpoint)
                return False
        return True


def would_get_it_back(pool: PoolInfo) -> bool:
    """Whether a borrowed worker costs its Pool the share that it reserves in another flavor.

    Without the worker that share would return at others' cost, and leave this room to be lent to it again.
    """
    whole, team = pool.whole, pool.tenant.quota
    if not whole.is_split or whole.share or whole.replicas > max(whole.needed, whole.min_replicas):
        return False
    usage = TrialUsage()
    usage.add(team, pool.size, -1)
    reserved = (part for part in whole.parts if part.nodes.max_workers and usage.has_room(team, part.size))
    return not usage.has_room(team, pool.size) and any(part is not pool for part in reserved)


def _has_too_many(pool: PoolInfo, tier: CapacityTier) -> bool:
    """Whether the pool has a worker that this tier could take, whoever asks."""
    keeping = pool.workers.staying + len(pool.workers.marked)
    if keeping <= pool.sizing.minimum:
        return False
    if pool.workers.replicas > pool.sizing.needed:
        return True
    if tier is CapacityTier.GUARANTEED:
        return pool.tenant.quota.borrows(pool.size)
    return tier is CapacityTier.FAIR_SHARE and keeping > pool.sizing.share

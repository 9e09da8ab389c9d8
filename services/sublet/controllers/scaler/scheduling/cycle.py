"""The phases of a plan that hand out capacity. `plan.py` runs them, and says what each one achieves.

A higher tier may take capacity that a lower tier had booked. So each phase first drops what the phases before
have broken, and ends by cancelling the departures that it has made needless.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial

from sublet.controllers.framework.messages.departures import Departure
from sublet.controllers.framework.resources import UNLIMITED
from sublet.controllers.scaler.cache.model import PoolInfo, WorkerInfo
from sublet.controllers.scaler.cache.state import GridState
from sublet.controllers.scaler.cache.whole_pool import WholePool
from sublet.controllers.scaler.calendar import EVER, FOR_CLAIMS
from sublet.controllers.scaler.preemption.cancellation import (
    cancel_needless_marks,
    cancel_needless_notices,
    cancel_own_notices,
    drop_broken_bookings,
)
from sublet.controllers.scaler.preemption.handover import cancel_uninheritable, hand_on_notices
from sublet.controllers.scaler.preemption.victims import CapacityTier, VictimSelector
from sublet.controllers.scaler.scheduling.backfill import Backfill
from sublet.controllers.scaler.scheduling.lending import RoomLender
from sublet.controllers.scaler.scheduling.relocation import Relocator
from sublet.controllers.scaler.scheduling.scale_up import GiveSeat, ScaleUp
from sublet.controllers.scaler.scheduling.turns import goes_too_early, has_its_turn_soon


@dataclass(slots=True)
class SchedulingCycle:
    """Lasts for one plan."""

    _state: GridState
    victims: VictimSelector
    _give_seat: GiveSeat
    _seats_to_try: Callable[[PoolInfo], int]
    just_finished: Sequence[WorkerInfo]
    _time: float
    _relocator: Relocator
    _lender: RoomLender
    _claimable: defaultdict[PoolInfo, int] = field(default_factory=partial(defaultdict, int))
    unborrowed: list[WorkerInfo] = field(default_factory=list)
    """The victims that may stay because their tenant no longer borrows them."""
    unplaced: list[PoolInfo] = field(default_factory=list)
    """The claimants for which no eviction would free enough."""
    _stranded: dict[PoolInfo, int] = field(default_factory=dict)
    """By pool, the workers inside its share for which no node has room, now or as borrowers finish."""

    def unmet_claims(self) -> dict[PoolInfo, int]:
        return {pool: self._claimable[pool] - len(pool.claims) for pool in self.unplaced}

    def without_prospects(self) -> list[PoolInfo]:
        """The pools that cannot use their share, and for which no worker makes way."""
        return [pool for pool in self._stranded if not (pool.nominated_nodes or pool.loans)]

    def cancel_lapsed(self) -> None:
        state, time, pools = self._state, self._time, self._state.dirty.pools
        self._count_claims()
        if not (state.booked or any(pool.workers.noticed or pool.workers.marked for pool in pools)):
            return
        self.unborrowed += self.victims.cancel_unjustified(state.dirty.tenants)
        satisfied = [pool for pool in pools if len(pool.claims) > self._claimable[pool]]
        for pool in pools:
            for booking in (*pool.claims[self._claimable[pool] :], *pool.loans[self._below_share(pool) :]):
                state.unbook(booking)
        cancel_uninheritable(state, self.victims, time)
        # A broken booking is made again in a later phase, and may still need the notices that it had.
        if not drop_broken_bookings(state, FOR_CLAIMS):
            for pool in satisfied:
                cancel_own_notices(state, pool, time)
            cancel_needless_notices(state, time)
        cancel_needless_marks(state, time)

    def remove_finished(self) -> None:
        """The capacity of a noticed worker goes to the claimant that its notice names."""
        for pool in self._state.dirty.pools:
            if not (pool.workers.idle and pool.workers.staying < pool.workers.replicas):
                continue
            for worker in [w for w in pool.workers.idle.values() if w.stage.goes_when_idle]:
                if not worker.stage.goes_when_idle:
                    continue  # A claimant has taken it earlier in this loop, and has set its time to exit.
                tier, claim = CapacityTier.GUARANTEED if worker.stage.is_noticed else None, worker.claim
                if worker.departure is None or not self.victims.is_candidate(worker, tier):
                    continue
                if claim is not None and claim.budget_wait_s and pool.budget_refused_until > self._time:
                    continue
                if worker.stage.is_marked and goes_too_early(self._state, self.victims, worker, self._time):
                    self.victims.kept.add(worker)
                elif self.victims.remove(worker, _reason_for(worker.departure)) and claim is not None:
                    for claimant in (p for p in self._state.dirty.pools if p.key == claim.pool):
                        self._expedite_claims(claimant, thorough=False)

    def reclaim_reservations(self) -> None:
        state, thorough = self._state, bool(self.just_finished)
        waiting = [pool for pool in state.dirty.pools if pool.claims]
        if not (waiting or any(self._claimable.values())):
            return
        waiting.sort(key=lambda pool: pool.claims[0].due)
        for pool in waiting:
            self._expedite_claims(pool, thorough=thorough)
        # A pool whose pods may not run gave way to the others, and may now have what they have left.
        for pool in [pool for pool in waiting[:-1] if pool.claims and not self._seats_to_try(pool)]:
            self._expedite_claims(pool, thorough=thorough)
        if waiting and all(len(pool.claims) == self._claimable[pool] for pool in waiting):
            cancel_needless_notices(state, self._time)
            self._swap_victims(CapacityTier.GUARANTEED)
        # Bigger workers go first, since they are harder to place.
        lacking = [pool for pool, count in self._claimable.items() if count > len(pool.claims)]
        lacking.sort(key=lambda pool: pool.size, reverse=True)
        self.unplaced = [pool for pool in lacking if not self._claim(pool)]
        if self._relocator:
            # A claim that can be served now, and nowhere else, comes before one that waits for a move.
            self.unplaced = [pool for pool in self.unplaced if not self._claim(pool, anywhere=True)]
        if lacking:
            cancel_needless_notices(state, self._time)

    def claim_other_flavors(self, capped: Collection[PoolInfo], *, may_evict: bool) -> None:
        """Serve the claims that the other parts of these Pools have gained by the caps."""
        self.unplaced = []
        self._count_claims()
        for pool in {other: None for part in capped for other in part.whole.parts if other not in capped}:
            if may_evict:
                self._claim(pool)
                continue
            scale_up = self._scale_up(pool, CapacityTier.GUARANTEED)
            with self._relocator.keep_out(pool):
                for _ in range(self._claimable[pool] - len(pool.claims)):
                    if self._must_wait(pool) or not scale_up.seat():
                        break
                    self._state.budget.spend(pool.tenant.name)
                    self._give_up_a_claim(part for part in pool.whole.parts if part in capped)

    def _give_up_a_claim(self, capped: Iterable[PoolInfo]) -> None:
        """If it stayed, the claim would keep the share, and the seat that replaces it would have none."""
        if part := next((each for each in capped if len(each.claims) > self._claimable[each]), None):
            self._state.unbook(part.claims[-1])
            cancel_own_notices(self._state, part, self._time)

    def place_gangs(self, serve: Callable[[VictimSelector, CapacityTier], None]) -> None:
        if self._state.gangs:
            serve(self.victims, CapacityTier.GUARANTEED)
            cancel_needless_notices(self._state, self._time)
            drop_broken_bookings(self._state, EVER)
            serve(self.victims, CapacityTier.FAIR_SHARE)

    def rebalance_shares(self) -> None:
        state, self._stranded = self._state, {}
        below = [
            pool
            for pool in state.dirty.pools
            if pool.loans
            or ((pool.sizing.share > pool.workers.replicas or pool.whole.turn) and self._below_share(pool))
        ]
        self._lender.review(below, self.victims, self._time)
        if not (below or state.gangs):
            return
        self.victims.cancel_unjustified(state.dirty.tenants)
        for booking in [booking for pool in below for booking in pool.loans[self._to_book(pool) :]]:
            state.unbook(booking)
        drop_broken_bookings(state, EVER)
        for pool in sorted(below, key=lambda pool: pool.size, reverse=True):
            scale_up = self._scale_up(pool, CapacityTier.FAIR_SHARE)
            with self._relocator.keep_out(pool):
                scale_up.expedite(thorough=bool(self.just_finished), stop=partial(self._must_wait, pool))
                while len(pool.loans) < self._to_book(pool) and not self._must_wait(pool):
                    if not scale_up.add_on_budget():
                        self._stranded[pool] = self._to_book(pool) - len(pool.loans)
                        break
        cancel_needless_marks(state, self._time)
        self._swap_victims(CapacityTier.FAIR_SHARE)
        for worker in [w for pool in state.dirty.pools for w in pool.workers.marked if w.must_be_asked]:
            self.victims.drain(worker)

    def move_workers(self, starving: deque[WholePool]) -> bool:
        """Return whether any worker makes way, so that capacity has to be handed out again."""
        if self._state.budget.deferred:
            return False  # What seems to be a free place may belong to a tenant's share.
        claimants = {pool: count for pool, count in self.unmet_claims().items() if self._seats_to_try(pool)}
        borrowers = {pool: count for pool, count in self._stranded.items() if self._seats_to_try(pool)}
        moved = self._relocator.make_room(claimants, borrowers, self.victims, self.just_finished, self._time)
        moved |= self._relocator.serve_starving(starving, self.victims, self.just_finished, self._time)
        if moved:
            self._count_claims()
        return moved

    def backfill(self) -> None:
        if self._state.budget.deferred:
            return  # What seems to be left may belong to a tenant's share.
        backfill = Backfill(self._state, self._give_seat, self._backfill_one, self._could_backfill)
        backfill.run(self._is_barred)
        for pool in list(self._state.dirty.pools):
            if _is_crowded_out(pool) and self._seats_to_try(pool) and not self._is_barred(pool):
                with self._relocator.keep_out(pool):
                    is_seated = self._scale_up(pool, CapacityTier.GUARANTEED).seat()
                if is_seated:
                    # Its worker may change the shares, and must not be removed for that before it has run.
                    self._relocator.give_turn(pool)
                    drop_broken_bookings(self._state, EVER)

    def reassign_notices(self) -> None:
        hand_on_notices(self._state, self.victims)

    def _count_claims(self) -> None:
        self._claimable.clear()
        self._claimable.update(self.victims.accounts.recount())

    def _claim(self, pool: PoolInfo, *, anywhere: bool = False) -> bool:
        """Seat or book the pool's claimable workers. Return false if one of them finds no room."""
        scale_up, replicas, found = self._scale_up(pool, CapacityTier.GUARANTEED), pool.workers.replicas, True
        with self._relocator.keep_out(pool, only_turns=anywhere):
            for _ in range(self._claimable[pool] - len(pool.claims)):
                if self._must_wait(pool) or not (found := scale_up.add_on_budget()):
                    break
        self._claimable[pool] -= pool.workers.replicas - replicas
        return found

    def _expedite_claims(self, pool: PoolInfo, *, thorough: bool) -> None:
        scale_up = self._scale_up(pool, CapacityTier.GUARANTEED)
        with self._relocator.keep_out(pool):
            self._claimable[pool] -= scale_up.expedite(
                thorough=thorough, stop=lambda: self._gives_way(pool) or self._must_wait(pool)
            )

    def _is_barred(self, pool: PoolInfo) -> bool:
        if pool.most_workers < UNLIMITED:
            return True  # Only its share says in which flavor the reservation has room for it.
        return pool in self._lender.making_way or self._relocator.bars(pool) or self._undoes_a_claim(pool)

    def _undoes_a_claim(self, pool: PoolInfo) -> bool:
        is_beyond_share = pool.workers.replicas >= pool.sizing.share
        return is_beyond_share and self.victims.accounts.would_lose_a_claim_to(pool)

    def _backfill_one(self, pool: PoolInfo) -> bool:
        if self._undoes_a_claim(pool):
            return False
        with self._relocator.keep_out(pool):
            return self._scale_up(pool, CapacityTier.BACKFILL).add_on_budget()

    def _could_backfill(self, pool: PoolInfo) -> bool:
        state, checkpoint = self._state, self._state.checkpoint()
        could = ScaleUp(state, self.victims, None, pool, CapacityTier.BACKFILL, self._time).add()
        state.undo(checkpoint)
        return could

    def _must_wait(self, pool: PoolInfo) -> bool:
        return not self._state.budget.allows(pool.tenant.name)

    def _gives_way(self, pool: PoolInfo) -> bool:
        """If a pool that may not run took capacity freed for another, more would be evicted for that one."""
        if self._seats_to_try(pool):
            return False
        state, soon = self._state, self._time + self._state.kill_after_s
        rivals = (*state.gangs, *(p for p in state.dirty.pools if p.claims and self._seats_to_try(p)))
        return any(rival.claims and rival.claims[0].due <= soon for rival in rivals)

    def _below_share(self, pool: PoolInfo) -> int:
        """A claim for which no eviction would free enough still waits for the pool's fair share."""
        whole = pool.whole
        if whole.turn:
            return int(whole.turn is pool and not (whole.replicas or whole.claims))
        claimed = min(self._claimable[pool], len(pool.claims))
        return max(0, pool.sizing.share - pool.workers.replicas - claimed)

    def _to_book(self, pool: PoolInfo) -> int:
        """The loans that the pool should have. It books none for a worker whose room is lent meanwhile."""
        if pool.lends_room and not has_its_turn_soon(pool, self._time):
            return 0
        return max(0, self._below_share(pool) - len(self._relocator.claimed_nodes(pool)))

    def _swap_victims(self, tier: CapacityTier) -> None:
        """A worker that is between tasks goes in place of one that is not, even if more must still go."""
        state, victims, reclaims = self._state, self.victims, tier is CapacityTier.GUARANTEED

        def chosen() -> int:
            return sum(len(p.workers.noticed if reclaims else p.workers.marked) for p in state.dirty.pools)

        for worker in self.just_finished:
            if worker.busy and worker.stage.is_marked and not reclaims:
                victims.drain(worker)
            elif worker.stage.is_running and not (worker.busy and reclaims) and (before := chosen()):
                if not (victims.is_candidate(worker, tier) and victims.must_yield(worker.pool, tier, None)):
                    continue
                if not reclaims and goes_too_early(state, victims, worker, self._time):
                    continue
                checkpoint = state.checkpoint()
                if victims.drain(worker) if worker.busy else victims.preempt_idle(worker, tier):
                    (cancel_needless_notices if reclaims else cancel_needless_marks)(state, self._time)
                if chosen() == before:
                    state.undo(checkpoint)

    def _scale_up(self, pool: PoolInfo, tier: CapacityTier) -> ScaleUp:
        return ScaleUp(self._state, self.victims, self._give_seat, pool, tier, self._time)


def _is_crowded_out(pool: PoolInfo) -> bool:
    """Whether a team's first reserved worker has no share. No loan may keep free room from it."""
    team = pool.tenant
    if pool.sizing.share or not pool.whole.needed or team.quota.would_borrow(pool.size):
        return False
    return not any(each.sizing.share or each.workers.replicas for each in team.pools)


def _reason_for(departure: Departure) -> str:
    """Why a worker goes that has finished its tasks in its own time."""
    if (claim := departure.claim) is not None and claim.reason != "Reclaim":
        return {"Hold": "Held", "Rollout": "Outdated"}.get(claim.reason, "Moved")
    return departure.reason or "RoomNeeded"

"""One round of decisions for one grid: claimants first, then pools below their share, then the rest."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from sublet.controllers.scaler.cache.model import GOING, Booking, FeasibleNodes, PoolInfo, WorkerInfo
from sublet.controllers.scaler.cache.state import GridState
from sublet.controllers.scaler.calendar import EVER, FOR_CLAIMS, NOW
from sublet.controllers.scaler.preemption.cancellation import (
    drop_own_unneeded,
    drop_unjustified,
    drop_unneeded,
)
from sublet.controllers.scaler.preemption.victims import (
    PriorityTier,
    VictimSelector,
    reason_for,
    under_notice,
)
from sublet.controllers.scaler.scheduling.node_search import NodeSearch
from sublet.controllers.scaler.scheduling.scale_up import GiveSeat, ScaleUp
from sublet.controllers.scaler.scheduling.shares import claimable
from sublet.controllers.scaler.sizes import fits


class SchedulingCycle:
    """`stirred` are the workers that have just fallen idle, or gone from one task to the next."""

    def __init__(
        self,
        room: GridState,
        give_seat: GiveSeat,
        seats_to_try: Callable[[PoolInfo], int],
        stirred: Sequence[WorkerInfo],
        time: float,
    ) -> None:
        self._room, self._give_seat, self._stirred, self._time = room, give_seat, stirred, time
        self._seats_to_try = seats_to_try
        self._claims: Counter[PoolInfo] = Counter()
        self.donors = VictimSelector(room, time)
        self.unborrowed: list[WorkerInfo] = []
        self.unplaced: list[PoolInfo] = []
        """The claimants for whom no eviction would make room."""

    def lacking(self, claimant: PoolInfo) -> int:
        """How many of its claims have no booking."""
        return self._claims[claimant] - len(claimant.claims)

    def make(self, serve_gangs: Callable[[VictimSelector, PriorityTier], None]) -> None:
        room = self._room
        for tenant in {pool.tenant: None for pool in room.agenda.pools if pool.share > pool.replicas}:
            self._claims.update(claimable(tenant))
        if room.booked or any(pool.noticed or pool.marked for pool in room.agenda.pools):
            self._drop_what_has_lapsed()
        self._remove_those_done()
        self._serve_claimants()
        if room.gangs:
            serve_gangs(self.donors, PriorityTier.RESERVATION)
            drop_unneeded(room, self._time, notices=True)
            self._drop_broken_bookings(EVER)
            serve_gangs(self.donors, PriorityTier.SHARE)
        self._serve_shares()
        passing = self._serve_backlogs()
        self._serve_minimums()
        for booking in passing:
            room.unbook(booking)
        self._name_claimants()

    def _drop_what_has_lapsed(self) -> None:
        room = self._room
        for tenant in room.agenda.tenants:
            self.unborrowed += drop_unjustified(room, tenant, self._time)
        sated = [pool for pool in room.agenda.pools if len(pool.claims) > self._claims[pool]]
        for pool in room.agenda.pools:
            for booking in (*pool.claims[self._claims[pool] :], *pool.loans[self._below_share(pool) :]):
                room.unbook(booking)
        # A booking that is dropped here is made again below, and may still need the notices that it had.
        if not self._drop_broken_bookings(FOR_CLAIMS):
            for pool in sated:
                drop_own_unneeded(room, pool, self._time)
            drop_unneeded(room, self._time, notices=True)
        drop_unneeded(room, self._time, notices=False)

    def _drop_broken_bookings(self, horizon: float) -> bool:
        """Those whose room is no longer coming: a node has shrunk, a victim stays, or a claimant took it."""
        room, checkpoint = self._room, self._room.checkpoint()
        for place in list(room.booked):
            while broken := list(room.short(place, horizon)):
                room.unbook(max(broken, key=lambda booking: booking.due))
        for pool in (pool for pool in room.agenda.pools if pool.peers):
            while room.topology and (booking := room.topology.broken_booking(pool)):
                room.unbook(booking)
        return room.checkpoint() > checkpoint

    def _remove_those_done(self) -> None:
        """A worker that was to go when it fell idle, goes. A noticed one goes to its own claimant."""
        for pool in self._room.agenda.pools:
            if not (pool.idle and pool.staying < pool.replicas):
                continue
            for worker in [w for w in pool.idle.values() if w.stage in GOING]:
                right = PriorityTier.RESERVATION if worker.stage == "noticed" else None
                if worker.departure is None or not self.donors.is_open(worker, right):
                    continue
                claim = worker.claim
                if (
                    claim is not None
                    and claim.budget_wait_s
                    and worker.pool.budget_refused_until > self._time
                ):
                    continue
                if self.donors.remove(worker, FOR_CLAIMS, reason_for(worker.departure)) and claim is not None:
                    for claimant in (p for p in self._room.agenda.pools if p.key == claim.pool):
                        self._hasten_claims(claimant, thorough=False)

    def _serve_claimants(self) -> None:
        waiting = sorted(
            (p for p in self._room.agenda.pools if p.claims), key=lambda pool: pool.claims[0].due
        )
        for pool in waiting:
            self._hasten_claims(pool, thorough=bool(self._stirred))
        # What the others have left, a pool on trial may have after all.
        for pool in [pool for pool in waiting[:-1] if pool.claims and not self._seats_to_try(pool)]:
            self._hasten_claims(pool, thorough=bool(self._stirred))
        if waiting and all(len(pool.claims) == self._claims[pool] for pool in waiting):
            drop_unneeded(self._room, self._time, notices=True)
            self._substitute(PriorityTier.RESERVATION)
        # The bigger worker is the harder to place.
        lacking = [pool for pool, count in self._claims.items() if count > len(pool.claims)]
        for pool in sorted(lacking, key=lambda pool: pool.size, reverse=True):
            growth, replicas = self._growth(pool, PriorityTier.RESERVATION), pool.replicas
            if not all(growth.add() for _ in range(self._claims[pool] - len(pool.claims))):
                self.unplaced.append(pool)
            self._claims[pool] -= pool.replicas - replicas
        if lacking:
            drop_unneeded(self._room, self._time, notices=True)

    def _hasten_claims(self, pool: PoolInfo, *, thorough: bool) -> None:
        growth = self._growth(pool, PriorityTier.RESERVATION)
        self._claims[pool] -= growth.hasten(thorough=thorough, may_go_on=lambda: not self._gives_way(pool))

    def _gives_way(self, pool: PoolInfo) -> bool:
        """If a pool that may not run took the room freed for another, more would be evicted for that one."""
        if self._seats_to_try(pool):
            return False
        room, soon = self._room, self._time + self._room.kill_after_s
        rivals = (
            *room.gangs,
            *(each for each in room.agenda.pools if each.claims and self._seats_to_try(each)),
        )
        return any(rival.claims and rival.claims[0].due <= soon for rival in rivals)

    def _serve_shares(self) -> None:
        room = self._room
        below = [
            pool
            for pool in room.agenda.pools
            if pool.loans or (pool.share > pool.replicas and self._below_share(pool))
        ]
        if not (below or room.gangs):
            return
        for tenant in room.agenda.tenants:
            drop_unjustified(room, tenant, self._time)
        for booking in [booking for pool in below for booking in pool.loans[self._below_share(pool) :]]:
            room.unbook(booking)
        self._drop_broken_bookings(EVER)
        for pool in sorted(below, key=lambda pool: pool.size, reverse=True):
            growth = self._growth(pool, PriorityTier.SHARE)
            growth.hasten(thorough=bool(self._stirred))
            while len(pool.loans) < self._below_share(pool) and growth.add():
                pass
        drop_unneeded(room, self._time, notices=False)
        self._substitute(PriorityTier.SHARE)
        for worker in [worker for pool in room.agenda.pools if pool.drains_unseen for worker in pool.marked]:
            self.donors.tell(worker)

    def _below_share(self, pool: PoolInfo) -> int:
        """A claim for which no eviction would make room still waits for its share like any other worker."""
        return max(0, pool.share - pool.replicas - min(self._claims[pool], len(pool.claims)))

    def _substitute(self, right: PriorityTier) -> None:
        """A worker that is between tasks goes in place of one that is not, even if more must still go."""
        room, notices = self._room, right is PriorityTier.RESERVATION

        def marks() -> int:
            return sum(len(pool.noticed if notices else pool.marked) for pool in room.agenda.pools)

        for worker in self._stirred:
            if worker.busy and worker.stage == "marked" and not notices:
                self.donors.tell(worker)
            elif worker.departure is None and not (worker.busy and notices) and (before := marks()):
                if not (self.donors.is_open(worker, right) and self.donors.yields(worker.pool, right, None)):
                    continue
                checkpoint = room.checkpoint()
                if self.donors.tell(worker) if worker.busy else self.donors.give_up(worker, right):
                    drop_unneeded(room, self._time, notices=notices)
                if marks() == before:
                    room.undo(checkpoint)

    def _serve_backlogs(self) -> list[Booking]:
        """Room that those who are due it cannot use does not stay empty.

        Returns bookings that last only for this plan. They keep one idle worker from being counted twice, and
        a minimum from taking back the first of several that it has given up.
        """
        room = self._room

        def lacks(pool: PoolInfo) -> bool:
            return pool.needed > pool.replicas + len(pool.claims) + len(pool.loans)

        def grows(pool: PoolInfo) -> bool:
            """Where one pool has found no room, nor will its like, unless a limit tells them apart."""
            has_no_limit = pool.tenant.limit is None and pool.tenant.unlent is None and not pool.peers
            if has_no_limit and pool.reach in in_vain:
                return False
            if has_grown := self._growth(pool, PriorityTier.BACKLOG).add():
                in_vain.clear()
            elif has_no_limit:
                in_vain.add(pool.reach)
            return has_grown

        has_surplus = any(p.replicas > p.needed or p.replicas < p.min_replicas for p in room.agenda.pools)
        if not (has_surplus or room.has_spare()):
            return []
        pools, in_vain = [pool for pool in room.pools if lacks(pool)], set[FeasibleNodes]()
        if not has_surplus:
            pools = [p for p in pools if fits(p.size, room.spare(room.grid, p.tenant, NOW, EVER))]
        loans = {pool: len(pool.loans) for pool in pools}
        kept = {booking for pool in pools for booking in pool.loans}
        pools.sort(key=lambda pool: (pool.replicas - pool.share) / pool.tenant.terms.weight)
        while pools := [pool for pool in pools if lacks(pool) and grows(pool)]:
            pass
        return [
            b for pool, count in loans.items() if len(pool.loans) > count for b in pool.loans if b not in kept
        ]

    def _serve_minimums(self) -> None:
        """Beyond the reservation, a minimum has only what is left."""
        for pool in self._room.agenda.pools:
            while pool.replicas + len(pool.claims) + len(pool.loans) < pool.min_replicas and (
                node := NodeSearch(self._room, pool, NOW, EVER).spare_node()
            ):
                self._give_seat(pool, node)

    def _name_claimants(self) -> None:
        """A notice that now serves only another claimant is served again in that one's name."""
        room = self._room
        claiming = {pool.key for pool in (*room.agenda.pools, *room.gangs) if pool.claims}
        for worker in [worker for pool in room.agenda.pools for worker in pool.noticed]:
            claim = worker.claim
            if claim is None or claim.pool in claiming:
                continue
            shorts = (room.short(place, FOR_CLAIMS, worker.due, worker.size) for place in worker.places)
            if heir := next((booking.pool for short in shorts for booking in short), None):
                # It has the heir's grace too, unless the heir has already waited and would then wait longer.
                for grace_s in (max(claim.grace_s, heir.tenant.grace_s), claim.grace_s):
                    inherited = replace(claim, pool=heir.key, grace_s=grace_s, cause=heir.cause)
                    room.depart(worker, under_notice(inherited, room))
                    if not any(any(room.short(place, FOR_CLAIMS)) for place in worker.places):
                        break

    def _growth(self, pool: PoolInfo, right: PriorityTier) -> ScaleUp:
        return ScaleUp(self._room, self.donors, self._give_seat, pool, right, self._time)

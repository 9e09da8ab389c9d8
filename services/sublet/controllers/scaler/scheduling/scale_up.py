"""Gets a pool more workers: in room that is free, else that is about to be, else that busy workers hold."""

from collections.abc import Callable, Iterator
from functools import partial, reduce

from sublet.controllers.framework.messages.departures import RoomClaim
from sublet.controllers.scaler.cache.model import Booking, NodeInfo, PoolInfo, WorkerInfo
from sublet.controllers.scaler.cache.state import GridState
from sublet.controllers.scaler.calendar import AFTER_CLAIMS, NOW, SOMEDAY
from sublet.controllers.scaler.preemption.victims import PriorityTier, VictimSelector
from sublet.controllers.scaler.scheduling.node_search import NodeSearch
from sublet.controllers.scaler.sizes import at_least_zero, fits, minus, times

GiveSeat = Callable[[PoolInfo, NodeInfo], None]


class ScaleUp:
    """Of one pool, with one right, during one plan."""

    def __init__(
        self,
        room: GridState,
        donors: VictimSelector,
        give_seat: GiveSeat,
        pool: PoolInfo,
        right: PriorityTier,
        time: float,
    ) -> None:
        self._room, self._donors, self._give_seat = room, donors, give_seat
        self._pool, self._right, self._time = pool, right, time
        claiming = right is PriorityTier.RESERVATION
        self._bookings = pool.claims if claiming else pool.loans
        self._soon = time + room.kill_after_s if claiming else AFTER_CLAIMS
        self._late = time + pool.tenant.grace_s + room.kill_after_s if claiming else SOMEDAY

    def add(self) -> bool:
        """Seat or book one more worker. False if there is no room to be had."""
        return (
            self._seat()
            or self._book_soon()
            or (self._right is not PriorityTier.BACKLOG and self._book_late())
            or (
                self._right is PriorityTier.RESERVATION
                and (self._book_past_repellers() or self._book_despite_budgets())
            )
        )

    def hasten(self, *, thorough: bool, may_go_on: Callable[[], bool] = lambda: True) -> int:
        """Bring bookings forward to room that has turned up since. Return how many now have a seat."""
        replicas = self._pool.replicas
        while self._bookings and may_go_on() and any(map(self._move, self._movable(thorough))):
            pass
        return self._pool.replicas - replicas

    def _movable(self, thorough: bool) -> Iterator[Booking]:
        """The latest booking first, so that the latest notice is withdrawn. Then each node's earliest."""
        room, pool, latest = self._room, self._pool, self._bookings[-1]
        when = self._soon if latest.due > self._soon else NOW
        idle = when != NOW and any(self._donors.idle(self._right, pool))
        if not (
            idle or any(fits(pool.size, room.spare(room.grid, pool.tenant, at, at)) for at in (NOW, when))
        ):
            return
        yield latest
        earliest = {booking.node: booking for booking in reversed(self._bookings)}
        for node, booking in earliest.items():
            likely = booking is self._bookings[0] or (idle and thorough)
            if booking is not latest and (
                likely or fits(pool.size, node.free) or fits(pool.size, node.spare(when, when))
            ):
                yield booking

    def _move(self, booking: Booking) -> bool:
        checkpoint = self._room.checkpoint()
        self._room.unbook(booking)
        if self._seat(its_own=booking.due <= self._soon) or (booking.due > self._soon and self._book_soon()):
            return True
        self._room.undo(checkpoint)
        return False

    def _seat(self, *, its_own: bool = False) -> bool:
        node = self._search(NOW).spare_node()
        if node is None or not (its_own or self._leaves_what_rivals_collect()):
            return False
        self._give_seat(self._pool, node)
        return True

    def _book_soon(self) -> bool:
        search = self._search(self._soon)
        node = search.spare_node()
        if node is None or not self._leaves_what_rivals_collect():
            node = search.among(partial(self._donors.idle, self._right, self._pool), self._remove)
        return self._book(node, self._soon)

    def _leaves_what_rivals_collect(self) -> bool:
        """The calendar alone would let a claimant take that room, and leave its own victims in exchange."""
        room, pool = self._room, self._pool
        rivals = {
            rival.key: rival
            for rival in (*room.gangs, *room.agenda.pools)
            if rival.claims and rival is not pool
        }
        if self._right is not PriorityTier.RESERVATION or not rivals:
            return True
        collected = {
            key: times(rival.size, sum(booking.due > self._soon for booking in rival.claims))
            for key, rival in rivals.items()
        }
        for worker in (
            worker for donor in room.agenda.pools for worker in donor.noticed if worker.due > self._soon
        ):
            if worker.claim and worker.claim.pool in collected:
                collected[worker.claim.pool] = minus(collected[worker.claim.pool], worker.size)
        spare = room.spare(room.grid, pool.tenant, self._soon, self._soon)
        return fits(pool.size, reduce(minus, map(at_least_zero, collected.values()), spare))

    def _book_late(self) -> bool:
        search = self._search(self._late)
        return self._book(search.spare_node() or self._from_busy_workers(search), self._late)

    def _from_busy_workers(self, search: NodeSearch) -> NodeInfo | None:
        donors, pool = self._donors, self._pool
        idle = list(donors.idle(self._right, pool))
        if self._right is PriorityTier.SHARE:
            return search.among(
                partial(donors.surplus, pool),
                lambda w: donors.mark(w, pool) if w.busy else self._remove(w),
                idle,
            )
        claim = self._claim(budget_wait_s=0 if self._has_waited_for_a_budget else None)

        def take(worker: WorkerInfo, above_share: bool = False) -> bool:
            if worker.busy or worker.stage == "noticed":
                return donors.notice(worker, claim, above_share=above_share)
            return self._remove(worker)

        return (
            search.among(partial(donors.victims, above_share=True), partial(take, above_share=True), idle)
            or search.among(partial(donors.victims, above_share=False), take, idle)
            or (
                search.among(lambda: [*later, *donors.victims(above_share=False)], take, idle)
                if (later := donors.noticed_after(self._late))
                else None
            )
        )

    def _book_past_repellers(self) -> bool:
        """Borrowed workers also go when what is in the way is their anti-affinity or their host port."""
        room, donors, pool = self._room, self._donors, self._pool
        if not pool.peers or room.topology is None:
            return False
        claim = self._claim(0 if self._has_waited_for_a_budget else None)

        def take(worker: WorkerInfo) -> bool:
            if worker.stage == "noticed" or not worker.is_replica:
                return True
            if not donors.is_open(worker, self._right):
                return False
            return donors.notice(worker, claim, above_share=False) if worker.busy else self._remove(worker)

        repellers = room.topology.repellers(pool)
        groups = {tuple(workers): None for name, workers in repellers.items() if name in pool.reach.nodes}
        for group in sorted(groups, key=lambda workers: sum(each.busy for each in workers)):
            checkpoint = room.checkpoint()
            if all(map(take, group)) and self._book_late():
                return True
            donors.undo(checkpoint)
        return False

    def _book_despite_budgets(self) -> bool:
        """Protected workers go when no others would do, and after a second grace."""
        donors, pool = self._donors, self._pool
        wait_s = 0 if self._has_waited_for_a_budget else pool.tenant.grace_s
        search, protected = self._search(self._late + wait_s), donors.protected()
        if (node := search.spare_node()) is None and protected:
            idle = list(donors.idle(self._right, pool))
            despite, plain = self._claim(wait_s), self._claim(0 if self._has_waited_for_a_budget else None)

            def take(worker: WorkerInfo) -> bool:
                if worker in idle:
                    return self._remove(worker)
                return donors.notice(worker, despite if worker in protected else plain, above_share=False)

            node = search.among(lambda: [*donors.victims(above_share=False), *protected], take, idle)
        return self._book(node, self._late + wait_s)

    @property
    def _has_waited_for_a_budget(self) -> bool:
        return self._time < self._pool.tenant.overrides_budgets_until

    def _claim(self, budget_wait_s: float | None) -> RoomClaim:
        pool = self._pool
        grace_s = pool.tenant.grace_s + (budget_wait_s or 0)
        return RoomClaim(pool.key, self._time, grace_s, pool.cause, budget_wait_s=budget_wait_s)

    def _remove(self, worker: WorkerInfo) -> bool:
        return self._donors.yields(worker.pool, self._right, self._pool) and self._donors.give_up(
            worker, self._right
        )

    def _search(self, due: float) -> NodeSearch:
        return NodeSearch(self._room, self._pool, due, self._right.horizon)

    def _book(self, node: NodeInfo | None, due: float) -> bool:
        if node is not None:
            self._room.book(Booking(self._pool, node, due))
        return node is not None

"""Hands out the capacity that no share claims: first to pools with waiting tasks, then to minimums."""

from collections.abc import Callable
from dataclasses import dataclass
from heapq import heapify, heappop, heappush
from itertools import islice

from sublet.controllers.scaler.cache.model import Booking, FeasibleNodes, PoolInfo
from sublet.controllers.scaler.cache.state import GridState
from sublet.controllers.scaler.calendar import EVER, NOW
from sublet.controllers.scaler.scheduling.node_search import NodeSearch
from sublet.controllers.scaler.scheduling.scale_up import GiveSeat
from sublet.controllers.scaler.sizes import fits

_Turn = tuple[bool, bool, list[float], int, int, list[int], float]


@dataclass(eq=False, slots=True)
class Backfill:
    """Lasts for one plan."""

    _state: GridState
    _give_seat: GiveSeat
    _add: Callable[[PoolInfo], bool]
    """Seats or books one more worker of the pool, if it can."""
    _could_add: Callable[[PoolInfo], bool]

    def run(self, barred: Callable[[PoolInfo], bool]) -> None:
        """A `barred` pool gets nothing, because its workers are making way for a reservation."""
        state = self._state
        temporary = self._serve_backlogs(barred)
        for pool in state.dirty.pools:
            while pool.spec.min_replicas and _planned(pool) < pool.min_replicas and self._may_grow(pool):
                if barred(pool) or (node := NodeSearch(state, pool, NOW, EVER).without_victims()) is None:
                    break
                self._give_seat(pool, node)
                state.budget.spend(pool.tenant.name)
        for booking in temporary:
            state.unbook(booking)

    def _serve_backlogs(self, barred: Callable[[PoolInfo], bool]) -> list[Booking]:
        """Return the bookings that last only for this phase.

        They keep one idle worker from being counted twice, and keep a minimum from taking back the first of
        several workers that its pool has given up.
        """
        state, dirty = self._state, self._state.dirty.pools
        has_surplus = any(not p.min_replicas <= p.workers.replicas <= p.sizing.needed for p in dirty)
        if not (has_surplus or state.has_spare()):
            return []

        def asks(pool: PoolInfo) -> bool:
            return _lacks_workers(pool) and (
                has_surplus or fits(pool.size, state.spare(state.capacity, pool.tenant, NOW, EVER))
            )

        if len(pools := list(islice(filter(asks, state.pools), 2))) > 1:
            pools = self._with_prospects(asks)
        return self._grow_in_turns([pool for pool in pools if not barred(pool)]) if pools else []

    def _with_prospects(self, asks: Callable[[PoolInfo], bool]) -> list[PoolInfo]:
        """Most plans have nothing to hand out, and one trial for all similar pools saves asking each."""
        state, is_hopeful = self._state, dict[FeasibleNodes, bool]()
        limited = {pool for pool in state.pools if self._is_limited(pool)}
        for pool in reversed(state.pools):
            if pool.nodes not in is_hopeful and pool not in limited and _lacks_workers(pool):
                is_hopeful[pool.nodes] = asks(pool) and self._could_add(pool)
        if not (limited or any(is_hopeful.values())):
            return []
        return [
            pool for pool in state.pools if (is_hopeful.get(pool.nodes) or pool in limited) and asks(pool)
        ]

    def _grow_in_turns(self, pools: list[PoolInfo]) -> list[Booking]:
        """Where one pool has found nothing, so will similar pools, unless a limit tells them apart."""
        before, exhausted = {pool: set(pool.loans) for pool in pools}, set[FeasibleNodes]()
        turns = [(self._turn(pool), index) for index, pool in enumerate(pools)]
        heapify(turns)
        # The others must not use the turns of a pool that has to wait for the next plan.
        while turns and not self._state.budget.deferred:
            turn, index = heappop(turns)
            pool = pools[index]
            if not _lacks_workers(pool) or (pool.nodes in exhausted and not self._is_limited(pool)):
                continue
            # A pool falls behind when it, its tenant or its department gets a worker.
            if turns and (current := self._turn(pool)) > turn:
                heappush(turns, (current, index))
            elif self._may_grow(pool) and self._add(pool):
                exhausted.clear()
                heappush(turns, (turn, index))
            elif not self._is_limited(pool):
                exhausted.add(pool.nodes)
        return [booking for pool, kept in before.items() for booking in pool.loans if booking not in kept]

    def _turn(self, pool: PoolInfo) -> _Turn:
        """Shares come first, then the teams of a department with unused room, then who has borrowed least."""
        quota, beyond_share = pool.tenant.quota, _planned(pool) - pool.sizing.share
        return (
            beyond_share >= 0,
            quota.parent is None or quota.department_with_room(pool.size) is None,
            quota.turn(self._state.capacity.size),
            -pool.spec.priority,
            beyond_share,
            [-amount for amount in pool.size],
            -quota.weight,
        )

    def _is_limited(self, pool: PoolInfo) -> bool:
        return pool.tenant in self._state.limited or bool(pool.template.peers)

    def _may_grow(self, pool: PoolInfo) -> bool:
        return self._state.budget.allows(pool.tenant.name)


def _lacks_workers(pool: PoolInfo) -> bool:
    return pool.sizing.needed > _planned(pool)


def _planned(pool: PoolInfo) -> int:
    return pool.workers.replicas + len(pool.claims) + len(pool.loans)

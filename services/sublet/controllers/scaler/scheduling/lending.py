"""Lends the room that is being collected for a large worker, rather than keep it empty for hours.

A pool below its share books room as others' workers finish, and what is free of it stays empty meanwhile.

- If only its own tenant's workers keep the large worker outside the reservation, those are drained and the
  room is lent at once. When they have gone the worker is a claim, which takes the room back by notice.
- A borrower can take nothing back, and a pool that only has its turn should not. So it collects for a period,
  and then lends until the workers that it waited for have finished. Each period is twice the last, so one of
  them outlasts any task.
"""

from collections.abc import Iterable, MutableMapping
from dataclasses import dataclass, replace

from sublet.controllers.framework.controller import earliest
from sublet.controllers.scaler.cache.model import PoolInfo, WorkerInfo
from sublet.controllers.scaler.cache.state import GridState
from sublet.controllers.scaler.calendar import EVER, NOW, SOMEDAY
from sublet.controllers.scaler.preemption.victims import CapacityTier, VictimSelector
from sublet.controllers.scaler.scheduling.move_trial import surplus_workers
from sublet.controllers.scaler.scheduling.node_search import NodeSearch
from sublet.controllers.scaler.scheduling.scale_up import ScaleUp
from sublet.controllers.scaler.scheduling.turns import are_equals
from sublet.controllers.scaler.sizes import Size, fits

FIRST_PERIOD_S = 600
LENDING_PERIODS = 8
"""Room is lent for at most so many times as long as it was collected."""


@dataclass(frozen=True, slots=True)
class RoomCollection:
    """How long room has been collected for a pool's next worker. This is stored."""

    since: float
    replicas: int
    period_s: float = FIRST_PERIOD_S
    lent_at: float | None = None
    waits_for: tuple[str, ...] = ()
    """The busy workers that were still in the way when the room was lent."""


class RoomLender:
    def __init__(self, state: GridState, rows: MutableMapping[str, RoomCollection]) -> None:
        self._state = state
        self._rows = rows
        self._pools = {pool: None for pool in state.pools if pool.id in rows}
        self._fitting: list[Size] = []
        """The sizes of worker that fit in the capacity that is free now."""
        self.making_way: set[PoolInfo] = set()
        """The pools that get nothing beyond their share, since it would keep their tenant from a claim."""
        self.due: float | None = None

    def review(self, below: Iterable[PoolInfo], victims: VictimSelector, time: float) -> None:
        """`below` are the pools that are below their share by more than their claims."""
        below = dict.fromkeys(below)
        self.making_way.clear()
        self.due = None
        for pool in self._pools:
            pool.lends_room = False
        for pool in [pool for pool in self._pools if pool not in below]:
            del self._pools[pool], self._rows[pool.id]
        self._fitting = (
            [size for size in self._state.sizes if fits(size, self._state.capacity.free)] if below else []
        )
        for pool in below:
            if pool in self._pools or self._keeps_room_empty(pool):
                self._pools[pool] = None
                before = self._rows.get(pool.id)
                row = self._advance(
                    pool, before or RoomCollection(time, pool.workers.replicas), victims, time
                )
                if row != before:
                    self._rows[pool.id] = row

    def _advance(
        self, pool: PoolInfo, row: RoomCollection, victims: VictimSelector, time: float
    ) -> RoomCollection:
        replicas = pool.workers.replicas
        if replicas > row.replicas and row.lent_at is None:
            row = RoomCollection(time, replicas, max(FIRST_PERIOD_S, row.period_s / 2))
        row = replace(row, replicas=replicas)
        own = self._own_workers_in_the_way(pool, victims, time)
        if row.lent_at is None:
            if not (own or row.since + row.period_s <= time):
                self.due = earliest([self.due, row.since + row.period_s])
                return row
            if not (self._keeps_room_empty(pool) and self._is_wanted(pool)):
                return row
            row = replace(row, lent_at=time, waits_for=_awaited(pool))
        assert row.lent_at is not None
        until = row.lent_at + LENDING_PERIODS * row.period_s
        if not own and (until <= time or self._have_finished(row.waits_for, row.lent_at)):
            self.due = earliest([self.due, time + 2 * row.period_s])
            return RoomCollection(time, replicas, 2 * row.period_s)
        pool.lends_room = True
        self.due = earliest([self.due, None if own else until])
        self.making_way.update(each for each in pool.tenant.pools if own and each.whole is not pool.whole)
        for worker in own:
            if worker.stage.takes_tasks:
                victims.retire(worker, "RoomNeeded")
        return row

    def _keeps_room_empty(self, pool: PoolInfo) -> bool:
        """A quick, necessary test: the pool waits for busy workers, and a smaller worker may fit now."""
        waits = bool(pool.loans) and pool.loans[-1].due == SOMEDAY
        return waits and any(not fits(pool.size, size) for size in self._fitting)

    def _is_wanted(self, pool: PoolInfo) -> bool:
        """Whether another pool with waiting tasks could start a worker, but for this one's loans."""
        state, checkpoint = self._state, self._state.checkpoint()
        others = [
            each
            for each in state.pools
            if each.sizing.needed > each.workers.replicas + len(each.claims)
            if each.tenant is not pool.tenant or not each.tenant.quota.covers(each.size)
            if each is not pool and fits(each.size, state.capacity.free)
        ]
        for loan in [loan for loan in pool.loans if others and loan.due == SOMEDAY]:
            state.unbook(loan)
        is_wanted = any(NodeSearch(state, each, NOW, EVER).without_victims() for each in others)
        state.undo(checkpoint)
        return is_wanted

    def _own_workers_in_the_way(
        self, pool: PoolInfo, victims: VictimSelector, time: float
    ) -> list[WorkerInfo]:
        """The tenant's workers beyond their shares, if without them the pool could book one more claim.

        If that claim had no place, backfill would start these workers again as soon as they had gone.
        An equal pool with waiting tasks only takes turns with this one, and a turn must evict nobody.
        """
        state, tenant = self._state, pool.tenant
        above = [p for p in tenant.pools if p.workers.replicas > p.sizing.share and p.whole is not pool.whole]
        above = [p for p in above if not (p.demand.has_waiting_tasks and are_equals(p, pool))]
        if not (above and any(level.covers(pool.size) for level in tenant.quota.path)):
            return []
        surplus = [worker for each in above for worker in surplus_workers(each, victims)]
        checkpoint, before = state.checkpoint(), victims.accounts.recount().get(pool, 0)
        for worker in surplus:
            state.remove(worker, "RoomNeeded", time)
        scale_up = ScaleUp(state, victims, None, pool, CapacityTier.GUARANTEED, time)
        gains = victims.accounts.recount().get(pool, 0) > before and all(
            scale_up.add() for _ in range(before + 1 - len(pool.claims))
        )
        victims.undo(checkpoint)
        victims.accounts.recount()
        return surplus if gains else []

    def _have_finished(self, keys: tuple[str, ...], lent_at: float) -> bool:
        workers = filter(None, map(self._state.workers.get, keys))
        return bool(keys) and not any(w.busy and w.activity.since <= lent_at for w in workers)


def _awaited(pool: PoolInfo) -> tuple[str, ...]:
    """The workers that must still finish for the booking that is nearest to completion."""
    by_node = [
        tuple(key for key, worker in node.workers.items() if worker.departure and worker.due == SOMEDAY)
        for node in {loan.node: None for loan in pool.loans}
    ]
    return min(filter(None, by_node), key=len, default=())

"""One round of decisions for one grid. `GridPlanner.plan` lists its phases."""

from collections.abc import MutableMapping
from dataclasses import dataclass
from functools import partial

from sublet.controllers.framework.cache import Cache
from sublet.controllers.framework.controller import Now, earliest
from sublet.controllers.framework.messages.scaler import Seat
from sublet.controllers.framework.work_budget import WorkBudget
from sublet.controllers.scaler.cache.grid import GridCache
from sublet.controllers.scaler.cache.model import NodeInfo, PoolInfo
from sublet.controllers.scaler.gangs.allocations import AllocationStore
from sublet.controllers.scaler.gangs.scheduler import GangScheduler
from sublet.controllers.scaler.pod_health.monitor import HealthMonitor
from sublet.controllers.scaler.preemption.victims import VictimSelector
from sublet.controllers.scaler.scheduling.cycle import SchedulingCycle
from sublet.controllers.scaler.scheduling.lending import RoomCollection, RoomLender
from sublet.controllers.scaler.scheduling.moves import WorkerMoves
from sublet.controllers.scaler.scheduling.other_flavors import (
    Caps,
    evicting_needlessly,
    waiting_for_turns,
    without_a_place,
)
from sublet.controllers.scaler.scheduling.relocation import Relocator, StoredNomination
from sublet.controllers.scaler.scheduling.rollout import retire_outdated, serve_rollout_notices
from sublet.controllers.scaler.scheduling.scale_down import drain_surplus, scale_down
from sublet.controllers.scaler.scheduling.shares import ShareUpdater


@dataclass(eq=False)
class GridPlanner:
    """Lasts until the grid's state is rebuilt."""

    grid: GridCache
    _cache: Cache
    shares: ShareUpdater
    _allocations: AllocationStore
    _monitor: HealthMonitor
    _surplus_since: dict[str, list[float]]
    _collections: MutableMapping[str, RoomCollection]
    _nominations: MutableMapping[str, StoredNomination]
    due: float | None = None
    """When the grid must be planned again, even without any input."""

    def __post_init__(self) -> None:
        self.moves = WorkerMoves(self.grid, self._cache)
        self.relocator = Relocator(self.grid.state, self._nominations)
        self._lender = RoomLender(self.grid.state, self._collections)
        self.gangs = GangScheduler(self.grid, self.shares, self._cache, self._allocations)

    def plan(self, now: Now, budget: WorkBudget, *, knows_moves: bool) -> SchedulingCycle:
        """Run the phases in order. Each comment says what holds once its phase is over.

        For a tenant that the budget has deferred, it holds only after the plans that follow at once.
        """
        self.grid.state.budget = budget
        # 1. Timers have fired, failed pods are on their way out, and the capacity is current.
        cycle = self._begin(now)
        # 2. The admitted gangs have quota, and every pool's share is current.
        self.gangs.admit(now.time)
        self.shares.update(now.time)
        # 3. The workers that the balancer moves are on their way out.
        self.moves.start(cycle.victims, now.time, knows_moves=knows_moves)
        # 4. Every claim is still wanted and can be kept, and every victim is still borrowed.
        cycle.cancel_lapsed()
        # 5. The workers that were to go when idle, and are idle, are removed.
        cycle.remove_finished()
        # 6. Claimants, gangs and pools below their share have seats or bookings, as far as nodes have room.
        self._hand_out(cycle, now.time)
        # 7. Workers that cannot be evicted, and leave another no room, are moving to places of their own.
        if cycle.move_workers(self.shares.starving):
            self._hand_out(cycle, now.time)
        self.shares.pass_over(cycle.without_prospects())
        # 8. No capacity is left unused that a waiting task or a minimum could use.
        cycle.backfill()
        # 9. A notice that now serves only another claimant names that claimant.
        cycle.reassign_notices()
        # 10. Holds are draining their nodes, and those that block a claimant have notice.
        gangs_due = self.gangs.finish(cycle.victims, cycle.unmet_claims())
        # 11. Workers that are long idle, beyond a limit or outdated are on their way out.
        retire_at = self._retire_workers(cycle, now)

        timers = self.grid.departures.timers.next_due(), self.grid.nodes.next_due()
        self.due = earliest(
            [
                *timers,
                self.relocator.due,
                self._lender.due,
                gangs_due,
                self.shares.due,
                *retire_at,
            ]
        )
        return cycle

    def _hand_out(self, cycle: SchedulingCycle, time: float) -> None:
        # Each wanted worker inside a reservation has a seat or a booking, unless no eviction would help.
        cycle.reclaim_reservations()
        # No claim goes unmet because its pool has made way for a gang that only borrows.
        if cycle.unplaced and self.gangs.reopen_for(cycle.unplaced):
            cycle.reclaim_reservations()
        # No claim evicts, or goes unmet, for want of room that the reservation has in another flavor.
        if self.grid.flavors.names:
            self._try_other_flavors(cycle, evicting_needlessly(self.grid.state, time), time, may_evict=False)
            self._try_other_flavors(cycle, without_a_place(cycle.unplaced), time, may_evict=True)
        # Each admitted gang has seats or bookings for all its workers, or for none.
        cycle.place_gangs(self.gangs.place)
        # Pools below their fair share have booked the capacity of pools above theirs. Nobody is evicted.
        cycle.rebalance_shares()
        # No pool waits for a sibling's task while it could claim another flavor.
        if self.grid.flavors.names and self._would_shift(caps := waiting_for_turns(self.grid.state), time):
            self._try_other_flavors(cycle, caps, time, may_evict=True)
            cycle.rebalance_shares()

    def _would_shift(self, caps: Caps, time: float) -> bool:
        if caps:
            self.shares.update(time)
        return bool(caps) and self.shares.would_shift(caps)

    def _try_other_flavors(self, cycle: SchedulingCycle, caps: Caps, time: float, *, may_evict: bool) -> None:
        """The caps last only for a moment. The seats and claims that they bring about keep their flavors."""
        if caps:
            if self._would_shift(caps, time):
                self.shares.cap(caps, time)
                cycle.claim_other_flavors(caps, may_evict=may_evict)
                self.shares.cap({}, time)
            cycle.cancel_lapsed()
            cycle.reclaim_reservations()

    def _begin(self, now: Now) -> SchedulingCycle:
        grid = self.grid
        finished = list(grid.just_finished.values())
        grid.just_finished.clear()
        grid.nodes.expire(now.watermark)
        grid.departures.expire(now.watermark)
        self._monitor.reconcile(grid, now)
        grid.nodes.measure_capacity()
        victims, give_seat = VictimSelector(grid.state, now.time), partial(self._give_seat, now.time)
        return SchedulingCycle(
            grid.state,
            victims,
            give_seat,
            self._monitor.seats_to_try,
            finished,
            now.time,
            self.relocator,
            self._lender,
        )

    def _retire_workers(self, cycle: SchedulingCycle, now: Now) -> list[float | None]:
        state, times = self.grid.state, []
        for pool in [pool for pool in state.dirty.pools if pool.is_first]:
            times.append(scale_down(state, pool, cycle.victims, cycle.just_finished, now))
            if pool.shrinks_by_surplus:
                since = self._surplus_since.setdefault(pool.key, [])
                times.append(drain_surplus(pool, cycle.victims, since, now))
            else:
                self._surplus_since.pop(pool.key, None)
            if pool.template.rolling and not (health := self._monitor.health_of(pool.key)).is_failing:
                retire_outdated(pool, self._cache, cycle.victims, health.starts)
            if pool.workers.draining or pool.whole.is_split:
                serve_rollout_notices(self.grid, pool, self._cache, now.time)
        return times

    def _give_seat(self, time: float, pool: PoolInfo, node: NodeInfo) -> None:
        token = self._cache.node_token(pool.spec.token)
        seat = Seat(pool.key, node.name, pool.demand.cause, token, pool.fingerprint, pool.flavor)
        self.moves.on_seat(pool, node)
        self.grid.give_seat(f"seat-{self._allocations.new_id(time)}", seat, time)

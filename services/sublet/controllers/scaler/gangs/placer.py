"""One grid's tasks with a placement, through each round of decisions."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import reduce
from itertools import chain

from sublet.controllers.framework.cache import Cache
from sublet.controllers.framework.messages.gangs import GangAllocation, GangDelay
from sublet.controllers.framework.messages.scaler import Seat
from sublet.controllers.scaler.cache.grid import GridCache
from sublet.controllers.scaler.cache.model import NodeInfo, PoolInfo
from sublet.controllers.scaler.gangs.admission import Admission
from sublet.controllers.scaler.gangs.allotment import Allotment
from sublet.controllers.scaler.gangs.applicant import FIRST_REST_S, Applicant
from sublet.controllers.scaler.gangs.candidates import Candidates
from sublet.controllers.scaler.gangs.crews import Crews
from sublet.controllers.scaler.gangs.holds import Holds, drain_due
from sublet.controllers.scaler.gangs.muster import Muster, bookings_of
from sublet.controllers.scaler.gangs.reclaim import holds_in_the_way, holds_to_reclaim, unclaimed
from sublet.controllers.scaler.gangs.sites import Sites
from sublet.controllers.scaler.gangs.turns import Turns
from sublet.controllers.scaler.gangs.waitlist import Waitlist
from sublet.controllers.scaler.preemption.victims import PriorityTier, VictimSelector
from sublet.controllers.scaler.scheduling.shares import ShareUpdater
from sublet.controllers.scaler.sizes import fits, plus

REST_S = 60
"""After yielding to a claimant, so that the claimant has the room before it is asked for again."""
_COLLECTING = GangDelay("Collecting", "Its room is being collected, as other workers finish or are evicted.")
_NO_ROOM = GangDelay("NoRoom", "The workers on the nodes that suit it cannot be asked to make way.")


class Placer:
    """`admit` comes before a plan, `serve` inside it, and `settle` after it."""

    def __init__(self, grid: GridCache, shares: ShareUpdater, cache: Cache, allocations: Sites) -> None:
        self._grid, self._state, self._shares = grid, grid.state, shares
        self._cache, self._allocations = cache, allocations
        self._holds, self._crews = Holds(grid), Crews(grid, cache)
        self._waitlist, self._candidates = (
            Waitlist(grid, cache, allocations),
            Candidates(grid.nodes, allocations),
        )
        self._musters: list[Muster] = []
        self._turns: Turns
        self._is_at_rest, self._time = False, 0.0
        self.delays: dict[str, GangDelay] = {}
        self.due: float | None = None

    def see(self, gangs: Collection[str]) -> None:
        self._waitlist.see(gangs)
        self._is_at_rest &= not gangs

    def admit(self, time: float) -> None:
        if self._is_at_rest:
            return
        state, cache, waitlist, self._time = self._state, self._cache, self._waitlist, time
        self._drop_broken_allocations()
        if cache.node_tokens:
            self._grid.nodes.request_tokens({gang.token for gang in cache.gangs.values() if gang.token})
            self._grid.nodes.measure_capacity()
        self._shares.update(time)
        granted = [allocation for allocation in self._own_holds().values() if allocation.seated]
        admission = Admission(state, self._shares.demands(), self._crews.committed(granted))
        allotment = Allotment(state, cache, chain(*map(self._holds.nodes_of, granted)), time)
        turns = Turns(cache, self._allocations, self._holds, self._candidates, admission, allotment, time)
        turns.take(waitlist.lines, waitlist.having_turns)
        self._turns, self.delays = turns, turns.delays
        for pool in state.pools:
            self._shares.await_dedicated(pool, turns.awaited[pool])
        holding = {hold: nodes for hold, nodes in allotment.holds.items() if self._may_take(hold, nodes)}
        turns.wake_at += waitlist.give_turns([*holding, *allotment.gangs], time)
        for hold, nodes in holding.items():
            if (allocation := self._allocations.of.get(hold.key)) is None or self._holds.nodes_of(
                allocation
            ) != nodes:
                self._open_allocation(hold, nodes * max(1, hold.per_host))
        self._holds.follow(list(self._own_holds().values()))
        self._musters = [Muster(gang, nodes, state, cache, time) for gang, nodes in allotment.gangs.items()]
        state.gangs = [gang.pool for gang in allotment.gangs]
        for tenant, committed in admission.committed.items():
            self._shares.commit(tenant, committed)

    def reserved_waiting(self) -> Counter[PoolInfo]:
        """By pool, the workers of its gangs that have no seats yet, and may lie inside the reservation."""
        waiting: Counter[PoolInfo] = Counter()
        for gang in (muster.applicant for muster in self._musters):
            if gang in self._turns.reserved and self._waitlist.has(gang):
                waiting[gang.host] += gang.workers
        for key, delay in self.delays.items():
            if delay.reason == "PodFailed" and (failing := self._waitlist.applicants.get(key)):
                waiting[failing.host] += failing.workers
        return waiting

    def serve(self, victims: VictimSelector, tier: PriorityTier) -> None:
        """A gang for which no eviction would make room still waits for its share."""
        stuck_lines = set[str]()
        for muster in self._musters:
            gang = muster.applicant
            if tier is PriorityTier.GUARANTEED and gang not in self._turns.reserved:
                muster.give_up(tier)
            elif self._waitlist.has(gang) and not (tier is PriorityTier.FAIR_SHARE and gang.pool.claims):
                if gang.line not in stuck_lines or bookings_of(gang):
                    self._serve(muster, victims, tier)
                stuck_lines.update([gang.line] if gang.found_no_room else [])
        self._waitlist.follow_bookings()

    def settle(self, victims: VictimSelector, lacking: Mapping[PoolInfo, int]) -> bool:
        """`lacking` are the claimants left short. Returns whether room has come free for another plan."""
        if self._is_at_rest:
            return False
        state, time, allocations_before = self._state, self._time, len(self._allocations.of)
        self._reclaim(lacking)
        self._drop_broken_allocations()
        for key, allocation in self._own_holds().items():
            if not allocation.seated:
                self._holds.drain(allocation, victims, time)
                self._grant(self._waitlist.applicants[key], allocation)
        holds, gangs = list(self._own_holds().values()), [muster.applicant for muster in self._musters]
        self._holds.follow(holds)
        self._holds.pardon_others(holds, time)
        self._waitlist.follow_bookings()
        borrowing = [gang for gang in gangs if gang.pool.loans or self._waits_in_vain(gang)]
        overstayed = [gang for gang in borrowing if gang.overstays(time)]
        times = (
            *self._turns.wake_at,
            *(gang.turn_ends for gang in borrowing),
            *(gang.insists_from for gang in gangs if not gang.pool.loans),
            *map(drain_due, holds),
        )
        self.due = min((due for due in times if due is not None and due > time), default=None)
        if not self._waitlist.applicants:
            self._candidates.forget()
            self._is_at_rest = not (
                state.dedicated or holds or any(any(t.quota.committed) for t in state.tenants)
            )
        return len(self._allocations.of) < allocations_before or bool(overstayed)

    def _serve(self, muster: Muster, victims: VictimSelector, tier: PriorityTier) -> None:
        gang = muster.applicant
        gang.found_no_room = False
        if gang.has_replicas and (nodes := muster.free_nodes(tier)):
            self.delays.pop(gang.key, None)
            self._seat(gang, self._open_allocation(gang, nodes))
        elif muster.book(victims, tier):
            self.delays[gang.key] = _COLLECTING
        else:
            self.delays[gang.key], gang.found_no_room = _NO_ROOM, True
            muster.give_up(tier)

    def _waits_in_vain(self, gang: Applicant) -> bool:
        """Placed tasks on its nodes will end. Whatever else cannot be asked to make way may stay for ever."""
        nodes = (worker.node.name for worker in self._state.dedicated.values() if worker.node)
        return gang.found_no_room and gang.pool.nodes.suitable.keys().isdisjoint(nodes)

    def _own(self) -> dict[str, GangAllocation]:
        return {
            key: allocation
            for key, allocation in self._allocations.of.items()
            if allocation.gang.pool in self._grid.pools
        }

    def _own_holds(self) -> dict[str, GangAllocation]:
        return {
            key: allocation for key, allocation in self._own().items() if allocation.gang.placement.exclusive
        }

    def _may_take(self, hold: Applicant, nodes: list[NodeInfo]) -> bool:
        """It does not go straight on from nodes that it has only just taken."""
        allocation = self._allocations.of.get(hold.key)
        return (
            allocation is None
            or allocation.at + FIRST_REST_S <= self._time
            or self._holds.nodes_of(allocation) == nodes
        )

    def _open_allocation(self, applicant: Applicant, nodes: list[NodeInfo]) -> GangAllocation:
        allocation_id, names = self._allocations.new_id(self._time), tuple(node.name for node in nodes)
        allocation = GangAllocation(
            allocation_id, names, applicant.gang, self._time, beyond_share=applicant.beyond_share
        )
        self._allocations.put(applicant.key, allocation)
        return allocation

    def _grant(self, hold: Applicant, allocation: GangAllocation) -> None:
        """Once the reserver has spoken, there is no going back on it."""
        if self._allocations.grants.get(hold.key) == allocation.id:
            self._seat(hold, replace(allocation, cleared=True))
        else:
            self._allocations.put(
                hold.key, replace(allocation, cleared=hold.has_replicas and self._holds.is_clear(allocation))
            )

    def _seat(self, applicant: Applicant, allocation: GangAllocation) -> None:
        gang, token = applicant.gang, self._cache.node_token(applicant.gang.token)
        for key, node in zip(allocation.seats, allocation.nodes, strict=False):
            self._grid.give_seat(
                key, Seat(gang.pool, node, gang.cause, token, applicant.host.fingerprint), self._time
            )
        self._shares.await_dedicated(applicant.host, applicant.host.sizing.awaited - applicant.workers)
        self._allocations.put(applicant.key, replace(allocation, seated=True, at=self._time))
        self._waitlist.see([applicant.key])

    def _drop_broken_allocations(self) -> None:
        for key, for_a_claimant in self._crews.broken(self._own(), self._time).items():
            self._drop(key, rest=for_a_claimant)

    def _drop(self, key: str, *, rest: bool) -> None:
        self._allocations.drop(key, self._time)
        self._waitlist.see([key])
        if rest and (applicant := self._waitlist.applicants.get(key)):
            applicant.rest(self._time, REST_S)

    def _reclaim(self, lacking: Mapping[PoolInfo, int]) -> None:
        """A hold whose task runs gets notice. Any other yields at once."""
        if not (holds := self._own_holds()):
            return
        gangs = [muster.applicant for muster in self._musters if muster.applicant in self._turns.reserved]
        short = {gang.pool: unclaimed(gang, self._state) for gang in gangs if self._waitlist.has(gang)}
        claimants = holds_to_reclaim(holds, {**lacking, **short}, self._grid.pools, self._holds)
        for applicant, nodes in self._turns.locked_out.items():
            in_the_way = holds_in_the_way(applicant, nodes, holds, self._grid.pools, self._cache)
            claimants = dict.fromkeys(in_the_way, applicant.pool) | claimants
        # A reserved task that comes late in its tenant's line has its turn after others have had theirs.
        committed = reduce(plus, [tenant.quota.committed for tenant in self._state.tenants])
        overbooked = not fits(committed, self._state.capacity.size) and any(self._turns.reserved)
        for key, allocation in holds.items():
            borrows = not allocation.seated and self._waitlist.applicants.get(key) not in self._turns.reserved
            if (key in claimants and not self._cache.gangs[key].running) or (overbooked and borrows):
                self._drop(key, rest=True)
            elif (key in claimants) != (allocation.deadline is not None):
                self._allocations.put(
                    key, self._crews.under_notice(allocation, claimants.get(key), self._time)
                )

"""Schedules one grid's gangs and holds. Each plan calls `admit`, then `place`, then `finish`."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import lru_cache, partial

from sublet.controllers.framework.cache import Cache, CacheChanges
from sublet.controllers.framework.controller import earliest
from sublet.controllers.framework.keys import tenant_of
from sublet.controllers.framework.messages.gangs import GangAllocation, GangDelay
from sublet.controllers.framework.messages.scaler import Seat
from sublet.controllers.scaler.cache.grid import GridCache
from sublet.controllers.scaler.cache.model import NodeInfo, PoolInfo
from sublet.controllers.scaler.gangs.admission import GangAdmission
from sublet.controllers.scaler.gangs.allocations import AllocationStore
from sublet.controllers.scaler.gangs.assignments import NodeAssignments
from sublet.controllers.scaler.gangs.displacement import taken_by_pools
from sublet.controllers.scaler.gangs.feasibility import FeasibilityCache
from sublet.controllers.scaler.gangs.holds import (
    HeldNodes,
    drain_deadline,
    lacking_workers,
    victims_for_gang,
    victims_for_pools,
)
from sublet.controllers.scaler.gangs.own_limits import OwnGangLimits
from sublet.controllers.scaler.gangs.own_pods import OwnGangs
from sublet.controllers.scaler.gangs.pending import FIRST_BACKOFF_S, GangQueue, PendingGang
from sublet.controllers.scaler.gangs.reservation import GangReservation, OpenNodes, book_all, take_free_nodes
from sublet.controllers.scaler.gangs.workers import DedicatedWorkers
from sublet.controllers.scaler.preemption.victims import CapacityTier, VictimSelector
from sublet.controllers.scaler.quota.gangs import GangQuota, is_overcommitted
from sublet.controllers.scaler.scheduling.shares import ShareUpdater

PREEMPTED_BACKOFF_S = 60
"""A preempted gang waits at least this long, so that the claimant gets the capacity first."""
_COLLECTING = GangDelay("Collecting", "Its room is being collected, as other workers finish or are evicted.")
_NO_ROOM = GangDelay("NoRoom", "The workers on the nodes that suit it cannot be asked to make way.")


class GangScheduler:
    def __init__(self, grid: GridCache, shares: ShareUpdater, cache: Cache, store: AllocationStore) -> None:
        self._grid = grid
        self._state = grid.state
        self._shares = shares
        self._cache = cache
        self._store = store
        self._held_nodes = HeldNodes(grid)
        self._workers = DedicatedWorkers(grid, cache)
        self.own = OwnGangs(grid, cache, store)
        self._queue = GangQueue(grid, cache, store, self.own.waiting)
        self._feasibility = FeasibilityCache(grid.nodes, store)
        self._admission: GangAdmission
        self._reservations: dict[PendingGang, GangReservation] = {}
        self._is_idle = False
        """Whether the grid has no gangs at all, so that a plan can skip every step."""
        self._time = 0.0
        self.delays: dict[str, GangDelay] = {}

    def sync(self, changes: CacheChanges) -> None:
        self._queue.sync(changes.gangs)
        self._is_idle &= not changes.gangs
        self.own.sync(changes)

    def pending(self) -> list[PendingGang]:
        return [part for gang in self._queue.pending.values() for part in gang.parts]

    def delays_of_tasks(self) -> dict[str, GangDelay]:
        return {key: delay for key, delay in self.delays.items() if key in self._cache.gangs}

    def pending_as(self, key: str) -> PendingGang | None:
        return self._queue.pending.get(key)

    def admit(self, time: float) -> None:
        """Decide which gangs may collect capacity in this plan, and take their sizes out of the quotas."""
        self._time = time
        self._follow_own_gangs()
        if self._is_idle:
            return
        self._drop_invalid_allocations()
        self._update_capacity()
        self._run_admission()
        self._apply_admission()
        for tenant in self._state.tenants:
            self._shares.commit(tenant, self._admission.quota.committed[tenant.quota])

    def place(self, victims: VictimSelector, tier: CapacityTier) -> None:
        """Seat or book the admitted gangs. One that gets nothing as guaranteed tries again for its share."""
        blocked_shapes = set[tuple[str, str]]()
        for gang, reservation in self._reservations.items():
            if tier is CapacityTier.GUARANTEED and gang not in self._admission.reserved:
                reservation.release(tier)
            elif self.pending_as(gang.key) is gang and not (
                tier is CapacityTier.FAIR_SHARE and gang.stand_in.claims
            ):
                if gang.shape not in blocked_shapes or gang.bookings:
                    self._seat_or_book(gang, victims, tier)
                if gang.unschedulable:
                    blocked_shapes.add(gang.shape)
        self._queue.save_bookings()

    def reopen_for(self, claimants: Collection[PoolInfo]) -> bool:
        return self._queue.reopen_for(claimants)

    def finish(self, victims: VictimSelector, lacking: Mapping[PoolInfo, int]) -> float | None:
        """Advance the holds, and return when to plan again. `lacking` has the claimants that are short."""
        self._end_needless_pauses()
        if self._is_idle:
            return self._time if self._follow_own_gangs() else self.own.next_due()
        allocations_before = len(self._store.by_gang)
        self._preempt_holds(lacking)
        self._drop_invalid_allocations()
        self._drain_and_grant_holds(victims)
        self._queue.save_bookings()
        waiting = [
            g for g in self._reservations if g is g.parts[0] and (g.stand_in.loans or self._is_stuck(g))
        ]
        timed_out = [gang for gang in waiting if gang.check_timeout(self._time, self._feasibility.versions)]
        resumed = self._end_needless_backoffs()
        if not self._queue.pending:
            self._feasibility.clear()
            has_committed = any(any(tenant.quota.committed) for tenant in self._state.tenants)
            self._is_idle = not (self._state.dedicated or self._holds() or has_committed)
        has_freed_capacity = timed_out or len(self._store.by_gang) < allocations_before
        if self._follow_own_gangs() or has_freed_capacity or resumed:
            return self._time
        return earliest([self._next_due(waiting), self.own.next_due()])

    def reserved_waiting(self) -> Mapping[PoolInfo, int]:
        """By pool, the workers of its gangs that have no seats yet, and may lie inside the reservation."""
        waiting: defaultdict[PoolInfo, int] = defaultdict(int)
        for gang in self._reserved_pending():
            waiting[gang.pool] += gang.workers
        for key, delay in self.delays.items():
            if delay.reason == "PodFailed" and (failing := self._queue.pending.get(key)):
                waiting[failing.pool] += failing.workers
        return waiting

    # The steps of `admit`

    def _follow_own_gangs(self) -> bool:
        """Return whether a gang has joined or left the queue."""
        self._queue.sync(changed := self.own.update(self._time))
        self._is_idle &= not changed
        return bool(changed)

    def _drop_invalid_allocations(self) -> None:
        for key, preempted in self._workers.reconcile(self._allocations(), self._time).items():
            self._drop(key, preempted=preempted)

    def _update_capacity(self) -> None:
        """Nodes whose token no pool has count as capacity only while some gang asks for that token."""
        if self._cache.node_tokens:
            self._grid.nodes.request_tokens({gang.token for gang in self._cache.gangs.values() if gang.token})
            self._grid.nodes.measure_capacity()
        self._shares.update(self._time)

    def _run_admission(self) -> None:
        state = self._state
        granted = [hold for hold in self._holds().values() if hold.seated]
        tenants = [tenant.quota for tenant in state.tenants]
        demands = dict(zip(tenants, self._shares.demands(), strict=True))
        committed = dict.fromkeys(tenants, state.nothing)
        quota = GangQuota(
            state.capacity.size, demands, committed, lru_cache(None)(partial(taken_by_pools, state))
        )
        self._workers.commit_to(quota, granted)
        taken = (node for hold in granted for node in self._held_nodes.nodes_of(hold))
        assignments = NodeAssignments(state, self._cache, taken, self._time)
        limits = OwnGangLimits(state, self._cache, self._time)
        self._admission = GangAdmission(
            self._store, self._held_nodes, self._feasibility, quota, assignments, limits, state, self._time
        )
        self._admission.run(self._queue)
        limits.apply()
        self.delays = self._admission.delays
        for pool in state.pools:
            self._shares.await_dedicated(pool, self._admission.awaited[pool])

    def _apply_admission(self) -> None:
        """Lock the nodes of each admitted hold, and start a reservation for each other admitted gang."""
        assignments = self._admission.assignments
        holds = {hold: nodes for hold, nodes in assignments.holds.items() if self._may_lock(hold, nodes)}
        self._admission.retry_at += self._queue.set_admitted([*holds, *assignments.gangs], self._time)
        for hold, nodes in holds.items():
            allocation = self._store.by_gang.get(hold.key)
            if allocation is None or self._held_nodes.nodes_of(allocation) != nodes:
                self._allocate(hold, nodes * max(1, hold.workers_per_node))
        self._held_nodes.sync(self._holds().values())
        self._reservations = {}
        open_nodes: dict[int, OpenNodes] = {}
        for gang, unlocked in assignments.gangs.items():
            gang.stand_in.in_gang_with = [part.stand_in for part in gang.parts]
            if id(unlocked) not in open_nodes:
                open_nodes[id(unlocked)] = OpenNodes.of(gang, unlocked)
            self._reservations[gang] = GangReservation(
                gang, open_nodes[id(unlocked)], self._state, self._time
            )
        self._state.gangs = [gang.stand_in for gang in assignments.gangs]

    def _may_lock(self, hold: PendingGang, nodes: list[NodeInfo]) -> bool:
        """A hold that would leave nodes that it has only just locked backs off instead, to avoid livelock."""
        current = self._store.by_gang.get(hold.key)
        if current is None or current.at + FIRST_BACKOFF_S <= self._time:
            return True
        return self._held_nodes.nodes_of(current) == nodes

    # The step of `place`

    def _seat_or_book(self, gang: PendingGang, victims: VictimSelector, tier: CapacityTier) -> None:
        # The part that has the least choice of nodes goes first, and otherwise the one with the largest pods.
        parts = sorted(gang.parts, key=lambda p: (len(p.stand_in.nodes.open), [-n for n in p.pool.size]))
        reservations = [self._reservations[part] for part in parts]
        gang.unschedulable = False
        is_evaluated = (select := gang.spec.placement.select) is None or select in self._store.matches
        if is_evaluated and gang.fits_max_replicas and (nodes := take_free_nodes(reservations, tier)):
            self.delays.pop(gang.key, None)
            self._seat(gang, self._allocate(gang, [node for part in gang.parts for node in nodes[part]]))
        elif book_all(reservations, victims, tier):
            self.delays[gang.key] = _COLLECTING
        else:
            self.delays[gang.key] = _NO_ROOM
            gang.unschedulable = True
            for reservation in reservations:
                reservation.release(tier)

    # The steps of `finish`

    def _preempt_holds(self, lacking: Mapping[PoolInfo, int]) -> None:
        """End the borrowed holds that block a claimant. One whose task runs gets notice first."""
        if not (holds := self._holds()):
            return
        short = {gang.stand_in: lacking_workers(gang, self._state) for gang in self._reserved_pending()}
        claimants = victims_for_pools(holds, {**lacking, **short}, self._held_nodes)
        for gang, nodes in self._admission.locked_out.items():
            for key in victims_for_gang(holds, gang, nodes, self._held_nodes):
                claimants.setdefault(key, gang.stand_in)
        # A reserved gang that is late in its tenant's queue may be admitted after others have borrowed.
        reserved = self._admission.reserved
        quotas = [tenant.quota for tenant in self._state.tenants]
        overcommitted = reserved and is_overcommitted(quotas, self._state.capacity.size)
        for key, hold in holds.items():
            borrows = not hold.seated and self._queue.pending.get(key) not in reserved
            if (key in claimants and not self._cache.gangs[key].running) or (overcommitted and borrows):
                self._drop(key, preempted=True)
            elif (key in claimants) != (hold.deadline is not None):
                self._store.put(key, self._workers.set_notice(hold, claimants.get(key), self._time))

    def _drain_and_grant_holds(self, victims: VictimSelector) -> None:
        for key, hold in self._holds().items():
            if hold.seated:
                continue
            self._held_nodes.drain(hold, victims, self._time)
            gang = self._queue.pending[key]
            # The reserver has announced its grant, so that stands even if the nodes are no longer clear.
            if self._store.grants.get(key) == hold.id:
                self._seat(gang, replace(hold, cleared=True))
            else:
                cleared = gang.fits_max_replicas and self._held_nodes.is_clear(hold)
                self._store.put(key, replace(hold, cleared=cleared))
        holds = self._holds().values()
        self._held_nodes.sync(holds)
        self._held_nodes.withdraw_stale_notices(holds, self._time)

    def _end_needless_backoffs(self) -> bool:
        """Let a gang try again if its room is unwanted, or if it was stuck and the nodes have changed."""
        resumed, lacking_room = False, set[tuple[str, str]]()
        for gang in self._admission.backing_off:
            if gang.min_backoff_until <= self._time and gang.shape not in lacking_room:
                nodes = self._feasibility.of(gang, self._time).nodes
                has_new_nodes = gang.stuck_on not in (None, self._feasibility.versions)
                if has_new_nodes or gang.fits_unwanted(nodes, self._state):
                    gang.end_backoff()
                    resumed = True
                else:
                    lacking_room.add(gang.shape)
        return resumed

    def _end_needless_pauses(self) -> None:
        """A tenant pauses after a turn beyond its share only while other tenants still lack workers."""
        store = self._store
        beyond = (tenant_of(key) for key, each in store.by_gang.items() if each.beyond_share and each.seated)
        if pausing := {*store.not_overdue_until, *beyond}:
            waiting = {p.tenant.name for p in self._state.pools if p.sizing.needed > p.workers.replicas}
            for tenant in self._state.tenants:
                if tenant.name in pausing and waiting <= {tenant.name}:
                    store.end_pause(tenant.name)

    def _is_stuck(self, gang: PendingGang) -> bool:
        """Whether the gang could wait for ever. If other gangs are on its nodes, those at least will end."""
        nodes = (worker.node.name for worker in self._state.dedicated.values() if worker.node)
        return gang.unschedulable and gang.stand_in.nodes.suitable.keys().isdisjoint(nodes)

    def _next_due(self, waiting: list[PendingGang]) -> float | None:
        times = (
            *self._admission.retry_at,
            *self._admission.own_limits.retry_at,
            *(gang.timeout_at or math.inf for gang in waiting),
            *(gang.may_relocate_at for gang in self._reservations if not gang.stand_in.loans),
            *map(drain_deadline, self._holds().values()),
        )
        return min((due for due in times if self._time < due < math.inf), default=None)

    # Shared by the steps

    def _allocations(self) -> dict[str, GangAllocation]:
        """Those of tasks. `OwnGangs` looks after the others."""
        of_tasks = ((key, each) for key, each in self._store.by_gang.items() if not each.gang.members)
        return {key: each for key, each in of_tasks if each.gang.pool in self._grid.pools}

    def _holds(self) -> dict[str, GangAllocation]:
        return {key: each for key, each in self._allocations().items() if each.gang.placement.exclusive}

    def _reserved_pending(self) -> list[PendingGang]:
        return [g for g in self._reservations if g in self._admission.reserved and g in self._queue]

    def _allocate(self, gang: PendingGang, nodes: list[NodeInfo]) -> GangAllocation:
        names = tuple(node.name for node in nodes)
        new_id = self._store.new_id(self._time)
        spec = self.own.waiting.get(gang.key, gang.spec)
        allocation = GangAllocation(new_id, names, spec, self._time, beyond_share=gang.beyond_share)
        self._store.put(gang.key, allocation)
        return allocation

    def _seat(self, gang: PendingGang, allocation: GangAllocation) -> None:
        token = self._cache.node_token(gang.spec.token)
        pools, members = (
            [part.pool for part in gang.parts for _ in range(part.workers)],
            iter(gang.spec.members),
        )
        for key, node, pool in zip(allocation.seats, allocation.nodes, pools, strict=False):
            seat = Seat(
                pool.key, node, gang.spec.cause, token, pool.fingerprint, pool.flavor, next(members, None)
            )
            self._grid.give_seat(key, seat, self._time)
        for part in gang.parts:
            self._shares.await_dedicated(part.pool, part.pool.sizing.awaited - part.workers)
        self._store.put(gang.key, replace(allocation, seated=True, at=self._time))
        self._queue.sync([gang.key])

    def _drop(self, key: str, *, preempted: bool) -> None:
        self._store.drop(key, self._time)
        self._queue.sync([key])
        if preempted and (gang := self._queue.pending.get(key)):
            gang.back_off(self._time, PREEMPTED_BACKOFF_S)

"""Collects capacity for all of a gang's workers, and chooses their nodes once all of it is free.

A gang has a booking for every worker or for none. A booking waits only for workers that are already leaving,
so two gangs can never deadlock by each holding a part of what the other needs.
"""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from heapq import nlargest
from itertools import islice
from typing import NamedTuple, Self

from sublet.controllers.scaler.cache.free_nodes import NodeRank
from sublet.controllers.scaler.cache.model import Booking, NodeInfo, PoolInfo, WorkerInfo
from sublet.controllers.scaler.cache.state import GridState
from sublet.controllers.scaler.calendar import NOW
from sublet.controllers.scaler.gangs.displacement import Displacement
from sublet.controllers.scaler.gangs.pending import Nodes, PendingGang
from sublet.controllers.scaler.preemption.victims import CapacityTier, VictimSelector
from sublet.controllers.scaler.scheduling.move_trial import MoveTrial
from sublet.controllers.scaler.scheduling.node_search import NodeSearch
from sublet.controllers.scaler.scheduling.scale_up import ScaleUp
from sublet.controllers.scaler.sizes import fits, how_many, times

MAX_DOMAINS = 16
"""How many of the hosts or zones that could hold a gang one plan tries. The emptiest come first."""


class OpenNodes(NamedTuple):
    """The nodes of an admitted gang that no hold has. Gangs that ask for the same share these."""

    by_name: Nodes
    domains: list[Nodes]

    @classmethod
    def of(cls, gang: PendingGang, nodes: Nodes) -> Self:
        by_name = {name: node for name, node in nodes.items() if not node.held}
        return cls(by_name, gang.domains(by_name))


class GangReservation:
    """Lasts for one plan."""

    def __init__(self, gang: PendingGang, nodes: OpenNodes, state: GridState, time: float) -> None:
        self.gang = gang
        self.state = state
        self.time = time
        self._pinned: set[PoolInfo] = set()
        """The pools whose reserved workers would have no place if they made way for the gang."""
        gang.stand_in.nodes.open, self._domains = nodes
        for booking in gang.bookings:
            if nodes.by_name.get(booking.node.name) is not booking.node:
                state.unbook(booking)

    def take_free_nodes(self, tier: CapacityTier) -> list[NodeInfo] | None:
        """If all the workers fit now, release their bookings and return a node for each."""
        state = self.state
        pool = self.gang.stand_in
        checkpoint = state.checkpoint()
        self.gang.release_bookings(state)
        whole = times(pool.size, self.gang.workers)
        spares = (state.spare(scope, pool.tenant, NOW, tier.horizon) for scope in state.scopes(pool, None))
        if all(fits(whole, spare) for spare in spares):
            packings = filter(None, (self._pack(domain, tier.horizon) for domain in self._domains))
            if fullest := min(
                packings, key=lambda nodes: (self._rank(nodes[-1]), nodes[0].free), default=None
            ):
                return fullest
        state.undo(checkpoint)
        return None

    def book(self, victims: VictimSelector, tier: CapacityTier) -> bool:
        """Get every worker a booking in this tier. If that is impossible, change nothing and return false."""
        checkpoint = self.state.checkpoint()
        own = self._bookings(tier)
        begun = next((each for each in self._domains if own[0].node.name in each), None) if own else None
        if begun and self._book_in(begun, victims, tier, relocate=bool(self.gang.vacated)):
            return True
        emptiest = nlargest(MAX_DOMAINS, self._domains, key=self._free_seats)
        emptiest.sort(key=lambda domain: min(map(self._rank, domain.values())))
        for relocate in (False, True):
            for domain in emptiest:
                self.gang.release_bookings(self.state)
                if self._book_in(domain, victims, tier, relocate=relocate):
                    return True
        victims.undo(checkpoint)
        return False

    def release(self, tier: CapacityTier) -> None:
        for booking in list(self._bookings(tier)):
            self.state.unbook(booking)

    def _pack(self, domain: Nodes, horizon: float) -> list[NodeInfo] | None:
        """Fill scarce nodes last, and otherwise the fullest first, so that empty ones stay whole."""
        gang = self.gang
        fitting = [node for node in domain.values() if fits(gang.pool.size, node.free)]
        spares = [(self._rank(node), node.spare(NOW, horizon), node.name) for node in fitting]
        seats = (domain[name] for _, spare, name in sorted(spares) for _ in range(gang.workers_in(spare)))
        nodes = list(islice(seats, gang.workers))
        return nodes if len(nodes) == gang.workers else None

    def _rank(self, node: NodeInfo) -> NodeRank:
        return self.state.free_nodes.rank(self.gang.pool, node)

    def _bookings(self, tier: CapacityTier) -> list[Booking]:
        return self.gang.stand_in.claims if tier is CapacityTier.GUARANTEED else self.gang.stand_in.loans

    def _free_seats(self, domain: Nodes) -> int:
        return sum(self.gang.workers_in(node.free) for node in domain.values())

    def _book_in(self, domain: Nodes, victims: VictimSelector, tier: CapacityTier, *, relocate: bool) -> bool:
        gang, state, checkpoint = self.gang, self.state, self.state.checkpoint()
        apart = gang.spec.placement.topology == "DifferentHosts"
        relocate = relocate and gang.may_relocate_at <= self.time
        scale_up = _GangScaleUp(
            state, victims, None, gang.stand_in, tier, self.time, domain, apart, relocate, self._pinned
        )
        scale_up.expedite(thorough=True)
        if not all(scale_up.add() for _ in range(gang.workers - len(gang.bookings))):
            victims.undo(checkpoint)
            return False
        relocated = [worker for worker in dict.fromkeys(scale_up.relocated) if worker.departure]
        if relocated and not self._vacate(relocated):
            victims.undo(checkpoint)
            return self._book_in(domain, victims, tier, relocate=relocate)
        return True

    def _vacate(self, relocated: list[WorkerInfo]) -> bool:
        """Keep these workers' pools off the booked nodes. If some would have no place, pin those instead."""
        gang = self.gang
        seats = Counter(booking.node for booking in gang.bookings)
        held = {node for node in self.state.nodes.values() if node.held}
        booked = {node: times(gang.pool.size, count) for node, count in seats.items()}
        displacement = Displacement(gang.pool.tenant.quota, held, booked)
        if stranded := displacement.stranded(w for w in relocated if w.pool.tenant is not gang.pool.tenant):
            self._pinned |= stranded
            return False
        gang.vacated |= {(worker.pool.key, node.name) for worker in relocated for node in seats}
        gang.vacated -= displacement.destinations
        # Workers that moved away for the gang may claim the capacity again, which could livelock.
        gang.may_relocate_at = self.time + gang.next_backoff_s()
        return True


def take_free_nodes(parts: list[GangReservation], tier: CapacityTier) -> dict[PendingGang, list[NodeInfo]]:
    """If all the parts of a gang fit now, release their bookings and return the nodes of each."""
    state, found = parts[0].state, dict[PendingGang, list[NodeInfo]]()
    checkpoint = state.checkpoint()
    for part in parts[1:]:
        part.gang.release_bookings(state)
    for part in parts:
        if (nodes := part.take_free_nodes(tier)) is None:
            state.undo(checkpoint)
            return {}
        found[part.gang] = nodes
        # These bookings keep the later parts out of this one's room.
        for node in () if part is parts[-1] else nodes:
            state.book(Booking(part.gang.stand_in, node, NOW))
    for part in parts:
        part.gang.release_bookings(state)
    return found


def book_all(parts: list[GangReservation], victims: VictimSelector, tier: CapacityTier) -> bool:
    """Book all the parts of a gang in this tier. If that is impossible, change nothing and return false."""
    state = parts[0].state
    checkpoint = state.checkpoint()
    if all(part.book(victims, tier) for part in parts):
        return True
    victims.undo(checkpoint)
    return False


@dataclass(eq=False)
class _GangScaleUp(ScaleUp):
    """Books as for any pool, but within one topology domain, and never seats a single worker.

    With `_may_relocate`, it also drains workers that are within their share, if they can run on other nodes.
    """

    _domain: Nodes
    _one_per_node: bool
    _may_relocate: bool
    _pinned: Collection[PoolInfo]
    relocated: list[WorkerInfo] = field(default_factory=list)

    def add(self) -> bool:
        return super().add() or (self._reclaims and self._may_relocate and self._move_idle())

    def _move_idle(self) -> bool:
        """A reserved gang may need borrowers to be evicted and idle workers to move, on one node."""
        victims, checkpoint = self._victims, self._state.checkpoint()
        vacancy = MoveTrial(self._state, victims, self._time).make_room(self._pool, self._tier)
        victims.undo(checkpoint)
        if vacancy is None or any(worker.busy or worker.pool in self._pinned for worker in vacancy.movers):
            return False
        self._misses.clear()
        return all(map(self._relocate, vacancy.movers)) and super().add()

    def _search(self, due: float) -> NodeSearch:
        self._pool.nodes.open = self._domain
        if self._one_per_node:
            taken = {booking.node for booking in self._bookings}
            self._pool.nodes.open = {name: node for name, node in self._domain.items() if node not in taken}
        return super()._search(due)

    def _preempt_busy(self, search: NodeSearch) -> NodeInfo | None:
        node = super()._preempt_busy(search)
        # If a node fits and only the grid lacks capacity, relocated workers would just take it back.
        if node is None and self._may_relocate and not self._reclaims and search.fitting_node() is None:
            return search.with_victims(self._movable_workers, self._relocate)
        return node

    def _movable_workers(self) -> Iterator[WorkerInfo]:
        workers = [
            worker
            for node in self._pool.nodes.open.values()
            for worker in node.workers.values()
            if not (worker.departure or worker.allocation) and self._may_move(worker.pool, node)
        ]
        workers.sort(key=lambda w: (w.busy, w.pool.tenant is not self._pool.tenant, w.activity.since))
        return filter(self._victims.is_candidate, workers)

    def _may_move(self, pool: PoolInfo, node: NodeInfo) -> bool:
        if pool in self._pinned:
            return False
        fits_elsewhere = pool.nodes.max_workers - how_many(pool.size, node.size) >= pool.sizing.share
        return fits_elsewhere or pool.tenant.quota.yields_to(self._pool.tenant.quota, pool.size)

    def _relocate(self, worker: WorkerInfo) -> bool:
        self.relocated.append(worker)
        return self._victims.drain(worker) if worker.busy else self._victims.preempt_idle(worker, self._tier)

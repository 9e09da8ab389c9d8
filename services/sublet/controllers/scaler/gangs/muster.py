"""Collects room for all of a gang's workers, and names their nodes once it is all free.

A gang has a booking for every worker, or for none. Its bookings wait only for workers that are on their way
out, so two gangs can never each hold a part of what the other needs.
"""

from collections.abc import Iterator
from heapq import nlargest
from itertools import islice

from sublet.controllers.framework.cache import Cache
from sublet.controllers.scaler.cache.model import Booking, NodeInfo, PoolInfo, WorkerInfo
from sublet.controllers.scaler.cache.state import GridState
from sublet.controllers.scaler.calendar import NOW
from sublet.controllers.scaler.gangs.applicant import Applicant, Nodes
from sublet.controllers.scaler.preemption.victims import PriorityTier, VictimSelector
from sublet.controllers.scaler.scheduling.node_search import NodeSearch
from sublet.controllers.scaler.scheduling.scale_up import ScaleUp
from sublet.controllers.scaler.sizes import fits, how_many, times

DOMAINS_TRIED = 16
"""Of the hosts or zones that could hold a gang, in one plan. The emptiest come first."""


class Muster:
    """Lasts for one plan."""

    def __init__(
        self, applicant: Applicant, nodes: Nodes, state: GridState, cache: Cache, time: float
    ) -> None:
        self.applicant, self._state, self._time = applicant, state, time
        nodes = {name: node for name, node in nodes.items() if not node.held}
        applicant.pool.nodes.open = nodes
        self.domains = applicant.domains(nodes, cache)
        for booking in bookings_of(applicant):
            if nodes.get(booking.node.name) is not booking.node:
                state.unbook(booking)

    def free_nodes(self, tier: PriorityTier) -> list[NodeInfo] | None:
        """A node for each worker, if all can be seated now. Its bookings are then given up."""
        state, pool, checkpoint = self._state, self.applicant.pool, self._state.checkpoint()
        give_up_bookings(self.applicant, state)
        whole = times(pool.size, self.applicant.workers)
        spares = (state.spare(scope, pool.tenant, NOW, tier.horizon) for scope in state.scopes(pool, None))
        if all(fits(whole, spare) for spare in spares):
            seatings = filter(None, (self._seating(domain, tier.horizon) for domain in self.domains))
            if fullest := min(seatings, key=lambda nodes: nodes[0].free, default=None):
                return fullest
        state.undo(checkpoint)
        return None

    def _seating(self, domain: Nodes, horizon: float) -> list[NodeInfo] | None:
        """The fullest nodes first, so that empty ones stay whole."""
        applicant, size = self.applicant, self.applicant.pool.size
        spares = sorted((n.spare(NOW, horizon), name) for name, n in domain.items() if fits(size, n.free))
        seats = (domain[name] for spare, name in spares for _ in range(applicant.room_for(spare)))
        nodes = list(islice(seats, applicant.workers))
        return nodes if len(nodes) == applicant.workers else None

    def book(self, victims: VictimSelector, tier: PriorityTier) -> bool:
        """See that every worker has a booking with this right, or else leave all as it was."""
        applicant, state, checkpoint = self.applicant, self._state, self._state.checkpoint()
        own = self._bookings(tier)
        begun = next((each for each in self.domains if own[0].node.name in each), None) if own else None
        if begun and self._book_in(begun, victims, tier, insist=bool(applicant.made_way)):
            return True
        emptiest = nlargest(DOMAINS_TRIED, self.domains, key=self._free_seats)
        for insist in (False, True) if tier is PriorityTier.FAIR_SHARE else (False,):
            for domain in emptiest:
                give_up_bookings(applicant, state)
                if self._book_in(domain, victims, tier, insist=insist):
                    return True
        victims.undo(checkpoint)
        return False

    def give_up(self, tier: PriorityTier) -> None:
        for booking in list(self._bookings(tier)):
            self._state.unbook(booking)

    def _bookings(self, tier: PriorityTier) -> list[Booking]:
        return self.applicant.pool.claims if tier is PriorityTier.GUARANTEED else self.applicant.pool.loans

    def _free_seats(self, domain: Nodes) -> int:
        return sum(self.applicant.room_for(node.free) for node in domain.values())

    def _book_in(self, domain: Nodes, victims: VictimSelector, tier: PriorityTier, *, insist: bool) -> bool:
        applicant, checkpoint = self.applicant, self._state.checkpoint()
        insist = insist and applicant.insists_from <= self._time
        scale_up = _GangGrowth(self._state, victims, applicant, domain, tier, self._time, insist)
        scale_up.expedite(thorough=True)
        if all(scale_up.add() for _ in range(applicant.workers - len(bookings_of(applicant)))):
            pools = {worker.pool.key for worker in scale_up.asked if worker.departure}
            applicant.made_way |= {
                (pool, each.node.name) for pool in pools for each in bookings_of(applicant)
            }
            if scale_up.asked:
                applicant.has_insisted(self._time)
            return True
        victims.undo(checkpoint)
        return False


def bookings_of(applicant: Applicant) -> list[Booking]:
    return [*applicant.pool.claims, *applicant.pool.loans]


def give_up_bookings(applicant: Applicant, state: GridState) -> None:
    for booking in bookings_of(applicant):
        state.unbook(booking)


class _GangGrowth(ScaleUp):
    """Books as for any pool, within a topology, and never seats one worker alone.

    If it `insists`, workers that are within their share also make way, as they finish, to run elsewhere.
    """

    def __init__(
        self,
        state: GridState,
        victims: VictimSelector,
        gang: Applicant,
        nodes: Nodes,
        tier: PriorityTier,
        time: float,
        insists: bool,
    ) -> None:
        super().__init__(state, victims, lambda pool, node: None, gang.pool, tier, time)
        self._applicant, self._domain, self._insists = gang, nodes, insists
        self.asked: list[WorkerInfo] = []

    def _seat(self, *, its_own: bool = False) -> bool:
        return False

    def _search(self, due: float) -> NodeSearch:
        self._pool.nodes.open = self._domain
        if self._applicant.gang.placement.topology == "DifferentHosts":
            taken = {booking.node for booking in self._bookings}
            self._pool.nodes.open = {name: node for name, node in self._domain.items() if node not in taken}
        return super()._search(due)

    def _preempt_busy(self, search: NodeSearch) -> NodeInfo | None:
        node = super()._preempt_busy(search)
        # If it is only the grid that lacks room, those who moved would just take it back.
        if node is None and self._insists and search.fitting_node() is None:
            return search.with_victims(self._movable_workers, self._ask)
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
        tenant, elsewhere = pool.tenant, pool.nodes.max_workers - how_many(pool.size, node.size)
        return tenant.quota.yields_to(self._pool.tenant.quota, pool.size) or elsewhere >= pool.sizing.share

    def _ask(self, worker: WorkerInfo) -> bool:
        self.asked.append(worker)
        return self._victims.drain(worker) if worker.busy else self._victims.preempt_idle(worker, self._tier)

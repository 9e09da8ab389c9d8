"""Finds the workers whose move to other nodes would make room for a worker that no eviction can place.

The trial removes them as if they had finished their tasks, books the waiting worker, and then books a place
for each of them. Only if all of that succeeds may they move.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from typing import NamedTuple

from sublet.controllers.framework.resources import UNLIMITED
from sublet.controllers.scaler.cache.model import Booking, NodeInfo, PoolInfo, WorkerInfo
from sublet.controllers.scaler.cache.state import GridState
from sublet.controllers.scaler.calendar import EVER, FOR_CLAIMS, SOMEDAY
from sublet.controllers.scaler.preemption.victims import CapacityTier, VictimSelector, would_get_it_back
from sublet.controllers.scaler.quota.claims import TrialUsage
from sublet.controllers.scaler.quota.tenant import TenantQuota
from sublet.controllers.scaler.scheduling.scale_up import ScaleUp
from sublet.controllers.scaler.sizes import Size, at_least_zero, fits, minus, plus, total

MAX_NODES = 8
"""How many nodes with different workers in the way are tried for one waiting worker."""
_LAST_CLAIM = FOR_CLAIMS / 2
"""A time after every real claim, which a claimant's search still respects."""


class Vacancy(NamedTuple):
    """The node on which a waiting worker will have room, once these workers have gone."""

    node: NodeInfo
    movers: list[WorkerInfo]
    places: Sequence[tuple[WorkerInfo, Booking]] = ()
    """Where each worker goes that moves for a borrower. It must evict nobody there, so the place is kept."""

    def still_in_use(self) -> set[NodeInfo]:
        """The nodes of the places that borrowers beyond their share have yet to leave."""
        return {place.node for _, place in self.places if place.due == SOMEDAY}


@dataclass(eq=False)
class MoveTrial:
    """Lasts for one plan. It leaves its changes in the state, so that no place is counted twice.

    The caller takes a checkpoint first, takes all trials back with `undo`, and retires the movers.
    """

    _state: GridState
    _victims: VictimSelector
    _time: float
    _finished: Collection[WorkerInfo] = ()
    """The workers that have just finished a task, and so are likely to finish the next one soon."""

    def make_room(self, pool: PoolInfo, tier: CapacityTier) -> Vacancy | None:
        """Make room for one more worker of the pool, which may be a gang's stand-in."""
        for vacancy in islice(self._vacancies(pool, tier), MAX_NODES):
            for movers in self._with_surplus(pool, vacancy.movers):
                checkpoint = self._state.checkpoint()
                if found := self._try(pool, tier, vacancy.node, movers):
                    return found
                self.undo(checkpoint)
        return None

    def _try(
        self, pool: PoolInfo, tier: CapacityTier, node: NodeInfo, movers: list[WorkerInfo]
    ) -> Vacancy | None:
        staying, reclaims = pool.whole.staying, tier is CapacityTier.GUARANTEED
        account = self._victims.accounts.of_claim(pool, len(pool.claims))
        there = [worker for worker in node.workers.values() if worker.stage.is_preemptible]
        have_gone = all(self._victims.remove(worker, "RoomNeeded", tier) for worker in movers)
        if not (have_gone and self._book(pool, tier)):
            return None
        kept = account.used_after_notices
        with hiding([(node, node.size), *(self._turns_about_to_begin() if reclaims else ())]):
            places = self._book_places(movers, tier)
            if places is None or (reclaims and not self._rehouse(there)):
                return None
            if self._outruns_its_places(vacancy := Vacancy(node, movers, places)):
                return None
        # A department gains nothing by a move that costs it another worker, whose team would claim again.
        if reclaims and account.children and account.used_after_notices != kept:
            return None
        # A Pool gains nothing if a mover takes the place of one of its other workers.
        return vacancy if pool.whole.staying == staying else None

    def _turns_about_to_begin(self) -> list[tuple[NodeInfo, Size]]:
        """A claim overrules such a loan, but a mover's would come when the borrower has its seat."""
        return [
            (loan.node, pool.size)
            for pool in self._state.dirty.pools
            for loan in pool.loans
            if loan.node in pool.nominated_nodes and not pool.whole.replicas
            if not any(worker.busy and worker.departure for worker in loan.node.workers.values())
        ]

    def _rehouse(self, were_there: list[WorkerInfo]) -> bool:
        """Book places for the displaced workers that only their teams' other pools make borrowed.

        Each would soon be a claim itself, and without a place the two claims would displace each other.
        """
        for pool, count in Counter(
            worker.pool for worker in were_there if not worker.stage.is_preemptible
        ).items():
            team = pool.tenant.quota
            reserved = min(pool.sizing.covered, team.reserved_workers(pool.size) * team.covers(pool.size))
            owed = min(count, reserved - pool.workers.staying - len(pool.claims) - len(pool.loans))
            if not all(self._book(pool, CapacityTier.GUARANTEED) for _ in range(owed)):
                return False
        return True

    def _outruns_its_places(self, vacancy: Vacancy) -> bool:
        """Whether a reserved mover's claim would evict, since its place is free later than that is due."""
        going = Counter(worker.pool for worker, _ in vacancy.places)
        if not going or vacancy.still_in_use():
            return False
        claimable = self._victims.accounts.recount()
        claims = {pool: min(n, claimable.get(pool, 0) - len(pool.claims)) for pool, n in going.items()}
        return would_evict(self._state, self._victims, claims, self._time)

    def undo(self, checkpoint: int) -> None:
        self._victims.undo(checkpoint)
        self._victims.accounts.recount()

    def _vacancies(self, pool: PoolInfo, tier: CapacityTier) -> Iterator[Vacancy]:
        """Judge nodes by sizes alone. The best needs the fewest more busy workers to be drained."""
        nodes = (node for node in pool.nodes.open.values() if fits(pool.size, node.size))
        on_nodes = (self._vacancies_on(node, pool, tier) for node in nodes)
        by_node = [(best, others) for others in on_nodes if (best := next(others, None))]

        def cost(vacancy: Vacancy) -> tuple[int, int, int, str]:
            new = [worker for worker in vacancy.movers if not worker.stage.is_draining]
            working = sum(worker.activity.is_working for worker in vacancy.movers)
            return sum(worker.busy for worker in new), working, len(new), vacancy.node.name

        seen = set()
        by_node.sort(key=lambda ways: cost(ways[0]))
        for vacancy in chain.from_iterable(chain([best], others) for best, others in by_node):
            if (kind := tuple(worker.pool for worker in vacancy.movers)) not in seen:
                seen.add(kind)
                yield vacancy

    def _vacancies_on(self, node: NodeInfo, pool: PoolInfo, tier: CapacityTier) -> Iterator[Vacancy]:
        reclaims = tier is CapacityTier.GUARANTEED
        spare = node.spare(FOR_CLAIMS, FOR_CLAIMS) if reclaims else node.spare(EVER, EVER)
        workers = [
            worker
            for worker in node.workers.values()
            if worker.stage.is_preemptible and worker.pool.whole is not pool.whole
            if self._victims.is_candidate(worker, tier)
        ]
        account = self._victims.accounts.of_claim(pool, len(pool.claims)) if reclaims else None
        if account and (evictable := _wholly_borrowed(workers, account)):
            spare = plus(spare, total([worker.size for worker in evictable], len(spare)))
            workers = [worker for worker in workers if worker not in evictable]
        # A drain cannot be taken back, so these go in any case, and need their places.
        draining = [worker for worker in workers if worker.stage.is_draining and worker.allocation is None]
        if not reclaims:
            spare = minus(spare, total([worker.size for worker in draining], len(spare)))
        able = [w for w in workers if (w.stage.takes_tasks if reclaims else w.stage.is_running)]
        able = [w for w in able if self._may_move(w) and not self._would_come_back(w, pool, tier)]
        able.sort(key=_move_order)
        ready = [worker for worker in able if not worker.busy or worker in self._finished]
        lack = tuple(
            [need - have if need else -UNLIMITED for need, have in zip(pool.size, spare, strict=True)]
        )
        # The first order frees the room soonest, and the second needs the fewest places.
        surplus = [worker for worker in able if worker.pool.below_share < 0]
        for order in ([*ready, *draining, *able], [*draining, *surplus, *able]):
            if (movers := _cover(lack, order)) is not None:
                yield Vacancy(node, list(dict.fromkeys([*movers, *draining])))

    def _may_move(self, worker: WorkerInfo) -> bool:
        pool = worker.pool
        if worker.allocation is not None or not self._victims.is_candidate(worker):
            return False
        return pool.below_share < 0 or (len(pool.nodes.open) > 1 and not pool.pod_limit.is_failing)

    def _would_come_back(self, worker: WorkerInfo, waiting: PoolInfo, tier: CapacityTier) -> bool:
        """Whether the worker's pool would only take the room back, so that the two would loop."""
        pool, team = worker.pool, worker.pool.tenant.quota
        if tier is not CapacityTier.GUARANTEED and not worker.busy and would_get_it_back(pool):
            return True
        if pool.workers.replicas > pool.sizing.needed:
            return False
        if tier is not CapacityTier.GUARANTEED:
            # It would get no other place, and its department would later reclaim one by an eviction.
            is_departments = team.borrows(pool.size) and not team.yields_to(waiting.tenant.quota, pool.size)
            return bool(pool.whole.turn) or (is_departments and pool.below_share < 0)
        # A department's claim is no stronger than those of its teams, so a new worker first has its turn.
        is_new = not (worker.busy or worker in self._finished) and pool.demand.has_waiting_tasks
        if not (is_new and pool.below_share >= 0):
            return False
        return self._victims.accounts.of_claim(waiting, len(waiting.claims)) in team.path[1:]

    def _with_surplus(self, pool: PoolInfo, movers: list[WorkerInfo]) -> Iterator[list[WorkerInfo]]:
        """If the grid is short as well, reserved workers beyond their pool's share may have to go too."""
        if movers:
            yield movers
        state = self._state
        spare = state.spare(state.capacity, pool.tenant, FOR_CLAIMS, FOR_CLAIMS)
        spare = plus(spare, total([worker.size for worker in movers], len(spare)))
        surplus = [
            worker
            for each in state.dirty.pools
            if each.workers.replicas > each.sizing.share and not each.tenant.quota.borrows(each.size)
            for worker in surplus_workers(each, self._victims)
            if worker not in movers
        ]
        extra = []
        for worker in surplus:
            if fits(pool.size, spare):
                break
            extra.append(worker)
            spare = plus(spare, worker.size)
        if extra:
            yield [*movers, *extra]

    def _book_places(
        self, movers: list[WorkerInfo], tier: CapacityTier
    ) -> list[tuple[WorkerInfo, Booking]] | None:
        """For a claimant, a mover may reclaim its place. For a borrower it needs one without an eviction."""
        reclaims = tier is CapacityTier.GUARANTEED
        moved = Counter(worker.pool for worker in movers)
        claimable = self._victims.accounts.recount() if reclaims else {}
        places: list[tuple[WorkerInfo, Booking]] = []
        for pool in sorted(moved, key=lambda pool: pool.size, reverse=True):
            planned = pool.workers.replicas + len(pool.claims)
            owed = (pool.sizing.minimum if reclaims else pool.sizing.share - len(pool.loans)) - planned
            claims = min(moved[pool], claimable.get(pool, 0) - len(pool.claims))
            if not all(self._book(pool, tier) for _ in range(claims)):
                return None
            for worker in [each for each in movers if each.pool is pool][max(0, claims) : max(0, owed)]:
                before = set(pool.loans)
                if not (self._book(pool, CapacityTier.BACKFILL) or (not reclaims and self._book(pool, tier))):
                    return None
                places += [(worker, loan) for loan in pool.loans if loan not in before and not reclaims]
        return places

    def _book(self, pool: PoolInfo, tier: CapacityTier) -> bool:
        return ScaleUp(self._state, self._victims, None, pool, tier, self._time).add()


def would_evict(
    state: GridState, victims: VictimSelector, claims: Mapping[PoolInfo, int], time: float
) -> bool:
    """Whether so many more claims of these pools would have anybody served a notice."""
    if not any(count > 0 for count in claims.values()):
        return False
    checkpoint, noticed = state.checkpoint(), sum(len(pool.workers.noticed) for pool in state.pools)
    for pool, count in claims.items():
        scale_up = ScaleUp(state, victims, None, pool, CapacityTier.GUARANTEED, time)
        for _ in range(count):
            scale_up.add()
    evicts = sum(len(pool.workers.noticed) for pool in state.pools) > noticed
    victims.undo(checkpoint)
    return evicts


@contextmanager
def hiding(room: list[tuple[NodeInfo, Size]]) -> Iterator[None]:
    """Meanwhile no search finds this room, and no claim is broken."""
    for node, size in room:
        node.add(_LAST_CLAIM, size, -1)
    try:
        yield
    finally:
        for node, size in room:
            node.add(_LAST_CLAIM, size, +1)


def surplus_workers(pool: PoolInfo, victims: VictimSelector) -> list[WorkerInfo]:
    """The workers that the pool has beyond its share. Those that drain already come first."""
    workers = [
        worker
        for worker in pool.workers.all.values()
        if worker.stage.is_preemptible and worker.allocation is None and victims.is_candidate(worker)
    ]
    workers.sort(key=lambda worker: (not worker.stage.is_unhurried, _move_order(worker)))
    return workers[: max(0, pool.workers.replicas - len(pool.workers.noticed) - pool.sizing.share)]


def _move_order(worker: WorkerInfo) -> tuple[bool, bool, Size, float]:
    """A worker beyond its pool's share needs no other place, and a small one finds a place most easily."""
    return worker.busy, worker.pool.below_share >= 0, worker.size, -worker.activity.since


def _wholly_borrowed(workers: list[WorkerInfo], claimant: TenantQuota) -> set[WorkerInfo]:
    """The workers of each pool that could lose all of them to the claimant."""
    if not any(pool.tenant.quota.can_lose(pool.size, claimant) for pool in {each.pool for each in workers}):
        return set()
    usage, kept = TrialUsage(after_notices=True), set()
    for pool, count in Counter(worker.pool for worker in workers).items():
        usage.add(pool.tenant.quota, pool.size, 1 - count)
        can_lose = usage.can_lose(pool.tenant.quota, pool.size, claimant)
        if can_lose and pool.workers.replicas - count >= pool.sizing.minimum:
            usage.add(pool.tenant.quota, pool.size, -1)
        else:
            usage.add(pool.tenant.quota, pool.size, count - 1)
            kept.add(pool)
    return {worker for worker in workers if worker.pool not in kept}


def _cover(lack: Size, workers: list[WorkerInfo]) -> list[WorkerInfo] | None:
    """The first workers that free enough together, without any that a later one has made needless."""
    chosen = []
    for worker in dict.fromkeys(workers):
        if max(lack) <= 0:
            break
        if any(map(min, at_least_zero(lack), worker.size)):
            chosen.append(worker)
            lack = minus(lack, worker.size)
    if max(lack) > 0:
        return None
    for worker in chosen[::-1]:
        if max(without := plus(lack, worker.size)) <= 0:
            chosen.remove(worker)
            lack = without
    return chosen

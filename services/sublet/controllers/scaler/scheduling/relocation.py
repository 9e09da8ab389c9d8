"""Moves workers that cannot be evicted out of the way of a worker that fits on no other node.

Idle workers go at once, and busy ones are drained. Their pools then get new workers in the usual way. The
room that they leave is nominated for the waiting worker, as kube-scheduler nominates a node for a preemptor.
Until all of it is free, only workers that a notice can remove again may use it.
"""

from collections import deque
from collections.abc import Collection, Mapping, MutableMapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field

from sublet.controllers.scaler.cache.model import NodeInfo, PoolInfo, TenantInfo, WorkerInfo
from sublet.controllers.scaler.cache.state import GridState
from sublet.controllers.scaler.cache.whole_pool import WholePool
from sublet.controllers.scaler.calendar import EVER, FOR_CLAIMS
from sublet.controllers.scaler.preemption.victims import CapacityTier, VictimSelector
from sublet.controllers.scaler.scheduling.move_trial import MoveTrial, Vacancy, hiding
from sublet.controllers.scaler.scheduling.turns import StarvingQueue, TurnSearch, waits_for_the_turn
from sublet.controllers.scaler.sizes import fits

FIRST_RETRY_S = 5
MAX_RETRY_S = 60
MAX_MOVE_BACKOFF_S = 3600
"""Moves that gain a pool nothing are repeated ever more slowly, to avoid livelock."""
MAX_WORKERS = 64
"""For how many of a pool's workers room is made at a time."""


@dataclass(frozen=True, slots=True)
class StoredNomination:
    """A `_Nomination` with names for its objects.

    Without it, a restart or a change of policy would give the vacated room back to the pools that move.
    """

    nodes: tuple[str, ...]
    planned: int
    is_claim: bool
    tenants: tuple[str, ...]
    places: tuple[tuple[str, str], ...]
    backoff_s: float


@dataclass(eq=False, slots=True)
class _Nomination:
    planned: int
    """The pool's workers and claims at the last trial. Any more are progress."""
    is_claim: bool
    tenants: set[TenantInfo] = field(default_factory=set)
    """The tenants whose workers move away."""
    places: list[tuple[WorkerInfo, NodeInfo]] = field(default_factory=list)
    """The node to which each worker moves that makes way for a borrower."""
    retry_at: float = 0
    backoff_s: float = FIRST_RETRY_S
    has_moved: bool = False
    """Whether the last trial made workers move."""

    def excludes(self, pool: PoolInfo, waiting: PoolInfo) -> bool:
        """Room for a claimant is closed to workers that no notice could remove again.

        Room for a borrower is open to every claim, except those of the pools that have been given places.
        """
        if self.is_claim:
            return pool.tenant in self.tenants or _is_reserved(pool)
        if waiting.whole.turn is waiting and not _is_reserved(pool):
            return True
        return any(worker.pool is pool for worker, _ in self.places)

    def has_had_its_turn(self, pool: PoolInfo, waiting: PoolInfo) -> bool:
        """Whether the pool's team makes way for the borrower, and has no better right to come back."""
        if self.is_claim or pool.tenant not in self.tenants:
            return False
        levels = pool.tenant.quota.levels_against(waiting.tenant.quota)
        return all(level.would_borrow(pool.size) for level in levels)


class Relocator:
    """Lasts until the grid's state is rebuilt. The next `Relocator` restores the stored nominations."""

    def __init__(self, state: GridState, rows: MutableMapping[str, StoredNomination]) -> None:
        self._state = state
        self._rows = rows
        self._nominations = {p: self._restore(p, rows[p.id]) for p in state.pools if p.id in rows}
        self._turns: dict[WholePool, None] = {}
        self._starving = StarvingQueue()
        self.due: float | None = None
        """When a trial is due that the last plan had to put off."""

    def __bool__(self) -> bool:
        return any(pool.nominated_nodes for pool in self._nominations)

    def claimed_nodes(self, pool: PoolInfo) -> list[NodeInfo]:
        """The node on which each of a claimant's workers waits for others to move."""
        each = self._nominations.get(pool)
        return pool.nominated_nodes if each and each.is_claim else []

    def bars(self, pool: PoolInfo) -> bool:
        """Whether the pool makes way for a claimant, and one more worker beyond its share would undo that."""
        return (
            any(each.is_claim and pool.tenant in each.tenants for each in self._nominations.values())
            and pool.workers.replicas >= pool.sizing.share
            and _is_reserved(pool)
        )

    def keep_out(self, pool: PoolInfo, *, only_turns: bool = False) -> AbstractContextManager[None]:
        """Hide nominated room from the pool, and the places that workers move to if it only borrows.

        With `only_turns`, hide just the nodes on which another borrower has its turn.
        """
        own_turn = pool.nominated_nodes if pool.whole.turn is pool else []
        hidden = [
            (node, node.size if has_had_turn else waiting.size)
            for waiting, each in self._nominations.items()
            if waiting.nominated_nodes and waiting is not pool
            for has_had_turn in [
                each.has_had_its_turn(pool, waiting) or waits_for_the_turn(self._state, pool, waiting)
            ]
            if has_had_turn or (not only_turns and each.excludes(pool, waiting))
            for node in waiting.nominated_nodes
            # Two borrowers that wait for one node must not keep each other off it.
            if not (_has_claim_on(pool, node) or (node in own_turn and not each.is_claim))
        ]
        hidden += [
            (node, worker.size)
            for each in self._nominations.values()
            for worker, node in each.places
            if worker.pool is not pool and worker.stage.is_replica and not _is_reserved(pool)
        ]
        return hiding(hidden) if hidden else nullcontext()

    def make_room(
        self,
        claimants: Mapping[PoolInfo, int],
        borrowers: Mapping[PoolInfo, int],
        victims: VictimSelector,
        finished: Collection[WorkerInfo],
        time: float,
    ) -> bool:
        """Each pool comes with its number of workers that found no room. Return whether any worker moves."""
        self.due = None
        if not (claimants or borrowers or self._nominations):
            return False
        blocked = {pool: count for pool, count in borrowers.items() if self._is_worth_moves(pool)}
        blocked = {**claimants, **{pool: count for pool, count in blocked.items() if pool not in claimants}}
        self._forget_served(blocked)
        for pool in blocked:
            self._track(pool, is_claim=pool in claimants)
        if any(self._is_due(pool, finished, time) for pool in blocked):
            has_moved = self._move(blocked, victims, finished, time)
        else:
            has_moved = False
            self.due = min((self._nominations[pool].retry_at for pool in blocked), default=None)
        self._store()
        return has_moved

    def serve_starving(
        self,
        starving: deque[WholePool],
        victims: VictimSelector,
        finished: Collection[WorkerInfo],
        time: float,
    ) -> bool:
        """Give these Pools a turn, whatever their shares. Return whether any room changes hands."""
        has_moved = False
        for whole in list(self._turns):
            if whole.busy:
                self._starving.forget(whole)
            if whole.busy or not (whole.needed and (whole.loans or whole.replicas)):
                whole.turn = None
                del self._turns[whole]
                # Its department may now claim the room that was kept for a turn which came to nothing.
                has_moved |= bool(whole.first.tenant.parent) and not whole.replicas
        search = TurnSearch(self._state, victims, time)
        for whole, overrules in self._starving.take(starving, time, has_chance=bool(finished)):
            if found := search.for_starving(whole, set(finished), overrules=overrules):
                pool, vacancy = found
                self.give_turn(pool)
                self._state.dirty.add(pool.tenant)
                self._track(pool, is_claim=False)
                self._start(pool, [vacancy], [], victims, time)
                self._store()
                has_moved = True
        return has_moved

    def give_turn(self, pool: PoolInfo) -> None:
        """No borrower takes the room of the Pool's one worker until that has a task."""
        pool.whole.turn = pool
        self._turns[pool.whole] = None

    def _move(
        self,
        blocked: Mapping[PoolInfo, int],
        victims: VictimSelector,
        finished: Collection[WorkerInfo],
        time: float,
    ) -> bool:
        checkpoint, trial = self._state.checkpoint(), MoveTrial(self._state, victims, time, set(finished))
        # All are tried together, or their timers would keep waking each other.
        due = [p for p in blocked if self._is_due(p, finished, time) or not self._nominations[p].has_moved]
        # A pool that backs off takes part too, so that the places of its movers stay counted.
        tried = sorted(
            blocked, key=lambda pool: (not self._nominations[pool].is_claim, not pool.nominated_nodes)
        )
        found = {pool: self._try(trial, pool, blocked[pool]) for pool in tried}
        for pool in [pool for pool in due if not self._nominations[pool].is_claim]:
            if turn := TurnSearch(self._state, victims, time).for_share(pool):
                found[pool] = [turn]
        in_use = {node for each in found.values() for vacancy in each for node in vacancy.still_in_use()}
        marked = [worker for node in in_use for worker in node.workers.values() if worker.stage.is_marked]
        trial.undo(checkpoint)
        self.due = min((self._nominations[p].retry_at for p in blocked if p not in due), default=None)
        return sum([self._start(pool, found[pool], marked, victims, time) for pool in due]) > 0

    def _is_worth_moves(self, borrower: PoolInfo) -> bool:
        """Moves only rearrange capacity. If none is spare, they are worth it only for a pool that starves."""
        state = self._state
        spare = state.spare(state.capacity, borrower.tenant, EVER, EVER)
        return not borrower.whole.replicas or (bool(state.free_nodes) and fits(borrower.size, spare))

    def _forget_served(self, blocked: Mapping[PoolInfo, int]) -> None:
        for pool in list(self._nominations):
            booked = self._booked_nodes(pool)
            others = [node for node in pool.nominated_nodes if node not in booked]
            pool.nominated_nodes = [*booked, *others[: blocked.get(pool, 0)]]
            if not (pool in blocked or booked):
                del self._nominations[pool], self._rows[pool.id]

    def _booked_nodes(self, pool: PoolInfo) -> list[NodeInfo]:
        """A borrower books the vacated room. It stays nominated, since a claim overrules a loan."""
        loans = [] if self._nominations[pool].is_claim else pool.loans
        return [loan.node for loan in loans if loan.node in pool.nominated_nodes]

    def _track(self, pool: PoolInfo, *, is_claim: bool) -> None:
        planned = pool.workers.replicas + len(pool.claims)
        each = self._nominations.setdefault(pool, _Nomination(planned, is_claim))
        if planned > each.planned or is_claim > each.is_claim:
            each.retry_at = 0
            each.backoff_s = FIRST_RETRY_S
        each.planned = planned
        each.is_claim = is_claim

    def _is_due(self, pool: PoolInfo, finished: Collection[WorkerInfo], time: float) -> bool:
        has_chance = any(w.node in pool.nominated_nodes and w.stage.is_running for w in finished)
        return has_chance or self._nominations[pool].retry_at <= time

    def _try(self, trial: MoveTrial, pool: PoolInfo, workers: int) -> list[Vacancy]:
        tier, found = self._tier(pool), list[Vacancy]()
        while len(found) < min(workers, MAX_WORKERS) and (vacancy := trial.make_room(pool, tier)):
            found.append(vacancy)
        return found

    def _start(
        self,
        pool: PoolInfo,
        vacancies: list[Vacancy],
        marked: list[WorkerInfo],
        victims: VictimSelector,
        time: float,
    ) -> bool:
        each, tier = self._nominations[pool], self._tier(pool)
        movers = [worker for vacancy in vacancies for worker in vacancy.movers]
        pool.nominated_nodes = [*self._booked_nodes(pool), *(vacancy.node for vacancy in vacancies)]
        earlier = each.tenants if pool.nominated_nodes else set()
        each.tenants = earlier | {worker.pool.tenant for worker in movers}
        each.places = [(worker, place.node) for vacancy in vacancies for worker, place in vacancy.places]
        # Workers move only once their places are free, so the borrowers there go first.
        going: list[WorkerInfo] = []
        for vacancy in vacancies:
            in_use = vacancy.still_in_use()
            going += [worker for worker in marked if worker.node in in_use] if in_use else vacancy.movers
        moved = [
            victims.drain(worker) if worker.busy else victims.remove(worker, "RoomNeeded", tier)
            for worker in going
            if worker.stage.takes_tasks and not waits_for_the_turn(self._state, pool, worker.pool)
        ]
        each.has_moved = any(moved)
        wait_s = each.backoff_s if each.has_moved else min(each.backoff_s, MAX_RETRY_S)
        each.retry_at = time + wait_s
        each.backoff_s = min(max(each.backoff_s, 2 * wait_s), MAX_MOVE_BACKOFF_S)
        return each.has_moved

    def _store(self) -> None:
        for pool, each in self._nominations.items():
            row = StoredNomination(
                nodes=tuple(node.name for node in pool.nominated_nodes),
                planned=each.planned,
                is_claim=each.is_claim,
                tenants=tuple(sorted(tenant.name for tenant in each.tenants)),
                places=tuple((worker.key, node.name) for worker, node in each.places),
                backoff_s=each.backoff_s,
            )
            if row != self._rows.get(pool.id):
                self._rows[pool.id] = row

    def _restore(self, pool: PoolInfo, row: StoredNomination) -> _Nomination:
        """Leave out the tenants, workers and nodes that have gone since."""
        tenants, workers, nodes = self._state.tenant_named, self._state.workers, self._state.nodes
        pool.nominated_nodes = [pool.nodes.open[name] for name in row.nodes if name in pool.nodes.open]
        return _Nomination(
            row.planned,
            row.is_claim,
            {tenants[name] for name in row.tenants if name in tenants},
            [(workers[key], nodes[name]) for key, name in row.places if key in workers and name in nodes],
            backoff_s=row.backoff_s,
        )

    def _tier(self, pool: PoolInfo) -> CapacityTier:
        return CapacityTier.GUARANTEED if self._nominations[pool].is_claim else CapacityTier.FAIR_SHARE


def _has_claim_on(pool: PoolInfo, node: NodeInfo) -> bool:
    """A claim that is booked on a nominated node already has been promised that room."""
    return pool in node.bookings and node.bookings[pool][0].due < FOR_CLAIMS


def _is_reserved(pool: PoolInfo) -> bool:
    """Whether the reservation of its team, or of a department above, would cover the pool's next worker."""
    return not all(level.would_borrow(pool.size) for level in pool.tenant.quota.path)

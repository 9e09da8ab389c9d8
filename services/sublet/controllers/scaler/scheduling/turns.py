"""Finds the borrowers that must give their place to a Pool with no worker, though they have no other place.

Shares count amounts and not nodes, so two borrowers can both be inside their shares and fit only on the same
node. They then take turns there, as their tasks finish. A Pool can also starve because its share is of a
flavor where it has no place, or is kept for a worker that has none. After a long wait it has a turn anyway.
"""

from collections import deque
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice

from sublet.controllers.scaler.cache.model import Booking, NodeInfo, PoolInfo, WorkerInfo
from sublet.controllers.scaler.cache.state import GridState
from sublet.controllers.scaler.cache.whole_pool import WholePool
from sublet.controllers.scaler.calendar import AFTER_CLAIMS, EVER, SOMEDAY
from sublet.controllers.scaler.preemption.cancellation import cancel_needless_marks
from sublet.controllers.scaler.preemption.victims import CapacityTier, VictimSelector
from sublet.controllers.scaler.quota.claims import TrialUsage
from sublet.controllers.scaler.quota.history import HALF_LIFE_S, period_start
from sublet.controllers.scaler.quota.tenant import TenantQuota
from sublet.controllers.scaler.scheduling.move_trial import MAX_NODES, Vacancy, would_evict
from sublet.controllers.scaler.scheduling.scale_up import ScaleUp
from sublet.controllers.scaler.sizes import fits

MAX_STARVING = 8
"""For how many starving Pools one plan looks for a place. The next plan goes on with the others."""
_TIER = CapacityTier.FAIR_SHARE
_Able = dict[NodeInfo, list[WorkerInfo]]
"""The workers that could make way, on each node."""


class StarvingQueue:
    """Tells for which starving Pools a plan looks for a place."""

    def __init__(self) -> None:
        self._period: float | None = None
        self._since: dict[WholePool, float] = {}
        self._overdue: deque[WholePool] = deque()

    def take(
        self, starving: deque[WholePool], time: float, *, has_chance: bool
    ) -> Iterator[tuple[WholePool, bool]]:
        """Yield each with whether it overrules loans, which it does once a period after its second hour."""
        for _ in range(min(len(starving), MAX_STARVING) if has_chance else 0):
            starving.rotate(-1)
            yield starving[-1], False
        if self._period != period_start(time):
            self._period = period_start(time)
            self._since = {whole: self._since.get(whole, time) for whole in starving}
            if not self._overdue:
                self._overdue.extend(
                    whole for whole, since in self._since.items() if since <= time - HALF_LIFE_S
                )
        for _ in range(min(len(self._overdue), MAX_STARVING)):
            if (whole := self._overdue.popleft()) in self._since:
                yield whole, True

    def forget(self, whole: WholePool) -> None:
        self._since.pop(whole, None)


@dataclass(eq=False)
class TurnSearch:
    """Lasts for one plan."""

    _state: GridState
    _victims: VictimSelector
    _time: float

    def for_share(self, pool: PoolInfo) -> Vacancy | None:
        """Like a `MoveTrial`, this leaves its changes in the state, for the caller to undo."""
        whole = pool.whole
        if whole.replicas or whole.claims or whole.loans:
            return None
        # Only busy workers go, so that each turn runs at least one task.
        busy = {node: [w for w in node.workers.values() if w.busy] for node in pool.nodes.open.values()}
        return self._search(pool, busy)

    def for_starving(
        self, whole: WholePool, finished: Collection[WorkerInfo], *, overrules: bool
    ) -> tuple[PoolInfo, Vacancy] | None:
        """Look where tasks have just finished, and on a few more nodes.

        With a place, drop the Pool's own loans, and those of others that wait for a long task. A Pool that
        `overrules` drops those of any pool that it comes before, since others may pass the room round.
        """
        if whole.replicas or whole.claims or not self._is_next_in_its_team(whole) or self._has_hope(whole):
            return None
        state, checkpoint = self._state, self._state.checkpoint()
        others = (pool for pool in state.dirty.pools if pool.whole is not whole)
        weaker = [
            loan
            for pool in others
            for loan in pool.loans
            if self._is_stalled(loan)
            or (
                overrules
                and loan.due == SOMEDAY
                and not pool.whole.turn
                and self._comes_before(whole.first, pool)
            )
        ]
        if loans := [*(loan for part in whole.parts for loan in part.loans), *weaker]:
            for loan in loans:
                state.unbook(loan)
            cancel_needless_marks(state, self._time)
        dropped = state.checkpoint()
        for part in whole.parts:
            able = {
                node: [w for w in node.workers.values() if w in finished or self._ends_soon(w, part)]
                for node in (*(w.node for w in finished), *islice(part.nodes.open.values(), MAX_NODES))
                if node is not None and node.name in part.nodes.open
            }
            if vacancy := self._search(part, able) or self._search(part, _with_own(part, able), trades=True):
                self._victims.undo(dropped)
                return part, vacancy
        self._victims.undo(checkpoint)
        return None

    def _is_next_in_its_team(self, whole: WholePool) -> bool:
        pool = whole.first
        ahead = (each.whole for each in pool.tenant.pools if each.spec.priority > pool.spec.priority)
        is_able = whole.needed > 0 and not pool.pod_limit.is_failing
        return is_able and all(each.replicas >= each.needed for each in ahead)

    def _has_hope(self, whole: WholePool) -> bool:
        """Whether it has booked room that no long task is in the way of, and no change of share can take."""
        return any(
            not self._is_stalled(loan)
            for part in whole.parts
            for loan in part.loans
            if loan.due != SOMEDAY or loan.node in part.nominated_nodes
        )

    def _is_stalled(self, loan: Booking) -> bool:
        """Whether the loan waits for a long task, which may never end."""
        going = (worker for worker in loan.node.workers.values() if worker.departure)
        return loan.due == SOMEDAY and any(w.due == SOMEDAY and _is_long(w, self._time) for w in going)

    def _ends_soon(self, worker: WorkerInfo, pool: PoolInfo) -> bool:
        """Whether the pool may collect the worker's room, which it may not while it lends what it has."""
        return worker.busy and not (_is_long(worker, self._time) or pool.lends_room)

    def _search(self, pool: PoolInfo, able: _Able, *, trades: bool = False) -> Vacancy | None:
        state, victims = self._state, self._victims
        checkpoint, found = state.checkpoint(), []
        for node, workers in able.items():
            if fits(pool.size, node.size) and (movers := self._clear(pool, node, workers, trades=trades)):
                found.append(Vacancy(node, movers))
            state.undo(checkpoint)
        found.sort(key=lambda each: (max(map(_remaining, each.movers)), len(each.movers)))
        for vacancy in found:
            have_gone = all(victims.remove(worker, "RoomNeeded", _TIER) for worker in vacancy.movers)
            if have_gone and ScaleUp(state, victims, None, pool, _TIER, self._time).add():
                return vacancy
            victims.undo(checkpoint)
        return None

    def _clear(
        self, pool: PoolInfo, node: NodeInfo, workers: Iterable[WorkerInfo], *, trades: bool
    ) -> list[WorkerInfo]:
        """Remove as many of these workers as it takes for the pool's to fit. Return none if that fails.

        A team that `trades` a borrowed worker for the pool's is having its turn already, so outsiders make
        way whatever they have borrowed. Otherwise its small pools would use up every turn of its big one.
        """
        state, victims, movers = self._state, self._victims, list[WorkerInfo]()
        able = (w for w in workers if w.stage.is_running and not w.allocation and victims.is_candidate(w))
        for worker in sorted(
            able, key=lambda w: (trades and w.pool.tenant is not pool.tenant, _remaining(w))
        ):
            holder = worker.pool
            if (
                self._is_in_the_way(worker, pool, node)
                and _borrows(holder, pool)
                and not self._is_due_its_room(holder, pool)
            ):
                checkpoint = state.checkpoint()
                is_traded = (
                    trades
                    and holder.tenant is not pool.tenant
                    and any(w.pool.tenant is pool.tenant for w in movers)
                )
                if victims.remove(worker, "RoomNeeded", _TIER) and (
                    is_traded or self._comes_before(pool, holder)
                ):
                    movers.append(worker)
                else:
                    state.undo(checkpoint)
        is_free = fits(pool.size, node.spare(AFTER_CLAIMS, EVER))
        collects = len(movers) > 1 and any(worker.busy for worker in movers)
        reclaims = (self._would_reclaim(worker.pool, pool, collects=collects) for worker in movers)
        return movers if is_free and not any(reclaims) else []

    def _would_reclaim(self, holder: PoolInfo, pool: PoolInfo, *, collects: bool) -> bool:
        """Whether the turn would leave room in a reservation, for which somebody would then be evicted.

        Nor may a pool that `collects` the room of several workers keep it empty while a reservation waits.
        Workers that go soon count as gone, or several turns would each spend the same surplus.
        """
        pools, team, usage = self._state.pools, pool.tenant.quota, TrialUsage()
        usage.add(team, pool.size)
        for each in pools:
            going = chain(each.workers.marked, each.workers.draining.values())
            usage.add(each.tenant.quota, each.size, -sum(not _is_long(w, self._time) for w in going))
        for level in holder.tenant.quota.path:
            if level in team.path:
                if collects and not level.would_borrow(holder.size):
                    return True
                if usage.has_room(level, holder.size) and _has_victims(self._state, level):
                    return True
                continue
            wanting = (p for p in pools if p.sizing.needed > p.workers.replicas and p.nodes.max_workers)
            if any(level in p.tenant.quota.path and usage.has_room(level, p.size) for p in wanting):
                return True
        return False

    def _is_due_its_room(self, holder: PoolInfo, pool: PoolInfo) -> bool:
        """Whether a department would claim the worker back, as soon as others beyond their shares finish."""
        levels = holder.tenant.quota.levels_against(pool.tenant.quota)[1:]
        departments = [each for each in levels if each.reserved_workers(holder.size)]
        if not departments or holder.workers.staying > holder.sizing.covered:
            return False
        usage = TrialUsage()
        usage.add(holder.tenant.quota, holder.size, -1)
        for each in self._state.dirty.pools:
            if (surplus := each.workers.replicas - each.sizing.share) > 0:
                ending = sum(not _is_long(worker, self._time) for worker in each.workers.all.values())
                usage.add(each.tenant.quota, each.size, -min(surplus, ending))
        return any(usage.has_room(each, holder.size) for each in departments)

    def _is_in_the_way(self, worker: WorkerInfo, pool: PoolInfo, node: NodeInfo) -> bool:
        """Whether it holds something that the node, the grid or a borrow limit lacks for the pool."""
        state = self._state
        for scope in (each for each in state.scopes(pool, node) if each in worker.scopes):
            spare = state.spare(scope, pool.tenant, AFTER_CLAIMS if scope is node else EVER, EVER)
            axes = zip(pool.size, spare, worker.size, strict=True)
            if any(need and frees and have < need for need, have, frees in axes):
                return True
        return False

    def _comes_before(self, pool: PoolInfo, holder: PoolInfo) -> bool:
        """Whether the pool would get the place first, now that neither of them has it."""
        if holder.tenant is pool.tenant:
            return pool.spec.priority >= holder.spec.priority
        capacity = self._state.capacity.size
        return pool.tenant.quota.turn(capacity) < holder.tenant.quota.turn(capacity)


def are_equals(holder: PoolInfo, pool: PoolInfo) -> bool:
    """Whether only past use decides which of one team's two pools has the room for the pool's next worker."""
    quota = pool.tenant.quota
    return (
        holder.spec.priority == pool.spec.priority
        and quota.precedence(holder.size) == quota.precedence(pool.size)
        and pool.whole.replicas + pool.whole.claims >= pool.whole.minimum
    )


def goes_too_early(state: GridState, victims: VictimSelector, worker: WorkerInfo, time: float) -> bool:
    """Whether a worker that makes way must wait for the others that do so for a turn in its reservation.

    If it went first, the loans that wait for all of them would become claims, and evict an outsider.
    """
    holder, team = worker.pool, worker.pool.tenant
    if holder.workers.replicas > holder.sizing.needed:
        return False
    root = team.quota.path[-1]
    inside = [p for p in state.dirty.pools if p.tenant.quota.path[-1] is root] if team.parent else team.pools
    waiting = [pool for pool in inside if pool.loans and pool.whole is not holder.whole]
    siblings = (w for pool in inside if team.parent and pool is not holder for w in pool.workers.marked)
    nodes = {loan.node for p in waiting if p.tenant is not team or are_equals(holder, p) for loan in p.loans}
    outsiders = (
        each
        for node in nodes
        for each in node.workers.values()
        if (each.stage.is_marked or each.stage.is_draining) and each.pool.tenant.quota.path[-1] is not root
    )
    if not (waiting and any(w.busy and not _is_long(w, time) for w in chain(siblings, outsiders))):
        return False
    checkpoint, before = state.checkpoint(), victims.accounts.recount()
    state.remove(worker, "RoomNeeded", time)
    after = victims.accounts.recount()
    evicts = would_evict(state, victims, {p: after.get(p, 0) - before.get(p, 0) for p in waiting}, time)
    victims.undo(checkpoint)
    victims.accounts.recount()
    return evicts


def waits_for_the_turn(state: GridState, pool: PoolInfo, starving: PoolInfo) -> bool:
    """Whether the pool must leave the room of a starving pool's turn alone, even if it has a claim.

    A department that lends nothing has room for its teams' claims only at each other's cost.
    """
    team, other = pool.tenant.quota, starving.tenant.quota
    if starving.whole.turn is not starving or team is other or team.path[-1] is not other.path[-1]:
        return False
    there = (worker for node in starving.nominated_nodes for worker in node.workers.values())
    return (
        not any(worker.busy and worker.departure for worker in there)
        and all(level.would_borrow(pool.size) for level in team.levels_against(other))
        and not any(_has_victims(state, level) for level in team.path if level in other.path)
    )


def has_its_turn_soon(pool: PoolInfo, time: float) -> bool:
    """Whether a starving pool has been given room that no long task keeps it from."""
    there = (worker for node in pool.nominated_nodes for worker in node.workers.values())
    return pool.whole.turn is pool and not any(w.stage.is_draining and _is_long(w, time) for w in there)


def _has_victims(state: GridState, level: TenantQuota) -> bool:
    outsiders = (p for p in state.pools if p.workers.replicas and level not in p.tenant.quota.path)
    return any(p.tenant.quota.can_lose(p.size, level) for p in outsiders)


def _with_own(pool: PoolInfo, able: _Able) -> _Able:
    return {node: each for node, each in able.items() if any(w.pool.tenant is pool.tenant for w in each)}


def _is_long(worker: WorkerInfo, time: float) -> bool:
    """A worker that is leaving counts as busy for a moment after its last task, when it has no start time."""
    since = worker.activity.since or (worker.departure.since if worker.departure else 0)
    return worker.busy and since < time - HALF_LIFE_S


def _remaining(worker: WorkerInfo) -> tuple[bool, float]:
    """A sort key for how long the worker may take to finish. A task that began long ago may never end."""
    return worker.busy, -worker.activity.since


def _borrows(holder: PoolInfo, pool: PoolInfo) -> bool:
    keeps_minimum = holder.workers.staying > holder.sizing.minimum
    return keeps_minimum and holder.tenant.quota.can_lose(holder.size, pool.tenant.quota)

"""Gets a pool more workers, from the cheapest source of capacity that its tier may use.

`ScaleUp.add` lists the sources. `preemption/victims.py` has the order of victims within each of them.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial, reduce

from sublet.controllers.framework.messages.departures import CapacityClaim
from sublet.controllers.scaler.cache.model import Booking, NodeInfo, PoolInfo, WorkerInfo
from sublet.controllers.scaler.cache.state import GridState
from sublet.controllers.scaler.calendar import AFTER_CLAIMS, NOW, SOMEDAY
from sublet.controllers.scaler.preemption.accounts import claiming_pools, department_of
from sublet.controllers.scaler.preemption.grounds import Ground
from sublet.controllers.scaler.preemption.inheritance import Leftovers
from sublet.controllers.scaler.preemption.victims import CapacityTier, VictimSelector
from sublet.controllers.scaler.quota.tenant import TenantQuota
from sublet.controllers.scaler.scheduling.node_search import Misses, NodeSearch
from sublet.controllers.scaler.sizes import Size, at_least_zero, fits, minus, plus, times

GiveSeat = Callable[[PoolInfo, NodeInfo], None]

# A seat or a booking costs one unit of the plan's budget. These come on top.
_UNITS_PER_VICTIM = 5
_NODES_PER_UNIT = 10


@dataclass(eq=False)
class ScaleUp:
    """Serves one pool, in one tier, during one plan."""

    _state: GridState
    _victims: VictimSelector
    _give_seat: GiveSeat | None
    """`None` for a gang, whose workers get their seats all at once."""
    _pool: PoolInfo
    _tier: CapacityTier
    _time: float

    def __post_init__(self) -> None:
        state, pool, time = self._state, self._pool, self._time
        self._reclaims = reclaims = self._tier is CapacityTier.GUARANTEED
        self._bookings = pool.claims if reclaims else pool.loans
        self._misses: Misses = {}
        self._leftovers: dict[TenantQuota, Leftovers] = {}
        self._soon = time + state.kill_after_s if reclaims else AFTER_CLAIMS
        """When the capacity of an idle worker is free."""
        self._late = time + pool.tenant.grace_s + state.kill_after_s if reclaims else SOMEDAY
        """When the capacity of a busy worker is free."""

    def add(self) -> bool:
        """Seat or book one more worker. Return false if there is no capacity to be had."""
        if self.seat() or self._book_from_idle(self._idle):
            return True
        if not self._reclaims:
            return self._tier is not CapacityTier.BACKFILL and self._book_from_busy()
        account = self._account(self._late)
        if (leftovers := self._leftovers.get(account)) is None:
            leftovers = self._leftovers[account] = Leftovers(self._state, self._victims.accounts)
        with leftovers.hidden_from(account):
            if self._book_from_busy() or self._book_despite_conflicts() or self._book_despite_budgets():
                return True
        if not leftovers.denied_to(account):
            return False
        # With no victim of its own, a claimant can only hope that another's notice runs its course.
        self._misses.clear()
        return self._book(self._search(self._late).without_victims(), self._late)

    def _account(self, due: float) -> TenantQuota:
        """The team or department in whose name the worker is booked for this time."""
        return self._victims.accounts.of_next(self._pool, due) if self._reclaims else self._pool.tenant.quota

    def add_on_budget(self) -> bool:
        """Like `add`, but charge the plan's budget. A backfill's booking is free, as each plan repeats it."""
        state, workers = self._state, self._pool.workers
        checkpoint, replicas, searched = state.checkpoint(), workers.replicas, state.nodes_searched
        if not self.add():
            return False
        is_seated = workers.replicas > replicas
        victims = 0 if is_seated else state.checkpoint() - checkpoint - 1
        if is_seated or victims or self._tier is not CapacityTier.BACKFILL:
            self._charge(searched, victims)
        return True

    def expedite(self, *, thorough: bool, stop: Callable[[], bool] = lambda: False) -> int:
        """Bring bookings forward to capacity that has turned up since. Return how many now have a seat."""
        replicas, searched = self._pool.workers.replicas, self._state.nodes_searched
        while self._bookings and not stop() and any(map(self._bring_forward, self._movable(thorough))):
            self._charge(searched)
            searched = self._state.nodes_searched
        return self._pool.workers.replicas - replicas

    def _charge(self, searched_before: int, victims: int = 0) -> None:
        nodes = self._state.nodes_searched - searched_before
        units = 1 + victims * _UNITS_PER_VICTIM + nodes // _NODES_PER_UNIT
        self._state.budget.spend(self._pool.tenant.name, units)

    def _movable(self, thorough: bool) -> Iterator[Booking]:
        """Yield the latest booking, so that the latest notice is withdrawn, and then each node's earliest."""
        state, pool, latest = self._state, self._pool, self._bookings[-1]
        when = self._soon if latest.due > self._soon else NOW
        idle = when != NOW and any(self._idle())
        spares = (state.spare(state.capacity, pool.tenant, at, at) for at in (NOW, when))
        if not (idle or any(fits(pool.size, spare) for spare in spares)):
            return
        yield latest
        for node, booking in {each.node: each for each in reversed(self._bookings)}.items():
            likely = booking is self._bookings[0] or (idle and thorough) or fits(pool.size, node.free)
            if booking is not latest and (likely or fits(pool.size, node.spare(when, when))):
                yield booking

    def _bring_forward(self, booking: Booking) -> bool:
        checkpoint, is_soon = self._state.checkpoint(), booking.due <= self._soon
        self._state.unbook(booking)
        if self.seat(was_booked=is_soon) or (not is_soon and self._book_from_idle(self._idle_for_good)):
            return True
        self._state.undo(checkpoint)
        return False

    def seat(self, *, was_booked: bool = False) -> bool:
        """Seat one more worker in capacity that is free now."""
        if self._give_seat is None:
            return False
        node = self._search(NOW).without_victims()
        if node is None or not (was_booked or self._spares_other_claimants()):
            return False
        self._give_seat(self._pool, node)
        return True

    def _book_from_idle(self, idle: Callable[[], Iterator[WorkerInfo]]) -> bool:
        search = self._search(self._soon)
        node = search.without_victims()
        if node is None or not self._spares_other_claimants():
            node = search.with_victims(idle, self._preempt_idle)
        return self._book(node, self._soon)

    def _spares_other_claimants(self) -> bool:
        """Whether the worker fits without the capacity that is being collected for other claimants."""
        state, pool, soon = self._state, self._pool, self._soon
        if not self._reclaims:
            return True
        collected: dict[str, Size] = {}
        for rival in claiming_pools(state):
            if rival is not pool:
                booked = times(rival.size, sum(booking.due > soon for booking in rival.claims))
                collected[rival.key] = plus(collected.get(rival.key, state.nothing), booked)
        if not collected:
            return True
        for worker in (w for each in state.dirty.pools for w in each.workers.noticed if w.due > soon):
            if worker.claim and worker.claim.pool in collected:
                collected[worker.claim.pool] = minus(collected[worker.claim.pool], worker.size)
        spare = state.spare(state.capacity, pool.tenant, soon, soon)
        return fits(pool.size, reduce(minus, map(at_least_zero, collected.values()), spare))

    def _book_from_busy(self) -> bool:
        search = self._search(self._late)
        return self._book(search.without_victims() or self._preempt_busy(search), self._late)

    def _preempt_busy(self, search: NodeSearch) -> NodeInfo | None:
        victims, pool, idle = self._victims, self._pool, list(self._idle())
        if not self._reclaims:
            return search.with_victims(
                partial(victims.above_share, pool),
                lambda worker: victims.mark(worker, pool) if worker.busy else self._preempt_idle(worker),
                idle,
            )
        claim, account = self._claim(), self._account(self._late)

        def take(ground: Ground, worker: WorkerInfo) -> bool:
            if worker.busy or worker.stage.is_noticed:
                return victims.notice(worker, claim, ground)
            return self._preempt_idle(worker)

        for ground in victims.grounds(pool, account):
            borrowed = partial(victims.borrowed, pool, ground)
            if node := search.with_victims(borrowed, partial(take, ground), idle, self._loss):
                return node
        if later := victims.noticed_after(self._late):
            return search.with_victims(lambda: [*later, *borrowed()], partial(take, ground), idle, self._loss)
        return None

    def _book_despite_conflicts(self) -> bool:
        """Borrowed workers also go when what is in the way is their anti-affinity or their host port."""
        state, victims, pool, claim = self._state, self._victims, self._pool, self._claim()
        if not pool.template.peers or state.topology is None:
            return False

        def take(worker: WorkerInfo) -> bool:
            if not worker.stage.is_preemptible:
                return True
            if not victims.is_candidate(worker, self._tier):
                return False
            return victims.notice(worker, claim) if worker.busy else self._preempt_idle(worker)

        conflicts = state.topology.conflicts(pool)
        groups = {tuple(workers): None for name, workers in conflicts.items() if name in pool.nodes.open}
        rank = {worker: at for at, worker in enumerate(victims.borrowed(pool, self._ground()), start=1)}
        for group in sorted(groups, key=lambda group: max((rank.get(each, 0) for each in group), default=0)):
            checkpoint = state.checkpoint()
            if all(map(take, group)) and self._book_from_busy():
                return True
            victims.undo(checkpoint)
        return False

    def _book_despite_budgets(self) -> bool:
        """Workers that a disruption budget protects go when no others would do, after a second grace."""
        victims, tenant = self._victims, self._pool.tenant
        wait_s = 0 if self._time < tenant.overrides_budgets_until else tenant.grace_s
        search, protected = (
            self._search(self._late + wait_s),
            victims.protected(self._pool, self._account(self._late)),
        )
        if (node := search.without_victims()) is None and protected:
            idle, overriding, plain = list(self._idle()), self._claim(wait_s), self._claim()

            def take(worker: WorkerInfo) -> bool:
                if worker in idle:
                    return self._preempt_idle(worker)
                return victims.notice(worker, overriding if worker in protected else plain)

            candidates = [*victims.borrowed(self._pool, self._ground()), *protected]
            node = search.with_victims(lambda: candidates, take, idle, self._loss)
        return self._book(node, self._late + wait_s)

    def _claim(self, budget_wait_s: float | None = None) -> CapacityClaim:
        """Once a disruption budget has cost the tenant one grace, its claims override budgets at once."""
        pool = self._pool
        if self._time < pool.tenant.overrides_budgets_until:
            budget_wait_s = 0
        grace_s = pool.tenant.grace_s + (budget_wait_s or 0)
        department = department_of(self._account(self._late))
        return CapacityClaim(
            pool.key, self._time, grace_s, pool.demand.cause, "Reclaim", budget_wait_s, department
        )

    def _ground(self) -> Ground:
        return Ground(self._account(self._late))

    def _loss(self, worker: WorkerInfo) -> float:
        """A worker that has notice already is lost in any case."""
        return 0 if worker.stage.is_noticed else self._victims.order.loss(worker, self._pool.tenant.grace_s)

    def _idle(self) -> Iterator[WorkerInfo]:
        return self._victims.idle(self._tier, self._pool, self._account(self._soon))

    def _idle_for_good(self) -> Iterator[WorkerInfo]:
        """The idle workers whose pools would not claim their room back at once, for the same department."""
        quota = self._pool.tenant.quota
        department = quota.department_with_room(self._pool.size) if self._reclaims else None
        for worker in self._idle():
            pool = worker.pool
            if pool.workers.replicas > pool.sizing.share or department not in pool.tenant.quota.path:
                yield worker

    def _preempt_idle(self, worker: WorkerInfo) -> bool:
        victims, tier = self._victims, self._tier
        return victims.must_yield(worker.pool, tier, self._account(self._soon)) and victims.preempt_idle(
            worker, tier
        )

    def _search(self, due: float) -> NodeSearch:
        return NodeSearch(self._state, self._pool, due, self._tier.horizon, self._misses)

    def _book(self, node: NodeInfo | None, due: float) -> bool:
        if node is not None:
            self._state.book(Booking(self._pool, node, due))
        return node is not None

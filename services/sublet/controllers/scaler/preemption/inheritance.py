"""Keeps a claimant from relying on a notice that could not be served in its own name.

A calendar does not know for whom capacity is freed. But a worker that borrows from another team of its
department may be inside that department's reservation, and then no outsider may have it evicted. If an
outsider booked what is left over of such a victim, and the claimant withdrew, its grace would begin again.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

from sublet.controllers.scaler.cache.model import PoolInfo, Scope, WorkerInfo
from sublet.controllers.scaler.cache.state import GridState
from sublet.controllers.scaler.calendar import FOR_CLAIMS
from sublet.controllers.scaler.preemption.accounts import (
    ClaimAccounts,
    ClaimKey,
    claiming_pools,
    department_of,
    key_of_claim,
    named_account,
    noticed_in_departments,
)
from sublet.controllers.scaler.quota.tenant import TenantQuota
from sublet.controllers.scaler.sizes import Size, at_least_zero, minus, plus, total


def is_borrowed_to_the_last(level: TenantQuota, size: Size) -> bool:
    """Whether a noticed worker is borrowed at this level even if all other victims go before it."""
    return level.would_borrow(size, after_notices=True)


def may_inherit(state: GridState, victim: WorkerInfo, heir: TenantQuota) -> bool:
    """Whether a justified notice would also be justified in the name of this account."""
    team = victim.pool.tenant.quota
    checked, levels = team.levels_against(named_account(state, victim.claim)), team.levels_against(heir)
    return bool(levels) and all(is_borrowed_to_the_last(each, victim.size) for each in levels[len(checked) :])


def relying_on(
    state: GridState, accounts: ClaimAccounts, victim: WorkerInfo
) -> list[tuple[PoolInfo, TenantQuota]]:
    """The claimants with a booking that might break if this worker stayed."""
    broken = (state.broken_bookings(scope, FOR_CLAIMS, victim.due, victim.size) for scope in victim.scopes)
    pools = dict.fromkeys(booking.pool for bookings in broken for booking in bookings)
    return [(pool, account) for pool in pools for account in accounts.distinct(pool)]


class Leftovers:
    """What the victims in departments free beyond the bookings of the claimants that their notices name."""

    def __init__(self, state: GridState, accounts: ClaimAccounts) -> None:
        self._state = state
        self._accounts = accounts
        self._by_heir: dict[TenantQuota, list[tuple[Scope, float, Size]]] = {}

    @cached_property
    def _victims(self) -> dict[ClaimKey, list[WorkerInfo]]:
        """The victims whose claimant is inside one of their departments, so that not everyone may inherit."""
        victims: defaultdict[ClaimKey, list[WorkerInfo]] = defaultdict(list)
        for worker, claim in noticed_in_departments(self._state):
            account = named_account(self._state, claim)
            if account is not None and account.path[-1] is worker.pool.tenant.quota.path[-1]:
                victims[key_of_claim(claim)].append(worker)
        return victims

    @cached_property
    def _booked(self) -> dict[tuple[ClaimKey, Scope], Size]:
        state, booked = self._state, dict[tuple[ClaimKey, Scope], Size]()
        pools = {pool for pool, _ in self._victims}
        for pool in (pool for pool in claiming_pools(state) if pool.key in pools):
            for booking, account in self._accounts.booked(pool):
                for scope in state.scopes(pool, booking.node):
                    key = (pool.key, department_of(account)), scope
                    booked[key] = plus(booked.get(key, state.nothing), pool.size)
        return booked

    def denied_to(self, heir: TenantQuota) -> list[tuple[Scope, float, Size]]:
        """Where, from when and how much is left over of the notices that this account could not inherit."""
        if heir not in self._by_heir:
            self._by_heir[heir] = [each for key in self._victims for each in self._denied(key, heir)]
        return self._by_heir[heir]

    def forget(self, spared: WorkerInfo) -> None:
        """Call this before a worker's notice is cancelled."""
        victims = self._victims.get(key_of_claim(spared.claim), []) if spared.claim else []
        if spared in victims:
            victims.remove(spared)
            self._by_heir = {heir: denied for heir, denied in self._by_heir.items() if not denied}

    @contextmanager
    def hidden_from(self, heir: TenantQuota) -> Iterator[None]:
        """Take those leftovers off the calendars for a while, as far as nobody has booked them."""
        hidden = []
        for scope, due, size in self.denied_to(heir):
            unbooked = tuple(map(min, size, at_least_zero(scope.spare(due, FOR_CLAIMS))))
            scope.add(due, unbooked, -1)
            hidden.append((scope, due, unbooked))
        try:
            yield
        finally:
            for scope, due, size in hidden:
                scope.add(due, size, +1)

    def _denied(self, key: ClaimKey, heir: TenantQuota) -> Iterator[tuple[Scope, float, Size]]:
        state, victims = self._state, self._victims[key]
        kinds = {(worker.pool, worker.size): worker for worker in victims}
        denied = {kind for kind, worker in kinds.items() if not may_inherit(state, worker, heir)}
        in_scope: defaultdict[Scope, list[WorkerInfo]] = defaultdict(list)
        for worker in victims if denied else ():
            for scope in worker.scopes if worker.stage.is_noticed else ():
                in_scope[scope] += [worker] if (worker.pool, worker.size) in denied else []
        for scope, workers in in_scope.items():
            freed = total([worker.size for worker in workers], len(state.nothing))
            if any(left := at_least_zero(minus(freed, self._booked.get((key, scope), state.nothing)))):
                yield scope, min(worker.due for worker in workers), left

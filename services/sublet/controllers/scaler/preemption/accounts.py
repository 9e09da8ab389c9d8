"""Tells on whose reservation each claim is made: its team's, or that of a department above the team."""

from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property

from sublet.controllers.framework.keys import tenant_of
from sublet.controllers.framework.messages.departures import CapacityClaim
from sublet.controllers.scaler.cache.model import Booking, PoolInfo, WorkerInfo
from sublet.controllers.scaler.cache.state import GridState, by_due
from sublet.controllers.scaler.preemption.claimable import claimable
from sublet.controllers.scaler.quota.claims import TrialUsage
from sublet.controllers.scaler.quota.tenant import TenantQuota

ClaimKey = tuple[str, str | None]
"""The pool and the department that a notice names."""


def key_of_claim(claim: CapacityClaim) -> ClaimKey:
    return claim.pool, claim.department


def department_of(account: TenantQuota) -> str | None:
    return account.name if account.children else None


def named_account(state: GridState, claim: CapacityClaim | None) -> TenantQuota | None:
    """The account that a notice names, unless that tenant has left the grid."""
    tenant = state.tenant_named.get(claim.department or tenant_of(claim.pool)) if claim else None
    return tenant.quota if tenant else None


def claiming_pools(state: GridState) -> list[PoolInfo]:
    return [pool for pool in (*state.dirty.pools, *state.gangs) if pool.claims]


def noticed_in_departments(state: GridState) -> Iterator[tuple[WorkerInfo, CapacityClaim]]:
    for pool in state.dirty.pools:
        if pool.workers.noticed and pool.tenant.parent:
            yield from ((worker, worker.claim) for worker in pool.workers.noticed if worker.claim)


class ClaimAccounts:
    """Lasts for one plan. A pool's seats and earliest bookings use up its team's reservation first."""

    def __init__(self, state: GridState) -> None:
        self._state = state

    @cached_property
    def _claimable(self) -> dict[PoolInfo, tuple[int, list[TenantQuota]]]:
        """For each pool, its replicas when this was worked out, and the account of each further worker."""
        accounts = claimable(self._state.dirty.pools)
        return {pool: (pool.workers.replicas, each) for pool, each in accounts.items()}

    def recount(self) -> dict[PoolInfo, int]:
        """Work the accounts out again, and return how many more workers each pool may claim."""
        vars(self).pop("_claimable", None)
        return {pool: len(accounts) for pool, (_, accounts) in self._claimable.items()}

    def wanted(self, pool: PoolInfo) -> list[TenantQuota]:
        """The account of each worker that the pool may claim, whether it is booked or not."""
        if pool not in self._claimable:
            return [self.of_claim(pool, 0)] * len(pool.claims)
        replicas, accounts = self._claimable[pool]
        return accounts[max(0, pool.workers.replicas - replicas) :]

    def of_claim(self, pool: PoolInfo, index: int) -> TenantQuota:
        if pool.tenant.parent is None:
            return pool.tenant.quota
        replicas, accounts = self._claimable.get(pool, (0, []))
        if not accounts:
            return pool.reserved_by or pool.tenant.quota
        return accounts[min(max(0, pool.workers.replicas - replicas) + index, len(accounts) - 1)]

    def of_next(self, pool: PoolInfo, due: float) -> TenantQuota:
        """The account of one more booking with this due time."""
        return self.of_claim(pool, bisect_right(pool.claims, due, key=by_due))

    def booked(self, pool: PoolInfo) -> Iterator[tuple[Booking, TenantQuota]]:
        return ((booking, self.of_claim(pool, index)) for index, booking in enumerate(pool.claims))

    def would_lose_a_claim_to(self, pool: PoolInfo) -> bool:
        """Whether one more worker of the pool would use reserved room that a booked claim rests on."""
        team = pool.tenant.quota
        claimants = claiming_pools(self._state) if team.parent else [p for p in pool.tenant.pools if p.claims]
        last = {each: self.of_claim(each, len(each.claims) - 1) for each in claimants}
        # A worker in another flavor of the same Pool does the work that the team's claim was for.
        resting = [p for p in claimants if last[p] in (team.path[1:] if p.whole is pool.whole else team.path)]
        if not resting:
            return False
        usage = TrialUsage()
        usage.add(team, pool.size)
        for each in claimants:
            usage.add(each.tenant.quota, each.size, len(each.claims))
        return any(usage.borrows(last[each], each.size) for each in resting)

    def distinct(self, pool: PoolInfo) -> list[TenantQuota]:
        """The accounts of the pool's bookings, nearest first."""
        if not pool.claims:
            return []
        if (first := self.of_claim(pool, 0)) is self.of_claim(pool, len(pool.claims) - 1):
            return [first]
        return list(dict.fromkeys(account for _, account in self.booked(pool)))

"""Hands a notice on to another claimant that relies on it, or cancels it if none of them may inherit it."""

from collections import defaultdict
from dataclasses import replace

from sublet.controllers.framework.messages.departures import CapacityClaim
from sublet.controllers.scaler.cache.model import PoolInfo, Scope, WorkerInfo
from sublet.controllers.scaler.cache.state import GridState, by_due
from sublet.controllers.scaler.calendar import FOR_CLAIMS
from sublet.controllers.scaler.preemption.accounts import (
    ClaimKey,
    claiming_pools,
    department_of,
    key_of_claim,
    noticed_in_departments,
)
from sublet.controllers.scaler.preemption.cancellation import conflicting_workers
from sublet.controllers.scaler.preemption.inheritance import relying_on
from sublet.controllers.scaler.preemption.victims import VictimSelector
from sublet.controllers.scaler.quota.tenant import TenantQuota
from sublet.controllers.scaler.sizes import Size, fits, minus, plus


def hand_on_notices(state: GridState, victims: VictimSelector) -> None:
    """A notice that now serves only another claimant is served again in that claimant's name."""
    if not (noticed := [worker for pool in state.dirty.pools for worker in pool.workers.noticed]):
        return
    accounts = victims.accounts
    claiming = {(p.key, department_of(each)) for p in claiming_pools(state) for each in accounts.distinct(p)}
    for worker in noticed:
        if (claim := worker.claim) is None or key_of_claim(claim) in claiming:
            continue
        # A pool whose claim has passed to another level keeps its own victims.
        heirs = sorted(relying_on(state, accounts, worker), key=lambda heir: heir[0].key != claim.pool)
        for pool, account in heirs:
            if _hand_on(state, victims, worker, _in_name_of(claim, pool, account), pool.tenant.grace_s):
                break


def _hand_on(
    state: GridState, victims: VictimSelector, worker: WorkerInfo, claim: CapacityClaim, heirs_grace_s: float
) -> bool:
    """The victim also gets the new claimant's grace, unless that would break a booking."""
    checkpoint = state.checkpoint()
    if heirs_grace_s > claim.grace_s and victims.serve(worker, replace(claim, grace_s=heirs_grace_s)):
        if not any(any(state.broken_bookings(scope, FOR_CLAIMS)) for scope in worker.scopes):
            return True
        state.undo(checkpoint)
    return victims.serve(worker, claim)


def _in_name_of(claim: CapacityClaim, pool: PoolInfo, account: TenantQuota) -> CapacityClaim:
    return replace(claim, pool=pool.key, cause=pool.demand.cause, department=department_of(account))


def cancel_uninheritable(state: GridState, victims: VictimSelector, time: float) -> None:
    """Cancel a notice that its claimant no longer needs, if no claimant that relies on it may inherit it.

    The bookings that relied on it are dropped, and a later phase finds them victims of their own.
    """
    if not (noticed := sorted(noticed_in_departments(state), key=lambda each: -each[0].due)):
        return
    surplus, wanting = _surplus(state, victims, noticed)
    conflicting = conflicting_workers(state)
    for worker, claim in noticed:
        key = key_of_claim(claim)
        if worker in conflicting or not worker.stage.is_noticed:
            continue
        freed = _freed_by(state, worker.with_its_gang())
        if key in wanting and not all(fits(size, surplus[key, scope]) for scope, size in freed.items()):
            continue
        relying = relying_on(state, victims.accounts, worker)
        heirs = [(pool, account) for pool, account in relying if (pool.key, department_of(account)) != key]
        if not heirs or any(_may_serve(state, victims, worker, _in_name_of(claim, *heir)) for heir in heirs):
            continue
        state.cancel_departure(worker, time)
        for scope, size in freed.items():
            surplus[key, scope] = minus(surplus[key, scope], size)
            while broken := list(state.broken_bookings(scope, FOR_CLAIMS)):
                others = [booking for booking in broken if booking.pool.key != claim.pool]
                state.unbook(max(others or broken, key=by_due))


def _freed_by(state: GridState, workers: list[WorkerInfo]) -> dict[Scope, Size]:
    freed: dict[Scope, Size] = {}
    for worker in workers:
        for scope in worker.scopes:
            freed[scope] = plus(freed.get(scope, state.nothing), worker.size)
    return freed


def _may_serve(state: GridState, victims: VictimSelector, worker: WorkerInfo, claim: CapacityClaim) -> bool:
    checkpoint = state.checkpoint()
    is_justified = victims.serve(worker, claim)
    state.undo(checkpoint)
    return is_justified


def _surplus(
    state: GridState, victims: VictimSelector, noticed: list[tuple[WorkerInfo, CapacityClaim]]
) -> tuple[dict[tuple[ClaimKey, Scope], Size], set[ClaimKey]]:
    """What these victims free in each scope beyond their claimants' needs, and who has any needs."""
    surplus: defaultdict[tuple[ClaimKey, Scope], Size] = defaultdict(lambda: state.nothing)
    for worker, claim in noticed:
        for scope in worker.scopes:
            surplus[key_of_claim(claim), scope] = plus(surplus[key_of_claim(claim), scope], worker.size)
    named, wanting = {claim.pool for _, claim in noticed}, set[ClaimKey]()
    for pool in (pool for pool in (*state.dirty.pools, *state.gangs) if pool.key in named):
        # A claim that has no booking at the moment is about to get one, and still needs its victims.
        for index, account in enumerate(victims.accounts.wanted(pool)):
            wanting.add(key := (pool.key, department_of(account)))
            for scope in state.scopes(pool, pool.claims[index].node if index < len(pool.claims) else None):
                surplus[key, scope] = minus(surplus[key, scope], pool.size)
    return surplus, wanting

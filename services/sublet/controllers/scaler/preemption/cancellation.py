"""Cancels what no longer stands.

A notice or a mark stands only while it is justified (the victim's tenant or pool still has too much) and
needed (a booking relies on the victim's capacity). A booking stands only while its capacity is still coming.
"""

from collections.abc import Container

from sublet.controllers.framework.messages.departures import Trigger
from sublet.controllers.scaler.cache.model import PoolInfo, Scope, TenantInfo, WorkerInfo
from sublet.controllers.scaler.cache.state import GridState, by_due
from sublet.controllers.scaler.calendar import EVER, FOR_CLAIMS
from sublet.controllers.scaler.preemption.accounts import ClaimAccounts, named_account
from sublet.controllers.scaler.preemption.inheritance import Leftovers, is_borrowed_to_the_last
from sublet.controllers.scaler.preemption.victim_order import VictimOrder, in_order_of_going, priority_of
from sublet.controllers.scaler.sizes import Size

_Queues = dict[PoolInfo, list[WorkerInfo]]
_Urgency = tuple[float, float, int]
_Needed = set[tuple[Scope, Size]]
"""Capacity that is needed at some time is also needed earlier, so one refusal answers for the rest."""


def first_unborrowed(tenant: TenantInfo) -> WorkerInfo | None:
    """The first noticed worker that will no longer be borrowed once the victims before it have gone."""
    sizes = {worker.size for pool in tenant.pools for worker in pool.workers.noticed[:1]}
    if all(is_borrowed_to_the_last(tenant.quota, size) for size in sizes):
        return None
    victims = in_order_of_going(worker for pool in tenant.pools for worker in pool.workers.noticed)
    index = tenant.quota.first_unborrowed([worker.size for worker in group] for group in victims)
    return None if index is None else victims[index][0]


def cancel_unjustified(state: GridState, tenant: TenantInfo, time: float) -> list[WorkerInfo]:
    """Cancel the departures of the workers that the tenant no longer has to give up, and return them."""
    reprieved = []
    for pool in tenant.pools:
        noticed, marked = pool.workers.noticed, pool.workers.marked
        while pool.frozen and noticed:
            reprieved.append(noticed[-1])
            state.cancel_departure(noticed[-1], time)
        while marked and (pool.paused or pool.below_share > 0):
            reprieved.append(marked[-1])
            state.cancel_departure(marked[-1], time)
    quota = tenant.quota
    while quota.used != quota.used_after_notices and (worker := first_unborrowed(tenant)):
        reprieved += worker.with_its_gang()
        state.cancel_departure(worker, time)
    return reprieved


def cancel_needless_notices(state: GridState, time: float) -> None:
    _cancel_needless(state, time, {pool: pool.workers.noticed for pool in state.dirty.pools}, FOR_CLAIMS)


def cancel_needless_marks(state: GridState, time: float) -> None:
    _cancel_needless(state, time, {pool: pool.workers.marked for pool in state.dirty.pools}, EVER)


def cancel_own_notices(state: GridState, claimant: PoolInfo, time: float, but: Container[str] = ()) -> None:
    """When a claimant needs less, its own needless notices are cancelled, and not later ones of others."""
    queues = {
        p: [w for w in p.workers.noticed if w.claim and w.claim.pool == claimant.key and w.key not in but]
        for p in state.dirty.pools
    }
    _cancel_needless(state, time, queues, FOR_CLAIMS)


def drop_broken_bookings(state: GridState, horizon: float) -> bool:
    """Return whether any was broken: a node has shrunk, a victim stays, or a claimant took the capacity."""
    checkpoint = state.checkpoint()
    for scope in list(state.booked):
        while broken := list(state.broken_bookings(scope, horizon)):
            state.unbook(max(broken, key=by_due))
    for pool in (pool for pool in state.dirty.pools if pool.template.peers):
        while state.topology and (booking := state.topology.broken_booking(pool)):
            state.unbook(booking)
    return state.checkpoint() > checkpoint


def _cancel_needless(state: GridState, time: float, queues: _Queues, horizon: float) -> None:
    """Cancel the departure of each of these workers that no booking relies on, latest deadline first."""
    queues = {pool: list(queue) for pool, queue in queues.items() if queue}
    needed: _Needed = set()
    order, leftovers = VictimOrder(state, time), Leftovers(state, ClaimAccounts(state))
    conflicting = conflicting_workers(state) if queues and horizon == FOR_CLAIMS else ()
    if horizon == FOR_CLAIMS and any(pool.tenant.gangs for pool in queues):
        _spare_gangs(state, time, queues, order, conflicting)
        queues = {p: rest for p, queue in queues.items() if (rest := [w for w in queue if not w.gang_pods])}
        leftovers = Leftovers(state, ClaimAccounts(state))
    urgencies = {pool: _urgency(queue[-1], order) for pool, queue in queues.items()}
    while queues:
        pool = _first_to_spare(queues, urgencies)
        worker = queues[pool].pop()
        needed_in = _needed_in(state, worker, horizon, needed)
        if (
            needed_in is None
            and worker not in conflicting
            and not _is_irreplaceable(state, worker, leftovers)
        ):
            leftovers.forget(worker)
            state.cancel_departure(worker, time)
        if not queues[pool] or (needed_in is state.capacity and worker.size == queues[pool][0].size):
            del queues[pool]
        else:
            urgencies[pool] = _urgency(queues[pool][-1], order)


def _spare_gangs(
    state: GridState, time: float, queues: _Queues, order: VictimOrder, conflicting: Container[WorkerInfo]
) -> None:
    """A gang is spared if no booking relies on any of its pods, unless its eviction has begun."""
    gangs = {gang: w for queue in queues.values() for w in queue if (gang := w.gang_pods)}
    for gang in sorted(gangs, key=lambda g: (gangs[g].due, priority_of(gangs[g]), order.work_s(gangs[g])))[
        ::-1
    ]:
        worker, checkpoint = gangs[gang], state.checkpoint()
        if any(each.stage.is_evicted or each in conflicting for each in gang.workers.values()):
            continue
        scopes, due = {scope: None for each in gang.present() for scope in each.scopes}, worker.due
        state.cancel_departure(worker, time)
        if any(any(state.broken_bookings(scope, FOR_CLAIMS, due)) for scope in scopes):
            state.undo(checkpoint)


def _is_irreplaceable(state: GridState, worker: WorkerInfo, leftovers: Leftovers) -> bool:
    """Whether, without this victim, its claimant would rely on a notice that it could not inherit."""
    claim = worker.claim
    if claim is None or (account := named_account(state, claim)) is None or not leftovers.denied_to(account):
        return False
    with leftovers.hidden_from(account):
        broken = (state.broken_bookings(each, FOR_CLAIMS, worker.due, worker.size) for each in worker.scopes)
        return any(booking.pool.key == claim.pool for bookings in broken for booking in bookings)


def _urgency(worker: WorkerInfo, order: VictimOrder) -> _Urgency:
    """Among notices with the latest deadline, the order of victims applies in reverse."""
    below_share = worker.pool.below_share
    if not worker.stage.is_noticed or worker.claim is None:
        return worker.due, 0, below_share
    return worker.due, order.work_s(worker) + worker.claim.grace_s * (below_share > 0), below_share


def _first_to_spare(queues: _Queues, urgencies: dict[PoolInfo, _Urgency]) -> PoolInfo:
    first = max(queues, key=urgencies.__getitem__)
    if not (worker := queues[first][-1]).stage.is_noticed:
        return first
    siblings = (pool for pool in first.tenant.pools if pool in queues and queues[pool][-1].due == worker.due)
    return max((first, *siblings), key=lambda pool: priority_of(queues[pool][-1]))


def conflicting_workers(state: GridState) -> set[WorkerInfo]:
    """The workers that must go before a claimant's pod may run where it is booked."""
    if (topology := state.topology) is None:
        return set()
    conflicts = {p: topology.conflicts(p) for p in state.dirty.pools if p.template.peers and p.claims}
    return {w for pool, on in conflicts.items() for each in pool.claims for w in on.get(each.node.name, ())}


def _needed_in(state: GridState, worker: WorkerInfo, horizon: float, needed: _Needed) -> Scope | None:
    """The scope in which a booking would break if the worker stayed."""
    due, size, scopes = worker.due, worker.size, worker.scopes[::-1]
    if worker.pool.tenant.quota.has_lend_limit:
        # Some of the worker's capacity may be withheld for its own tenant, so only a trial can tell.
        checkpoint = state.checkpoint()
        state.transition(worker, Trigger.CANCEL)
        broken = next((each for each in scopes if any(state.broken_bookings(each, horizon, due))), None)
        state.undo(checkpoint)
        return broken
    for scope in scopes:
        if (scope, size) in needed or any(state.broken_bookings(scope, horizon, due, size)):
            needed.add((scope, size))
            return scope
    return None

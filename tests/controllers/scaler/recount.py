"""Recounts the scaler's state from its workers and bookings, like `validate_state` in Dask's scheduler.

`GridState` keeps its counts, indexes and calendars up to date one change at a time. The scenario and property
tests run `RecountedScaler`, which fails at the first step after which any of them has drifted.
"""

from collections import Counter, defaultdict

from sublet.controllers.framework.messages.departures import Stage, stage_of
from sublet.controllers.scaler.calendar import FOR_CLAIMS, NOW
from sublet.controllers.scaler.service import Scaler
from sublet.controllers.scaler.sizes import at_least_zero, minus, plus, times, total


class RecountedScaler(Scaler):
    def step(self, inputs, now):
        outputs = super().step(inputs, now)
        for planner in self.planners:
            recount(planner.grid.state)
        return outputs


def recount(state):
    assert state.checkpoint() == 0, "A decision has not been recorded."
    changes, of_pool, on_node = _Changes(state.nothing), defaultdict(list), defaultdict(list)
    for worker in state.workers.values():
        assert worker.stage is stage_of(worker.departure)
        of_pool[worker.pool].append(worker)
        on_node[worker.node].append(worker)
    alike = Counter(
        (w.pool, w.node, w.size, w.due if w.stage.frees_capacity else None) for w in state.workers.values()
    )
    for (pool, node, size, due), count in alike.items():
        changes.add(pool, node, NOW, times(size, -count))
        if due is not None:
            changes.add(pool, node, due, times(size, count))
    for pool, bookings in state.capacity.bookings.items():
        assert bookings == [*pool.claims, *pool.loans] == sorted(bookings, key=lambda each: each.due)
        assert len(pool.claims) == sum(each.due < FOR_CLAIMS for each in bookings)
        for booking in bookings:
            assert booking in booking.node.bookings[pool]
            changes.add(pool, booking.node, booking.due, times(pool.size, -1))
    assert state.dedicated == {key: w for key, w in state.workers.items() if w.allocation}
    set_aside = [_recount_team(state, each, of_pool, changes) for each in state.tenants if each.pools]
    for tenant in sorted(state.tenants, key=lambda each: -len(each.quota.path)):
        _recount_level(state, tenant, changes)
    held = [_recount_node(node, on_node[node], changes) for node in state.nodes.values()]
    assert total(held, len(state.axes)) == total(set_aside, len(state.axes))
    assert _stored(state.capacity) == changes.of(state.capacity, state.capacity.size)


def _recount_team(state, tenant, of_pool, changes):
    """Return what the tenant holds beyond its workers, which only a hold may cause."""
    quota, axes = tenant.quota, len(state.axes)
    workers = [worker for pool in tenant.pools for worker in of_pool[pool]]
    for pool in tenant.pools:
        _recount_pool(state, pool, of_pool[pool])
    set_aside = minus(
        total([p.workers.held for p in tenant.pools], axes), total([w.size for w in workers], axes)
    )
    assert quota.used == total([set_aside, *[w.size for w in workers if not w.stage.is_exiting]], axes)
    assert quota.noticed == total([w.size for w in workers if w.stage is Stage.NOTICED], axes)
    if any(set_aside):
        changes.add(tenant.pools[0], None, NOW, times(set_aside, -1))
    return set_aside


def _recount_level(state, tenant, changes):
    """A department comes after its children, which add to its changes and to what is withheld in it."""
    quota, axes = tenant.quota, len(state.axes)
    for usage in (quota.usage, quota.usage_after_notices):
        assert usage.total == total(usage.groups.values(), axes)
    if quota.children:
        for field in ("used", "noticed", "committed"):
            assert getattr(quota, field) == total([getattr(child, field) for child in quota.children], axes)
    if tenant.borrow_limit is not None:
        assert _stored(tenant.borrow_limit) == changes.of(tenant, quota.entitlement.limit)
    own = changes.of(tenant, state.nothing)
    for time, change in own.items():
        changes.add_to(tenant.parent or state.capacity, time, change)
    withholding = ("withheld in", tenant)
    if quota.limits_lending:
        below = changes.of(withholding, quota.entitlement.unlent)
        unlent = withheld = state.nothing
        for time in sorted({*own, *below}):
            unlent = total([unlent, own.get(time, state.nothing), below.get(time, state.nothing)], axes)
            changes.add_to(withholding, time, minus(withheld, at_least_zero(unlent)))
            withheld = at_least_zero(unlent)
    for time, change in changes.of(withholding, state.nothing).items():
        changes.add_to(("withheld in", tenant.parent) if tenant.parent else state.capacity, time, change)


def _recount_pool(state, pool, workers):
    counted, in_stage = pool.workers, defaultdict(set)
    for worker in workers:
        in_stage[worker.stage].add(worker)
    replicas = [worker for worker in workers if worker.stage.is_replica]
    assert set(counted.all.values()) == set(workers) >= set(counted.unbound.values())
    assert set(counted.idle.values()) == {worker for worker in workers if not worker.busy}
    assert set(counted.draining.values()) == in_stage[Stage.DRAINING] | in_stage[Stage.DISPLACED]
    assert set(counted.marked) == in_stage[Stage.MARKED]
    assert set(counted.noticed) == in_stage[Stage.NOTICED]
    assert [each.due for each in counted.noticed] == sorted(each.due for each in in_stage[Stage.NOTICED])
    assert (counted.replicas, counted.staying) == (len(replicas), len(in_stage[Stage.RUNNING]))
    assert counted.busy == sum([worker.busy for worker in replicas])
    assert counted.dedicated == sum([worker.allocation is not None for worker in replicas])
    assert counted.other_sizes == Counter(
        worker.size for worker in replicas if worker.allocation is None and worker.size != pool.size
    )
    assert bool(pool.claims or pool.loans) == (pool in state.capacity.bookings)
    if pool.claims or pool.loans or counted.staying < counted.replicas:
        assert pool in state.dirty.pools, "The next plan would skip a pool that is not settled."


def _recount_node(node, workers, changes):
    """Return what a hold has set aside on the node."""
    assert set(node.workers.values()) == set(workers)
    assert node.departures == sum([worker.stage.frees_capacity for worker in workers])
    stored, expected = _stored(node), changes.of(node, node.size)
    set_aside = minus(expected.pop(NOW), stored.pop(NOW))
    assert stored == expected
    assert node.held or not any(set_aside)
    return set_aside


def _stored(calendar):
    return dict(zip(calendar._times, zip(*calendar._changes, strict=True), strict=True)) | {
        NOW: calendar.free
    }


class _Changes:
    """By node, tenant or grid, how its free capacity changes at each time."""

    def __init__(self, nothing):
        self._nothing = nothing
        self._by_owner = defaultdict(dict)

    def add(self, pool, node, time, change):
        self.add_to(pool.tenant, time, change)
        self.add_to(node, time, change)

    def add_to(self, owner, time, change):
        changes = self._by_owner[owner]
        changes[time] = plus(changes[time], change) if time in changes else change

    def of(self, owner, size):
        changes = self._by_owner[owner]
        later = {time: change for time, change in changes.items() if any(change)}
        return later | {NOW: plus(size, changes.get(NOW, self._nothing))}

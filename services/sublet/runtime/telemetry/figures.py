"""How the grids stand, from what the scaler knows of others and what it has reported itself."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from sublet.api.policy import Grid, Policy, Pool, Tenant
from sublet.controllers.framework.cache import Cache
from sublet.controllers.framework.keys import tenant_of
from sublet.controllers.framework.resources import ONE, UNLIMITED, Resources, thousandths
from sublet.runtime.telemetry.metrics import Labels, Metric, Sample


def figures_of(known: Cache, plan: Cache, time: float) -> Iterator[Sample]:
    yield from _tasks(known)
    yield from _workers(known, plan)
    for grid in known.policy.grids:
        yield from _of_grid(grid, known, plan, time)
        for tenant in known.policy.tenants_of(grid):
            yield from _of_tenant(tenant, known.policy, plan, time)


def labels_of(pool: Pool, policy: Policy) -> Labels:
    return {"grid": policy.grid_of[pool.spec.tenant].name, "tenant": pool.spec.tenant, "pool": pool.name}


def _tasks(known: Cache) -> Iterator[Sample]:
    started: defaultdict[str, set[str]] = defaultdict(set)
    for key, activity in known.activity.items():
        if worker_pod := known.worker_pods.get(key):
            started[worker_pod.pool].update(activity.tasks)
    for pool in known.policy.pools:
        if demand := known.demand.get(pool.key):
            labels = labels_of(pool, known.policy)
            yield Sample(Metric.WAITING, demand.waiting, labels)
            # A `queue-depth` names no worker, and `open` leaves out the tasks that have a placement.
            yield Sample(Metric.RUNNING, max(len(started[pool.key]), demand.open - demand.waiting), labels)


def _workers(known: Cache, plan: Cache) -> Iterator[Sample]:
    notices = Counter(
        known.worker_pods[key].pool
        for key, departure in plan.departures.items()
        if (departure.stage.has_notice or departure.stage.is_spared) and key in known.worker_pods
    )
    holds = Counter((s.gang.pool, s.seated) for s in plan.allocations.values() if s.gang.placement.exclusive)
    for pool in known.policy.pools:
        labels = labels_of(pool, known.policy)
        yield Sample(Metric.NOTICES, notices[pool.key], labels)
        yield Sample(Metric.HOLDS, holds[pool.key, False], {**labels, "state": "draining"})
        yield Sample(Metric.HOLDS, holds[pool.key, True], {**labels, "state": "granted"})
        if standing := plan.pool_summaries.get(pool.key):
            yield Sample(Metric.WORKERS, standing.workers, labels)
            yield Sample(Metric.WANTED, standing.wanted, labels)
            yield Sample(Metric.STANDING, 1, {**labels, "reason": standing.reason})


def _of_grid(grid: Grid, known: Cache, plan: Cache, time: float) -> Iterator[Sample]:
    labels, tenants = {"grid": grid.name}, {tenant.name for tenant in known.policy.tenants_of(grid)}
    hot = sum(heat.over and heat.grid == grid.name for heat in known.node_loads.values())
    yield Sample(Metric.HOT_NODES, hot, labels)
    dues = [
        max(departure.due, departure.kill_by or 0)
        for key, departure in plan.departures.items()
        if departure.claim and not departure.stage.is_spared and tenant_of(key) in tenants
        # A notice that is not cleared waits for its claimant's pod, and its worker is not at fault.
        if not departure.stage.is_noticed or key in plan.clearances
    ]
    yield Sample(Metric.OVERDUE, time - min([time, *dues]), labels)
    if standing := next(
        (each for key, each in plan.pool_summaries.items() if tenant_of(key) in tenants), None
    ):
        yield from _room(Metric.CAPACITY, standing.capacity, labels)


def _of_tenant(tenant: Tenant, policy: Policy, plan: Cache, time: float) -> Iterator[Sample]:
    labels = {"grid": policy.grid_of[tenant.name].name, "tenant": tenant.name}
    reserved = {"cpu": 0, **thousandths(tenant.spec.reserved)}
    held = Counter(dict.fromkeys(reserved, 0))
    for pool in policy.pools_of[tenant.name]:
        if standing := plan.pool_summaries.get(pool.key):
            held.update(standing.held)
    status = plan.reservations.get(tenant.name)
    in_force = reserved | status.in_force if status else reserved
    overdue_s = max(0, time - status.overdue.since) if status and status.overdue else 0
    yield Sample(Metric.PROMISE_OVERDUE, overdue_s, labels)
    yield from _room(Metric.RESERVED, reserved, labels)
    yield from _room(Metric.IN_FORCE, in_force, labels)
    yield from _room(Metric.HELD, held, labels)
    yield from _room(
        Metric.BORROWED, {name: max(0, held[name] - in_force[name]) for name in reserved}, labels
    )


def _room(metric: Metric, amounts: Resources, labels: Labels) -> Iterator[Sample]:
    for resource, amount in amounts.items():
        if amount < UNLIMITED / 2:
            yield Sample(metric, amount / ONE, {**labels, "resource": resource})

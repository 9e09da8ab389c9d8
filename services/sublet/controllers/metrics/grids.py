"""The gauges of grids, tenants and pools, from the scaler's `cache` and from the `plan` that it reported."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from sublet.api.policy import Grid, Policy, Pool
from sublet.api.policy.departments import whole_reservations
from sublet.controllers.framework.cache import Cache
from sublet.controllers.framework.keys import tenant_of
from sublet.controllers.framework.resources import ONE, UNLIMITED, Resources, thousandths
from sublet.controllers.metrics.catalog import Labels, Metric, Sample

_TEAM_METRICS = Metric.RESERVED, Metric.IN_FORCE, Metric.HELD, Metric.BORROWED
_DEPARTMENT_METRICS = (
    Metric.DEPARTMENT_RESERVED,
    Metric.DEPARTMENT_IN_FORCE,
    Metric.DEPARTMENT_HELD,
    Metric.DEPARTMENT_BORROWED,
)


def grid_samples(cache: Cache, plan: Cache, time: float) -> Iterator[Sample]:
    yield from _tasks(cache)
    yield from _workers(cache, plan)
    for grid in cache.policy.grids:
        yield from _of_grid(grid, cache, plan, time)
    yield from _of_tenants(cache.policy, plan, time)


def labels_of(pool: Pool, policy: Policy) -> Labels:
    return {"grid": policy.grid_of[pool.spec.tenant].name, "tenant": pool.spec.tenant, "pool": pool.name}


def _tasks(cache: Cache) -> Iterator[Sample]:
    started: defaultdict[str, set[str]] = defaultdict(set)
    for key, activity in cache.activity.items():
        if worker_pod := cache.worker_pods.get(key):
            started[worker_pod.pool].update(activity.tasks)
    own_pods = [each for each in cache.worker_pods.values() if each.own]
    gated = Counter(each.pool for each in own_pods if each.pod.gated)
    running = Counter(each.pool for each in own_pods if each.is_worker and each.pod.ready)
    for pool in cache.policy.pools:
        labels = labels_of(pool, cache.policy)
        if pool.spec.selector is not None:
            yield Sample(Metric.WAITING, gated[pool.key], labels)
            yield Sample(Metric.RUNNING, running[pool.key], labels)
        elif demand := cache.demand.get(pool.key):
            yield Sample(Metric.WAITING, demand.waiting, labels)
            # A `queue-depth` names no worker, and `open` leaves out the tasks that have a placement.
            yield Sample(Metric.RUNNING, max(len(started[pool.key]), demand.open - demand.waiting), labels)


def _workers(cache: Cache, plan: Cache) -> Iterator[Sample]:
    notices = Counter(
        cache.worker_pods[key].pool
        for key, departure in plan.departures.items()
        if (departure.stage.has_notice or departure.stage.is_spared) and key in cache.worker_pods
    )
    holds = Counter((s.gang.pool, s.seated) for s in plan.allocations.values() if s.gang.placement.exclusive)
    for pool in cache.policy.pools:
        labels = labels_of(pool, cache.policy)
        yield Sample(Metric.NOTICES, notices[pool.key], labels)
        yield Sample(Metric.HOLDS, holds[pool.key, False], {**labels, "state": "draining"})
        yield Sample(Metric.HOLDS, holds[pool.key, True], {**labels, "state": "granted"})
        if summary := plan.pool_summaries.get(pool.key):
            yield Sample(Metric.WORKERS, summary.workers, labels)
            yield Sample(Metric.WANTED, summary.wanted, labels)
            yield Sample(Metric.STANDING, 1, {**labels, "reason": summary.reason})


def _of_grid(grid: Grid, cache: Cache, plan: Cache, time: float) -> Iterator[Sample]:
    labels, tenants = {"grid": grid.name}, {tenant.name for tenant in cache.policy.tenants_of(grid)}
    hot = sum(load.over and load.grid == grid.name for load in cache.node_loads.values())
    yield Sample(Metric.HOT_NODES, hot, labels)
    dues = [
        max(departure.due, departure.kill_by or 0)
        for key, departure in plan.departures.items()
        if departure.claim and not departure.stage.is_spared and tenant_of(key) in tenants
        # A notice without a clearance waits for the claimant's pod, so its worker is not overdue.
        if not departure.stage.is_noticed or key in plan.clearances
    ]
    yield Sample(Metric.OVERDUE, time - min([time, *dues]), labels)
    if summary := next(
        (each for key, each in plan.pool_summaries.items() if tenant_of(key) in tenants), None
    ):
        yield from _by_resource(Metric.CAPACITY, summary.capacity, labels)


def _of_tenants(policy: Policy, plan: Cache, time: float) -> Iterator[Sample]:
    """Departments have metrics of their own, so that a sum over `tenant` counts no worker twice."""
    whole = whole_reservations(policy)
    held_by: defaultdict[str | None, Counter[str]] = defaultdict(Counter)
    for tenant in reversed(policy.top_down):
        for pool in policy.pools_of[tenant.name]:
            if summary := plan.pool_summaries.get(pool.key):
                held_by[tenant.name].update(summary.held)
        held_by[tenant.spec.parent].update(held_by[tenant.name])
    for tenant in policy.tenants:
        labels = {"grid": policy.grid_of[tenant.name].name, "tenant": tenant.name}
        reserved = {"cpu": 0, **thousandths(whole[tenant.name])}
        held = dict.fromkeys(reserved, 0) | held_by[tenant.name]
        status = plan.reservations.get(tenant.name)
        in_force = reserved | status.in_force if status else reserved
        overdue_s = max(0, time - status.overdue.since) if status and status.overdue else 0
        yield Sample(Metric.PROMISE_OVERDUE, overdue_s, labels)
        metrics = _TEAM_METRICS
        if tenant.name in policy.children_of:
            metrics = _DEPARTMENT_METRICS
            labels = {"grid": labels["grid"], "department": tenant.name, "parent": tenant.spec.parent or ""}
        borrowed = {name: max(0, held[name] - in_force[name]) for name in reserved}
        for metric, amounts in zip(metrics, (reserved, in_force, held, borrowed), strict=True):
            yield from _by_resource(metric, amounts, labels)


def _by_resource(metric: Metric, amounts: Resources, labels: Labels) -> Iterator[Sample]:
    for resource, amount in amounts.items():
        if amount < UNLIMITED / 2:
            yield Sample(metric, amount / ONE, {**labels, "resource": resource})

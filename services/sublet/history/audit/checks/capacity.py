"""Checks that scale-ups stay within the capacity and the limits. Usage above a lowered limit may stay."""

from collections import Counter
from collections.abc import Iterator

from sublet.api.events import ReplicaChange
from sublet.api.policy.flavors import split_flavor
from sublet.history.audit.breaches import Rule, Suspicion
from sublet.history.audit.model import AuditModel, Measure, present, replicas, stated_replicas, staying
from sublet.history.audit.objects import AuditedPool, AuditedWorker
from sublet.history.audit.quotas import excess


def on_growth(model: AuditModel, pool: AuditedPool, event: ReplicaChange) -> Iterator[Suspicion]:
    """Check a replica change, which has already been applied to the model."""
    if pool.pods:
        return  # The event does not say which pods it is for, so each is checked when it is admitted.
    # A worker whose removal is cancelled has held its resources all along.
    if event.replicas <= event.previous or event.reason == "Kept" or model.is_policy_changing:
        return
    # Where clocks differ, a pod may seem to be older than a decision that did not yet know its size.
    measure = stated_replicas if model.tolerance.skew_s else replicas
    size = model.size(pool)
    growth = f"Pool {event.pool} grows to {event.replicas}"
    limit = pool.spec.max_replicas
    if limit is not None and event.replicas > limit:
        yield Suspicion(Rule.LIMIT, f"{growth}, above its maxReplicas of {limit}.")
    if over := _over_capacity(model, pool, size, measure):
        time = model.time

        def capacity_was_freed() -> bool:
            """Kafka keeps no order between the changes of one instant to different tenants."""
            return model.time == time and not _over_capacity(model, pool, size, measure)

        yield Suspicion(Rule.CAPACITY, f"{growth}, which brings the grid to {over}.", capacity_was_freed)
    if over := _over_borrow_limit(model, pool, size, measure):
        message = f"{growth}, which brings {over} that its borrowLimit allows."
        yield Suspicion(Rule.LIMIT, message)
    if over := _over_lend_limits(model, pool, size, measure):
        yield Suspicion(Rule.LIMIT, f"{growth}, which with the room that a lendLimit keeps makes {over}.")


def on_admission(model: AuditModel, worker: AuditedWorker) -> Iterator[Suspicion]:
    if (
        worker.preexisting
        or model.is_policy_changing
        or model.time <= model.intruded_at + model.tolerance.delay_s
    ):
        return
    pool = worker.pool
    size = model.size_of(worker)
    if pool.pods and (limit := pool.spec.max_replicas) is not None and len(pool.staying) > limit:
        message = f"Worker {worker.name} brings pool {pool.name} above its maxReplicas of {limit}."
        yield Suspicion(Rule.LIMIT, message, lambda: len(pool.staying) <= limit)
    if over := _over_capacity(model, pool, size, present):
        message = f"Worker {worker.name} brings the grid to {over}."
        yield Suspicion(Rule.CAPACITY, message, lambda: not _over_capacity(model, pool, size, present))
    if over := _over_borrow_limit(model, pool, size, staying):
        message = f"Worker {worker.name} brings {over} that its borrowLimit allows."
        yield Suspicion(Rule.LIMIT, message, lambda: not _over_borrow_limit(model, pool, size, staying))
    # A replica change names no flavor, so only now can a lendLimit by flavor be checked.
    unchecked = Counter({name: need for name, need in size.items() if pool.pods or split_flavor(name)[1]})
    if unchecked and (over := _over_lend_limits(model, pool, unchecked, staying)):
        message = f"Worker {worker.name}, with the room that a lendLimit keeps, makes {over}."
        yield Suspicion(Rule.LIMIT, message, lambda: not _over_lend_limits(model, pool, unchecked, staying))


def _over_capacity(model: AuditModel, pool: AuditedPool, size: Counter[str], measure: Measure) -> str | None:
    used = model.used(model.quotas.neighbours[pool.tenant], measure)
    return excess(_requested(size, used), model.quotas.capacity[pool.tenant])


def _over_borrow_limit(
    model: AuditModel, pool: AuditedPool, size: Counter[str], measure: Measure
) -> str | None:
    quotas = model.quotas
    for level in quotas.path[pool.tenant]:
        ceiling = quotas.ceiling(level, quotas.reserved[level])
        if ceiling and (
            over := excess(_requested(size, model.used(quotas.subtree[level], measure)), ceiling)
        ):
            return f"{'its tenant' if level == pool.tenant else f'department {level}'} to {over}"
    return None


def _over_lend_limits(
    model: AuditModel, pool: AuditedPool, size: Counter[str], measure: Measure
) -> str | None:
    tenant = pool.tenant
    quotas = model.quotas
    if not any(quotas.policy.tenant_named[each].spec.lend_limit for each in quotas.neighbours[tenant]):
        return None
    borrowed = quotas.capacity[tenant]
    for level in quotas.path[tenant]:
        used = _requested(size, model.used(quotas.subtree[level], measure))
        borrowed = {r: limit for r, limit in borrowed.items() if used[r] > quotas.reserved[level].get(r, 0)}
    in_force = {each: model.reservations.in_force(each) for each in quotas.neighbours[tenant]}
    return excess(model.with_unlent(tenant, measure, in_force), borrowed)


def _requested(size: Counter[str], used: Counter[str]) -> Counter[str]:
    """A worker is not to blame for a resource of which it takes none."""
    return Counter({name: used[name] for name, need in size.items() if need})

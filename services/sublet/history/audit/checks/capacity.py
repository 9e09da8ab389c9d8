"""Checks that scale-ups stay within the capacity and the limits. Usage above a lowered limit may stay."""

from collections import Counter
from collections.abc import Callable, Iterator

from sublet.api.events import ReplicaChange
from sublet.history.audit.breaches import Rule, Suspicion
from sublet.history.audit.model import AuditModel, Measure, present, replicas, stated_replicas, staying
from sublet.history.audit.objects import AuditedPool, AuditedWorker
from sublet.history.audit.quotas import Amounts, excess


def on_growth(model: AuditModel, pool: AuditedPool, event: ReplicaChange) -> Iterator[Suspicion]:
    """Check a replica change, which has already been applied to the model."""
    # A worker whose removal is cancelled has held its resources all along.
    if event.replicas <= event.previous or event.reason == "Kept" or model.is_policy_changing:
        return
    # Where clocks differ, a pod may seem to be older than a decision that did not yet know its size.
    measure = stated_replicas if model.tolerance.skew_s else replicas
    growth = f"Pool {event.pool} grows to {event.replicas}"
    limit = pool.spec.max_replicas
    if limit is not None and event.replicas > limit:
        yield Suspicion(Rule.LIMIT, f"{growth}, above its maxReplicas of {limit}.")
    if over := _over_capacity(model, pool, measure):
        time = model.time

        def capacity_was_freed() -> bool:
            """Kafka keeps no order between the changes of one instant to different tenants."""
            return model.time == time and not _over_capacity(model, pool, measure)

        yield Suspicion(Rule.CAPACITY, f"{growth}, which brings the grid to {over}.", capacity_was_freed)
    if over := _over_borrow_limit(model, pool, measure):
        message = f"{growth}, which brings its tenant to {over} that its borrowLimit allows."
        yield Suspicion(Rule.LIMIT, message)
    if over := _over_lend_limits(model, pool, measure):
        yield Suspicion(Rule.LIMIT, f"{growth}, which with the room that a lendLimit keeps makes {over}.")


def on_admission(model: AuditModel, worker: AuditedWorker) -> Iterator[Suspicion]:
    if worker.preexisting or model.is_policy_changing:
        return
    pool = worker.pool
    if over := _over_capacity(model, pool, present):
        message = f"Worker {worker.name} brings the grid to {over}."
        yield Suspicion(Rule.CAPACITY, message, lambda: not _over_capacity(model, pool, present))
    if over := _over_borrow_limit(model, pool, staying):
        message = f"Worker {worker.name} brings its tenant to {over} that its borrowLimit allows."
        yield Suspicion(Rule.LIMIT, message, lambda: not _over_borrow_limit(model, pool, staying))


def with_unlent(
    model: AuditModel, tenant: str, measure: Measure, reserved_of: Callable[[str], Amounts]
) -> Counter[str]:
    """What the tenant cannot grow into: all usage in its grid, plus the quota that others do not lend."""
    taken = model.used([tenant], measure)
    for other in model.quotas.neighbours[tenant]:
        if other != tenant:
            taken += model.used([other], measure) | model.quotas.unlent(other, reserved_of(other))
    return taken


def _over_capacity(model: AuditModel, pool: AuditedPool, measure: Measure) -> str | None:
    used = model.used(model.quotas.neighbours[pool.tenant], measure)
    return excess(_taken_by(model, pool, used), model.quotas.capacity[pool.tenant])


def _over_borrow_limit(model: AuditModel, pool: AuditedPool, measure: Measure) -> str | None:
    tenant = pool.tenant
    ceiling = model.quotas.ceiling(tenant, model.quotas.reserved[tenant])
    return excess(_taken_by(model, pool, model.used([tenant], measure)), ceiling) if ceiling else None


def _over_lend_limits(model: AuditModel, pool: AuditedPool, measure: Measure) -> str | None:
    tenant = pool.tenant
    quotas = model.quotas
    if not any(quotas.policy.tenant_named[each].spec.lend_limit for each in quotas.neighbours[tenant]):
        return None
    own = _taken_by(model, pool, model.used([tenant], measure))
    borrowed = {
        r: limit for r, limit in quotas.capacity[tenant].items() if own[r] > quotas.reserved[tenant].get(r, 0)
    }
    return excess(with_unlent(model, tenant, measure, model.reservations.in_force), borrowed)


def _taken_by(model: AuditModel, pool: AuditedPool, used: Counter[str]) -> Counter[str]:
    """A pool is not to blame for a resource of which it takes none."""
    return Counter({name: used[name] for name, need in model.size(pool).items() if need})

"""Checks the rules for a tenant's own pods that are in a gang, or not preemptible."""

from collections import Counter
from collections.abc import Iterator

from sublet.api.events import Eviction, Notice
from sublet.api.policy.flavors import split_flavor
from sublet.history.audit.breaches import Rule, Suspicion
from sublet.history.audit.checks.evictions import WRITE_OFF_S, may_borrow
from sublet.history.audit.checks.overdue import POD_START_S
from sublet.history.audit.model import AuditModel
from sublet.history.audit.objects import AuditedPool, AuditedWorker
from sublet.history.audit.quotas import CountedPod, excess


def on_admission(model: AuditModel, worker: AuditedWorker) -> Iterator[Suspicion]:
    """Check a pod that Sublet has admitted, and that has already been applied to the model."""
    assert worker.pod is not None
    if not (worker.pod.terms.preemptible or model.is_policy_changing) and (over := _excess(model, worker)):
        message = f"{worker.name} is not preemptible, and brings its tenant's such pods to {over} reserved."
        yield Suspicion(Rule.UNPREEMPTIBLE, message, lambda: not _excess(model, worker))
    if gang := worker.pod.gang:
        since = model.time - model.tolerance.delay_s

        def is_whole() -> bool:
            """A pod that is deleted while its gang is being admitted leaves the others behind."""
            return len(gang.admitted) + gang.succeeded >= gang.size or (
                gang.lost_at >= since and not worker.has_run
            )

        if not is_whole():
            message = (
                f"{worker.name} starts without the rest of gang {gang.name}, which has {gang.size} pods."
            )
            yield Suspicion(Rule.GANG, message, is_whole, POD_START_S + model.tolerance.outage_s)


def on_victim(model: AuditModel, worker: AuditedWorker, event: Notice | Eviction) -> Iterator[Suspicion]:
    """Check a notice or an eviction, before it is applied to the model."""
    if worker.pod is None or (isinstance(event, Notice) and event.state != "served"):
        return
    time, tenant = model.time, worker.pool.tenant
    if not worker.pod.terms.preemptible and not may_borrow(model, tenant, worker, _shielded):
        action = "gets notice" if isinstance(event, Notice) else "is evicted"
        message = (
            f"{worker.name} {action}, though it is not preemptible and inside the reservation of {tenant}."
        )
        yield Suspicion(Rule.UNPREEMPTIBLE, message, lambda: model.node_lost_at >= time, WRITE_OFF_S)
    if isinstance(event, Eviction) and worker.pod.gang:
        others = [each for each in worker.gang if each is not worker and not each.is_departing]

        def have_gone() -> bool:
            return all(each.eviction is not None or each.ending for each in others)

        if others:
            message = f"{worker.name} is evicted without the rest of gang {worker.pod.gang.name}."
            yield Suspicion(Rule.GANG, message, have_gone, model.tolerance.outage_s)


def _shielded(pool: AuditedPool) -> Counter[CountedPod]:
    """What no notice could take from the pool, if the reservation covered it."""
    if pool.pods is None:
        return (
            Counter({CountedPod(pool.requests): pool.spec.min_replicas})
            if pool.spec.min_replicas
            else Counter()
        )
    return Counter(each.shape for each in pool.staying.values() if not each.is_preemptible)


def _excess(model: AuditModel, worker: AuditedWorker) -> str | None:
    """A resource that no tenant reserves cannot be wanted back, and so is no limit."""
    quotas, tenant, size = model.quotas, worker.pool.tenant, model.size_of(worker)
    reserved = quotas.reserved[tenant]
    contested = {name for each in quotas.neighbours[tenant] for name, n in quotas.reserved[each].items() if n}
    own = {split_flavor(name)[0] for name in reserved}
    limited = (name for name in contested if name in reserved or split_flavor(name)[0] not in own)
    used: Counter[str] = Counter()
    for pool in model.pools_of(tenant):
        for each in pool.staying.values():
            if each.has_seat and not (each.is_preemptible or each.notice):
                used.update(model.size_of(each))
    return excess(used, {name: reserved.get(name, 0) for name in sorted(limited) if size[name]})

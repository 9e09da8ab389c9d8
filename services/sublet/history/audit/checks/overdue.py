"""Checks that a tenant which waits longer than promised for its reserved capacity is told why."""

from collections.abc import Iterator

from sublet.api.units import format_time
from sublet.history.audit.borrowing import may_be_borrowed
from sublet.history.audit.breaches import Rule, Suspicion
from sublet.history.audit.checks.evictions import ROUNDING_S
from sublet.history.audit.model import AuditModel, served
from sublet.history.audit.objects import AuditedPool

POD_START_S = 60
"""What the promise allows for a pod to be bound, beyond the grace and `killAfter`."""
ELASTIC_S = 900
"""The extra time that is allowed in an elastic grid, which first waits for a new node."""


class OverdueCheck:
    def __init__(self, model: AuditModel) -> None:
        self._model = model
        self._since: dict[AuditedPool, float] = {}
        self._lacking: set[AuditedPool] = set()
        self._grace_s: dict[AuditedPool, float] = {}
        """The longest grace that each pool has had during its wait, since an edit does not reach back."""

    def on_ready(self, tenant: str) -> None:
        """Restart the tenant's waits, since the need for its next worker may have arisen later."""
        for pool in self._since.keys() & self._model.pools_of(tenant):
            self._since[pool] = self._model.time

    def on_time(self, time: float) -> Iterator[Suspicion]:
        """Check the waits up to `time`. No event lies between the model's time and then."""
        model = self._model
        quotas = model.quotas
        unexplained = [pool for pool in model.current_pools if _waits_unexplained(model, pool)]
        # A pool that begins to wait may take over the reserved quota that its tenant's others waited for.
        lacking = {pool for pool in model.current_pools if pool.wanted > pool.granted}
        changed = {p.tenant for p in (self._since.keys() ^ set(unexplained)) | (lacking - self._lacking)}
        self._lacking = lacking
        self._since = {
            pool: model.time if pool.tenant in changed else self._since[pool] for pool in unexplained
        }
        self._grace_s = {
            pool: max(quotas.grace_s(pool.tenant, pool.tenant), self._grace_s.get(pool, 0))
            for pool in unexplained
        }
        for pool, since in self._since.items():
            tenant = pool.tenant
            promised_s = self._grace_s[pool] + pool.grid.kill_after + POD_START_S
            allowed_s = promised_s + ELASTIC_S * pool.grid.elastic + model.patience_s(tenant) + ROUNDING_S
            if min(time, quotas.until) > since + allowed_s:
                lack = f"Pool {pool.name} has lacked a reserved worker since {format_time(since)}"
                message = f"{lack}, which is longer than promised, and no reservation event says why."
                yield Suspicion(Rule.OVERDUE, message)
        if time >= quotas.until:
            self._since.clear()


def _waits_unexplained(model: AuditModel, pool: AuditedPool) -> bool:
    """Whether the pool lacks a worker that its reservation covers, and no event has said why."""
    spec = pool.spec
    workers = len(pool.staying) - len(pool.unserved)
    if pool.pods and not (model.knows_next_pod(pool) and pool.has_run):
        return False  # A pod that could never run is told so itself, and is not overdue.
    if pool.tasks <= workers * spec.tasks_for_a_worker or pool.by_depth or spec.paused:
        return False
    if spec.max_replicas is not None and workers >= spec.max_replicas:
        return False
    # No event reports that a removal was cancelled because the worker had just taken a task.
    removed = (worker for each in model.pools_of(spec.tenant) for worker in each.being_removed)
    if any(not worker.was_leaving for worker in removed):
        return False
    reported = model.reservations.latest.get(spec.tenant)
    is_explained = reported.overdue_pool is not None if reported else not _has_all_reservation_events(model)
    if is_explained or not model.is_complete:
        return False
    if model.tasks.placed[spec.tenant] or not all(c.is_sized for c in model.pools_of(spec.tenant)):
        return False
    in_force = model.covered(spec.tenant)
    held = model.held(spec.tenant, served)
    # Events do not say which flavors a template can run on, except for those on which it has run.
    flavors = {model.flavor_of_node[node] for node in pool.suitable_nodes} & set(
        model.quotas.flavors[pool.key]
    )
    sizes = [model.size(pool, flavor) for flavor in flavors] or model.sizes(pool)
    covered = [not may_be_borrowed(size, [*held, (size, 1)], in_force) for size in sizes]
    return any(covered) if flavors else all(covered)


def _has_all_reservation_events(model: AuditModel) -> bool:
    """Only a simulation that describes its pods is sure to have every reservation event."""
    return not model.tolerance.skew_s and any(pool.requests for pool in model.pools.values())

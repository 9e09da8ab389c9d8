"""Checks that no pool waits for ever.

Events do not describe nodes, so a wait counts only while earlier usage proves that the capacity exists.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial

from sublet.api.events import Notice, ReplicaChange
from sublet.api.units import format_time
from sublet.history.audit.breaches import Rule, Suspicion
from sublet.history.audit.checks.capacity import with_unlent
from sublet.history.audit.checks.overdue import POD_START_S
from sublet.history.audit.health import UNTRIED_AFTER_S
from sublet.history.audit.model import AuditModel, granted, present, staying
from sublet.history.audit.objects import AuditedPool, AuditedWorker
from sublet.history.audit.quotas import excess

UNSCHEDULABLE_S = 300
"""For this long a pool avoids a node that would not take its worker."""


class WaitCheck:
    def __init__(self, model: AuditModel) -> None:
        self._model = model
        self._since: dict[tuple[Rule, AuditedPool], float] = {}
        self._refused_at: dict[str, float] = {}
        """By claimant, when a disruption budget first refused during its present wait."""
        self._protected: set[str] = set()
        """The claimants whose current wait includes a second grace period for a disruption budget."""
        self._load: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._proven: defaultdict[str, Counter[str]] = defaultdict(Counter)
        """By node, the peak usage of its workers, which is a lower bound on its size."""

    def count_on_node(self, worker: AuditedWorker, node: str, sign: int) -> None:
        """Add a worker to a node's load, or subtract it if `sign` is -1."""
        load = self._load[node]
        proven = self._proven[node]
        for name, need in self._model.quotas.size_of(worker.pool.key, worker.requests).items():
            load[name] += sign * need
            proven[name] = max(proven[name], load[name])

    def forget_node(self, node: str) -> None:
        """A lost node's peak usage no longer proves any capacity."""
        self._proven.pop(node, None)

    def on_notice(self, worker: AuditedWorker, event: Notice) -> Iterator[Suspicion]:
        """A disruption budget may add one grace, and no more."""
        model = self._model
        claimant = event.claimant or ""
        if event.protected:
            self._protected.add(claimant)
        if event.reason == "DisruptionBudget" and worker.notice and worker.notice.reason == "Reclaim":
            first_at = self._refused_at.setdefault(claimant, model.time)
            if worker.noticed_at >= first_at + model.tolerance.skew_s + model.tolerance.outage_s:
                yield Suspicion(Rule.WAIT, f"Disruption budgets keep {claimant} out for a third grace.")

    def on_resize(self, pool: AuditedPool, event: ReplicaChange) -> Iterator[Suspicion]:
        if event.replicas > event.previous:
            self._refused_at.pop(event.tenant, None)
            for each in self._model.pools_of(event.tenant):
                self._since.pop((Rule.WAIT, each), None)
        elif event.replicas == 0 and event.reason == "Idle" and pool.open and not pool.by_depth:
            task = next(iter(pool.open.values()))
            if task.opened_at <= self._model.time - self._model.lag_s(event.tenant):
                message = (
                    f"Pool {event.pool} gives up its last worker as idle while task {task.name} is open."
                )
                yield Suspicion(Rule.FORGOTTEN, message, lambda: task.name not in pool.open)

    def on_time(self, time: float) -> Iterator[Suspicion]:
        """Check the waits up to `time`. No event lies between the model's time and then."""
        model = self._model
        quotas = self._model.quotas
        lacking = [pool for pool in model.current_pools if self._lacks_worker(pool)]
        waits = [(Rule.WAIT, pool) for pool in lacking if self._is_kept_out(pool)]
        if len(lacking) == 1 and self._ignores_free_capacity(lacking[0]):
            waits.append((Rule.FORGOTTEN, lacking[0]))
        waiting = {pool.spec.tenant for pool in lacking}
        self._protected &= waiting
        self._refused_at = {tenant: at for tenant, at in self._refused_at.items() if tenant in waiting}
        if model.node_lost_at == model.time:
            self._since.clear()
        self._since = {wait: self._since.get(wait, model.time) for wait in waits}
        for (rule, pool), since in self._since.items():
            tenant = pool.spec.tenant
            graces = 2 if tenant in self._protected else 1
            promised_s = (
                graces * quotas.grace_s(tenant, tenant) + quotas.policy.grid_of[tenant].spec.kill_after
            )
            allowed_s = promised_s if rule is Rule.WAIT else max(promised_s, UNSCHEDULABLE_S)
            if min(time, quotas.until) > since + allowed_s + model.patience_s(tenant):
                # Events blame the pool's own pods only once the tenant is overdue, so the excuse comes late.
                excuse = partial(self._waits_for_its_own_pods, pool)
                yield Suspicion(rule, _message(rule, pool, since), excuse, time - model.time + POD_START_S)
        if time >= quotas.until:
            self._since.clear()

    def _lacks_worker(self, pool: AuditedPool) -> bool:
        spec = pool.spec
        workers = pool.granted
        return (
            len(pool.open) > workers * spec.worker.concurrency
            and (spec.max_replicas is None or workers < spec.max_replicas)
            and (pool.replicas is not None or self._model.is_complete)
            and not (
                pool.by_depth or spec.paused or self._model.quotas.policy.grid_of[spec.tenant].spec.paused
            )
            and not (pool.health.has_failed_pod or self._waits_for_its_own_pods(pool))
        )

    def _waits_for_its_own_pods(self, pool: AuditedPool) -> bool:
        """Whether the tenant was told that its pods are refused, or of a failure that events confirm."""
        model = self._model
        reported = self._model.reservations.latest.get(pool.spec.tenant)
        if reported is None or reported.overdue_pool != pool.name:
            return False
        since_s = model.time - pool.unfit_pod_went_at
        if reported.reason == "PodFailed":
            return since_s <= UNTRIED_AFTER_S or not all(each.ready for each in pool.staying.values())
        return reported.reason == "PodRefused" or (
            reported.reason == "NodeAvoided" and since_s <= UNSCHEDULABLE_S
        )

    def _has_simple_accounting(self, tenant: str) -> bool:
        """Whether the grid has no holds, gangs or elastic nodes, and all its workers' sizes are known."""
        model = self._model
        quotas = self._model.quotas
        return (
            not (model.holds or quotas.policy.grid_of[tenant].spec.elastic)
            and not any(model.tasks.placed[each] for each in quotas.neighbours[tenant])
            and all(pool.is_sized for pool in model.pools_of(*quotas.neighbours[tenant]))
        )

    def _is_kept_out(self, pool: AuditedPool) -> bool:
        """Whether the pool's reservation covers another worker, but borrowers use that capacity."""
        model = self._model
        quotas = model.quotas
        tenant = pool.spec.tenant
        size = model.size(pool)
        reserved = model.reservations.in_force(tenant)
        if not reserved or excess(model.used([tenant], granted) + size, reserved):
            return False
        # A pool's first pod is a trial, and the others wait until it is Ready.
        if pool.granted and not pool.health.has_run:
            return False
        grid_pools = model.pools_of(*quotas.neighbours[tenant])
        if len(quotas.policy.pools_of[tenant]) > 1 or not self._has_simple_accounting(tenant):
            return False
        if any(each.spec.node_selector or each.spec.token for each in grid_pools):
            return False
        nodes = {node for each in grid_pools for node in each.nodes}
        all_reserved = all(
            size.keys() - {"pods"} <= quotas.reserved[each].keys() for each in quotas.neighbours[tenant]
        )
        sizes = [quotas.size_of(p.key, each) for p in grid_pools for each in p.present or [()]]
        if not (all(each == size for each in sizes) or (len(nodes) == 1 and all_reserved)):
            return False
        # With less in use, the capacity might have fallen, and the reservations with it.
        used = model.used(quotas.neighbours[tenant], staying)
        booked = model.reservations.booked(tenant)
        is_full = all(used[name] >= booked[name] for name in reserved)
        return is_full and not any(map(_has_terminating_pod, grid_pools))

    def _ignores_free_capacity(self, pool: AuditedPool) -> bool:
        """Whether the pool has no worker although one is proven to fit within its limits."""
        model = self._model
        quotas = self._model.quotas
        spec = pool.spec
        if pool.granted or pool.present or not self._has_simple_accounting(spec.tenant):
            return False
        size = model.size(pool)
        pools = model.pools_of(*quotas.neighbours[spec.tenant])
        if any(each.unseen or each.by_depth or each.spec.min_replicas > each.granted for each in pools):
            return False
        anywhere = not (spec.node_selector or any(each.spec.token for each in pools))
        nodes = pool.nodes or ({node for each in pools for node in each.nodes} if anywhere else set())
        taken = with_unlent(model, spec.tenant, present, quotas.reserved.__getitem__)
        ceiling = quotas.ceiling(spec.tenant, model.reservations.in_force(spec.tenant))
        return (
            model.is_complete
            and not excess(taken + size, quotas.capacity[spec.tenant])
            and not excess(model.used([spec.tenant], present) + size, ceiling)
            and any(self._load[node] + size <= self._proven[node] for node in nodes)
        )


def _has_terminating_pod(pool: AuditedPool) -> bool:
    """The delay may then be Kubernetes' fault."""
    return pool.present.total() > len(pool.staying)


def _message(rule: Rule, pool: AuditedPool, since: float) -> str:
    when = format_time(since)
    if rule is Rule.WAIT:
        return (
            f"Pool {pool.name} has waited for its reservation since {when}, beyond its grace and killAfter."
        )
    task = next(iter(pool.open))
    return f"Task {task} is open, and pool {pool.name} has had room but no worker since {when}."

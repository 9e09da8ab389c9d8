"""Checks that no pool waits for ever.

Events do not describe nodes, so a wait counts only while earlier usage proves that the capacity exists.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial

from sublet.api.events import Notice, ReplicaChange
from sublet.api.units import format_time
from sublet.history.audit.breaches import Rule, Suspicion
from sublet.history.audit.checks.overdue import POD_START_S
from sublet.history.audit.checks.promise import PromiseCheck
from sublet.history.audit.checks.starvation import StarvationCheck
from sublet.history.audit.health import UNTRIED_AFTER_S
from sublet.history.audit.model import AuditModel, granted, present, staying
from sublet.history.audit.objects import AuditedPool, AuditedWorker
from sublet.history.audit.quotas import CountedPod, excess

UNSCHEDULABLE_S = 300
"""For this long a pool avoids a node that would not take its worker."""


class WaitCheck:
    def __init__(self, model: AuditModel) -> None:
        self._model = model
        self._promise = PromiseCheck(model)
        self._starvation = StarvationCheck(model)
        self._since: dict[tuple[Rule, AuditedPool], float] = {}
        self._refused_at: dict[str, float] = {}
        """By claimant, when a disruption budget first refused during its present wait."""
        self._protected: set[str] = set()
        """The claimants whose current wait includes a second grace period for a disruption budget."""
        self._without_pods: set[AuditedPool] = set()
        """The pools that have shrunk because their pods are refused, and have shown no sign of one since."""
        self._load: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._proven: defaultdict[str, Counter[str]] = defaultdict(Counter)
        """By node, the peak usage of its workers, which is a lower bound on its size."""

    def count_on_node(self, worker: AuditedWorker, node: str, sign: int) -> None:
        """Add a worker to a node's load, or subtract it if `sign` is -1."""
        load = self._load[node]
        proven = self._proven[node]
        for name, need in self._model.quotas.size_of(worker.pool.key, CountedPod(worker.requests)).items():
            load[name] += sign * need
            proven[name] = max(proven[name], load[name])

    def forget_node(self, node: str) -> None:
        """A lost node's peak usage no longer proves any capacity."""
        self._proven.pop(node, None)

    def on_notice(self, worker: AuditedWorker, event: Notice) -> Iterator[Suspicion]:
        """A disruption budget may add one grace, and no more."""
        claimant = event.claimant or ""
        if event.state == "served":
            self._without_pods = {pool for pool in self._without_pods if pool.tenant != claimant}
        if event.protected:
            self._protected.add(claimant)
        if event.reason == "DisruptionBudget" and worker.notice and worker.notice.reason == "Reclaim":
            first_at = self._refused_at.setdefault(claimant, self._model.time)
            if worker.noticed_at >= first_at + self._model.tolerance.delay_s:
                yield Suspicion(Rule.WAIT, f"Disruption budgets keep {claimant} out for a third grace.")

    def on_resize(self, pool: AuditedPool, event: ReplicaChange) -> Iterator[Suspicion]:
        if event.replicas > event.previous:
            self._without_pods.discard(pool)
            self._refused_at.pop(event.tenant, None)
            self._promise.on_growth(event.tenant)
            for each in self._model.pools_of(event.tenant):
                self._since.pop((Rule.WAIT, each), None)
        elif event.reason == "PodRefused":
            self._without_pods.add(pool)
        elif event.replicas == 0 and event.reason == "Idle" and pool.open and not pool.by_depth:
            task = next(iter(pool.open.values()))
            if task.opened_at <= self._model.time - self._model.lag_s(event.tenant):
                message = f"Pool {pool.name} removes its last worker as idle while task {task.name} is open."
                yield Suspicion(Rule.FORGOTTEN, message, lambda: task.name not in pool.open)

    def on_time(self, time: float) -> Iterator[Suspicion]:
        """Check the waits up to `time`. No event lies between the model's time and then."""
        model = self._model
        quotas = model.quotas
        lacking = [pool for pool in model.current_pools if _lacks_worker(model, pool)]
        # Once a tenant is overdue, only the reason in its reservation event can excuse the wait.
        self._without_pods = {
            p for p in self._without_pods.intersection(lacking) if not _is_overdue(model, p)
        }
        lacking = [pool for pool in lacking if pool not in self._without_pods]
        waits = [(Rule.WAIT, pool) for pool in lacking if _is_kept_out(model, pool)]
        if len(lacking) == 1 and self._ignores_free_capacity(lacking[0]):
            waits.append((Rule.FORGOTTEN, lacking[0]))
        waiting = {pool.tenant for pool in lacking}
        self._protected &= waiting
        self._refused_at = {tenant: at for tenant, at in self._refused_at.items() if tenant in waiting}
        if model.node_lost_at == model.time:
            self._since.clear()
        self._since = {wait: self._since.get(wait, model.time) for wait in waits}
        for (rule, pool), since in self._since.items():
            tenant = pool.tenant
            graces = 2 if tenant in self._protected else 1
            promised_s = graces * quotas.grace_s(tenant, tenant) + pool.grid.kill_after
            allowed_s = promised_s if rule is Rule.WAIT else max(promised_s, UNSCHEDULABLE_S)
            if min(time, quotas.until) > since + allowed_s + model.patience_s(tenant):
                # Events blame the pool's own pods only once the tenant is overdue, so the excuse comes late.
                excuse = partial(_waits_for_its_own_pods, model, pool)
                yield Suspicion(rule, _message(rule, pool, since), excuse, time - model.time + POD_START_S)
        yield from self._promise.on_time(time, lacking, self._protected | self._refused_at.keys())
        yield from self._starvation.on_time(time, lacking)
        if time >= quotas.until:
            self._since.clear()

    def _ignores_free_capacity(self, pool: AuditedPool) -> bool:
        """Whether the pool has no worker although one is proven to fit within its limits."""
        model = self._model
        quotas = model.quotas
        spec = pool.spec
        if pool.pods and pool.pods.unpreemptible:
            return False
        if pool.granted or pool.present or not _has_simple_accounting(model, pool):
            return False
        size = model.size(pool)
        pools = model.pools_of(*quotas.neighbours[spec.tenant])
        if any(each.unseen or each.may_want_more or each.spec.min_replicas > each.granted for each in pools):
            return False
        anywhere = not (spec.node_selector or any(each.spec.token for each in pools))
        nodes = pool.suitable_nodes or (
            {node for each in pools for node in each.nodes} if anywhere else set()
        )
        taken = model.with_unlent(spec.tenant, present, quotas.reserved)
        ceiling = quotas.ceiling(spec.tenant, model.reservations.in_force(spec.tenant))
        return (
            model.is_complete
            and not excess(taken + size, quotas.capacity[spec.tenant])
            and not excess(model.used([spec.tenant], present) + size, ceiling)
            and any(self._load[node] + size <= self._proven[node] for node in nodes)
        )


def _message(rule: Rule, pool: AuditedPool, since: float) -> str:
    when = format_time(since)
    if rule is Rule.WAIT:
        return f"Pool {pool.name} has waited for its reservation since {when}, beyond grace and killAfter."
    task = next(iter(pool.open))
    return f"Task {task} is open, and pool {pool.name} has had room but no worker since {when}."


def _lacks_worker(model: AuditModel, pool: AuditedPool) -> bool:
    spec = pool.spec
    workers = pool.granted
    return (
        pool.tasks > workers * spec.tasks_for_a_worker
        and model.knows_next_pod(pool)
        and (spec.max_replicas is None or workers < spec.max_replicas)
        and (pool.replicas is not None or model.is_complete)
        and not (pool.by_depth or spec.paused or pool.grid.paused)
        and not (pool.health.has_failed_pod or _waits_for_its_own_pods(model, pool))
    )


def _is_overdue(model: AuditModel, pool: AuditedPool) -> bool:
    reported = model.reservations.latest.get(pool.tenant)
    return reported is not None and reported.overdue_pool is not None


def _waits_for_its_own_pods(model: AuditModel, pool: AuditedPool) -> bool:
    """Whether the tenant was told that its pods are refused, or of a failure that events confirm."""
    reported = model.reservations.latest.get(pool.tenant)
    if reported is None or reported.overdue_pool != pool.name:
        return False
    since_s = model.time - pool.bad_pod_deleted_at
    if reported.reason == "PodFailed":
        return since_s <= UNTRIED_AFTER_S or not all(each.ready for each in pool.staying.values())
    if reported.reason == "NodeAvoided":
        return since_s <= UNSCHEDULABLE_S
    return reported.reason == "PodRefused"


def _has_simple_accounting(model: AuditModel, pool: AuditedPool) -> bool:
    """Whether the grid has no departments, flavors, holds, gangs or elastic nodes, and sizes are known."""
    tenants = model.quotas.neighbours[pool.tenant]
    if pool.grid.flavors or any(model.quotas.children[each] for each in tenants):
        return False
    if model.holds or pool.grid.elastic or any(model.tasks.placed[each] for each in tenants):
        return False
    return all(each.is_sized for each in model.pools_of(*tenants))


def _is_kept_out(model: AuditModel, pool: AuditedPool) -> bool:
    """Whether the pool's reservation covers another worker, but borrowers use that capacity."""
    quotas = model.quotas
    tenant = pool.tenant
    size = model.size(pool)
    reserved = model.reservations.in_force(tenant)
    if not reserved or excess(model.used([tenant], granted) + size, reserved):
        return False
    if pool.is_on_trial:
        return False
    grid_pools = model.pools_of(*quotas.neighbours[tenant])
    if len(quotas.policy.pools_of[tenant]) > 1 or not _has_simple_accounting(model, pool):
        return False
    if any(each.spec.node_selector or each.spec.token or each.pods for each in grid_pools):
        return False
    nodes = {node for each in grid_pools for node in each.nodes}
    all_reserved = all(
        size.keys() - {"pods"} <= quotas.reserved[each].keys() for each in quotas.neighbours[tenant]
    )
    sizes = [quotas.size_of(p.key, each) for p in grid_pools for each in p.present or [CountedPod()]]
    if not (all(each == size for each in sizes) or (len(nodes) == 1 and all_reserved)):
        return False
    # With less in use, the capacity might have fallen, and the reservations with it.
    used = model.used(quotas.neighbours[tenant], staying)
    booked = model.reservations.booked(tenant)
    is_full = all(used[name] >= booked[name] for name in reserved)
    # While a pod is still terminating, the delay may be Kubernetes' fault.
    return is_full and not any(each.present.total() > len(each.staying) for each in grid_pools)

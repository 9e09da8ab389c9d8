"""Finds the ResourceQuotas that keep a tenant from using its reservation."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from operator import itemgetter
from typing import NamedTuple

from sublet.adapters.cluster.kubernetes.http.connection import Json
from sublet.adapters.cluster.kubernetes.read.requests import read_amounts
from sublet.adapters.display.text import counted
from sublet.api.policy import Tenant
from sublet.api.policy.flavors import with_totals
from sublet.cli.doctor.findings import Finding, amount_of
from sublet.cli.doctor.snapshot import ClusterSnapshot, PoolWorkload
from sublet.controllers.framework.resources import ONE, thousandths


class _Limit(NamedTuple):
    workers: int
    """How many of a pool's workers this item of the ResourceQuota allows."""
    quota: str
    item: str
    """As in `requests.cpu`."""
    hard: int
    by_others: int


def check_quotas(snapshot: ClusterSnapshot) -> Iterator[Finding]:
    for tenant in snapshot.policy.tenants:
        pools = snapshot.policy.pools_of[tenant.name]
        workloads = [snapshot.workloads[pool.key] for pool in pools if pool.key in snapshot.workloads]
        # Pools in different namespaces can each hold a part of the reservation.
        parts: defaultdict[str, float] = defaultdict(float)
        findings = []
        for workload in workloads:
            namespace = workload.pool.metadata.namespace
            wanted = _reserved_workers(workload, tenant)
            limit = min(_limits(workload, workloads, snapshot), default=None)
            if limit and limit.workers < wanted:
                parts[namespace] = max(parts[namespace], limit.workers / wanted)
                findings.append(_finding(workload, wanted, limit))
            elif wanted:
                parts[namespace] = 1
        for namespace in sorted({pool.metadata.namespace for pool in pools if pool.spec.selector}):
            part, finding = min(
                _short_quotas(tenant, namespace, snapshot), default=(1, None), key=itemgetter(0)
            )
            parts[namespace] = max(parts[namespace], part)
            findings += [finding] if finding else []
        if sum(parts.values()) < 1:
            yield from findings


def _short_quotas(
    tenant: Tenant, namespace: str, snapshot: ClusterSnapshot
) -> Iterator[tuple[float, Finding]]:
    """A tenant's own pods have any size, so each item is compared with the reservation itself."""
    reserved = thousandths(with_totals(tenant.spec.reserved_at_most, ()))
    for quota in filter(_is_unscoped, snapshot.all("ResourceQuota", namespace)):
        for item, hard in read_amounts(quota["spec"].get("hard")).items():
            if hard < (wanted := reserved.get(resource := item.removeprefix("requests."), 0)):
                message = (
                    f"It reserves {amount_of(resource, wanted)}, but the {item} of ResourceQuota "
                    f"{namespace}/{quota['metadata']['name']} allows {amount_of(resource, hard)}."
                )
                fix = "Raise or delete that quota. Gated pods count against it too, so it limits the queue."
                subject = f"Tenant {tenant.name}"
                yield hard / wanted, Finding("error", "QuotaBelowReservation", subject, message, fix)


def _is_unscoped(quota: Json) -> bool:
    return not (quota["spec"].get("scopes") or quota["spec"].get("scopeSelector"))


def _reserved_workers(workload: PoolWorkload, tenant: Tenant) -> int:
    """How many of the pool's workers the tenant's largest reservation covers."""
    size = workload.size
    max_replicas = workload.pool.spec.greatest_maximum
    reserved = thousandths(with_totals(tenant.spec.reserved_at_most, ()))
    covered = min((amount // size[name] for name, amount in reserved.items() if size.get(name)), default=0)
    return covered if max_replicas is None else min(covered, max_replicas)


def _limits(
    workload: PoolWorkload, siblings: list[PoolWorkload], snapshot: ClusterSnapshot
) -> Iterator[_Limit]:
    namespace = workload.pool.metadata.namespace
    charge = _charge(workload)
    for quota in filter(_is_unscoped, snapshot.all("ResourceQuota", namespace)):
        spec = quota["spec"]
        used = read_amounts(quota.get("status", {}).get("used"))
        for item, hard in read_amounts(spec.get("hard")).items():
            if charge[item]:
                own = sum(
                    _charge(each)[item] * sum(not pod.ended for pod in each.pods)
                    for each in siblings
                    if each.pool.metadata.namespace == namespace
                )
                # If pods could not be listed, all that is used may be the workers'.
                by_others = max(used.get(item, 0) - own, 0) if snapshot.pods else 0
                workers = max(hard - by_others, 0) // charge[item]
                yield _Limit(workers, quota["metadata"]["name"], item, hard, by_others)


def _charge(workload: PoolWorkload) -> Counter[str]:
    """What one worker adds to each item that a quota can have."""
    charge = Counter(workload.requests | {"count/pods": ONE})
    charge.update({f"requests.{name}": amount for name, amount in workload.requests.items()})
    sidecars = [each for each in workload.spec.get("initContainers", ()) if each.get("restartPolicy")]
    for container in (*workload.spec["containers"], *sidecars):
        limits = read_amounts(container.get("resources", {}).get("limits"))
        charge.update({f"limits.{name}": amount for name, amount in limits.items()})
    if workload.pool.spec.template_ref:
        charge["count/jobs.batch"] = ONE
    return charge


def _finding(workload: PoolWorkload, wanted: int, limit: _Limit) -> Finding:
    pool = workload.pool
    resource = limit.item.removeprefix("requests.").removeprefix("limits.")
    others = f", of which other pods use {amount_of(resource, limit.by_others)}" if limit.by_others else ""
    message = (
        f"Its reservation covers {counted(wanted, 'worker')} of Pool {pool.name}, but ResourceQuota "
        f"{pool.metadata.namespace}/{limit.quota} has room for {limit.workers}: its {limit.item} allows "
        f"{amount_of(resource, limit.hard)}{others}."
    )
    needed = amount_of(resource, limit.by_others + wanted * _charge(workload)[limit.item])
    fix = f"Raise that quota to at least {needed}, and further for borrowing, or lower the reservation."
    return Finding("error", "QuotaBelowReservation", f"Tenant {pool.spec.tenant}", message, fix)
